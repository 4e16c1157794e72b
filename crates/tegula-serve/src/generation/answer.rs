//! Writes completions as OpenAI does: whole, or as server-sent events.

use axum::response::Response;
use futures_util::FutureExt;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tegula::models::{Finish, TokenLogprobs};

use super::choices::{Choices, Part, Usage};
use crate::error::Result;
use crate::fields::Fields;
use crate::http::{self, Events, Reservation, write_event};
use crate::{models, work};

/// Events that are ready together go out in one write, of up to about this size.
const WRITE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Chat,
    Completions,
}

/// The form in which a request wants its answer.
pub struct Format {
    api: Api,
    id: String,
    created: u64,
    model: &'static str,
    pub is_stream: bool,
    streams_usage: bool,
    has_logprobs: bool,
    has_token_ids: bool,
}

#[derive(Serialize)]
struct Completion<'a> {
    id: &'a str,
    object: &'a str,
    created: u64,
    model: &'a str,
    choices: Vec<Choice<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Value>,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: usize,
    #[serde(flatten)]
    content: Content<'a>,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token_ids: Option<&'a [u32]>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Content<'a> {
    Text(&'a str),
    Message(Message<'a>),
    Delta(Message<'a>),
}

#[derive(Serialize)]
struct Message<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'a str>,
    /// The inner `None` is a null.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Option<&'a str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Logprobs<'a> {
    Chat { content: &'a [TokenLogprobs], refusal: () },
    Legacy { tokens: Vec<&'a str>, token_logprobs: Vec<f32>, top_logprobs: Vec<Likeliest<'a>>, text_offset: Vec<usize> },
}

/// The likeliest tokens at a position and the chosen one, by their texts. Of those with one text, the likeliest counts.
struct Likeliest<'a>(&'a TokenLogprobs);

impl Serialize for Likeliest<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let all = Vec::from_iter(self.0.top.iter().chain([&self.0.chosen]));
        let distinct = (0..all.len()).filter(|&at| all[..at].iter().all(|earlier| earlier.token != all[at].token));
        serializer.collect_map(distinct.map(|at| (&all[at].token, all[at].logprob)))
    }
}

impl Format {
    pub fn read(request: &mut Fields, api: Api, model: &'static str, has_logprobs: bool) -> Result<Format> {
        let mut streams_usage = false;
        if let Some(mut options) = request.object("stream_options")? {
            streams_usage = options.flag("include_usage")?;
            options.ignore(&["include_obfuscation", "continuous_usage_stats"]);
            options.finish()?;
        }
        let (is_stream, has_token_ids) = (request.flag("stream")?, request.flag("return_token_ids")?);
        let id = format!("{}-{:032x}", if api == Api::Chat { "chatcmpl" } else { "cmpl" }, fastrand::u128(..));
        let created = models::unix_time();
        Ok(Format { api, id, created, model, is_stream, streams_usage, has_logprobs, has_token_ids })
    }

    pub async fn whole(self, mut choices: Choices, held: Reservation) -> Result<Response> {
        let mut parts = vec![];
        while !choices.have_ended() {
            parts.push(choices.next().await?);
        }
        parts.sort_by_key(|part| part.index);
        let usage = Some(choices.usage);
        work::blocking(move || http::large(http::JSON, http::to_json(&self.completion(&parts, usage)), held)).await
    }

    /// Waits for one part, writes all that are ready, and says whether more will come.
    async fn write_events(&self, choices: &mut Choices, events: &mut Vec<u8>) -> Result<bool> {
        let mut ready = Some(choices.next().await);
        while let Some(part) = ready {
            write_event(events, &self.completion(&[part?], None));
            let has_room = !choices.have_ended() && events.len() < WRITE_BYTES;
            ready = has_room.then(|| choices.next().now_or_never()).flatten();
        }
        if choices.have_ended() && self.streams_usage {
            write_event(events, &self.completion(&[], Some(choices.usage)));
        }
        Ok(!choices.have_ended())
    }

    fn completion<'a>(&'a self, parts: &'a [Part], usage: Option<Usage>) -> Completion<'a> {
        let object = match self.api {
            Api::Chat if self.is_stream => "chat.completion.chunk",
            Api::Chat => "chat.completion",
            Api::Completions => "text_completion",
        };
        let usage = usage.map(|Usage { prompt, cached, completion }| {
            json!({
                "prompt_tokens": prompt,
                "completion_tokens": completion,
                "total_tokens": prompt + completion,
                "prompt_tokens_details": {"cached_tokens": cached},
            })
        });
        let choices = parts.iter().map(|part| self.choice(part)).collect();
        Completion { id: &self.id, object, created: self.created, model: self.model, choices, usage }
    }

    fn choice<'a>(&self, part: &'a Part) -> Choice<'a> {
        let content = match self.api {
            Api::Chat if self.is_stream => Content::Delta(self.message(part)),
            Api::Chat => Content::Message(self.message(part)),
            Api::Completions => Content::Text(&part.text),
        };
        let finish_reason = part.end.as_ref().map(|end| match end.finish {
            Some(Finish::Stop) => "stop",
            Some(Finish::ToolCalls) => "tool_calls",
            _ => "length",
        });
        let logprobs = self.has_logprobs.then(|| self.logprobs(part));
        let token_ids = self.has_token_ids.then_some(&part.token_ids[..]);
        Choice { index: part.index, content, logprobs, finish_reason, token_ids }
    }

    fn message<'a>(&self, part: &'a Part) -> Message<'a> {
        let mut tool_calls = Vec::from_iter(part.end.iter().flat_map(|end| &end.tool_calls).map(|call| json!(call)));
        if self.is_stream {
            tool_calls.iter_mut().enumerate().for_each(|(index, call)| call["index"] = index.into());
        }
        let content = match part.text.as_str() {
            "" if !part.is_first => None,
            "" if !tool_calls.is_empty() => Some(None),
            text => Some(Some(text)),
        };
        Message { role: part.is_first.then_some("assistant"), content, tool_calls }
    }

    fn logprobs<'a>(&self, Part { logprobs, offset, .. }: &'a Part) -> Logprobs<'a> {
        if self.api == Api::Chat {
            return Logprobs::Chat { content: logprobs, refusal: () };
        }
        let tokens = Vec::from_iter(logprobs.iter().map(|position| position.chosen.token.as_str()));
        let advance = |next: &mut usize, token: &&str| Some(std::mem::replace(next, *next + token.chars().count()));
        Logprobs::Legacy {
            text_offset: tokens.iter().scan(*offset, advance).collect(),
            tokens,
            token_logprobs: logprobs.iter().map(|position| position.chosen.logprob).collect(),
            top_logprobs: logprobs.iter().map(Likeliest).collect(),
        }
    }
}

impl Events for (Format, Choices) {
    async fn write(&mut self, events: &mut Vec<u8>) -> Result<bool> {
        let (format, choices) = self;
        format.write_events(choices, events).await
    }
}
