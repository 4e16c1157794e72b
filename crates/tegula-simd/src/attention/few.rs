//! Attention with too few queries to fill a vector, as in decoding. It vectorises across keys instead.

use super::{KEYS, SLACK, Task};
use crate::gemm::micro::{Finish, Rows, multiply, panel_width};
use crate::gemm::tiles::MAX_PANEL;
use crate::gemm::{Strided, Weights};
use crate::matrix::blocks;
use crate::vector::functions::{exp, exponentials, greatest};
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::window::Window;
use crate::{Isa, Matrix, scratch};

/// There may be at most `MAX_LANES` queries.
pub(super) fn attend(isa: Isa, task: &Task, mut out: Window) {
    let (queries, width, value_width) = (task.query.rows, task.query.cols, task.value.cols);
    let (mut peaks, mut sums) = ([f32::MIN; MAX_LANES], [0.0; MAX_LANES]);
    (0..queries).for_each(|query| out.row(query).fill(0.0));
    let [key, value] = [task.key.transposed(), task.value].map(|matrix| Strided { isa, matrix, in_place: true });
    let lens = [queries * width, queries * KEYS, queries * KEYS, KEYS.max(width) * MAX_PANEL];
    scratch::with(lens, |[scaled, scores, weights, panel]| {
        for (query, scaled) in scaled.chunks_mut(width.max(1)).enumerate() {
            task.query.copy_row(query, scaled);
            scaled.iter_mut().for_each(|value| *value *= task.scale);
        }
        for keys in blocks(task.visible(queries - 1, 0..task.key.rows), KEYS) {
            for part in blocks(keys.clone(), panel_width(isa)) {
                // Transposing has too little arithmetic to hide the wait for memory.
                task.key.part(part.end..task.key.rows.min(part.end + part.len()), 0..width).prefetch();
                task.value.part(part.clone(), 0..value_width).prefetch();
                let (a, panel) = (Matrix::row_major(scaled, queries, width), key.panel(0..width, part.clone(), panel));
                let scores = Window::new(&mut scores[part.start - keys.start..], queries, part.len(), KEYS);
                multiply(isa, Rows::Strided(a), panel, Finish::default(), &[], scores);
            }
            for (query, (scores, weights)) in scores.chunks_mut(KEYS).zip(weights.chunks_mut(KEYS)).enumerate() {
                let seen = task.visible(query, keys.clone());
                let (scores, (weights, unseen)) = (&mut scores[..seen.len()], weights.split_at_mut(seen.len()));
                unseen.fill(0.0);
                let [mask, replacements] =
                    [task.mask, task.replacements].map(|x| x.map(|x| x.part(query..query + 1, seen.clone())));
                let (peak, sum, out) = (&mut peaks[query], &mut sums[query], out.row(query));
                vectorized!(isa, V => {
                    match mask {
                        Some(mask) if mask.has_rows() => scores.iter_mut().zip(mask.row(0)).for_each(|(a, b)| *a += b),
                        Some(mask) => scores.iter_mut().enumerate().for_each(|(key, score)| *score += mask.at(0, key)),
                        None => {}
                    }
                    let replaced = |score: f32, by: f32| if by < f32::INFINITY { by } else { score };
                    match replacements {
                        Some(by) if by.has_rows() => scores.iter_mut().zip(by.row(0)).for_each(|(a, &b)| *a = replaced(*a, b)),
                        Some(by) => scores.iter_mut().enumerate().for_each(|(key, a)| *a = replaced(*a, by.at(0, key))),
                        None => {}
                    }
                    let (old_peak, greatest) = (*peak, greatest::<V>(scores));
                    *peak = if greatest - old_peak < SLACK { old_peak } else { greatest };
                    let decay = exp([V::splat(old_peak - *peak)])[0].first();
                    exponentials::<V>(scores, *peak, weights);
                    *sum = *sum * decay + weights.iter().fold(0.0, |sum, weight| sum + weight);
                    out.iter_mut().for_each(|value| *value *= decay);
                });
            }
            let weights = Rows::Strided(Matrix::row_major(weights, queries, KEYS).part(0..queries, 0..keys.len()));
            let finish = Finish { accumulate: keys.start > 0, ..Finish::default() };
            for cols in blocks(0..value_width, panel_width(isa)) {
                let panel = value.panel(keys.clone(), cols.clone(), panel);
                multiply(isa, weights, panel, finish, &[], out.part(0..queries, cols));
            }
        }
    });
    for (query, &sum) in sums[..queries].iter().enumerate() {
        let factor = task.factor(sum);
        out.row(query).iter_mut().for_each(|value| *value *= factor);
    }
}
