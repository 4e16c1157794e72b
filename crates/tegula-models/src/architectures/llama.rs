//! The Llama family: Llama, SmolLM2, Qwen2, which adds biases, and Qwen3, which normalises queries and keys.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::layers::{Activation, activation, split_heads};
use super::rotary::{Rotary, Rotation};
use super::vocabulary::Vocabulary;
use super::window::Windows;
use super::{Cache, CacheShape, Decoder, Scoring};
use crate::files::{Config, Weights};

pub struct Llama {
    shape: CacheShape,
    query_heads: usize,
    normalizes_heads: bool,
    attention_bias: bool,
    output_bias: bool,
    mlp_bias: bool,
    rotary: Rotary,
    windows: Windows,
    activation: Activation,
    epsilon: f64,
    vocabulary: Vocabulary,
}

impl Llama {
    pub fn new(config: &Config) -> Result<Llama> {
        let [is_llama, is_qwen2, is_qwen3] = ["llama", "qwen2", "qwen3"].map(|kind| config.raw("model_type") == kind);
        let (layers, query_heads) =
            (config.size_or("num_hidden_layers", 32)?, config.size_or("num_attention_heads", 32)?);
        let usual_width = if is_qwen3 { 128 } else { config.size_or("hidden_size", 4096)? / query_heads };
        let attention_bias = config.or("attention_bias", false)?;
        let shape = CacheShape {
            layers,
            heads: config.size_or("num_key_value_heads", query_heads)?,
            head_width: config.size_or("head_dim", usual_width)?,
        };
        Ok(Llama {
            shape,
            query_heads,
            normalizes_heads: is_qwen3,
            attention_bias: attention_bias || is_qwen2,
            output_bias: attention_bias && !is_qwen2,
            mlp_bias: is_llama && config.or("mlp_bias", false)?,
            rotary: Rotary::new(config, shape.head_width, if is_llama { 2048 } else { 32_768 })?,
            windows: if is_llama { Windows::of_cache(config, layers) } else { Windows::of_qwen(config, layers) }?,
            activation: activation(config, "hidden_act", "silu")?,
            epsilon: config.or("rms_norm_eps", 1e-6)?,
            vocabulary: Vocabulary::new(config, ("model", "embed_tokens"), false)?,
        })
    }

    fn attention(
        &self,
        w: &Weights,
        x: &Tensor,
        rotation: &Rotation,
        layer: usize,
        cache: &mut Cache,
    ) -> Result<Tensor> {
        // Queries and keys are rotated together: for a single token, the number of steps is much of the cost.
        let (queries, keys) = (self.query_heads, self.shape.heads);
        let projected = w.biased(self.attention_bias).joined_linears(&["q_proj", "k_proj", "v_proj"], x)?;
        let heads = split_heads(&projected, queries + 2 * keys)?;
        let query_and_key =
            |x: &Tensor| -> Result<_> { Ok((ops::narrow(x, 1, 0, queries)?, ops::narrow(x, 1, queries, keys)?)) };
        let unrotated = if self.normalizes_heads {
            let (query, key) = query_and_key(&heads)?;
            ops::cat(&[w.at("q_norm").rms_norm(&query, self.epsilon)?, w.at("k_norm").rms_norm(&key, self.epsilon)?], 1)
        } else {
            ops::narrow(&heads, 1, 0, queries + keys)
        };
        let (query, key) = query_and_key(&ops::rotary_embedding(&unrotated?, &rotation.cos, &rotation.sin, false)?)?;
        let value = ops::narrow(&heads, 1, queries + keys, keys)?;
        let scoring = Scoring { scale: (self.shape.head_width as f64).powf(-0.5), soft_cap: None };
        let attended = cache.attend(layer, [query, key, value], scoring, self.windows.at(layer))?;
        w.at("o_proj").biased(self.output_bias).linear(&attended)
    }

    fn feed_forward(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let [gate, up] = w.twin_linears(["gate_proj", "up_proj"], x)?;
        w.at("down_proj").linear(&((self.activation)(&gate)? * up)?)
    }
}

impl Decoder for Llama {
    fn cache_shape(&self) -> CacheShape {
        self.shape
    }

    fn context_length(&self) -> usize {
        self.rotary.context_length
    }

    fn steady_length(&self) -> usize {
        self.rotary.steady_length.min(self.windows.steady_length())
    }

    fn states(&self, weights: &Weights, tokens: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let w = weights.base("model");
        let rotation = self.rotary.at(&cache.positions, &cache.lengths)?;
        let mut x = self.vocabulary.embed(weights, tokens)?;
        for layer in 0..self.shape.layers {
            let w = w.at("layers").at(layer);
            let normed = w.at("input_layernorm").rms_norm(&x, self.epsilon)?;
            x = (self.attention(&w.at("self_attn"), &normed, &rotation, layer, cache)? + &x)?;
            let normed = w.at("post_attention_layernorm").rms_norm(&x, self.epsilon)?;
            x = (self.feed_forward(&w.at("mlp").biased(self.mlp_bias), &normed)? + &x)?;
        }
        Ok(x)
    }

    fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        self.vocabulary.logits(weights, &weights.base("model").at("norm").rms_norm(states, self.epsilon)?)
    }
}
