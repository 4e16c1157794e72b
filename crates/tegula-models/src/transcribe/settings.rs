//! The special tokens of a Whisper model, and what its `generation_config.json` asks for.

use std::collections::BTreeMap;

use serde_json::json;
use tegula_core::{Result, ensure, error};

use super::TranscribeOptions;
use super::languages::Language;
use super::rules::Rules;
use crate::files::{Config, Folder, Tokenizer};

/// The vocabulary of the first multilingual models. Those for English alone have one token less.
const MULTILINGUAL_VOCABULARY: usize = 51_865;

pub struct Settings {
    pub rules: Rules,
    pub vocabulary: usize,
    pub languages: Vec<Language>,
    pub start: u32,
    /// What goes before the earlier text.
    pub previous: u32,
    pub no_speech: u32,
    transcribe: u32,
    translate: u32,
    /// A window is silent above this probability of `no_speech`, unless its text is likely.
    pub no_speech_threshold: f32,
    /// A text is unlikely below this mean log-probability.
    pub logprob_threshold: f32,
    /// What a model that was tuned for one language or task takes by default.
    defaults: TranscribeOptions,
}

impl Settings {
    pub fn load(folder: &Folder, config: &Config, tokenizer: &Tokenizer) -> Result<Settings> {
        let generation = folder.optional_config("generation_config.json")?;
        generation.only("repetition_penalty", 1)?;
        generation.only("no_repeat_ngram_size", 0)?;
        generation.only("bad_words_ids", json!([]))?;
        let vocabulary = config.size_or("vocab_size", MULTILINGUAL_VOCABULARY)?;
        let find = |name: &str| {
            let token = tokenizer.inner().token_to_id(&format!("<|{name}|>"));
            let token = token.filter(|&token| (token as usize) < vocabulary - 1);
            token.ok_or_else(|| error!(InvalidData, "{folder}: the tokenizer has no <|{name}|> that the model knows"))
        };
        let (end, start, translate) = (find("endoftext")?, find("startoftranscript")?, find("translate")?);
        let first_time = find("notimestamps")? + 1;
        ensure!(end < first_time, InvalidData, "{folder}: the tokenizer's special tokens are not in Whisper's order");
        let mut suppressed: Vec<u32> = generation.or("suppress_tokens", config.or("suppress_tokens", vec![])?)?;
        suppressed.retain(|&token| token < end);
        let latest_start = generation.or("max_initial_timestamp_index", 50)?;

        let mut languages = vec![];
        if generation.or("is_multilingual", vocabulary >= MULTILINGUAL_VOCABULARY)? {
            let spelled =
                (start + 1..translate).filter_map(|token| Some((token, tokenizer.inner().id_to_token(token)?)));
            let mut names = BTreeMap::from_iter(spelled);
            let listed = generation.or("lang_to_id", BTreeMap::<String, u32>::new())?;
            names.extend(listed.into_iter().map(|(name, token)| (token, name)));
            for (&token, name) in names.range(..vocabulary as u32) {
                languages.push(Language { code: name.trim_matches(['<', '|', '>']).into(), token: Some(token) });
            }
        }
        if languages.is_empty() {
            languages.push(Language { code: "en".into(), token: None });
        }
        Ok(Settings {
            rules: Rules { end, first_time, suppressed, latest_start },
            vocabulary,
            start,
            previous: find("startofprev")?,
            no_speech: find("nocaptions").or_else(|_| find("nospeech"))?,
            transcribe: find("transcribe")?,
            translate,
            no_speech_threshold: generation.or("no_speech_threshold", 0.6)?,
            logprob_threshold: generation.or("logprob_threshold", -1.0)?,
            defaults: defaults(&generation, config, &languages, translate)?,
            languages,
        })
    }

    /// The user's options, with the model's where the user gave none.
    pub fn complete(&self, given: &TranscribeOptions) -> Result<TranscribeOptions> {
        let mut options = given.clone();
        options.language = options.language.or_else(|| self.defaults.language.clone());
        options.translate = options.translate.or(self.defaults.translate);
        options.beams = options.beams.or(self.defaults.beams);
        options.context = options.context.or(self.defaults.context);
        options.check().map(|()| options)
    }

    pub fn language(&self, given: &str) -> Result<&Language> {
        self.languages.iter().find(|language| language.is_called(given)).ok_or_else(|| {
            let codes = Vec::from_iter(self.languages.iter().map(|language| language.code.as_str())).join(", ");
            error!(InvalidArgument, "the model does not know the language {given:?}; it knows {codes}")
        })
    }

    /// The tokens that ask for a transcript.
    pub fn request(&self, language: &Language, translates: bool) -> Vec<u32> {
        let task = if translates { self.translate } else { self.transcribe };
        [self.start].into_iter().chain(language.token.into_iter().flat_map(|language| [language, task])).collect()
    }
}

fn defaults(generation: &Config, model: &Config, languages: &[Language], translate: u32) -> Result<TranscribeOptions> {
    let forcing = if generation.has("forced_decoder_ids") { generation } else { model };
    let forced = forcing.or("forced_decoder_ids", Vec::<(usize, Option<u32>)>::new())?;
    let is_forced = |token: u32| forced.iter().any(|&(_, forced)| forced == Some(token));
    let forced_language = languages.iter().find(|language| language.token.is_some_and(is_forced));
    Ok(TranscribeOptions {
        language: generation.get("language")?.or(forced_language.map(|language| language.code.clone())),
        translate: Some(generation.get::<String>("task")?.map_or(is_forced(translate), |task| task == "translate")),
        beams: generation.get("num_beams")?,
        context: generation.get("condition_on_prev_tokens")?,
        ..TranscribeOptions::default()
    })
}
