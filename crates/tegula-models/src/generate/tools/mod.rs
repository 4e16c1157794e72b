//! Tool calls: how a model is told of tools, made to call them, and understood when it does.

mod briefing;
mod format;
mod parser;
mod rules;

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use tegula_core::{Result, bail, ensure};

use self::format::{Format, HERMES};
pub use self::parser::CallParser;
use super::{Conversation, GenerateOptions};
use crate::files::Tokenizer;

/// OpenAI takes 128.
const MAX_TOOLS: usize = 512;

/// Whether a reply is to call tools.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// It is read as text, whatever it says.
    None,
    /// The model decides. Arguments are sure to fit a tool's schema only if the tool has `"strict": true`.
    Auto,
    /// It is nothing but calls, with arguments that fit the tools' schemas.
    Required,
    /// It is one call of this tool, with arguments that fit its schema.
    Named(String),
}

/// A call that the model has made. It is serialised as in OpenAI's `tool_calls`, so that it can go back into a
/// [`Message`](super::Message).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Nine random letters and digits, as Mistral's templates require, for the `tool_call_id` of the result.
    pub id: String,
    /// The name of one of the conversation's tools.
    pub name: String,
    /// A JSON object, as the model wrote it.
    pub arguments: String,
}

impl Serialize for ToolCall {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let function = json!({"name": self.name, "arguments": self.arguments});
        json!({"id": self.id, "type": "function", "function": function}).serialize(serializer)
    }
}

struct Tool {
    name: String,
    parameters: Value,
    is_strict: bool,
}

impl Tool {
    /// OpenAI wraps a function in a tool, and `transformers` also takes it bare.
    fn read((index, tool): (usize, &Value)) -> Result<Tool> {
        let function = tool.get("function").unwrap_or(tool);
        let Some(name) = function["name"].as_str().filter(|name| !name.is_empty()) else {
            bail!(InvalidArgument, "tool {index} is not a function with a name")
        };
        Ok(Tool {
            name: name.into(),
            parameters: function["parameters"].clone(),
            is_strict: function["strict"] == true,
        })
    }
}

/// The tools that one reply may call, of which there is at least one.
pub struct Tools {
    tools: Vec<Tool>,
    format: &'static Format,
    /// The format's markers that are special tokens of this model, and so leave no text.
    special: Vec<(&'static str, u32)>,
    is_required: bool,
    is_single: bool,
}

impl Tools {
    /// The conversation as the chat `template` should get it, and the tools that the reply may call.
    pub fn prepare(
        conversation: &Conversation,
        choice: &ToolChoice,
        options: &GenerateOptions,
        template: &str,
        tokenizer: &Tokenizer,
    ) -> Result<(Conversation, Option<Tools>)> {
        let [messages, listed] = conversation.to_json()?;
        ensure!(listed.len() <= MAX_TOOLS, InvalidArgument, "there are over {MAX_TOOLS} tools");
        let mut tools = listed.iter().enumerate().map(Tool::read).collect::<Result<Vec<_>>>()?;
        match choice {
            ToolChoice::None => tools.clear(),
            ToolChoice::Required if tools.is_empty() => bail!(InvalidArgument, "tool_choice needs tools"),
            ToolChoice::Auto | ToolChoice::Required => {}
            ToolChoice::Named(name) => {
                tools.retain(|tool| tool.name == *name);
                ensure!(!tools.is_empty(), InvalidArgument, "tool_choice names {name:?}, which is not among the tools");
            }
        }
        let is_required = matches!(choice, ToolChoice::Required | ToolChoice::Named(_));
        let can_call = !(is_required && conversation.continues_final_message());
        ensure!(can_call, InvalidArgument, "tool_choice cannot force a call within a message that is continued");

        let own_format = Format::of(template);
        let offered = if tools.is_empty() { &[][..] } else { &listed };
        let fitted = conversation.with_messages(briefing::fit(messages, offered, own_format));
        // A model that may not call tools is not told of them.
        let fitted = if own_format.is_none() || tools.is_empty() { fitted.variable("tools", ()) } else { fitted };

        let format = own_format.unwrap_or(&HERMES);
        let special = format.markers().filter_map(|marker| Some((marker, tokenizer.silent_token(marker)?))).collect();
        // A model that was not trained to call tools does not know when to stop.
        let is_single = options.single_tool_call || own_format.is_none() || matches!(choice, ToolChoice::Named(_));
        Ok((fitted, (!tools.is_empty()).then_some(Tools { tools, format, special, is_required, is_single })))
    }
}
