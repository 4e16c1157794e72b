//! D-FINE: RT-DETR with a decoder that refines a probability distribution for each edge of a box.

use tegula_core::{Dim, Result};
use tegula_runtime::{Tensor, ops, shape};

use super::blocks::perceptron;
use super::rt_detr::{Proposals, RtDetr, head, moved};
use super::{DetectionTransformer, Predictions};
use crate::architectures::convolution::EPSILON;
use crate::files::{Config, Weights};

const LARGEST_STATE: f64 = 65504.0;
const LARGEST_POSITION: f64 = 10.0;

pub struct DFine {
    base: RtDetr,
    /// An edge's distribution is over one more distance than this.
    bins: usize,
    /// What the config says of `up` and `reg_scale`, which the weights override.
    bounds: [f64; 2],
    /// How many of an edge's best probabilities go into the estimate of a box's quality, and the layers of that.
    best: usize,
    quality_layers: usize,
}

impl DFine {
    pub fn new(config: &Config) -> Result<DFine> {
        let base = RtDetr::new(config)?;
        if ![-1, base.layers as i64 - 1].contains(&config.or("eval_idx", -1)?) {
            return Err(config.unsupported("eval_idx"));
        }
        let bins = config.or("max_num_bins", 32_u16)?.into();
        if bins < 4 || bins % 2 == 1 {
            return Err(config.unsupported("max_num_bins"));
        }
        Ok(DFine {
            base,
            bins,
            bounds: [config.or("up", 0.5)?, config.or("reg_scale", 4.0)?],
            best: config.size_or("top_prob_values", 4)?,
            quality_layers: config.size_or("lqe_layers", 2)?,
        })
    }

    /// How far each bin moves an edge outwards, in sides of the box. They lie closest together around 0.
    fn distances(&self, decoder: &Weights) -> Result<Tensor> {
        let setting = |name, default: f64| -> Result<f64> {
            Ok(decoder.optional(name)?.map(|it| it.item::<f32>()).transpose()?.map_or(default, f64::from).abs())
        };
        let (up, scale, half) =
            (setting("up", self.bounds[0])?, setting("reg_scale", self.bounds[1])?, self.bins as i32 / 2);
        let growth = (up * scale + 1.0).powf(f64::from(half - 1).recip());
        let size = |steps: i32| if steps == half { 2.0 * up * scale } else { growth.powi(steps) - 1.0 };
        let distances = (-half..=half).map(|bin| (f64::from(bin.signum()) * size(bin.abs()) / scale) as f32);
        Tensor::from_slice(&Vec::from_iter(distances), [self.bins + 1])
    }

    fn layer(&self, w: &Weights, proposals: &Proposals, positions: &Tensor) -> Result<Tensor> {
        let (Proposals { memory, states, boxes }, layer) = (proposals, self.base.layer);
        let x = layer.self_attention_step(w, states, positions)?;
        let attended = self.base.attention.apply(&w.at("encoder_attn"), &(&x + positions)?, boxes, memory)?;
        let gates = ops::chunk(&w.at("gateway.gate").linear(&ops::cat(&[&x, &attended], 2)?)?.sigmoid()?, 2, 2)?;
        let x = w.at("gateway.norm").layer_norm(&((&gates[0] * x)? + (&gates[1] * attended)?)?, EPSILON)?;
        let x = (layer.feed_forward(w, &x)? + &x)?;
        layer.norm(w, "final_layer_norm", &ops::clamp(&x, -LARGEST_STATE, LARGEST_STATE)?)
    }

    /// `f32[1, queries, 4, bins + 1]`, for the left, top, right and bottom edges.
    fn distributions(&self, logits: &Tensor) -> Result<Tensor> {
        logits.reshape(shape![1, logits.dim(1)?, 4, self.bins + 1])?.softmax(-1)
    }

    /// What sharp distributions add to a query's logits.
    fn quality(&self, w: &Weights, distributions: &Tensor) -> Result<Tensor> {
        let best = ops::topk(distributions, self.best, -1, true)?.0;
        let summary = ops::cat(&[&best, &best.mean(-1, true)?], -1)?.flatten(2, 3)?;
        perceptron(&w.at("reg_conf").exact(), self.quality_layers, &summary)
    }
}

/// The boxes with their edges moved outwards by `distances`.
fn widened(boxes: &Tensor, distances: &Tensor) -> Result<Tensor> {
    let halves = |x: &Tensor| -> Result<_> { Ok((ops::narrow(x, 2, 0, 2)?, ops::narrow(x, 2, 2, 2)?)) };
    let ((center, size), (before, after)) = (halves(boxes)?, halves(distances)?);
    let center = (center + (((&after - &before)? * 0.5)? * &size)?)?;
    ops::cat(&[center, (((before + after)? + 1.0)? * size)?], 2)
}

impl DetectionTransformer for DFine {
    fn predict(&self, weights: &Weights, pixels: &Tensor, _unpadded: &[Dim]) -> Result<Predictions> {
        let (decoder, mut now) = (weights.at("model.decoder"), self.base.propose(&weights.at("model"), pixels)?);
        let (distances, mut first_boxes, mut edges) =
            (self.distances(&decoder)?, now.boxes.clone(), Tensor::scalar(0.0_f32));
        for index in 0..self.base.layers {
            let positions = perceptron(&decoder.at("query_pos_head").exact(), 2, &now.boxes)?;
            let positions = ops::clamp(&positions, -LARGEST_POSITION, LARGEST_POSITION)?;
            let states = self.layer(&decoder.at("layers").at(index), &now, &positions)?;
            if index == 0 {
                first_boxes = moved(&decoder.at("pre_bbox_head"), &states, &now.boxes)?;
            }
            let evidence = if index == 0 { states.clone() } else { (&states + &now.states)? };
            edges = (perceptron(&head(weights, "bbox_embed", index).precise(), 3, &evidence)? + edges)?;
            now.boxes = widened(&first_boxes, &(self.distributions(&edges)? * &distances)?.sum(-1, false)?)?;
            now.states = states;
        }
        let last = self.base.layers - 1;
        let quality = self.quality(&decoder.at("lqe_layers").at(last), &self.distributions(&edges)?)?;
        let logits = (head(weights, "class_embed", last).linear(&now.states)? + quality)?;
        Ok(Predictions { logits, boxes: now.boxes })
    }

    fn has_one_class_each(&self) -> bool {
        false
    }
}
