//! MPNet: RoBERTa's layers under other names, with a learned bias for the distance between two tokens.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::Encoder;
use super::bert::Layers;
use super::layers::{distances, self_attention};
use crate::batch::Tokens;
use crate::files::{Config, Weights};

/// The buckets for each direction, and the distance from which all fall in the last. No setting changes them.
const BUCKETS: i64 = 16;
const MAX_DISTANCE: i64 = 128;

pub struct MpNet(Layers);

impl MpNet {
    pub fn new(config: &Config) -> Result<MpNet> {
        config.only("is_causal", false)?;
        // Positions count on from 1 whatever this says.
        config.only("pad_token_id", 1)?;
        Layers::new(config, [12, 12], 1e-12).map(MpNet)
    }
}

/// Near distances have a bucket each, and the others share buckets that grow geometrically.
fn bucket(distance: i64) -> i64 {
    let (exact, length) = (BUCKETS / 2, distance.abs());
    let share = (length as f64 / exact as f64).log2() / (MAX_DISTANCE as f64 / exact as f64).log2();
    let bucket = if length < exact { length } else { (exact + (share * exact as f64) as i64).min(BUCKETS - 1) };
    bucket + if distance < 0 { BUCKETS } else { 0 }
}

/// `f32[heads, length, length]`, which all layers share.
fn bias(table: &Weights, tokens: &Tokens) -> Result<Tensor> {
    let buckets = Vec::from_iter((-MAX_DISTANCE..=MAX_DISTANCE).map(bucket));
    let by_distance = table.embedding(&Tensor::from_slice(&buckets, [buckets.len()])?)?.transpose(0, 1)?;
    let distances = ops::clamp(&distances(tokens.ids.dim(1)?)?, -MAX_DISTANCE, MAX_DISTANCE)?;
    ops::index_select(&by_distance, 1, &(distances + MAX_DISTANCE)?)
}

impl Encoder for MpNet {
    fn states(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let (MpNet(layers), w) = (self, weights.base("mpnet"));
        let words = w.at("embeddings.word_embeddings").embedding(&tokens.ids)?;
        let places = w.at("embeddings.position_embeddings").embedding(&tokens.positions)?;
        let mut x = layers.norm(&w.at("embeddings"), &(words + places)?)?;
        let options = tokens.attention_with(&bias(&w.at("encoder.relative_attention_bias"), tokens)?)?;
        for layer in 0..layers.count {
            let w = w.at("encoder.layer").at(layer);
            let attended = self_attention(&w.at("attention.attn"), ["q", "k", "v"], &x, layers.heads, &options)?;
            x = layers.norm(&w.at("attention"), &(w.at("attention.attn.o").linear(&attended)? + &x)?)?;
            x = layers.feed_forward(&w, &x)?;
        }
        Ok(x)
    }

    fn classify(&self, w: &Weights, tokens: &Tokens, states: &Tensor) -> Result<Tensor> {
        w.at("classifier.out_proj").linear(&w.at("classifier.dense").linear(&tokens.first_states(states)?)?.tanh()?)
    }
}
