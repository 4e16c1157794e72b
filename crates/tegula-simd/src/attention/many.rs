//! Attention for many queries, as in prefill: an online softmax with one query in each vector lane.
//!
//! Scores and outputs are kept transposed. The softmax then needs no horizontal reductions, and both GEMMs read the
//! keys and values in place, as their left operands. Only the queries are transposed on the way in, and the result on
//! the way out.

use std::ops::Range;

use super::{KEYS, SLACK, Task};
use crate::gemm::DEPTH_UNIT;
use crate::gemm::grid::share;
use crate::gemm::micro::{Finish, Kernel, Panel, Rows, multiply, panel_width};
use crate::gemm::tiles::MAX_PANEL;
use crate::matrix::{blocks, copy};
use crate::vector::functions::{CHAINS, exp, vectors};
use crate::vector::{MAX_LANES, Vector, compiled_for, dispatch, vectorized};
use crate::window::Window;
use crate::{Isa, Matrix, scratch};

/// The most queries in a task, which all use a block of keys while it is in the cache.
pub(super) const MAX_QUERIES: usize = 256;

/// The running state of the online softmax for a panel of queries, with one column for each query.
struct State<'a> {
    /// The running maximum of the scores, to within `SLACK`. It is never -∞, so that it can be subtracted.
    peaks: &'a mut [f32],
    /// The sum of e^(score - peak).
    sums: &'a mut [f32],
    /// The sum of the values, each weighted by e^(score - peak).
    outputs: &'a mut [f32],
    /// Whether `outputs` has yet to be written.
    is_empty: bool,
}

/// A block of keys and their values, in `f32` or as words of `bf16`.
#[derive(Clone, Copy)]
struct Block<'a> {
    key: Matrix<'a, f32>,
    value: Matrix<'a, f32>,
}

pub(super) fn attend(isa: Isa, task: &Task, mut out: Window) {
    let (queries, width, value_width, lanes) = (task.query.rows, task.query.cols, task.value.cols, isa.lanes());
    let (padded, count) = (queries.next_multiple_of(lanes), queries.div_ceil(panel_width(isa)));
    let panels = (0..count).map(|index| {
        let rows = share(queries, lanes, index, count);
        (rows.clone(), rows.len().next_multiple_of(lanes))
    });
    let words = task.rounding.map_or(0, |_| width.next_multiple_of(DEPTH_UNIT) / 2);
    let rounded = task.rounding.map_or(0, |_| (padded + KEYS) * words + KEYS / 2 * value_width);
    let lens = [padded * width, padded * value_width, padded, padded, 3 * KEYS / 2 * MAX_PANEL, rounded];
    scratch::with(lens, |[scaled, outputs, peaks, sums, scores, rounded]| {
        for (rows, cols) in panels.clone() {
            let to = Window::row_major(&mut scaled[rows.start * width..], width, cols);
            copy(isa, task.query.part(rows, 0..width).transposed(), to);
        }
        isa.vectorize(
            #[inline(always)]
            || {
                scaled.iter_mut().for_each(|value| *value *= task.scale);
                sums.fill(0.0);
                peaks.fill(f32::MIN);
            },
        );
        let (query_words, rounded) = rounded.split_at_mut(padded * words);
        let (key_words, value_words) = rounded.split_at_mut(KEYS * words);
        for (unit, (rows, cols)) in task.rounding.iter().cycle().zip(panels.clone()) {
            let to = Window::row_major(&mut query_words[rows.start * words..], words, cols);
            unit.pair_rows(Matrix::row_major(&scaled[rows.start * width..], width, cols), to);
        }
        let (scaled, depth) = if task.rounding.is_some() { (&*query_words, words) } else { (&*scaled, width) };
        let seen = task.visible(queries - 1, 0..task.key.rows).end;
        for keys in blocks(0..seen, KEYS) {
            let [mut key, mut value] = [task.key, task.value].map(|x| x.part(keys.clone(), 0..x.cols));
            // Prefetch: the micro-kernel reads a few short rows at a time, and would stall on each.
            key.prefetch();
            value.prefetch();
            if let Some(unit) = task.rounding {
                key = unit.round_rows(Rows::Strided(key), key.rows, key_words);
                unit.pair_rows(value, Window::row_major(value_words, keys.len().div_ceil(2), value_width));
                value = Matrix::row_major(value_words, keys.len().div_ceil(2), value_width);
            }
            for (rows, cols) in panels.clone() {
                let state = State {
                    peaks: &mut peaks[rows.start..][..cols],
                    sums: &mut sums[rows.start..][..cols],
                    outputs: &mut outputs[rows.start * value_width..][..cols * value_width],
                    is_empty: keys.start == 0,
                };
                let (queries, keys) = (&scaled[rows.start * depth..], task.visible(rows.end - 1, keys.clone()));
                if !keys.is_empty() {
                    absorb(isa, task, (rows, queries), (keys, Block { key, value }), state, scores);
                }
            }
        }
        for (rows, cols) in panels {
            let (outputs, factors) =
                (&mut outputs[rows.start * value_width..][..cols * value_width], &mut sums[rows.start..][..cols]);
            if task.visible(rows.end - 1, 0..seen).is_empty() {
                outputs.fill(0.0);
            }
            isa.vectorize(
                #[inline(always)]
                || factors.iter_mut().for_each(|sum| *sum = task.factor(*sum)),
            );
            dispatch!(isa, V => scale_columns::<V>(outputs, factors));
            let result = Matrix::row_major(outputs, value_width, cols).transposed().part(0..rows.len(), 0..value_width);
            copy(isa, result, out.part(rows, 0..value_width));
        }
    });
}

