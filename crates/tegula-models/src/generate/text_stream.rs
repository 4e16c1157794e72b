//! Tokens to text, one at a time. A token may end within a character, and its text may depend on the ones before.

use tegula_core::Result;
use tokenizers::ModelWrapper;

use crate::files::Tokenizer;

/// What `clean_up_tokenization_spaces` joins to the word before, in order.
const JOINED: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];
/// A text that ends in one of these may end within one of those.
const UNDECIDED: [char; 5] = [' ', '\'', 'n', 'v', 'r'];

/// The decode stream of `tokenizers`. Its state is kept here, since the library's own type can neither start after a
/// prompt nor give up what it holds at the end.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The tokens of the last piece, then those that are held back.
    tokens: Vec<u32>,
    given_text: String,
    given_tokens: usize,
    /// The text that is held back for cleaning up its spaces, if the tokenizer does that.
    uncleaned: Option<String>,
}

impl<'a> TextStream<'a> {
    pub fn after(prompt: &[u32], tokenizer: &'a Tokenizer) -> Result<Self> {
        let (given_text, uncleaned) = (tokenizer.decode(prompt)?, cleans_up_spaces(tokenizer)?.then(String::new));
        Ok(TextStream { tokenizer, tokens: prompt.to_vec(), given_text, given_tokens: prompt.len(), uncleaned })
    }

    /// The text that the token completes, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        let TextStream { tokenizer, tokens, given_text, given_tokens, .. } = self;
        let piece = match tokenizers::step_decode_stream(
            tokenizer.inner(),
            vec![token],
            true,
            tokens,
            given_text,
            given_tokens,
        ) {
            Ok(piece) => piece.unwrap_or_default(),
            Err(_) => self.flush()?,
        };
        Ok(self.cleaned(piece, &UNDECIDED))
    }

    /// The text that is held back at the end, whole or not.
    pub fn rest(&mut self) -> Result<String> {
        let piece = self.flush()?;
        Ok(self.cleaned(piece, &[]))
    }

    /// One invalid byte makes some decoders spoil the bytes before it, whose text is already out. The stream then
    /// fails, and starts again from the new tokens.
    fn flush(&mut self) -> Result<String> {
        let whole = self.tokenizer.decode(&self.tokens)?;
        let piece = whole.strip_prefix(&self.given_text).map(str::to_owned);
        self.tokens.drain(..self.given_tokens);
        (self.given_text, self.given_tokens) = (self.tokenizer.decode(&self.tokens)?, self.tokens.len());
        Ok(piece.unwrap_or_else(|| self.given_text.clone()))
    }

    fn cleaned(&mut self, piece: String, held: &[char]) -> String {
        let Some(uncleaned) = &mut self.uncleaned else { return piece };
        *uncleaned += &piece;
        let ready = uncleaned.drain(..uncleaned.trim_end_matches(held).len()).collect();
        JOINED.iter().fold(ready, |text: String, spaced| text.replace(spaced, spaced.trim()))
    }
}

/// BPE keeps the spaces as they were, so `transformers` cleans up after it only if it is asked twice.
fn cleans_up_spaces(tokenizer: &Tokenizer) -> Result<bool> {
    let is_bpe = matches!(tokenizer.inner().get_model(), ModelWrapper::BPE(_));
    let insists =
        tokenizer.config.or("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", false)?;
    Ok(tokenizer.config.or("clean_up_tokenization_spaces", false)? && (!is_bpe || insists))
}
