//! The scalar types.

use tegula_core::{bf16, f16};
use tegula_math::Arithmetic;

use super::value::Value;

/// `bool` or a [`Number`].
#[diagnostic::on_unimplemented(message = "`{Self}` is not a number or a `bool`")]
pub trait Primitive: Arithmetic + Value<Component = Self, Class = Self> {}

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

impl Primitive for bool {}

macro_rules! numbers {
    ($($ty:ty),*) => {$(
        impl Primitive for $ty {}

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
    )*};
}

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

integers!(u8, i8, u16, i16, u32, i32, u64, i64);
floats!(f16, bf16, f32, f64);
