//! Functions of whole vectors and rows that several kernels share.

use std::f32::consts::LOG2_E;

use super::Vector;
use crate::math::{EXP2, GELU_LIMIT, LOG2_TAIL, ROUNDER};

/// How many vectors the functions below should take at once. Each is one long chain, and a processor looks too few
/// instructions ahead to overlap them unless they come interleaved.
pub(crate) const CHAINS: usize = 4;

/// Adding this rounds a small number to an integer n, and leaves the exponent of 2^n in the low bits.
const EXPONENT_ROUNDER: f32 = ROUNDER + 127.0;

/// An array of `$len` vectors. Unlike `array::from_fn`, it is sure to be inlined.
macro_rules! vectors {
    ($i:ident < $len:expr => $vector:expr) => {{
        let mut vectors = [V::zero(); $len];
        for ($i, vector) in vectors.iter_mut().enumerate() {
            *vector = $vector;
        }
        vectors
    }};
}
pub(crate) use vectors;

/// Coefficients are lowest first.
#[inline(always)]
fn polynomial<V: Vector, const N: usize, const TERMS: usize>(x: [V; N], coefficients: [f32; TERMS]) -> [V; N] {
    let mut sum = [V::splat(coefficients[TERMS - 1]); N];
    for term in (0..TERMS - 1).rev() {
        sum = vectors!(i < N => sum[i].mul_add(x[i], V::splat(coefficients[term])).pinned());
    }
    sum
}

/// 2^(x * factor), where the exponent is between -127.5, which gives 0, and 128.5, which gives ∞.
#[inline(always)]
fn exp2<V: Vector, const N: usize>(x: [V; N], factor: f32) -> [V; N] {
    let rounded = vectors!(i < N => x[i].mul_add(V::splat(factor), V::splat(EXPONENT_ROUNDER)).pinned());
    let less_whole = vectors!(i < N => V::splat(EXPONENT_ROUNDER) - rounded[i]);
    let fraction = polynomial(vectors!(i < N => x[i].mul_add(V::splat(factor), less_whole[i]).pinned()), EXP2);
    vectors!(i < N => fraction[i] * rounded[i].to_exponent())
}

/// e^x for x ≤ 80, within 3 ULP plus what rounding x does. Under about 1e-38 it is 0, as denormals are slow.
#[inline(always)]
pub(crate) fn exp<V: Vector, const N: usize>(x: [V; N]) -> [V; N] {
    exp2(vectors!(i < N => x[i].at_least(V::splat(-88.0))), LOG2_E)
}

/// As [`math::gelu`](crate::math::gelu), within its bounds.
#[inline(always)]
pub(crate) fn gelu<V: Vector, const N: usize>(x: [V; N]) -> [V; N] {
    let distance = vectors!(i < N => x[i].abs().at_most(V::splat(GELU_LIMIT)));
    let tail = exp2(polynomial(distance, LOG2_TAIL), 1.0);
    // Unlike a maximum with 0, this is NaN at -∞.
    let positive = vectors!(i < N => x[i].abs().mul_add(V::splat(0.5), x[i] * V::splat(0.5)));
    // Past the limit, what is left of the tail would count beside a huge factor.
    let weight = vectors!(i < N => distance[i].if_below(V::splat(GELU_LIMIT), V::zero() - distance[i], V::zero()));
    vectors!(i < N => weight[i].mul_add(tail[i], positive[i]))
}

/// `x * sigmoid(gate)`, within 5 ULP plus what rounding the gate does. It is 0 once the sigmoid is under about 1e-38.
#[inline(always)]
pub(crate) fn gated<V: Vector, const N: usize>(x: [V; N], gate: [V; N]) -> [V; N] {
    // At this limit the power is infinite.
    let powers = exp2(vectors!(i < N => gate[i].at_least(V::splat(-88.8)).at_most(V::splat(88.0))), -LOG2_E);
    vectors!(i < N => x[i] / (powers[i] + V::splat(1.0)))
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
        let (mut sum, peak, whole) = (V::zero(), V::splat(peak), x.len() - x.len() % (CHAINS * V::LANES));
        for (x, out) in x.chunks_exact(CHAINS * V::LANES).zip(out.chunks_exact_mut(CHAINS * V::LANES)) {
            for (i, e) in exp(vectors!(i < CHAINS => V::load(&x[i * V::LANES..]) - peak)).iter().enumerate() {
                e.store(&mut out[i * V::LANES..]);
                sum = sum + *e;
            }
        }
        for (x, out) in x[whole..].chunks(V::LANES).zip(out[whole..].chunks_mut(V::LANES)) {
            let [e] = exp([V::load_or(x, f32::NEG_INFINITY) - peak]);
            e.store_some(out);
            sum = sum + e;
        }
        total += f64::from(sum.sum());
    }
    total as f32
}

/// Longer sums are made in pieces and gathered in `f64`, so that their error does not grow with the row.
pub(crate) const SUM_LEN: usize = 2048;
