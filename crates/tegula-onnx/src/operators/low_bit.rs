//! Casts to and from the low-bit types that only ONNX has: float8, float6, float4, and 4- and 2-bit integers.
//!
//! Nothing computes in them. A tensor of one is `u8`, with the bit pattern, or *code*, of one element in each byte.

use std::ops::RangeInclusive;

use tegula_core::{DType, Result, bail};
use tegula_runtime::{Tensor, ops};

use crate::{ElementType, Value};

/// What to do with a number that a low-bit float type does not have.
#[derive(Clone, Copy)]
pub struct Conversion {
    /// Whether one that is too large becomes the largest there is, and not infinity or NaN.
    pub saturate: bool,
    /// For `float8e8m0`.
    pub rounding: Rounding,
}

/// Which power of two a number between two becomes.
#[derive(Clone, Copy)]
pub enum Rounding {
    Up,
    /// Ties go up.
    Nearest,
    Down,
}

/// The values of an integer type, low-bit or not, that quantization can give.
pub fn integer_range(element: ElementType) -> Option<RangeInclusive<i64>> {
    use ElementType::*;
    match element {
        U2 | U4 | U8 | U16 => Some(0..=(1 << element.bits()) - 1),
        I2 | I4 | I8 | I16 | I32 => Some(-1 << (element.bits() - 1)..=(1 << (element.bits() - 1)) - 1),
        _ => None,
    }
}

/// The numbers in a tensor of any type, in a [`DType`] that holds them exactly.
pub fn decode(value: &Value) -> Result<Tensor> {
    let Value::Codes(element, codes) = value else { return value.tensor().cloned() };
    match integer_range(*element) {
        Some(range) if *range.start() == 0 => Ok(codes.clone()),
        Some(range) => ops::add(ops::xor(ops::bitcast(codes, DType::I8)?, -range.start())?, *range.start()),
        None => {
            let format = Format::of(*element)?;
            let table: Vec<f32> = (0..1 << element.bits()).map(|code| format.decode(code as u8) as f32).collect();
            ops::embedding(codes, &Tensor::from_slice(&table, [table.len()])?)
        }
    }
}

/// `x` as a tensor of type `element`. Integers wrap. ONNX leaves open what a float out of a low-bit integer type's range
/// becomes, and its reference gives 0.
pub fn encode(x: &Tensor, element: ElementType, conversion: Conversion) -> Result<Value> {
    if let Some(dtype) = element.dtype() {
        return Ok(x.cast(dtype)?.into());
    }
    let codes = if let Some(range) = integer_range(element) {
        let mut whole = x.clone();
        if x.dtype().is_float() {
            whole = x.cast(DType::I32)?;
            whole = ops::where_(&ops::eq(ops::clamp(&whole, *range.start(), *range.end())?, &whole)?, &whole, 0)?;
        }
        ops::and(whole.cast(DType::U8)?, (1 << element.bits()) - 1)?
    } else {
        Format::of(element)?.encode(&Floats::of(x)?, conversion)?.cast(DType::U8)?
    };
    Ok(Value::Codes(element, codes))
}

/// Which codes of a float type are not finite numbers.
#[derive(Clone, Copy, PartialEq)]
enum Special {
    None,
    /// The greatest exponent is infinity or NaN.
    Ieee,
    /// The greatest magnitude is NaN.
    NanAtTop,
    /// What would be -0 is NaN.
    NanAtNegativeZero,
}

#[derive(Clone, Copy)]
enum Format {
    Signed {
        sign: u8,
        mantissa_bits: i32,
        bias: i32,
        special: Special,
    },
    /// `2^(code - 127)`, with NaN at the top.
    PowerOfTwo,
}

impl Format {
    fn of(element: ElementType) -> Result<Self> {
        let (mantissa_bits, bias, special) = match element {
            ElementType::F8E8M0 => return Ok(Self::PowerOfTwo),
            ElementType::F8E4M3Fn => (3, 7, Special::NanAtTop),
            ElementType::F8E4M3Fnuz => (3, 8, Special::NanAtNegativeZero),
            ElementType::F8E5M2 => (2, 15, Special::Ieee),
            ElementType::F8E5M2Fnuz => (2, 16, Special::NanAtNegativeZero),
            ElementType::F6E2M3 => (3, 1, Special::None),
            ElementType::F6E3M2 => (2, 3, Special::None),
            ElementType::F4E2M1 => (1, 1, Special::None),
            _ => bail!(Unsupported, "casts to {element} are not supported"),
        };
        Ok(Self::Signed { sign: 1 << (element.bits() - 1), mantissa_bits, bias, special })
    }

