//! ResNet as `transformers` stores it, with basic or bottleneck blocks.

use tegula_core::Result;
use tegula_runtime::Tensor;

use super::backbone::Stages;
use super::convolution::{ConvNorm, halve_by_max, halve_by_mean, residual_block};
use super::{ImageEncoder, Vision};
use crate::files::{Config, Weights};

const LAYER: ConvNorm = ConvNorm::named("convolution", "normalization");

pub struct ResNet {
    /// The blocks in each stage.
    depths: Vec<usize>,
    /// The convolutions in a block, and which of them takes its stride.
    layers: usize,
    strided: usize,
    first_stage_halves: bool,
    /// RT-DETR's is a ResNet-D: its stem has three small convolutions, and its shortcuts pool.
    is_d: bool,
}

impl ResNet {
    pub fn new(config: &Config) -> Result<ResNet> {
        config.only("hidden_act", "relu")?;
        let (layers, strided) = match config.text("layer_type", "bottleneck")? {
            "basic" => (2, 0),
            "bottleneck" => (3, usize::from(!config.or("downsample_in_bottleneck", false)?)),
            _ => return Err(config.unsupported("layer_type")),
        };
        Ok(ResNet {
            depths: config.or("depths", vec![3, 4, 6, 3])?,
            layers,
            strided,
            first_stage_halves: config.or("downsample_in_first_stage", false)?,
            is_d: config.raw("model_type") == "rt_detr_resnet",
        })
    }

    fn stem(&self, w: &Weights, pixels: &Tensor) -> Result<Tensor> {
        if !self.is_d {
            return LAYER.stride(2).apply(w, pixels)?.relu();
        }
        let first = LAYER.stride(2).apply(&w.at(0), pixels)?.relu()?;
        (1..3).try_fold(first, |x, layer| LAYER.apply(&w.at(layer), &x)?.relu())
    }

    fn block(&self, w: &Weights, x: &Tensor, stride: usize) -> Result<Tensor> {
        let shortcut = match w.at("shortcut") {
            w if w.at(1).exists() => LAYER.apply(&w.at(1), &halve_by_mean(x)?)?,
            w if w.exists() => LAYER.stride(stride).apply(&w, x)?,
            _ => x.clone(),
        };
        let layer = |index| (LAYER.stride(if index == self.strided { stride } else { 1 }), w.at("layer").at(index));
        residual_block(x, &Vec::from_iter((0..self.layers).map(layer)), &shortcut)
    }
}

impl Stages for ResNet {
    fn count(&self) -> usize {
        self.depths.len()
    }

    fn feature_maps(&self, weights: &Weights, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let w = weights.base("resnet");
        let mut maps = vec![halve_by_max(&self.stem(&w.at("embedder.embedder"), pixels)?)?];
        for (stage, &depth) in self.depths.iter().enumerate() {
            let w = w.at("encoder.stages").at(stage).at("layers");
            let stride = |block| 1 + usize::from(block == 0 && (stage > 0 || self.first_stage_halves));
            maps.push(
                (0..depth).try_fold(maps[stage].clone(), |x, block| self.block(&w.at(block), &x, stride(block)))?,
            );
        }
        Ok(maps)
    }
}

impl Vision for ResNet {
    fn logits(&self, weights: &Weights, pixels: &Tensor) -> Result<Tensor> {
        weights.at("classifier.1").linear(&self.embedding(weights, pixels)?)
    }
}
