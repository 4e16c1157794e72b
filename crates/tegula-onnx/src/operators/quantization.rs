//! Quantized arithmetic, where an integer `q` stands for `(q - zero point) * scale`.

use tegula_core::{DType, Result, bail};
use tegula_runtime::ops::Granularity;
use tegula_runtime::quantization::gguf;
use tegula_runtime::{ScalarOrTensor, Tensor, ops};

use super::cast::conversion;
use super::low_bit::{decode, encode, integer_range};
use super::microsoft::MICROSOFT;
use super::{Call, Operator, as_scalar, many, one, values, working_type};
use crate::{Attributes, ElementType, Value};

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 10, dequantize),
    one("DequantizeLinear", 1, dequantize).in_domain(MICROSOFT),
    one("DequantizePacked", 29, dequantize_gguf).note("q4_0, q4_1, q5_0, q5_1, q8_0, q2_k to q6_k, iq4_nl and mxfp4"),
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
    Granularity::PerAxis(axis).spread(&parameter, x)
}

fn granularity(call: &Call) -> Result<Granularity> {
    let axis = call.int_or("axis", 1)?;
    Ok(match call.int_or("block_size", 0)? {
        0 => Granularity::PerAxis(axis),
        _ => Granularity::PerBlock { axis, size: call.positive("block_size", None)? },
    })
}

pub fn dequantize(call: &Call) -> Result<Tensor> {
    let zero = match call.optional_value(2).map(decode).transpose()? {
        // Weights are mostly symmetric, and a pass over them is much of the time to load.
        Some(zero) if zero.is_traced() || ops::any(&zero, .., false)?.item()? => zero.into(),
        _ => ScalarOrTensor::Absent,
    };
    let scale_type = call.value(1)?.storage()?.0.dtype().unwrap_or(DType::F32);
    let scale = decode(call.value(1)?)?.cast(DType::F32)?;
    ops::dequantize(&decode(call.value(0)?)?, scale, zero, granularity(call)?)?
        .cast(call.dtype_or("output_dtype", scale_type)?)
}

fn dequantize_gguf(call: &Call) -> Result<Tensor> {
    let (name, shape) = (call.required("format", Attributes::text)?, call.required("shape", Attributes::ints)?);
    let Some(format) = name.strip_prefix("gguf:").and_then(gguf::Format::named) else {
        bail!(Unsupported, "the format {name:?} is not supported")
    };
    format.dequantize(call.input(0)?, &shape.into())?.cast(call.dtype_or("output_dtype", DType::F32)?)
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
    let (x, scale) = (x.cast(precision)?, decode(call.value(1)?)?.cast(precision)?);
    let (zero, granularity) = (zero.map(decode).transpose()?, granularity(call)?);
    let numbers = if let Some(range) = integer_range(element) {
        let zero = zero.map_or(ScalarOrTensor::Absent, Into::into);
        let whole = ops::quantize(&x, scale, zero, granularity, element.dtype().unwrap_or(DType::I8))?;
        if element.dtype().is_some() { whole } else { ops::clamp(&whole, *range.start(), *range.end())? }
    } else {
        // A low-bit float rounds in its own way, once the zero point is added.
        let steps = ops::div(&x, granularity.spread(&scale, &x)?)?.cast(working_type(precision))?;
        zero.map_or(Ok(steps.clone()), |zero| ops::add(&steps, granularity.spread(&zero, &x)?))?
    };
    Ok(vec![encode(&numbers, element, conversion(call)?)?])
}

/// `round(steps) + zero`, saturated to `dtype`.
pub fn requantized(steps: &Tensor, zero: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
    let whole = ops::round(steps)?;
    zero.map_or(Ok(whole.clone()), |zero| ops::add(&whole, as_scalar(zero)?))?.cast(dtype)
}

/// The requantization factor: the product of the operands' scales, over the result's scale.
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
