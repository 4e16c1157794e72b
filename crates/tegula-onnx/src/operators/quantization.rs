//! Quantised arithmetic, where a code stands for `(code - zero point) * scale`.

use tegula_core::{DType, Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

use super::cast::conversion;
use super::microsoft::MICROSOFT;
use super::narrow::{decode, encode, integer_range};
use super::{Call, Operator, along, as_scalar, many, one, values, working_type};
use crate::{ElementType, Value};

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 10, dequantize),
    one("DequantizeLinear", 1, dequantize).in_domain(MICROSOFT),
    many("DynamicQuantizeLinear", 11, |call| Ok(<[Tensor; 3]>::from(ops::dynamic_quantize(call.input(0)?)?).into())),
    one("MatMulInteger", 10, |call| {
        ops::matmul_integer(call.input(0)?, call.input(1)?, call.optional(2)?, call.optional(3)?)
    }),
    one("QLinearMatMul", 10, matmul),
    values("QuantizeLinear", 10, quantize),
    values("QuantizeLinear", 1, quantize).in_domain(MICROSOFT),
];

/// One value, or one for each position of an axis of `x`, as floats that broadcast to it.
pub fn per_axis(parameter: &Tensor, axis: i64, x: &Tensor) -> Result<Tensor> {
    let parameter = if parameter.dtype().is_float() { parameter.clone() } else { parameter.cast(DType::F32)? };
    // Where there is no such axis, one of unknown length can only be right as one value.
    let count = parameter.shape().numel();
    if count == 1 || (count.as_i64().is_none() && x.shape().axis(axis).is_err()) {
        as_scalar(&parameter)
    } else {
        along(&parameter, x.shape().axis(axis)?, x.rank())
    }
}

/// One value for each run of `block` positions of an axis of `x`, repeated for each position.
pub fn per_block(parameter: &Tensor, axis: i64, block: usize, x: &Tensor) -> Result<Tensor> {
    let (axis, given) = (x.shape().axis(axis)?, parameter.shape());
    let extent = x.shape()[axis].clone();
    let fits = given.len() == x.rank() && given[axis].may_equal(&extent.div_ceil(block));
    ensure!(
        fits,
        ShapeMismatch,
        "{given} is not one value for each block of {block} along axis {axis} of {}",
        x.shape()
    );
    let owners = ops::floor_divide(ops::arange(0, extent, 1, DType::I64)?, block as i64)?;
    ops::index_select(parameter, axis as i64, &owners)
}

/// The scale or the zero point at `index`, laid out to meet `x` as the node's attributes say.
fn parameter(call: &Call, index: usize, x: &Tensor, dtype: DType) -> Result<Tensor> {
    let (parameter, axis) = (decode(call.value(index)?)?.cast(dtype)?, call.int_or("axis", 1)?);
    if call.int_or("block_size", 0)? == 0 || parameter.shape().numel() == 1 {
        return per_axis(&parameter, axis, x);
    }
    per_block(&parameter, axis, call.positive("block_size", None)?, x)
}

pub fn dequantize(call: &Call) -> Result<Tensor> {
    let mut x = decode(call.value(0)?)?.cast(DType::F32)?;
    if call.optional_value(2).is_some() {
        let zero = parameter(call, 2, &x, DType::F32)?;
        // Weights are mostly symmetric, and a pass over them is much of the time to load.
        if zero.is_traced() || ops::any(&ops::ne(&zero, 0)?, .., false)?.item()? {
            x = ops::sub(&x, zero)?;
        }
    }
    let scale_type = call.value(1)?.storage()?.0.dtype().unwrap_or(DType::F32);
    ops::mul(&x, parameter(call, 1, &x, DType::F32)?)?.cast(call.dtype_or("output_dtype", scale_type)?)
}

fn quantize(call: &Call) -> Result<Vec<Value>> {
    let (x, zero) = (call.input(0)?, call.optional_value(2));
    let element = match (zero.map(Value::storage).transpose()?, call.element_type("output_dtype")?) {
        (Some((given, _)), Some(stated)) if given != stated => {
            bail!(DTypeMismatch, "the zero point is {given}, but the output_dtype is {stated}")
        }
        (Some((given, _)), _) => given,
        (None, stated) => stated.unwrap_or(ElementType::U8),
    };
    let of_scale = call.value(1)?.storage()?.0.dtype().filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
    let precision = call.dtype_or("precision", of_scale.promote(x.dtype()).unwrap_or(of_scale))?;
    let steps = ops::div(x.cast(precision)?, parameter(call, 1, x, precision)?)?.cast(working_type(precision))?;
    let range = integer_range(element);
    let mut codes = if range.is_some() { ops::round(&steps)? } else { steps };
    if zero.is_some() {
        codes = ops::add(&codes, parameter(call, 2, x, codes.dtype())?)?;
    }
    // A cast to a whole number of bytes saturates by itself.
    if let Some(range) = range.filter(|_| element.dtype().is_none()) {
        codes = ops::clamp(&codes, *range.start(), *range.end())?;
    }
    Ok(vec![encode(&codes, element, conversion(call)?)?])
}

/// `x` less its zero point, as `f32`.
pub fn centred(x: &Tensor, zero: Option<&Tensor>, axis: i64) -> Result<Tensor> {
    let x = x.cast(DType::F32)?;
    zero.map_or(Ok(x.clone()), |zero| ops::sub(&x, per_axis(zero, axis, &x)?))
}

/// The codes of type `dtype` that lie `steps` from the zero point.
pub fn requantized(steps: &Tensor, zero: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
    let whole = ops::round(steps)?;
    zero.map_or(Ok(whole.clone()), |zero| ops::add(&whole, as_scalar(zero)?))?.cast(dtype)
}

/// The factor from a product of codes to steps of the result, given the scales of the node's two operands.
pub fn rescaling(call: &Call, first: &Tensor, second: &Tensor) -> Result<Tensor> {
    ops::div(ops::mul(first.cast(DType::F32)?, second.cast(DType::F32)?)?, as_scalar(call.input(6)?)?.cast(DType::F32)?)
}

fn matmul(call: &Call) -> Result<Tensor> {
    let (zero, row_scale) = (call.input(7)?, call.input(1)?);
    let product = ops::matmul_integer(call.input(0)?, call.input(3)?, call.optional(2)?, call.optional(5)?)?;
    let row_scale = if row_scale.rank() == 1 { per_axis(row_scale, -2, &product)? } else { row_scale.clone() };
    let steps = ops::mul(product.cast(DType::F32)?, rescaling(call, &row_scale, call.input(4)?)?)?;
    requantized(&steps, Some(zero), zero.dtype())
}
