//! GPT-2.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::layers::{Activation, activation, split_heads};
use super::vocabulary::Vocabulary;
use super::window::Windows;
use super::{Cache, CacheShape, Decoder, Scoring, Steadiness};
use crate::files::{Config, Weights};

pub struct Gpt2 {
    shape: CacheShape,
    context_length: usize,
    activation: Activation,
    epsilon: f64,
    scale: f64,
    scale_by_layer: bool,
    windows: Windows,
    vocabulary: Vocabulary,
}

impl Gpt2 {
    pub fn new(config: &Config) -> Result<Gpt2> {
        // The names that other architectures use win over its own.
        let size = |common, own, default| config.size_or(if config.has(common) { common } else { own }, default);
        let (layers, heads) = (size("num_hidden_layers", "n_layer", 12)?, size("num_attention_heads", "n_head", 12)?);
        let head_width = size("hidden_size", "n_embd", 768)? / heads;
        Ok(Gpt2 {
            shape: CacheShape { layers, heads, head_width },
            context_length: size("max_position_embeddings", "n_positions", 1024)?,
            activation: activation(config, "activation_function", "gelu_new")?,
            epsilon: config.or("layer_norm_epsilon", 1e-5)?,
            scale: if config.or("scale_attn_weights", true)? { (head_width as f64).powf(-0.5) } else { 1.0 },
            scale_by_layer: config.or("scale_attn_by_inverse_layer_idx", false)?,
            windows: Windows::of_cache(config, layers)?,
            vocabulary: Vocabulary::new(config, |w| [w.base("transformer").at("wte"), w.at("lm_head")], true)?,
        })
    }

    fn attention(&self, w: &Weights, x: &Tensor, layer: usize, cache: &mut Cache) -> Result<Tensor> {
        let parts = ops::chunk(&w.at("c_attn").transposed_linear(x)?, -1, 3)?;
        let [query, key, value] = [0, 1, 2].map(|part| split_heads(&parts[part], self.shape.heads));
        let scale = if self.scale_by_layer { self.scale / (layer + 1) as f64 } else { self.scale };
        let scoring = &Scoring::scaled(scale);
        w.at("c_proj").transposed_linear(&cache.attend(
            layer,
            [query?, key?, value?],
            scoring,
            self.windows.at(layer),
        )?)
    }
}

impl Decoder for Gpt2 {
    fn cache_shape(&self) -> CacheShape {
        self.shape
    }

    fn context_length(&self) -> usize {
        self.context_length
    }

    fn steadiness(&self) -> Steadiness {
        Steadiness { length: self.windows.steady_length(), rereads: false }
    }

    fn states(&self, weights: &Weights, tokens: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let w = weights.base("transformer");
        let places = w.at("wpe").embedding(&cache.positions)?;
        let mut x = (self.vocabulary.embed(weights, tokens)? + places)?;
        for layer in 0..self.shape.layers {
            let w = w.at("h").at(layer);
            x = (self.attention(&w.at("attn"), &w.at("ln_1").layer_norm(&x, self.epsilon)?, layer, cache)? + &x)?;
            let expanded = w.at("mlp.c_fc").transposed_linear(&w.at("ln_2").layer_norm(&x, self.epsilon)?)?;
            x = (w.at("mlp.c_proj").transposed_linear(&(self.activation)(&expanded)?)? + &x)?;
        }
        Ok(x)
    }

    fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        self.vocabulary.logits(weights, &weights.base("transformer").at("ln_f").layer_norm(states, self.epsilon)?)
    }
}
