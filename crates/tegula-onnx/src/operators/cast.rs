//! Conversions between element types.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::ops;

use super::low_bit::{Conversion, Rounding, decode, encode};
use super::{Call, Operator, text, values};
use crate::{Attributes, ElementType, Value};

pub const OPERATORS: &[Operator] = &[
    values("BitCast", 26, bitcast),
    values("Cast", 6, |call| convert(call, target(call)?)),
    values("CastLike", 15, |call| convert(call, call.value(1)?.storage()?.0)),
];

fn target(call: &Call) -> Result<ElementType> {
    ElementType::from_code(call.required("to", Attributes::int)?)
}

/// How the node wants numbers to become low-bit floats.
pub fn conversion(call: &Call) -> Result<Conversion> {
    let roundings = [("up", Rounding::Up), ("nearest", Rounding::Nearest), ("down", Rounding::Down)];
    Ok(Conversion { saturate: call.flag_or("saturate", true)?, rounding: call.choice("round_mode", &roundings)? })
}

fn convert(call: &Call, to: ElementType) -> Result<Vec<Value>> {
    let mut x = match (call.value(0)?, to) {
        (same @ Value::Strings(_), ElementType::String) => return Ok(vec![same.clone()]),
        (numbers, ElementType::String) => return Ok(vec![text::spelled(&decode(numbers)?)?.into()]),
        (Value::Strings(strings), _) => text::parsed(strings, to)?,
        (numbers, _) => decode(numbers)?,
    };
    if x.dtype().is_float() && to.dtype().is_some_and(|to| to.is_integer() && to.size() < 4) {
        // Out of range it then wraps, as in ONNX Runtime and NumPy.
        x = x.cast(DType::I32)?;
    }
    Ok(vec![encode(&x, to, conversion(call)?)?])
}

fn bitcast(call: &Call) -> Result<Vec<Value>> {
    let ((from, stored), to) = (call.value(0)?.storage()?, target(call)?);
    ensure!(from.bits() == to.bits(), DTypeMismatch, "{from} and {to} differ in width");
    Ok(vec![Value::from_storage(to, ops::bitcast(stored, to.storage()?)?)])
}