/// Adds what `keys` contribute to the queries `rows`.
fn absorb(
    isa: Isa,
    task: &Task,
    (rows, queries): (Range<usize>, &[f32]),
    (keys, Block { key, value }): (Range<usize>, Block),
    mut state: State,
    scores: &mut [f32],
) {
    let (cols, multiply) = (state.peaks.len(), task.rounding.map_or(multiply as Kernel, |unit| unit.multiply));
    let (scores, words) = scores.split_at_mut(KEYS * MAX_PANEL);
    let scores = &mut scores[..keys.len().next_multiple_of(CHAINS) * cols];
    scores[keys.len() * cols..].fill(f32::NEG_INFINITY);
    let mask = task.mask.map(|mask| mask.part(rows.clone(), keys.clone())).filter(|&mask| !is_all_zeros(isa, mask));
    if let Some(mask) = mask {
        copy(isa, mask.transposed(), Window::row_major(scores, keys.len(), cols));
    }
    let key_rows = Rows::Strided(key.part(0..keys.len(), 0..key.cols));
    let finish = Finish { accumulate: mask.is_some(), ..Finish::default() };
    multiply(
        isa,
        key_rows,
        Panel { data: queries, stride: cols },
        finish,
        &[],
        Window::row_major(scores, keys.len(), cols),
    );
    if let Some(replacements) = task.replacements {
        replace(isa, replacements.part(rows.clone(), keys.clone()).transposed(), cols, scores);
    }
    for key in task.visible(rows.start, keys.clone()).end..keys.end {
        let blind = key as isize + 1 - task.horizon - rows.start as isize;
        scores[(key - keys.start) * cols..][..blind as usize].fill(f32::NEG_INFINITY);
    }
    dispatch!(isa, V => match cols / V::LANES {
        1 => weigh::<V, 1, CHAINS>(scores, &mut state),
        2 => weigh::<V, 2, CHAINS>(scores, &mut state),
        3 => weigh::<V, 3, 6>(scores, &mut state),
        _ => weigh::<V, 4, 4>(scores, &mut state),
    });
    let (mut weights, mut depth) = (&*scores, keys.len());
    if let Some(unit) = task.rounding {
        unit.pair_rows(Matrix::row_major(scores, depth, cols), Window::row_major(words, depth.div_ceil(2), cols));
        (weights, depth) = (words, depth.div_ceil(2));
    }
    let values = value.part(0..depth, 0..value.cols).transposed();
    let (finish, outputs) =
        (Finish { accumulate: !state.is_empty, ..finish }, Window::row_major(state.outputs, values.rows, cols));
    multiply(isa, Rows::Strided(values), Panel { data: weights, stride: cols }, finish, &[], outputs);
}

