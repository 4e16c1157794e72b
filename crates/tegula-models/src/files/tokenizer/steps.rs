//! The steps that each class puts around a vocabulary, written as `tokenizer.json` would have them.

use serde_json::{Value, json};
use tegula_core::Result;
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};

use super::added::AddedTokens;
use super::class::Class;
use super::failed;
use crate::files::Config;

/// Puts the class's own model, normaliser, pre-tokenizer and decoder in place of the file's.
pub fn rebuild(file: &mut Value, class: Class, settings: &Config, added: &AddedTokens) -> Result<()> {
    let unknown = added.role("unk_token");
    let mut steps = match class {
        Class::Plain => return Ok(()),
        Class::Bert | Class::DistilBert | Class::Funnel | Class::MpNet => word_pieces(class, settings, unknown)?,
        Class::Deberta
        | Class::Gpt2
        | Class::GptNeoX
        | Class::Qwen2
        | Class::Qwen3_5
        | Class::Roberta
        | Class::Whisper => byte_pairs(class, settings)?,
        Class::Clip => lowered_words(unknown),
        Class::CodeLlama | Class::Gemma | Class::Llama => character_pairs(class, settings, unknown)?,
        Class::Herbert => json!({
            "model": {"type": "BPE", "unk_token": unknown, "end_of_word_suffix": "</w>"},
            "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": false},
            "pre_tokenizer": step("BertPreTokenizer"),
            "decoder": {"type": "BPEDecoder", "suffix": "</w>"},
        }),
        Class::Albert
        | Class::BigBird
        | Class::Camembert
        | Class::DebertaV2
        | Class::RemBert
        | Class::T5
        | Class::XlmRoberta
        | Class::XlNet => {
            let mut pieces = file["model"]["vocab"].as_array().into_iter().flatten();
            let unknown = pieces.position(|piece| piece[0].as_str() == unknown);
            unigrams(class, settings, unknown, character_map(&file["normalizer"]))?
        }
    };
    let mut old = file["model"].take();
    let mut take = |key: &str| old.get_mut(key).map(Value::take);
    steps["model"]["vocab"] = take("vocab").into();
    steps["model"]["merges"] = take("merges").unwrap_or(json!([]));
    for key in ["model", "normalizer", "pre_tokenizer", "decoder", "added_tokens"] {
        file[key] = steps[key].take();
    }
    Ok(())
}

fn word_pieces(class: Class, settings: &Config, unknown: Option<&str>) -> Result<Value> {
    Ok(json!({
        "model": {
            "type": "WordPiece", "unk_token": unknown, "continuing_subword_prefix": "##", "max_input_chars_per_word": 100,
        },
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": class != Class::Funnel || settings.or("clean_text", true)?,
            "handle_chinese_chars": settings.or("tokenize_chinese_chars", true)?,
            "strip_accents": settings.get::<bool>("strip_accents")?,
            "lowercase": settings.or("do_lower_case", true)?,
        },
        "pre_tokenizer": step("BertPreTokenizer"),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    }))
}

fn byte_pairs(class: Class, settings: &Config) -> Result<Value> {
    let letters = match class {
        Class::Qwen2 => Some(r"\p{L}"),
        Class::Qwen3_5 => Some(r"\p{L}\p{M}"),
        _ => None,
    };
    let split = letters.map(|letters| {
        let words = format!(r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+|\p{{N}}");
        let pattern = format!(r"{words}| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+");
        json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false})
    });
    let spaced = settings.or("add_prefix_space", false)?;
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": spaced, "trim_offsets": true, "use_regex": split.is_none()});
    Ok(json!({
        "model": {"type": "BPE"},
        "normalizer": (split.is_some() || class == Class::GptNeoX).then(|| step("NFC")),
        "pre_tokenizer": sequence("pretokenizers", [split, Some(bytes.clone())]),
        "decoder": bytes,
    }))
}

