//! CLIP's two towers, which put images and texts in one space. OWL is built on them too.

use serde_json::Value;
use tegula_core::Result;
use tegula_runtime::Tensor;
use tegula_runtime::ops::{self, AttentionOptions};

use super::ImageEncoder;
use super::patches::{patch_tokens, with_positions};
use super::pre_norm::{Blocks, Defaults, any_of};
use crate::batch::Tokens;
use crate::files::{Config, Weights};

/// The `eos_token_id` that the first checkpoints state, although it is not their end of text.
const MISSTATED_END: u32 = 2;

/// The settings of a tower. Older CLIP configs have a second set, which replaces the first as a whole.
fn tower(config: &Config, key: &str) -> Result<Config> {
    super::refuse_unimplemented(config)?;
    let older = format!("{key}_dict");
    Ok(config.section(if is_clip(config) && config.has(&older) { &older } else { key }))
}

fn is_clip(config: &Config) -> bool {
    config.raw("model_type") == "clip"
}

fn base(weights: &Weights) -> Weights {
    weights.base("owlv2").base("owlvit")
}

pub struct ClipVision {
    pub blocks: Blocks,
    pub patch: usize,
}

impl ClipVision {
    pub fn new(config: &Config) -> Result<ClipVision> {
        let (own, patch) = (tower(config, "vision_config")?, if config.raw("model_type") == "owlv2" { 16 } else { 32 });
        own.only("num_channels", 3)?;
        own.only("is_causal", false)?;
        let blocks = Blocks::new(&own, Defaults { heads: 12, activation: "quick_gelu", epsilon: 1e-5 })?;
        Ok(ClipVision { blocks, patch: own.size_or("patch_size", patch)? })
    }

    /// `f32[batch, 1 + patches, width]`.
    pub fn states(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let w = base(weights).at("vision_model");
        let (embeddings, epsilon) = (w.at("embeddings"), self.blocks.epsilon);
        let x =
            patch_tokens(&embeddings.at("patch_embedding"), &embeddings.float("class_embedding")?, pixels, self.patch)?;
        let x = with_positions(x, embeddings.float("position_embedding.weight")?)?;
        // CLIP's checkpoints misspell it.
        let x = any_of(&w, &["pre_layrnorm", "pre_layernorm"]).layer_norm(&x, epsilon)?;
        w.at("post_layernorm").layer_norm(&self.blocks.apply(&w, x, &AttentionOptions::default())?, epsilon)
    }
}

impl ImageEncoder for ClipVision {
    fn embedding(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        weights.at("visual_projection").linear(&ops::select(&self.states(weights, pixels)?, 1, 0)?)
    }
}

pub struct ClipText {
    blocks: Blocks,
    /// The most tokens of a text.
    pub positions: usize,
    /// The end of text. Without one, it is the token with the highest number.
    end: Option<u32>,
}

impl ClipText {
    pub fn new(config: &Config) -> Result<ClipText> {
        let own = tower(config, "text_config")?;
        let end = match own.raw("eos_token_id") {
            _ if !is_clip(config) => None,
            Value::Null => Some(49407),
            _ => Some(own.need("eos_token_id")?).filter(|&id| id != MISSTATED_END),
        };
        Ok(ClipText {
            blocks: Blocks::new(&own, Defaults { heads: 8, activation: "quick_gelu", epsilon: 1e-5 })?,
            positions: own.size_or("max_position_embeddings", if is_clip(config) { 77 } else { 16 })?,
            end,
        })
    }

    /// How many of a text's tokens count: those up to its first end of text, whose state stands for it.
    pub fn counted(&self, ids: &[u32]) -> usize {
        let end = self.end.or_else(|| ids.iter().copied().max());
        ids.iter().position(|&id| Some(id) == end).unwrap_or(0) + 1
    }

    /// `f32[texts, width]`, for texts that were cut to the tokens that [count](Self::counted).
    pub fn embedding(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let w = base(weights).at("text_model");
        let embed = |name: &str, indices: &Tensor| w.at("embeddings").at(name).embedding(indices);
        let x = (embed("token_embedding", &tokens.ids)? + embed("position_embedding", &tokens.positions)?)?;
        let x = self.blocks.apply(&w, x, &tokens.attention()?.causal(0))?;
        let last = w.at("final_layer_norm").layer_norm(&tokens.last_states(&x)?, self.blocks.epsilon)?;
        base(weights).at("text_projection").linear(&last)
    }
}
