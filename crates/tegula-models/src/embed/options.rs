/// How to embed, where that is not as the model's files say.
#[derive(Clone, Debug, Default)]
pub struct EmbedOptions {
    pub(super) prompt: Prompt,
    pub(super) normalize: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Prompt {
    #[default]
    Default,
    Named(String),
    Text(String),
}

impl EmbedOptions {
    /// Puts this before each text, in place of the model's default prompt. e5 wants `query: ` or `passage: `.
    #[must_use]
    pub fn prompt(self, prompt: impl Into<String>) -> Self {
        Self { prompt: Prompt::Text(prompt.into()), ..self }
    }

    /// The same, with one of the `prompts` of the model's `config_sentence_transformers.json`.
    #[must_use]
    pub fn prompt_name(self, name: impl Into<String>) -> Self {
        Self { prompt: Prompt::Named(name.into()), ..self }
    }

    /// Scales each vector to a length of 1, or leaves out the step with which the model would do so.
    #[must_use]
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize: Some(normalize), ..self }
    }
}
