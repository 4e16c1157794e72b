//! A decoder's two tables of tokens: the embeddings and the output layer.

use tegula_core::Result;
use tegula_runtime::Tensor;

use crate::files::{Config, Weights};

pub struct Vocabulary {
    /// The name of the network below the head, and that of the embeddings in it.
    embeddings: (&'static str, &'static str),
    tied: bool,
}

impl Vocabulary {
    pub fn new(config: &Config, embeddings: (&'static str, &'static str), usually_tied: bool) -> Result<Vocabulary> {
        Ok(Vocabulary { embeddings, tied: config.or("tie_word_embeddings", usually_tied)? })
    }

    /// Tied tables may be stored under either name. If both are there, each keeps its own.
    fn tables(&self, weights: &Weights) -> [Weights; 2] {
        let (input, output) = (weights.base(self.embeddings.0).at(self.embeddings.1), weights.at("lm_head"));
        match (self.tied, input.exists(), output.exists()) {
            (true, _, false) => [input.clone(), input],
            (true, false, true) => [output.clone(), output],
            _ => [input, output],
        }
    }

    pub fn embed(&self, weights: &Weights, tokens: &Tensor) -> Result<Tensor> {
        self.tables(weights)[0].embedding(tokens)
    }

    /// The output layer is the most sensitive to rounding, so it keeps 8 bits.
    pub fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        self.tables(weights)[1].precise().biased(false).linear(states)
    }
}
