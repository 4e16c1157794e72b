//! Activation functions, and softmax with its relatives.

use tegula_core::{Dim, Result};
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, one, pad_end, positions_along, widened};

pub const OPERATORS: &[Operator] = &[
    one("Celu", 12, celu),
    one("Elu", 1, |call| widened(call.input(0)?, |x| elu(x, call.float_or("alpha", 1.0)?))),
    one("GeGLU", 29, |call| widened(call.input(0)?, |x| ops::mul(gelu(call, x)?, call.input(1)?))),
    one("Gelu", 20, |call| gelu(call, call.input(0)?)),
    one("HardSigmoid", 1, |call| {
        widened(call.input(0)?, |x| hard_sigmoid(x, call.float_or("alpha", 0.2)?, call.float_or("beta", 0.5)?))
    }),
    one("HardSwish", 14, |call| ops::hardswish(call.input(0)?)),
    one("Hardmax", 1, |call| along_rows(call, hardmax)),
    one("LeakyRelu", 1, |call| ops::leaky_relu(call.input(0)?, call.float_or("alpha", 0.01)?.into())),
    one("LogSoftmax", 1, |call| along_rows(call, ops::log_softmax)),
    one("Mish", 18, |call| widened(call.input(0)?, |x| ops::mul(x, ops::tanh(&ops::softplus(x)?)?))),
    one("PRelu", 7, prelu),
    one("Relu", 1, |call| ops::relu(call.input(0)?)),
    one("Selu", 6, selu),
    one("Shrink", 9, shrink),
    one("Sigmoid", 1, |call| ops::sigmoid(call.input(0)?)),
    one("Softmax", 1, |call| along_rows(call, ops::softmax)),
    one("Softplus", 1, |call| ops::softplus(call.input(0)?)),
    one("Softsign", 1, |call| widened(call.input(0)?, |x| ops::div(x, ops::add(ops::abs(x)?, 1)?))),
    one("SwiGLU", 28, |call| widened(call.input(0)?, |x| ops::mul(swish(call, x)?, call.input(1)?))),
    one("Swish", 24, |call| widened(call.input(0)?, |x| swish(call, x))),
    one("Tanh", 1, |call| ops::tanh(call.input(0)?)),
    one("ThresholdedRelu", 1, |call| {
        ops::where_(&ops::gt(call.input(0)?, call.float_or("alpha", 1.0)?)?, call.input(0)?, 0)
    }),
];

fn elu(x: &Tensor, alpha: f32) -> Result<Tensor> {
    ops::where_(&ops::lt(x, 0)?, ops::mul(ops::expm1(x)?, alpha)?, x)
}

fn selu(call: &Call) -> Result<Tensor> {
    let (alpha, gamma) = (call.float_or("alpha", 1.673_263_2)?, call.float_or("gamma", 1.050_701)?);
    widened(call.input(0)?, |x| ops::mul(elu(x, alpha)?, gamma))
}

fn celu(call: &Call) -> Result<Tensor> {
    let alpha = call.float_or("alpha", 1.0)?;
    widened(call.input(0)?, |x| ops::where_(&ops::lt(x, 0)?, ops::mul(ops::expm1(&ops::div(x, alpha)?)?, alpha)?, x))
}

fn gelu(call: &Call, x: &Tensor) -> Result<Tensor> {
    if call.choice("approximate", &[("none", false), ("tanh", true)])? { ops::gelu_tanh(x) } else { ops::gelu(x) }
}

fn swish(call: &Call, x: &Tensor) -> Result<Tensor> {
    match call.float_or("alpha", 1.0)? {
        1.0 => ops::silu(x),
        alpha => ops::mul(x, ops::sigmoid(&ops::mul(x, alpha)?)?),
    }
}

fn hard_sigmoid(x: &Tensor, slope: f32, offset: f32) -> Result<Tensor> {
    ops::clamp(&ops::add(ops::mul(x, slope)?, offset)?, 0, 1)
}

fn prelu(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    ops::where_(&ops::lt(x, 0)?, ops::mul(x, call.input(1)?)?, x)
}

fn shrink(call: &Call) -> Result<Tensor> {
    let (threshold, bias) = (call.float_or("lambd", 0.5)?, call.float_or("bias", 0.0)?);
    widened(call.input(0)?, |x| {
        let above = ops::where_(&ops::gt(x, threshold)?, ops::sub(x, bias)?, 0)?;
        ops::where_(&ops::lt(x, -threshold)?, ops::add(x, bias)?, above)
    })
}

fn along_rows(call: &Call, function: fn(&Tensor, i64) -> Result<Tensor>) -> Result<Tensor> {
    let axis = call.int_or("axis", if call.opset() < 13 { 1 } else { -1 })?;
    on_rows(call.input(0)?, axis, call.opset(), function)
}

/// Before opset 13, a row is all the axes from `axis` on.
pub fn on_rows(x: &Tensor, axis: i64, opset: i64, function: fn(&Tensor, i64) -> Result<Tensor>) -> Result<Tensor> {
    if opset >= 13 || x.shape().axis(axis)? + 1 == x.rank() {
        return function(x, axis);
    }
    ops::reshape(&function(&ops::flatten(x, axis, -1)?, -1)?, x.shape())
}

fn hardmax(x: &Tensor, axis: i64) -> Result<Tensor> {
    let positions = positions_along(x.shape().axis(axis)?, &x.dim(axis)?, x.rank())?;
    // An empty axis has no greatest element.
    let filled = pad_end(x, axis, x.dim(axis)?.equals(&Dim::ZERO))?;
    ops::cast(&ops::eq(positions, ops::argmax(&filled, axis, true)?)?, x.dtype())
}
