//! Finds a short part of a huge text that starts with the same tokens, or ends with them if the start is what is cut.
//!
//! Tokenizing takes about a hundred bytes for each byte of text, even if only the first few tokens are kept.

use std::borrow::Cow;
use std::collections::BTreeSet;

use tegula_core::Result;
use tokenizers::{Encoding, Model, OffsetType, PreTokenizer, Tokenizer, TruncationDirection};

use super::{check_memory, failed};

/// A text up to this many bytes is read whole.
const SHORT_TEXT: usize = 1 << 16;
/// The tokens that a window must have to spare: more than a word of word pieces or an added token can break into.
const SPARE_TOKENS: usize = 256;
/// Twice what prose takes, so that the first window usually does.
const BYTES_PER_TOKEN: usize = 8;
/// Twice the characters of SentencePiece's longest token.
const TRIAL_CUTS: usize = 32;
/// What [`squeeze`] leaves at each end of a stretch: over the 100 characters that make a word too long for word pieces.
const EDGE_BYTES: usize = 512;

struct Window<'a> {
    tokenizer: &'a Tokenizer,
    /// The tokens that count, and the side on which the others are dropped.
    kept: usize,
    cut: TruncationDirection,
}

/// A text that the tokenizer's truncation leaves with the same tokens as `text`.
pub fn shorten<'a>(tokenizer: &Tokenizer, text: &'a str) -> Result<Cow<'a, str>> {
    let Some(truncation) = tokenizer.get_truncation() else { return Ok(text.into()) };
    let window = Window { tokenizer, kept: truncation.max_length, cut: truncation.direction };
    let mut step = window.kept.saturating_add(SPARE_TOKENS).saturating_mul(BYTES_PER_TOKEN);
    if text.len() <= step.saturating_mul(4).max(SHORT_TEXT) {
        return Ok(text.into());
    }
    let (mut part, mut rest) = (String::new(), text);
    loop {
        let next;
        (next, rest) = window.split(rest, step);
        part.insert_str(if window.cut == TruncationDirection::Right { part.len() } else { 0 }, next);
        if rest.is_empty() {
            return Ok(part.into());
        }
        let tokens = all_tokens(tokenizer, &part)?;
        if window.is_settled(&part, &tokens)? && !window.may_be_swallowed(rest) {
            return Ok(part.into());
        }
        let squeezed = squeeze(&part, &tokens);
        if squeezed.len() < part.len() && all_tokens(tokenizer, &squeezed)?.get_ids() == tokens.get_ids() {
            part = squeezed;
        }
        step = part.len().max(SHORT_TEXT);
    }
}

/// The tokens of a text with their offsets, before any are cut or added.
pub fn all_tokens(tokenizer: &Tokenizer, text: &str) -> Result<Encoding> {
    check_memory(text.len())?;
    let mut words = tokenizer.get_added_vocabulary().extract_and_normalize(tokenizer.get_normalizer(), text);
    tokenizer.get_pre_tokenizer().map(|step| step.pre_tokenize(&mut words)).transpose().map_err(failed)?;
    words.tokenize(|word| tokenizer.get_model().tokenize(word.get())).map_err(failed)?;
    words.into_encoding(None, 0, OffsetType::Byte).map_err(failed)
}

impl Window<'_> {
    /// Up to `bytes` from the side that is kept, and the rest.
    fn split<'t>(&self, text: &'t str, bytes: usize) -> (&'t str, &'t str) {
        if self.cut == TruncationDirection::Right {
            return text.split_at(text.floor_char_boundary(bytes));
        }
        let (rest, near) = text.split_at(text.ceil_char_boundary(text.len().saturating_sub(bytes)));
        (near, rest)
    }

    fn kept_ids<'e>(&self, tokens: &'e Encoding) -> Option<&'e [u32]> {
        let (ids, dropped) = (tokens.get_ids(), tokens.len().checked_sub(self.kept)?);
        Some(if self.cut == TruncationDirection::Right { &ids[..self.kept] } else { &ids[dropped..] })
    }

    /// Whether more text could not change the tokens that are kept.
    fn is_settled(&self, mut part: &str, tokens: &Encoding) -> Result<bool> {
        if tokens.len() < self.kept + SPARE_TOKENS {
            return Ok(false);
        }
        // Words are found from the left, and each is tokenized alone.
        let words = tokens.get_word_ids();
        if self.cut == TruncationDirection::Right && words[self.kept].map(|word| word + 1) < words[words.len() - 1] {
            return Ok(true);
        }
        // The whole text has a boundary between tokens at one of these cuts, and so agrees with that one.
        for _ in 0..TRIAL_CUTS {
            part = self.split(part, part.len().saturating_sub(1)).0;
            if self.kept_ids(&all_tokens(self.tokenizer, part)?) != self.kept_ids(tokens) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether an added token comes next that takes in all the white space beside it, however much.
    fn may_be_swallowed(&self, rest: &str) -> bool {
        let mut added = self.tokenizer.get_added_vocabulary().get_added_tokens_decoder().values();
        let (from_start, from_end) = (rest.trim_start(), rest.trim_end());
        added.any(|token| match self.cut {
            TruncationDirection::Right => token.lstrip && from_start.starts_with(&token.content),
            TruncationDirection::Left => token.rstrip && from_end.ends_with(&token.content),
        })
    }
}

/// Shortens each long stretch that gives one token or none, such as white space or an unknown word. Of its middle,
/// one of each character stays, since any of them may be what parts two words.
fn squeeze(text: &str, tokens: &Encoding) -> String {
    let ends = tokens.get_offsets().iter().flat_map(|&(start, end)| [start, end]);
    let mut bounds = ends.chain([text.len()]).collect::<BTreeSet<_>>().into_iter().peekable();
    let (mut start, mut seen) = (0, BTreeSet::new());
    let stays = |&(at, character): &(usize, char)| {
        while let Some(bound) = bounds.next_if(|&bound| bound <= at) {
            (start, seen) = (bound, BTreeSet::new());
        }
        at < start + EDGE_BYTES || bounds.peek().is_some_and(|&end| at + EDGE_BYTES >= end) || seen.insert(character)
    };
    text.char_indices().filter(stays).map(|(_, character)| character).collect()
}
