//! The encoder of RT-DETR and D-FINE: attention within the smallest feature map, and then convolutions that mix the
//! maps, first from the smallest to the largest and then back.

use tegula_core::Result;
use tegula_runtime::ops::{self, Interpolation};
use tegula_runtime::{Tensor, shape};

use super::blocks::{Layer, angles, counting, grid, tokens};
use crate::architectures::convolution::ConvNorm;
use crate::architectures::layers::{Activation, activation};
use crate::files::{Config, Weights};

pub struct HybridEncoder {
    layer: Layer,
    layers: usize,
    /// The maps that have attention.
    attended: Vec<usize>,
    width: usize,
    /// `None` if there are no positions, as in `transformers` when the config has an `eval_size`.
    temperature: Option<f64>,
    norms_first: bool,
    conv: ConvNorm,
    activation: Activation,
    /// The RepVGG blocks in a cross-stage layer.
    blocks: usize,
    is_d_fine: bool,
}

impl HybridEncoder {
    pub fn new(config: &Config) -> Result<HybridEncoder> {
        let is_d_fine = config.raw("model_type") == "d_fine";
        let depth = if is_d_fine { config.or("depth_mult", 1.0_f64)? } else { 1.0 };
        let temperature = config.or("positional_encoding_temperature", 10_000.0)?;
        Ok(HybridEncoder {
            layer: Layer {
                heads: config.size_or("encoder_attention_heads", 8)?,
                activation: activation(config, "encoder_activation_function", "gelu")?,
                epsilon: config.or("layer_norm_eps", 1e-5)?,
            },
            layers: config.or("encoder_layers", 1)?,
            attended: config.or("encode_proj_layers", vec![2])?,
            width: config.size_or("encoder_hidden_dim", 256)?,
            temperature: (!config.has("eval_size")).then_some(temperature),
            norms_first: config.or("normalize_before", false)?,
            conv: ConvNorm::named("conv", "norm").epsilon(config.or("batch_norm_eps", 1e-5)?),
            activation: activation(config, "activation_function", "silu")?,
            blocks: (3.0 * depth).round_ties_even() as usize,
            is_d_fine,
        })
    }

    /// Takes and gives feature maps, the largest first.
    pub fn apply(&self, w: &Weights, mut maps: Vec<Tensor>) -> Result<Vec<Tensor>> {
        for (index, &level) in self.attended.iter().enumerate().filter(|_| self.layers > 0) {
            let absent = || tegula_core::error!(InvalidData, "encode_proj_layers names a map that the backbone lacks");
            let map = maps.get_mut(level).ok_or_else(absent)?;
            *map = self.attend(&w.either(&["encoder", "aifi"]).at(index).at("layers"), map)?;
        }
        for (index, level) in (1..maps.len()).rev().enumerate() {
            let lateral = self.conv.apply(&w.at("lateral_convs").at(index), &maps[level])?;
            maps[level] = if self.is_d_fine { lateral } else { (self.activation)(&lateral)? };
            let [_, _, rows, columns] = maps[level].dims()?;
            let doubled = ops::interpolate(&maps[level], shape![rows * 2, columns * 2], Interpolation::Nearest)?;
            maps[level - 1] = self.fuse(&w.at("fpn_blocks").at(index), &doubled, &maps[level - 1])?;
        }
        for level in 1..maps.len() {
            let halved = self.halve(&w.at("downsample_convs").at(level - 1), &maps[level - 1])?;
            maps[level] = self.fuse(&w.at("pan_blocks").at(level - 1), &halved, &maps[level])?;
        }
        Ok(maps)
    }

    fn attend(&self, w: &Weights, map: &Tensor) -> Result<Tensor> {
        let ([_, channels, rows, columns], layer) = (map.dims()?, self.layer);
        let waves = |len, temperature| {
            let angles = angles(&counting(len)?, self.width / 4, temperature)?;
            ops::cat(&[ops::sin(&angles)?, ops::cos(&angles)?], 1)
        };
        let positions = match self.temperature {
            Some(it) => ops::cat(&grid(&waves(&rows, it)?, &waves(&columns, it)?)?, 2)?,
            None => Tensor::scalar(0.0_f32),
        };
        let x = (0..self.layers).map(|index| w.at(index)).try_fold(tokens(map)?, |x, w| {
            if !self.norms_first {
                return layer.feed_forward_step(&w, &layer.self_attention_step(&w, &x, &positions)?);
            }
            let normed = layer.norm(&w, "self_attn_layer_norm", &x)?;
            let placed = (&normed + &positions)?;
            let x = (layer.attention(&w.at("self_attn"), [&placed, &placed, &normed])? + &x)?;
            // Here the residual is taken after the norm.
            let x = layer.norm(&w, "final_layer_norm", &x)?;
            layer.feed_forward(&w, &x)? + &x
        })?;
        x.reshape(shape![1, rows, columns, channels])?.permute([0, 3, 1, 2])
    }

    fn halve(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        match self.is_d_fine {
            true => self.conv.stride(2).grouped().apply(&w.at("conv2"), &self.conv.apply(&w.at("conv1"), x)?),
            false => (self.activation)(&self.conv.stride(2).apply(w, x)?),
        }
    }

    fn fuse(&self, w: &Weights, resized: &Tensor, map: &Tensor) -> Result<Tensor> {
        let x = ops::cat(&[resized, map], 1)?;
        if !self.is_d_fine {
            return self.cross_stage(w, &x);
        }
        // An ELAN block, whose own layers have SiLU whatever the config says.
        let layer = |name, x: &Tensor| self.conv.apply(&w.at(name), x)?.silu();
        let x = layer("conv1", &x)?;
        let first =
            layer("conv2", &self.cross_stage(&w.at("csp_rep1"), &ops::narrow(&x, 1, self.width, self.width)?)?)?;
        let second = layer("conv3", &self.cross_stage(&w.at("csp_rep2"), &first)?)?;
        layer("conv4", &ops::cat(&[x, first, second], 1)?)
    }

    fn cross_stage(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        let layer = |name, x: &Tensor| (self.activation)(&self.conv.apply(&w.at(name), x)?);
        let deep = (0..self.blocks).try_fold(layer("conv1", x)?, |x, index| {
            let w = w.at("bottlenecks").at(index);
            (self.activation)(&self.conv.merged(&w.at("conv1"), &w.at("conv2"), &x)?)
        })?;
        let sum = (deep + layer("conv2", x)?)?;
        if w.at("conv3").exists() { layer("conv3", &sum) } else { Ok(sum) }
    }
}
