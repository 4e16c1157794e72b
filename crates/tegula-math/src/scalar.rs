//! What each function gives for one value.
//!
//! Callers pass the function as a constant, so that inlining leaves one arm. 16-bit floats are computed in `f32`, and an
//! `f32` function with no vector form in `f64`.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use tegula_core::{DType, Element, Scalar, bf16, f16, with_element};
use tegula_simd::math;

use crate::{Binary, Unary};

/// An element type, with the functions whose result has that type. Any other function leaves the value as it is, so
/// that a sum of structs can pass over a `bool` field.
pub trait Arithmetic: Element {
    #[doc(hidden)]
    fn unary(self, function: Unary) -> Self;
    #[doc(hidden)]
    fn binary(self, function: Binary, other: Self) -> Self;
}

impl Unary {
    /// For a function that gives the type of its operand.
    pub fn evaluate(self, dtype: DType, x: Scalar) -> Scalar {
        with_element!(dtype, T => unary_out_of_line::<T>(self, x.to()).to_scalar())
    }
}

impl Binary {
    /// For a function that gives the type of its operands.
    pub fn evaluate(self, dtype: DType, a: Scalar, b: Scalar) -> Scalar {
        with_element!(dtype, T => binary_out_of_line::<T>(self, a.to(), b.to()).to_scalar())
    }
}

#[inline(never)]
pub(crate) fn unary_out_of_line<T: Arithmetic>(function: Unary, x: T) -> T {
    x.unary(function)
}

#[inline(never)]
pub(crate) fn binary_out_of_line<T: Arithmetic>(function: Binary, a: T, b: T) -> T {
    a.binary(function, b)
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

/// `function` is one that gives a `bool`.
#[inline(always)]
pub(crate) fn compare<T: PartialOrd>(function: Binary, a: T, b: T) -> bool {
    match function {
        Binary::Equal => a == b,
        Binary::NotEqual => a != b,
        Binary::Less => a < b,
        _ => a <= b,
    }
}

impl Arithmetic for bool {
    #[inline(always)]
    fn unary(self, function: Unary) -> Self {
        self ^ matches!(function, Unary::Not)
    }

    #[inline(always)]
    fn binary(self, function: Binary, other: Self) -> Self {
        match function {
            Binary::And | Binary::Minimum => self & other,
            Binary::Or | Binary::Maximum => self | other,
            Binary::Xor => self ^ other,
            _ => self,
        }
    }
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        impl Arithmetic for $ty {
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn unary(self, function: Unary) -> Self {
                let is_negative = self < Self::default();
                match function {
                    Unary::Neg => self.wrapping_neg(),
                    Unary::Abs if is_negative => self.wrapping_neg(),
                    Unary::Sign | Unary::Signum => Self::from(self > 0).wrapping_sub(Self::from(is_negative)),
                    Unary::Relu if is_negative => 0,
                    Unary::Not => !self,
                    _ => self,
                }
            }

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn binary(self, function: Binary, other: Self) -> Self {
                let count = || i128::from(other).try_into().unwrap_or(u32::MAX);
                match function {
                    Binary::Add => self.wrapping_add(other),
                    Binary::Sub => self.wrapping_sub(other),
                    Binary::Mul => self.wrapping_mul(other),
                    Binary::Div | Binary::FloorDiv | Binary::Rem | Binary::Remainder if other == 0 => 0,
                    Binary::Div => self.wrapping_div(other),
                    Binary::Rem => self.wrapping_rem(other),
                    Binary::FloorDiv => floor_div(self.into(), other.into()) as Self,
                    Binary::Remainder => self.wrapping_sub(other.wrapping_mul(floor_div(self.into(), other.into()) as Self)),
                    Binary::Pow => power(self.into(), other.into()) as Self,
                    Binary::Max | Binary::Maximum => self.max(other),
                    Binary::Min | Binary::Minimum => self.min(other),
                    Binary::And => self & other,
                    Binary::Or => self | other,
                    Binary::Xor => self ^ other,
                    Binary::Shl => self.wrapping_shl(other as u32),
                    Binary::Shr => self.wrapping_shr(other as u32),
                    Binary::ShiftLeft => self.unbounded_shl(count()),
                    Binary::ShiftRight => self.unbounded_shr(count()),
                    _ => self,
                }
            }
        }
    )*};
}

integers!(u8, i8, u16, i16, u32, i32, u64, i64);

/// In 128 bits, which hold every integer type, and whose low bits are the wrapped result.
fn floor_div(a: i128, b: i128) -> i128 {
    a / b - i128::from(a % b != 0 && (a < 0) != (b < 0))
}

/// As [`floor_div`].
fn power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let (high, low) = ((exponent.unsigned_abs() >> 32) as u32, exponent.unsigned_abs() as u32);
    base.wrapping_pow(high).wrapping_pow(1 << 16).wrapping_pow(1 << 16).wrapping_mul(base.wrapping_pow(low))
}

