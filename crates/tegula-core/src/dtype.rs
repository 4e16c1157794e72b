use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    /// One byte; any non-zero value is true.
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

use DType::*;

impl DType {
    /// Every element type.
    pub const ALL: &[DType] = &[Bool, U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64];

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Bool | U8 | I8 => 1,
            U16 | I16 | F16 | BF16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 => 8,
        }
    }

    /// Whether this is `F16`, `BF16`, `F32` or `F64`.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// Whether this is a signed or unsigned integer type. `Bool` is not one.
    #[inline]
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Bool)
    }

    /// Whether this type has negative values.
    #[inline]
    pub const fn is_signed(self) -> bool {
        !matches!(self, Bool | U8 | U16 | U32 | U64)
    }

    /// The type that two operands are promoted to, by PyTorch's rules: floats outrank integers, which outrank bools.
    /// `None` for `U64` with a signed integer, since no integer type holds both.
    pub fn promote(self, other: DType) -> Option<DType> {
        let wider = if self.size() >= other.size() { self } else { other };
        match (self, other) {
            (a, b) if a == b => Some(a),
            (Bool, only) | (only, Bool) => Some(only),
            (F16, BF16) | (BF16, F16) => Some(F32),
            (a, b) if a.is_float() != b.is_float() => Some(if a.is_float() { a } else { b }),
            (a, b) if a.is_signed() == b.is_signed() => Some(wider),
            (a, b) => {
                let (signed, unsigned) = if a.is_signed() { (a, b) } else { (b, a) };
                [I16, I32, I64].into_iter().find(|t| t.size() > unsigned.size() && t.size() >= signed.size())
            }
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of a [`DType`]: `with_element!(dtype, T => size_of::<T>())`.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body; Bool bool, U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32,
            U64 u64, I64 i64, F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr; $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => { type $T = $rust; $body })*
            #[allow(unreachable_patterns)]
            other => unreachable!("{other} has no Rust type"),
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn promotion_follows_pytorch() {
        let cases = [
            (U8, I8, Some(I16)),
            (U8, I32, Some(I32)),
            (U32, I16, Some(I64)),
            (I64, F16, Some(F16)),
            (F16, BF16, Some(F32)),
            (F32, F64, Some(F64)),
            (Bool, U8, Some(U8)),
            (U64, I8, None),
        ];
        for (a, b, expected) in cases {
            assert_eq!((a.promote(b), b.promote(a)), (expected, expected), "{a} with {b}");
        }
    }
}
