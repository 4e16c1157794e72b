//! A speech model on the engine: from a spectrogram to the logits of its text.

use std::sync::Arc;

use tegula_core::Result;
use tegula_runtime::Tensor;

use super::engine::{Context, Engine};
use super::language_model::LanguageModel;
use crate::files::{Config, Folder};
use crate::{LoadOptions, architectures};

pub struct Speech(Engine);

/// A window of sound, whose keys and values stay in the cache for as long as this lives.
#[derive(Clone)]
pub struct Encoded<'a>(Arc<Context<'a>>);

impl Speech {
    pub fn load(folder: &Folder, config: &Config, options: &LoadOptions) -> Result<Speech> {
        let model = LanguageModel::load(folder, &*architectures::transcriber(config)?, options)?;
        Engine::new(model, options.cache_size).map(Speech)
    }

    /// The most tokens in a context.
    pub fn context_length(&self) -> usize {
        self.0.context_length()
    }

    /// Takes `f32[1, mel bins, frames]`.
    pub fn encode(&self, spectrogram: &Tensor) -> Result<Encoded<'_>> {
        let mut context = self.0.start();
        context.read_source(spectrogram)?;
        Ok(Encoded(Arc::new(context)))
    }

    /// A context that has heard the sound, and has read no tokens.
    pub fn start<'a>(&self, sound: &Encoded<'a>) -> Context<'a> {
        sound.0.fork()
    }
}
