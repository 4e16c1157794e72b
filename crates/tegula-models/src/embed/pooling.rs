use tegula_core::{DType, Result, ensure};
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
}

/// Each mode's name, and the switch that older files have for it.
const MODES: [(&str, &str, Option<Pooling>); 6] = [
    ("mean", "pooling_mode_mean_tokens", Some(Pooling::Mean)),
    ("cls", "pooling_mode_cls_token", Some(Pooling::Cls)),
    ("max", "pooling_mode_max_tokens", Some(Pooling::Max)),
    ("lasttoken", "pooling_mode_lasttoken", Some(Pooling::Last)),
    ("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", None),
    ("weightedmean", "pooling_mode_weightedmean_tokens", None),
];

impl Pooling {
    pub(super) fn read(config: &Config) -> Result<Pooling> {
        if config.has("pooling_mode") {
            let mode = MODES.iter().find(|(name, ..)| config.raw("pooling_mode") == name);
            return mode.and_then(|mode| mode.2).ok_or_else(|| config.unsupported("pooling_mode"));
        }
        match MODES.iter().filter(|(_, switch, _)| config.raw(switch) == true).collect::<Vec<_>>()[..] {
            [] => Ok(Pooling::Mean),
            [(_, switch, pooling)] => pooling.ok_or_else(|| config.unsupported(switch)),
            [_, (_, second, _), ..] => Err(config.unsupported(second).context("only one way of pooling can be on")),
        }
    }

    /// `[batch, width]` from `[batch, length, width]`, and a mask that is 0 for the padding at the end of a row.
    pub(super) fn apply(self, states: &Tensor, mask: &Tensor) -> Result<Tensor> {
        ensure!(states.rank() == 3, Unsupported, "the model gives {}, not a vector for each token", states.shape());
        let [batch, _, width] = states.dims()?;
        let counts = ops::maximum(mask.sum(1, true)?, 1)?;
        match self {
            Pooling::Mean => mask.cast(DType::F32)?.unsqueeze(1)?.matmul(states)?.squeeze(1)? / counts,
            Pooling::Cls => ops::select(states, 1, 0),
            Pooling::Max => ops::amax(&ops::where_(&mask.cast(DType::Bool)?.unsqueeze(2)?, states, -1e9)?, 1, false),
            Pooling::Last => {
                let last = (counts - 1)?.unsqueeze(2)?.broadcast_to(shape![batch, 1, width])?;
                ops::gather(states, 1, &last)?.squeeze(1)
            }
        }
    }
}
