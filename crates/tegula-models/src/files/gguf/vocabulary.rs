//! The tokenizer that a GGUF file describes, in the terms of the `tokenizers` library.

use serde_json::{Value, json};
use tegula_core::{Error, Result, ensure};
use tegula_runtime::make_room;
use tokenizers::AddedToken;
use tokenizers::models::bpe::{BPE, Merges, Vocab};

use super::metadata::{Keys, Metadata};
use super::words::Words;
use crate::files::Config;

/// The largest vocabularies have a quarter as many tokens, and a tenth as many that are matched whole.
const MAX_TOKENS: usize = 1 << 20;
const MAX_ADDED_BYTES: usize = 1 << 20;
/// SentencePiece's merges are found by trying each cut of each piece, so their cost needs limits of its own.
const MAX_PIECE_BYTES: usize = 512;
const MAX_MERGES: usize = 1 << 21;
const MAX_MERGE_BYTES: usize = 64 << 20;
/// What the library takes for each token or merge while it is being built, beside the text.
const MEMORY_PER_ENTRY: usize = 192;
const SPACE: &str = "▁";

/// Many files name just one token that ends a text, though their models use several. These end one wherever they are.
const END_TOKENS: [&str; 8] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<end_of_turn>",
    "<｜end▁of▁sentence｜>",
];
/// These do only as control tokens, since other vocabularies have them as plain text: `</s>` is also HTML.
const END_CONTROL_TOKENS: [&str; 10] =
    ["</s>", "<eos>", "[EOS]", "<EOT>", "▁<EOT>", "[EOT]", "<|eot|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"];

/// What `tokenizer.ggml.token_type` says of a token.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Normal,
    /// It is matched whole, and left out when decoding.
    Control,
    /// It is matched whole, but is text.
    UserDefined,
    Unused,
    Byte,
}

pub struct Vocabulary<'a> {
    keys: Keys<'a>,
    tokens: &'a [String],
    kinds: Vec<Kind>,
    /// `None` for SentencePiece, which takes a text whole.
    words: Option<Words>,
    bos: Option<usize>,
    eos: Option<usize>,
    ends: Vec<usize>,
}

