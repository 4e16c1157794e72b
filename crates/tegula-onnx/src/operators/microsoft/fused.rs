//! Activations and products that an optimiser fused. They are taken apart, and Tegula's own rewrites fuse them again.

use tegula_core::{Result, bail};
use tegula_runtime::{Tensor, ops};

use super::{MICROSOFT, plus_optional};
use crate::operators::convolution::convolve;
use crate::operators::linalg::gemm;
use crate::operators::{Call, Operator, one, widened};

pub const OPERATORS: &[Operator] = &[
    one("BiasGelu", 1, |call| widened(call.input(0)?, |x| plus_optional(call, x, 1)?.gelu())).in_domain(MICROSOFT),
    one("FastGelu", 1, |call| widened(call.input(0)?, |x| ops::gelu_tanh(&plus_optional(call, x, 1)?)))
        .in_domain(MICROSOFT),
    one("FusedConv", 1, |call| {
        let y = convolve(call, call.input(0)?, call.input(1)?, call.optional(2)?)?;
        activate(call, &plus_optional(call, &y, 3)?, call.floats("activation_params")?.unwrap_or_default())
    })
    .in_domain(MICROSOFT),
    one("FusedGemm", 1, |call| {
        let parameters = [call.float("activation_alpha")?, call.float("activation_beta")?];
        activate(call, &gemm(call)?, &Vec::from_iter(parameters.into_iter().flatten()))
    })
    .in_domain(MICROSOFT),
    one("FusedMatMul", 1, matmul).in_domain(MICROSOFT),
    one("Gelu", 1, |call| call.input(0)?.gelu()).in_domain(MICROSOFT),
    one("QuickGelu", 1, |call| match call.float_or("alpha", 1.702)? {
        1.0 => call.input(0)?.silu(),
        alpha => widened(call.input(0)?, |x| ops::mul(x, ops::mul(x, alpha)?.sigmoid()?)),
    })
    .in_domain(MICROSOFT),
];

fn activate(call: &Call, x: &Tensor, parameters: &[f32]) -> Result<Tensor> {
    match (call.text("activation")?.unwrap_or_default(), parameters) {
        ("", _) => Ok(x.clone()),
        ("Relu", _) => x.relu(),
        ("Sigmoid", _) => x.sigmoid(),
        ("Tanh", _) => x.tanh(),
        ("LeakyRelu", &[slope]) => ops::leaky_relu(x, slope.into()),
        ("Clip", &[low, high]) => ops::clamp(x, low, high),
        ("HardSigmoid", &[alpha, beta]) => ops::clamp(&ops::add(ops::mul(x, alpha)?, beta)?, 0, 1),
        (name, _) => bail!(Unsupported, "the activation {name:?} with the parameters {parameters:?} is not supported"),
    }
}

fn matmul(call: &Call) -> Result<Tensor> {
    let operand = |index, rows_first, transposed| {
        let (mut x, rank) = (call.input(index)?.clone(), call.input(index)?.rank() as i64);
        if rank > 2 && call.flag_or(rows_first, false)? {
            x = x.permute((1..rank - 1).chain([0, rank - 1]).collect::<Vec<_>>())?;
        }
        if rank > 1 && call.flag_or(transposed, false)? { x.transpose(-1, -2) } else { Ok(x) }
    };
    let product = operand(0, "transBatchA", "transA")?.matmul(&operand(1, "transBatchB", "transB")?)?;
    ops::mul(product, call.float_or("alpha", 1.0)?)
}
