//! A decoder's self-attention in one node: rotary embedding, the cache, and heads that share keys.

use tegula_core::{DType, Dim, Result, ensure};
use tegula_runtime::{Tensor, ops, shape};

use super::{MICROSOFT, attention_scale, refuse};
use crate::operators::attention::{Scoring, Stage, lead, merge_heads, split_heads};
use crate::operators::rotary::Angles;
use crate::operators::{Call, Operator, along, many, positions_along};

pub const OPERATORS: &[Operator] = &[many("GroupQueryAttention", 1, grouped)
    .in_domain(MICROSOFT)
    .note("No quantized or window-sized cache, no norm of queries and keys, and no query_seqlens")];

fn grouped(call: &Call) -> Result<Vec<Tensor>> {
    let lacking =
        [(12, "k_scale"), (13, "v_scale"), (14, "q_norm_weight"), (15, "k_norm_weight"), (16, "query_seqlens")];
    refuse(call, &["sliding_window_cache"], &lacking)?;
    let [mut query, mut key, value] = heads(call)?;
    let ([batch, _, count, _], total) = (query.dims()?, call.dim(6)?);
    let same_count = key.dim(2)?.may_equal(&count);
    ensure!(same_count, Unsupported, "it has {count} queries but {} new keys", key.dim(2)?);
    let lengths = ops::add(ops::shaped("seqlens_k", &call.indices(5)?.flatten(0, -1)?, [&batch])?, 1)?.unsqueeze(1)?;
    // A first prompt may be padded at the end, and so be longer than its sequence.
    let pasts = ops::mul(ops::maximum(ops::sub(&lengths, &count)?, 0)?, Dim::ONE - total.equals(&count))?;
    let places = ops::add(&pasts, positions_along(1, &count, 2)?)?;

    if call.flag_or("do_rotary", false)? {
        let angles = Angles::at(call.optional(9)?.unwrap_or(&places), call.input(7)?, call.input(8)?)?;
        let interleaved = call.flag_or("rotary_interleaved", false)?;
        (query, key) = (angles.rotate(&query, interleaved)?, angles.rotate(&key, interleaved)?);
    }
    let keys = cached(call.optional(3)?, &key, &pasts, &places, &total)?;
    let values = cached(call.optional(4)?, &value, &pasts, &places, &total)?;

    let stages = [None, Some(Stage::Biased), Some(Stage::Weights)];
    let stage = stages.get(call.int_or("qk_output", 0)? as usize).copied().flatten();
    let [used_keys, used_values] = [&keys, &values].map(|cache| ops::narrow(cache, 2, 0, &total));
    let scoring = scoring(call, &query, &total, &pasts, &lengths)?;
    let (result, scores) = scoring.attend([&query, &used_keys?, &used_values?], stage)?;
    Ok([merge_heads(&result)?, keys, values].into_iter().chain(scores).collect())
}

/// The query, key and value, which may come packed in one input.
fn heads(call: &Call) -> Result<[Tensor; 3]> {
    let (heads, shared) = (call.positive("num_heads", None)?, call.positive("kv_num_heads", None)?);
    let first = call.input(0)?;
    if let Some(key) = call.optional(1)? {
        return Ok([split_heads(first, heads)?, split_heads(key, shared)?, split_heads(call.input(2)?, shared)?]);
    }
    let all = split_heads(first, heads.saturating_add(shared).saturating_add(shared))?;
    Ok(ops::split(&all, 1, [heads, shared, shared])?.try_into().expect("there are three lengths"))
}

/// The cache with room for `total` positions. Each sequence has as many of its old ones as `pasts` says, its new ones
/// at its `places`, and then zeros.
fn cached(past: Option<&Tensor>, new: &Tensor, pasts: &Tensor, places: &Tensor, total: &Dim) -> Result<Tensor> {
    let zeros = |len: Dim| ops::zeros(shape![], new.dtype())?.broadcast_to(new.shape().with(2, len));
    let mut cache = match past {
        Some(past) => {
            let capacity = past.dim(2)?;
            let longest = (total - new.dim(2)?).maximum(0).minimum(&capacity);
            // A lone sequence is the longest, so its slots need no check, unless `total` merely names the capacity.
            let sure = &longest * new.dim(0)?.equals(&Dim::ONE) * (Dim::ONE - total.equals(&capacity));
            let unsure = &longest - &sure;
            let is_written =
                ops::lt(ops::add(positions_along(2, &unsure, 4)?, &sure)?, pasts.unsqueeze(2)?.unsqueeze(3)?)?;
            let checked = ops::where_(&is_written, ops::narrow(past, 2, &sure, unsure)?, 0)?;
            ops::cat(&[ops::narrow(past, 2, 0, sure)?, checked, zeros(capacity.maximum(total) - longest)?], 2)?
        }
        None => ops::zeros(new.shape().with(2, total), new.dtype())?,
    };
    ops::scatter_(&mut cache, 2, &places.unsqueeze(1)?.unsqueeze(3)?.broadcast_to(new.shape())?, new, None)?;
    Ok(cache)
}

fn scoring(call: &Call, query: &Tensor, total: &Dim, pasts: &Tensor, lengths: &Tensor) -> Result<Scoring> {
    let count = query.dim(2)?;
    let mut scoring =
        Scoring { scale: attention_scale(call)?, softcap: call.float_or("softcap", 0.0)?, ..Scoring::default() };
    let mut seen = ops::lt(positions_along(3, total, 4)?, along(lengths, 0, 4)?)?;
    if call.flag_or("causal", true)? {
        let ahead = ops::sub(lead(&count, total)?, along(pasts, 0, 4)?)?;
        seen = ops::and(seen, ops::le(&ahead, 0)?)?;
        if let window @ 0.. = call.int_or("local_window_size", -1)? {
            seen = ops::and(seen, ops::gt(&ahead, -window)?)?;
        }
        // No sequence sees further than the longest, and the fused op skips what lies beyond.
        scoring.causal = Some(total - &count);
    }
    scoring.conditions.push(seen);
    scoring.biases.extend(call.optional(10)?.map(|bias| ops::narrow(bias, 3, 0, total)).transpose()?);
    scoring.sinks = match call.optional(11)? {
        None if call.int_or("smooth_softmax", 0)? == 1 => Some(ops::zeros([1], DType::F32)?),
        sinks => sinks.cloned(),
    };
    Ok(scoring)
}