impl<'a> Vocabulary<'a> {
    pub(super) fn read(metadata: &'a Metadata) -> Result<Vocabulary<'a>> {
        let keys = metadata.under("tokenizer.ggml");
        let words = match keys.need::<String>("model")?.as_str() {
            "llama" => None,
            "gpt2" => {
                Some(Words::named(&keys.or("pre", "default".to_owned())?).ok_or_else(|| keys.unsupported("pre"))?)
            }
            _ => return Err(keys.unsupported("model")),
        };
        for name in ["normalizer.lowercase", "normalizer.strip_accents", "remove_extra_whitespaces"] {
            keys.only(name, false)?;
        }
        keys.only("precompiled_charsmap", Value::Null)?;

        let tokens = metadata.texts(&keys.key("tokens"))?;
        let (model, count) = (metadata.values.name(), tokens.len());
        ensure!(count <= MAX_TOKENS, Unsupported, "{model}: it has {count} tokens, and the limit is {MAX_TOKENS}");
        let kind = |code: i32| match code {
            1 => Kind::Normal,
            2 | 3 => Kind::Control,
            4 => Kind::UserDefined,
            6 => Kind::Byte,
            _ => Kind::Unused,
        };
        let codes = metadata.numbers(&keys.key("token_type"), Some(count))?.unwrap_or_else(|| vec![1; count]);
        let kinds = codes.into_iter().map(kind).collect();

        let mut vocabulary = Vocabulary { keys, tokens, kinds, words, bos: None, eos: None, ends: vec![] };
        (vocabulary.bos, vocabulary.eos) = (vocabulary.id("bos", Some(1))?, vocabulary.id("eos", Some(2))?);
        vocabulary.find_ends()?;
        Ok(vocabulary)
    }

    /// The token that has a role. `usual` is SentencePiece's default.
    fn id(&self, role: &str, usual: Option<usize>) -> Result<Option<usize>> {
        // Writers say "none" with -1, whether or not the type has a sign.
        let id = self.keys.get::<i64>(&format!("{role}_token_id"))?.map(|id| id.try_into().unwrap_or(usize::MAX));
        Ok(id.or(usual.filter(|_| self.words.is_none())).filter(|&id| id < self.tokens.len()))
    }

    fn find_ends(&mut self) -> Result<()> {
        self.ends.extend(self.eos);
        for role in ["eot", "eom", "fim_pad", "fim_rep", "fim_sep"] {
            self.ends.extend(self.id(role, None)?);
        }
        for (id, (token, kind)) in self.tokens.iter().zip(&mut self.kinds).enumerate() {
            if END_TOKENS.contains(&&**token) || (*kind == Kind::Control && END_CONTROL_TOKENS.contains(&&**token)) {
                *kind = Kind::Control;
                self.ends.push(id);
            }
        }
        Ok(())
    }

    /// The tokens that end a generation, with the end-of-sequence token first.
    pub(super) fn end_tokens(&self) -> Vec<usize> {
        let mut seen = std::collections::BTreeSet::new();
        self.ends.iter().copied().filter(|&id| seen.insert(id)).collect()
    }

    /// What `tokenizer_config.json` would hold: the chat templates, and the tokens that they refer to.
    pub fn settings(&self) -> Result<Config> {
        let values = &self.keys.metadata.values;
        let mut settings = json!({});
        let roles = [
            ("bos", self.bos),
            ("eos", self.eos),
            ("unk", self.id("unknown", None)?),
            ("pad", self.id("padding", None)?),
        ];
        for (role, id) in roles {
            settings[format!("{role}_token")] = id.map(|id| self.tokens[id].as_str()).into();
        }
        for (name, key) in [("default", "tokenizer.chat_template"), ("tool_use", "tokenizer.chat_template.tool_use")] {
            settings["chat_template"][name] = values.get::<String>(key)?.into();
        }
        Ok(Config::new(values.name().to_owned(), settings))
    }

    pub fn model(&self) -> Result<BPE> {
        let vocabulary = self.by_text()?;
        let builder = match &self.words {
            Some(words) => {
                BPE::builder().ignore_merges(words.ignores_merges).vocab_and_merges(vocabulary, self.listed_merges()?)
            }
            None => {
                let merges = self.merges_by_score(&vocabulary)?;
                let unknown = self.id("unknown", Some(0))?.map(|id| self.tokens[id].clone());
                let builder = BPE::builder().byte_fallback(true).vocab_and_merges(vocabulary, merges);
                unknown.into_iter().fold(builder, |builder, token| builder.unk_token(token))
            }
        };
        builder.build().map_err(|cause| self.invalid("merges", cause.to_string().escape_debug()))
    }

    fn by_text(&self) -> Result<Vocab> {
        // Unused tokens at the end only pad the embeddings, and have no text.
        let used = self.kinds.iter().rposition(|&kind| kind != Kind::Unused).map_or(0, |last| last + 1);
        make_room(used * MEMORY_PER_ENTRY)?;
        let mut vocabulary = Vocab::with_capacity(used);
        for (id, token) in self.tokens[..used].iter().enumerate() {
            let text = if token.is_empty() { format!("[EMPTY_{id}]") } else { token.clone() };
            if let Some(other) = vocabulary.insert(text, id as u32) {
                return Err(self.invalid("tokens", format_args!("the tokens {other} and {id} are the same")));
            }
        }
        Ok(vocabulary)
    }

    fn listed_merges(&self) -> Result<Merges> {
        let merges = self.keys.metadata.texts(&self.keys.key("merges"))?;
        make_room(merges.len() * MEMORY_PER_ENTRY)?;
        // The library panics on a merge that is longer than any token.
        let used = self.tokens.iter().zip(&self.kinds).filter(|(_, kind)| **kind != Kind::Unused);
        let longest = used.map(|(token, _)| token.len()).max().unwrap_or(0);
        let pair = |(index, merge): (usize, &String)| match merge.split_once(' ') {
            Some((left, right)) if left.len() + right.len() <= longest => Ok((left.to_owned(), right.to_owned())),
            _ => Err(self.invalid("merges", format_args!("number {index} does not make a token of two others"))),
        };
        merges.iter().enumerate().map(pair).collect()
    }

    /// SentencePiece joins the two neighbours that make the piece with the best score. So any way of cutting a piece in
    /// two others is a merge, and the scores give their order.
    fn merges_by_score(&self, vocabulary: &Vocab) -> Result<Merges> {
        let count = self.tokens.len();
        let scores = self.keys.metadata.numbers(&self.keys.key("scores"), Some(count))?;
        let scores: Vec<f32> = scores.unwrap_or_else(|| vec![0.0; count]);
        let is_text = |id: usize| matches!(self.kinds[id], Kind::Normal | Kind::UserDefined);
        let is_piece = |text: &str| vocabulary.get(text).is_some_and(|&id| is_text(id as usize));
        let (mut cuts, mut bytes) = (vec![], 0);
        for (id, piece) in self.tokens.iter().enumerate().filter(|&(id, _)| is_text(id)) {
            if piece.len() > MAX_PIECE_BYTES || cuts.len() > MAX_MERGES || bytes > MAX_MERGE_BYTES {
                return Err(self.invalid("tokens", "the pieces are too long, or join in too many ways"));
            }
            for (cut, _) in piece.char_indices().skip(1) {
                if is_piece(&piece[..cut]) && is_piece(&piece[cut..]) {
                    cuts.push((id, cut));
                    bytes += piece.len();
                }
            }
        }
        // Runs of spaces have equal scores, and grow from the left.
        cuts.sort_by(|&(a, a_cut), &(b, b_cut)| scores[b].total_cmp(&scores[a]).then(b_cut.cmp(&a_cut)));
        make_room(cuts.len() * MEMORY_PER_ENTRY + bytes)?;
        let pair = |(id, cut): (usize, usize)| (self.tokens[id][..cut].to_owned(), self.tokens[id][cut..].to_owned());
        Ok(cuts.into_iter().map(pair).collect())
    }

    /// The tokens that are matched whole, ahead of the vocabulary.
    pub fn added_tokens(&self) -> Result<Vec<AddedToken>> {
        // In Phi-3, those that mark turns take the whitespace after them. The file has no key for that.
        let general = self.keys.metadata.under("general");
        let name = general.or("name", String::new())?.to_lowercase().replace('-', "");
        let is_phi =
            self.words.is_none() && (general.need::<String>("architecture")? == "phi3" || name.contains("phi3"));
        let added = |(text, &kind): (&String, &Kind)| {
            let takes_space = is_phi && !["<unk>", "<s>", "<|endoftext|>"].contains(&text.as_str());
            let is_added = matches!(kind, Kind::Control | Kind::UserDefined);
            is_added.then(|| AddedToken::from(text, kind == Kind::Control).normalized(false).rstrip(takes_space))
        };
        let tokens = Vec::from_iter(self.tokens.iter().zip(&self.kinds).filter_map(added));
        if tokens.iter().map(|token| token.content.len()).sum::<usize>() > MAX_ADDED_BYTES {
            return Err(self.invalid("token_type", "too many tokens are control or user-defined ones"));
        }
        Ok(tokens)
    }

    /// The steps around the model, as `tokenizer.json` has them.
    pub fn steps(&self) -> Result<Value> {
        let mut steps = self.words.as_ref().map_or_else(|| self.piece_steps(), |words| self.byte_steps(words))?;
        steps["post_processor"] = self.frame()?;
        Ok(steps)
    }

    fn byte_steps(&self, words: &Words) -> Result<Value> {
        self.keys.only("metaspace.prepend_scheme", "never")?;
        let split =
            |pattern| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
        let cuts = Vec::from_iter(words.patterns.iter().map(split).chain([bytes.clone()]));
        Ok(json!({
            "normalizer": self.keys.or("normalizer.nfc", words.composes_accents)?.then(|| json!({"type": "NFC"})),
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": cuts},
            "decoder": bytes,
        }))
    }

    fn piece_steps(&self) -> Result<Value> {
        self.keys.only("normalizer.nfc", false)?;
        let replace = |old, new| json!({"type": "Replace", "pattern": {"String": old}, "content": new});
        let mut normalizers = vec![replace(" ", SPACE)];
        let mut decoders = vec![replace(SPACE, " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        let scheme = self.keys.get::<String>("metaspace.prepend_scheme")?;
        let mut metaspace = Value::Null;
        if self.keys.or("add_space_prefix", true)? && scheme.as_deref() != Some("never") {
            // Without a scheme, a space goes before the text and after each added token, even if one is there.
            match scheme {
                None => normalizers.insert(0, json!({"type": "Prepend", "prepend": SPACE})),
                Some(it) => {
                    metaspace = json!({"type": "Metaspace", "replacement": SPACE, "prepend_scheme": it, "split": false})
                }
            }
            decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        }
        Ok(json!({
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": metaspace,
            "decoder": {"type": "Sequence", "decoders": decoders},
        }))
    }

    /// The step that puts tokens before and after a text.
    fn frame(&self) -> Result<Value> {
        let (mut parts, mut tokens) = (vec![json!({"Sequence": {"id": "A", "type_id": 0}})], json!({}));
        let adds_bos = self.bos.is_some() && self.words.as_ref().is_none_or(|words| words.adds_bos);
        for (role, id, usual, place) in [("eos", self.eos, false, 1), ("bos", self.bos, adds_bos, 0)] {
            let key = format!("add_{role}_token");
            if self.keys.or(&key, usual)? {
                let id = id.ok_or_else(|| self.invalid(&key, "there is no such token"))?;
                let text = &self.tokens[id];
                tokens[text] = json!({"id": text, "ids": [id], "tokens": [text]});
                parts.insert(place, json!({"SpecialToken": {"id": text, "type_id": 0}}));
            }
        }
        Ok(json!({"type": "TemplateProcessing", "single": parts, "pair": parts, "special_tokens": tokens}))
    }

    fn invalid(&self, name: &str, why: impl std::fmt::Display) -> Error {
        self.keys.metadata.values.invalid(format_args!("{}: {why}", self.keys.key(name)))
    }
}
