//! Depth Anything, V1 and V2: DPT's decoder, over the states that some of DINOv2's blocks give.

use serde_json::{Value, json};
use tegula_core::{Dim, Result, ensure};
use tegula_runtime::ops::{self, AttentionOptions, Interpolation, Window};
use tegula_runtime::{Tensor, shape};

use super::dinov2::Dinov2;
use super::layers::Activation;
use super::patches::after;
use crate::files::{Config, Weights};

pub struct DepthAnything {
    backbone: Dinov2,
    /// From the finest to the coarsest.
    levels: Vec<Level>,
    norms_levels: bool,
    /// How many levels are fused, from the coarsest on.
    fused: usize,
    activation: Activation,
    max_depth: f64,
}

struct Level {
    /// How many of the backbone's blocks come before it.
    depth: usize,
    /// Its size, over that of the grid of patches.
    factor: f64,
}

impl DepthAnything {
    pub fn new(config: &Config) -> Result<DepthAnything> {
        let own = backbone_config(config)?;
        let backbone = Dinov2::new(&own)?;
        if config.size_or("patch_size", 14)? != backbone.patch {
            return Err(config.invalid("patch_size is not that of backbone_config"));
        }
        let depths = depths(&own, backbone.blocks.count)?;
        let factors: Vec<f64> = config.or("reassemble_factors", vec![4.0, 2.0, 1.0, 0.5])?;
        let is_usable =
            |&factor: &f64| (1e-3..1.0).contains(&factor) || (1.0..1e3).contains(&factor) && factor.fract() == 0.0;
        if factors.len() < depths.len() || !factors.iter().all(is_usable) {
            return Err(config.unsupported("reassemble_factors"));
        }
        let fused = from_either_end(config.or("head_in_index", -1)?, depths.len());
        Ok(DepthAnything {
            backbone,
            fused: fused.ok_or_else(|| config.unsupported("head_in_index"))? + 1,
            levels: depths.into_iter().zip(factors).map(|(depth, factor)| Level { depth, factor }).collect(),
            norms_levels: own.or("apply_layernorm", true)?,
            activation: match config.text("depth_estimation_type", "relative")? {
                "relative" => ops::relu,
                "metric" => ops::sigmoid,
                _ => return Err(config.unsupported("depth_estimation_type")),
            },
            max_depth: config.or("max_depth", 1.0)?,
        })
    }

    /// `f32[batch, height, width]`, without the pixels that fill no whole patch.
    pub fn depth(&self, w: &Weights, pixels: &Tensor) -> Result<Tensor> {
        let mut features = self.features(w, pixels)?;
        let mut fused: Option<Tensor> = None;
        for index in 0..self.fused {
            let feature = features.remove(features.len() - 1);
            let size = match features.last() {
                Some(finer) => [finer.dim(2)?, finer.dim(3)?],
                None => [feature.dim(2)? * 2, feature.dim(3)? * 2],
            };
            fused = Some(fuse(&w.at("neck.fusion_stage.layers").at(index), fused, feature, size)?);
        }
        let (w, size) = (w.at("head"), self.backbone.grid(pixels)?.map(|side| side * self.backbone.patch));
        let x = stretch(&conv(&w.at("conv1"), &fused.expect("a level is fused"))?, size)?;
        let x = w.at("conv3").conv(&conv(&w.at("conv2"), &x)?.relu()?, &Window::default())?;
        ((self.activation)(&x)? * self.max_depth)?.squeeze(1)
    }