    /// The code of the largest finite number.
    fn largest(self) -> u8 {
        match self {
            Self::Signed { sign, mantissa_bits, special: Special::Ieee, .. } => sign - 1 - (1 << mantissa_bits),
            Self::Signed { sign, special: Special::NanAtTop, .. } => sign - 2,
            Self::Signed { sign, .. } => sign - 1,
            Self::PowerOfTwo => u8::MAX - 1,
        }
    }

    fn decode(self, code: u8) -> f64 {
        let Self::Signed { sign, mantissa_bits, bias, special } = self else {
            return if code == u8::MAX { f64::NAN } else { power_of_two(i32::from(code) - 127) };
        };
        let magnitude = match code & !sign {
            _ if special == Special::NanAtNegativeZero && code == sign => f64::NAN,
            bits if bits <= self.largest() => {
                let exponent = (i32::from(bits) >> mantissa_bits).max(1);
                let steps = i32::from(bits) - ((exponent - 1) << mantissa_bits);
                f64::from(steps) * power_of_two(exponent - bias - mantissa_bits)
            }
            bits if special == Special::Ieee && bits == self.largest() + 1 => f64::INFINITY,
            _ => f64::NAN,
        };
        if code & sign == 0 { magnitude } else { -magnitude }
    }

    /// Gives integers. Rounds to nearest, ties to even, unless the type is one of powers of two.
    fn encode(self, x: &Floats, Conversion { saturate, rounding }: Conversion) -> Result<Tensor> {
        let (largest, is_nan) = (i64::from(self.largest()), ops::gt(&x.magnitude, x.infinity())?);
        let Self::Signed { sign, mantissa_bits, bias, special } = self else {
            let code = ops::add(x.exponent(rounding)?, 127)?;
            let clamped = ops::clamp(&code, 0, largest)?;
            let is_lost = if saturate { is_nan } else { ops::ne(&clamped, code)? };
            return ops::where_(&is_lost, u8::MAX, clamped);
        };
        let (sign, bits) = (i64::from(sign), x.rounded(mantissa_bits, bias)?);
        let sign_bit = ops::mul(ops::lt(&x.bits, 0)?.cast(bits.dtype())?, sign)?;
        let saturates = saturate || special == Special::None;
        // The code after the largest is infinity or NaN. With no other NaN, it is that of -0, whatever the sign.
        let code = ops::or(ops::minimum(&bits, largest + i64::from(!saturates))?, &sign_bit)?;
        match special {
            Special::None => ops::where_(&is_nan, sign, code),
            Special::NanAtNegativeZero => ops::where_(&is_nan, sign, ops::where_(&ops::eq(bits, 0)?, 0, code)?),
            Special::Ieee | Special::NanAtTop => ops::where_(&is_nan, ops::or(sign_bit, sign - 1)?, code),
        }
    }
}

/// Numbers as `f32`, or as `f64` if `f32` would round them, with their bits as signed integers.
struct Floats {
    values: Tensor,
    bits: Tensor,
    /// The bits without the sign.
    magnitude: Tensor,
    mantissa_bits: i64,
    bias: i64,
}

impl Floats {
    fn of(x: &Tensor) -> Result<Self> {
        let (float, integer, mantissa_bits, bias, highest) = match x.dtype() {
            DType::F64 | DType::I32 | DType::U32 | DType::I64 | DType::U64 => {
                (DType::F64, DType::I64, 52, 1023, i64::MAX)
            }
            _ => (DType::F32, DType::I32, 23, 127, i32::MAX.into()),
        };
        let values = x.cast(float)?;
        let bits = ops::bitcast(&values, integer)?;
        Ok(Self { magnitude: ops::and(&bits, highest)?, values, bits, mantissa_bits, bias })
    }

    fn infinity(&self) -> i64 {
        (2 * self.bias + 1) << self.mantissa_bits
    }

    /// The exponent of the power of two that each magnitude rounds to. It is exact from two below that of the least
    /// normal number.
    fn exponent(&self, rounding: Rounding) -> Result<Tensor> {
        let (unit, mut bits) = (1_i64 << self.mantissa_bits, ops::minimum(&self.magnitude, self.infinity())?);
        for exponent in [1, 0] {
            // A subnormal number gets the bits that it would have if exponents went on below 1.
            let start = exponent * unit;
            bits = ops::where_(&ops::lt(&bits, start)?, ops::sub(ops::mul(&bits, 2)?, start)?, &bits)?;
        }
        let carry = match rounding {
            Rounding::Up => unit - 1,
            Rounding::Nearest => unit / 2,
            Rounding::Down => 0,
        };
        ops::sub(ops::shift_right(ops::add(bits, carry)?, self.mantissa_bits)?, self.bias)
    }

