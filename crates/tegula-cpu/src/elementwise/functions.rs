//! Each elementwise function over a slice. `f32` is vectorised; half precision is computed in it.

use std::ops::{BitXor, Mul};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use tegula_core::{DType, Element, bf16, f16, with_element};
use tegula_graph::Op;
use tegula_graph::op::{Binary, Unary};
use tegula_simd::{Isa, math};

use super::integers;
use crate::int8;

/// [`map`], compiled for an instruction set.
macro_rules! vectorized_map {
    ($isa:ident, $input:ident, $out:ident, |$x:ident: $T:ty| $value:expr) => {
        $isa.vectorize(
            #[inline(always)]
            || {
                map(
                    $input,
                    $out,
                    #[inline(always)]
                    move |$x: $T| $value,
                )
            },
        )
    };
}

/// Applies an elementwise op other than a map. `dtype` is that of the last operand.
pub fn apply(isa: Isa, op: &Op, dtype: DType, operands: &[&[u8]], out: &mut [u8]) {
    match (op, dtype) {
        (Op::Quantize(quantizer), _) => int8::quantize_slice(isa, *quantizer, cast_slice(operands[0]), out),
        (Op::Dequantize(dequantizer), _) => int8::dequantize_slice(isa, *dequantizer, operands[0], cast_slice_mut(out)),
        (Op::Unary(function), DType::F32) => unary_f32(isa, *function, operands[0], out),
        (Op::Binary(function), DType::F32) => binary_f32(isa, *function, operands[0], operands[1], out),
        (Op::Cast(to), _) => cast(isa, dtype, *to, operands[0], out),
        (Op::Select, _) => match dtype.size() {
            1 => select::<u8>(operands, out),
            2 => select::<u16>(operands, out),
            4 => isa.vectorize(
                #[inline(always)]
                || select::<u32>(operands, out),
            ),
            _ => select::<u64>(operands, out),
        },
        (_, DType::F16 | DType::BF16) => through_f32(isa, op, dtype, operands, out),
        (Op::Unary(Unary::IsNan), DType::F64) => map(operands[0], out, |x: f64| u8::from(x.is_nan())),
        (Op::Unary(function), DType::F64) => map(operands[0], out, |x| unary_f64(*function, x)),
        (Op::Binary(function), DType::F64) if function.is_comparison() => {
            compare::<f64>(*function, operands[0], operands[1], out)
        }
        (Op::Binary(function), DType::F64) => zip(operands[0], operands[1], out, |a, b| binary_f64(*function, a, b)),
        _ => integers::apply(op, dtype, operands, out),
    }
}

#[inline(always)]
pub(super) fn map<X: Pod, Y: Pod>(x: &[u8], out: &mut [u8], f: impl Fn(X) -> Y) {
    for (out, &x) in cast_slice_mut(out).iter_mut().zip(cast_slice(x)) {
        *out = f(x);
    }
}

#[inline(always)]
pub(super) fn zip<X: Pod, Y: Pod>(a: &[u8], b: &[u8], out: &mut [u8], f: impl Fn(X, X) -> Y) {
    for ((out, &a), &b) in cast_slice_mut(out).iter_mut().zip(cast_slice(a)).zip(cast_slice(b)) {
        *out = f(a, b);
    }
}

#[inline(always)]
pub(super) fn compare<T: Element>(function: Binary, a: &[u8], b: &[u8], out: &mut [u8]) {
    match function {
        Binary::Equal => zip(a, b, out, |a, b| u8::from(T::load(a) == T::load(b))),
        Binary::NotEqual => zip(a, b, out, |a, b| u8::from(T::load(a) != T::load(b))),
        Binary::Less => zip(a, b, out, |a, b| u8::from(T::load(a) < T::load(b))),
        _ => zip(a, b, out, |a, b| u8::from(T::load(a) <= T::load(b))),
    }
}

/// By arithmetic, since a choice between two loads would become a branch.
#[inline(always)]
fn select<T: Pod + From<bool> + BitXor<Output = T> + Mul<Output = T>>(operands: &[&[u8]], out: &mut [u8]) {
    let choices = cast_slice::<u8, T>(operands[1]).iter().zip(cast_slice(operands[2]));
    for ((out, &condition), (&a, &b)) in cast_slice_mut(out).iter_mut().zip(operands[0]).zip(choices) {
        *out = b ^ ((a ^ b) * T::from(condition != 0));
    }
}

