//! Tokens to text, one at a time. A token may end within a character, and its text may depend on the one before.

use tegula_core::Result;

use crate::files::Tokenizer;

/// A character has up to four bytes, each of which may be a token.
const PROMPT_TOKENS: usize = 4;

pub struct TextStream {
    /// The tokens of the last piece that was given out, then those that are held back.
    tokens: Vec<u32>,
    given_tokens: usize,
    given_text: String,
}

impl TextStream {
    pub fn after(prompt: &[u32], tokenizer: &Tokenizer) -> Result<TextStream> {
        let mut start = prompt.len().saturating_sub(1);
        let first = prompt.len().saturating_sub(PROMPT_TOKENS);
        while start > first && tokenizer.decode(&prompt[start..])?.starts_with(char::REPLACEMENT_CHARACTER) {
            start -= 1;
        }
        TextStream::following(prompt[start..].to_vec(), tokenizer)
    }

    fn following(tokens: Vec<u32>, tokenizer: &Tokenizer) -> Result<TextStream> {
        Ok(TextStream { given_text: tokenizer.decode(&tokens)?, given_tokens: tokens.len(), tokens })
    }

    /// The text that the token completes, if any.
    pub fn push(&mut self, token: u32, tokenizer: &Tokenizer) -> Result<Option<String>> {
        self.tokens.push(token);
        let piece = self.rest(tokenizer)?.filter(|piece| !piece.ends_with(char::REPLACEMENT_CHARACTER));
        if piece.is_some() {
            *self = TextStream::following(self.tokens.split_off(self.given_tokens), tokenizer)?;
        }
        Ok(piece)
    }

    /// The text of the tokens that are held back, whole or not.
    pub fn rest(&self, tokenizer: &Tokenizer) -> Result<Option<String>> {
        let piece = match tokenizer.decode(&self.tokens)?.strip_prefix(&self.given_text) {
            Some(piece) => piece.to_owned(),
            // Some decoders spoil a whole run of byte tokens for one that is invalid.
            None => tokenizer.decode(&self.tokens[self.given_tokens..])?,
        };
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }
}
