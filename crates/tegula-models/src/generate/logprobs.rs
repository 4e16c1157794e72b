//! How likely the model found each token that it was made to say.

use serde::Serialize;
use tegula_core::{Result, ensure};

use super::logits::Logits;
use super::spelling::Spelling;
use crate::files::Tokenizer;

const MAX_TOP_COUNT: usize = 100;
/// What OpenAI gives for a token that cannot follow, since JSON has no infinity.
const LEAST: f32 = -9999.0;

/// A token, and how likely it is at some position.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Logprob {
    /// Its number in the vocabulary.
    pub id: u32,
    /// Its text, with U+FFFD for part of a character. For a special token, its name.
    pub token: String,
    /// What it adds to the text. A special token adds nothing.
    pub bytes: Vec<u8>,
    /// The natural logarithm of its probability, and at least -9999. It is the model's own, before any penalty, bias,
    /// schema or temperature.
    pub logprob: f32,
}

/// One position of a generated text. It is serialised as an entry of OpenAI's `logprobs.content`, with `id`s added.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TokenLogprobs {
    /// The token that was generated.
    #[serde(flatten)]
    pub chosen: Logprob,
    /// The likeliest tokens, best first.
    #[serde(rename = "top_logprobs")]
    pub top: Vec<Logprob>,
}

pub struct Logprobs<'a> {
    spelling: Spelling<'a>,
    top_count: usize,
    drops_space: bool,
    pub positions: Vec<TokenLogprobs>,
}

impl<'a> Logprobs<'a> {
    /// Unless the text `continues` the prompt, its first token is spelled as the first of a text.
    pub fn new(tokenizer: &'a Tokenizer, top_count: usize, continues: bool) -> Result<Self> {
        let is_usable = top_count <= MAX_TOP_COUNT;
        ensure!(is_usable, InvalidArgument, "logprobs can list up to {MAX_TOP_COUNT} tokens, not {top_count}");
        let spelling = Spelling::of(tokenizer);
        Ok(Logprobs { drops_space: !continues && spelling.drops_first_space(), spelling, top_count, positions: vec![] })
    }

    pub fn record(&mut self, logits: &[f32], chosen: u32) {
        let row = Logits::new(logits);
        let log_total = row.log_total();
        let mut top = if self.top_count > 0 { row.around_top(self.top_count).collect() } else { vec![] };
        top.sort_by(|a, b| b.0.total_cmp(&a.0));
        let entry = |id: u32| self.entry(id, logits[id as usize] - log_total);
        let top = top.into_iter().take(self.top_count).map(|(_, id)| entry(id)).collect();
        self.positions.push(TokenLogprobs { chosen: entry(chosen), top });
        self.drops_space = self.drops_space && self.spelling.bytes(chosen).is_empty();
    }

    fn entry(&self, id: u32, logprob: f32) -> Logprob {
        let spelled = self.spelling.bytes(id);
        let bytes = spelled.strip_prefix(b" ").filter(|_| self.drops_space).unwrap_or(&spelled).to_vec();
        let token = if spelled.is_empty() { self.spelling.name(id) } else { String::from_utf8_lossy(&bytes).into() };
        Logprob { id, token, bytes, logprob: logprob.max(LEAST) }
    }
}
