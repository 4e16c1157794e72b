//! Whisper.

use tegula_core::{DType, Result};
use tegula_runtime::ops::{self, AttentionOptions, Window};
use tegula_runtime::{Tensor, TensorSpec, shape};

use super::encoder_decoder::{EPSILON, Keys, Layers};
use super::vocabulary::Vocabulary;
use super::{Cache, CacheShape, Decoder, SourceEncoder};
use crate::files::{Config, Weights};

pub struct Whisper {
    encoder: Layers,
    decoder: Layers,
    mel_bins: usize,
    /// Two frames of the spectrogram make each state.
    states: usize,
    context_length: usize,
    vocabulary: Vocabulary,
}

impl Whisper {
    pub fn new(config: &Config) -> Result<Whisper> {
        Ok(Whisper {
            encoder: Layers::new(config, "encoder", true)?,
            decoder: Layers::new(config, "decoder", true)?,
            mel_bins: config.size_or("num_mel_bins", 80)?,
            states: config.size_or("max_source_positions", 1500)?,
            context_length: config.size_or("max_target_positions", 448)?,
            vocabulary: Vocabulary::new(config, |w| [decoder(w).at("embed_tokens"), w.at("proj_out")], true)?,
        })
    }
}

fn decoder(weights: &Weights) -> Weights {
    weights.base("model").at("decoder")
}

impl SourceEncoder for Whisper {
    fn input(&self) -> TensorSpec {
        TensorSpec::new("input_features", DType::F32, shape![1, self.mel_bins, 2 * self.states])
    }

    fn encode(&self, weights: &Weights, spectrogram: &Tensor) -> Result<Tensor> {
        let (w, window) = (weights.base("model").at("encoder"), Window::default().padding([1]));
        let x = ops::gelu(&w.at("conv1").conv(spectrogram, &window)?)?;
        let x = ops::gelu(&w.at("conv2").conv(&x, &window.stride([2]))?)?;
        let x = (x.transpose(1, 2)? + w.at("embed_positions").float("weight")?)?;
        w.at("layer_norm").layer_norm(&self.encoder.encode(&w, x, &AttentionOptions::default())?, EPSILON)
    }

    fn keys_and_values(&self, weights: &Weights, layer: usize, states: &Tensor) -> Result<[Tensor; 2]> {
        self.decoder.keys_and_values(&decoder(weights), layer, states)
    }
}

impl Decoder for Whisper {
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
        let w = decoder(weights);
        let x = (self.vocabulary.embed(weights, tokens)? + w.at("embed_positions").embedding(&cache.positions)?)?;
        self.decoder.decode(&w, x, Keys::Cached(cache))
    }

    fn logits(&self, weights: &Weights, states: &Tensor) -> Result<Tensor> {
        self.vocabulary.logits(weights, &decoder(weights).at("layer_norm").layer_norm(states, EPSILON)?)
    }
}
