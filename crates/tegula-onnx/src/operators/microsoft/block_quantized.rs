//! Weights of a few bits, with a scale and a zero point for each block.

use tegula_core::{DType, Dim, Result, Shape, bail, ensure};
use tegula_runtime::ops::{Granularity, QuantizedWeights};
use tegula_runtime::quantization::blockwise::{Bnb4, default_zero_point, unpack};
use tegula_runtime::{ScalarOrTensor, Tensor, ops, shape};

use super::{MICROSOFT, plus_optional, refuse};
use crate::Value;
use crate::operators::low_bit::decode;
use crate::operators::{Call, Operator, along, one, widened};

pub const OPERATORS: &[Operator] = &[
    one("GatherBlockQuantized", 1, gather).in_domain(MICROSOFT).note("Not along the quantized axis"),
    one("MatMulBnb4", 1, matmul_bnb4).in_domain(MICROSOFT).note("Weights are widened at load"),
    one("MatMulNBits", 1, matmul).in_domain(MICROSOFT).note("Weights of 2 bits, or with a g_idx, are widened at load"),
];

fn matmul(call: &Call) -> Result<Tensor> {
    refuse(call, &["weight_prepacked"], &[])?;
    let (depth, columns) = (call.positive("K", None)?, call.positive("N", None)?);
    let (bits, block) = (call.positive("bits", Some(4))?, call.positive("block_size", None)?);
    let blocks = depth.div_ceil(block);
    // Older files flatten these inputs.
    let rows = |index, width: Dim| call.input(index)?.reshape(shape![columns, width]);
    let (packed, scales) = (rows(1, Dim::from(blocks) * block * bits / 8)?, rows(2, blocks.into())?);
    let zeros = match call.optional(3)?.map(Tensor::dtype) {
        Some(DType::U8) => Some(unpack(&rows(3, (Dim::from(blocks) * bits).div_ceil(8))?, bits, blocks)?),
        Some(_) => Some(rows(3, blocks.into())?),
        None => None,
    };
    let (x, owners) = (call.input(0)?, call.optional(4)?);
    if matches!(bits, 4 | 8) && owners.is_none() {
        let quants = packed.reshape(shape![columns, blocks, Dim::from(block) * bits / 8])?;
        let round_inputs = call.int_or("accuracy_level", 0)? == 4;
        let weights = QuantizedWeights::from_quantized(&quants, &scales, zeros.as_ref(), bits, depth, round_inputs)?;
        return ops::linear_quantized(x, &weights, call.optional(5)?);
    }

    let quants = unpack(&packed, bits, depth)?.cast(DType::F32)?;
    let spread = |parameter: &Tensor| match owners {
        Some(owners) => ops::index_select(parameter, 1, &ops::narrow(owners, 0, 0, depth)?),
        None => Granularity::PerBlock { axis: 1, size: block }.spread(parameter, &quants),
    };
    let centred = zeros
        .map_or_else(|| ops::sub(&quants, default_zero_point(bits)), |zeros| ops::sub(&quants, spread(&zeros)?))?;
    let weights = ops::mul(centred, spread(&scales)?)?;
    widened(x, |x| plus_optional(call, &ops::linear(x, &weights, None)?, 5))
}

/// The blocks run on from one row to the next.
fn matmul_bnb4(call: &Call) -> Result<Tensor> {
    ensure!(call.flag_or("transB", true)?, Unsupported, "transB must be 1");
    let shape = Shape::from([call.positive("N", None)?, call.positive("K", None)?]);
    let format = match call.int_or("quant_type", 0)? {
        0 => Bnb4::Fp4,
        1 => Bnb4::Nf4,
        other => bail!(Unsupported, "the quant_type {other} is neither FP4 (0) nor NF4 (1)"),
    };
    let block = call.positive("block_size", None)?;
    let weights = format.dequantize(call.input(1)?, call.input(2)?, block, shape.numel())?.reshape(shape)?;
    widened(call.input(0)?, |x| ops::linear(x, &weights, None))
}

/// Picks rows of quants, scales and zero points, and dequantizes only those. An index out of range gives zeros.
fn gather(call: &Call) -> Result<Tensor> {
    let (shape, indices) = (call.value(0)?.storage()?.1.shape(), call.indices(1)?);
    let (axis, blocked) = (shape.axis(call.int_or("gather_axis", 0)?)?, shape.axis(call.int_or("quantize_axis", 1)?)?);
    ensure!(axis != blocked, Unsupported, "the gather_axis must differ from the quantize_axis");
    let inside = ops::and(ops::ge(&indices, -&shape[axis])?, ops::lt(&indices, &shape[axis])?)?.flatten(0, -1)?;
    let rows = ops::where_(&inside, indices.flatten(0, -1)?, 0)?;
    let picked =
        |index| decode(&call.value(index)?.rearranged(|stored| ops::index_select(stored, axis as i64, &rows))?);
    let (mut quants, scales) = (picked(0)?, picked(2)?);
    let mut zeros = call.optional_value(3).map(|_| picked(3)).transpose()?;
    if let Value::Tensor(_) = call.value(0)? {
        let bits = call.positive("bits", Some(4))?;
        quants = unpack(&quants, bits, quants.dim(-1)? * 8 / bits)?;
        zeros = Some(match zeros {
            Some(packed) => unpack(&packed, bits, scales.dim(-1)?)?,
            None => ops::full(scales.shape(), default_zero_point(bits), DType::U8)?,
        });
    }
    let blocks = Granularity::PerBlock { axis: blocked as i64, size: call.positive("block_size", Some(128))? };
    let zeros = zeros.map_or(ScalarOrTensor::Absent, Into::into);
    let values = ops::dequantize(&quants, scales.cast(DType::F32)?, zeros, blocks)?;
    let values = ops::where_(&along(&inside, axis, shape.len())?, values, 0)?;
    values.reshape(values.shape().splice(axis..axis + 1, &indices.shape()))?.cast(scales.dtype())
}
