//! Text to tokens and back, as `AutoTokenizer` of `transformers` does it.

mod added;
mod class;
mod pieces;
mod sentencepiece;
mod steps;
mod window;

use std::fmt::Display;

use serde_json::{Map, Value, from_value, json};
use tegula_core::{Error, Result, ensure, error};
use tegula_runtime::make_room;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{AddedToken, Encoding, ModelWrapper, PostProcessor, TruncationDirection};

use self::added::AddedTokens;
use self::class::Class;
pub use self::pieces::Pieces;
use self::window::Window;
use super::gguf::Vocabulary;
use super::{Config, Folder, read_text};

/// What tokenizing takes at its peak for each byte of text. About 80 were measured, on prose.
const MEMORY_PER_BYTE: usize = 128;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    added: AddedTokens,
    /// The most tokens of a [`Sequence`], and the side on which a longer text is cut.
    limit: usize,
    cut_side: TruncationDirection,
    gives_types: bool,
    /// `tokenizer_config.json`.
    pub config: Config,
}

/// A text or a pair, as an encoder takes it.
pub struct Sequence {
    pub ids: Vec<u32>,
    /// Which text of a pair each token is from, or zeros if the model is not told.
    pub types: Vec<u32>,
    pub truncated: bool,
}

impl Tokenizer {
    pub fn load(folder: &Folder) -> Result<Tokenizer> {
        match folder.gguf() {
            Some(gguf) => Tokenizer::of_gguf(folder, &gguf.vocabulary()?),
            None => Tokenizer::load_with(folder, &folder.model_config()?, &Config::empty(String::new()), false),
        }
    }

    fn of_gguf(folder: &Folder, vocabulary: &Vocabulary) -> Result<Tokenizer> {
        let mut inner = with_steps(vocabulary.model()?.into(), &mut vocabulary.steps()?).map_err(failed)?;
        inner.add_tokens(vocabulary.added_tokens()?).map_err(failed)?;
        let (config, none) = (vocabulary.settings()?, Config::empty(String::new()));
        let added = AddedTokens::read(folder, Class::Plain, &config, &none, &none)?;
        Ok(Tokenizer { inner, added, limit: usize::MAX, cut_side: Default::default(), gives_types: false, config })
    }

    /// `overrides` take precedence over the tokenizer's own settings. `lowercase` lowers all but the special tokens.
    pub fn load_with(folder: &Folder, model: &Config, overrides: &Config, lowercase: bool) -> Result<Tokenizer> {
        let config = folder.optional_config("tokenizer_config.json")?.overridden_by(overrides);
        refuse_unsupported(&config, model)?;
        let (name, class, mut file) = read_vocabulary(folder, &config, model)?;
        let mut summary = Config::empty(format!("{folder}: {name}"));
        ["added_tokens", "padding", "truncation"].into_iter().for_each(|key| summary.set(key, file[key].clone()));

        let added = AddedTokens::read(folder, class, &config, overrides, &summary)?;
        steps::rebuild(&mut file, class, &config, &added)?;
        if lowercase {
            steps::lower_first(&mut file);
        }
        let as_class = if class == Class::Plain { String::new() } else { format!(" by the tokenizer_class {class:?}") };
        let unreadable = |cause| error!(InvalidData, "{folder}: {name} cannot be read{as_class}: {cause}");
        let mut inner = assemble(file).map_err(unreadable)?;
        added.add_to(&mut inner, class)?;
        steps::frame(&mut inner, class, overrides, &added)?;
        inner.set_encode_special_tokens(config.or("split_special_tokens", false)?);

        let cut_side = match config.get::<String>("truncation_side")?.as_deref() {
            Some("left") => TruncationDirection::Left,
            Some("right") => TruncationDirection::Right,
            Some(_) => return Err(config.unsupported("truncation_side")),
            None => summary.section("truncation").get("direction")?.unwrap_or_default(),
        };
        let inputs = config.get::<Vec<String>>("model_input_names")?;
        let gives_types = inputs.map_or(class.gives_token_types(), |names| names.contains(&"token_type_ids".into()));
        Ok(Tokenizer { inner, added, limit: usize::MAX, cut_side, gives_types, config })
    }

    /// The most tokens that the tokenizer's settings allow. They say 10^30 for no limit.
    pub fn stated_limit(&self) -> Result<Option<usize>> {
        let limit = self.config.get::<f64>("model_max_length")?.or(self.config.get("max_len")?);
        Ok(limit.filter(|&limit| limit <= f64::from(u32::MAX)).map(|limit| limit as usize))
    }

