//! The 8-bit operators that ONNX Runtime's quantizer adds to the standard ones.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::quantization::conv::centred;
use tegula_runtime::quantization::layers::scaled;
use tegula_runtime::{Tensor, ops};

use super::{MICROSOFT, plus_optional, refuse};
use crate::operators::activation::on_rows;
use crate::operators::pooling::average;
use crate::operators::quantization::requantized;
use crate::operators::recurrent::lstm;
use crate::operators::{Call, Operator, as_scalar, axes_from, many, one};

pub const OPERATORS: &[Operator] = &[
    many("DynamicQuantizeLSTM", 1, |call| {
        let (input, hidden) = (recurrent_weights(call, 1, 8)?, recurrent_weights(call, 2, 10)?);
        let floats = |[quants, scales, zeros]: &[Tensor; 3]| {
            ops::mul(ops::sub(quants.cast(DType::F32)?, zeros.unsqueeze(2)?)?, scales.unsqueeze(2)?)
        };
        lstm(call, [&floats(&input)?, &floats(&hidden)?], hidden.into())
    })
    .in_domain(MICROSOFT)
    .note("Only the hidden state of a large layer is quantized"),
    one("DynamicQuantizeMatMul", 1, |call| {
        let (quantized, scale, zero) = ops::dynamic_quantize(call.input(0)?)?;
        let product = ops::matmul_integer(&quantized, call.input(1)?, Some(&zero), call.optional(3)?)?;
        plus_optional(call, &scaled(&product, &scale, call.input(2)?)?, 4)
    })
    .in_domain(MICROSOFT),
    one("MatMulIntegerToFloat", 1, |call| {
        let product = ops::matmul_integer(call.input(0)?, call.input(1)?, call.optional(4)?, call.optional(5)?)?;
        plus_optional(call, &scaled(&product, call.input(2)?, call.input(3)?)?, 6)?.cast(call.input(2)?.dtype())
    })
    .in_domain(MICROSOFT),
    one("QGemm", 1, gemm).in_domain(MICROSOFT),
    one("QLinearAdd", 1, |call| result(call, 6, &ops::add(operand(call, 0)?, operand(call, 3)?)?)).in_domain(MICROSOFT),
    one("QLinearAveragePool", 1, |call| {
        refuse(call, &["channels_last"], &[])?;
        result(call, 3, &average(call, &operand(call, 0)?)?)
    })
    .in_domain(MICROSOFT),
    one("QLinearConcat", 1, concat).in_domain(MICROSOFT),
    one("QLinearGlobalAveragePool", 1, |call| {
        refuse(call, &["channels_last"], &[])?;
        result(call, 3, &operand(call, 0)?.mean(axes_from(2, call.input(0)?), true)?)
    })
    .in_domain(MICROSOFT),
    one("QLinearLeakyRelu", 1, |call| {
        result(call, 3, &ops::leaky_relu(&operand(call, 0)?, call.float_or("alpha", 0.01)?.into())?)
    })
    .in_domain(MICROSOFT),
    one("QLinearMul", 1, |call| result(call, 6, &ops::mul(operand(call, 0)?, operand(call, 3)?)?)).in_domain(MICROSOFT),
    one("QLinearSigmoid", 1, |call| result(call, 3, &operand(call, 0)?.sigmoid()?)).in_domain(MICROSOFT),
    one("QLinearSoftmax", 1, |call| {
        let (axis, opset) = (call.int_or("axis", -1)?, call.int_or("opset", 13)?);
        result(call, 3, &on_rows(&operand(call, 0)?, axis, opset, ops::softmax)?)
    })
    .in_domain(MICROSOFT),
    one("QLinearWhere", 1, |call| {
        let chosen = ops::where_(call.input(0)?, operand(call, 1)?, operand(call, 4)?)?;
        requantized(&ops::div(chosen, as_scalar(call.input(7)?)?)?, call.optional(8)?, call.input(1)?.dtype())
    })
    .in_domain(MICROSOFT),
];

/// Dequantizes from three consecutive inputs: the tensor, its scale and its zero point.
fn operand(call: &Call, first: usize) -> Result<Tensor> {
    ops::mul(centred(call.input(first)?, call.optional(first + 2)?, 0)?, as_scalar(call.input(first + 1)?)?)
}

/// `y` quantized to the type of the first input, by the scale at `index` and the zero point after it.
fn result(call: &Call, index: usize, y: &Tensor) -> Result<Tensor> {
    requantized(&ops::div(y, as_scalar(call.input(index)?)?)?, call.optional(index + 1)?, call.input(0)?.dtype())
}

fn gemm(call: &Call) -> Result<Tensor> {
    let matrix = |index, flag| match call.input(index)? {
        x if call.flag_or(flag, false)? => x.transpose(0, 1),
        x => Ok(x.clone()),
    };
    let product =
        ops::matmul_integer(&matrix(0, "transA")?, &matrix(3, "transB")?, call.optional(2)?, call.optional(5)?)?;
    let scale = ops::mul(call.input(1)?, call.float_or("alpha", 1.0)?)?;
    let y = scaled(&plus_optional(call, &product, 6)?, &scale, call.input(4)?)?;
    let Some(zero) = call.optional(8)? else { return Ok(y) };
    requantized(&ops::div(y, as_scalar(call.input(7)?)?)?, Some(zero), zero.dtype())
}

/// The result's scale and zero point come first.
fn concat(call: &Call) -> Result<Tensor> {
    let (count, zero) = (call.values()?.len(), call.input(1)?);
    ensure!(count % 3 == 2, InvalidData, "it needs two inputs and then three for each part, not {count}");
    let parts = (2..count).step_by(3).map(|first| operand(call, first)).collect::<Result<Vec<_>>>()?;
    let joined = ops::cat(&parts, call.int_or("axis", 0)?)?;
    requantized(&ops::div(joined, as_scalar(call.input(0)?)?)?, Some(zero), zero.dtype())
}

/// From integers of `[directions, inputs, gates]`, with a scale for each direction or each gate. Gives `u8` quants in the
/// order of a standard LSTM's weights, and their scales and zero points as `f32[directions, gates]`.
fn recurrent_weights(call: &Call, index: usize, scale: usize) -> Result<[Tensor; 3]> {
    let (quants, zeros) = (call.input(index)?, call.input(scale + 1)?);
    let is_bytes = matches!(quants.dtype(), DType::U8 | DType::I8) && zeros.dtype() == quants.dtype();
    ensure!(is_bytes, DTypeMismatch, "the weights and their zero points must both be u8 or i8");
    let [directions, _, gates] = quants.dims()?;
    let spread = |given: &Tensor| {
        let given = if given.rank() == 2 { given.clone() } else { given.reshape([-1, 1])? };
        given.cast(DType::F32)?.broadcast_to([&directions, &gates])
    };
    Ok([ops::unsigned(quants)?.transpose(1, 2)?, spread(call.input(scale)?)?, spread(&ops::unsigned(zeros)?)?])
}
