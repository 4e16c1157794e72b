//! Attention with too few queries to fill a vector, as in decoding. It vectorises across keys instead.

use super::Task;
use crate::gemm::dots::dots;
use crate::gemm::micro::{Finish, Rows, multiply, panel_width};
use crate::gemm::tiles::MAX_PANEL;
use crate::gemm::{Strided, Weights};
use crate::matrix::blocks;
use crate::vector::functions::{exponentials, greatest};
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::window::Window;
use crate::{Isa, Matrix, scratch};

/// The keys in a block: enough to amortise the horizontal reductions, and few enough to stay in the cache for all
/// queries.
const KEYS: usize = 256;

/// The rows of the queries and keys must be contiguous, and there may be at most `MAX_LANES` queries.
pub(super) fn attend(isa: Isa, task: &Task, mut out: Window) {
    let (queries, value_width) = (task.query.rows, task.value.cols);
    let (mut peaks, mut sums) = ([f32::MIN; MAX_LANES], [0.0; MAX_LANES]);
    (0..queries).for_each(|query| out.row(query).fill(0.0));
    let values = Strided { isa, matrix: task.value, in_place: true };
    scratch::with([queries * KEYS, KEYS, KEYS * MAX_PANEL], |[weights, scores, panel]| {
        for keys in blocks(task.visible(queries - 1, 0..task.key.rows), KEYS) {
            for (query, weights) in weights.chunks_mut(keys.len()).take(queries).enumerate() {
                let seen = task.visible(query, keys.clone());
                let (scores, (weights, unseen)) = (&mut scores[..seen.len()], weights.split_at_mut(seen.len()));
                unseen.fill(0.0);
                dots(isa, Rows::Strided(task.key.part(seen.clone(), 0..task.key.cols)), task.query.row(query), scores);
                let [mask, replacements] =
                    [task.mask, task.replacements].map(|x| x.map(|x| x.part(query..query + 1, seen.clone())));
                let (peak, sum, out) = (&mut peaks[query], &mut sums[query], out.row(query));
                vectorized!(isa, V => {
                    scores.iter_mut().for_each(|score| *score *= task.scale);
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
                    let old_peak = std::mem::replace(peak, peak.max(greatest::<V>(scores)));
                    let decay = crate::math::exp(old_peak - *peak);
                    *sum = *sum * decay + exponentials::<V>(scores, *peak, weights);
                    out.iter_mut().for_each(|value| *value *= decay);
                });
            }
            let weights = Rows::Strided(Matrix::row_major(weights, queries, keys.len()));
            for cols in blocks(0..value_width, panel_width(isa)) {
                let (panel, finish) =
                    (values.panel(keys.clone(), cols.clone(), panel), Finish { accumulate: true, ..Finish::default() });
                multiply(isa, weights, panel, finish, &[], out.part(0..queries, cols));
            }
        }
    });
    for (query, &sum) in sums[..queries].iter().enumerate() {
        let factor = task.factor(sum);
        out.row(query).iter_mut().for_each(|value| *value *= factor);
    }
}
