use tegula_core::{Result, ensure};

const MAX_BEAMS: usize = 32;
const MAX_TEMPERATURE: f32 = 2.0;

/// How to transcribe.
#[derive(Clone, Debug)]
pub struct TranscribeOptions {
    pub(super) language: Option<String>,
    pub(super) translate: Option<bool>,
    pub(super) prompt: String,
    pub(super) temperature: f32,
    pub(super) beams: Option<usize>,
    pub(super) fallback: bool,
    pub(super) context: Option<bool>,
}

impl Default for TranscribeOptions {
    fn default() -> Self {
        let (language, translate, beams, prompt, context) = Default::default();
        Self { language, translate, prompt, temperature: 0.0, beams, fallback: true, context }
    }
}

impl TranscribeOptions {
    /// The language that is spoken, by its code or its English name: `de` or `German`. By default it is detected.
    #[must_use]
    pub fn language(self, language: impl Into<String>) -> Self {
        Self { language: Some(language.into()), ..self }
    }

    /// Gives the text in English, whatever is spoken.
    #[must_use]
    pub fn translate(self, translate: bool) -> Self {
        Self { translate: Some(translate), ..self }
    }

    /// A text that the model takes to have come before the recording, and whose spelling and style it then follows.
    /// Its last 223 tokens count.
    #[must_use]
    pub fn prompt(self, prompt: impl Into<String>) -> Self {
        Self { prompt: prompt.into(), ..self }
    }

    /// The temperature of the first try at each window, from 0 to 2. The default, 0, takes the likeliest tokens.
    #[must_use]
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature, ..self }
    }

    /// The beams of the search, from 1 to 32, or above a temperature of 0 the samples of which the best is taken.
    /// The default is 1, unless the model's settings have `num_beams`.
    #[must_use]
    pub fn beams(self, beams: usize) -> Self {
        Self { beams: Some(beams), ..self }
    }

    /// Whether a window whose text is repetitive or unlikely is tried again at higher temperatures. By default it is.
    #[must_use]
    pub fn fallback(self, fallback: bool) -> Self {
        Self { fallback, ..self }
    }

    /// Whether the model reads the text so far before each window, which keeps its spelling steady. By default it does,
    /// unless the model's `condition_on_prev_tokens` is false.
    #[must_use]
    pub fn context(self, context: bool) -> Self {
        Self { context: Some(context), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let (temperature, beams) = (self.temperature, self.beams.unwrap_or(1));
        let is_allowed = (0.0..=MAX_TEMPERATURE).contains(&temperature);
        ensure!(is_allowed, InvalidArgument, "temperature must be from 0 to {MAX_TEMPERATURE}, not {temperature}");
        ensure!((1..=MAX_BEAMS).contains(&beams), InvalidArgument, "beams must be from 1 to {MAX_BEAMS}, not {beams}");
        Ok(())
    }
}