pub fn cast(isa: Isa, from: DType, to: DType, x: &[u8], out: &mut [u8]) {
    match (from, to) {
        (DType::F16, DType::F32) => cast_slice::<u8, f16>(x).convert_to_f32_slice(cast_slice_mut(out)),
        (DType::F32, DType::F16) => cast_slice_mut::<u8, f16>(out).convert_from_f32_slice(cast_slice(x)),
        (DType::BF16, DType::F32) => vectorized_map!(isa, x, out, |bits: u16| u32::from(bits) << 16),
        (DType::F32, DType::BF16) => map(x, out, bf16::from_f32),
        // Quantised models cast at every layer.
        (DType::U8, DType::F32) => vectorized_map!(isa, x, out, |x: u8| f32::from(x)),
        (DType::I8, DType::F32) => vectorized_map!(isa, x, out, |x: i8| f32::from(x)),
        (DType::I32, DType::F32) => vectorized_map!(isa, x, out, |x: i32| x as f32),
        (DType::F32, DType::U8) => vectorized_map!(isa, x, out, |x: f32| counted_from(0.0, x.trunc())),
        (DType::F32, DType::I8) => vectorized_map!(isa, x, out, |x: f32| counted_from(-128.0, x.trunc()) ^ 0x80),
        (DType::F32, DType::I32) => vectorized_map!(isa, x, out, |x: f32| saturated(x)),
        (DType::I32, DType::U8 | DType::I8) => vectorized_map!(isa, x, out, |x: i32| x as u8),
        _ => {
            with_element!(from, From => with_element!(to, To => map(x, out, |x| From::load(x).to_scalar().to::<To>().store())))
        }
    }
}

/// A whole number, saturated to the 256 values from `low`, and counted from there. NaN is 0, as with `as`, which the
/// compiler would do one element at a time.
#[inline(always)]
fn counted_from(low: f32, whole: f32) -> u8 {
    let whole = if whole.is_nan() { 0.0 } else { whole };
    let whole = if whole > low { whole } else { low };
    let whole = if whole < low + 255.0 { whole } else { low + 255.0 };
    (whole + (math::ROUNDER - low)).to_bits() as u8
}

/// `x as i32`, in a form that the compiler vectorises.
#[inline(always)]
fn saturated(x: f32) -> i32 {
    /// Adding this leaves a whole number in the low bits.
    const ROUNDER: f64 = (3_u64 << 51) as f64;
    let whole = f64::from(if x.is_nan() { 0.0 } else { x.trunc() });
    let whole = if whole > i32::MIN.into() { whole } else { i32::MIN.into() };
    let whole = if whole < i32::MAX.into() { whole } else { i32::MAX.into() };
    (whole + ROUNDER).to_bits() as i32
}

fn through_f32(isa: Isa, op: &Op, dtype: DType, operands: &[&[u8]], out: &mut [u8]) {
    const STEP: usize = 256;
    let count = operands[0].len() / 2;
    let gives_bools = out.len() == count;
    let [mut a, mut b, mut wide] = [[0_f32; STEP]; 3];
    for start in (0..count).step_by(STEP) {
        let len = STEP.min(count - start);
        let (a, b) = (cast_slice_mut(&mut a[..len]), cast_slice_mut(&mut b[..len]));
        for (widened, narrow) in [&mut *a, &mut *b].into_iter().zip(operands).filter(|(_, narrow)| !narrow.is_empty()) {
            cast(isa, dtype, DType::F32, &narrow[2 * start..][..2 * len], widened);
        }
        if gives_bools {
            apply(isa, op, DType::F32, &[a, b], &mut out[start..][..len]);
        } else {
            apply(isa, op, DType::F32, &[a, b], cast_slice_mut(&mut wide[..len]));
            cast(isa, DType::F32, dtype, cast_slice(&wide[..len]), &mut out[2 * start..][..2 * len]);
        }
    }
}

fn unary_f32(isa: Isa, function: Unary, x: &[u8], out: &mut [u8]) {
    macro_rules! vectorized {
        (|$x:ident| $value:expr) => {
            vectorized_map!(isa, x, out, |$x: f32| $value)
        };
    }
    match function {
        Unary::Neg => vectorized!(|x| -x),
        Unary::Abs => vectorized!(|x| x.abs()),
        Unary::Relu => vectorized!(|x| if x < 0.0 { 0.0 } else { x }),
        Unary::Floor => vectorized!(|x| x.floor()),
        Unary::Ceil => vectorized!(|x| x.ceil()),
        Unary::Round => vectorized!(|x| x.round_ties_even()),
        Unary::Sqrt => vectorized!(|x| x.sqrt()),
        Unary::Rsqrt => vectorized!(|x| x.sqrt().recip()),
        Unary::Reciprocal => vectorized!(|x| x.recip()),
        Unary::Exp => vectorized!(|x| math::exp(x)),
        Unary::Log => vectorized!(|x| math::ln(x)),
        Unary::Tanh => vectorized!(|x| math::tanh(x)),
        Unary::Erf => vectorized!(|x| math::erf(x)),
        Unary::Sigmoid => vectorized!(|x| math::sigmoid(x)),
        Unary::Gelu => vectorized!(|x| math::gelu(x)),
        Unary::GeluTanh => vectorized!(|x| math::gelu_tanh(x)),
        Unary::Silu => vectorized!(|x| math::silu(x)),
        Unary::IsNan => vectorized!(|x| u8::from(x.is_nan())),
        Unary::LeakyRelu(slope) => vectorized!(|x| if x < 0.0 { x * slope.0 as f32 } else { x }),
        Unary::Clamp(low, high) => vectorized!(|x| minimum(maximum(x, low.0 as f32), high.0 as f32)),
        Unary::Log1p => vectorized!(|x| math::ln_1p(x)),
        Unary::Expm1 => vectorized!(|x| math::exp_m1(x)),
        Unary::Softplus => vectorized!(|x| math::softplus(x)),
        Unary::Sin | Unary::Cos => {
            if function == Unary::Sin {
                vectorized!(|x| math::sin(x))
            } else {
                vectorized!(|x| math::cos(x))
            };
            let (angles, is_far) = (cast_slice::<u8, f32>(x), |x: &f32| x.abs() > math::MAX_ANGLE);
            if angles.iter().fold(false, |any, x| any | is_far(x)) {
                for (out, &x) in cast_slice_mut(out).iter_mut().zip(angles).filter(|(_, x)| is_far(x)) {
                    *out = unary_f64(function, x.into()) as f32;
                }
            }
        }
        _ => map(x, out, |x: f32| unary_f64(function, x.into()) as f32),
    }
}

