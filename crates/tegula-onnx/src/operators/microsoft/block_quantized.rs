//! Weights of a few bits, with a scale and a zero point for each block.

use tegula_core::{DType, Dim, Result, Shape, bail, ensure};
use tegula_runtime::ops::QuantizedWeights;
use tegula_runtime::{Tensor, ops, shape};

use super::{MICROSOFT, plus_optional, refuse};
use crate::Value;
use crate::operators::low_bit::decode;
use crate::operators::packing::unpack_bytes;
use crate::operators::quantization::per_block;
use crate::operators::{Call, Operator, along, one, widened};

pub const OPERATORS: &[Operator] = &[
    one("GatherBlockQuantized", 1, gather).in_domain(MICROSOFT).note("Not along the quantised axis"),
    one("MatMulBnb4", 1, matmul_by_table).in_domain(MICROSOFT).note("Weights are widened at load"),
    one("MatMulNBits", 1, matmul).in_domain(MICROSOFT).note("Weights of 2 bits, or with a g_idx, are widened at load"),
];

/// What the quants of bitsandbytes' FP4 stand for, in twelfths. The last eight are their negatives.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
/// What those of NF4 stand for: quantiles of the normal distribution.
const NF4: [[f32; 8]; 2] = [
    [-1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0],
    [0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0],
];

/// The zero point of packed quants that have none of their own.
fn middle(bits: usize) -> i64 {
    1 << (bits - 1)
}

fn matmul(call: &Call) -> Result<Tensor> {
    refuse(call, &["weight_prepacked"], &[])?;
    let (depth, columns) = (call.positive("K", None)?, call.positive("N", None)?);
    let (bits, block) = (call.positive("bits", Some(4))?, call.positive("block_size", None)?);
    let blocks = depth.div_ceil(block);
    // Older files flatten these inputs.
    let rows = |index, width: Dim| call.input(index)?.reshape(shape![columns, width]);
    let (packed, scales) = (rows(1, Dim::from(blocks) * block * bits / 8)?, rows(2, blocks.into())?);
    let zeros = match call.optional(3)?.map(Tensor::dtype) {
        Some(DType::U8) => Some(unpack_bytes(&rows(3, (Dim::from(blocks) * bits).div_ceil(8))?, bits, blocks)?),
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

    let quants = unpack_bytes(&packed, bits, depth)?.cast(DType::F32)?;
    let spread = |parameter: &Tensor| match owners {
        Some(owners) => ops::index_select(parameter, 1, &ops::narrow(owners, 0, 0, depth)?),
        None => per_block(parameter, 1, block, &quants),
    };
    let centred = zeros.map_or_else(|| ops::sub(&quants, middle(bits)), |zeros| ops::sub(&quants, spread(&zeros)?))?;
    let weights = ops::mul(centred, spread(&scales)?)?;
    widened(x, |x| plus_optional(call, &ops::linear(x, &weights, None)?, 5))
}

/// Each 4-bit quant names a value in a table, which is scaled by its block's peak. Blocks run on from row to row.
fn matmul_by_table(call: &Call) -> Result<Tensor> {
    ensure!(call.flag_or("transB", true)?, Unsupported, "transB must be 1");
    let shape = Shape::from([call.positive("N", None)?, call.positive("K", None)?]);
    let table = match call.int_or("quant_type", 0)? {
        0 => [12.0, -12.0].map(|divisor| FP4_TWELFTHS.map(|twelfths| twelfths / divisor)),
        1 => NF4,
        other => bail!(Unsupported, "the quant_type {other} is neither FP4 (0) nor NF4 (1)"),
    };
    let bytes = call.input(1)?.reshape(shape![shape.numel().div_ceil(2), 1])?;
    // The high half of a byte comes first.
    let quants = ops::narrow(&ops::flip(&unpack_bytes(&bytes, 4, 2)?, 1)?.flatten(0, 1)?, 0, 0, shape.numel())?;
    let values = ops::index_select(&Tensor::from_slice(table.as_flattened(), [16])?, 0, &quants.cast(DType::I32)?)?;
    let peaks = per_block(&call.input(2)?.flatten(0, -1)?, 0, call.positive("block_size", None)?, &values)?;
    let weights = ops::mul(values, peaks)?.reshape(shape)?;
    widened(call.input(0)?, |x| ops::linear(x, &weights, None))
}

/// Picks rows of quants, scales and zero points, and dequantizes only those. An index out of range gives zeros.
fn gather(call: &Call) -> Result<Tensor> {
    let (shape, indices) = (call.value(0)?.storage()?.1.shape(), call.indices(1)?);
    let (axis, blocked) = (shape.axis(call.int_or("gather_axis", 0)?)?, shape.axis(call.int_or("quantize_axis", 1)?)?);
    ensure!(axis != blocked, Unsupported, "the gather_axis must differ from the quantize_axis");
    let inside = ops::and(ops::ge(&indices, -&shape[axis])?, ops::lt(&indices, &shape[axis])?)?.flatten(0, -1)?;
    let rows = ops::where_(&inside, indices.flatten(0, -1)?, 0)?;
    let picked = |index| {
        let (element, stored) = call.value(index)?.storage()?;
        decode(&Value::from_storage(element, ops::index_select(stored, axis as i64, &rows)?))
    };
    let (mut quants, scales) = (picked(0)?, picked(2)?);
    let mut zeros = call.optional_value(3).map(|_| picked(3)).transpose()?;
    if let Value::Tensor(_) = call.value(0)? {
        let bits = call.positive("bits", Some(4))?;
        quants = unpack_bytes(&quants, bits, quants.dim(-1)? * 8 / bits)?;
        zeros = Some(match zeros {
            Some(packed) => unpack_bytes(&packed, bits, scales.dim(-1)?)?,
            None => ops::full(scales.shape(), middle(bits), DType::U8)?,
        });
    }
    let spread =
        |x: &Tensor| per_block(&x.cast(DType::F32)?, blocked as i64, call.positive("block_size", Some(128))?, &quants);
    let mut values = quants.cast(DType::F32)?;
    if let Some(zeros) = zeros {
        values = ops::sub(values, spread(&zeros)?)?;
    }
    let values = ops::where_(&along(&inside, axis, shape.len())?, ops::mul(values, spread(&scales)?)?, 0)?;
    values.reshape(values.shape().splice(axis..axis + 1, &indices.shape()))?.cast(scales.dtype())
}
