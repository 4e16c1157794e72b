//! The tokens that are matched whole, ahead of the vocabulary. Four files may each list some.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tegula_core::Result;
use tokenizers::AddedToken;

use super::class::Class;
use super::failed;
use crate::files::{Config, Folder};

/// The roles that any tokenizer may fill, in the order in which new tokens get their numbers.
const ROLES: [&str; 7] = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const EXTRA: &str = "extra_special_tokens";
/// The older name of [`EXTRA`].
const ADDITIONAL: &str = "additional_special_tokens";

pub struct AddedTokens {
    /// Those that the files list by number. The numbers only give their order.
    numbered: BTreeMap<u32, AddedToken>,
    /// The special tokens that have a role, such as `eos_token`.
    roles: Vec<(String, AddedToken)>,
    /// The other special tokens.
    extra: Vec<AddedToken>,
}

/// A token as settings write it.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a token's text, or an object with it as `content`")]
enum Written {
    Text(String),
    Object {
        content: String,
        #[serde(default)]
        single_word: bool,
        #[serde(default)]
        lstrip: bool,
        #[serde(default)]
        rstrip: bool,
        #[serde(default)]
        special: bool,
        normalized: Option<bool>,
    },
}

impl Written {
    fn token(self, is_special: bool) -> AddedToken {
        match self {
            Written::Text(content) => AddedToken::from(content, is_special),
            Written::Object { content, single_word, lstrip, rstrip, special, normalized } => {
                let special = special || is_special;
                AddedToken { content, single_word, lstrip, rstrip, special, normalized: normalized.unwrap_or(!special) }
            }
        }
    }
}

impl AddedTokens {
    /// `file` is `tokenizer.json` without its model, and `overrides` are the settings that no file may change.
    pub fn read(folder: &Folder, class: Class, settings: &Config, overrides: &Config, file: &Config) -> Result<Self> {
        let listed: Option<BTreeMap<u32, Written>> = settings.get("added_tokens_decoder")?;
        // That list took the place of two files, which then do not count.
        let older = |name: &str| match listed {
            Some(_) => Ok(Config::empty(name.to_owned())),
            None => folder.optional_config(name),
        };
        let (map, added) = (older("special_tokens_map.json")?, older("added_tokens.json")?);

        let mut roles = roles(class, &settings.clone().overridden_by(&map).overridden_by(overrides))?;
        if let Some(padding) = file.section("padding").get::<String>("pad_token")?
            && !roles.iter().any(|(role, _)| role == "pad_token")
        {
            roles.push(("pad_token".to_owned(), AddedToken::from(padding, true)));
        }
        let stated = list(settings, EXTRA)?.filter(|tokens| !tokens.is_empty()).or(list(settings, ADDITIONAL)?);
        let stated = stated.into_iter().chain(list(&map, EXTRA)?).reduce(|first, second| [first, second].concat());

        let mut numbered = BTreeMap::new();
        for (content, number) in added.whole::<BTreeMap<String, u32>>()?.unwrap_or_default() {
            let mut special = roles.iter().map(|(_, token)| token).chain(stated.iter().flatten());
            let is_special = special.any(|token| token.content == content);
            numbered.insert(number, AddedToken::from(content, is_special));
        }
        match listed {
            Some(listed) => numbered.extend(listed.into_iter().map(|(number, token)| (number, token.token(false)))),
            None => {
                for entry in file.section("added_tokens").entries() {
                    numbered.extend(entry.get("id")?.zip(entry.whole::<AddedToken>()?));
                }
            }
        }
        let extra = stated.or(list(&map, ADDITIONAL)?).map_or_else(|| default_extra(class, settings), Ok)?;
        Ok(AddedTokens { numbered, roles, extra })
    }

    /// The text of the token that has a role.
    pub fn role(&self, role: &str) -> Option<&str> {
        self.roles().find(|&(name, _)| name == role).map(|(_, content)| content)
    }

    /// Each role, with the text of its token.
    pub fn roles(&self) -> impl Iterator<Item = (&str, &str)> {
        self.roles.iter().map(|(role, token)| (role.as_str(), token.content.as_str()))
    }

    pub fn special(&self) -> impl Iterator<Item = &AddedToken> {
        self.roles.iter().map(|(_, token)| token).chain(&self.extra)
    }

    /// A token that the vocabulary lacks takes the next free number.
    pub fn add_to(&self, tokenizer: &mut tokenizers::Tokenizer, class: Class) -> Result<()> {
        let present = tokenizer.get_added_vocabulary();
        let is_present = |token: &AddedToken| {
            let number = present.get_vocab().get(&token.content);
            number.is_some_and(|number| present.get_added_tokens_decoder().get(number) == Some(token))
        };
        let has_role = |token: &AddedToken| self.roles().any(|(_, content)| content == token.content);
        let numbered = self.numbered.values().filter(|token| !is_present(token));
        let numbered: Vec<_> = numbered.map(|token| token.clone().special(token.special || has_role(token))).collect();
        tokenizer.add_tokens(numbered).map_err(failed)?;

        let present = tokenizer.get_added_vocabulary().get_vocab();
        let special: Vec<_> = match class {
            Class::Qwen2 => self.special().map(|token| AddedToken::from(&token.content, true)).collect(),
            _ => self.special().filter(|token| !present.contains_key(&token.content)).cloned().collect(),
        };
        tokenizer.add_tokens(special).map(drop).map_err(failed)
    }
}

