//! The scalar types, and what each operator means for them.

use tegula_core::{Element, bf16, f16};
use tegula_simd::math;

use super::value::Value;
use crate::ir::{Binary, Unary};

/// `bool` or a [`Number`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a number or a `bool`")]
pub trait Primitive: Element + Value<Component = Self, Class = Self> {
    /// An operator that this type lacks leaves the value as it is: so a struct's `bool` passes through a sum.
    #[doc(hidden)]
    fn unary(self, op: Unary) -> Self;
    #[doc(hidden)]
    fn binary(self, op: Binary, other: Self) -> Self;
}

/// An [`Integer`] or a [`Float`]: the bound for a kernel that is generic over either.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a number")]
pub trait Number: Primitive {
    /// The lowest finite value.
    const MIN: Self;
    /// The highest finite value.
    const MAX: Self;
}

/// A signed or unsigned integer of 8 to 64 bits.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an integer type")]
pub trait Integer: Number {}

/// `f16`, `bf16`, `f32` or `f64`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a float type",
    note = "nothing is promoted: convert with `as`"
)]
pub trait Float: Number {
    /// Positive infinity.
    const INFINITY: Self;
    /// Negative infinity.
    const NEG_INFINITY: Self;
    /// The distance from 1 to the next value.
    const EPSILON: Self;
}

impl Primitive for bool {
    #[inline(always)]
    fn unary(self, op: Unary) -> Self {
        self ^ matches!(op, Unary::Not)
    }

    #[inline(always)]
    fn binary(self, op: Binary, other: Self) -> Self {
        match op {
            Binary::And => self & other,
            Binary::Or => self | other,
            Binary::Xor => self ^ other,
            _ => self,
        }
    }
}

macro_rules! numbers {
    ($($ty:ty),*) => {$(
        impl Number for $ty {
            const MIN: Self = <$ty>::MIN;
            const MAX: Self = <$ty>::MAX;
        }
    )*};
}

macro_rules! integers {
    ($($ty:ty),*) => {$(
        numbers!($ty);
        impl Integer for $ty {}

        impl Primitive for $ty {
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn unary(self, op: Unary) -> Self {
                match op {
                    Unary::Neg => self.wrapping_neg(),
                    Unary::Not => !self,
                    Unary::Abs if self < Self::ZERO => self.wrapping_neg(),
                    Unary::Signum => Self::from(self > 0).wrapping_sub(Self::from(self < Self::ZERO)),
                    _ => self,
                }
            }

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn binary(self, op: Binary, other: Self) -> Self {
                match op {
                    Binary::Add => self.wrapping_add(other),
                    Binary::Sub => self.wrapping_sub(other),
                    Binary::Mul => self.wrapping_mul(other),
                    Binary::Div | Binary::Rem if other == 0 => 0,
                    Binary::Div => self.wrapping_div(other),
                    Binary::Rem => self.wrapping_rem(other),
                    Binary::Min | Binary::Minimum => self.min(other),
                    Binary::Max | Binary::Maximum => self.max(other),
                    Binary::And => self & other,
                    Binary::Or => self | other,
                    Binary::Xor => self ^ other,
                    Binary::Shl => self.wrapping_shl(other as u32),
                    Binary::Shr => self.wrapping_shr(other as u32),
                    Binary::Powf | Binary::Atan2 => self,
                }
            }
        }
    )*};
}

integers!(u8, i8, u16, i16, u32, i32, u64, i64);

macro_rules! floats {
    ($($ty:ty),*) => {$(
        numbers!($ty);

        impl Float for $ty {
            const INFINITY: Self = <$ty>::INFINITY;
            const NEG_INFINITY: Self = <$ty>::NEG_INFINITY;
            const EPSILON: Self = <$ty>::EPSILON;
        }
    )*};
}

floats!(f16, bf16, f32, f64);

macro_rules! native_floats {
    ($($ty:ty: exp $exp:expr, ln $ln:expr, tanh $tanh:expr, erf $erf:expr, sigmoid $sigmoid:expr;)*) => {$(
        impl Primitive for $ty {
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn unary(self, op: Unary) -> Self {
                match op {
                    Unary::Neg => -self,
                    Unary::Not => self,
                    Unary::Abs => self.abs(),
                    Unary::Signum => self.signum(),
                    Unary::Sqrt => self.sqrt(),
                    Unary::Rsqrt => 1.0 / self.sqrt(),
                    Unary::Exp => $exp(self),
                    Unary::Exp2 => self.exp2(),
                    Unary::Ln => $ln(self),
                    Unary::Log2 => self.log2(),
                    Unary::Log10 => self.log10(),
                    Unary::Sin => self.sin(),
                    Unary::Cos => self.cos(),
                    Unary::Tan => self.tan(),
                    Unary::Asin => self.asin(),
                    Unary::Acos => self.acos(),
                    Unary::Atan => self.atan(),
                    Unary::Sinh => self.sinh(),
                    Unary::Cosh => self.cosh(),
                    Unary::Tanh => $tanh(self),
                    Unary::Erf => $erf(self),
                    Unary::Sigmoid => $sigmoid(self),
                    Unary::Floor => self.floor(),
                    Unary::Ceil => self.ceil(),
                    Unary::Trunc => self.trunc(),
                    Unary::Round => self.round(),
                    Unary::RoundTiesEven => self.round_ties_even(),
                }
            }

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn binary(self, op: Binary, other: Self) -> Self {
                match op {
                    Binary::Add => self + other,
                    Binary::Sub => self - other,
                    Binary::Mul => self * other,
                    Binary::Div => self / other,
                    Binary::Rem => self % other,
                    Binary::Min => self.min(other),
                    Binary::Max => self.max(other),
                    Binary::Minimum => if self < other || self.is_nan() { self } else { other },
                    Binary::Maximum => if self > other || self.is_nan() { self } else { other },
                    Binary::Powf => self.powf(other),
                    Binary::Atan2 => self.atan2(other),
                    Binary::And | Binary::Or | Binary::Xor | Binary::Shl | Binary::Shr => self,
                }
            }
        }
    )*};
}

native_floats! {
    f32: exp math::exp, ln math::ln, tanh math::tanh, erf math::erf, sigmoid math::sigmoid;
    f64: exp f64::exp, ln f64::ln, tanh f64::tanh, erf libm::erf, sigmoid |x: f64| 1.0 / (1.0 + (-x).exp());
}

macro_rules! narrow_floats {
    ($($ty:ty),*) => {$(
        impl Primitive for $ty {
            #[inline(always)]
            fn unary(self, op: Unary) -> Self {
                Self::from_f32(self.to_f32().unary(op))
            }

            #[inline(always)]
            fn binary(self, op: Binary, other: Self) -> Self {
                Self::from_f32(self.to_f32().binary(op, other.to_f32()))
            }
        }
    )*};
}

narrow_floats!(f16, bf16);
