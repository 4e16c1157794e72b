//! The decoder that Llama made usual: RMS norms, rotary attention and gated feed-forward networks. The architectures
//! that descend from it differ only in these settings.

use serde_json::Value;
use tegula_core::Result;
use tegula_runtime::Tensor;

use super::attention::SelfAttention;
use super::feed_forward::FeedForward;
use super::layers::RmsNorm;
use super::mixture::Mixture;
use super::rotary::Rotary;
use super::vocabulary::Vocabulary;
use super::window::{Window, Windows};
use super::{Cache, CacheShape, Decoder, Steadiness};
use crate::files::{Config, Weights};

pub struct Transformer {
    pub layers: usize,
    pub norm: RmsNorm,
    /// Whether the outputs of attention and of the feed-forward network are normalised too, as their inputs are.
    pub normalizes_outputs: bool,
    pub attention: SelfAttention,
    pub windows: Windows,
    pub rotary: Rotary,
    /// For the sliding-window layers, if they have their own.
    pub sliding_rotary: Option<Rotary>,
    /// See [`Steadiness::rereads`].
    pub rereads: bool,
    pub feed_forward: FeedForward,
    pub mixture: Option<Mixture>,
    pub vocabulary: Vocabulary,
}

/// The settings, with an architecture's `defaults` for the keys that they lack. A key that is null stays so.
pub fn with_defaults(config: &Config, defaults: Value) -> Config {
    let mut config = config.clone();
    for (key, value) in defaults.as_object().into_iter().flatten() {
        if !config.has(key) && !config.is_null(key) {
            config.set(key, value.clone());
        }
    }
    config
}

impl Transformer {
    /// The plain form, without biases, from the keys that the whole family has.
    pub fn new(config: &Config, windows: Windows) -> Result<Transformer> {
        let attention = SelfAttention::new(config)?;
        let rotary = Rotary::new(config, &Rotary::parameters(config)?, attention.head_width)?;
        Transformer::with(config, attention, windows, rotary)
    }

    pub fn with(config: &Config, attention: SelfAttention, windows: Windows, rotary: Rotary) -> Result<Transformer> {
        Ok(Transformer {
            layers: config.size("num_hidden_layers")?,
            norm: RmsNorm { epsilon: config.or("rms_norm_eps", 1e-6)?, is_offset: false },
            normalizes_outputs: false,
            attention,
            windows,
            rotary,
            sliding_rotary: None,
            rereads: false,
            feed_forward: FeedForward::new(config)?,
            mixture: None,
            vocabulary: Vocabulary::new(config, tables, false)?,
        })
    }

    /// Adds the result of `block` to `x`, with the norms of these names before it and, if there is one, after it.
    fn residual(
        &self,
        w: &Weights,
        (before, after): (&str, Option<&str>),
        x: &Tensor,
        block: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let change = block(&self.norm.apply(&w.at(before), x)?)?;
        after.map_or(Ok(change.clone()), |after| self.norm.apply(&w.at(after), &change))? + x
    }

    fn rotaries(&self) -> impl Iterator<Item = &Rotary> {
        [&self.rotary].into_iter().chain(&self.sliding_rotary)
    }
}

/// The network below the output layer. A model that also sees images has it in `language_model.model` or, if it was
/// saved in the newer layout, in `model.language_model`.
fn body(weights: &Weights) -> Weights {
    weights.base("language_model").base("model").base("language_model")
}

fn tables(weights: &Weights) -> [Weights; 2] {
    [body(weights).at("embed_tokens"), weights.base("language_model").at("lm_head")]
}

impl Decoder for Transformer {
    fn cache_shape(&self) -> CacheShape {
        CacheShape { layers: self.layers, heads: self.attention.key_heads, head_width: self.attention.head_width }
    }

    fn context_length(&self) -> usize {
        self.rotary.context_length
    }

    fn steadiness(&self) -> Steadiness {
        let length = self.rotaries().map(|rotary| rotary.steady_length).fold(self.windows.steady_length(), usize::min);
        Steadiness { length, rereads: self.rereads }
    }

    fn states(&self, weights: &Weights, tokens: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let rotate = |rotary: &Rotary| rotary.at(&cache.positions, &cache.lengths);
        let (rotation, sliding_rotation) =
            (rotate(&self.rotary)?, self.sliding_rotary.as_ref().map(rotate).transpose()?);
        let [around_attention, around_feed_forward] = match self.normalizes_outputs {
            false => [("input_layernorm", None), ("post_attention_layernorm", None)],
            true => [
                ("input_layernorm", Some("post_attention_layernorm")),
                ("pre_feedforward_layernorm", Some("post_feedforward_layernorm")),
            ],
        };
        let mut x = self.vocabulary.embed(weights, tokens)?;
        for layer in 0..self.layers {
            let (w, window) = (body(weights).at("layers").at(layer), self.windows.at(layer));
            let rotation = match (&sliding_rotation, window) {
                (Some(rotation), Window::Sliding(_)) => rotation,
                _ => &rotation,
            };
            x = self.residual(&w, around_attention, &x, |x| {
                self.attention
                    .apply(&w.at("self_attn"), x, rotation, |new, scoring| cache.attend(layer, new, scoring, window))
            })?;
            x = self.residual(&w, around_feed_forward, &x, |x| match &self.mixture {
                Some(mixture) if mixture.is_in(layer) => mixture.apply(&w.at("mlp"), x, self.feed_forward.activation),
                _ => self.feed_forward.apply(&w.at("mlp"), x),
            })?;
        }
        Ok(x)
    }

    fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        self.vocabulary.logits(weights, &self.norm.apply(&body(weights).at("norm"), states)?)
    }
}