/// The usual roles, and then the model's own: any other key that ends in `_token`, and those of two tables.
fn roles(class: Class, settings: &Config) -> Result<Vec<(String, AddedToken)>> {
    let mut roles = vec![];
    for (role, default) in ROLES.into_iter().zip(default_roles(class)) {
        // Null takes a class's token away.
        let is_stated = settings.keys().any(|key| key == role);
        let default = Some(default).filter(|default| !default.is_empty() && !is_stated);
        let written = settings.get(role)?.or(default.map(|default| Written::Text(default.to_owned())));
        let takes_space = role == "mask_token"
            && matches!(
                (class, &written),
                (Class::BigBird | Class::Camembert | Class::MpNet | Class::XlNet, Some(Written::Text(_)))
            );
        let token = written.map(|written| written.token(true));
        roles.extend(token.map(|token| (role.to_owned(), AddedToken { lstrip: token.lstrip || takes_space, ..token })));
    }
    let mut own = Config::empty(String::new());
    if class == Class::CodeLlama {
        let infilling = [("prefix", "▁<PRE>"), ("middle", "▁<MID>"), ("suffix", "▁<SUF>"), ("eot", "▁<EOT>")];
        for (role, content) in infilling.into_iter().chain([("fill", "<FILL_ME>")]) {
            own.set(&format!("{role}_token"), content.into());
        }
    }
    for key in settings.keys().filter(|key| key.ends_with("_token") && !ROLES.contains(key)) {
        own.set(key, settings.raw(key).clone());
    }
    let own = own.overridden_by(&settings.section("model_specific_special_tokens"));
    let own = own.overridden_by(&settings.section(EXTRA));
    for role in own.keys() {
        // `add_bos_token` and the like are switches.
        if let Ok(written) = Written::deserialize(own.raw(role)) {
            roles.retain(|(other, _)| other != role);
            roles.push((role.to_owned(), written.token(true)));
        }
    }
    Ok(roles)
}

/// In the order of [`ROLES`], and empty for none.
fn default_roles(class: Class) -> [&'static str; 7] {
    const END: &str = "<|endoftext|>";
    match class {
        Class::Plain => [""; 7],
        Class::Albert | Class::RemBert => ["[CLS]", "[SEP]", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"],
        Class::Bert | Class::DistilBert => ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
        Class::BigBird => ["<s>", "</s>", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"],
        Class::Camembert | Class::Roberta | Class::XlmRoberta => {
            ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"]
        }
        Class::Clip => ["<|startoftext|>", END, END, "", END, "", ""],
        Class::CodeLlama | Class::Llama => ["<s>", "</s>", "<unk>", "", "", "", ""],
        Class::Deberta | Class::DebertaV2 => ["[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
        Class::Funnel | Class::XlNet => ["<s>", "</s>", "<unk>", "<sep>", "<pad>", "<cls>", "<mask>"],
        Class::Gemma => ["<bos>", "<eos>", "<unk>", "", "<pad>", "", "<mask>"],
        Class::Gpt2 | Class::Whisper => [END, END, END, "", "", "", ""],
        Class::GptNeoX => [END, END, END, "", "<|padding|>", "", ""],
        Class::Herbert => ["", "", "<unk>", "</s>", "<pad>", "<s>", "<mask>"],
        Class::MpNet => ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
        Class::Qwen2 | Class::Qwen3_5 => ["", END, END, "", END, "", ""],
        Class::T5 => ["", "</s>", "<unk>", "", "<pad>", "", ""],
    }
}

fn default_extra(class: Class, settings: &Config) -> Result<Vec<AddedToken>> {
    let contents = match class {
        Class::Camembert => ["<s>", "</s>", "<unk>"].map(|token| format!("{token}NOTUSED")).into(),
        Class::T5 => (0..settings.or::<u16>("extra_ids", 100)?).map(|number| format!("<extra_id_{number}>")).collect(),
        Class::XlNet => vec!["<eop>".to_owned(), "<eod>".to_owned()],
        _ => vec![],
    };
    Ok(contents.into_iter().map(|content| AddedToken::from(content, true)).collect())
}

/// The special tokens under a key, if it holds a list.
fn list(config: &Config, key: &str) -> Result<Option<Vec<AddedToken>>> {
    let Value::Array(_) = config.raw(key) else { return Ok(None) };
    Ok(Some(config.need::<Vec<Written>>(key)?.into_iter().map(|written| written.token(true)).collect()))
}
