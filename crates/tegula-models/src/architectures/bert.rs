//! BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in their positions and their classifier.

use tegula_core::Result;
use tegula_runtime::Tensor;

use super::Encoder;
use super::layers::{Activation, activation, self_attention};
use crate::batch::Tokens;
use crate::files::{Config, Weights};

/// The parts of BERT's layers that its descendants keep.
pub struct Layers {
    pub count: usize,
    pub heads: usize,
    activation: Activation,
    epsilon: f64,
}

impl Layers {
    /// The other arguments are the defaults.
    pub fn new(config: &Config, [count, heads]: [usize; 2], epsilon: f64) -> Result<Layers> {
        Ok(Layers {
            count: config.size_or("num_hidden_layers", count)?,
            heads: config.size_or("num_attention_heads", heads)?,
            activation: activation(config, "hidden_act", "gelu")?,
            epsilon: config.or("layer_norm_eps", epsilon)?,
        })
    }

    pub fn norm(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        w.at("LayerNorm").layer_norm(x, self.epsilon)
    }

    /// Ends each half of a layer: projects, adds the half's input, and normalises.
    pub fn output(&self, w: &Weights, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.norm(w, &(w.at("dense").linear(x)? + residual)?)
    }

    /// The second half of a layer.
    pub fn feed_forward(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        self.output(&w.at("output"), &(self.activation)(&w.at("intermediate.dense").linear(x)?)?, x)
    }
}

#[derive(Clone, Copy)]
pub enum Flavor {
    Bert,
    Roberta,
}

pub struct Bert {
    flavor: Flavor,
    layers: Layers,
    /// With one type of token, a tokenizer's second type has no row.
    has_types: bool,
}

impl Bert {
    pub fn new(config: &Config, flavor: Flavor) -> Result<Bert> {
        config.only("position_embedding_type", "absolute")?;
        config.only("is_decoder", false)?;
        config.only("is_causal", false)?;
        Ok(Bert {
            flavor,
            layers: Layers::new(config, [12, 12], 1e-12)?,
            has_types: config.size_or("type_vocab_size", 2)? > 1,
        })
    }

    fn base(&self, weights: &Weights) -> Weights {
        weights.base("bert").base("roberta")
    }

    fn embed(&self, w: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let types = if self.has_types { tokens.types.clone() } else { Tensor::scalar(0_i64) };
        let x = (w.at("word_embeddings").embedding(&tokens.ids)? + w.at("token_type_embeddings").embedding(&types)?)?;
        self.layers.norm(w, &(x + w.at("position_embeddings").embedding(&tokens.positions)?)?)
    }
}

impl Encoder for Bert {
    fn states(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let (layers, w, options) = (&self.layers, self.base(weights), tokens.attention()?);
        let mut x = self.embed(&w.at("embeddings"), tokens)?;
        for layer in 0..layers.count {
            let w = w.at("encoder.layer").at(layer);
            let attended =
                self_attention(&w.at("attention.self"), ["query", "key", "value"], &x, layers.heads, &options)?;
            x = layers.feed_forward(&w, &layers.output(&w.at("attention.output"), &attended, &x)?)?;
        }
        Ok(x)
    }

    fn classify(&self, w: &Weights, tokens: &Tokens, states: &Tensor) -> Result<Tensor> {
        let (pooler, classifier) = match self.flavor {
            Flavor::Bert => (self.base(w).at("pooler.dense"), w.at("classifier")),
            Flavor::Roberta => (w.at("classifier.dense"), w.at("classifier.out_proj")),
        };
        classifier.linear(&pooler.linear(&tokens.first_states(states)?)?.tanh()?)
    }
}
