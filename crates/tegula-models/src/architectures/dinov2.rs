//! DINOv2, with or without registers: a vision transformer that takes images of any size.

use tegula_core::{Dim, Result, ensure};
use tegula_runtime::ops::{self, AttentionOptions, Interpolation, ResizeCoordinates, ResizeFilter, ResizeOptions};
use tegula_runtime::{Tensor, shape};

use super::patches::{after, patch_tokens};
use super::pre_norm::{Blocks, Defaults};
use super::{ImageEncoder, Vision};
use crate::files::{Config, Weights};

pub struct Dinov2 {
    pub blocks: Blocks,
    pub patch: usize,
    has_registers: bool,
}

impl Dinov2 {
    pub fn new(config: &Config) -> Result<Dinov2> {
        config.only("is_causal", false)?;
        let has_registers = config.raw("model_type") == "dinov2_with_registers";
        let mut blocks = Blocks::new(config, Defaults { heads: 12, activation: "gelu", epsilon: 1e-6 })?;
        (blocks.has_layer_scale, blocks.is_gated) = (true, config.or("use_swiglu_ffn", false)?);
        Ok(Dinov2 { blocks, patch: config.size_or("patch_size", if has_registers { 16 } else { 14 })?, has_registers })
    }

    /// The rows and the columns of patches.
    pub fn grid(&self, pixels: &Tensor) -> Result<[Dim; 2]> {
        Ok([pixels.dim(2)? / self.patch, pixels.dim(3)? / self.patch])
    }

    /// What the first block takes: the class token, any registers, and the patches.
    pub fn embed(&self, w: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let w = w.at("embeddings");
        let x = patch_tokens(&w.at("patch_embeddings.projection"), &w.float("cls_token")?, pixels, self.patch)?;
        let x = (x + self.positions(&w.float("position_embeddings")?, self.grid(pixels)?)?)?;
        if !self.has_registers {
            return Ok(x);
        }
        let registers = w.float("register_tokens")?;
        let registers = registers.broadcast_to(shape![x.dim(0)?, registers.dim(1)?, x.dim(2)?])?;
        ops::cat(&[ops::narrow(&x, 1, 0, 1)?, registers, after(&x, 1)?], 1)
    }

    /// The table is a square picture, after the row of the class token. It is resized to the grid.
    fn positions(&self, table: &Tensor, [rows, columns]: [Dim; 2]) -> Result<Tensor> {
        let [_, count, width] = table.dims()?;
        let side = count.as_i64().unwrap_or(0).saturating_sub(1).max(0).isqrt();
        ensure!(side > 0 && count == side * side + 1, InvalidData, "position_embeddings is not a square's");
        let options = match self.has_registers {
            true => ResizeOptions::new(ResizeFilter::Cubic(-0.5), ResizeCoordinates::HalfPixel)
                .antialias(true)
                .exclude_outside(true),
            false => Interpolation::Cubic.into(),
        };
        let square = after(table, 1)?.reshape(shape![1, side, side, width])?.permute([0, 3, 1, 2])?;
        let resized = ops::resize(&square, shape![rows, columns], &options)?.permute([0, 2, 3, 1])?.flatten(1, 2)?;
        ops::cat(&[ops::narrow(table, 1, 0, 1)?, resized], 1)
    }

    pub fn final_norm(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        w.at("layernorm").layer_norm(x, self.blocks.epsilon)
    }

    fn states(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let w = weights.base("dinov2").base("dinov2_with_registers");
        self.final_norm(&w, &self.blocks.apply(&w, self.embed(&w, pixels)?, &AttentionOptions::default())?)
    }
}

impl ImageEncoder for Dinov2 {
    fn embedding(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        ops::select(&self.states(weights, pixels)?, 1, 0)
    }
}

impl Vision for Dinov2 {
    fn logits(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let (states, [rows, columns]) = (self.states(weights, pixels)?, self.grid(pixels)?);
        let count = rows * columns;
        let patches = ops::narrow(&states, 1, states.dim(1)? - &count, count)?;
        weights.at("classifier").linear(&ops::cat(&[ops::select(&states, 1, 0)?, patches.mean(1, false)?], 1)?)
    }
}