    /// A feature map for each level.
    fn features(&self, weights: &Weights, pixels: &Tensor) -> Result<Vec<Tensor>> {
        let (w, [rows, columns]) = (weights.at("backbone"), self.backbone.grid(pixels)?);
        let (mut x, mut done, mut features) = (self.backbone.embed(&w, pixels)?, 0, vec![]);
        for (index, &Level { depth, factor }) in self.levels.iter().enumerate() {
            for block in std::mem::replace(&mut done, depth)..depth {
                x = self.backbone.blocks.apply_one(&w, block, &x, &AttentionOptions::default())?;
            }
            let states = if self.norms_levels { self.backbone.final_norm(&w, &x)? } else { x.clone() };
            let map =
                after(&states, 1)?.reshape(shape![x.dim(0)?, &rows, &columns, x.dim(2)?])?.permute([0, 3, 1, 2])?;
            let map = reassemble(&weights.at("neck.reassemble_stage.layers").at(index), &map, factor)?;
            features.push(conv(&weights.at("neck.convs").at(index), &map)?);
        }
        Ok(features)
    }
}

fn backbone_config(config: &Config) -> Result<Config> {
    if !config.has("backbone_config") {
        config.only("backbone", Value::Null)?;
        let small = json!({"num_attention_heads": 6, "out_indices": [9, 10, 11, 12]});
        return Ok(Config::new(config.name().to_owned(), small));
    }
    let own = config.section("backbone_config");
    own.only("model_type", "dinov2")?;
    own.only("num_channels", 3)?;
    Ok(own)
}

/// After how many blocks each of the backbone's outputs is taken.
fn depths(backbone: &Config, blocks: usize) -> Result<Vec<usize>> {
    let key = if backbone.has("out_indices") { "out_indices" } else { "out_features" };
    let depth = |stage: Value| match stage.as_str() {
        Some("stem") => Some(0),
        Some(name) => from_either_end(name.strip_prefix("stage")?.parse().ok()?, blocks + 1),
        None => from_either_end(stage.as_i64()?, blocks + 1),
    };
    let depths: Option<Vec<_>> = backbone.or(key, vec![json!(-1)])?.into_iter().map(depth).collect();
    let depths = depths.filter(|depths| !depths.is_empty()).ok_or_else(|| backbone.unsupported(key))?;
    ensure!(depths.is_sorted(), InvalidData, "{}: {key} is not in rising order", backbone.name());
    Ok(depths)
}

/// An index as Python takes it.
fn from_either_end(index: i64, len: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + len as i64 } else { index }).ok().filter(|&index| index < len)
}

fn reassemble(w: &Weights, x: &Tensor, factor: f64) -> Result<Tensor> {
    let (x, resize) = (w.at("projection").conv(x, &Window::default())?, w.at("resize"));
    if factor > 1.0 {
        let window = Window::default().stride([factor as usize]);
        ops::conv_transpose(&x, &resize.float("weight")?, resize.bias()?.as_ref(), &window, 1)
    } else if factor < 1.0 {
        resize.conv(&x, &Window::default().stride([factor.recip() as usize]).padding([1]))
    } else {
        Ok(x)
    }
}

/// Adds a level to the coarser ones, and brings the result to the size of the next.
fn fuse(w: &Weights, coarser: Option<Tensor>, feature: Tensor, size: [Dim; 2]) -> Result<Tensor> {
    let x = match coarser {
        Some(coarser) => (residual(&w.at("residual_layer1"), &feature)? + coarser)?,
        None => feature,
    };
    // The projection commutes with the stretch, and before it has a quarter of the pixels.
    stretch(&w.at("projection").conv(&residual(&w.at("residual_layer2"), &x)?, &Window::default())?, size)
}

fn residual(w: &Weights, x: &Tensor) -> Result<Tensor> {
    conv(&w.at("convolution2"), &conv(&w.at("convolution1"), &x.relu()?)?.relu()?)? + x
}

/// A 3 by 3 convolution that keeps the size.
fn conv(w: &Weights, x: &Tensor) -> Result<Tensor> {
    w.conv(x, &Window::default().padding([1]))
}

fn stretch(x: &Tensor, [height, width]: [Dim; 2]) -> Result<Tensor> {
    ops::interpolate(x, shape![height, width], Interpolation::LinearAlignCorners)
}
