//! Conversions between element types.

use tegula_core::{Result, bail, ensure};
use tegula_runtime::ops;

use super::{Call, Operator, values};
use crate::{Attributes, ElementType, Value};

pub const OPERATORS: &[Operator] = &[
    values("BitCast", 26, bitcast),
    values("Cast", 6, |call| convert(call, target(call)?)).note("Not to or from strings"),
    values("CastLike", 15, |call| convert(call, call.value(1)?.storage()?.0)),
];

fn target(call: &Call) -> Result<ElementType> {
    ElementType::from_code(call.required("to", Attributes::int)?)
}

fn convert(call: &Call, to: ElementType) -> Result<Vec<Value>> {
    let Some(dtype) = to.dtype() else { bail!(Unsupported, "casts to {to} are not supported") };
    Ok(vec![ops::cast(call.input(0)?, dtype)?.into()])
}

fn bitcast(call: &Call) -> Result<Vec<Value>> {
    let ((from, stored), to) = (call.value(0)?.storage()?, target(call)?);
    ensure!(from.bits() == to.bits(), DTypeMismatch, "{from} and {to} differ in width");
    Ok(vec![Value::from_storage(to, ops::bitcast(stored, to.storage()?)?)])
}
