//! Multi-head attention, with and without the projection of its input.

use tegula_core::{DType, Dim, Result, bail, ensure};
use tegula_runtime::ops::PadMode;
use tegula_runtime::quantization::layers::scaled;
use tegula_runtime::{Tensor, ops};

use super::{MICROSOFT, attention_scale, plus_optional, refuse};
use crate::operators::attention::{Scoring, Stage, appended, merge_heads, split_heads};
use crate::operators::{Call, Operator, along, many, positions_along};

pub const OPERATORS: &[Operator] = &[
    many("Attention", 1, projecting).in_domain(MICROSOFT).note(LACKS),
    many("MultiHeadAttention", 1, multi_head).in_domain(MICROSOFT).note("No shared cache buffer"),
    many("QAttention", 1, quantized).in_domain(MICROSOFT).note(LACKS),
];

const LACKS: &str = "No rotary embedding or shared cache buffer";
/// A `mask_filter_value` this low leaves an ordinary key no weight, and so is meant to hide it, whatever it holds.
const HIDING_PENALTY: f32 = -1000.0;

fn projecting(call: &Call) -> Result<Vec<Tensor>> {
    let product = call.input(0)?.matmul(call.input(1)?)?;
    attend_to_itself(call, &product, [call.optional(3)?, call.optional(5)?], call.optional(4)?)
}

fn quantized(call: &Call) -> Result<Vec<Tensor>> {
    let product = ops::matmul_integer(call.input(0)?, call.input(1)?, call.optional(6)?, call.optional(7)?)?;
    let product = scaled(&product, call.input(3)?, call.input(4)?)?.cast(call.input(2)?.dtype())?;
    attend_to_itself(call, &product, [call.optional(5)?, None], call.optional(8)?)
}

/// Which keys are seen, and what is added to their scores.
type MaskAndBias<'a> = [Option<&'a Tensor>; 2];

/// `product` holds the query, the key and the value side by side, before their bias.
fn attend_to_itself(call: &Call, product: &Tensor, masks: MaskAndBias, past: Option<&Tensor>) -> Result<Vec<Tensor>> {
    refuse(call, &["do_rotary", "past_present_share_buffer"], &[])?;
    let (projected, heads) = (plus_optional(call, product, 2)?, call.positive("num_heads", None)?);
    let widths = match call.ints("qkv_hidden_sizes")? {
        Some(&[query, key, value]) => [query, key, value].map(Dim::from),
        Some(other) => bail!(InvalidData, "the qkv_hidden_sizes must be three sizes, not {other:?}"),
        None => [(); 3].map(|()| projected.shape().last().unwrap_or(&Dim::ZERO) / 3),
    };
    let parts = ops::split(&projected, -1, widths)?;
    let cached = |index: usize| {
        let past = past.map(|past| ops::select(past, 0, index)).transpose()?;
        appended(past.as_ref(), &split_heads(&parts[index + 1], heads)?)
    };
    let (query, key, value) = (split_heads(&parts[0], heads)?, cached(0)?, cached(1)?);
    let scoring = scoring(call, &query, &key, masks, key.dim(2)? - query.dim(2)?)?;
    let result = merge_heads(&scoring.attend([&query, &key, &value], None)?.0)?;
    let present = call.wants_outputs_from(1).then(|| ops::stack(&[key, value], 0)).transpose()?;
    Ok([result].into_iter().chain(present).collect())
}

fn multi_head(call: &Call) -> Result<Vec<Tensor>> {
    refuse(call, &[], &[(8, "past_sequence_length"), (9, "cache_indirection")])?;
    let (heads, first) = (call.positive("num_heads", None)?, call.input(0)?);
    let unpacked = |packed: &Tensor, index: usize| ops::select(packed, 3, index)?.flatten(2, 3);
    let [query, key, value] = match call.optional(1)? {
        None => [unpacked(first, 0)?, unpacked(first, 1)?, unpacked(first, 2)?],
        Some(packed) if packed.rank() == 5 => [first.clone(), unpacked(packed, 0)?, unpacked(packed, 1)?],
        Some(key) => [first.clone(), key.clone(), call.input(2)?.clone()],
    };
    let width = query.dim(2)?;
    // Keys and values that come split into heads are those of an earlier step, and have their bias already.
    let with_heads = |x: &Tensor, index: usize| match call.optional(3)? {
        _ if x.rank() == 4 => Ok(x.clone()),
        Some(bias) => split_heads(&ops::add(x, ops::narrow(bias, 0, &width * index, x.dim(2)?)?)?, heads),
        None => split_heads(x, heads),
    };
    let (query, past) = (with_heads(&query, 0)?, call.optional(6)?);
    let (key, value) = (appended(past, &with_heads(&key, 1)?)?, appended(call.optional(7)?, &with_heads(&value, 2)?)?);
    let masks = [call.optional(4)?, call.optional(5)?];
    let scoring = scoring(call, &query, &key, masks, past.map_or(Ok(Dim::ZERO), |past| past.dim(2))?)?;
    let (result, scores) =
        scoring.attend([&query, &key, &value], call.wants_outputs_from(3).then_some(Stage::Biased))?;
    Ok([merge_heads(&result)?, key, value].into_iter().chain(scores).collect())
}

fn scoring(call: &Call, query: &Tensor, key: &Tensor, [mask, bias]: MaskAndBias, past: Dim) -> Result<Scoring> {
    let (biases, causal) = (Vec::from_iter(bias.cloned()), call.flag_or("unidirectional", false)?.then_some(past));
    let mut scoring = Scoring { scale: attention_scale(call)?, biases, causal, ..Scoring::default() };
    let Some(mask) = mask else { return Ok(scoring) };
    let (keys, penalty) = (key.dim(2)?, call.float_or("mask_filter_value", -10000.0)?);
    let visible = visible(mask, &query.dim(0)?, &keys)?;
    scoring.biases.push(ops::where_(&visible, 0.0, penalty)?);
    if penalty <= HIDING_PENALTY {
        // A query whose keys are all masked attends to the masked ones, as in ONNX Runtime.
        let seen = match scoring.causal_condition(&query.dim(2)?, &keys)? {
            Some(in_time) => ops::and(&visible, in_time)?,
            None => visible.clone(),
        };
        scoring.late_condition = Some(ops::or(visible, ops::not(&ops::any(&seen, 3, true)?)?)?);
    }
    Ok(scoring)
}

/// Which keys are not masked. A vector holds where each sequence ends, and may go on with where each starts.
fn visible(mask: &Tensor, batch: &Dim, keys: &Dim) -> Result<Tensor> {
    let rank = mask.rank();
    ensure!((1..=3).contains(&rank), Unsupported, "a mask of shape {} is not supported", mask.shape());
    if rank > 1 {
        return ops::gt(if rank == 2 { mask.unsqueeze(1)? } else { mask.clone() }.unsqueeze(1)?, 0);
    }
    let (mask, places) = (mask.cast(DType::I64)?, positions_along(3, keys, 4)?);
    let before_end = ops::lt(&places, along(&ops::narrow(&mask, 0, 0, batch)?, 0, 4)?)?;
    let starts = ops::narrow(&ops::pad(&mask, [0], [batch], PadMode::Constant(0.into()))?, 0, batch, batch)?;
    let starts = ops::mul(starts, mask.dim(0)?.equals(&(batch * 2)))?;
    ops::and(before_end, ops::ge(&places, along(&starts, 0, 4)?)?)
}
