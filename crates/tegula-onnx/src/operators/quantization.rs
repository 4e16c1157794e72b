//! Quantised arithmetic.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, along, as_scalar, many, one};

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 10, dequantize),
    many("DynamicQuantizeLinear", 11, |call| Ok(<[Tensor; 3]>::from(ops::dynamic_quantize(call.input(0)?)?).into())),
    one("MatMulInteger", 10, |call| {
        ops::matmul_integer(call.input(0)?, call.input(1)?, call.optional(2)?, call.optional(3)?)
    }),
];

fn dequantize(call: &Call) -> Result<Tensor> {
    ensure!(call.int_or("block_size", 0)? == 0, Unsupported, "blocked scales are not supported");
    let (x, scale) = (call.input(0)?, call.input(1)?);
    let spread = |parameter: &Tensor| {
        let parameter = ops::cast(parameter, DType::F32)?;
        if parameter.shape().numel() == 1 {
            return as_scalar(&parameter);
        }
        along(&parameter, x.shape().axis(call.int_or("axis", 1)?)?, x.rank())
    };
    let mut centred = ops::cast(x, DType::F32)?;
    if let Some(zero) = call.optional(2)? {
        centred = ops::sub(centred, spread(zero)?)?;
    }
    ops::cast(&ops::mul(centred, spread(scale)?)?, call.dtype_or("output_dtype", scale.dtype())?)
}
