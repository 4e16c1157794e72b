//! The tokens at one end of a text, found without reading the whole of a huge one.
//!
//! Tokenizing takes about a hundred bytes for each byte of text, even if only the first few tokens are kept.

use std::collections::BTreeSet;

use tegula_core::Result;
use tokenizers::{Encoding, Model, OffsetType, PreTokenizedString, PreTokenizer, Tokenizer, TruncationDirection};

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

pub struct Window<'a> {
    pub tokenizer: &'a Tokenizer,
    /// How many tokens are wanted.
    pub kept: usize,
    /// The side on which the others are dropped.
    pub cut: TruncationDirection,
}

impl Window<'_> {
    /// The tokens that are kept, just as tokenizing the whole text gives them.
    pub fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let mut step = self.kept.saturating_add(SPARE_TOKENS).saturating_mul(BYTES_PER_TOKEN);
        if text.len() <= step.saturating_mul(4).max(SHORT_TEXT) {
            return self.ids_at_once(text);
        }
        let (mut part, mut rest) = (String::new(), text);
        loop {
            let next;
            (next, rest) = self.split(rest, step);
            part.insert_str(if self.cut == TruncationDirection::Right { part.len() } else { 0 }, next);
            let tokens = self.all_tokens(&part)?;
            if rest.is_empty() || (self.is_settled(&part, &tokens)? && !self.may_be_swallowed(rest)) {
                return Ok(self.keep(tokens.get_ids(), self.kept).to_vec());
            }
            let squeezed = squeeze(&part, &tokens);
            if squeezed.len() < part.len() && self.all_tokens(&squeezed)?.get_ids() == tokens.get_ids() {
                part = squeezed;
            }
            step = part.len().max(SHORT_TEXT);
        }
    }

    /// How many tokens a text has. A huge one is counted in pieces, which end where words do if they can.
    pub fn count(&self, mut text: &str) -> Result<usize> {
        let mut count = 0;
        while text.len() > SHORT_TEXT {
            let most = &text[..text.floor_char_boundary(SHORT_TEXT)];
            let words = most.rsplit_once(' ').map(|(words, _)| words.trim_end()).filter(|words| !words.is_empty());
            let piece = words.unwrap_or(most);
            (count, text) = (count + self.all_tokens(piece)?.len(), &text[piece.len()..]);
        }
        Ok(count + self.all_tokens(text)?.len())
    }

    /// Up to `count` tokens from the side that is kept.
    pub fn keep<'t>(&self, ids: &'t [u32], count: usize) -> &'t [u32] {
        let dropped = ids.len().saturating_sub(count);
        if self.cut == TruncationDirection::Right { &ids[..ids.len() - dropped] } else { &ids[dropped..] }
    }

    fn words(&self, text: &str) -> Result<PreTokenizedString> {
        check_memory(text.len())?;
        let tokenizer = self.tokenizer;
        let mut words = tokenizer.get_added_vocabulary().extract_and_normalize(tokenizer.get_normalizer(), text);
        tokenizer.get_pre_tokenizer().map(|step| step.pre_tokenize(&mut words)).transpose().map_err(failed)?;
        Ok(words)
    }

    fn ids_at_once(&self, text: &str) -> Result<Vec<u32>> {
        let (mut words, model) = (self.words(text)?, self.tokenizer.get_model());
        model.tokenize_in_pretokenized(&mut words, Some((self.kept, self.cut))).map_err(failed)?;
        let tokens = words.into_encoding(None, 0, OffsetType::None).map_err(failed)?;
        Ok(self.keep(tokens.get_ids(), self.kept).to_vec())
    }

    /// With their offsets, and the numbers of their words.
    fn all_tokens(&self, text: &str) -> Result<Encoding> {
        let mut words = self.words(text)?;
        self.tokenizer.get_model().tokenize_in_pretokenized(&mut words, None).map_err(failed)?;
        words.into_encoding(None, 0, OffsetType::Byte).map_err(failed)
    }

    /// Up to `bytes` from the side that is kept, and the rest.
    fn split<'t>(&self, text: &'t str, bytes: usize) -> (&'t str, &'t str) {
        if self.cut == TruncationDirection::Right {
            return text.split_at(text.floor_char_boundary(bytes));
        }
        let (rest, near) = text.split_at(text.ceil_char_boundary(text.len().saturating_sub(bytes)));
        (near, rest)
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
            if self.ids_at_once(part)? != self.keep(tokens.get_ids(), self.kept) {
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