/// CLIP's byte-pair encoding, which drops white space and marks the end of each word instead.
fn lowered_words(unknown: Option<&str>) -> Value {
    let pattern = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+";
    let words = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Removed", "invert": true});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    json!({
        "model": {"type": "BPE", "unk_token": unknown, "end_of_word_suffix": "</w>"},
        "normalizer": sequence("normalizers", [step("NFC"), replace("Regex", r"\s+", " "), step("Lowercase")].map(Some)),
        "pre_tokenizer": sequence("pretokenizers", [words, bytes.clone()].map(Some)),
        "decoder": sequence("decoders", [bytes, replace("String", "</w>", " ")].map(Some)),
    })
}

/// SentencePiece's byte-pair encoding, which falls back on bytes only for a character that it lacks.
fn character_pairs(class: Class, settings: &Config, unknown: Option<&str>) -> Result<Value> {
    let spaced = settings.or("add_prefix_space", true)?;
    let scheme = match spaced {
        true if class == Class::Llama && settings.or("legacy", false)? => "always",
        true => "first",
        false => "never",
    };
    let strips = class == Class::CodeLlama || (class == Class::Llama && spaced);
    let strip = strips.then(|| json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    let spaces = replace("String", "▁", " ");
    let unknown = unknown.filter(|_| class != Class::Llama);
    Ok(json!({
        "model": {"type": "BPE", "unk_token": unknown, "fuse_unk": true, "byte_fallback": true},
        "normalizer": (class == Class::Gemma).then(|| replace("String", " ", "▁")),
        "pre_tokenizer": (class != Class::Gemma).then(|| metaspace(scheme, false)),
        "decoder": sequence("decoders", [Some(spaces), Some(step("ByteFallback")), Some(step("Fuse")), strip]),
    }))
}

/// `unknown` is where the vocabulary has the unknown token, and `map` is SentencePiece's table of characters.
fn unigrams(class: Class, settings: &Config, unknown: Option<usize>, map: Option<Value>) -> Result<Value> {
    let lowercase = settings.or("do_lower_case", class == Class::Albert)?.then(|| step("Lowercase"));
    let quotes = ["``", "''"].map(|quote| Some(replace("String", quote, "\"")));
    let keeps_accents = class != Class::XlNet && settings.or("keep_accents", class == Class::RemBert)?;
    let accents = ["NFKD", "StripAccents"].map(|kind| (!keeps_accents).then(|| step(kind)));
    let spaces = |content: &str| Some(replace("Regex", " {2,}", content));
    let strip = Some(json!({"type": "Strip", "strip_left": false, "strip_right": true}));
    let normalizers = match class {
        Class::Albert | Class::XlNet => [quotes, accents, [lowercase, map]].concat(),
        Class::BigBird => vec![Some(replace("Regex", r" +\z", "")), spaces("▁")],
        Class::DebertaV2 if map.is_some() => vec![lowercase, map, strip, spaces(" ")],
        Class::DebertaV2 => vec![lowercase, Some(replace("Regex", r"\s{2,}|[\n\r\t]", " ")), Some(step("NFC")), strip],
        Class::RemBert => [&quotes[..], &[spaces(" ")], &accents, &[lowercase, map]].concat(),
        _ => vec![map],
    };
    let unknown = match class {
        Class::Albert => 1,
        Class::BigBird => unknown.unwrap_or(100),
        Class::Camembert => unknown.unwrap_or(0),
        Class::DebertaV2 => unknown.unwrap_or(settings.or("unk_id", 1)?),
        Class::RemBert | Class::T5 => 2,
        Class::XlNet => settings.or("unk_id", 0)?,
        _ => 3,
    };
    let split = match class {
        Class::BigBird | Class::RemBert => None,
        Class::DebertaV2 => settings.or("split_by_punct", false)?.then(|| step("Punctuation")),
        _ => Some(step("WhitespaceSplit")),
    };
    let scheme = match class {
        Class::T5 | Class::XlNet => "always",
        _ if settings.or("add_prefix_space", true)? => "always",
        Class::DebertaV2 => "first",
        _ => "never",
    };
    Ok(json!({
        "model": {"type": "Unigram", "unk_id": unknown},
        "normalizer": sequence("normalizers", normalizers),
        "pre_tokenizer": sequence("pretokenizers", [split, Some(metaspace(scheme, true))]),
        "decoder": metaspace(scheme, true),
    }))
}

fn character_map(normalizer: &Value) -> Option<Value> {
    normalizers(normalizer).iter().find(|step| step["type"] == "Precompiled").cloned()
}

/// Has the file lower each text first, unless it has a step for that.
pub fn lower_first(file: &mut Value) {
    let old = normalizers(&file["normalizer"]);
    if !old.iter().any(|step| step["type"] == "Lowercase") {
        file["normalizer"] = sequence("normalizers", [step("Lowercase")].iter().chain(old).cloned().map(Some));
    }
}

fn normalizers(normalizer: &Value) -> &[Value] {
    match &normalizer["normalizers"] {
        Value::Array(steps) => steps,
        _ if normalizer.is_null() => &[],
        _ => std::slice::from_ref(normalizer),
    }
}

fn step(kind: &str) -> Value {
    json!({"type": kind})
}

fn sequence(key: &str, steps: impl IntoIterator<Item = Option<Value>>) -> Value {
    json!({"type": "Sequence", key: steps.into_iter().flatten().collect::<Value>()})
}

fn replace(kind: &str, pattern: &str, content: &str) -> Value {
    json!({"type": "Replace", "pattern": {kind: pattern}, "content": content})
}

fn metaspace(scheme: &str, split: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split})
}

