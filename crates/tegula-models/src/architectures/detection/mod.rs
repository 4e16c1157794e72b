//! The detection transformers. Each has a fixed number of queries, and gives a box and the classes' logits for each.

mod blocks;
mod d_fine;
mod deformable;
mod detr;
mod hybrid_encoder;
mod rt_detr;

use tegula_core::{Dim, Result};
use tegula_runtime::Tensor;

use super::{model_type, unsupported};
use crate::files::{Config, Weights};

const DETECTORS: &[&str] = &["d_fine", "detr", "owlv2", "owlvit", "rt_detr", "rt_detr_v2"];

pub trait DetectionTransformer {
    /// `pixels` is `f32[1, 3, height, width]`, of which `unpadded` is the height and width of the picture itself.
    fn predict(&self, weights: &Weights, pixels: &Tensor, unpadded: &[Dim]) -> Result<Predictions>;
    /// Whether a query's classes exclude each other, and the last of them means "no object".
    fn has_one_class_each(&self) -> bool;
}

pub struct Predictions {
    /// `f32[1, queries, classes]`.
    pub logits: Tensor,
    /// `f32[1, queries, 4]`: the centre, the width and the height, as fractions of the image.
    pub boxes: Tensor,
}

pub fn detector(config: &Config) -> Result<Box<dyn DetectionTransformer>> {
    config.only("num_channels", 3)?;
    Ok(match model_type(config)? {
        "detr" => Box::new(detr::Detr::new(config)?),
        "d_fine" => Box::new(d_fine::DFine::new(config)?),
        "rt_detr" | "rt_detr_v2" => Box::new(rt_detr::RtDetr::new(config)?),
        _ => return Err(unsupported(config, "detectors", DETECTORS)),
    })
}
