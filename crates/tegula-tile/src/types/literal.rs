//! The types of literals and constants.

use super::number::{Float, Number};
use super::value::Value;

/// Lets a float literal be any float, and `f32` if nothing says which.
///
/// Rust's own fallback is `f64`, and cannot be changed. So the macro passes an integer literal for `Self`. If `T`
/// becomes known, it decides between the two implementations; if not, Rust falls back to `i32`, which decides `T`.
#[diagnostic::on_unimplemented(message = "a float literal cannot be a `{T}`")]
pub trait FloatLiteral<T> {}

impl FloatLiteral<f32> for i32 {}
#[diagnostic::do_not_recommend]
impl<T: Float> FloatLiteral<T> for u8 {}

/// Lets an integer literal be any number, and `i32` if nothing says which, in the same way.
#[diagnostic::on_unimplemented(message = "an integer literal cannot be a `{T}`")]
pub trait IntegerLiteral<T> {}

impl IntegerLiteral<i32> for i32 {}
#[diagnostic::do_not_recommend]
impl<T: Number> IntegerLiteral<T> for u8 {}

/// Lets the components of `Vec3::ZERO` be any number, and `f32` if nothing says which, in the same way.
pub trait OrF32<T> {}

impl OrF32<f32> for i32 {}
#[diagnostic::do_not_recommend]
impl<T: Number> OrF32<T> for u8 {}

#[inline(always)]
pub fn or_f32<V: Value, Key: OrF32<V::Component>>(zero: V, _: Key) -> V {
    zero
}

/// A constant that a kernel names: a value, or a size, which becomes an `i32`.
#[diagnostic::on_unimplemented(message = "a kernel cannot use a constant of type `{Self}`")]
pub trait Constant: Copy {
    type Value: Value;

    fn value(self) -> Self::Value;

    /// The integer that this is, if it may not fit its type in a kernel.
    fn exact(self) -> Option<i128> {
        None
    }
}

impl<T: Value> Constant for T {
    type Value = T;

    #[inline(always)]
    fn value(self) -> T {
        self
    }
}

impl Constant for usize {
    type Value = i32;

    #[inline(always)]
    fn value(self) -> i32 {
        self as i32
    }

    fn exact(self) -> Option<i128> {
        Some(self as i128)
    }
}
