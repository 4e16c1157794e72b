//! DETR: a transformer over a backbone's last feature map, with learnt queries.

use std::f64::consts::TAU;

use serde_json::json;
use tegula_core::{Dim, Result};
use tegula_runtime::ops::{self, Window};
use tegula_runtime::{Tensor, shape};

use super::blocks::{Layer, angles, counting, grid, perceptron, tokens};
use super::{DetectionTransformer, Predictions};
use crate::architectures::backbone::Backbone;
use crate::architectures::convolution::EPSILON;
use crate::architectures::layers::activation;
use crate::files::{Config, Weights};

const TEMPERATURE: f64 = 10_000.0;

pub struct Detr {
    backbone: Backbone,
    width: usize,
    /// With the number of layers.
    encoder: (Layer, usize),
    decoder: (Layer, usize),
    learns_positions: bool,
    /// `transformers` then also puts the decoder's last norm after each of its layers.
    has_auxiliary_loss: bool,
}

impl Detr {
    pub fn new(config: &Config) -> Result<Detr> {
        let stack = |name: &str| -> Result<_> {
            let heads = config.size_or(&format!("{name}_attention_heads"), 8)?;
            let layer =
                Layer { heads, activation: activation(config, "activation_function", "relu")?, epsilon: EPSILON };
            Ok((layer, config.or(&format!("{name}_layers"), 6)?))
        };
        let backbone = match config.or("use_timm_backbone", true)? {
            true => {
                json!({"model_type": "timm_backbone", "output_stride": config.or("dilation", false)?.then_some(16)})
            }
            false => json!({"model_type": "resnet"}),
        };
        Ok(Detr {
            backbone: Backbone::new(config, backbone)?,
            width: config.size_or("d_model", 256)?,
            encoder: stack("encoder")?,
            decoder: stack("decoder")?,
            learns_positions: match config.text("position_embedding_type", "sine")? {
                "sine" => false,
                "learned" => true,
                _ => return Err(config.unsupported("position_embedding_type")),
            },
            has_auxiliary_loss: config.or("auxiliary_loss", false)?,
        })
    }

    /// The backbone's features of the picture. Nothing attends to those of its padding, so they are cut off.
    fn features(&self, w: &Weights, pixels: &Tensor, unpadded: &[Dim]) -> Result<Tensor> {
        let maps = self.backbone.feature_maps(&w.at("backbone").base("conv_encoder").at("model"), pixels)?;
        let mut map = maps[maps.len() - 1].clone();
        for (axis, kept) in [2, 3].into_iter().zip(unpadded) {
            let whole = pixels.dim(axis)?;
            if *kept != whole {
                map = ops::narrow(&map, axis, 0, (kept * map.dim(axis)? + &whole - 1) / &whole)?;
            }
        }
        w.at("input_projection").conv(&map, &Window::default())
    }

    fn positions(&self, w: &Weights, rows: &Dim, columns: &Dim) -> Result<Tensor> {
        if self.learns_positions {
            let w = w.either(&["backbone.position_embedding", "position_embedding"]);
            let learnt = |name, len: &Dim| ops::narrow(&w.at(name).float("weight")?, 0, 0, len);
            let [y, x] = grid(&learnt("row_embeddings", rows)?, &learnt("column_embeddings", columns)?)?;
            return ops::cat(&[x, y], 2);
        }
        let waves = |len: &Dim| {
            let ordinals = (counting(len)? + 1.0)?;
            let turns = (&ordinals / (ops::select(&ordinals, 0, len - 1)? + 1e-6)?)?;
            let angles = angles(&(turns * TAU)?, self.width / 4, TEMPERATURE)?;
            ops::stack(&[ops::sin(&angles)?, ops::cos(&angles)?], 2)?.reshape(shape![len, self.width / 2])
        };
        ops::cat(&grid(&waves(rows)?, &waves(columns)?)?, 2)
    }

    fn decode(&self, w: &Weights, queries: &Tensor, memory: &Tensor, positions: &Tensor) -> Result<Tensor> {
        let ((layer, count), keys) = (self.decoder, (memory + positions)?);
        let mut x = ops::zeros_like(queries)?;
        for index in 0..count {
            let own = w.at("layers").at(index);
            x = layer.self_attention_step(&own, &x, queries)?;
            let attended = layer.attention(&own.at("encoder_attn"), [&(&x + queries)?, &keys, memory])?;
            x = layer.feed_forward_step(&own, &layer.norm(&own, "encoder_attn_layer_norm", &(attended + &x)?)?)?;
            if self.has_auxiliary_loss {
                x = layer.norm(w, "layernorm", &x)?;
            }
        }
        layer.norm(w, "layernorm", &x)
    }
}

impl DetectionTransformer for Detr {
    fn predict(&self, weights: &Weights, pixels: &Tensor, unpadded: &[Dim]) -> Result<Predictions> {
        let (w, (layer, count)) = (weights.at("model"), self.encoder);
        let map = self.features(&w, pixels, unpadded)?;
        let positions = self.positions(&w, &map.dim(2)?, &map.dim(3)?)?;
        let memory = (0..count).try_fold(tokens(&map)?, |x, index| {
            let w = w.at("encoder.layers").at(index);
            layer.feed_forward_step(&w, &layer.self_attention_step(&w, &x, &positions)?)
        })?;
        let queries = w.float("query_position_embeddings.weight")?.unsqueeze(0)?;
        let states = self.decode(&w.at("decoder"), &queries, &memory, &positions)?;
        Ok(Predictions {
            logits: weights.at("class_labels_classifier").linear(&states)?,
            boxes: perceptron(&weights.at("bbox_predictor").precise(), 3, &states)?.sigmoid()?,
        })
    }

    fn has_one_class_each(&self) -> bool {
        true
    }
}
