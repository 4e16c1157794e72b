//! The vision transformer.

use tegula_core::Result;
use tegula_runtime::Tensor;
use tegula_runtime::ops::{self, AttentionOptions};

use super::patches::{patch_tokens, with_positions};
use super::pre_norm::{Blocks, Defaults};
use super::{ImageEncoder, Vision};
use crate::files::{Config, Weights};

pub struct Vit {
    blocks: Blocks,
    patch: usize,
}

impl Vit {
    pub fn new(config: &Config) -> Result<Vit> {
        config.only("is_causal", false)?;
        let blocks = Blocks::new(config, Defaults { heads: 12, activation: "gelu", epsilon: 1e-12 })?;
        Ok(Vit { blocks, patch: config.size_or("patch_size", 16)? })
    }

    fn class_state(&self, w: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let embeddings = w.at("embeddings");
        let (projection, class) = (embeddings.at("patch_embeddings.projection"), embeddings.float("cls_token")?);
        let x = patch_tokens(&projection, &class, pixels, self.patch)?;
        let x = with_positions(x, embeddings.float("position_embeddings")?)?;
        let x = self.blocks.apply(w, x, &AttentionOptions::default())?;
        w.at("layernorm").layer_norm(&ops::select(&x, 1, 0)?, self.blocks.epsilon)
    }
}

impl Vision for Vit {
    fn logits(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        weights.at("classifier").linear(&self.class_state(&weights.base("vit"), pixels)?)
    }
}

impl ImageEncoder for Vit {
    /// Classifiers and DINO's checkpoints have no pooler.
    fn embedding(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let w = weights.base("vit");
        let (state, pooler) = (self.class_state(&w, pixels)?, w.at("pooler.dense"));
        if pooler.exists() { pooler.linear(&state)?.tanh() } else { Ok(state) }
    }
}
