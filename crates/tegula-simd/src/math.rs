//! Elementary functions without branches, tables or calls, so that loops over them vectorise inside
//! [`Isa::vectorize`](crate::Isa::vectorize).
//!
//! Each gives the same bits on every instruction set, propagates NaN, and takes its limit at the infinities. Those
//! that multiply x by a gate are NaN at -∞, as their formulas are. Error bounds hold for every `f32`.
//! Polynomials are weighted minimax fits, rounded one coefficient at a time, unless they are called Taylor's.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};
use std::f64::consts::{FRAC_1_PI, PI};

/// Adding this rounds a small number to an integer, which then lies in the low bits of the sum.
pub const ROUNDER: f32 = 12_582_912.0;
/// The same for `f64`.
pub const WIDE_ROUNDER: f64 = 6_755_399_441_055_744.0;
/// What `LN_2` leaves out.
pub const LN_2_REST: f32 = -1.9046542e-9;
/// e^r for |r| ≤ ln(2) / 2.
pub const EXP: [f32; 7] = [1.0, 1.0, 0.49999994, 0.16666521, 0.041668266, 0.008368676, 0.0013820739];
/// (ln(1 + f) - f) / f² for √½ ≤ 1 + f ≤ √2.
pub const LN: [f32; 9] =
    [-0.49999988, 0.33333325, -0.250016, 0.20002, -0.16608761, 0.14181215, -0.13244705, 0.12908562, -0.076229036];
/// Taylor's series of sin(r) / r in r².
pub const SINE: [f64; 7] = [1., -1. / 6., 1. / 120., -1. / 5040., 1. / 362880., -1. / 39916800., 1. / 6227020800.];
/// 1/π as the sum of two parts. The first is rounded down, so that the rest is positive and -0 keeps its sign.
pub const OVER_PI: [f64; 2] = [FRAC_1_PI.next_down(), 3.583247455607534e-17];
/// The same for angles from 2^n on. Such an angle is a multiple of 2^(n - 23), so the leading bits of 1/π would only
/// add whole turns, and are left out.
pub const OVER_PI_FAR: [(i32, [f64; 2]); 4] = [
    (46, [1.0224824379653776e-7, 3.037013244824923e-24]),
    (67, [7.252282134619592e-15, 1.3116417064660507e-30]),
    (88, [5.380286405369374e-20, 5.173434352309736e-36]),
    (109, [1.2634130177915748e-26, 7.75408380501447e-43]),
];
/// 2^r for |r| ≤ 1/2.
#[expect(clippy::approx_constant, reason = "fitted, and not quite ln 2")]
pub(crate) const EXP2: [f32; 6] = [1.0, 0.693147, 0.24022247, 0.055507112, 0.009671294, 0.0013269403];
/// log2 Φ(-x) for 0 ≤ x ≤ `GELU_LIMIT`, where Φ is the normal distribution function.
pub(crate) const LOG2_TAIL: [f32; 8] =
    [-1.0, -1.1511132, -0.45912176, -0.052796915, 0.007535512, -0.000516287, -2.514675e-5, 5.2208743e-6];
pub(crate) const GELU_LIMIT: f32 = 6.0;

/// Coefficients are lowest first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[N - 1];
    for i in (0..N - 1).rev() {
        sum = sum.mul_add(x, coefficients[i]);
    }
    sum
}

/// Unlike `f32::min`, keeps NaN and is one instruction.
#[inline(always)]
fn at_most(x: f32, limit: f32) -> f32 {
    if x > limit { limit } else { x }
}

/// 2^n for -126 ≤ n ≤ 127.
#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) as u32) << 23)
}

/// 2^x for |x| ≤ 126.
#[inline(always)]
fn exp2_in_range(x: f32) -> f32 {
    let rounded = x + ROUNDER;
    polynomial(x - (rounded - ROUNDER), EXP2) * power_of_two(rounded.to_bits() as i32)
}

/// e^x, within 1 ULP.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // A product that underflows takes a slow path on many processors, and masked softmax inputs would all take it.
    let vanishes = x < -104.0;
    let x = if vanishes { 0.0 } else { at_most(x, 89.0) };
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let whole = rounded - ROUNDER;
    let rest = whole.mul_add(-LN_2_REST, whole.mul_add(-LN_2, x));
    // Scaling in two halves reaches both the denormals and infinity.
    let n = rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    let y = polynomial(rest, EXP) * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    if vanishes { 0.0 } else { y }
}

/// The natural logarithm, within 1 ULP.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let (normal, shift) = if x < f32::MIN_POSITIVE { (x * power_of_two(23), 23) } else { (x, 0) };
    let exponent = normal.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let f = f32::from_bits(normal.to_bits().wrapping_sub((exponent << 23) as u32)) - 1.0;
    let exponent = (exponent - shift) as f32;
    let y = exponent.mul_add(LN_2, f.mul_add(f * polynomial(f, LN), exponent * LN_2_REST) + f);
    let y = if x < f32::INFINITY { y } else { x };
    let y = if x < 0.0 { f32::NAN } else { y };
    if x == 0.0 { f32::NEG_INFINITY } else { y }
}

