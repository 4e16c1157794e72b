//! A decoder's two tables of tokens: the embeddings and the output layer.

use tegula_core::Result;
use tegula_runtime::Tensor;

use crate::files::{Config, Weights};

/// Finds the embeddings and the output layer among a model's weights.
type Tables = fn(&Weights) -> [Weights; 2];

pub struct Vocabulary {
    find: Tables,
    tied: bool,
    /// What the embeddings are multiplied by.
    pub scale: Option<f64>,
    /// The bound that the logits approach, along a hyperbolic tangent.
    pub soft_cap: Option<f64>,
}

impl Vocabulary {
    pub fn new(config: &Config, find: Tables, usually_tied: bool) -> Result<Vocabulary> {
        Ok(Vocabulary { find, tied: config.or("tie_word_embeddings", usually_tied)?, scale: None, soft_cap: None })
    }

    /// Tied tables may be stored under either name. If both are there, each keeps its own.
    fn tables(&self, weights: &Weights) -> [Weights; 2] {
        let [input, output] = (self.find)(weights);
        match (self.tied, input.exists(), output.exists()) {
            (true, _, false) => [input.clone(), input],
            (true, false, true) => [output.clone(), output],
            _ => [input, output],
        }
    }

    pub fn embed(&self, weights: &Weights, tokens: &Tensor) -> Result<Tensor> {
        let embeddings = self.tables(weights)[0].embedding(tokens)?;
        self.scale.map_or(Ok(embeddings.clone()), |scale| embeddings * scale)
    }

    /// The output layer is the most sensitive to rounding, so it keeps 8 bits.
    pub fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        let logits = self.tables(weights)[1].precise().biased(false).linear(states)?;
        self.soft_cap.map_or(Ok(logits.clone()), |cap| (logits / cap)?.tanh()? * cap)
    }
}
