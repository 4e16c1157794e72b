//! How well texts describe images, by CLIP.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::{ImageTower, TextTower};
use crate::architectures::ClipVision;
use crate::files::{Config, Folder};
use crate::sentence_transformers::Settings;
use crate::{LoadOptions, network};

pub struct Clip {
    images: ImageTower,
    texts: TextTower,
    /// What a cosine is multiplied by.
    scale: f32,
}

impl Clip {
    /// A classifier that was trained from CLIP keeps its `model_type`, and has no text tower.
    pub fn is_described_by(config: &Config) -> Result<bool> {
        let classes = config.or("architectures", Vec::<String>::new())?;
        Ok(config.raw("model_type") == "clip" && !classes.iter().any(|class| class.ends_with("ForImageClassification")))
    }

    pub fn load(folder: &Folder, config: &Config, options: &LoadOptions) -> Result<Clip> {
        Ok(Clip {
            images: ImageTower::load(folder, config, &ClipVision::new(config)?, options)?,
            texts: TextTower::load(folder, config, &Settings::none(), options)?,
            scale: network::weights(folder, options)?.float("logit_scale")?.item::<f32>()?.exp(),
        })
    }

    /// `f32[images, texts]`.
    pub fn logits(&self, images: &[&[u8]], texts: &[String]) -> Result<Tensor> {
        let texts = ops::normalize(&self.texts.embed_labels(texts)?, -1)?;
        let images = self.images.embed(&Vec::from_iter(images.iter().copied().enumerate()))?;
        ops::linear(&ops::normalize(&images, -1)?, &texts, None)? * self.scale
    }
}
