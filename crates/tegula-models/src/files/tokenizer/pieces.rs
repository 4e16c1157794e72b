//! The tokens of a whole text, and where in the text each of them lies.

use std::ops::Range;

use tegula_core::{Result, error};
use tokenizers::ModelWrapper;

use super::{Tokenizer, check_memory, failed};

/// A text's tokens, without the special ones that go around it.
pub struct Pieces {
    pub ids: Vec<u32>,
    /// The bytes of each token. Tokens that spell one character together each have all of it.
    pub bytes: Vec<Range<usize>>,
    /// The number of each token's word, as the tokenizer splits the text.
    pub words: Vec<Option<u32>>,
}

impl Tokenizer {
    pub fn pieces(&self, text: &str) -> Result<Pieces> {
        check_memory(text.len())?;
        let tokens = self.inner.encode(text, false).map_err(failed)?;
        let whole = |&(start, end): &(usize, usize)| text.floor_char_boundary(start)..text.ceil_char_boundary(end);
        Ok(Pieces {
            ids: tokens.get_ids().to_vec(),
            bytes: tokens.get_offsets().iter().map(whole).collect(),
            words: tokens.get_word_ids().to_vec(),
        })
    }

    /// Whether a token that lies at byte `start` is part of the word before it. Word pieces say so themselves. For any
    /// other vocabulary, words are what white space separates.
    pub fn continues_word(&self, id: u32, text: &str, start: usize) -> bool {
        let token = self.inner.id_to_token(id).unwrap_or_default();
        match self.inner.get_model() {
            ModelWrapper::WordPiece(model) if !model.continuing_subword_prefix.is_empty() => {
                token.starts_with(&model.continuing_subword_prefix)
            }
            _ if self.special("unk_token") == Some(&token) => false,
            _ => {
                let (before, after) = text.split_at(start);
                before.ends_with(|it: char| !it.is_whitespace()) && !after.starts_with(char::is_whitespace)
            }
        }
    }

    /// How many special tokens come before a text, or before each text of a pair.
    pub fn frame_before<const TEXTS: usize>(&self) -> Result<[usize; TEXTS]> {
        let marks: [u32; TEXTS] = std::array::from_fn(|text| u32::MAX - text as u32);
        let framed = self.framed(&marks[..1], marks.get(1..2), false)?.ids;
        let mut counts = [0; TEXTS];
        for (text, mark) in marks.iter().enumerate() {
            let count = framed.iter().position(|id| id == mark).and_then(|position| position.checked_sub(text));
            counts[text] = count.ok_or_else(|| error!(InvalidData, "the tokenizer's template leaves out a text"))?;
        }
        Ok(counts)
    }
}
