//! OWL-ViT and OWLv2. Each patch of CLIP's image tower gives a box, and a vector to compare with the labels'.

use tegula_core::{DType, Result};
use tegula_runtime::{Tensor, ops};

use super::clip::ClipVision;
use super::patches::after;
use crate::files::{Config, Weights};

/// Keeps a length from 0.
const LENGTH_EPSILON: f64 = 1e-6;
/// Keeps the logit of 1 finite.
const LOGIT_EPSILON: f64 = 1e-4;

pub struct Owl(ClipVision);

impl Owl {
    pub fn new(config: &Config) -> Result<Owl> {
        ClipVision::new(config).map(Owl)
    }

    /// The logits, `f32[batch, patches, labels]`, for the text tower's embeddings of the labels. Then the boxes,
    /// `f32[batch, patches, 4]`: centre x and y, width and height, as shares of the image.
    pub fn predict(&self, w: &Weights, pixels: &Tensor, labels: &Tensor) -> Result<[Tensor; 2]> {
        let states = self.0.states(w, pixels)?;
        let merged = (after(&states, 1)? * ops::narrow(&states, 1, 0, 1)?)?;
        let x = w.at("layer_norm").layer_norm(&merged, self.0.blocks.epsilon)?;
        let boxes = (box_offsets(&w.at("box_head"), &x)? + self.patch_boxes(pixels)?)?;
        Ok([logits(&w.at("class_head"), &x, labels)?, ops::sigmoid(&boxes)?])
    }

    /// The logits of the box that each patch starts from: one of its own size, about its bottom right corner.
    fn patch_boxes(&self, pixels: &Tensor) -> Result<Tensor> {
        let [rows, columns] = [pixels.dim(2)? / self.0.patch, pixels.dim(3)? / self.0.patch];
        let index = ops::arange(0, &rows * &columns, 1, DType::I64)?;
        let share = |count: Tensor, all| count.cast(DType::F32)? / all;
        let (row, ones) = (ops::floor_divide(&index, &columns)?, ops::ones_like(&index)?);
        let column = (&index - (&row * &columns)?)?;
        let parts = [
            share((column + 1)?, &columns)?,
            share((row + 1)?, &rows)?,
            share(ones.clone(), &columns)?,
            share(ones, &rows)?,
        ];
        let shares = ops::stack(&parts, 1)?;
        ops::log(&(&shares + LOGIT_EPSILON)?)? - ops::log1p(&ops::sub(LOGIT_EPSILON, &shares)?)?
    }
}

fn logits(w: &Weights, x: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let unit = |x: Tensor| &x / (ops::vector_norm(&x, 2.0, -1, true)? + LENGTH_EPSILON)?;
    let cosines = ops::linear(&unit(w.at("dense0").linear(x)?)?, &unit(ops::normalize(labels, -1)?)?, None)?;
    let scale = (ops::elu(&w.at("logit_scale").linear(x)?, 1.0)? + 1.0)?;
    (cosines + w.at("logit_shift").linear(x)?)? * scale
}

fn box_offsets(w: &Weights, x: &Tensor) -> Result<Tensor> {
    let x = ops::gelu(&w.at("dense0").linear(x)?)?;
    w.at("dense2").linear(&ops::gelu(&w.at("dense1").linear(&x)?)?)
}