    /// Cuts texts, or pairs of them, to `limit` tokens, special ones included.
    pub fn truncate(&mut self, limit: usize, pairs: bool) -> Result<()> {
        let least = self.frame_length(pairs) + 1 + usize::from(pairs);
        ensure!(limit >= least, InvalidArgument, "a length of {limit} tokens leaves no room: {least} are the fewest");
        self.limit = limit;
        Ok(())
    }

    /// How many special tokens go around a text or a pair.
    pub fn frame_length(&self, pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(pair))
    }

    /// The tokens of a prompt.
    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Encoding> {
        let asks_to_fill = self.special("fill_token").is_some_and(|marker| text.contains(marker));
        ensure!(!asks_to_fill, Unsupported, "the text holds the tokenizer's fill_token; infilling is not supported");
        check_memory(text.len())?;
        self.inner.encode_fast(text, add_special_tokens).map_err(failed)
    }

    /// The tokens of a text or a pair, cut to the limit. No more of a huge text is read than decides them.
    pub fn sequence(&self, first: &str, second: Option<&str>) -> Result<Sequence> {
        let room = self.limit.saturating_sub(self.frame_length(second.is_some()));
        // One token more shows a cut.
        let window = Window { tokenizer: &self.inner, kept: room.saturating_add(1), cut: self.cut_side };
        let ids = window.ids(first)?;
        let Some(second) = second else { return self.framed(window.keep(&ids, room), None, ids.len() > room) };

        // The shorter text has up to half of the room, and the longer has the rest.
        let second_ids = window.ids(second)?;
        let are_both_cut = ids.len().min(second_ids.len()) > room;
        let is_first_longer = match are_both_cut && room % 2 == 1 {
            true => window.count(first)? > window.count(second)?,
            false => ids.len() > second_ids.len(),
        };
        let least = ids.len().min(second_ids.len()).min(room / 2);
        let share = if is_first_longer { room - least } else { least };
        let truncated = ids.len() + second_ids.len() > room;
        self.framed(window.keep(&ids, share), Some(window.keep(&second_ids, room - share)), truncated)
    }

    /// A made-up text from all over the vocabulary, of `length` tokens with its special ones.
    pub fn sample(&self, length: usize) -> Result<Sequence> {
        let last = self.inner.get_vocab_size(false).saturating_sub(1);
        let length = length.saturating_sub(self.frame_length(false)).max(1);
        let ids: Vec<_> = (0..length).map(|step| (last * (step + 2) / (length + 2)) as u32).collect();
        self.framed(&ids, None, false)
    }

    /// Puts the special tokens around a text or a pair.
    pub fn framed(&self, first: &[u32], second: Option<&[u32]>, truncated: bool) -> Result<Sequence> {
        let encoding = |ids: &[u32]| ids.iter().map(|&id| (id, String::new(), (0, 0), None, 0)).collect();
        let tokens = self.inner.post_process(encoding(first), second.map(encoding), true).map_err(failed)?;
        let types = if self.gives_types { tokens.get_type_ids().to_vec() } else { vec![0; tokens.len()] };
        Ok(Sequence { ids: tokens.get_ids().to_vec(), types, truncated })
    }

    /// The text without special tokens. Bytes that make no whole character become U+FFFD.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(failed)
    }

    /// A special token by its role, such as `eos_token`.
    pub fn special(&self, role: &str) -> Option<&str> {
        self.added.role(role)
    }

    /// Each role, with the text of its token.
    pub fn roles(&self) -> impl Iterator<Item = (&str, &str)> {
        self.added.roles()
    }

    /// The token that is this text, if decoding leaves it out.
    pub fn silent_token(&self, text: &str) -> Option<u32> {
        self.inner.token_to_id(text).filter(|_| self.inner.get_added_vocabulary().is_special_token(text))
    }

    pub fn inner(&self) -> &tokenizers::Tokenizer {
        &self.inner
    }

    /// Whether the settings name this token as special.
    pub fn is_special(&self, id: u32) -> bool {
        self.added.special().any(|token| self.inner.token_to_id(&token.content) == Some(id))
    }
}

fn refuse_unsupported(config: &Config, model: &Config) -> Result<()> {
    if config.raw("auto_map").is_array() || config.section("auto_map").has("AutoTokenizer") {
        return Err(config.unsupported("auto_map"));
    }
    config.only("fast_tokenizer_files", json!([]))?;
    config.only("sanitize_control_tokens", false)?;
    if ["ministral", "mistral", "mistral3"].contains(&model.text("model_type", "")?) {
        config.only("fix_mistral_regex", false)?;
    }
    Ok(())
}

