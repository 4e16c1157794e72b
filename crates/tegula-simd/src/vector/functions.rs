//! Functions of whole vectors and rows that several kernels share.

use std::f32::consts::LOG2_E;

use super::Vector;
use crate::math::{EXP, ROUNDER};

/// Coefficients are lowest first.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[N - 1]);
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, V::splat(coefficients[i]));
    }
    sum
}

/// e^x for x ≤ 0, within 2 ULP. Results near and below the least normal number are 0, as denormals are slow.
#[inline(always)]
pub(crate) fn exp_of_negative<V: Vector>(x: V) -> V {
    /// ln 2 in two parts. The first has so few bits that its multiples are exact, with no fused multiply.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.1219444e-4];
    /// This rounds to -127 ln 2, for which `power_of_two` gives 0.
    const VANISHING: f32 = -88.0;
    let x = x.at_least(V::splat(VANISHING));
    let rounded = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDER));
    let whole = rounded - V::splat(ROUNDER);
    let rest = whole.mul_add(V::splat(-LN_2[1]), whole.mul_add(V::splat(-LN_2[0]), x));
    polynomial(rest, EXP) * rounded.power_of_two()
}

/// Folds `row` into one vector, in four independent chains. Missing lanes read as `fill`.
#[inline(always)]
pub(crate) fn fold<V: Vector>(
    row: &[f32],
    fill: f32,
    start: V,
    step: impl Fn(V, V) -> V,
    join: impl Fn(V, V) -> V,
) -> V {
    let mut chains = [start; 4];
    let mut blocks = row.chunks_exact(4 * V::LANES);
    for block in &mut blocks {
        for (i, chain) in chains.iter_mut().enumerate() {
            *chain = step(*chain, V::load(&block[i * V::LANES..]));
        }
    }
    for rest in blocks.remainder().chunks(V::LANES) {
        chains[0] = step(chains[0], V::load_or(rest, fill));
    }
    join(join(chains[0], chains[1]), join(chains[2], chains[3]))
}

/// The greatest value that is not NaN, or -∞.
#[inline(always)]
pub(crate) fn greatest<V: Vector>(row: &[f32]) -> f32 {
    fold(row, f32::NEG_INFINITY, V::splat(f32::NEG_INFINITY), V::at_least, V::at_least).reduce(V::at_least)
}

/// Calls `f` with the range of each vector of a row of `len`. Whole vectors get a copy of `f` that knows them to be.
#[inline(always)]
pub(crate) fn for_each_vector<V: Vector>(len: usize, mut f: impl FnMut(usize, usize)) {
    let mut at = 0;
    while len - at >= V::LANES {
        f(at, V::LANES);
        at += V::LANES;
    }
    if at < len {
        f(at, len - at);
    }
}

/// `for (at, len) in` the vectors of a row, where `len` is a constant in all but the last.
macro_rules! each_vector {
    ($V:ty, ($at:ident, $len:ident) in $total:expr, $body:expr) => {
        $crate::vector::functions::for_each_vector::<$V>(
            $total,
            #[inline(always)]
            |$at, $len| $body,
        )
    };
}
pub(crate) use each_vector;

/// Writes e^(x - peak), and returns the sum.
#[inline(always)]
pub(crate) fn exponentials<V: Vector>(x: &[f32], peak: f32, out: &mut [f32]) -> f32 {
    let mut total = 0.0;
    for (x, out) in x.chunks(SUM_LEN).zip(out.chunks_mut(SUM_LEN)) {
        let mut sum = V::zero();
        each_vector!(V, (at, len) in x.len(), {
            let e = exp_of_negative(V::load_or(&x[at..][..len], f32::NEG_INFINITY) - V::splat(peak));
            e.store_some(&mut out[at..][..len]);
            sum = sum + e;
        });
        total += f64::from(sum.sum());
    }
    total as f32
}

/// Longer sums are made in pieces and gathered in `f64`, so that their error does not grow with the row.
pub(crate) const SUM_LEN: usize = 2048;
