//! T5, and T5 1.1 and Flan-T5, whose feed-forward networks are gated.

use tegula_core::{DType, Result};
use tegula_runtime::ops::AttentionOptions;
use tegula_runtime::{Tensor, TensorSpec, shape};

use super::encoder_decoder::{project, token_table};
use super::layers::{Activation, activation, self_attention};
use super::relative_bias::Buckets;
use super::vocabulary::Vocabulary;
use super::window::Window;
use super::{Cache, CacheShape, Decoder, Scoring, SourceEncoder};
use crate::files::{Config, Weights};

/// Relative positions set no limit, but the encoder's bias takes memory for each pair of tokens.
const CONTEXT_LENGTH: usize = 8192;
/// All layers share the first one's.
const BIAS: &str = "block.0.layer.0.SelfAttention.relative_attention_bias";
const PROJECTIONS: [&str; 3] = ["q", "k", "v"];

pub struct T5 {
    encoder_layers: usize,
    shape: CacheShape,
    epsilon: f64,
    activation: Activation,
    is_gated: bool,
    buckets: Buckets,
    output_scale: Option<f64>,
    vocabulary: Vocabulary,
}

impl T5 {
    pub fn new(config: &Config) -> Result<T5> {
        let (encoder_layers, kind) = (config.size_or("num_layers", 6)?, config.text("feed_forward_proj", "relu")?);
        let function = if kind == "gated-gelu" { "gelu_new" } else { kind.trim_start_matches("gated-") };
        let is_scaled = config.or("scale_decoder_outputs", config.or("tie_word_embeddings", true)?)?;
        let width = config.size_or("d_model", 512)? as f64;
        Ok(T5 {
            encoder_layers,
            shape: CacheShape {
                layers: config.size_or("num_decoder_layers", encoder_layers)?,
                heads: config.size_or("num_heads", 8)?,
                head_width: config.size_or("d_kv", 64)?,
            },
            epsilon: config.or("layer_norm_epsilon", 1e-6)?,
            activation: activation(config, "dense_act_fn", function)?,
            is_gated: config.or("is_gated_act", kind.starts_with("gated-"))?,
            buckets: Buckets {
                count: config.size_or("relative_attention_num_buckets", 32)?,
                max_distance: config.size_or("relative_attention_max_distance", 128)?,
                longest: CONTEXT_LENGTH,
            },
            output_scale: is_scaled.then(|| width.powf(-0.5)),
            vocabulary: Vocabulary::new(config, |w| [token_table(w, "decoder"), w.at("lm_head")], true)?,
        })
    }

    fn residual(
        &self,
        w: &Weights,
        name: &str,
        x: &Tensor,
        block: impl FnOnce(&Weights, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        block(&w.at(name), &w.at("layer_norm").rms_norm(x, self.epsilon)?)? + x
    }

    fn feed_forward(&self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        self.residual(w, "DenseReluDense", x, |w, x| {
            let expanded = match self.is_gated {
                true => w.twin_linears(["wi_0", "wi_1"], x).and_then(|[gate, up]| (self.activation)(&gate)? * up),
                false => (self.activation)(&w.at("wi").linear(x)?),
            };
            w.at("wo").linear(&expanded?)
        })
    }
}

fn sublayer(stack: &Weights, layer: usize, index: usize) -> Weights {
    stack.at("block").at(layer).at("layer").at(index)
}

impl SourceEncoder for T5 {
    fn input(&self) -> TensorSpec {
        TensorSpec::new("input_ids", DType::I64, shape![1, "length"])
    }

    fn encode(&self, weights: &Weights, tokens: &Tensor) -> Result<Tensor> {
        let w = weights.at("encoder");
        let options =
            AttentionOptions::default().scale(1.0).mask(&self.buckets.both_ways(&w.at(BIAS), tokens.dim(1)?)?);
        let mut x = token_table(weights, "encoder").embedding(tokens)?;
        for layer in 0..self.encoder_layers {
            x = self.residual(&sublayer(&w, layer, 0), "SelfAttention", &x, |w, x| {
                w.at("o").linear(&self_attention(w, PROJECTIONS, x, self.shape.heads, &options)?)
            })?;
            x = self.feed_forward(&sublayer(&w, layer, 1), &x)?;
        }
        w.at("final_layer_norm").rms_norm(&x, self.epsilon)
    }

    fn keys_and_values(&self, weights: &Weights, layer: usize, states: &Tensor) -> Result<[Tensor; 2]> {
        project(&sublayer(&weights.at("decoder"), layer, 1).at("EncDecAttention"), ["k", "v"], states, self.shape.heads)
    }
}

impl Decoder for T5 {
    fn cache_shape(&self) -> CacheShape {
        self.shape
    }

    fn context_length(&self) -> usize {
        CONTEXT_LENGTH
    }

    fn encoder(&self) -> Option<&dyn SourceEncoder> {
        Some(self)
    }

    fn states(&self, weights: &Weights, tokens: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let (w, heads, plain) = (weights.at("decoder"), self.shape.heads, Scoring::scaled(1.0));
        let biased = Scoring { bias: Some(self.buckets.backward(&w.at(BIAS))?), ..plain.clone() };
        let mut x = self.vocabulary.embed(weights, tokens)?;
        for layer in 0..self.shape.layers {
            x = self.residual(&sublayer(&w, layer, 0), "SelfAttention", &x, |w, x| {
                w.at("o").linear(&cache.attend(layer, project(w, PROJECTIONS, x, heads)?, &biased, Window::Full)?)
            })?;
            x = self.residual(&sublayer(&w, layer, 1), "EncDecAttention", &x, |w, x| {
                let [query] = project(w, ["q"], x, heads)?;
                w.at("o").linear(&cache.attend_to_source(layer, &query, &plain)?)
            })?;
            x = self.feed_forward(&sublayer(&w, layer, 2), &x)?;
        }
        Ok(x)
    }

    fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        let states = weights.at("decoder.final_layer_norm").rms_norm(states, self.epsilon)?;
        self.vocabulary.logits(weights, &self.output_scale.map_or(Ok(states.clone()), |scale| states * scale)?)
    }
}
