//! HGNetV2, the backbone of D-FINE.

use std::num::NonZeroU8;

use serde::de::DeserializeOwned;
use tegula_core::Result;
use tegula_runtime::Tensor;
use tegula_runtime::ops::{self, PadMode, Window};

use super::backbone::Stages;
use super::convolution::ConvNorm;
use crate::files::{Config, Weights};

const LAYER: ConvNorm = ConvNorm::named("convolution", "normalization");

pub struct HgNet {
    stem_strides: [usize; 5],
    stages: Vec<Stage>,
    /// Whether each ReLU is followed by a learnt scale and bias.
    is_affine: bool,
}

struct Stage {
    /// That of the depthwise convolution that it starts with, if any.
    stride: Option<usize>,
    blocks: usize,
    layers: usize,
    /// Whether a layer is a 1 by 1 convolution and a depthwise one.
    is_light: bool,
}

impl HgNet {
    pub fn new(config: &Config) -> Result<HgNet> {
        fn at<T: DeserializeOwned + Copy>(config: &Config, key: &str, default: [T; 4], stage: usize) -> Result<T> {
            config.or(key, default.to_vec())?.get(stage).copied().ok_or_else(|| config.unsupported(key))
        }
        config.only("hidden_act", "relu")?;
        let stage = |stage| {
            let stride = || at(config, "stage_downsample_strides", [2_u8; 4], stage).map(usize::from);
            Ok(Stage {
                stride: at(config, "stage_downsample", [false, true, true, true], stage)?.then(stride).transpose()?,
                blocks: at(config, "stage_num_blocks", [1, 1, 3, 1], stage)?,
                layers: at(config, "stage_numb_of_layers", [6; 4], stage)?,
                is_light: at(config, "stage_light_block", [false, false, true, true], stage)?,
            })
        };
        let count = config.get::<Vec<usize>>("stage_in_channels")?.map_or(4, |channels| channels.len());
        let strides = config.get::<[NonZeroU8; 5]>("stem_strides")?;
        Ok(HgNet {
            stem_strides: strides.map_or([2, 1, 1, 2, 1], |strides| strides.map(|stride| stride.get().into())),
            stages: (0..count).map(stage).collect::<Result<_>>()?,
            is_affine: config.or("use_learnable_affine_block", false)?,
        })
    }

    fn activated(&self, layer: ConvNorm, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let y = layer.apply(w, x)?.relu()?;
        if self.is_affine { (y * w.float("lab.scale")?)? + w.float("lab.bias")? } else { Ok(y) }
    }

    fn stem(&self, w: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let layer =
            |index: usize, name, x: &Tensor| self.activated(LAYER.stride(self.stem_strides[index]), &w.at(name), x);
        // Windows of 2 by 2 follow.
        let padded = |x: Tensor| ops::pad(&x, [0, 0], [1, 1], PadMode::Constant(0.into()));
        let x = padded(layer(0, "stem1", pixels)?)?;
        let convolved = layer(2, "stem2b", &padded(layer(1, "stem2a", &x)?)?)?;
        let pooled = ops::max_pool(&x, [2, 2], &Window::default().stride([1]))?;
        layer(4, "stem4", &layer(3, "stem3", &ops::cat(&[pooled, convolved], 1)?)?)
    }

    /// A chain of layers, and a mix of its input with all their outputs.
    fn block(&self, stage: &Stage, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let mut outputs = vec![x.clone()];
        for index in 0..stage.layers {
            let (w, x) = (w.at("layers").at(index), &outputs[index]);
            outputs.push(match stage.is_light {
                true => self.activated(LAYER.grouped(), &w.at("conv2"), &LAYER.apply(&w.at("conv1"), x)?)?,
                false => self.activated(LAYER, &w, x)?,
            });
        }
        (0..2).try_fold(ops::cat(&outputs, 1)?, |x, index| self.activated(LAYER, &w.at("aggregation").at(index), &x))
    }
}

impl Stages for HgNet {
    fn count(&self) -> usize {
        self.stages.len()
    }

    fn feature_maps(&self, weights: &Weights, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let mut maps = vec![self.stem(&weights.at("embedder"), pixels)?];
        for (index, stage) in self.stages.iter().enumerate() {
            let (w, mut x) = (weights.at("encoder.stages").at(index), maps[index].clone());
            if let Some(stride) = stage.stride {
                x = LAYER.stride(stride).grouped().apply(&w.at("downsample"), &x)?;
            }
            for block in 0..stage.blocks {
                let y = self.block(stage, &w.at("blocks").at(block), &x)?;
                x = if block == 0 { y } else { (y + &x)? };
            }
            maps.push(x);
        }
        Ok(maps)
    }
}
