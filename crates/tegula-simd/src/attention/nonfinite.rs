//! A slow path that recomputes results that are not finite, so that the fast kernels can ignore NaN and infinity.
//!
//! Those kernels mask a key by adding -∞ to its score and multiplying its value by 0, which works only for finite
//! numbers. They also scale and normalise in a different order from the formula, and so may overflow where it does not.

use std::ops::Add;

use super::{NanPolicy, Task};
use crate::gemm::dots::dots;
use crate::gemm::micro::Rows;
use crate::vector::functions::{exponentials, fold, greatest};
use crate::vector::{Vector, vectorized};
use crate::window::Window;
use crate::{Isa, Matrix};

/// The products of numbers below this are far from overflowing.
const MAX_TAME: f32 = 1e15;

/// Whether some element may be NaN or infinite.
pub(super) fn is_needed(isa: Isa, mut out: Window) -> bool {
    vectorized!(isa, V => {
        let mut total = V::zero();
        for row in 0..out.rows() {
            total = total + fold(out.row(row), 0.0, V::zero(), V::add, V::add);
        }
        !total.sum().is_finite()
    })
}

/// Corrects the output that the kernel `attend` wrote.
#[cold]
pub(super) fn repair(isa: Isa, task: &Task, attend: fn(Isa, &Task, Window), mut out: Window) {
    let queries = task.query.rows;
    let keys = task.visible(queries - 1, 0..task.key.rows).end;
    let [key, value] = [task.key, task.value].map(|x| Copied::of(x, keys, |x| x));
    let is_tame = |x: f32| x.abs() < MAX_TAME;
    let mut wild = vec![];
    if task.nan_policy == NanPolicy::SkipMasked {
        wild.extend((0..keys).filter(|&at| !key.row(at).iter().chain(value.row(at)).all(|&x| is_tame(x))));
    }
    if !wild.is_empty() {
        // Rerun with the huge and non-finite values zeroed. Queries that mask those keys then get bit for bit the same
        // result as with ordinary values there.
        let [key, value] = [task.key, task.value].map(|x| Copied::of(x, keys, |x| if is_tame(x) { x } else { 0.0 }));
        attend(isa, &Task { key: key.matrix(), value: value.matrix(), ..*task }, out.part(0..queries, 0..value.cols));
    }
    let rows = Copied::of(task.query, queries, |x| x);
    for query in 0..queries {
        let out = out.row(query);
        if wild.iter().any(|&key| !task.hides(query, key)) || !out.iter().all(|x| x.is_finite()) {
            let Some(weights) = weights(isa, task, query, rows.row(query), &key) else {
                out.fill(f32::NAN);
                continue;
            };
            out.fill(0.0);
            for (key, weight) in weights.into_iter().enumerate().filter(|&(key, _)| !task.hides(query, key)) {
                out.iter_mut().zip(value.row(key)).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }
}

/// The softmax weight of each key for the query `index`, or `None` if the weights are NaN.
fn weights(isa: Isa, task: &Task, index: usize, query: &[f32], keys: &Copied) -> Option<Vec<f32>> {
    let (mut scores, mut weights) = (vec![0.0; keys.rows], vec![0.0; keys.rows]);
    let cleaned = |zeros| (task.nan_policy == NanPolicy::ZeroWeights).then_some(zeros);
    dots(isa, Rows::Strided(keys.matrix()), query, &mut scores);
    for (key, score) in scores.iter_mut().enumerate() {
        *score = match task.replacements.map(|replacements| replacements.at(index, key)) {
            _ if task.hides(index, key) => f32::NEG_INFINITY,
            Some(replacement) if replacement < f32::INFINITY => replacement,
            _ => {
                // The scale may bring a product that overflowed back into range.
                let wide = || query.iter().zip(keys.row(key)).map(|(&q, &k)| f64::from(q) * f64::from(k)).sum();
                let product = if score.is_finite() { f64::from(*score) } else { wide() };
                (product * f64::from(task.scale)) as f32 + task.mask.map_or(0.0, |mask| mask.at(index, key))
            }
        };
        if score.is_nan() || *score == f32::INFINITY {
            return cleaned(weights);
        }
    }
    let (scores, powers) = (&scores[..], &mut weights[..]);
    let factor =
        task.factor(vectorized!(isa, V => exponentials::<V>(scores, greatest::<V>(scores).max(f32::MIN), powers)));
    weights.iter_mut().for_each(|weight| *weight *= factor);
    (!factor.is_nan()).then_some(weights)
}

/// A contiguous copy of a matrix.
struct Copied {
    data: Vec<f32>,
    rows: usize,
    cols: usize,
}

impl Copied {
    /// Copies the first `rows` rows, applying `f` to each element.
    fn of(x: Matrix<f32>, rows: usize, f: impl Fn(f32) -> f32) -> Copied {
        let mut data = Vec::with_capacity(rows * x.cols);
        (0..rows).for_each(|row| data.extend((0..x.cols).map(|col| f(x.at(row, col)))));
        Copied { data, rows, cols: x.cols }
    }

    fn matrix(&self) -> Matrix<'_, f32> {
        Matrix::row_major(&self.data, self.rows, self.cols)
    }

    fn row(&self, row: usize) -> &[f32] {
        self.matrix().row(row)
    }
}
