//! A loop of its own for each common function and type, which the compiler turns into vector code.
//!
//! The loops take whole chunks, so none has code for a remainder. That keeps them quick to enter, and quick to build.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tegula_core::{DType, Element};
use tegula_simd::{Compiled, Isa, SliceLoop};

use crate::scalar::compare;
use crate::{Arithmetic, Binary, CHUNK, Exact, Unary};

/// The chunks of an operand. If there is only one, it stands for them all.
struct Chunks<'a, T> {
    chunks: &'a [[T; CHUNK]],
    mask: usize,
}

impl<'a, T: Pod> Chunks<'a, T> {
    #[inline(always)]
    fn of(bytes: &'a [u8]) -> Self {
        let chunks = cast_slice(bytes);
        Chunks { chunks, mask: if chunks.len() == 1 { 0 } else { usize::MAX } }
    }

    #[inline(always)]
    fn get(&self, index: usize) -> &'a [T; CHUNK] {
        &self.chunks[index & self.mask]
    }
}

/// The loop of an expression in the operands' elements, compiled for `each` instruction set or just `once`.
macro_rules! looping {
    ($copies:ident, $isa:expr, $([$first:pat, $second:pat],)? |$($name:ident: $T:ty),+| $value:expr) => {{
        struct Own;
        impl SliceLoop for Own {
            #[inline(always)]
            fn run(out: &mut [u8], a: &[u8], b: &[u8], c: &[u8], _numbers: &[f32; 2]) {
                let [$($name,)+ ..] = [a, b, c];
                $(let [$first, $second] = *_numbers;)?
                $(let $name = Chunks::of($name);)+
                for (index, out) in cast_slice_mut::<u8, [_; CHUNK]>(out).iter_mut().enumerate() {
                    $(let $name = $name.get(index);)+
                    for lane in 0..CHUNK {
                        $(let $name = <$T>::load($name[lane]);)+
                        out[lane] = Element::store($value);
                    }
                }
            }
        }
        looping!(@$copies $isa)
    }};
    (@each $isa:expr) => {
        $isa.compile::<Own>()
    };
    (@once $isa:expr) => {
        Own::run as Compiled
    };
}

/// Returns a loop from the enclosing function if `$kind` lists the function for the type.
macro_rules! listed {
    ($isa:expr, $key:expr, $kind:ident; $($copies:ident $T:ty: $($name:ident)*;)*) => {
        match $key {
            $($(($kind::$name, <$T>::DTYPE) => return Some(listed!(@$kind $copies $isa, $T, $name)),)*)*
            _ => {}
        }
    };
    (@Unary $copies:ident $isa:expr, $T:ty, $name:ident) => {
        looping!($copies, $isa, |x: $T| x.unary(Unary::$name))
    };
    (@Binary $copies:ident $isa:expr, $T:ty, $name:ident) => {
        looping!($copies, $isa, |a: $T, b: $T| a.binary(Binary::$name, b))
    };
    (@Comparison $copies:ident $isa:expr, $T:ty, $name:ident) => {
        looping!($copies, $isa, |a: $T, b: $T| compare(Binary::$name, a, b))
    };
}

/// The two numbers that the function's loop takes.
pub fn numbers(function: Unary) -> [f32; 2] {
    match function {
        Unary::LeakyRelu(slope) => [slope.0 as f32, 0.0],
        Unary::Clamp(low, high) => [low.0 as f32, high.0 as f32],
        _ => [0.0; 2],
    }
}

pub fn unary(isa: Isa, function: Unary, dtype: DType) -> Option<Compiled> {
    listed! { isa, (function, dtype), Unary;
        each f32: Neg Abs Relu Floor Ceil RoundTiesEven Sqrt Rsqrt Reciprocal Exp Expm1 Ln Log1p Sin Cos Tanh Erf;
        each f32: Sigmoid Softplus Gelu GeluTanh Silu HardSwish;
        each f64: Sqrt;
        once f64: Neg Abs;
        once i32: Neg Abs;
        once bool: Not;
    }
    Some(match (function, dtype) {
        (Unary::LeakyRelu(_), DType::F32) => {
            looping!(each, isa, [slope, _], |x: f32| x.unary(Unary::LeakyRelu(Exact(slope.into()))))
        }
        (Unary::Clamp(..), DType::F32) => {
            looping!(each, isa, [low, high], |x: f32| x.unary(Unary::Clamp(Exact(low.into()), Exact(high.into()))))
        }
        (Unary::IsNan, DType::F32) => looping!(each, isa, |x: f32| x.is_nan()),
        _ => return None,
    })
}

