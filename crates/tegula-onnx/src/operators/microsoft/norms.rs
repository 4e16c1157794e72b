//! Layer norms, fused with what comes before them.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::quantization::conv::centred;
use tegula_runtime::{Tensor, ops};

use super::{MICROSOFT, plus_optional};
use crate::operators::{Call, Operator, as_scalar, axes_from, many, positions_along, working_type};

pub const OPERATORS: &[Operator] = &[
    many("EmbedLayerNormalization", 1, |call| embed(call, call.optional(8)?, |_, values| Ok(values)))
        .in_domain(MICROSOFT),
    many("QEmbedLayerNormalization", 1, embed_quantized).in_domain(MICROSOFT),
    // The optimiser writes this one into the default domain, although no opset has it.
    many("SimplifiedLayerNormalization", 1, simplified).note("ONNX Runtime's name for RMSNormalization"),
    many("SkipLayerNormalization", 1, |call| skip(call, true)).in_domain(MICROSOFT),
    many("SkipSimplifiedLayerNormalization", 1, |call| skip(call, false)).in_domain(MICROSOFT),
];

fn epsilon(call: &Call) -> Result<f64> {
    call.float_or("epsilon", 1e-12).map(f64::from)
}

fn inverse_root_mean_square(x: &Tensor, axis: i64, epsilon: f64) -> Result<Tensor> {
    let x = x.cast(working_type(x.dtype()))?;
    ops::rsqrt(&ops::add(ops::mul(&x, &x)?.mean(axes_from(x.shape().axis(axis)?, &x), true)?, epsilon)?)?
        .cast(DType::F32)
}

fn simplified(call: &Call) -> Result<Vec<Tensor>> {
    let (x, scale, axis) = (call.input(0)?, call.input(1)?, call.int_or("axis", -1)?);
    let epsilon = call.float_or("epsilon", 1e-5)?.into();
    let normalized = ops::rms_norm(x, axis, Some(scale), epsilon)?.cast(scale.dtype())?;
    let statistic = call.wants_outputs_from(1).then(|| inverse_root_mean_square(x, axis, epsilon)).transpose()?;
    Ok([normalized].into_iter().chain(statistic).collect())
}

/// Gives the norm of a sum, its mean, its inverse deviation, and the sum itself.
fn skip(call: &Call, centred: bool) -> Result<Vec<Tensor>> {
    let (scale, epsilon) = (Some(call.input(2)?), epsilon(call)?);
    let sum = ops::add(plus_optional(call, call.input(0)?, if centred { 4 } else { 3 })?, call.input(1)?)?;
    let normalized = if centred {
        ops::layer_norm(&sum, -1, scale, call.optional(3)?, epsilon)
    } else {
        ops::rms_norm(&sum, -1, scale, epsilon)
    }?;
    if !call.wants_outputs_from(1) {
        return Ok(vec![normalized]);
    }
    let wide = sum.cast(DType::F32)?;
    let mean =
        if centred { wide.mean(-1, true)? } else { ops::zeros(wide.shape().with(wide.rank() - 1, 1), DType::F32)? };
    let inverse_deviation = inverse_root_mean_square(&ops::sub(wide, &mean)?, -1, epsilon)?;
    Ok(vec![normalized, mean, inverse_deviation, sum])
}

/// BERT's embeddings. Gives their norm, the number of unmasked tokens in each sequence, and their plain sum.
/// `decode` gives the numbers that were read from the input with the given index.
fn embed(
    call: &Call,
    positions: Option<&Tensor>,
    decode: impl Fn(usize, Tensor) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    let tokens = call.input(0)?;
    let [batch, length] = tokens.dims()?;
    let positions = positions.map_or_else(|| positions_along(1, &length, 2), |given| Ok(given.clone()))?;
    let look_up = |indices, table| decode(table, ops::embedding(indices, call.input(table)?)?);
    let mut sum = ops::add(look_up(tokens, 2)?, look_up(&positions, 3)?)?;
    let (segments, has_table) = (call.optional(1)?, call.optional(4)?.is_some());
    ensure!(segments.is_some() == has_table, InvalidData, "segment_ids and segment_embedding must come together");
    if let Some(segments) = segments {
        sum = ops::add(sum, look_up(segments, 4)?)?;
    }
    let scale = decode(5, call.input(5)?.clone())?;
    let bias = call.optional(6)?.map(|bias| decode(6, bias.clone())).transpose()?;
    let lengths = match call.optional(7)? {
        Some(mask) => ops::eq(mask, 1)?.sum(1, false)?.cast(DType::I32)?,
        None => ops::zeros([batch], DType::I32)?,
    };
    Ok(vec![ops::layer_norm(&sum, -1, Some(&scale), bias.as_ref(), epsilon(call)?)?, lengths, sum])
}

/// The five parameters are quantized. Their scales follow the mask, and then come their zero points.
fn embed_quantized(call: &Call) -> Result<Vec<Tensor>> {
    embed(call, None, |index, quantized| {
        ops::mul(centred(&quantized, call.optional(index + 11)?, 0)?, as_scalar(call.input(index + 6)?)?)
    })
}