macro_rules! floats {
    ($($ty:ty: { $($function:ident => $own:expr),* })*) => {$(
        impl Arithmetic for $ty {
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn unary(self, function: Unary) -> Self {
                match function {
                    Unary::Neg => -self,
                    Unary::Abs => self.abs(),
                    Unary::Sign if self == 0.0 => 0.0,
                    Unary::Sign | Unary::Signum => self.signum(),
                    Unary::Relu => if self < 0.0 { 0.0 } else { self },
                    Unary::LeakyRelu(slope) => if self < 0.0 { self * slope.0 as Self } else { self },
                    Unary::Clamp(low, high) => minimum(maximum(self, low.0 as Self), high.0 as Self),
                    Unary::Floor => self.floor(),
                    Unary::Ceil => self.ceil(),
                    Unary::Round => self.round(),
                    Unary::RoundTiesEven => self.round_ties_even(),
                    Unary::Trunc => self.trunc(),
                    Unary::Sqrt => self.sqrt(),
                    Unary::Rsqrt => self.sqrt().recip(),
                    Unary::Reciprocal => self.recip(),
                    $(Unary::$function => $own(self),)*
                    _ => elementary(function, self.into()) as Self,
                }
            }

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn binary(self, function: Binary, other: Self) -> Self {
                match function {
                    Binary::Add => self + other,
                    Binary::Sub => self - other,
                    Binary::Mul => self * other,
                    Binary::Div => self / other,
                    Binary::Rem => self % other,
                    Binary::FloorDiv => float_floor_div(self.into(), other.into()) as Self,
                    Binary::Remainder => float_remainder(self.into(), other.into()) as Self,
                    Binary::Pow => self.powf(other),
                    Binary::Max => self.max(other),
                    Binary::Min => self.min(other),
                    Binary::Maximum => maximum(self, other),
                    Binary::Minimum => minimum(self, other),
                    Binary::Atan2 => f64::from(self).atan2(other.into()) as Self,
                    _ => self,
                }
            }
        }
    )*};
}

floats! {
    f32: {
        Exp => math::exp, Expm1 => math::exp_m1, Ln => math::ln, Log1p => math::ln_1p, Sin => math::sin,
        Cos => math::cos, Tanh => math::tanh, Erf => math::erf, Sigmoid => math::sigmoid, Softplus => math::softplus,
        Gelu => math::gelu, GeluTanh => math::gelu_tanh, Silu => math::silu, HardSwish => math::hard_swish,
        Exp2 => f32::exp2, Log2 => f32::log2
    }
    f64: {}
}

#[inline(never)]
fn elementary(function: Unary, x: f64) -> f64 {
    let sigmoid = |x: f64| minimum(x, 0.0).exp() / (1.0 + (-x.abs()).exp());
    match function {
        Unary::Cbrt => x.cbrt(),
        Unary::Exp => x.exp(),
        Unary::Exp2 => x.exp2(),
        Unary::Expm1 => x.exp_m1(),
        Unary::Ln => x.ln(),
        Unary::Log2 => x.log2(),
        Unary::Log10 => x.log10(),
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
        Unary::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::GeluTanh => x * sigmoid((8.0 / PI).sqrt() * (x + 0.044715 * x * x * x)),
        Unary::Silu => x * sigmoid(x),
        Unary::HardSwish => x * ((x + 3.0).clamp(0.0, 6.0) / 6.0),
        Unary::Not | Unary::IsNan => x,
        Unary::Neg | Unary::Abs | Unary::Sign | Unary::Signum | Unary::Sqrt | Unary::Rsqrt => x.unary(function),
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::RoundTiesEven | Unary::Trunc => x.unary(function),
        Unary::Reciprocal | Unary::Relu | Unary::LeakyRelu(_) | Unary::Clamp(..) => x.unary(function),
    }
}

fn signs_differ(rest: f64, divisor: f64) -> bool {
    rest != 0.0 && (rest < 0.0) != (divisor < 0.0)
}

/// From the exact remainder, since the rounded quotient may land on a whole number that the true one is below.
fn float_floor_div(a: f64, b: f64) -> f64 {
    if b == 0.0 { a / b } else { (((a - a % b) / b).round() - f64::from(signs_differ(a % b, b))).copysign(a / b) }
}

fn float_remainder(a: f64, b: f64) -> f64 {
    if signs_differ(a % b, b) { a % b + b } else { (a % b).copysign(b) }
}

macro_rules! half_floats {
    ($($ty:ty),*) => {$(
        impl Arithmetic for $ty {
            #[inline(always)]
            fn unary(self, function: Unary) -> Self {
                Self::from_f32(self.to_f32().unary(function))
            }

            #[inline(always)]
            fn binary(self, function: Binary, other: Self) -> Self {
                Self::from_f32(self.to_f32().binary(function, other.to_f32()))
            }
        }
    )*};
}

half_floats!(f16, bf16);
