//! Text generation.

mod chat;
mod chooser;
mod engine;
mod generation;
mod grammar;
mod language_model;
mod logits;
mod logprobs;
mod options;
mod processors;
mod sampler;
mod settings;
mod spelling;
mod stop_strings;
mod text_stream;
mod tools;
mod transcript;

pub use chat::{Conversation, Message};
pub use engine::{EngineUsage, Stopper};
pub use generation::{Finish, Generation};
pub use logprobs::{Logprob, TokenLogprobs};
pub use options::GenerateOptions;
use tegula_core::{Result, ensure};
use tegula_runtime::Tensor;
pub use tools::{ToolCall, ToolChoice};

use self::chat::ChatTemplates;
use self::engine::Engine;
use self::grammar::Grammars;
use self::language_model::LanguageModel;
use self::settings::Settings;
use self::tools::Tools;
use crate::files::Tokenizer;
use crate::{LoadOptions, Source};

/// A language model that continues a text or answers a chat. Any number of threads may generate from it at once,
/// and their tokens are then batched together.
pub struct Generator {
    engine: Engine,
    tokenizer: Tokenizer,
    templates: ChatTemplates,
    settings: Settings,
    grammars: Grammars,
}

impl Generator {
    /// Loads a model, with the settings in its `generation_config.json`.
    pub fn load(source: impl Into<Source>, options: &LoadOptions) -> Result<Generator> {
        let folder = source.into().open()?.for_generating()?;
        let config = folder.model_config()?;
        let decoder = crate::architectures::decoder(&config)?;
        let settings = Settings::load(&folder, &config)?;
        let tokenizer = Tokenizer::load(&folder)?;
        let templates = ChatTemplates::load(&folder, &tokenizer)?;
        let engine = Engine::new(LanguageModel::load(&folder, &*decoder, options)?, options.cache_size)?;
        Ok(Generator { engine, tokenizer, templates, settings, grammars: Grammars::default() })
    }

    /// The most tokens that a prompt and its continuation may have together.
    pub fn context_length(&self) -> usize {
        self.engine.context_length()
    }

    /// The texts that are running and waiting, the state of the cache, and the tokens so far.
    pub fn usage(&self) -> EngineUsage {
        self.engine.usage()
    }

    /// Whether the model has a chat template, without which [`Generator::chat`] fails.
    pub fn can_chat(&self) -> bool {
        !self.templates.is_empty()
    }

    /// Answers a conversation of `(role, content)` messages. The usual roles are `system`, `user` and `assistant`.
    pub fn chat(&self, messages: &[(&str, &str)], options: &GenerateOptions) -> Result<Generation<'_>> {
        let messages = messages.iter().map(|&(role, content)| Message::new(role, content));
        self.reply(&Conversation::new(messages), options)
    }

    /// Answers a conversation that may also have tools, calls to them and their results, or anything else that the
    /// model's chat template reads.
    pub fn reply(&self, conversation: &Conversation, options: &GenerateOptions) -> Result<Generation<'_>> {
        let (text, tools) = match &options.tool_choice {
            Some(choice) => {
                let template = self.templates.for_tools();
                let (fitted, tools) = Tools::prepare(conversation, choice, options, template, &self.tokenizer)?;
                (self.render(&fitted)?, tools)
            }
            None => (self.render(conversation)?, None),
        };
        let prompt = self.tokenizer.encode(&text, false)?.get_ids().to_vec();
        Generation::new(self, prompt, conversation.continues_final_message(), tools, options)
    }

    /// The prompt that the model's chat template makes of a conversation.
    pub fn render(&self, conversation: &Conversation) -> Result<String> {
        self.templates.render(conversation)
    }

    /// Continues a text as it stands.
    pub fn complete(&self, text: &str, options: &GenerateOptions) -> Result<Generation<'_>> {
        self.complete_tokens(&self.tokenize(text)?, options)
    }

    /// Continues a text that is given as tokens. No special token is added to them.
    pub fn complete_tokens(&self, tokens: &[u32], options: &GenerateOptions) -> Result<Generation<'_>> {
        let needs_call = matches!(options.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_)));
        ensure!(!needs_call, InvalidArgument, "tool_choice needs a conversation with tools");
        Generation::new(self, tokens.to_vec(), true, None, options)
    }

    /// The tokens of a text, as [`Generator::complete`] gives them to the model.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, true)?.get_ids().to_vec())
    }

    /// `f32[tokens, vocabulary]`: the logits of what follows each token, from which a text can be scored.
    pub fn logits(&self, tokens: &[u32]) -> Result<Tensor> {
        let (count, limit) = (tokens.len(), self.context_length());
        ensure!((1..=limit).contains(&count), InvalidArgument, "the model takes 1 to {limit} tokens, not {count}");
        self.engine.check_tokens(tokens)?;
        Ok(self.engine.start().advance(tokens, count)?.logits)
    }
}
