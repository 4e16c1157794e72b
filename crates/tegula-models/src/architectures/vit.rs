//! The vision transformer.

use tegula_core::{Result, ensure};
use tegula_runtime::ops::{self, AttentionOptions, Window};
use tegula_runtime::{Tensor, shape};

use super::Vision;
use super::layers::{Activation, activation, self_attention};
use crate::files::{Config, Weights};

pub struct Vit {
    layers: usize,
    heads: usize,
    patch: usize,
    activation: Activation,
    epsilon: f64,
    has_qkv_bias: bool,
}

impl Vit {
    pub fn new(config: &Config) -> Result<Vit> {
        config.only("is_causal", false)?;
        Ok(Vit {
            layers: config.size_or("num_hidden_layers", 12)?,
            heads: config.size_or("num_attention_heads", 12)?,
            patch: config.size_or("patch_size", 16)?,
            activation: activation(config, "hidden_act", "gelu")?,
            epsilon: config.or("layer_norm_eps", 1e-12)?,
            has_qkv_bias: config.or("qkv_bias", true)?,
        })
    }

    fn embed(&self, w: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let patches = w.at("patch_embeddings.projection").conv(pixels, &Window::default().stride([self.patch]))?;
        let patches = patches.permute([0, 2, 3, 1])?.flatten(1, 2)?;
        let [batch, _, width] = patches.dims()?;
        let class = w.float("cls_token")?.broadcast_to(shape![batch, 1, width])?;
        ops::cat(&[class, patches], 1)? + w.float("position_embeddings")?
    }
}

impl Vision for Vit {
    fn logits(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let (w, options) = (weights.base("vit"), AttentionOptions::default());
        let mut x = self.embed(&w.at("embeddings"), pixels)?;
        for layer in 0..self.layers {
            let w = w.at("encoder.layer").at(layer);
            let normed = w.at("layernorm_before").layer_norm(&x, self.epsilon)?;
            let projections = ["query", "key", "value"];
            let has_bias = w.at("attention.attention.query").bias()?.is_some();
            ensure!(self.has_qkv_bias || !has_bias, InvalidData, "qkv_bias is false, and the weights have such a bias");
            let attended = self_attention(&w.at("attention.attention"), projections, &normed, self.heads, &options)?;
            x = (w.at("attention.output.dense").linear(&attended)? + &x)?;
            let normed = w.at("layernorm_after").layer_norm(&x, self.epsilon)?;
            let expanded = (self.activation)(&w.at("intermediate.dense").linear(&normed)?)?;
            x = (w.at("output.dense").linear(&expanded)? + &x)?;
        }
        weights.at("classifier").linear(&w.at("layernorm").layer_norm(&ops::select(&x, 1, 0)?, self.epsilon)?)
    }
}
