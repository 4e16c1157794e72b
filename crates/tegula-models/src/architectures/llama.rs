//! The Llama family: Llama, SmolLM2, Qwen2, which adds biases, and Qwen3, which normalises queries and keys.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::layers::{Activation, activation, positions, split_heads, vocabulary_logits};
use super::rotary::{Rotary, Rotation};
use super::{Cache, CacheShape, Decoder};
use crate::files::{Config, Weights};

pub struct Llama {
    shape: CacheShape,
    query_heads: usize,
    normalizes_heads: bool,
    rotary: Rotary,
    activation: Activation,
    epsilon: f64,
    tied: bool,
}

impl Llama {
    pub fn new(config: &Config) -> Result<Llama> {
        config.only("use_sliding_window", false)?;
        if config.or("layer_types", Vec::<String>::new())?.iter().any(|kind| kind != "full_attention") {
            return Err(config.unsupported("layer_types"));
        }
        let (is_qwen3, query_heads) = (config.raw("model_type") == "qwen3", config.size("num_attention_heads")?);
        let usual_width = if is_qwen3 { 128 } else { config.size("hidden_size")? / query_heads };
        let shape = CacheShape {
            layers: config.size("num_hidden_layers")?,
            heads: config.size_or("num_key_value_heads", query_heads)?,
            head_width: config.size_or("head_dim", usual_width)?,
        };
        Ok(Llama {
            shape,
            query_heads,
            normalizes_heads: is_qwen3,
            rotary: Rotary::new(config, shape.head_width)?,
            activation: activation(config, "hidden_act", "silu")?,
            epsilon: config.or("rms_norm_eps", 1e-6)?,
            tied: config.or("tie_word_embeddings", false)?,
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
        let heads = split_heads(&w.joined_linears(&["q_proj", "k_proj", "v_proj"], x)?, queries + 2 * keys)?;
        let query_and_key =
            |x: &Tensor| -> Result<_> { Ok((ops::narrow(x, 1, 0, queries)?, ops::narrow(x, 1, queries, keys)?)) };
        let unrotated = if self.normalizes_heads {
            let (query, key) = query_and_key(&heads)?;
            ops::cat(&[w.at("q_norm").rms_norm(&query, self.epsilon)?, w.at("k_norm").rms_norm(&key, self.epsilon)?], 1)
        } else {
            ops::narrow(&heads, 1, 0, queries + keys)
        };
        let (query, key) = query_and_key(&rotation.apply(&unrotated?)?)?;
        let value = ops::narrow(&heads, 1, queries + keys, keys)?;
        w.at("o_proj").linear(&cache.attend(layer, [query, key, value], (self.shape.head_width as f64).powf(-0.5))?)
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

    fn states(&self, weights: &Weights, tokens: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let w = weights.base("model");
        let rotation = self.rotary.at(&positions(&cache.past, tokens.dim(1)?)?)?;
        let mut x = w.at("embed_tokens").embedding(tokens)?;
        for layer in 0..self.shape.layers {
            let w = w.at("layers").at(layer);
            let normed = w.at("input_layernorm").rms_norm(&x, self.epsilon)?;
            x = (self.attention(&w.at("self_attn"), &normed, &rotation, layer, cache)? + &x)?;
            let normed = w.at("post_attention_layernorm").rms_norm(&x, self.epsilon)?;
            x = (self.feed_forward(&w.at("mlp"), &normed)? + &x)?;
        }
        Ok(x)
    }

    fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        let w = weights.base("model");
        vocabulary_logits(weights, &w.at("embed_tokens"), self.tied, &w.at("norm").rms_norm(states, self.epsilon)?)
    }
}
