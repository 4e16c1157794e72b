//! Moves a window along a recording, by the timestamps that the model gives.

use std::collections::VecDeque;

use tegula_core::Result;

use super::fallback::{Attempt, Decoding, MAX_TRUSTED_TEMPERATURE};
use super::features::{FRAMES_PER_SECOND, WINDOW};
use super::languages::Language;
use super::recording::{Recording, Window};
use super::segments::{self, Segment};
use super::{TranscribeOptions, Transcriber};
use crate::Audio;
use crate::generate::Encoded;

/// How far, in frames, a word may sound before or after the time that the model gives for it.
const SLACK: usize = 30;
/// A window that starts with more silent frames than these is moved on, since its first timestamp must be early.
const LONG_SILENCE: usize = 2 * FRAMES_PER_SECOND;
/// The silent frames that are left before the first sound.
const LEAD: usize = FRAMES_PER_SECOND / 2;
/// No more of a prompt's end can fit in the context.
const MAX_PROMPT_BYTES: usize = 1 << 15;

/// The segments of a recording, in order. The work is done as they are asked for, 30 seconds at a time. It ends after
/// an error.
pub struct Transcription<'a> {
    transcriber: &'a Transcriber,
    options: TranscribeOptions,
    recording: Recording<'a>,
    language: &'a Language,
    /// The frame at which the next window starts.
    position: usize,
    /// That window, if it was encoded to detect the language.
    ahead: Option<(Window, Encoded<'a>)>,
    /// The tokens of the prompt, and of the text so far.
    earlier: Vec<u32>,
    ready: VecDeque<Segment>,
    has_failed: bool,
}

impl<'a> Transcription<'a> {
    pub(super) fn new(transcriber: &'a Transcriber, audio: Audio, options: &TranscribeOptions) -> Result<Self> {
        let (settings, options) = (&transcriber.settings, transcriber.settings.complete(options)?);
        let given = options.language.as_deref().map(|name| settings.language(name)).transpose()?;
        let mut transcription = Transcription {
            transcriber,
            recording: Recording::new(audio, &transcriber.features),
            language: given.unwrap_or(&settings.languages[0]),
            position: 0,
            ahead: None,
            earlier: prompt_tokens(transcriber, &options.prompt)?,
            ready: VecDeque::new(),
            has_failed: false,
            options,
        };
        if given.is_none() && settings.languages.len() > 1 {
            transcription.detect_language()?;
        }
        Ok(transcription)
    }

    /// The code of the language that is spoken, such as `de`. For a silent recording it is `en`.
    pub fn language(&self) -> &str {
        &self.language.code
    }

    /// Its English name, in lower case.
    pub fn language_name(&self) -> &str {
        self.language.name()
    }

    /// How many seconds have been transcribed.
    pub fn progress(&self) -> f64 {
        let whole = self.duration().filter(|_| self.recording.is_over_at(self.position));
        whole.unwrap_or(seconds(self.position))
    }

    /// The length of the recording in seconds, if the file states it. At the end it is always known, and exact.
    pub fn duration(&self) -> Option<f64> {
        self.recording.duration()
    }

    fn detect_language(&mut self) -> Result<()> {
        let Transcriber { speech, settings, .. } = self.transcriber;
        self.ahead = self.next_window()?;
        let Some((_, encoded)) = &self.ahead else { return Ok(()) };
        let logits = speech.start(encoded).advance(&[settings.start], 1)?.logits.to_vec::<f32>()?;
        let logit = |language: &Language| language.token.map_or(f32::MIN, |token| logits[token as usize]);
        self.language = settings.languages.iter().min_by(|a, b| logit(b).total_cmp(&logit(a))).unwrap_or(self.language);
        Ok(())
    }

    /// The next window that may have speech.
    fn next_window(&mut self) -> Result<Option<(Window, Encoded<'a>)>> {
        while !self.recording.is_over_at(self.position) {
            let window = self.recording.window(self.position)?;
            // The end of a word that has been transcribed does not count.
            self.position += match window.activity.first_from(if self.position == 0 { 0 } else { SLACK }) {
                None if window.frames < WINDOW => window.frames,
                None => WINDOW - LONG_SILENCE,
                Some(first) if first > LONG_SILENCE => first - LEAD,
                Some(_) => {
                    let encoded = self.transcriber.speech.encode(&window.features()?)?;
                    return Ok(Some((window, encoded)));
                }
            };
        }
        Ok(None)
    }

    /// Transcribes a window, if there is another.
    fn advance(&mut self) -> Result<bool> {
        let next = self.ahead.take().map_or_else(|| self.next_window(), |ahead| Ok(Some(ahead)))?;
        let Some((window, encoded)) = &next else { return Ok(false) };
        let Transcriber { speech, settings, .. } = self.transcriber;
        let request = &settings.request(self.language, self.options.translate == Some(true));
        let room = (speech.context_length() / 2).saturating_sub(1);
        self.earlier.drain(..self.earlier.len().saturating_sub(room));
        let (transcriber, options, earlier) = (self.transcriber, &self.options, &self.earlier);
        self.position += match (Decoding { transcriber, options, window, encoded, earlier, request }).best()? {
            Some(attempt) => self.keep(window, &attempt)?,
            None => window.frames,
        };
        Ok(true)
    }

    /// Makes segments, and gives the frames that they account for.
    fn keep(&mut self, window: &Window, attempt: &Attempt) -> Result<usize> {
        let (tokenizer, rules) = (&self.transcriber.tokenizer, &self.transcriber.settings.rules);
        let &Attempt { temperature, avg_logprob, compression_ratio, no_speech_prob, .. } = attempt;
        let (spans, heard) = segments::split(&attempt.tokens, rules.first_time, window.frames);
        for (frames, tokens) in spans {
            let text = tokenizer.decode(&rules.text_of(tokens))?;
            let is_silent = window.activity.count(frames.start.saturating_sub(SLACK)..frames.end + SLACK) == 0;
            if is_silent || frames.start >= window.frames || text.trim().is_empty() {
                continue;
            }
            let [start, end] = [frames.start, frames.end].map(|frame| seconds(window.start + frame.min(window.frames)));
            self.earlier.extend(tokens);
            let tokens = tokens.to_vec();
            let segment =
                Segment { start, end, text, tokens, temperature, avg_logprob, compression_ratio, no_speech_prob };
            self.ready.push_back(segment);
        }
        if self.options.context == Some(false) || temperature > MAX_TRUSTED_TEMPERATURE || attempt.is_repetitive() {
            self.earlier.clear();
        }
        Ok(heard)
    }
}

impl Iterator for Transcription<'_> {
    type Item = Result<Segment>;

    fn next(&mut self) -> Option<Result<Segment>> {
        while self.ready.is_empty() && !self.has_failed {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    self.has_failed = true;
                    return Some(Err(error));
                }
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

fn seconds(frames: usize) -> f64 {
    frames as f64 / FRAMES_PER_SECOND as f64
}

fn prompt_tokens(transcriber: &Transcriber, prompt: &str) -> Result<Vec<u32>> {
    let prompt = prompt[prompt.ceil_char_boundary(prompt.len().saturating_sub(MAX_PROMPT_BYTES))..].trim();
    let mut tokens = vec![];
    if !prompt.is_empty() {
        // The name of a special token is cut in two, and so stays text.
        for piece in format!(" {prompt}").split_inclusive("<|") {
            tokens.extend(transcriber.tokenizer.encode(piece, false)?.get_ids());
        }
    }
    Ok(transcriber.settings.rules.text_of(&tokens))
}
