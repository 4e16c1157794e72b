//! The bytes that each token adds to a text. Decoding gives only whole characters, and a token may be part of one.

use tokenizers::Decoder;

use crate::files::Tokenizer;

/// Decoders treat the first token of a text differently, so this one goes before the token in question.
const LEAD: &str = "a";

pub struct Spelling<'a> {
    tokenizer: &'a tokenizers::Tokenizer,
    is_byte_level: bool,
    has_byte_fallback: bool,
}

impl<'a> Spelling<'a> {
    pub fn of(tokenizer: &'a Tokenizer) -> Self {
        let tokenizer = tokenizer.inner();
        let decoder = serde_json::to_string(&tokenizer.get_decoder()).unwrap_or_default();
        let has_step = |name| decoder.contains(&format!(r#""type":"{name}""#));
        Spelling { tokenizer, is_byte_level: has_step("ByteLevel"), has_byte_fallback: has_step("ByteFallback") }
    }

    /// Whether a text loses the space that its first token begins with, as in SentencePiece.
    pub fn drops_first_space(&self) -> bool {
        !self.is_byte_level && self.decode(&["\u{2581}a"]) == "a"
    }

    /// What the vocabulary calls a token.
    pub fn name(&self, token: u32) -> String {
        self.tokenizer.id_to_token(token).unwrap_or_default()
    }

    /// A special token has none, nor has a number that the tokenizer does not know.
    pub fn bytes(&self, token: u32) -> Vec<u8> {
        let name = self.name(token);
        if name.is_empty() || self.tokenizer.get_added_vocabulary().is_special_token(&name) {
            vec![]
        } else if self.is_byte_level {
            name.chars().map(byte_of).collect::<Option<_>>().unwrap_or_else(|| name.into_bytes())
        } else if let Some(byte) = fallback_byte(&name).filter(|_| self.has_byte_fallback) {
            vec![byte]
        } else {
            let text = self.decode(&[LEAD, &name]);
            text.strip_prefix(LEAD).unwrap_or(&text).into()
        }
    }

    fn decode(&self, names: &[&str]) -> String {
        let decoded =
            |decoder: &tokenizers::DecoderWrapper| decoder.decode(names.iter().map(|&it| it.into()).collect());
        self.tokenizer.get_decoder().map_or_else(|| names.join(" "), |decoder| decoded(decoder).unwrap_or_default())
    }
}

/// Tokens as the text of their bytes, which is what a grammar has checked. A decoder may give another, by cleaning up
/// spaces or by reading the first token differently.
pub struct SpelledStream<'a> {
    spelling: Spelling<'a>,
    drops_space: bool,
    /// The beginning of a character.
    held: Vec<u8>,
}

impl<'a> SpelledStream<'a> {
    /// Unless the text `continues` another, it may lose its first space.
    pub fn new(tokenizer: &'a Tokenizer, continues: bool) -> Self {
        let spelling = Spelling::of(tokenizer);
        SpelledStream { drops_space: !continues && spelling.drops_first_space(), spelling, held: vec![] }
    }

    /// The text that the token completes, which may be none.
    pub fn push(&mut self, token: u32) -> String {
        let bytes = self.spelling.bytes(token);
        self.held.extend(bytes.strip_prefix(b" ").filter(|_| self.drops_space).unwrap_or(&bytes));
        self.drops_space &= bytes.is_empty();
        let whole = self.held.utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned();
        self.held.drain(..whole.len());
        whole
    }

    pub fn rest(&self) -> String {
        String::from_utf8_lossy(&self.held).into()
    }
}

/// GPT-2 writes a visible byte as itself, and the others, in order, as the characters from U+0100 on.
fn byte_of(character: char) -> Option<u8> {
    match u32::from(character) {
        code @ (0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff) => Some(code as u8),
        code @ 0x100..=0x120 => Some((code - 0x100) as u8),
        code @ 0x121..=0x142 => Some((code - 0x121 + 0x7f) as u8),
        0x143 => Some(0xad),
        _ => None,
    }
}

/// SentencePiece writes a byte as `<0x0A>`.
fn fallback_byte(name: &str) -> Option<u8> {
    let digits = name.strip_prefix("<0x")?.strip_suffix('>').filter(|digits| digits.len() == 2)?;
    u8::from_str_radix(digits, 16).ok()
}
