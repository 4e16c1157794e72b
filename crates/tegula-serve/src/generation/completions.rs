//! Reads a request to `/v1/completions`.

use serde_json::Value;
use tegula::models::{GenerateOptions, Generator};

use super::{Job, Prompt, check_prompt_size, options};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::limits;

/// OpenAI's.
const DEFAULT_MAX_TOKENS: usize = 16;

pub fn read(request: &mut Fields, generator: &Generator) -> Result<Job> {
    request.allow("suffix", "")?;
    let prompts = match request.value("prompt") {
        Some(Value::Array(list)) if list.first().is_some_and(|first| !first.is_number()) => list,
        Some(only) => vec![only],
        None => return Err(Error::invalid("prompt", "it is required")),
    };
    let prompt = |value| match value {
        Value::String(text) => check_prompt_size("prompt", text.len(), generator).map(|()| Prompt::Text(text)),
        other => serde_json::from_value(other)
            .map(Prompt::Tokens)
            .map_err(|_| Error::invalid("prompt", "it must be a text, a list of token ids, or a list of those")),
    };
    let prompts = prompts.into_iter().map(prompt).collect::<Result<_>>()?;
    let choice_bytes = options::choice_bytes(request);
    let options = options::read(request, generator)?.default_max_tokens(DEFAULT_MAX_TOKENS);
    let top_count = request.within("logprobs", 0..=limits::TOP_LOGPROBS)?;
    let options = top_count.into_iter().fold(options, GenerateOptions::logprobs);
    Ok(Job { prompts, options, has_logprobs: top_count.is_some(), choice_bytes })
}