/// Most blocks of most masks are, and finding that out costs less than transposing them.
fn is_all_zeros(isa: Isa, mask: Matrix<f32>) -> bool {
    let rows = if mask.row_stride == 0 { 1 } else { mask.rows };
    mask.has_rows()
        && isa.vectorize(
            #[inline(always)]
            || (0..rows).all(|row| mask.row(row).iter().fold(0, |bits, value| bits | value.to_bits()) << 1 == 0),
        )
}

/// Puts each replacement that is below +∞ in the place of its score. A row of scores has `cols` columns.
fn replace(isa: Isa, replacements: Matrix<f32>, cols: usize, scores: &mut [f32]) {
    scratch::with([MAX_LANES * MAX_PANEL], |[block]| {
        for keys in blocks(0..replacements.rows, MAX_LANES) {
            let (block, scores) = (&mut block[..keys.len() * cols], &mut scores[keys.start * cols..]);
            copy(
                isa,
                replacements.part(keys.clone(), 0..replacements.cols),
                Window::row_major(block, keys.len(), cols),
            );
            vectorized!(isa, V => {
                for (scores, by) in scores.chunks_exact_mut(V::LANES).zip(block.chunks_exact(V::LANES)) {
                    V::load(by).if_below(V::splat(f32::INFINITY), V::load(by), V::load(scores)).store(scores);
                }
            });
        }
    });
}

/// One step of the online softmax: turns rows of `C` vectors of scores into weights, `N` vectors at a time, and
/// rescales the state to the new maxima.
fn weigh<V: Vector, const C: usize, const N: usize>(scores: &mut [f32], state: &mut State) {
    if const { C <= V::TILE_VECTORS } {
        compiled_for!(V, {
            let old = vectors!(c < C => V::load(&state.peaks[c * V::LANES..]));
            let mut greatest = vectors!(i < N => old[i % C]);
            for rows in scores.chunks_exact(N * V::LANES) {
                greatest = vectors!(i < N => greatest[i].at_least(V::load(&rows[i * V::LANES..])));
            }
            for i in C..N {
                greatest[i % C] = greatest[i % C].at_least(greatest[i]);
            }
            let peaks = vectors!(c < C => (greatest[c] - old[c]).if_below(V::splat(SLACK), old[c], greatest[c]));
            let decays = exp(vectors!(c < C => old[c] - peaks[c]));
            let mut sums = vectors!(c < C => V::load(&state.sums[c * V::LANES..]) * decays[c]);
            let mut added = [V::zero(); C];
            for rows in scores.chunks_exact_mut(N * V::LANES) {
                let weights = exp(vectors!(i < N => V::load(&rows[i * V::LANES..]) - peaks[i % C]));
                for (i, &weight) in weights.iter().enumerate() {
                    weight.store(&mut rows[i * V::LANES..]);
                    added[i % C] = added[i % C] + weight;
                }
            }
            sums = vectors!(c < C => sums[c] + added[c]);
            // With a number as its first operand, `at_most` ignores the NaN from a query whose maximum is infinite.
            let (mut factors, mut least) = ([0.0; MAX_PANEL], V::splat(1.0));
            for c in 0..C {
                sums[c].store(&mut state.sums[c * V::LANES..]);
                peaks[c].store(&mut state.peaks[c * V::LANES..]);
                decays[c].store(&mut factors[c * V::LANES..]);
                least = least.at_most(decays[c]);
            }
            if !state.is_empty && least.reduce(V::at_most) != 1.0 {
                scale_columns::<V>(state.outputs, &factors[..C * V::LANES]);
            }
        });
    }
}

#[inline(never)]
fn scale_columns<V: Vector>(rows: &mut [f32], factors: &[f32]) {
    compiled_for!(V, {
        for row in rows.chunks_exact_mut(factors.len()) {
            for (values, factors) in row.chunks_exact_mut(V::LANES).zip(factors.chunks_exact(V::LANES)) {
                (V::load(values) * V::load(factors)).store(values);
            }
        }
    });
}
