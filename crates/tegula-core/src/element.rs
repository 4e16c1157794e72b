//! The Rust types behind each `DType`, and the casts between them.

use bytemuck::Pod;
use half::{bf16, f16};

use crate::{DType, Scalar};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that tensors can hold: `bool`, the fixed-size integers, [`f16`], [`bf16`], `f32` and `f64`.
pub trait Element: Copy + PartialOrd + Default + std::fmt::Debug + Send + Sync + sealed::Sealed + 'static {
    /// The matching element type.
    const DTYPE: DType;

    /// The form in memory, for which every bit pattern is valid: `u8` for `bool`, otherwise `Self`.
    #[doc(hidden)]
    type Stored: Pod + Send + Sync;

    #[doc(hidden)]
    fn load(stored: Self::Stored) -> Self;

    #[doc(hidden)]
    fn store(self) -> Self::Stored;

    /// The same value, exactly.
    fn to_scalar(self) -> Scalar;

    /// Defines casts for all of Tegula. Float to integer truncates and saturates, and NaN gives 0; integers wrap;
    /// non-zero is true; floats round to nearest even and overflow to infinity.
    fn from_scalar(value: Scalar) -> Self;
}

macro_rules! numbers {
    ($($rust:ty: $dtype:ident, $kind:ident, $from_scalar:expr;)*) => {$(
        impl sealed::Sealed for $rust {}

        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
            type Stored = Self;

            #[inline(always)]
            fn load(stored: Self) -> Self {
                stored
            }

            #[inline(always)]
            fn store(self) -> Self {
                self
            }

            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                Scalar::$kind(self.into())
            }

            #[inline(always)]
            fn from_scalar(value: Scalar) -> Self {
                $from_scalar(value)
            }
        }
    )*};
}

macro_rules! native_cast {
    () => {
        |value| match value {
            Scalar::Bool(value) => u8::from(value) as Self,
            Scalar::Int(value) => value as Self,
            Scalar::UInt(value) => value as Self,
            Scalar::Float(value) => value as Self,
        }
    };
}

numbers! {
    u8: U8, UInt, native_cast!();
    u16: U16, UInt, native_cast!();
    u32: U32, UInt, native_cast!();
    u64: U64, UInt, native_cast!();
    i8: I8, Int, native_cast!();
    i16: I16, Int, native_cast!();
    i32: I32, Int, native_cast!();
    i64: I64, Int, native_cast!();
    f32: F32, Float, native_cast!();
    f64: F64, Float, native_cast!();
    f16: F16, Float, |value| f16::from_f32(round_to_odd(value));
    bf16: BF16, Float, |value| bf16::from_f32(round_to_odd(value));
}

/// Converts to `f32` and sets the last bit if that was inexact. This avoids double rounding when the result is then
/// rounded to `f16` or `bf16`.
#[inline]
fn round_to_odd(value: Scalar) -> f32 {
    let exact = f64::from_scalar(value);
    let nearest = exact as f32;
    if f64::from(nearest) == exact || !nearest.is_finite() {
        return nearest;
    }
    let rounded_away = f64::from(nearest).abs() > exact.abs();
    f32::from_bits((nearest.to_bits() - u32::from(rounded_away)) | 1)
}

impl sealed::Sealed for bool {}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
    type Stored = u8;

    #[inline(always)]
    fn load(stored: u8) -> Self {
        stored != 0
    }

    #[inline(always)]
    fn store(self) -> u8 {
        self.into()
    }

    #[inline(always)]
    fn to_scalar(self) -> Scalar {
        Scalar::Bool(self)
    }

    #[inline(always)]
    fn from_scalar(value: Scalar) -> Self {
        f64::from_scalar(value) != 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrowing_to_half_rounds_once() {
        // Just above the midpoint of 1 and its successor: rounding to f32 first would land on the tie, and go down.
        let above_tie = 1.0 + 2_f64.powi(-11) + 2_f64.powi(-40);
        assert_eq!(Scalar::Float(above_tie).to::<f16>().to_bits(), f16::ONE.to_bits() + 1);
        assert_eq!(Scalar::Float(1.0 + 2_f64.powi(-11)).to::<f16>(), f16::ONE);
        assert_eq!(Scalar::Float(1e-300).to::<bf16>(), bf16::ZERO);
    }
}
