//! What a chat template is given.

use serde_json::{Map, Value, json};
use tegula::Result;
use tegula::bindings::error;
use tegula::models::Conversation;

use super::inputs::{flag, json, text, tuple};
use super::options::{TegulaOptions, unknown};
use crate::argument::Argument;

/// A conversation, as options in order. Each `role` starts a message, to which these then add:
///
/// - `content`: its text.
/// - `fields`: a list of lists, each of a name and a text, such as the `tool_call_id` of a tool's result.
/// - `tool_calls`: a list of lists, each of the id, name and arguments of a `TegulaToolCall`.
///
/// These may stand anywhere:
///
/// - `tools`: a list of texts, each the JSON schema of a function that the model may call.
/// - `variables`: a list of lists, each of the name of a variable of the template and its value as JSON.
/// - `continue_final_message`: whether the model goes on with the last message, and does not start a new one.
pub type TegulaConversation<'a> = TegulaOptions<'a>;

pub fn read(conversation: TegulaConversation) -> Result<Conversation> {
    let (mut messages, mut tools, mut variables, mut continues) = (vec![], vec![], vec![], false);
    conversation.fold((), |(), name, value| {
        match name {
            "role" => messages.push(Map::from_iter([("role".into(), text(value)?.into())])),
            "content" => add(&mut messages, "content", text(value)?.into())?,
            "fields" => {
                for [name, field] in value.list(tuple)? {
                    add(&mut messages, text(name)?, text(field)?.into())?;
                }
            }
            // Templates ask whether a message has the field, and not whether it is empty.
            "tool_calls" if matches!(value, Argument::List([])) => {}
            "tool_calls" => add(&mut messages, "tool_calls", value.list(tool_call)?.into())?,
            "tools" => tools.extend(value.list(json)?),
            "variables" => {
                for [name, variable] in value.list(tuple)? {
                    variables.push((text(name)?, json(variable)?));
                }
            }
            "continue_final_message" => continues = flag(value)?,
            _ => return Err(unknown()),
        }
        Ok(())
    })?;
    let plain = Conversation::new(messages);
    let whole = if tools.is_empty() { plain } else { plain.tools(tools) };
    let whole = variables.into_iter().fold(whole, |whole, (name, value)| whole.variable(name, value));
    Ok(if continues { whole.continue_final_message() } else { whole })
}

fn add(messages: &mut [Map<String, Value>], name: &str, value: Value) -> Result<()> {
    let message = messages.last_mut().ok_or_else(|| error!(InvalidArgument, "a message must start with its role"))?;
    match message.insert(name.into(), value) {
        Some(_) => Err(error!(InvalidArgument, "the message has its {name} already")),
        None => Ok(()),
    }
}

fn tool_call(call: Argument) -> Result<Value> {
    let [id, name, arguments] = tuple(call)?;
    Ok(json!({"id": text(id)?, "type": "function", "function": {"name": text(name)?, "arguments": json(arguments)?}}))
}
