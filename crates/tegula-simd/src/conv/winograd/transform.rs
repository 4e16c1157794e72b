//! Toom-Cook's transforms along one axis: `N` multiplications give `M` outputs of a filter of `R` taps, where
//! `N = M + R - 1`.
//!
//! The polynomials are evaluated at pairs of points ±p, then at 0, then at ∞. A pair shares its even and odd parts.

use crate::vector::Vector;

const MAX_PAIRS: usize = 4;
const MAX_POINTS: usize = 2 * MAX_PAIRS + 2;

/// The positive interpolation points. Multiples of 1/8 keep the input and output transforms exact, and among those
/// these amplify rounding errors about the least: by 2.8 with six points, against 5.6 for the usual 1 and 2, and by 13
/// to 19 with ten.
const fn pairs(points: usize) -> &'static [f64] {
    match points {
        6 => &[0.75, 1.375],
        10 => &[0.375, 0.875, 1.25, 2.0],
        _ => panic!("no such transform"),
    }
}

/// One entry for each pair, and a last for 0. Coefficients are lowest first.
struct Table {
    /// The polynomial in x² that vanishes at all other pairs.
    vanishing: [[f32; MAX_PAIRS + 1]; MAX_PAIRS + 1],
    powers: [[f32; MAX_POINTS]; MAX_PAIRS + 1],
    /// The powers, over the product of the differences from all other points.
    weighted_powers: [[f32; MAX_POINTS]; MAX_PAIRS + 1],
}

const fn table(points: usize) -> Table {
    let (pairs, zeros) = (pairs(points), [[0.0; MAX_POINTS]; MAX_PAIRS + 1]);
    let mut table = Table { vanishing: [[0.0; MAX_PAIRS + 1]; MAX_PAIRS + 1], powers: zeros, weighted_powers: zeros };
    let mut own = 0;
    while own <= pairs.len() {
        let p = if own < pairs.len() { pairs[own] } else { 0.0 };
        let mut differences = if own < pairs.len() { 2.0 * p * p } else { 1.0 };
        let (polynomial, mut other) = (&mut table.vanishing[own], 0);
        polynomial[0] = 1.0;
        while other < pairs.len() {
            if other != own {
                let (root, mut k) = (pairs[other] * pairs[other], MAX_PAIRS + 1);
                differences *= p * p - root;
                while k > 0 {
                    k -= 1;
                    polynomial[k] =
                        (if k > 0 { polynomial[k - 1] as f64 } else { 0.0 } - root * polynomial[k] as f64) as f32;
                }
            }
            other += 1;
        }
        let (mut power, mut k) = (1.0, 0);
        while k < MAX_POINTS {
            (table.powers[own][k], table.weighted_powers[own][k]) = (power as f32, (power / differences) as f32);
            (power, k) = (power * p, k + 1);
        }
        own += 1;
    }
    table
}

/// The sum of `count` products of a factor and a value, where `term` gives each. The last factor may well be 1.
#[inline(always)]
fn combine<V: Vector>(count: usize, term: impl Fn(usize) -> (f32, V)) -> V {
    let (factor, value) = term(count - 1);
    let mut sum = value * V::splat(factor);
    for index in 0..count - 1 {
        let (factor, value) = term(index);
        sum = value.mul_add(V::splat(factor), sum);
    }
    sum
}

#[inline(always)]
pub(super) fn input<V: Vector, const N: usize>(x: [V; N]) -> [V; N] {
    let (Table { vanishing, powers, .. }, pairs, mut out) = (&const { table(N) }, N / 2 - 1, x);
    for pair in 0..pairs {
        let even = combine(pairs, |k| (vanishing[pair][k], x[2 * k + 2]));
        let odd = combine(pairs, |k| (vanishing[pair][k], x[2 * k + 1]));
        out[2 * pair] = odd.mul_add(V::splat(powers[pair][1]), even);
        out[2 * pair + 1] = odd.mul_add(V::splat(-powers[pair][1]), even);
    }
    out[N - 2] = combine(pairs + 1, |k| (vanishing[pairs][k], x[2 * k]));
    out[N - 1] = combine(pairs + 1, |k| (vanishing[pairs][k], x[2 * k + 1]));
    out
}

#[inline(always)]
pub(super) fn filter<V: Vector, const N: usize, const R: usize>(taps: [V; R]) -> [V; N] {
    let (factors, pairs, mut out) = (&const { table(N).weighted_powers }, N / 2 - 1, [taps[R - 1]; N]);
    for pair in 0..pairs {
        let even = combine(R.div_ceil(2), |k| (factors[pair][2 * k], taps[2 * k]));
        let odd = combine(R / 2, |k| (factors[pair][2 * k + 1], taps[2 * k + 1]));
        (out[2 * pair], out[2 * pair + 1]) = (even + odd, even - odd);
    }
    out[N - 2] = taps[0] * V::splat(factors[pairs][0]);
    out
}

#[inline(always)]
pub(super) fn output<V: Vector, const N: usize, const M: usize>(products: [V; N]) -> [V; M] {
    let (powers, pairs) = (&const { table(N).powers }, N / 2 - 1);
    let (mut parts, mut out) = ([[V::zero(); 2]; MAX_PAIRS], [V::zero(); M]);
    for (pair, parts) in parts[..pairs].iter_mut().enumerate() {
        *parts = [products[2 * pair] + products[2 * pair + 1], products[2 * pair] - products[2 * pair + 1]];
    }
    for (k, out) in out.iter_mut().enumerate() {
        *out = combine(pairs, |pair| (powers[pair][k], parts[pair][k % 2]));
    }
    out[0] = out[0] + products[N - 2];
    out[M - 1] = out[M - 1] + products[N - 1];
    out
}