/// The hyperbolic tangent, within 3 ULP.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    /// (tanh(x) - x) / x³ in x², for |x| ≤ 0.625.
    const CURVE: [f32; 5] = [-0.3333328, 0.13331409, -0.053736918, 0.020629836, -0.005694468];
    let a = at_most(x.abs(), 10.0);
    let near = a.mul_add(a * a * polynomial(a * a, CURVE), a);
    let far = 1.0 - 2.0 / (exp2_in_range(a * (2.0 * LOG2_E)) + 1.0);
    (if a < 0.625 { near } else { far }).copysign(x)
}

/// The error function, within 2 ULP.
#[inline(always)]
pub fn erf(x: f32) -> f32 {
    /// erf(x) / x - 1 in x², for |x| ≤ 1.
    const NEAR: [f32; 7] = [0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -7.997853e-4, 7.806903e-5];
    /// log2(1 - erf(x)) for 1 ≤ x ≤ 4.
    const FAR: [f32; 7] = [-5.102666e-4, -1.6259753, -0.9207647, -0.14865185, 0.031458642, -0.0042410297, 2.6773676e-4];
    let a = at_most(x.abs(), 4.0);
    let near = a.mul_add(polynomial(a * a, NEAR), a);
    let far = 1.0 - exp2_in_range(polynomial(a, FAR));
    (if a < 1.0 { near } else { far }).copysign(x)
}

/// 1 / (1 + e^-x), within 3 ULP.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    let e = exp(-x.abs());
    (if x < 0.0 { e } else { 1.0 }) / (1.0 + e)
}

/// x · sigmoid(x), within 4 ULP, or 1e-43 where the sigmoid is denormal.
#[inline(always)]
pub fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

/// x · clamp(x + 3, 0, 6) / 6, within 3 ULP.
#[inline(always)]
pub fn hard_swish(x: f32) -> f32 {
    x * (if x < -3.0 { 0.0 } else { at_most(x + 3.0, 6.0) } * (1.0 / 6.0))
}

/// x · Φ(x), within 8 ULP, or 2e-7 for negative x.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    let tail = exp2_in_range(polynomial(at_most(x.abs(), GELU_LIMIT), LOG2_TAIL));
    let share = if x < 0.0 { tail } else { 1.0 - tail };
    x * if x < -GELU_LIMIT { 0.0 } else { share }
}

/// Twice the argument of the tanh in [`gelu_tanh`], over x, in x².
pub(crate) const GELU_TANH: [f32; 2] = [1.5957692, 0.071354814];

/// The approximation of [`gelu`] by tanh, within 4 ULP, or 1e-7 for negative x.
#[inline(always)]
pub fn gelu_tanh(x: f32) -> f32 {
    x * sigmoid(x * polynomial(x * x, GELU_TANH))
}

/// ln(1 + x), within 3 ULP.
#[inline(always)]
pub fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    // The second term gives back what rounding the sum took.
    let y = ln(sum) + if (f32::MIN_POSITIVE..1e7).contains(&sum) { (x - (sum - 1.0)) / sum } else { 0.0 };
    y.copysign(x)
}

/// e^x - 1, within 3 ULP.
#[inline(always)]
pub fn exp_m1(x: f32) -> f32 {
    /// Taylor's series of (e^x - 1 - x) / x².
    const CURVE: [f32; 8] = [1. / 2., 1. / 6., 1. / 24., 1. / 120., 1. / 720., 1. / 5040., 1. / 40320., 1. / 362880.];
    (if x.abs() < 0.7 { x.mul_add(x * polynomial(x, CURVE), x) } else { exp(x) - 1.0 }).copysign(x)
}

/// ln(1 + e^x), within 4 ULP.
#[inline(always)]
pub fn softplus(x: f32) -> f32 {
    (if x < 0.0 { 0.0 } else { x }) + ln_1p(exp(-x.abs()))
}

/// sin(x + `shift` · π). Double precision keeps the digits that taking off whole half turns would cancel.
#[inline(always)]
fn sine(x: f32, shift: f64) -> f32 {
    let [mut high, mut low] = OVER_PI;
    for (exponent, [far_high, far_low]) in OVER_PI_FAR {
        let is_far = x.abs() >= power_of_two(exponent);
        (high, low) = (if is_far { far_high } else { high }, if is_far { far_low } else { low });
    }
    let x = f64::from(x);
    let rounded = x.mul_add(high, shift) + WIDE_ROUNDER;
    let r = x.mul_add(low, x.mul_add(high, -(rounded - WIDE_ROUNDER - shift))) * PI;
    let mut sum = SINE[SINE.len() - 1];
    for i in (0..SINE.len() - 1).rev() {
        sum = sum.mul_add(r * r, SINE[i]);
    }
    f64::from_bits((r * sum).to_bits() ^ rounded.to_bits() << 63) as f32
}

/// The sine, within 1 ULP.
#[inline(always)]
pub fn sin(x: f32) -> f32 {
    sine(x, 0.0)
}

/// The cosine, within 1 ULP.
#[inline(always)]
pub fn cos(x: f32) -> f32 {
    sine(x, 0.5)
}

/// `x as i32`, which the compiler would do one element at a time.
#[inline(always)]
#[allow(unsafe_code)]
pub fn to_i32(x: f32) -> i32 {
    const END: f32 = -(i32::MIN as f32);
    let inside = if x.abs() < END { x } else { 0.0 };
    // SAFETY: `inside` is finite, and fits.
    let whole: i32 = unsafe { inside.to_int_unchecked() };
    let whole = if x >= END { i32::MAX } else { whole };
    if x <= -END { i32::MIN } else { whole }
}
