//! DeBERTa-v2, and DeBERTa-v3, which is the same network: BERT's layers with disentangled attention.

use tegula_core::{DType, Result};
use tegula_runtime::Tensor;
use tegula_runtime::ops::{self, Window};

use super::Encoder;
use super::bert::Layers;
use super::disentangled::Disentangled;
use super::layers::{Activation, activation};
use crate::batch::Tokens;
use crate::files::{Config, Weights};

pub struct Deberta {
    layers: Layers,
    attention: Disentangled,
    has_positions: bool,
    type_count: u32,
    projects_embeddings: bool,
    normalizes_distances: bool,
    convolution: Option<Convolution>,
    pooler_activation: Activation,
}

/// Runs over the embeddings, beside the first layer.
struct Convolution {
    size: usize,
    groups: usize,
    activation: Activation,
}

impl Deberta {
    pub fn new(config: &Config) -> Result<Deberta> {
        let (width, size) = (config.size_or("hidden_size", 1536)?, config.or("conv_kernel_size", 0_i32)?);
        let norms = config.text("norm_rel_ebd", "none")?.to_lowercase();
        let convolution = |size| {
            let (groups, activation) = (config.size_or("conv_groups", 1)?, activation(config, "conv_act", "tanh")?);
            if size % 2 == 1 {
                Ok(Convolution { size, groups, activation })
            } else {
                Err(config.unsupported("conv_kernel_size"))
            }
        };
        Ok(Deberta {
            layers: Layers::new(config, [24, 24], 1e-7)?,
            attention: Disentangled::new(config)?,
            has_positions: config.or("position_biased_input", true)?,
            type_count: config.or("type_vocab_size", 0)?,
            projects_embeddings: config.size_or("embedding_size", width)? != width,
            normalizes_distances: norms.split('|').any(|norm| norm.trim() == "layer_norm"),
            convolution: (size > 0).then(|| convolution(size as usize)).transpose()?,
            pooler_activation: activation(config, "pooler_hidden_act", "gelu")?,
        })
    }

    fn embed(&self, w: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let mut x = w.at("word_embeddings").embedding(&tokens.ids)?;
        if self.has_positions {
            x = (x + w.at("position_embeddings").embedding(&tokens.positions)?)?;
        }
        if self.type_count > 0 {
            let types = if self.type_count > 1 { tokens.types.clone() } else { Tensor::scalar(0_i64) };
            x = (x + w.at("token_type_embeddings").embedding(&types)?)?;
        }
        self.layers.norm(w, &if self.projects_embeddings { w.at("embed_proj").linear(&x)? } else { x })
    }
}

impl Convolution {
    fn apply(&self, w: &Weights, x: &Tensor, tokens: &Tokens) -> Result<Tensor> {
        // A text must see zeros past its end, as it does when it is alone.
        let x = ops::where_(&tokens.bounds.cast(DType::Bool)?.unsqueeze(2)?, x, 0)?.transpose(1, 2)?;
        let window = Window::default().padding([self.size / 2]);
        (self.activation)(&ops::conv(&x, &w.float("weight")?, w.bias()?.as_ref(), &window, self.groups)?)?
            .transpose(1, 2)
    }
}

impl Encoder for Deberta {
    fn states(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let (layers, w) = (&self.layers, weights.base("deberta"));
        let (embedded, encoder) = (self.embed(&w.at("embeddings"), tokens)?, w.at("encoder"));
        let distances = self.attention.distances(tokens.ids.dim(1)?, || {
            let table = encoder.at("rel_embeddings").float("weight")?;
            if self.normalizes_distances { layers.norm(&encoder, &table) } else { Ok(table) }
        })?;
        let mut x = embedded.clone();
        for layer in 0..layers.count {
            let w = encoder.at("layer").at(layer);
            let attended =
                self.attention.attend(&w.at("attention.self"), &x, layers.heads, tokens, distances.as_ref())?;
            x = layers.feed_forward(&w, &layers.output(&w.at("attention.output"), &attended, &x)?)?;
            if let Some(convolution) = self.convolution.as_ref().filter(|_| layer == 0) {
                let mixed = convolution.apply(&encoder.at("conv.conv"), &embedded, tokens)?;
                x = layers.norm(&encoder.at("conv"), &(x + mixed)?)?;
            }
        }
        Ok(x)
    }

    fn classify(&self, w: &Weights, tokens: &Tokens, states: &Tensor) -> Result<Tensor> {
        w.at("classifier")
            .linear(&(self.pooler_activation)(&w.at("pooler.dense").linear(&tokens.first_states(states)?)?)?)
    }

    /// Each layer makes a bias for every two tokens of a row, so a row of several texts would waste most of it.
    fn packs(&self) -> bool {
        false
    }
}
