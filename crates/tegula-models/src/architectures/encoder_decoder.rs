//! The layers that BART and Whisper share, and what they share with T5.

use tegula_core::Result;
use tegula_runtime::Tensor;
use tegula_runtime::ops::{self, AttentionOptions};

use super::layers::{Activation, activation, merge_heads, self_attention, split_heads};
use super::window::Window;
use super::{Cache, CacheShape, Scoring};
use crate::files::{Config, Weights};

pub const EPSILON: f64 = 1e-5;
const PROJECTIONS: [&str; 3] = ["q_proj", "k_proj", "v_proj"];

/// The layers of the encoder, or those of the decoder.
pub struct Layers {
    pub shape: CacheShape,
    activation: Activation,
    /// Whether a block's input is normalised, and not the sum of its input and its result.
    normalizes_first: bool,
}

/// Where a decoder finds its keys and values.
pub enum Keys<'a> {
    Cached(&'a mut Cache),
    /// Whole texts are read at once, each as long as its source.
    Fresh {
        source: &'a Tensor,
        texts: &'a AttentionOptions,
    },
}

impl Layers {
    /// `side` is `encoder` or `decoder`.
    pub fn new(config: &Config, side: &str, normalizes_first: bool) -> Result<Layers> {
        let heads = config.size(&format!("{side}_attention_heads"))?;
        let (layers, head_width) = (config.size(&format!("{side}_layers"))?, config.size("d_model")? / heads);
        let activation = activation(config, "activation_function", "gelu")?;
        Ok(Layers { shape: CacheShape { layers, heads, head_width }, activation, normalizes_first })
    }

    pub fn encode(&self, w: &Weights, mut x: Tensor, texts: &AttentionOptions) -> Result<Tensor> {
        for layer in 0..self.shape.layers {
            let w = w.at("layers").at(layer);
            x =
                self.attention(&w, "self_attn", &x, |w, x| self_attention(w, PROJECTIONS, x, self.shape.heads, texts))?;
            x = self.feed_forward(&w, &x)?;
        }
        Ok(x)
    }

    pub fn decode(&self, weights: &Weights, mut x: Tensor, mut keys: Keys) -> Result<Tensor> {
        let (heads, scoring) = (self.shape.heads, Scoring::scaled((self.shape.head_width as f64).powf(-0.5)));
        for layer in 0..self.shape.layers {
            let w = weights.at("layers").at(layer);
            x = self.attention(&w, "self_attn", &x, |w, x| match &mut keys {
                Keys::Cached(cache) => cache.attend(layer, project(w, PROJECTIONS, x, heads)?, &scoring, Window::Full),
                Keys::Fresh { texts, .. } => self_attention(w, PROJECTIONS, x, heads, &texts.clone().causal(0)),
            })?;
            x = self.attention(&w, "encoder_attn", &x, |w, x| {
                let [query] = project(w, ["q_proj"], x, heads)?;
                match &keys {
                    Keys::Cached(cache) => cache.attend_to_source(layer, &query, &scoring),
                    Keys::Fresh { source, texts } => {
                        let [key, value] = self.keys_and_values(weights, layer, source)?;
                        merge_heads(&ops::attention(&query, &key, &value, texts)?)
                    }
                }
            })?;
            x = self.feed_forward(&w, &x)?;
        }
        Ok(x)
    }

    pub fn keys_and_values(&self, w: &Weights, layer: usize, source: &Tensor) -> Result<[Tensor; 2]> {
        project(&w.at("layers").at(layer).at("encoder_attn"), ["k_proj", "v_proj"], source, self.shape.heads)
    }

    fn attention(
        &self,
        w: &Weights,
        name: &str,
        x: &Tensor,
        attend: impl FnOnce(&Weights, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let own = w.at(name);
        self.residual(&w.at(format_args!("{name}_layer_norm")), x, |x| own.at("out_proj").linear(&attend(&own, x)?))
    }

    fn feed_forward(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        self.residual(&w.at("final_layer_norm"), x, |x| {
            w.at("fc2").linear(&(self.activation)(&w.at("fc1").linear(x)?)?)
        })
    }

    fn residual(&self, norm: &Weights, x: &Tensor, block: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        match self.normalizes_first {
            true => block(&norm.layer_norm(x, EPSILON)?)? + x,
            false => norm.layer_norm(&(block(x)? + x)?, EPSILON),
        }
    }
}

/// The results of some linear layers, from one product, each as `[batch, heads, length, head width]`.
pub fn project<const N: usize>(w: &Weights, names: [&str; N], x: &Tensor, heads: usize) -> Result<[Tensor; N]> {
    let parts = ops::chunk(&split_heads(&w.joined_linears(&names, x)?, N * heads)?, 1, N)?;
    Ok(std::array::from_fn(|index| parts[index].clone()))
}

/// The embeddings of the `encoder` or the `decoder`. A file has a table that they share under any of its names.
pub fn token_table(model: &Weights, side: &str) -> Weights {
    let names = [&format!("{side}.embed_tokens"), "shared", "decoder.embed_tokens", "encoder.embed_tokens"];
    names.into_iter().map(|name| model.at(name)).find(Weights::exists).unwrap_or_else(|| model.at("shared"))
}