/// The name of the file that has the vocabulary, the class that reads it, and its contents as `tokenizer.json`.
fn read_vocabulary(folder: &Folder, config: &Config, model: &Config) -> Result<(&'static str, Class, Value)> {
    let unreadable = |name: &str, cause: &dyn Display| error!(InvalidData, "{folder}: {name} cannot be read: {cause}");
    let text = |name: &str| {
        let path = folder.find(name)?;
        path.map(|path| read_text(&path).map_err(|cause| unreadable(name, &cause))).transpose()
    };
    if let Some(text) = text("tokenizer.json")? {
        let file: Map<_, _> = serde_json::from_str(&text).map_err(|cause| unreadable("tokenizer.json", &cause))?;
        return Ok(("tokenizer.json", Class::for_file(config, model, &text)?, file.into()));
    }
    if let Some(text) = text("vocab.txt")? {
        let pieces = WordPiece::read_bytes(text.as_bytes()).map_err(|cause| unreadable("vocab.txt", &cause))?;
        let file = json!({"model": {"vocab": Value::from_iter(pieces)}});
        return Ok(("vocab.txt", Class::for_word_pieces(config, model)?, file));
    }
    // These files lack the steps around the vocabulary, which only a class then has.
    let class = Class::for_file(config, model, "").unwrap_or(Class::Plain);
    if class == Class::DebertaV2
        && let Some(path) = folder.find("spm.model")?
    {
        let bytes = std::fs::read(path).map_err(|cause| unreadable("spm.model", &cause))?;
        return Ok(("spm.model", class, sentencepiece::read(&bytes).map_err(|cause| unreadable("spm.model", &cause))?));
    }
    if class != Class::Plain
        && let Some(tokens) = text("vocab.json")?
        && let Some(merges) = text("merges.txt")?
    {
        let tokens: Value = serde_json::from_str(&tokens).map_err(|cause| unreadable("vocab.json", &cause))?;
        let merges = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
        return Ok(("vocab.json", class, json!({"model": {"vocab": tokens, "merges": Value::from_iter(merges)}})));
    }
    let missing = folder.missing("tokenizer.json");
    let remedy = "AutoTokenizer's save_pretrained, in transformers, makes one from a model's other tokenizer files";
    Err(Error::new(missing.code(), format!("{missing}; {remedy}")))
}

/// Leaves out the file's padding and truncation, which are only what its last user had set.
fn assemble(mut file: Value) -> tokenizers::Result<tokenizers::Tokenizer> {
    let mut model = file["model"].take();
    // Naming the kind spares two copies of the vocabulary.
    let kind = model.as_object_mut().and_then(|keys| keys.remove("type"));
    let model = match kind.as_ref().and_then(Value::as_str) {
        Some("BPE") => ModelWrapper::BPE(from_value(model)?),
        Some("Unigram") => ModelWrapper::Unigram(from_value(model)?),
        Some("WordLevel") => ModelWrapper::WordLevel(from_value(model)?),
        Some("WordPiece") => ModelWrapper::WordPiece(from_value(model)?),
        Some(kind) => return Err(format!("there is no model of the type {kind:?}").into()),
        None => from_value(model)?,
    };
    with_steps(model, &mut file)
}

/// A model with the steps and the added tokens of a `tokenizer.json`.
fn with_steps(model: ModelWrapper, file: &mut Value) -> tokenizers::Result<tokenizers::Tokenizer> {
    let mut tokenizer: tokenizers::Tokenizer = tokenizers::TokenizerBuilder::new()
        .with_model(model)
        .with_normalizer(from_value::<Option<tokenizers::NormalizerWrapper>>(file["normalizer"].take())?)
        .with_pre_tokenizer(from_value::<Option<tokenizers::PreTokenizerWrapper>>(file["pre_tokenizer"].take())?)
        .with_post_processor(from_value::<Option<tokenizers::PostProcessorWrapper>>(file["post_processor"].take())?)
        .with_decoder(from_value::<Option<tokenizers::DecoderWrapper>>(file["decoder"].take())?)
        .build()?
        .into();
    tokenizer.add_tokens(from_value::<Option<Vec<AddedToken>>>(file["added_tokens"].take())?.unwrap_or_default())?;
    Ok(tokenizer)
}

/// The library allocates outside the pool, so the limit is checked for it.
fn check_memory(text_bytes: usize) -> Result<()> {
    let needed = text_bytes.saturating_mul(MEMORY_PER_BYTE);
    make_room(needed).map_err(|error| error.context(format_args!("tokenizing {text_bytes} bytes of text at once")))
}

fn failed(cause: impl Display) -> Error {
    error!(InvalidData, "the tokenizer failed: {cause}")
}
