//! The element types of 8 bits or fewer that are only stored: to and from their codes.

use std::ops::RangeInclusive;

use tegula_core::{DType, Result, bail};
use tegula_runtime::{Tensor, ops};

use super::kernel::run_kernel;
use crate::{ElementType, Value};

/// What to do with a number that a narrow float type does not have.
#[derive(Clone, Copy)]
pub struct Conversion {
    /// Whether one that is too large becomes the largest there is, and not infinity or NaN.
    pub saturate: bool,
    /// For `float8e8m0`, the significand from which it becomes the next power of two.
    pub rounds_up_from: f64,
}

impl Conversion {
    pub const UP: f64 = 1.0 + f64::EPSILON;
    pub const NEAREST: f64 = 1.5;
    pub const DOWN: f64 = 2.0;
}

/// The values of an integer type, narrow or not, that quantisation can give.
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

/// `x` as a tensor of type `element`. Integers wrap. ONNX leaves open what a float out of a narrow integer type's range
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
        let format = Format::of(element)?;
        run_kernel("encode_float", &[&x.cast(DType::F64)?], x.shape(), move |_, operands, out: &mut [u8]| {
            out.iter_mut().zip(operands.values(0)).for_each(|(code, &value)| *code = format.encode(value, conversion));
            Ok(())
        })?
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

    /// Rounds to nearest, ties to even, unless the type is one of powers of two.
    fn encode(self, value: f64, Conversion { saturate, rounds_up_from }: Conversion) -> u8 {
        let (magnitude, largest) = (value.abs().min(f64::from(f32::MAX)), i32::from(self.largest()));
        let exponent = (magnitude.to_bits() >> 52) as i32 - 1023;
        let Self::Signed { sign, mantissa_bits, bias, special } = self else {
            let code = exponent + 127 + i32::from(magnitude >= rounds_up_from * power_of_two(exponent.max(-1022)));
            let fits = !value.is_nan() && (saturate || (0..=largest).contains(&code) && value.is_finite());
            return if fits { code.clamp(0, largest) as u8 } else { u8::MAX };
        };
        let exponent = (exponent + bias).max(1);
        let steps = (magnitude * power_of_two(bias + mantissa_bits - exponent)).round_ties_even() as i32;
        let bits = ((exponent - 1) << mantissa_bits) + steps;
        let sign_bit = if value.is_sign_negative() { sign } else { 0 };
        match special {
            Special::None | Special::NanAtNegativeZero if value.is_nan() => sign,
            _ if value.is_nan() => sign_bit | (sign - 1),
            Special::NanAtNegativeZero if bits == 0 => 0,
            _ if bits <= largest || saturate || special == Special::None => sign_bit | bits.min(largest) as u8,
            Special::NanAtNegativeZero => sign,
            _ => sign_bit | (largest + 1) as u8,
        }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::ElementType::*;
    use super::*;

    #[test]
    fn every_float_code_survives_a_round_trip_and_halfway_goes_to_the_even_one() {
        let conversion = Conversion { saturate: false, rounds_up_from: Conversion::UP };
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
                assert_eq!(format.encode(format.decode(code), conversion), code, "{element}");
            }
            for code in 0..format.largest() {
                let halfway = format.decode(code).midpoint(format.decode(code + 1));
                let around = [halfway.next_down(), halfway, halfway.next_up()].map(|x| format.encode(x, conversion));
                assert_eq!(around, [code, code.next_multiple_of(2), code + 1], "{element}");
            }
        }
    }

    #[test]
    fn powers_of_two_round_as_asked() {
        let encode =
            |value, saturate, rounds_up_from| Format::PowerOfTwo.encode(value, Conversion { saturate, rounds_up_from });
        let values = [0.0, 1.0, 1.25, 1.5, f64::INFINITY, f64::NAN];
        assert_eq!(values.map(|value| encode(value, true, Conversion::UP)), [0, 127, 128, 128, 254, 255]);
        assert_eq!(values.map(|value| encode(value, false, Conversion::NEAREST)), [255, 127, 127, 128, 255, 255]);
        assert_eq!(values.map(|value| encode(value, true, Conversion::DOWN)), [0, 127, 127, 127, 254, 255]);
    }
}
