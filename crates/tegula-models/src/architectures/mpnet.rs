//! MPNet: RoBERTa's layers under other names, with a learned bias for the distance between two tokens.

use tegula_core::Result;
use tegula_runtime::Tensor;

use super::Encoder;
use super::bert::Layers;
use super::layers::self_attention;
use super::relative_bias::Buckets;
use crate::batch::Tokens;
use crate::files::{Config, Weights};

/// No setting changes these.
const BUCKETS: Buckets = Buckets { count: 32, max_distance: 128, longest: usize::MAX };

pub struct MpNet(Layers);

impl MpNet {
    pub fn new(config: &Config) -> Result<MpNet> {
        config.only("is_causal", false)?;
        // Positions count on from 1 whatever this says.
        config.only("pad_token_id", 1)?;
        Layers::new(config, [12, 12], 1e-12).map(MpNet)
    }
}

impl Encoder for MpNet {
    fn states(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let (MpNet(layers), w) = (self, weights.base("mpnet"));
        let words = w.at("embeddings.word_embeddings").embedding(&tokens.ids)?;
        let places = w.at("embeddings.position_embeddings").embedding(&tokens.positions)?;
        let mut x = layers.norm(&w.at("embeddings"), &(words + places)?)?;
        let bias = BUCKETS.both_ways(&w.at("encoder.relative_attention_bias"), tokens.ids.dim(1)?)?;
        let options = tokens.attention_with(&bias)?;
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
