/// How to generate. What is not set comes from the model's `generation_config.json`.
#[derive(Clone, Debug, Default)]
pub struct GenerateOptions {
    pub(super) max_tokens: Option<usize>,
    pub(super) default_max_tokens: Option<usize>,
    pub(super) stop: Vec<String>,
    pub(super) temperature: Option<f32>,
    pub(super) top_k: Option<usize>,
    pub(super) top_p: Option<f32>,
    pub(super) seed: Option<u64>,
}

impl GenerateOptions {
    /// The most new tokens. If the model sets no limit either, the text goes on until it stops or fills the context.
    #[must_use]
    pub fn max_tokens(self, count: usize) -> Self {
        Self { max_tokens: Some(count), ..self }
    }

    /// The most new tokens if neither [`max_tokens`](Self::max_tokens) nor the model sets a limit.
    #[must_use]
    pub fn default_max_tokens(self, count: usize) -> Self {
        Self { default_max_tokens: Some(count), ..self }
    }

    /// Adds a stop string. The text ends just before the first that appears in it.
    #[must_use]
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Divides the logits before sampling. 0 always takes the likeliest token.
    #[must_use]
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Samples among this many of the likeliest tokens, or among all for 0.
    #[must_use]
    pub fn top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Samples among the fewest likeliest tokens whose probabilities add up to this.
    #[must_use]
    pub fn top_p(self, mass: f32) -> Self {
        Self { top_p: Some(mass), ..self }
    }

    /// Makes sampling repeatable.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }
}
