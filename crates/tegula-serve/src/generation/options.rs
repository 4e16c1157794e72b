//! The parameters that chat and legacy completions have in common.

use std::collections::BTreeMap;

use serde_json::{Number, Value, json};
use tegula::models::{GenerateOptions, Generator};

use crate::error::{Error, Result};
use crate::fields::{self, Fields};
use crate::limits;

/// They say who asks, or how to bill, store, schedule or speed up a request.
const HARMLESS: &[&str] = &[
    "cache_prompt",
    "metadata",
    "prediction",
    "priority",
    "prompt_cache_key",
    "prompt_cache_retention",
    "request_id",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
];

/// Parameters of OpenAI, vLLM and llama.cpp that are not implemented, each with the value at which it does nothing.
fn neutral_values() -> impl Iterator<Item = (&'static str, Value)> {
    [
        ("echo", json!(false)),
        ("include_stop_str_in_output", json!(false)),
        ("length_penalty", json!(1)),
        ("min_tokens", json!(0)),
        ("mirostat", json!(0)),
        ("skip_special_tokens", json!(true)),
        ("stop_token_ids", json!([])),
        ("typical_p", json!(1)),
        ("use_beam_search", json!(false)),
    ]
    .into_iter()
}

/// The memory that each choice takes for its own copy of these options. It must be asked before they are read.
pub fn choice_bytes(request: &Fields) -> usize {
    request.json_len("response_format") * limits::SCHEMA_GROWTH + request.json_len("logit_bias") * limits::BIAS_GROWTH
}

pub fn read(request: &mut Fields, generator: &Generator) -> Result<GenerateOptions> {
    request.ignore(HARMLESS);
    neutral_values().try_for_each(|(key, value)| request.allow(key, value))?;
    // The clients of llama.cpp and vLLM say this for any seed, and for no limit.
    ["seed", "max_tokens"].into_iter().for_each(|key| request.drop_if(key, -1));

    let mut options = GenerateOptions::default().ignore_eos(request.flag("ignore_eos")?);
    // Of two names for one thing, the later counts.
    for key in ["max_tokens", "max_completion_tokens"] {
        let count = request.within(key, 1..=generator.context_length())?;
        options = count.into_iter().fold(options, GenerateOptions::max_tokens);
    }
    type Setter = fn(GenerateOptions, f32) -> GenerateOptions;
    let numbers: [(_, _, Setter); 7] = [
        ("temperature", 0.0..=2.0, GenerateOptions::temperature),
        ("top_p", 0.0..=1.0, GenerateOptions::top_p),
        ("min_p", 0.0..=1.0, GenerateOptions::min_p),
        ("frequency_penalty", -2.0..=2.0, GenerateOptions::frequency_penalty),
        ("presence_penalty", -2.0..=2.0, GenerateOptions::presence_penalty),
        ("repeat_penalty", 0.01..=100.0, GenerateOptions::repetition_penalty),
        ("repetition_penalty", 0.01..=100.0, GenerateOptions::repetition_penalty),
    ];
    for (key, range, set) in numbers {
        options = request.within(key, range)?.into_iter().fold(options, set);
    }
    // vLLM's clients say -1 for no limit.
    if let Some(count) = request.within("top_k", -1..=i32::MAX)? {
        options = options.top_k(count.max(0) as usize);
    }
    if let Some(seed) = request.get::<Number>("seed")? {
        let bits = seed.as_u64().or(seed.as_i64().map(i64::cast_unsigned));
        options = options.seed(bits.ok_or_else(|| Error::invalid("seed", "it must be an integer of 64 bits"))?);
    }
    for (token, bias) in request.get::<BTreeMap<u32, f32>>("logit_bias")?.unwrap_or_default() {
        options = options.logit_bias(token, bias);
    }
    let stop_string = |name: &str, value| fields::text_within(name, value, limits::STOP_STRING_BYTES);
    let stop_strings = request.list("stop", limits::STOP_STRINGS, stop_string)?;
    options = stop_strings.into_iter().filter(|text| !text.is_empty()).fold(options, GenerateOptions::stop);
    match request.object("response_format")? {
        Some(format) => with_format(options, format),
        None => Ok(options),
    }
}

fn with_format(options: GenerateOptions, mut format: Fields) -> Result<GenerateOptions> {
    let (options, schema) = match format.need::<String>("type")?.as_str() {
        "text" => (options, None),
        // llama.cpp takes a schema here.
        "json_object" => (options.json_object(), format.value("schema")),
        "json_schema" => {
            let mut described = format.need_object("json_schema")?;
            // A schema is always enforced, strict or not.
            described.ignore(&["name", "description", "strict"]);
            let schema = described.value("schema");
            described.finish()?;
            (options.json_object(), schema)
        }
        _ => return Err(format.invalid("type", "it must be text, json_object or json_schema")),
    };
    format.finish()?;
    Ok(schema.into_iter().fold(options, GenerateOptions::json_schema))
}
