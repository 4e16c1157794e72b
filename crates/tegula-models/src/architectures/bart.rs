//! BART.

use tegula_core::{DType, Result};
use tegula_runtime::ops::{self, AttentionOptions};
use tegula_runtime::{Tensor, TensorSpec, shape};

use super::encoder_decoder::{EPSILON, Keys, Layers, token_table};
use super::vocabulary::Vocabulary;
use super::{Cache, CacheShape, Decoder, Encoder, SourceEncoder};
use crate::batch::Tokens;
use crate::files::{Config, Weights};

/// The row of the first position in its table.
const FIRST_POSITION: i64 = 2;

pub struct Bart {
    encoder: Layers,
    decoder: Layers,
    context_length: usize,
    embedding_scale: Option<f64>,
    vocabulary: Vocabulary,
    decoder_start: u32,
}

impl Bart {
    pub fn new(config: &Config) -> Result<Bart> {
        config.only("is_encoder_decoder", true)?;
        let width = config.size("d_model")? as f64;
        Ok(Bart {
            encoder: Layers::new(config, "encoder", false)?,
            decoder: Layers::new(config, "decoder", false)?,
            context_length: config.size_or("max_position_embeddings", 1024)?,
            embedding_scale: config.or("scale_embedding", false)?.then(|| width.sqrt()),
            decoder_start: config.or("decoder_start_token_id", 2)?,
            vocabulary: Vocabulary::new(config, |w| [token_table(&w.base("model"), "decoder"), w.at("lm_head")], true)?,
        })
    }

    /// The weights of the `encoder` or the `decoder`, and the input of its layers.
    fn embed(&self, weights: &Weights, side: &str, tokens: &Tensor, positions: &Tensor) -> Result<(Weights, Tensor)> {
        let (w, x) = (weights.base("model").at(side), token_table(&weights.base("model"), side).embedding(tokens)?);
        let x = self.embedding_scale.map_or(Ok(x.clone()), |scale| x * scale)?;
        let x = (x + w.at("embed_positions").embedding(&(positions + FIRST_POSITION)?)?)?;
        Ok((w.clone(), w.at("layernorm_embedding").layer_norm(&x, EPSILON)?))
    }
}

/// To classify a text, both halves read it: the decoder one token behind.
impl Encoder for Bart {
    fn states(&self, weights: &Weights, tokens: &Tokens) -> Result<Tensor> {
        let (Tokens { ids, positions, .. }, texts) = (tokens, &tokens.attention()?);
        let (w, x) = self.embed(weights, "encoder", ids, positions)?;
        let source = &self.encoder.encode(&w, x, texts)?;
        let behind = ops::where_(&ops::eq(positions, 0)?, i64::from(self.decoder_start), &ops::roll(ids, 1, 1)?)?;
        let (w, x) = self.embed(weights, "decoder", &behind, positions)?;
        self.decoder.decode(&w, x, Keys::Fresh { source, texts })
    }

    fn classify(&self, weights: &Weights, tokens: &Tokens, states: &Tensor) -> Result<Tensor> {
        let head = weights.at("classification_head");
        head.at("out_proj").linear(&head.at("dense").linear(&tokens.last_states(states)?)?.tanh()?)
    }
}

impl SourceEncoder for Bart {
    fn input(&self) -> TensorSpec {
        TensorSpec::new("input_ids", DType::I64, shape![1, "length"])
    }

    fn encode(&self, weights: &Weights, tokens: &Tensor) -> Result<Tensor> {
        let (w, x) = self.embed(weights, "encoder", tokens, &ops::arange(0, tokens.dim(1)?, 1, DType::I64)?)?;
        self.encoder.encode(&w, x, &AttentionOptions::default())
    }

    fn keys_and_values(&self, weights: &Weights, layer: usize, states: &Tensor) -> Result<[Tensor; 2]> {
        self.decoder.keys_and_values(&weights.base("model").at("decoder"), layer, states)
    }
}

impl Decoder for Bart {
    fn cache_shape(&self) -> CacheShape {
        self.decoder.shape
    }

    fn context_length(&self) -> usize {
        self.context_length
    }

    fn encoder(&self) -> Option<&dyn SourceEncoder> {
        Some(self)
    }

    fn states(&self, weights: &Weights, tokens: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let (w, x) = self.embed(weights, "decoder", tokens, &cache.positions)?;
        self.decoder.decode(&w, x, Keys::Cached(cache))
    }

    fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        let logits = self.vocabulary.logits(weights, states)?;
        if weights.has("final_logits_bias") { logits + weights.float("final_logits_bias")? } else { Ok(logits) }
    }
}