    /// The bits of each magnitude in a format with a shorter mantissa and another bias, and with no greatest exponent.
    fn rounded(&self, mantissa_bits: i32, bias: i32) -> Result<Tensor> {
        let (dropped, rebias) = (self.mantissa_bits - i64::from(mantissa_bits), self.bias - i64::from(bias));
        let bits = ops::minimum(&self.magnitude, self.infinity())?;
        let carry = ops::add(ops::and(ops::shift_right(&bits, dropped)?, 1)?, (1_i64 << (dropped - 1)) - 1)?;
        let normal = ops::sub(ops::shift_right(ops::add(&bits, carry)?, dropped)?, rebias << mantissa_bits)?;
        let subnormal = ops::round(&ops::mul(self.values.abs()?, power_of_two(bias + mantissa_bits - 1))?)?;
        ops::where_(&ops::lt(&bits, (rebias + 1) << self.mantissa_bits)?, subnormal.cast(bits.dtype())?, normal)
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::ElementType::*;
    use super::*;

    /// Encodes from both widths, which must agree.
    fn encoded(format: Format, values: &[f32], saturate: bool, rounding: Rounding) -> Vec<u8> {
        let [single, double] = [DType::F32, DType::F64].map(|dtype| {
            let x = Floats::of(&Tensor::from_slice(values, [values.len()])?.cast(dtype)?)?;
            format.encode(&x, Conversion { saturate, rounding })?.cast(DType::U8)?.to_vec::<u8>()
        });
        assert_eq!(single.as_ref().unwrap(), &double.unwrap());
        single.unwrap()
    }

    #[test]
    fn every_float_code_survives_a_round_trip_and_halfway_goes_to_the_even_one() {
        let largest = [
            (F8E4M3Fn, 448.0),
            (F8E4M3Fnuz, 240.0),
            (F8E5M2, 57344.0),
            (F8E5M2Fnuz, 57344.0),
            (F6E2M3, 7.5),
            (F6E3M2, 28.0),
            (F4E2M1, 6.0),
        ];
        for (element, largest) in largest {
            let format = Format::of(element).unwrap();
            assert_eq!(format.decode(format.largest()), largest, "{element}");
            for code in (0..1 << element.bits()).map(|code| code as u8).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(encoded(format, &[format.decode(code) as f32], false, Rounding::Up), [code], "{element}");
            }
            for code in 0..format.largest() {
                let halfway = format.decode(code).midpoint(format.decode(code + 1)) as f32;
                let around = encoded(format, &[halfway.next_down(), halfway, halfway.next_up()], false, Rounding::Up);
                assert_eq!(around, [code, code.next_multiple_of(2), code + 1], "{element}");
            }
        }
    }

    #[test]
    fn what_is_out_of_range_saturates_or_takes_the_special_codes() {
        let values = [1e9, f32::NEG_INFINITY, f32::NAN, -0.0];
        let cases = [
            (F8E4M3Fn, [[0x7e, 0xfe, 0x7f, 0x80], [0x7f, 0xff, 0x7f, 0x80]]),
            (F8E4M3Fnuz, [[0x7f, 0xff, 0x80, 0], [0x80, 0x80, 0x80, 0]]),
            (F8E5M2, [[0x7b, 0xfb, 0x7f, 0x80], [0x7c, 0xfc, 0x7f, 0x80]]),
            (F4E2M1, [[7, 15, 8, 8]; 2]),
        ];
        for (element, codes) in cases {
            let format = Format::of(element).unwrap();
            assert_eq!(
                [true, false].map(|saturate| encoded(format, &values, saturate, Rounding::Up)),
                codes,
                "{element}"
            );
        }
    }

    #[test]
    fn powers_of_two_round_as_asked() {
        let least = f32::MIN_POSITIVE / 2.0;
        let values = [0.0, 1.0, 1.25, 1.5, f32::INFINITY, f32::NAN, least, least * 1.25, least * 0.75, least * 0.625];
        let encode = |saturate, rounding| encoded(Format::PowerOfTwo, &values, saturate, rounding);
        assert_eq!(encode(true, Rounding::Up), [0, 127, 128, 128, 254, 255, 0, 1, 0, 0]);
        assert_eq!(encode(false, Rounding::Nearest), [255, 127, 127, 128, 255, 255, 0, 0, 0, 255]);
        assert_eq!(encode(true, Rounding::Down), [0, 127, 127, 127, 254, 255, 0, 0, 0, 0]);
    }
}
