//! Attention over `[batch, heads, positions, width]`, and the pieces that all its variants share.

use tegula_core::{DType, Dim, Result, ensure};
use tegula_runtime::ops::{AttentionOptions, PadMode};
use tegula_runtime::{Tensor, ops, shape};

use super::{Call, Operator, along, many, positions_along, working_type};

pub const OPERATORS: &[Operator] = &[many("Attention", 23, attention)];

/// `[batch, positions, heads * width]` as `[batch, heads, positions, width]`.
pub fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, positions, packed] = x.dims()?;
    x.reshape(shape![batch, positions, heads, packed / heads])?.transpose(1, 2)
}

/// The reverse of [`split_heads`].
pub fn merge_heads(x: &Tensor) -> Result<Tensor> {
    x.transpose(1, 2)?.flatten(2, 3)
}

/// `new` after the positions of `past`, if there is one.
pub fn appended(past: Option<&Tensor>, new: &Tensor) -> Result<Tensor> {
    past.map_or(Ok(new.clone()), |past| ops::cat(&[past, new], 2))
}

/// The settings of the attention scores. Each tensor broadcasts to `[batch, heads, queries, keys]`.
#[derive(Default)]
pub struct Scoring {
    /// By default `1 / sqrt(width)`.
    pub scale: Option<f32>,
    /// If positive, the bound that scores approach smoothly.
    pub softcap: f32,
    /// Added to the scores. Where they come to -∞, the key is not seen.
    pub biases: Vec<Tensor>,
    /// A key is seen only where all of these are true.
    pub conditions: Vec<Tensor>,
    /// As a condition, but the scores of [`Stage::Biased`] do not show it.
    pub late_condition: Option<Tensor>,
    /// Query `i` sees only the keys up to `i + causal`.
    pub causal: Option<Dim>,
    /// Attention sinks: one extra score for each head, which joins the softmax but has no value.
    pub sinks: Option<Tensor>,
}

/// Which intermediate scores to return.
#[derive(Clone, Copy)]
pub enum Stage {
    Capped,
    Biased,
    Weights,
}

impl Scoring {
    /// The result, and the scores at the stage asked for. The result depends on no key that is not seen, nor on its value.
    pub fn attend(&self, [query, key, value]: [&Tensor; 3], stage: Option<Stage>) -> Result<(Tensor, Option<Tensor>)> {
        if stage.is_some() || self.softcap > 0.0 || self.sinks.is_some() {
            let wide = |x: &Tensor| x.cast(working_type(query.dtype()));
            let (result, scores) = self.step_by_step([&wide(query)?, &wide(key)?, &wide(value)?], stage)?;
            return Ok((result.cast(query.dtype())?, scores.map(|scores| scores.cast(query.dtype())).transpose()?));
        }
        let mut options = AttentionOptions::default();
        if let Some(scale) = self.scale {
            options = options.scale(scale.into());
        }
        if let Some(past) = &self.causal {
            options = options.causal(past);
        }
        if !(self.biases.is_empty() && self.conditions.is_empty() && self.late_condition.is_none()) {
            options = options.mask(&hidden_unless(&self.late_condition, self.mask(query.dtype())?)?);
        }
        Ok((ops::attention(query, key, &value.cast(query.dtype())?, &options)?, None))
    }

    /// The biases and the conditions as one term.
    fn mask(&self, dtype: DType) -> Result<Tensor> {
        let sum =
            self.biases.iter().try_fold(ops::zeros(shape![], dtype)?, |sum, bias| ops::add(sum, bias.cast(dtype)?));
        hidden_unless(&self.conditions, sum?)
    }

    /// For what the fused op cannot do alone.
    fn step_by_step(
        &self,
        [query, key, value]: [&Tensor; 3],
        stage: Option<Stage>,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let ([batch, heads, queries, width], [_, groups, keys, _]) = (query.dims()?, key.dims()?);
        // The heads that share a key head are rows of one product.
        let (dtype, rows) = (query.dtype(), &heads / &groups * &queries);
        let grouped = |x: &Tensor| x.reshape([&batch, &groups, &rows, &x.dim(3)?]);
        let ungrouped = |x: Tensor| x.reshape([&batch, &heads, &queries, &x.dim(3)?]);
        let products = ungrouped(grouped(query)?.matmul(&key.transpose(2, 3)?)?)?;
        let mut capped = match self.scale {
            Some(scale) => ops::mul(products, scale)?,
            None => ops::div(products, ops::full(shape![], width, dtype)?.sqrt()?)?,
        };
        if self.softcap > 0.0 {
            capped = ops::mul(ops::div(capped, self.softcap)?.tanh()?, self.softcap)?;
        }
        let mask = hidden_unless(&self.causal_condition(&queries, &keys)?, self.mask(dtype)?)?;
        let biased = hidden_unless([&ops::ne(&mask, f64::NEG_INFINITY)?], ops::add(&capped, &mask)?)?;
        let scores = hidden_unless(&self.late_condition, biased.clone())?;

        // With queries and keys of 0, the fused op takes the scores as its mask, and keeps hidden values out.
        let blank = |count: &Dim| ops::zeros(shape![&batch, &groups, count, 1], dtype);
        let options = AttentionOptions::default().mask(&grouped(&scores)?);
        let result = ungrouped(ops::attention(&blank(&rows)?, &blank(&keys)?, value, &options)?)?;
        let share = self
            .sinks
            .as_ref()
            .map(|sinks| ops::sub(ops::logsumexp(&scores, 3, true)?, along(&sinks.cast(dtype)?, 1, 4)?)?.sigmoid());
        let share = share.transpose()?;
        let beside_sinks = |x: Tensor| share.as_ref().map_or(Ok(x.clone()), |share| ops::mul(&x, share));
        let shown = stage.map(|stage| match stage {
            Stage::Capped => Ok(capped),
            Stage::Biased => Ok(biased),
            Stage::Weights => {
                let sees_nothing = ops::eq(ops::amax(&scores, 3, true)?, f64::NEG_INFINITY)?;
                beside_sinks(ops::where_(&sees_nothing, 0, scores.softmax(3)?)?)
            }
        });
        Ok((beside_sinks(result)?, shown.transpose()?))
    }

