//! What a caller gives to a chat template.

use minijinja::value::{Serde, Value, ValueKind};
use serde::{Serialize, Serializer};
use tegula_core::{Result, bail, ensure, error};

/// The names that templates use for the reasoning before an answer. The first that a message has counts.
const REASONING: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// Named values in order, as in a Python `dict`.
#[derive(Clone, Debug, Default)]
struct Fields(Vec<(String, Value)>);

impl Fields {
    fn of(map: &Value) -> Option<Fields> {
        let pairs = map.as_object().filter(|_| map.kind() == ValueKind::Map)?.try_iter_pairs()?;
        Some(Fields(pairs.map(|(name, value)| (name.to_string(), value)).collect()))
    }

    fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value)
    }

    fn set(&mut self, name: &str, value: Value) {
        match self.0.iter_mut().find(|(own, _)| own == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name.to_owned(), value)),
        }
    }

    fn into_value(self) -> Value {
        Value::from_pairs(self.0)
    }
}

/// One turn of a [`Conversation`].
#[derive(Clone, Debug)]
pub struct Message(Fields);

impl Message {
    /// The usual roles are `system`, `user`, `assistant` and `tool`. The content is usually a text.
    pub fn new(role: &str, content: impl Serialize) -> Message {
        Message(Fields::default()).field("role", role).field("content", content)
    }

    /// Sets a field, such as `name`, `tool_call_id` or `reasoning_content`.
    #[must_use]
    pub fn field(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.set(name, Serde(value).into());
        self
    }

    /// Adds a call of a function to `tool_calls`. The arguments are a map or a struct.
    #[must_use]
    pub fn tool_call(mut self, name: &str, arguments: impl Serialize) -> Self {
        let function = Value::from_pairs([("name", Value::from(name)), ("arguments", Serde(arguments).into())]);
        let call = Value::from_pairs([("type", Value::from("function")), ("function", function)]);
        let earlier = self.0.get("tool_calls").and_then(|calls| calls.try_iter().ok());
        self.0.set("tool_calls", earlier.into_iter().flatten().chain([call]).collect());
        self
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.0.iter().map(|(name, value)| (name, value)))
    }
}

/// Messages, and whatever else a model's chat template reads. Values keep the order in which they are serialised.
#[derive(Clone, Debug)]
pub struct Conversation {
    messages: Vec<Value>,
    variables: Fields,
    continues: bool,
}

impl Conversation {
    /// Each is a [`Message`], or anything else that is serialised as a map with a `role`.
    pub fn new(messages: impl IntoIterator<Item: Serialize>) -> Conversation {
        let messages = messages.into_iter().map(|message| Serde(message).into()).collect();
        let unset = ["tools", "documents"].map(|name| (name.to_owned(), Value::from(())));
        Conversation { messages, variables: Fields(unset.into()), continues: false }
    }

    /// The JSON schemas of the functions that the model may call.
    #[must_use]
    pub fn tools(self, schemas: impl IntoIterator<Item: Serialize>) -> Self {
        self.variable("tools", Vec::from_iter(schemas))
    }

    /// Sets a variable of the template, such as `documents`, or Qwen3's `enable_thinking`.
    #[must_use]
    pub fn variable(mut self, name: &str, value: impl Serialize) -> Self {
        self.variables.set(name, Serde(value).into());
        self
    }

    /// Has the model go on with the last message, and not start a new one.
    #[must_use]
    pub fn continue_final_message(self) -> Self {
        Self { continues: true, ..self }
    }

    pub(crate) fn continues_final_message(&self) -> bool {
        self.continues
    }

    /// The messages and the tools, as JSON.
    pub(crate) fn to_json(&self) -> Result<[Vec<serde_json::Value>; 2]> {
        let tools = self.variables.get("tools").and_then(|tools| tools.try_iter().ok()).into_iter().flatten();
        let json = |value| serde_json::to_value(value).map_err(|cause| error!(InvalidArgument, "not JSON: {cause}"));
        Ok([self.messages.iter().cloned().map(json).collect::<Result<_>>()?, tools.map(json).collect::<Result<_>>()?])
    }

    pub(crate) fn with_messages(&self, messages: Vec<serde_json::Value>) -> Conversation {
        Conversation { variables: self.variables.clone(), continues: self.continues, ..Conversation::new(messages) }
    }

    pub(super) fn has_tools(&self) -> bool {
        self.variables.get("tools").is_some_and(|tools| !tools.is_none())
    }

    /// Of two with one name, the later counts. A message that is to be continued ends in `end_mark`.
    pub(super) fn variables(&self, end_mark: &str) -> Result<Vec<(String, Value)>> {
        let mut messages = self.messages.iter().enumerate().map(normalized).collect::<Result<Vec<_>>>()?;
        let Some(last) = messages.last_mut() else { bail!(InvalidArgument, "the conversation has no messages") };
        if self.continues {
            let content = last.get("content").and_then(|content| extended(content, end_mark));
            last.set(
                "content",
                content.ok_or_else(|| error!(InvalidArgument, "the final message has no text to continue"))?,
            );
        }
        let own = [
            ("messages".to_owned(), messages.into_iter().map(Fields::into_value).collect()),
            ("add_generation_prompt".to_owned(), Value::from(!self.continues)),
        ];
        Ok([&own[..], &self.variables.0].concat())
    }
}

/// A message without its empty fields, and with its reasoning under each name that templates look for.
fn normalized((index, message): (usize, &Value)) -> Result<Fields> {
    let Some(mut fields) = Fields::of(message) else {
        bail!(InvalidArgument, "message {index} is a {}, not a map with a role", message.kind())
    };
    let has_role = fields.get("role").is_some_and(|role| role.as_str().is_some());
    ensure!(has_role, InvalidArgument, "message {index} needs a role, such as \"user\"");
    fields.0.retain(|(_, value)| !value.is_none());
    if let Some(reasoning) = REASONING.iter().find_map(|name| fields.get(name)).cloned() {
        let own = std::mem::replace(&mut fields.0, vec![("thinking".to_owned(), reasoning.clone())]);
        own.into_iter().for_each(|(name, value)| fields.set(&name, value));
        fields.set("reasoning_content", reasoning);
    }
    Ok(fields)
}

/// A text with a suffix, or a list of parts with one on the last that has a text.
fn extended(content: &Value, suffix: &str) -> Option<Value> {
    if let Some(text) = content.as_str() {
        return Some(format!("{text}{suffix}").into());
    }
    let mut parts: Vec<Fields> = content.try_iter().ok()?.map(|part| Fields::of(&part)).collect::<Option<_>>()?;
    let last = parts.iter_mut().rfind(|part| part.get("text").is_some())?;
    last.set("text", extended(last.get("text")?, suffix)?);
    Some(parts.into_iter().map(Fields::into_value).collect())
}