/// Says which special tokens go around a text and a pair, unless the file is to say so.
/// `add_bos_token` and `add_eos_token` count only among the `overrides`.
pub fn frame(
    tokenizer: &mut tokenizers::Tokenizer,
    class: Class,
    overrides: &Config,
    added: &AddedTokens,
) -> Result<()> {
    let asked = |role: &str, default: bool| {
        let is_asked = overrides.or(&format!("add_{role}_token"), default);
        is_asked.map(|is_asked| is_asked && added.role(&format!("{role}_token")).is_some())
    };
    let is_overridden = overrides.has("add_bos_token") || overrides.has("add_eos_token");
    let keeps_own = !is_overridden && tokenizer.get_post_processor().is_some();
    let (single, pair) = match class {
        Class::Albert if keeps_own => return Ok(()),
        Class::Albert
        | Class::Bert
        | Class::BigBird
        | Class::DebertaV2
        | Class::DistilBert
        | Class::Herbert
        | Class::RemBert => ("cls $A sep", "cls $A sep $B:1 sep:1"),
        Class::Deberta | Class::MpNet | Class::Roberta => ("cls $A sep", "cls $A sep sep $B sep"),
        Class::Camembert | Class::Clip | Class::XlmRoberta => ("bos $A eos", "bos $A eos eos $B eos"),
        Class::Funnel => ("cls:2 $A sep", "cls:2 $A sep $B:1 sep:1"),
        Class::T5 => ("$A eos", "$A eos $B eos"),
        Class::XlNet => ("$A sep cls:2", "$A sep $B:1 sep:1 cls:2"),
        _ if keeps_own && !matches!(class, Class::CodeLlama | Class::GptNeoX) => return Ok(()),
        _ => match (asked("bos", class == Class::CodeLlama)?, asked("eos", false)?) {
            (true, true) => ("bos $A eos", "bos $A eos bos:1 $B:1 eos:1"),
            (true, false) => ("bos $A", "bos $A bos:1 $B:1"),
            (false, true) => ("$A eos", "$A eos $B:1 eos:1"),
            (false, false) => ("$A", "$A $B:1"),
        },
    };
    let special = ["bos", "eos", "cls", "sep"].into_iter().filter_map(|role| {
        let content = added.role(&format!("{role}_token"))?;
        SpecialToken::new(role.to_owned(), vec![tokenizer.token_to_id(content)?], vec![content.to_owned()]).ok()
    });
    let mut template = TemplateProcessing::builder();
    template.special_tokens(special.collect::<Vec<_>>());
    template.try_single(single).map_err(failed)?.try_pair(pair).map_err(failed)?;
    tokenizer.with_post_processor(Some(template.build().map_err(failed)?));
    Ok(())
}
