//! `generation_config.json`. `checks/tiny_generation.py` takes the list of its keys from `transformers`, and the tests
//! hold each to the same tokens as there, or to a refusal by name.

use std::time::Duration;

use serde_json::Value;
use tegula_core::{Result, ensure};

use super::GenerateOptions;
use super::beams::BeamSettings;
use super::processors::Processors;
use super::sampler::Sampling;
use crate::files::{Config, Folder};

const FILE: &str = "generation_config.json";

pub struct Settings {
    pub processors: Processors,
    pub sampling: Sampling,
    beams: BeamSettings,
    /// The token that the decoder of an encoder-decoder model starts with.
    pub decoder_start: Option<u32>,
    /// How far to push the logits away from those that the model gives without the prompt.
    pub guidance_scale: Option<f32>,
    pub use_cache: bool,
    pub stop_tokens: Vec<u32>,
    pub stop_strings: Vec<String>,
    pub max_time: Option<Duration>,
    max_new_tokens: Option<usize>,
    max_length: Option<usize>,
}

impl Settings {
    /// Older models have no such file, and keep these keys in their `config`. The two are never mixed.
    pub fn load(folder: &Folder, config: &Config, has_encoder: bool) -> Result<Settings> {
        let config = &if folder.find(FILE)?.is_some() { folder.config(FILE)? } else { with_text_part(config) };
        let (sampling, stop_tokens) = (Sampling::read(config)?, token_ids(config, "eos_token_id")?);
        refuse_other_methods(config, &sampling)?;
        let beams = BeamSettings::read(config)?;
        if beams.num_beams > 1 {
            refuse_with_beams(config)?;
        }
        let seconds = config.get::<f64>("max_time")?;
        Ok(Settings {
            processors: Processors::read(config, &stop_tokens)?,
            sampling,
            beams,
            decoder_start: has_encoder.then(|| decoder_start(config)).transpose()?,
            guidance_scale: config.get("guidance_scale")?.filter(|&scale| scale != 1.0),
            use_cache: config.or("use_cache", true)?,
            stop_tokens,
            stop_strings: one_or_many(config, "stop_strings")?,
            max_time: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok()),
            max_new_tokens: count(config, "max_new_tokens")?,
            max_length: count(config, "max_length")?,
        })
    }

    /// How to search, if there is more than one beam. `is_greedy` says that nothing is sampled or held to a grammar.
    pub fn beams(&self, options: &GenerateOptions, is_greedy: bool) -> Result<Option<BeamSettings>> {
        let mut beams = self.beams;
        beams.num_beams = options.beams.unwrap_or(if is_greedy { beams.num_beams } else { 1 });
        ensure!(beams.num_beams > 0, InvalidArgument, "there must be at least one beam");
        if beams.num_beams == 1 {
            return Ok(None);
        }
        ensure!(is_greedy, InvalidArgument, "beam search cannot be combined with sampling, a JSON schema or tools");
        let is_plain = self.guidance_scale.is_none() && self.max_time.is_none() && self.stop_strings.is_empty();
        ensure!(
            is_plain,
            Unsupported,
            "beam search cannot follow the model's guidance_scale, max_time or stop_strings"
        );
        Ok(Some(beams))
    }

    /// The most new tokens after a prompt of this length.
    pub fn max_tokens(&self, options: &GenerateOptions, prompt_len: usize) -> Result<usize> {
        match (options.max_tokens.or(self.max_new_tokens), self.max_length) {
            (Some(count), _) => Ok(count),
            (None, Some(length)) => {
                ensure!(
                    prompt_len < length,
                    InvalidArgument,
                    "the prompt has {prompt_len} tokens, which leaves no room in the model's max_length of {length}: \
                     set the most new tokens yourself"
                );
                Ok(length - prompt_len)
            }
            (None, None) => Ok(options.default_max_tokens.unwrap_or(usize::MAX)),
        }
    }
}

/// A model that also sees images may have some of the keys only in `text_config`.
fn with_text_part(config: &Config) -> Config {
    let (mut whole, text) = (config.clone(), config.section("text_config"));
    text.keys().filter(|key| !config.has(key)).for_each(|key| whole.set(key, text.raw(key).clone()));
    whole
}

fn decoder_start(config: &Config) -> Result<u32> {
    config.only("guidance_scale", 1)?;
    let falls_back = !config.has("decoder_start_token_id") && config.has("bos_token_id");
    config.need(if falls_back { "bos_token_id" } else { "decoder_start_token_id" })
}

fn refuse_with_beams(config: &Config) -> Result<()> {
    ["num_beam_groups", "guidance_scale"].into_iter().try_for_each(|key| config.only(key, 1))?;
    ["do_sample", "low_memory"].into_iter().try_for_each(|key| config.only(key, false))?;
    ["max_time", "stop_strings"].into_iter().try_for_each(|key| config.only(key, Value::Null))
}

/// Refuses all that is not one text, chosen from the logits of the last layer.
fn refuse_other_methods(config: &Config, sampling: &Sampling) -> Result<()> {
    config.only("num_return_sequences", 1)?;
    for key in ["token_healing", "is_assistant"] {
        config.only(key, false)?;
    }
    for key in ["constraints", "force_words_ids", "dola_layers", "watermarking_config", "assistant_ensemble_weight"] {
        config.only(key, Value::Null)?;
    }
    if config.raw("cache_implementation") == "quantized" {
        return Err(config.unsupported("cache_implementation"));
    }
    // Contrastive search takes the place of the greedy choice among several candidates.
    if !sampling.do_sample && sampling.top_k > 1 {
        config.only("penalty_alpha", 0)?;
    }
    Ok(())
}

/// A count, of which 0 or less means that there is none.
pub fn count(config: &Config, key: &str) -> Result<Option<usize>> {
    Ok(config.get::<f64>(key)?.map(|count| count as usize).filter(|&count| count > 0))
}

/// A token or a list of them. Some models write -1 for none.
pub fn token_ids(config: &Config, key: &str) -> Result<Vec<u32>> {
    Ok(one_or_many::<i64>(config, key)?.into_iter().filter_map(|id| id.try_into().ok()).collect())
}

fn one_or_many<T: serde::de::DeserializeOwned>(config: &Config, key: &str) -> Result<Vec<T>> {
    if config.raw(key).is_array() { config.need(key) } else { Ok(config.get(key)?.into_iter().collect()) }
}
