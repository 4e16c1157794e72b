//! A decoder's grouped-query attention, with rotary positions.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::Scoring;
use super::layers::{RmsNorm, split_heads};
use super::rotary::Rotation;
use crate::files::{Config, Weights};

pub struct SelfAttention {
    pub query_heads: usize,
    pub key_heads: usize,
    pub head_width: usize,
    /// Whether the queries, keys and values are stored as one layer.
    pub is_fused: bool,
    pub input_bias: bool,
    pub output_bias: bool,
    /// For each head of the queries and the keys.
    pub head_norm: Option<RmsNorm>,
    pub scoring: Scoring,
}

impl SelfAttention {
    pub fn new(config: &Config) -> Result<SelfAttention> {
        let query_heads = config.size("num_attention_heads")?;
        let head_width = config.size_or("head_dim", config.size("hidden_size")? / query_heads)?;
        Ok(SelfAttention {
            query_heads,
            key_heads: config.size_or("num_key_value_heads", query_heads)?,
            head_width,
            is_fused: false,
            input_bias: false,
            output_bias: false,
            head_norm: None,
            scoring: Scoring::scaled((head_width as f64).powf(-0.5)),
        })
    }

    /// For an architecture that reads `attention_bias`.
    pub fn read_bias(&mut self, config: &Config) -> Result<()> {
        self.input_bias = config.or("attention_bias", false)?;
        self.output_bias = self.input_bias;
        Ok(())
    }

    /// `attend` takes the new queries, keys and values to the cache.
    pub fn apply(
        &self,
        w: &Weights,
        x: &Tensor,
        rotation: &Rotation,
        attend: impl FnOnce([Tensor; 3], &Scoring) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (queries, keys, inputs) = (self.query_heads, self.key_heads, w.biased(self.input_bias));
        let projected = match self.is_fused {
            true => inputs.at("qkv_proj").linear(x)?,
            false => inputs.joined_linears(&["q_proj", "k_proj", "v_proj"], x)?,
        };
        let heads = split_heads(&projected, queries + 2 * keys)?;
        // Queries and keys are rotated together: for a single token, the number of steps is much of the cost.
        let query_and_key =
            |x: &Tensor| -> Result<_> { Ok((ops::narrow(x, 1, 0, queries)?, ops::narrow(x, 1, queries, keys)?)) };
        let unrotated = match self.head_norm {
            None => ops::narrow(&heads, 1, 0, queries + keys)?,
            Some(norm) => {
                let (query, key) = query_and_key(&heads)?;
                ops::cat(&[norm.apply(&w.at("q_norm"), &query)?, norm.apply(&w.at("k_norm"), &key)?], 1)?
            }
        };
        let (query, key) = query_and_key(&ops::rotary_embedding(&unrotated, &rotation.cos, &rotation.sin, false)?)?;
        let value = ops::narrow(&heads, 1, queries + keys, keys)?;
        w.at("o_proj").biased(self.output_bias).linear(&attend([query, key, value], &self.scoring)?)
    }
}
