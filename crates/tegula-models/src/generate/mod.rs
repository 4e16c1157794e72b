//! Text generation.

mod chat;
mod generation;
mod language_model;
mod sampler;
mod text_stream;

pub use generation::{Finish, Generation};
pub use sampler::GenerateOptions;
use tegula_core::{Result, bail, ensure};
use tegula_runtime::Tensor;

use self::chat::ChatTemplate;
use self::language_model::LanguageModel;
use self::sampler::Sampling;
use crate::files::{Config, Tokenizer};
use crate::{LoadOptions, Source};

const SETTINGS: &str = "generation_config.json";

/// A language model that continues a text or answers a chat. Any number of threads may generate from it at once.
pub struct Generator {
    model: LanguageModel,
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    sampling: Sampling,
    stop_tokens: Vec<u32>,
}

impl Generator {
    /// Loads a model, with the stop tokens and the sampling of its `generation_config.json`.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Generator> {
        let folder = source.into().open()?;
        let config = folder.model_config()?;
        let decoder = crate::architectures::decoder(&config)?;
        // Older models keep these settings among the others.
        let settings = folder.config(if folder.find(SETTINGS)?.is_some() { SETTINGS } else { "config.json" })?;
        let sampling = Sampling::read(&settings)?;
        let tokenizer = Tokenizer::load(&folder)?;
        let template = ChatTemplate::load(&folder, &tokenizer)?;
        let mut stop_tokens = end_tokens(if settings.has("eos_token_id") { &settings } else { &config })?;
        stop_tokens.extend(tokenizer.special_id("eos_token"));
        let model = LanguageModel::load(&folder, &*decoder, options)?;
        Ok(Generator { model, tokenizer, template, sampling, stop_tokens })
    }

    /// The most tokens that a prompt and its continuation may have together.
    pub fn context_length(&self) -> usize {
        self.model.context_length
    }

    /// Whether the model has a chat template, without which [`Generator::chat`] fails.
    pub fn can_chat(&self) -> bool {
        self.template.is_some()
    }

    /// Answers a conversation of `(role, content)` messages. The usual roles are `system`, `user` and `assistant`.
    pub fn chat(&self, messages: &[(&str, &str)], options: &GenerateOptions) -> Result<Generation<'_>> {
        let Some(template) = &self.template else { bail!(Unsupported, "the model has no chat template") };
        let prompt = self.tokenizer.encode(&template.render(messages)?, false)?;
        Generation::new(self, prompt.get_ids().to_vec(), false, options)
    }

    /// Continues a text as it stands.
    pub fn complete(&self, text: &str, options: &GenerateOptions) -> Result<Generation<'_>> {
        Generation::new(self, self.tokenize(text)?, true, options)
    }

    /// The tokens of a text, as [`Generator::complete`] gives them to the model.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, true)?.get_ids().to_vec())
    }

    /// `f32[tokens, vocabulary]`: the logits of what follows each token, from which a text can be scored.
    pub fn logits(&self, tokens: &[u32]) -> Result<Tensor> {
        let (count, limit) = (tokens.len(), self.context_length());
        ensure!((1..=limit).contains(&count), InvalidArgument, "the model takes 1 to {limit} tokens, not {count}");
        self.model.start().advance(tokens, count)
    }
}

fn end_tokens(config: &Config) -> Result<Vec<u32>> {
    match config.raw("eos_token_id").is_array() {
        true => config.need("eos_token_id"),
        false => Ok(config.get("eos_token_id")?.into_iter().collect()),
    }
}