pub fn binary(isa: Isa, function: Binary, dtype: DType) -> Option<Compiled> {
    use Binary as Comparison;
    use Binary::{Add, And, Equal, Mul, NotEqual, Or, Shl, Sub, Xor};
    let ignores_sign = matches!(function, Add | Sub | Mul | And | Or | Xor | Shl | Equal | NotEqual);
    let key = match (function, dtype) {
        (_, DType::I8) if ignores_sign => (function, DType::U8),
        (_, DType::I16) if ignores_sign => (function, DType::U16),
        (_, DType::I32) if ignores_sign => (function, DType::U32),
        (_, DType::I64) if ignores_sign => (function, DType::U64),
        (Binary::Max, _) if dtype.is_integer() => (Binary::Maximum, dtype),
        (Binary::Min, _) if dtype.is_integer() => (Binary::Minimum, dtype),
        key => key,
    };
    listed! { isa, key, Binary;
        each f32: Add Sub Mul Div Max Min Maximum Minimum;
        each f64: Add Sub Mul Div;
        each u32: Add Sub Mul And Or Xor Shl Shr;
        each i32: Shr Maximum Minimum;
        each bool: And Or;
        once bool: Xor Maximum Minimum;
        once u8: Add Sub Mul And Or Xor Maximum Minimum ShiftRight;
        once i8: Maximum Minimum ShiftRight;
        once u16: Add Sub Mul And Or Xor Maximum Minimum ShiftRight;
        once i16: Maximum Minimum ShiftRight;
        once u32: Maximum Minimum ShiftRight;
        once i32: ShiftRight;
        once u64: Add Sub Mul And Or Xor Shl Shr Maximum Minimum ShiftRight;
        once i64: Maximum Minimum ShiftRight;
    }
    listed! { isa, key, Comparison;
        each f32: Equal NotEqual Less LessOrEqual;
        each u32: Equal NotEqual Less;
        each i32: Less LessOrEqual;
        once f64: Equal NotEqual Less LessOrEqual;
        once u16: Equal NotEqual Less LessOrEqual;
        once i16: Less LessOrEqual;
        once bool: Equal NotEqual;
        once i8: Less LessOrEqual;
        once u8: Equal NotEqual Less LessOrEqual;
        once u32: LessOrEqual;
        once u64: Equal NotEqual Less LessOrEqual;
        once i64: Less LessOrEqual;
    }
    Some(match key {
        (Binary::Div, DType::I32) => looping!(each, isa, |a: i32, b: i32| quotient(a, b)),
        (Binary::Rem, DType::I32) => {
            looping!(each, isa, |a: i32, b: i32| if b == 0 {
                0
            } else {
                a.wrapping_sub(quotient(a, b).wrapping_mul(b))
            })
        }
        _ => return None,
    })
}

/// Processors divide vectors of floats only. In `f64` the error is too small to reach the next whole number.
#[inline(always)]
fn quotient(a: i32, b: i32) -> i32 {
    /// Adding this leaves a whole number in the low bits.
    const ROUNDER: f64 = (3_u64 << 51) as f64;
    if b == 0 { 0 } else { ((f64::from(a) / f64::from(b)).trunc() + ROUNDER).to_bits() as i32 }
}

/// By arithmetic, since a choice between two loads would become a branch.
#[inline(never)]
pub fn select(isa: Isa, dtype: DType) -> Compiled {
    match dtype.size() {
        1 => looping!(once, isa, |c: bool, a: u8, b: u8| b ^ ((a ^ b) * u8::from(c))),
        2 => looping!(once, isa, |c: bool, a: u16, b: u16| b ^ ((a ^ b) * u16::from(c))),
        4 => looping!(each, isa, |c: bool, a: u32, b: u32| b ^ ((a ^ b) * u32::from(c))),
        _ => looping!(once, isa, |c: bool, a: u64, b: u64| b ^ ((a ^ b) * u64::from(c))),
    }
}
