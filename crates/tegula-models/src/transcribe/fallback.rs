//! Decodes a window, and tries again at higher temperatures while its text is repetitive or unlikely.

use tegula_core::Result;

use super::features::FRAMES_PER_SECOND;
use super::recording::Window;
use super::repeats::{self, MAX_COMPRESSION_RATIO};
use super::search::{Hypothesis, Search};
use super::{TranscribeOptions, Transcriber};
use crate::generate::Encoded;
use crate::generate::logits::Logits;

const TEMPERATURE_STEP: f32 = 0.2;
/// Above this, a try is not to be led by earlier text, nor to lead later text. Either could carry a loop on.
pub const MAX_TRUSTED_TEMPERATURE: f32 = 0.5;
/// Fewer active frames than these may be a click or a cough.
const SURE_FRAMES: usize = FRAMES_PER_SECOND;

/// What a window is decoded from.
pub struct Decoding<'a> {
    pub transcriber: &'a Transcriber,
    pub options: &'a TranscribeOptions,
    pub window: &'a Window,
    pub encoded: &'a Encoded<'a>,
    /// The tokens of the text before.
    pub earlier: &'a [u32],
    /// Those that give the language and the task.
    pub request: &'a [u32],
}

pub struct Attempt {
    pub tokens: Vec<u32>,
    pub temperature: f32,
    pub avg_logprob: f32,
    pub compression_ratio: f32,
    pub no_speech_prob: f32,
    has_ended: bool,
}

impl Attempt {
    pub fn is_repetitive(&self) -> bool {
        self.compression_ratio > MAX_COMPRESSION_RATIO
    }
}

impl Decoding<'_> {
    /// The first good try, or else the best one. There is none if the window has no speech.
    pub fn best(&self) -> Result<Option<Attempt>> {
        let (settings, mut failed) = (&self.transcriber.settings, vec![]);
        let is_brief = self.window.activity.count(0..self.window.frames) < SURE_FRAMES;
        for temperature in self.temperatures() {
            let is_led = failed.is_empty() || temperature <= MAX_TRUSTED_TEMPERATURE;
            let attempt = self.attempt(temperature, if is_led { self.earlier } else { &[] })?;
            let is_unlikely = attempt.avg_logprob < settings.logprob_threshold;
            if attempt.no_speech_prob > settings.no_speech_threshold && (is_unlikely || is_brief) {
                return Ok(None);
            } else if !is_unlikely && !attempt.is_repetitive() {
                return Ok(Some(attempt));
            }
            failed.push(attempt);
        }
        // Repeats that come to an end at every temperature were spoken.
        let were_spoken = failed.len() > 1 && failed.iter().all(|attempt| attempt.is_repetitive() && attempt.has_ended);
        let rank = |attempt: &Attempt| (!attempt.is_repetitive(), attempt.avg_logprob);
        let mut best = failed.into_iter().reduce(|best, other| if rank(&other) > rank(&best) { other } else { best });
        if let Some(looping) = best.as_mut().filter(|best| best.is_repetitive() && !were_spoken) {
            looping.tokens = repeats::without_loops(&looping.tokens, settings.rules.end);
        }
        Ok(best)
    }

    fn temperatures(&self) -> impl Iterator<Item = f32> {
        let &TranscribeOptions { temperature: first, fallback, .. } = self.options;
        let higher = (1_u8..).map(move |step| ((first + f32::from(step) * TEMPERATURE_STEP) * 1e4).round() / 1e4);
        [first].into_iter().chain(higher.take_while(move |&temperature| fallback && temperature <= 1.0))
    }

    fn attempt(&self, temperature: f32, earlier: &[u32]) -> Result<Attempt> {
        let Transcriber { speech, settings, tokenizer, .. } = self.transcriber;
        let marker = if earlier.is_empty() { &[][..] } else { &[settings.previous] };
        let prompt = [marker, earlier, self.request].concat();
        let mut context = speech.start(self.encoded);
        let rows = context.advance(&prompt, self.request.len())?.logits.to_vec::<f32>()?;
        let (after_start, last) = (&rows[..settings.vocabulary], &rows[rows.len() - settings.vocabulary..]);
        let no_speech_prob = (after_start[settings.no_speech as usize] - Logits::new(after_start).log_total()).exp();

        let (width, max_tokens) = (self.options.beams.unwrap_or(1), speech.context_length() - prompt.len());
        // The same recording always gives the same text.
        let mut random = fastrand::Rng::with_seed((self.window.start as u64) << 32 | u64::from(temperature.to_bits()));
        let search = Search { rules: &settings.rules, temperature, width, max_tokens };
        let Hypothesis { tokens, logprob, has_ended } = search.run(context, last.to_vec(), &mut random)?;
        let compression_ratio = repeats::compression_ratio(tokenizer.decode(&settings.rules.text_of(&tokens))?.trim());
        let avg_logprob = logprob / (tokens.len() + 1) as f32;
        Ok(Attempt { tokens, temperature, avg_logprob, compression_ratio, no_speech_prob, has_ended })
    }
}
