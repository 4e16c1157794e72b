//! Text to tokens and back, by `tokenizer.json` or, for older BERT models, `vocab.txt`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use tegula_core::{Error, Result, ensure, error};
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::{BertNormalizer, NormalizerWrapper};
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::{AddedToken, Encoding, PostProcessor, TruncationDirection, TruncationParams};

use super::{Config, Folder};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    limit: usize,
    /// `tokenizer_config.json`.
    pub config: Config,
}

impl Tokenizer {
    /// The padding and truncation in `tokenizer.json` are only what its last user had set, so they are dropped.
    pub fn load(folder: &Folder) -> Result<Tokenizer> {
        let config = folder.optional_config("tokenizer_config.json")?;
        let unreadable = |file: &str, cause| error!(InvalidData, "{folder}: {file} cannot be read: {cause}");
        let class = config.text("tokenizer_class", "BertTokenizer")?.trim_end_matches("Fast");
        let is_bert = ["BertTokenizer", "DistilBertTokenizer"].contains(&class);
        let mut inner = if let Some(path) = folder.find("tokenizer.json")? {
            tokenizers::Tokenizer::from_file(path).map_err(|cause| unreadable("tokenizer.json", cause))?
        } else if let Some(path) = folder.find("vocab.txt")? {
            if !is_bert {
                return Err(config.unsupported("tokenizer_class"));
            }
            config.only("do_basic_tokenize", true)?;
            let added = folder.optional_config("added_tokens.json")?.whole()?.unwrap_or_default();
            word_pieces(&path, added, &config).map_err(|cause| unreadable("vocab.txt", cause))?
        } else {
            return Err(folder.missing("tokenizer.json"));
        };
        // Where the two files differ, BERT's tokenizer in `transformers` goes by its settings.
        if is_bert && let Some(&NormalizerWrapper::BertNormalizer(mut normalizer)) = inner.get_normalizer() {
            normalizer.lowercase = config.or("do_lower_case", normalizer.lowercase)?;
            normalizer.strip_accents = config.get("strip_accents")?.or(normalizer.strip_accents);
            normalizer.handle_chinese_chars = config.or("tokenize_chinese_chars", normalizer.handle_chinese_chars)?;
            inner.with_normalizer(Some(normalizer)).map_err(failed)?;
        }
        inner.with_padding(None).with_truncation(None).map_err(failed)?;
        Ok(Tokenizer { inner, limit: usize::MAX, config })
    }

    /// The most tokens that the tokenizer's settings allow. They say 10^30 for no limit.
    pub fn stated_limit(&self) -> Result<Option<usize>> {
        let limit = self.config.get::<f64>("model_max_length")?;
        Ok(limit.filter(|&limit| limit <= f64::from(u32::MAX)).map(|limit| limit as usize))
    }

    /// Cuts texts, or pairs of them, to `limit` tokens, special ones included.
    pub fn truncate(&mut self, limit: usize, pairs: bool) -> Result<()> {
        let special = self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(pairs));
        let least = special + 1 + usize::from(pairs);
        ensure!(limit >= least, InvalidArgument, "a length of {limit} tokens leaves no room: {least} are the fewest");
        let direction = match self.config.text("truncation_side", "right")? {
            "left" => TruncationDirection::Left,
            _ => TruncationDirection::Right,
        };
        // The library stops reading at its limit, so a cut shows only if special tokens or this margin lie beyond ours.
        let max_length = limit.saturating_add(usize::from(special == 0));
        self.limit = limit;
        let truncation = TruncationParams { max_length, direction, ..Default::default() };
        self.inner.with_truncation(Some(truncation)).map(drop).map_err(failed)
    }

    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Encoding> {
        self.inner.encode_fast(text, add_special_tokens).map(|tokens| self.cut(tokens)).map_err(failed)
    }

    pub fn encode_pair(&self, first: &str, second: &str) -> Result<Encoding> {
        self.inner.encode_fast((first, second), true).map(|tokens| self.cut(tokens)).map_err(failed)
    }

    fn cut(&self, mut tokens: Encoding) -> Encoding {
        self.inner.get_truncation().inspect(|truncation| tokens.truncate(self.limit, 0, truncation.direction));
        tokens
    }

    /// The text without special tokens. Bytes that make no whole character become U+FFFD.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(failed)
    }

    /// A special token by its role, such as `eos_token`.
    pub fn special(&self, role: &str) -> Option<&str> {
        special_token(&self.config, role)
    }

    pub fn special_id(&self, role: &str) -> Option<u32> {
        self.inner.token_to_id(self.special(role)?)
    }
}

fn special_token<'a>(config: &'a Config, role: &str) -> Option<&'a str> {
    config.raw(role).as_str().or(config.raw(role)["content"].as_str())
}

fn word_pieces(
    vocabulary: &Path,
    added: BTreeMap<String, u32>,
    config: &Config,
) -> tokenizers::Result<tokenizers::Tokenizer> {
    let token = |role: &str| {
        let default = || format!("[{}]", role.to_uppercase());
        special_token(config, &format!("{role}_token")).map_or_else(default, str::to_owned)
    };
    let pieces = WordPiece::read_bytes(&std::fs::read(vocabulary)?)?;
    let mut tokenizer = tokenizers::Tokenizer::new(WordPiece::builder().vocab(pieces).unk_token(token("unk")).build()?);
    let [sep, cls] = ["sep", "cls"].map(|role| match tokenizer.token_to_id(&token(role)) {
        Some(id) => Ok((token(role), id)),
        None => Err(format!("it has no {}", token(role))),
    });
    tokenizer
        .with_normalizer(Some(BertNormalizer::default()))?
        .with_pre_tokenizer(Some(BertPreTokenizer))
        .with_post_processor(Some(BertProcessing::new(sep?, cls?)))
        .add_special_tokens(["unk", "sep", "pad", "cls", "mask"].map(|role| AddedToken::from(token(role), true)))?;
    // Each takes the next free number.
    let by_number: BTreeMap<_, _> = added.into_iter().map(|(token, number)| (number, token)).collect();
    let is_new = |token: &String| tokenizer.token_to_id(token).is_none();
    let new: Vec<_> = by_number.into_values().filter(is_new).map(|token| AddedToken::from(token, false)).collect();
    tokenizer.add_tokens(new)?;
    Ok(tokenizer)
}

fn failed(cause: impl Display) -> Error {
    error!(InvalidData, "the tokenizer failed: {cause}")
}
