//! The layers of linear-time language models, which take a state and give the next.

use tegula_core::{DType, Dim, Result, ensure};
use tegula_runtime::ops::Window;
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, known, many, widened};
use crate::sequence::check_sequence_length;

/// A longer recurrence runs eagerly, rather than as one copy of its ops for each token.
const MAX_TRACED_TOKENS: usize = 8;

pub const OPERATORS: &[Operator] =
    &[many("CausalConvWithState", 27, causal_convolution), many("LinearAttention", 27, linear_attention)];

fn causal_convolution(call: &Call) -> Result<Vec<Tensor>> {
    let (x, weights, dilation) = (call.input(0)?, call.input(1)?, call.positive("dilation", Some(1))?);
    let ([batch, channels, length], [_, _, taps]) = (x.dims()?, weights.dims()?);
    let history = (taps - 1) * dilation;
    let past = match call.optional(3)? {
        Some(past) => ops::broadcast_to(past, [&batch, &channels, &history])?,
        None => ops::zeros([&batch, &channels, &history], x.dtype())?,
    };
    let joined = ops::cat(&[&past, x], 2)?;
    let silu = call.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let output = widened(&joined, |joined| {
        let wide = |x| ops::cast(x, joined.dtype());
        // An empty input gets one position of padding, so that a window fits, and its result is cut off again.
        let window = Window::default().dilation([dilation]).uneven_padding([0], [(Dim::ONE - &length).maximum(0)]);
        let bias = call.optional(2)?.map(wide).transpose()?;
        let convolved = ops::conv(joined, &wide(weights)?, bias.as_ref(), &window, known(&channels)?)?;
        ops::narrow(&if silu { ops::silu(&convolved)? } else { convolved }, 2, 0, &length)
    })?;
    Ok(vec![output, ops::narrow(&joined, 2, length, history)?])
}

/// `[batch, tokens, heads * width]` as `f32[batch, tokens, outer, inner, width]`, with `outer * inner` heads.
fn split_heads(x: &Tensor, outer: usize, inner: usize) -> Result<Tensor> {
    let [batch, tokens, packed] = x.dims()?;
    ops::reshape(&ops::cast(x, DType::F32)?, [batch, tokens, outer.into(), inner.into(), packed / outer / inner])
}

/// Each key head serves a group of either query heads or value heads. The state is `[batch, key heads, value heads of
/// each, key width, value width]`, so that broadcasting shares the heads.
fn linear_attention(call: &Call) -> Result<Vec<Tensor>> {
    let (query_heads, heads) = (call.positive("q_num_heads", None)?, call.positive("kv_num_heads", None)?);
    let value_heads = if call.int_or("v_num_heads", 0)? == 0 { heads } else { call.positive("v_num_heads", None)? };
    let valid = query_heads % heads == 0 && value_heads % heads == 0 && [query_heads, value_heads].contains(&heads);
    ensure!(valid, InvalidData, "{query_heads} query, {heads} key and {value_heads} value heads do not group");
    let rules =
        [("gated_delta", [true; 2]), ("gated", [true, false]), ("delta", [false, true]), ("linear", [false; 2])];
    let (decay, rate, group) = (call.optional(4)?, call.optional(5)?, value_heads / heads);
    let suits_rule = call.choice("update_rule", &rules)? == [decay.is_some(), rate.is_some()];
    ensure!(suits_rule, InvalidData, "its decay and beta inputs are not those of its update_rule");

    let query = split_heads(call.input(0)?, heads, query_heads / heads)?;
    let (key, value) = (split_heads(call.input(1)?, heads, 1)?, split_heads(call.input(2)?, heads, group)?);
    let decay = decay.map(|decay| ops::exp(&split_heads(decay, heads, group)?)).transpose()?;
    let rate = rate
        .map(|rate| if known(&rate.dim(2)?)? == 1 { split_heads(rate, 1, 1) } else { split_heads(rate, heads, group) });
    let rate = rate.transpose()?;
    let ([batch, tokens, _, _, key_width], value_width) = (key.dims()?, value.dim(4)?);
    let count = known(&tokens)?;
    ensure!(count <= MAX_TRACED_TOKENS || !call.is_traced(), NotConcrete, "it runs eagerly");
    check_sequence_length(count)?;

    let state_shape = [&batch, &heads.into(), &group.into(), &key_width, &value_width];
    let (past, state_type) = (call.optional(3)?, call.optional(3)?.unwrap_or(call.input(0)?).dtype());
    let mut state = match past {
        Some(past) => ops::reshape(&ops::cast(past, DType::F32)?, state_shape)?,
        None => ops::zeros(state_shape, DType::F32)?,
    };
    let (mut outputs, mut states) = (Vec::new(), Vec::new());
    for token in 0..count {
        call.check_interruption()?;
        let row = |x: &Tensor| ops::unsqueeze(&ops::select(x, 1, token)?, -2);
        let column = |x: &Tensor| ops::unsqueeze(&ops::select(x, 1, token)?, -1);
        if let Some(decay) = &decay {
            state = ops::mul(state, column(decay)?)?;
        }
        let update = match &rate {
            Some(rate) => ops::mul(row(rate)?, ops::sub(row(&value)?, ops::matmul(&row(&key)?, &state)?)?)?,
            None => row(&value)?,
        };
        state = ops::add(state, ops::mul(column(&key)?, update)?)?;
        outputs.push(ops::matmul(&row(&query)?, &state)?);
        states.extend(call.wants_outputs_from(2).then(|| state.clone()));
    }

    let over_tokens = |parts: &[Tensor], shape: &[&Dim]| match parts {
        [] => ops::zeros(shape, DType::F32),
        _ => ops::reshape(&ops::stack(parts, 1)?, shape),
    };
    let scale = match call.float_or("scale", 0.0)? {
        0.0 => (known(&key_width)? as f32).sqrt().recip(),
        scale => scale,
    };
    let output = over_tokens(&outputs, &[&batch, &tokens, &(&value_width * query_heads.max(value_heads))])?;
    let mut results = vec![
        ops::cast(&ops::mul(output, scale)?, call.input(0)?.dtype())?,
        ops::cast(&ops::flatten(&state, 1, 2)?, state_type)?,
    ];
    if call.wants_outputs_from(2) {
        let states = over_tokens(&states, &[&batch, &tokens, &value_heads.into(), &key_width, &value_width])?;
        results.push(ops::cast(&states, state_type)?);
    }
    Ok(results)
}
