//! The pre-norm transformer block, which ViT, DINOv2, CLIP and OWL share.

use tegula_core::{Result, ensure};
use tegula_runtime::Tensor;
use tegula_runtime::ops::{self, AttentionOptions};

use super::layers::{Activation, activation, self_attention};
use crate::files::{Config, Weights};

/// A stack of blocks that are all alike.
pub struct Blocks {
    pub count: usize,
    pub epsilon: f64,
    /// Whether each half's result is scaled by channel, before it joins the residual.
    pub has_layer_scale: bool,
    /// Whether the feed-forward network is a SwiGLU.
    pub is_gated: bool,
    heads: usize,
    activation: Activation,
    has_qkv_bias: bool,
}

/// What an architecture takes for the settings that its config leaves out.
pub struct Defaults {
    pub heads: usize,
    pub activation: &'static str,
    pub epsilon: f64,
}

impl Blocks {
    pub fn new(config: &Config, defaults: Defaults) -> Result<Blocks> {
        Ok(Blocks {
            count: config.size_or("num_hidden_layers", 12)?,
            epsilon: config.or("layer_norm_eps", defaults.epsilon)?,
            has_layer_scale: false,
            is_gated: false,
            heads: config.size_or("num_attention_heads", defaults.heads)?,
            activation: activation(config, "hidden_act", defaults.activation)?,
            has_qkv_bias: config.or("qkv_bias", true)?,
        })
    }

    /// Takes and gives `f32[batch, length, width]`.
    pub fn apply(&self, w: &Weights, x: Tensor, options: &AttentionOptions) -> Result<Tensor> {
        (0..self.count).try_fold(x, |x, index| self.apply_one(w, index, &x, options))
    }

    /// The architectures name the same parts differently, and `transformers` has renamed some since.
    pub fn apply_one(&self, w: &Weights, index: usize, x: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
        let w = any_of(w, &["encoder.layer", "encoder.layers", "layers"]).at(index);
        let normed = any_of(&w, &["layernorm_before", "norm1", "layer_norm1"]).layer_norm(x, self.epsilon)?;
        let x = (self.scaled(&w.at("layer_scale1"), self.attend(&w, &normed, options)?)? + x)?;
        let normed = any_of(&w, &["layernorm_after", "norm2", "layer_norm2"]).layer_norm(&x, self.epsilon)?;
        self.scaled(&w.at("layer_scale2"), self.feed_forward(&w, &normed)?)? + x
    }

    fn attend(&self, w: &Weights, x: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
        let inner = any_of(w, &["attention.attention", "attention", "self_attn"]);
        let names =
            if inner.at("q_proj").exists() { ["q_proj", "k_proj", "v_proj"] } else { ["query", "key", "value"] };
        let has_bias = inner.at(names[0]).bias()?.is_some();
        ensure!(self.has_qkv_bias || !has_bias, InvalidData, "qkv_bias is false, and the weights have such a bias");
        let attended = self_attention(&inner, names, x, self.heads, options)?;
        any_of(w, &["attention.output.dense", "attention.o_proj", "self_attn.out_proj"]).linear(&attended)
    }

    fn feed_forward(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        if !self.is_gated {
            let expanded = (self.activation)(&any_of(w, &["intermediate.dense", "mlp.fc1"]).linear(x)?)?;
            return any_of(w, &["output.dense", "mlp.fc2"]).linear(&expanded);
        }
        let w = w.at("mlp");
        let halves = match w.at("gate_proj").exists() {
            true => w.twin_linears(["gate_proj", "up_proj"], x)?.into(),
            false => ops::chunk(&w.at("weights_in").linear(x)?, -1, 2)?,
        };
        any_of(&w, &["weights_out", "down_proj"]).linear(&(ops::silu(&halves[0])? * &halves[1])?)
    }

    fn scaled(&self, w: &Weights, x: Tensor) -> Result<Tensor> {
        if self.has_layer_scale { x * w.float("lambda1")? } else { Ok(x) }
    }
}

/// The first of these submodules that there is. If there is none, errors name the first.
pub fn any_of(w: &Weights, names: &[&str]) -> Weights {
    names.iter().map(|name| w.at(name)).find(Weights::exists).unwrap_or_else(|| w.at(names[0]))
}
