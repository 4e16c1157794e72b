//! RT-DETR, in its versions 1 and 2. Its queries are the cells of the encoder's maps that look most like objects, and
//! each layer of its decoder moves their boxes.

use serde_json::json;
use tegula_core::{DType, Dim, Result};
use tegula_runtime::{Tensor, ops};

use super::blocks::{Layer, counting, grid, perceptron, tokens};
use super::deformable::{Deformable, Pyramid};
use super::hybrid_encoder::HybridEncoder;
use super::{DetectionTransformer, Predictions};
use crate::architectures::backbone::Backbone;
use crate::architectures::convolution::ConvNorm;
use crate::architectures::layers::activation;
use crate::files::{Config, Weights};

const PROJECTION: ConvNorm = ConvNorm::named("0", "1");
/// The side of an anchor in the largest map, as a part of the image's. It doubles from map to map.
const ANCHOR_SIDE: f64 = 0.05;
/// An anchor this near to an edge is not used.
const ANCHOR_MARGIN: f64 = 0.01;

pub struct RtDetr {
    backbone: Backbone,
    encoder: HybridEncoder,
    projection: ConvNorm,
    queries: usize,
    pub layer: Layer,
    pub layers: usize,
    pub attention: Deformable,
}

/// What the decoder starts from.
pub struct Proposals {
    pub memory: Pyramid,
    /// `f32[1, queries, width]`.
    pub states: Tensor,
    /// `f32[1, queries, 4]`.
    pub boxes: Tensor,
}

impl RtDetr {
    pub fn new(config: &Config) -> Result<RtDetr> {
        config.only("learn_initial_query", false)?;
        let backbone = if config.raw("model_type") == "d_fine" { "hgnet_v2" } else { "rt_detr_resnet" };
        Ok(RtDetr {
            backbone: Backbone::new(config, json!({"model_type": backbone, "out_indices": [2, 3, 4]}))?,
            encoder: HybridEncoder::new(config)?,
            projection: PROJECTION.epsilon(config.or("batch_norm_eps", 1e-5)?),
            queries: config.size_or("num_queries", 300)?,
            layer: Layer {
                heads: config.size_or("decoder_attention_heads", 8)?,
                activation: activation(config, "decoder_activation_function", "relu")?,
                epsilon: config.or("layer_norm_eps", 1e-5)?,
            },
            layers: config.size_or("decoder_layers", 6)?,
            attention: Deformable::new(config)?,
        })
    }

    fn encode(&self, w: &Weights, pixels: &Tensor) -> Result<Pyramid> {
        let maps = self.backbone.feature_maps(&w.at("backbone.model"), pixels)?;
        let project = |(level, map): (usize, &Tensor)| PROJECTION.apply(&w.at("encoder_input_proj").at(level), map);
        let maps =
            self.encoder.apply(&w.at("encoder"), maps.iter().enumerate().map(project).collect::<Result<_>>()?)?;
        let (mut parts, mut sizes) = (vec![], vec![]);
        // Any further level halves the last map. D-FINE has no projections if the widths agree already.
        for level in 0..self.attention.levels().max(maps.len()) {
            let (w, source) = (w.at("decoder_input_proj"), &maps[level.min(maps.len() - 1)]);
            let projection = self.projection.stride(1 + usize::from(level >= maps.len()));
            let map = if w.exists() { projection.apply(&w.at(level), source)? } else { source.clone() };
            sizes.push([map.dim(2)?, map.dim(3)?]);
            parts.push(tokens(&map)?);
        }
        Ok(Pyramid { tokens: ops::cat(&parts, 1)?, sizes })
    }

    pub fn propose(&self, w: &Weights, pixels: &Tensor) -> Result<Proposals> {
        let memory = self.encode(w, pixels)?;
        let anchors = anchors(&memory.sizes)?;
        let is_inside = (ops::gt(&anchors, ANCHOR_MARGIN)? & ops::lt(&anchors, 1.0 - ANCHOR_MARGIN)?)?;
        let is_used = ops::all(&is_inside, 2, true)?;
        let states = w.at("enc_output.0").linear(&(&memory.tokens * is_used.cast(DType::F32)?)?)?;
        let states = self.layer.norm(w, "enc_output.1", &states)?;
        let scores = ops::amax(&w.at("enc_score_head").linear(&states)?, 2, false)?;
        let best = ops::topk(&scores.squeeze(0)?, self.queries, 0, true)?.1;
        // Only the chosen cells need a box.
        let anchors = ops::where_(&is_used, (&anchors / (1.0 - &anchors)?)?.log()?, f32::MAX)?;
        let (states, anchors) = (ops::index_select(&states, 1, &best)?, ops::index_select(&anchors, 1, &best)?);
        let boxes = (perceptron(&w.at("enc_bbox_head").precise(), 3, &states)? + anchors)?.sigmoid()?;
        Ok(Proposals { memory, states, boxes })
    }
}

/// A box for each cell, as `f32[1, cells, 4]`.
fn anchors(sizes: &[[Dim; 2]]) -> Result<Tensor> {
    let centers = |len: &Dim| ((counting(len)? + 0.5)? / len)?.unsqueeze(1);
    let of_map = |(level, [rows, columns]): (i32, &[Dim; 2])| {
        let [y, x] = grid(&centers(rows)?, &centers(columns)?)?;
        let side = ops::full_like(&x, ANCHOR_SIDE * 2_f64.powi(level))?;
        ops::cat(&[&x, &y, &side, &side], 2)
    };
    ops::cat(&(0..).zip(sizes).map(of_map).collect::<Result<Vec<_>>>()?, 1)
}

/// The boxes, after a step of a head that works on their logits.
pub fn moved(head: &Weights, states: &Tensor, boxes: &Tensor) -> Result<Tensor> {
    let floored = |x: &Tensor| ops::clamp(x, 1e-5, 1.0);
    let logits = (floored(boxes)? / floored(&(1.0 - boxes)?)?)?.log()?;
    (perceptron(&head.precise(), 3, states)? + logits)?.sigmoid()
}

/// A head of one layer of the decoder. It has two names, and a file may hold either.
pub fn head(weights: &Weights, name: &str, layer: usize) -> Weights {
    weights.either(&[&format!("model.decoder.{name}.{layer}"), &format!("{name}.{layer}")])
}

impl DetectionTransformer for RtDetr {
    fn predict(&self, weights: &Weights, pixels: &Tensor, _unpadded: &[Dim]) -> Result<Predictions> {
        let Proposals { memory, mut states, mut boxes } = self.propose(&weights.at("model"), pixels)?;
        let (decoder, layer) = (weights.at("model.decoder"), self.layer);
        for index in 0..self.layers {
            let (w, positions) =
                (decoder.at("layers").at(index), perceptron(&decoder.at("query_pos_head").exact(), 2, &boxes)?);
            let (x, cross) = (layer.self_attention_step(&w, &states, &positions)?, w.at("encoder_attn"));
            let values =
                Pyramid { tokens: cross.at("value_proj").linear(&memory.tokens)?, sizes: memory.sizes.clone() };
            let attended = self.attention.apply(&cross, &(&x + &positions)?, &boxes, &values)?;
            let x = layer.norm(&w, "encoder_attn_layer_norm", &(cross.at("output_proj").linear(&attended)? + &x)?)?;
            states = layer.feed_forward_step(&w, &x)?;
            boxes = moved(&head(weights, "bbox_embed", index), &states, &boxes)?;
        }
        Ok(Predictions { logits: head(weights, "class_embed", self.layers - 1).linear(&states)?, boxes })
    }

    fn has_one_class_each(&self) -> bool {
        false
    }
}