    /// Which keys [`Self::causal`] leaves each query, if it is set.
    pub fn causal_condition(&self, queries: &Dim, keys: &Dim) -> Result<Option<Tensor>> {
        self.causal.as_ref().map(|past| ops::le(lead(queries, keys)?, past)).transpose()
    }
}

/// The scores where all conditions are true, and -∞ elsewhere.
fn hidden_unless<'a>(conditions: impl IntoIterator<Item = &'a Tensor>, scores: Tensor) -> Result<Tensor> {
    conditions.into_iter().try_fold(scores, |scores, seen| ops::where_(seen, scores, f64::NEG_INFINITY))
}

/// For each query and key, the key's position less the query's.
pub fn lead(queries: &Dim, keys: &Dim) -> Result<Tensor> {
    ops::sub(positions_along(1, keys, 2)?, positions_along(0, queries, 2)?)
}

fn attention(call: &Call) -> Result<Vec<Tensor>> {
    let is_packed = call.input(0)?.rank() == 3;
    let with_heads = |index, heads| match call.input(index)? {
        x if is_packed => split_heads(x, call.positive(heads, None)?),
        x => Ok(x.clone()),
    };
    let (past_key, past_value) = (call.optional(4)?, call.optional(5)?);
    ensure!(past_key.is_some() == past_value.is_some(), InvalidData, "past_key and past_value must come together");
    let query = with_heads(0, "q_num_heads")?;
    let key = appended(past_key, &with_heads(1, "kv_num_heads")?)?;
    let value = appended(past_value, &with_heads(2, "kv_num_heads")?)?;

    let stage = match call.int_or("qk_matmul_output_mode", 0)? {
        2 => Stage::Biased,
        3 => Stage::Weights,
        _ => Stage::Capped,
    };
    let scoring = scoring(call, &query, &key.dim(2)?)?;
    let (result, scores) = scoring.attend([&query, &key, &value], call.wants_outputs_from(3).then_some(stage))?;
    let result = if is_packed { merge_heads(&result)? } else { result };
    Ok([result, key, value].into_iter().chain(scores).collect())
}

fn scoring(call: &Call, query: &Tensor, keys: &Dim) -> Result<Scoring> {
    let [batch, _, queries, _] = query.dims()?;
    let mut scoring =
        Scoring { scale: call.float("scale")?, softcap: call.float_or("softcap", 0.0)?, ..Scoring::default() };
    if let Some(mask) = call.optional(3)? {
        // A mask that is too short hides the keys past its end.
        let shortfall = (keys - mask.dim(-1)?).maximum(0);
        let padded = |hidden: f64| match shortfall == 0 {
            true => Ok(mask.clone()),
            false => ops::pad(mask, [0], [&shortfall], PadMode::Constant(hidden.into())),
        };
        match mask.dtype() {
            DType::Bool => scoring.conditions.push(padded(0.0)?),
            _ => scoring.biases.push(padded(f64::NEG_INFINITY)?),
        }
    }

    let (causal, past) = (call.flag_or("is_causal", false)?, call.optional(4)?.map(|past| past.dim(2)).transpose()?);
    // How far each key lies after the query's own.
    let ahead = if call.optional(6)?.is_some() {
        ensure!(past.is_none(), InvalidData, "nonpad_kv_seqlen cannot be used with past_key");
        let lengths = along(&ops::shaped("nonpad_kv_seqlen", &call.indices(6)?, [batch])?, 0, 4)?;
        scoring.conditions.push(ops::lt(positions_along(3, keys, 4)?, &lengths)?);
        let ahead = ops::sub(lead(&queries, keys)?, ops::sub(lengths, &queries)?)?;
        scoring.conditions.extend(causal.then(|| ops::le(&ahead, 0)).transpose()?);
        ahead
    } else {
        let past = past.unwrap_or(Dim::ZERO);
        scoring.causal = causal.then(|| past.clone());
        ops::sub(lead(&queries, keys)?, past)?
    };
    if let left @ 0.. = call.int_or("left_window_size", -1)? {
        scoring.conditions.push(ops::ge(&ahead, -left)?);
    }
    if let right @ 0.. = call.int_or("right_window_size", -1)? {
        scoring.conditions.push(ops::le(&ahead, right)?);
    }
    Ok(scoring)
}
