//! Sentence embeddings.

mod pipeline;
mod pooling;

pub use pooling::Pooling;
use tegula_core::{Result, ensure};
use tegula_runtime::Tensor;

use self::pipeline::Pipeline;
use crate::batch::{self, Tokens};
use crate::files::Tokenizer;
use crate::network::{Network, Output, default_length, position_limit};
use crate::{LoadOptions, Source};

/// Turns texts into vectors that lie close together if the texts mean much the same.
pub struct Embedder {
    tokenizer: Tokenizer,
    network: Network,
    pipeline: Pipeline,
    padding: u32,
    max_length: usize,
    position_limit: Option<usize>,
}

/// What [`Embedder::embed`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embeddings {
    /// `f32[texts, width]`.
    pub vectors: Tensor,
    /// The positions of the texts that were cut to [`Embedder::max_length`].
    pub truncated: Vec<usize>,
}

impl Embedder {
    /// Loads a text encoder, with the length, pooling and normalisation of its sentence-transformers files. An export
    /// on the hub that lacks them takes those of its original. With none, it averages and does not normalise.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Embedder> {
        let folder = source.into().open()?.for_embedding()?;
        let config = folder.model_config()?;
        let mut pipeline = Pipeline::read(&folder)?;
        let network = Network::for_text(&folder, &config, Output::TokenStates, options)?;
        // A model that was trained from another names it too, but only an export shares its settings.
        if matches!(network, Network::Onnx { .. })
            && folder.find(pipeline::MODULES)?.is_none()
            && let Some(original) = folder.original(&config)?
        {
            pipeline = Pipeline::read(&original)?;
        }
        let tokenizer = Tokenizer::load(&folder)?;
        let position_limit = position_limit(&config)?;
        let max_length = pipeline.max_length.map_or_else(|| default_length(&config, &tokenizer), Ok)?;
        let padding = tokenizer.special_id("pad_token").unwrap_or(0);
        let mut embedder = Embedder { tokenizer, network, pipeline, padding, max_length, position_limit };
        embedder.set_max_length(max_length.min(position_limit.unwrap_or(usize::MAX)))?;
        Ok(embedder)
    }

    /// The most tokens of a text that count, special ones included.
    pub fn max_length(&self) -> usize {
        self.max_length
    }

    /// Changes [`Embedder::max_length`]. Fails past the positions that the model has.
    pub fn set_max_length(&mut self, tokens: usize) -> Result<()> {
        let limit = self.position_limit.unwrap_or(usize::MAX);
        ensure!(tokens <= limit, InvalidArgument, "the model takes at most {limit} tokens, not {tokens}");
        self.tokenizer.truncate(tokens, false)?;
        self.max_length = tokens;
        Ok(())
    }

    /// Overrides the model's own pooling.
    pub fn set_pooling(&mut self, pooling: Pooling) {
        self.pipeline.pooling = pooling;
    }

    /// One vector for each text, in order. Texts of like length are computed together.
    pub fn embed(&self, texts: &[impl AsRef<str>]) -> Result<Embeddings> {
        self.embed_all(&texts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    fn embed_all(&self, texts: &[&str]) -> Result<Embeddings> {
        // With no texts, an empty one shows how wide the vectors are.
        let encode = |text: &&str| self.tokenizer.encode(&self.pipeline.prepare(text), true);
        let sequences = if texts.is_empty() { &[""] } else { texts }.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let run = |tokens: &Tokens| self.pipeline.finish(&self.network.run(&tokens.named())?, &tokens.mask);
        let rows = batch::rows_for(&sequences, self.padding, run)?;
        Ok(Embeddings {
            vectors: Tensor::from_slice(&rows[..texts.len()].concat(), [texts.len(), rows[0].len()])?,
            truncated: (0..texts.len()).filter(|&index| batch::was_truncated(&sequences[index])).collect(),
        })
    }
}