fn binary_f32(isa: Isa, function: Binary, a: &[u8], b: &[u8], out: &mut [u8]) {
    macro_rules! vectorized {
        (|$a:ident, $b:ident| $value:expr) => {
            isa.vectorize(
                #[inline(always)]
                || zip(a, b, out, |$a: f32, $b| $value),
            )
        };
    }
    match function {
        Binary::Add => vectorized!(|a, b| a + b),
        Binary::Sub => vectorized!(|a, b| a - b),
        Binary::Mul => vectorized!(|a, b| a * b),
        Binary::Div => vectorized!(|a, b| a / b),
        Binary::Max => vectorized!(|a, b| maximum(a, b)),
        Binary::Min => vectorized!(|a, b| minimum(a, b)),
        Binary::Pow => zip(a, b, out, f32::powf),
        _ if function.is_comparison() => isa.vectorize(
            #[inline(always)]
            || compare::<f32>(function, a, b, out),
        ),
        _ => zip(a, b, out, |a: f32, b| binary_f64(function, a.into(), b.into()) as f32),
    }
}

#[inline(always)]
pub fn is_nan<T: PartialOrd>(x: &T) -> bool {
    x.partial_cmp(x).is_none()
}

#[inline(always)]
pub fn maximum<T: PartialOrd>(a: T, b: T) -> T {
    if a > b || is_nan(&a) { a } else { b }
}

#[inline(always)]
pub fn minimum<T: PartialOrd>(a: T, b: T) -> T {
    if a < b || is_nan(&a) { a } else { b }
}

#[inline(never)]
fn unary_f64(function: Unary, x: f64) -> f64 {
    let sigmoid = |x: f64| minimum(x, 0.0).exp() / (1.0 + (-x.abs()).exp());
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Sign if x == 0.0 => 0.0,
        Unary::Sign => x.signum(),
        Unary::Relu => maximum(x, 0.0),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Round => x.round_ties_even(),
        Unary::Trunc => x.trunc(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Reciprocal => x.recip(),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.exp_m1(),
        Unary::Log => x.ln(),
        Unary::Log1p => x.ln_1p(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tan => x.tan(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Atan => x.atan(),
        Unary::Sinh => x.sinh(),
        Unary::Cosh => x.cosh(),
        Unary::Tanh => x.tanh(),
        Unary::Asinh => libm::asinh(x),
        // libm gives numbers for some negative arguments.
        Unary::Acosh if x < 1.0 => f64::NAN,
        Unary::Acosh => libm::acosh(x),
        Unary::Atanh => libm::atanh(x),
        Unary::Erf => libm::erf(x),
        Unary::Sigmoid => sigmoid(x),
        Unary::Softplus => maximum(x, 0.0) + (-x.abs()).exp().ln_1p(),
        Unary::Gelu => 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
        Unary::GeluTanh => x * sigmoid((8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x)),
        Unary::Silu => x * sigmoid(x),
        Unary::LeakyRelu(slope) if x < 0.0 => x * slope.0,
        Unary::LeakyRelu(_) => x,
        Unary::Clamp(low, high) => minimum(maximum(x, low.0), high.0),
        Unary::Not | Unary::IsNan => {
            unreachable!("{function:?} does not map floats to floats")
        }
    }
}

#[inline(never)]
fn binary_f64(function: Binary, a: f64, b: f64) -> f64 {
    let signs_differ = |left: f64| left != 0.0 && (left < 0.0) != (b < 0.0);
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::FloorDiv if b == 0.0 => a / b,
        // From the exact remainder, since the rounded quotient may land on a whole number that the true one is below.
        Binary::FloorDiv => (((a - a % b) / b).round() - f64::from(signs_differ(a % b))).copysign(a / b),
        Binary::Fmod => a % b,
        Binary::Remainder if signs_differ(a % b) => a % b + b,
        Binary::Remainder => (a % b).copysign(b),
        Binary::Pow => a.powf(b),
        Binary::Max => maximum(a, b),
        Binary::Min => minimum(a, b),
        Binary::Atan2 => a.atan2(b),
        _ => unreachable!("{function:?} does not map floats to floats"),
    }
}
