//! DistilBERT: BERT's layers under other names, with no token types.

use tegula_core::Result;
use tegula_runtime::Tensor;

use super::Encoder;
use super::layers::{Activation, activation, self_attention};
use crate::batch::Tokens;
use crate::files::{Config, Weights};

const EPSILON: f64 = 1e-12;

pub struct DistilBert {
    layers: usize,
    heads: usize,
    activation: Activation,
}

impl DistilBert {
    pub fn new(config: &Config) -> Result<DistilBert> {
        config.only("is_causal", false)?;
        // BERT's names for these settings take precedence over DistilBERT's own.
        Ok(DistilBert {
            layers: config.size_or("num_hidden_layers", config.size_or("n_layers", 6)?)?,
            heads: config.size_or("num_attention_heads", config.size_or("n_heads", 12)?)?,
            activation: activation(config, "activation", "gelu")?,
        })
    }
}

impl Encoder for DistilBert {
    fn states(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let (w, options) = (weights.base("distilbert"), tokens.attention()?);
        let words = w.at("embeddings.word_embeddings").embedding(&tokens.ids)?;
        let places = w.at("embeddings.position_embeddings").embedding(&tokens.positions)?;
        let mut x = w.at("embeddings.LayerNorm").layer_norm(&(words + places)?, EPSILON)?;
        for layer in 0..self.layers {
            let w = w.at("transformer.layer").at(layer);
            let attended = self_attention(&w.at("attention"), ["q_lin", "k_lin", "v_lin"], &x, self.heads, &options)?;
            x = w.at("sa_layer_norm").layer_norm(&(w.at("attention.out_lin").linear(&attended)? + &x)?, EPSILON)?;
            let expanded = (self.activation)(&w.at("ffn.lin1").linear(&x)?)?;
            x = w.at("output_layer_norm").layer_norm(&(w.at("ffn.lin2").linear(&expanded)? + &x)?, EPSILON)?;
        }
        Ok(x)
    }

    fn classify(&self, w: &Weights, tokens: &Tokens, states: &Tensor) -> Result<Tensor> {
        w.at("classifier").linear(&w.at("pre_classifier").linear(&tokens.first_states(states)?)?.relu()?)
    }
}
