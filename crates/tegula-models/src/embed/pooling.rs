use serde_json::Value;
use tegula_core::{DType, Result};
use tegula_runtime::{Tensor, ops, shape};

use crate::files::Config;

/// How the vectors of a text's tokens become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Their mean.
    Mean,
    /// The first token's.
    Cls,
    /// The greatest value in each channel.
    Max,
    /// The last token's.
    Last,
    /// Their sum, over the square root of their number.
    MeanSqrtLength,
    /// Their mean, in which the `n`th token counts `n` times.
    WeightedMean,
}

/// Each mode's name, and the switch that older files have for it, in the order in which their results are joined.
const MODES: [(&str, &str, Pooling); 6] = [
    ("cls", "pooling_mode_cls_token", Pooling::Cls),
    ("max", "pooling_mode_max_tokens", Pooling::Max),
    ("mean", "pooling_mode_mean_tokens", Pooling::Mean),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::MeanSqrtLength),
    ("weightedmean", "pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("lasttoken", "pooling_mode_lasttoken", Pooling::Last),
];

impl Pooling {
    /// The one or more modes of a pooling module.
    pub(super) fn read(config: &Config) -> Result<Vec<Pooling>> {
        let others = ["embedding_dimension", "word_embedding_dimension", "include_prompt", "pooling_mode"];
        config.only_keys(&[&MODES.map(|(_, switch, _)| switch)[..], &others].concat())?;
        let named = |name: &Value| {
            let mode = MODES.iter().find(|(known, ..)| name == known);
            mode.map(|&(.., pooling)| pooling).ok_or_else(|| config.unsupported("pooling_mode"))
        };
        match config.raw("pooling_mode") {
            Value::Null => {
                let mut modes = vec![];
                for (_, switch, pooling) in MODES {
                    modes.extend(config.or(switch, false)?.then_some(pooling));
                }
                Ok(if modes.is_empty() { vec![Pooling::Mean] } else { modes })
            }
            Value::Array(names) if !names.is_empty() => names.iter().map(named).collect(),
            name => Ok(vec![named(name)?]),
        }
    }

    /// The modes' results side by side, from `[batch, length, width]` and a mask that is 1 for the tokens that count.
    pub(super) fn apply(modes: &[Pooling], states: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let [batch, length, width] = states.dims()?;
        // A weight of 0 would not hide a NaN.
        let hiding = |filler: f64| ops::where_(&mask.cast(DType::Bool)?.unsqueeze(2)?, states, filler);
        let sum = |weights: &Tensor| weights.cast(DType::F32)?.unsqueeze(1)?.matmul(&hiding(0.0)?)?.squeeze(1);
        let total = |weights: &Tensor| ops::maximum(weights.sum(1, true)?, 1)?.cast(DType::F32);
        let ordinals = || mask * (ops::arange(0, length.clone(), 1, DType::I64)? + 1)?;
        let at_greatest = |keys: &Tensor| {
            let positions = ops::argmax(keys, 1, true)?.unsqueeze(2)?;
            ops::gather(states, 1, &positions.broadcast_to(shape![batch.clone(), 1, width.clone()])?)?.squeeze(1)
        };
        let pooled = modes.iter().map(|mode| match mode {
            Pooling::Mean => sum(mask)? / total(mask)?,
            Pooling::MeanSqrtLength => sum(mask)? / total(mask)?.sqrt()?,
            Pooling::WeightedMean => sum(&ordinals()?)? / total(&ordinals()?)?,
            Pooling::Max => ops::amax(&hiding(f64::NEG_INFINITY)?, 1, false),
            Pooling::Cls => at_greatest(mask),
            Pooling::Last => at_greatest(&ordinals()?),
        });
        ops::cat(&pooled.collect::<Result<Vec<_>>>()?, 1)
    }
}
