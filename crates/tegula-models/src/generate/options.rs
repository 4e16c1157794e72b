use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use tegula_core::{Result, error};

use super::ToolChoice;

/// 2^64 over the golden ratio, whose multiples are far apart.
const SEED_STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// How to generate. What is not set comes from the model's `generation_config.json`.
#[derive(Clone, Debug, Default)]
pub struct GenerateOptions {
    pub(super) max_tokens: Option<usize>,
    pub(super) default_max_tokens: Option<usize>,
    pub(super) stop: Vec<String>,
    pub(super) temperature: Option<f32>,
    pub(super) top_k: Option<usize>,
    pub(super) top_p: Option<f32>,
    pub(super) min_p: Option<f32>,
    pub(super) beams: Option<usize>,
    seed: Option<u64>,
    choice: u64,
    pub(super) frequency_penalty: f32,
    pub(super) presence_penalty: f32,
    pub(super) repetition_penalty: Option<f32>,
    pub(super) logit_bias: BTreeMap<u32, f32>,
    pub(super) ignore_eos: bool,
    pub(super) logprobs: Option<usize>,
    pub(super) json_schema: Option<Result<Arc<Value>>>,
    pub(super) tool_choice: Option<ToolChoice>,
    pub(super) single_tool_call: bool,
}

impl GenerateOptions {
    /// The most new tokens. If the model sets no limit either, the text goes on until it stops or fills the context.
    #[must_use]
    pub fn max_tokens(self, count: usize) -> Self {
        Self { max_tokens: Some(count), ..self }
    }

    /// The most new tokens if neither [`max_tokens`](Self::max_tokens) nor the model sets a limit.
    #[must_use]
    pub fn default_max_tokens(self, count: usize) -> Self {
        Self { default_max_tokens: Some(count), ..self }
    }

    /// Adds a stop string. The text ends just before the first that appears in it.
    #[must_use]
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Divides the logits before sampling. 0 always takes the likeliest token.
    #[must_use]
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Samples among this many of the likeliest tokens, or among all for 0.
    #[must_use]
    pub fn top_k(self, count: usize) -> Self {
        Self { top_k: Some(count), ..self }
    }

    /// Samples among the fewest likeliest tokens whose probabilities add up to this.
    #[must_use]
    pub fn top_p(self, mass: f32) -> Self {
        Self { top_p: Some(mass), ..self }
    }

    /// Samples among the tokens that have at least this share of the likeliest one's probability.
    #[must_use]
    pub fn min_p(self, share: f32) -> Self {
        Self { min_p: Some(share), ..self }
    }

    /// Searches with this many beams (1 to 64), and gives the best text once the search has ended.
    ///
    /// A search cannot sample, or follow a JSON schema. Asking for either turns off the model's own beams.
    #[must_use]
    pub fn beams(self, count: usize) -> Self {
        Self { beams: Some(count), ..self }
    }

    /// Makes sampling repeatable.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Which of several answers to one prompt this is, as with OpenAI's `n`. Each index draws other random numbers from
    /// the [`seed`](Self::seed), and 0 draws those of the seed itself.
    #[must_use]
    pub fn choice(self, index: usize) -> Self {
        Self { choice: index as u64, ..self }
    }

    /// Subtracts this, from -2 to 2, from a token's logit for each time that it has been generated.
    #[must_use]
    pub fn frequency_penalty(self, penalty: f32) -> Self {
        Self { frequency_penalty: penalty, ..self }
    }

    /// Subtracts this, from -2 to 2, from the logit of each token that has been generated.
    #[must_use]
    pub fn presence_penalty(self, penalty: f32) -> Self {
        Self { presence_penalty: penalty, ..self }
    }

    /// For each token of the prompt or the new text, divides a positive logit by this and multiplies a negative one.
    #[must_use]
    pub fn repetition_penalty(self, penalty: f32) -> Self {
        Self { repetition_penalty: Some(penalty), ..self }
    }

    /// Adds a bias, from -100 to 100, to a token's logit. Call it once for each token.
    #[must_use]
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.logit_bias.insert(token, bias);
        self
    }

    /// Goes on past the model's stop tokens. Stop strings and limits still end the text.
    #[must_use]
    pub fn ignore_eos(self, ignores: bool) -> Self {
        Self { ignore_eos: ignores, ..self }
    }

    /// Fills [`Generation::logprobs`](super::Generation::logprobs), with this many of the likeliest tokens (0 to 100) at
    /// each position.
    #[must_use]
    pub fn logprobs(self, top_count: usize) -> Self {
        Self { logprobs: Some(top_count), ..self }
    }

    /// Allows only JSON that is valid under this JSON Schema. The text ends when the value is complete, and stop strings
    /// do not cut it. It is whole if it ends with [`Finish::Stop`](super::Finish::Stop).
    ///
    /// The model is not shown the schema, so ask for it in the prompt too. Starting a generation fails if the schema is
    /// too large, or has a keyword that cannot be enforced.
    #[must_use]
    pub fn json_schema(self, schema: impl Serialize) -> Self {
        let schema = serde_json::to_value(schema).map_err(|cause| error!(InvalidArgument, "the JSON schema: {cause}"));
        Self { json_schema: Some(schema.map(Arc::new)), ..self }
    }

    /// Allows only a JSON object, with any keys.
    #[must_use]
    pub fn json_object(self) -> Self {
        self.json_schema(json!({"type": "object"}))
    }

    /// Says whether the model is to call the [conversation's tools](super::Conversation::tools), and moves its calls from
    /// the text to [`Generation::tool_calls`](super::Generation::tool_calls). Without this, calls are left in the text.
    ///
    /// It also fits the conversation to the model: `arguments` that are JSON in a string are parsed, and if the chat
    /// template has no place for tools, calls or results, they are written into the messages.
    #[must_use]
    pub fn tool_choice(self, choice: ToolChoice) -> Self {
        Self { tool_choice: Some(choice), ..self }
    }

    /// Whether a reply may have several tool calls, which is the default. If not, it ends after the first.
    #[must_use]
    pub fn parallel_tool_calls(self, allows: bool) -> Self {
        Self { single_tool_call: !allows, ..self }
    }

    pub(super) fn random(&self) -> fastrand::Rng {
        let seed = self.seed.map(|seed| seed ^ self.choice.wrapping_mul(SEED_STEP));
        seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed)
    }
}
