//! Sentence embeddings.

mod pipeline;
mod pooling;

pub use pooling::Pooling;
use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use self::pipeline::Pipeline;
use crate::network::{Network, Output};
use crate::sentence_transformers::{MODULES, Settings};
use crate::text_model::{Rows, TextModel};
use crate::{LoadOptions, Source};

/// Turns texts into vectors that lie close together if the texts mean much the same.
pub struct Embedder {
    model: TextModel,
    pipeline: Pipeline,
}

/// What [`Embedder::embed`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// `f32[texts, width]`.
    pub vectors: Tensor,
    /// The positions of the texts that were cut to [`Embedder::max_length`].
    pub truncated: Vec<usize>,
    /// How many tokens of each text the model read, special ones included.
    pub token_counts: Vec<usize>,
}

impl Embedder {
    /// Loads a text encoder, with the length, pooling and normalisation of its sentence-transformers files. An export
    /// that lacks them takes those of its original, but gives its own `sentence_embedding` if it has one. With none
    /// of these, it averages and does not normalise.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Embedder> {
        let folder = source.into().open()?.for_embedding()?;
        let config = folder.model_config()?;
        let has_modules = folder.find(MODULES)?.is_some();
        // A model that was trained from another names it too, but only an export shares its settings.
        let borrows = !has_modules && Network::is_exported(&folder, &config)?;
        let original = if borrows { folder.original(&config)? } else { None };
        let home = original.as_ref().unwrap_or(&folder);
        let settings = Settings::for_embedder(home)?;
        let config = settings.apply_to(config);
        let mut model = TextModel::load(&folder, &config, &settings, Output::TokenStates, options)?;
        if !has_modules && model.network().has(Output::Embedding) {
            model.set_output(Output::Embedding);
        }
        Ok(Embedder { pipeline: Pipeline::read(home, &config, &settings, &model)?, model })
    }

    /// The most tokens of a text that count, special ones included.
    pub fn max_length(&self) -> usize {
        self.model.max_length()
    }

    /// Changes [`Embedder::max_length`]. Fails past the positions that the model has.
    pub fn set_max_length(&mut self, tokens: usize) -> Result<()> {
        self.model.set_max_length(tokens)
    }

    /// Overrides the model's own pooling. [`Embedder::embed`] then fails for an export that gives only pooled vectors.
    pub fn set_pooling(&mut self, pooling: Pooling) {
        self.model.set_output(Output::TokenStates);
        self.pipeline.poolings = vec![pooling];
    }

    /// One vector for each text, in order. Texts of like length are computed together, and none affects another.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Embeddings> {
        self.embed_all(&texts.iter().map(|text| (text.as_ref(), None)).collect::<Vec<_>>())
    }

    fn embed_all(&self, texts: &[(&str, Option<&str>)]) -> Result<Embeddings> {
        // With no texts, an empty one shows how wide the vectors are.
        let shown = if texts.is_empty() { &[("", None)] } else { texts };
        let Rows { values, mut truncated, mut token_counts } =
            self.model.rows(shown, |output, mask| self.pipeline.finish(output, mask))?;
        truncated.truncate(texts.len());
        token_counts.truncate(texts.len());
        Ok(Embeddings { vectors: ops::narrow(&values, 0, 0, texts.len())?, truncated, token_counts })
    }
}
