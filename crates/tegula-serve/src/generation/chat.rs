//! Reads a request to `/v1/chat/completions`.

use serde_json::{Map, Value, json};
use tegula::models::{Conversation, Generator, ToolChoice};

use super::{Job, Prompt, check_prompt_size, options};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::{http, limits};

pub fn read(request: &mut Fields, generator: &Generator) -> Result<Job> {
    if !generator.can_chat() && !generator.has_encoder() {
        return Err(Error::invalid("model", "it has no chat template, but /v1/completions can continue a text"));
    }
    request.allow("modalities", json!(["text"]))?;
    request.allow("verbosity", "medium")?;
    let messages = request.need_list("messages", limits::MESSAGES, message)?;
    let tools = request.list("tools", limits::TOOLS, tool)?;
    let variables = request.object("chat_template_kwargs")?.map(Fields::rest).unwrap_or_default();
    check_prompt_size("messages", http::to_json(&(&messages, &tools, &variables)).len(), generator)?;

    let mut choice_bytes = options::choice_bytes(request);
    let mut options = options::read(request, generator)?;
    let has_used_tools = messages.iter().any(|message| message["role"] == "tool" || message["tool_calls"].is_array());
    let implied_choice =
        if tools.is_empty() { has_used_tools.then_some(ToolChoice::None) } else { Some(ToolChoice::Auto) };
    if let Some(choice) = request.value("tool_choice").map(tool_choice).transpose()?.or(implied_choice) {
        let is_strict = tools.iter().any(|tool| tool["function"]["strict"] == true);
        if is_strict || matches!(choice, ToolChoice::Required | ToolChoice::Named(_)) {
            choice_bytes += http::to_json(&tools).len() * limits::SCHEMA_GROWTH;
        }
        options = options.tool_choice(choice);
    }
    options = options.parallel_tool_calls(request.get("parallel_tool_calls")?.unwrap_or(true));

    let has_logprobs = request.flag("logprobs")?;
    match request.within("top_logprobs", 0..=limits::TOP_LOGPROBS)?.unwrap_or(0) {
        top_count if has_logprobs => options = options.logprobs(top_count),
        0 => {}
        _ => return Err(Error::invalid("top_logprobs", "it needs logprobs to be true")),
    }
    let conversation = conversation(request, messages, tools, variables)?;
    Ok(Job { prompts: vec![Prompt::Chat(conversation)], options, has_logprobs, choice_bytes })
}

fn conversation(
    request: &mut Fields,
    messages: Vec<Value>,
    tools: Vec<Value>,
    variables: Map<String, Value>,
) -> Result<Conversation> {
    let mut conversation = Conversation::new(messages);
    for (name, value) in variables {
        // Templates repeat special tokens for each message, so a long one would get past the limit on a prompt's size.
        if ["messages", "tools"].contains(&name.as_str()) || name.ends_with("_token") {
            return Err(Error::unsupported(&format!("chat_template_kwargs.{name}")));
        }
        conversation = conversation.variable(&name, value);
    }
    if !tools.is_empty() {
        conversation = conversation.tools(tools);
    }
    let continues = request.flag("continue_final_message")?;
    request.allow("add_generation_prompt", !continues)?;
    Ok(if continues { conversation.continue_final_message() } else { conversation })
}

/// A message as chat templates expect it: with one text as its content.
fn message(name: &str, value: Value) -> Result<Value> {
    let mut given = Fields::of(name, value)?;
    let role = match given.need::<String>("role")? {
        role if ["system", "user", "assistant", "tool"].contains(&role.as_str()) => role,
        role if role == "developer" => "system".to_owned(),
        _ => return Err(given.invalid("role", "it must be system, developer, user, assistant or tool")),
    };
    let mut parts = given.list("content", usize::MAX, text_part)?;
    parts.extend(given.get::<String>("refusal")?);
    if parts.is_empty() && role != "assistant" {
        return Err(given.invalid("content", "it is required"));
    }
    let mut message = json!({"role": role, "content": parts.join("\n")});
    for key in ["name", "tool_call_id", "reasoning_content", "reasoning"] {
        if let Some(text) = given.get::<String>(key)? {
            message[key] = text.into();
        }
    }
    let calls = given.list("tool_calls", usize::MAX, tool_call)?;
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    // Clients send messages back with all that they have added to them. Only these would mean anything to a model.
    given.allow("prefix", false)?;
    given.allow("images", json!([]))?;
    given.allow("audio", ())?;
    given.allow("function_call", ())?;
    Ok(message)
}

fn text_part(name: &str, value: Value) -> Result<String> {
    if let Value::String(text) = value {
        return Ok(text);
    }
    let mut part = Fields::of(name, value)?;
    match part.need::<String>("type")?.as_str() {
        kind @ ("text" | "refusal") => part.need(kind),
        kind => Err(part.invalid("type", format_args!("{kind} is not supported, since the model reads only text"))),
    }
}

fn tool_call(name: &str, value: Value) -> Result<Value> {
    let mut call = Fields::of(name, value)?;
    call.allow("type", "function")?;
    let mut function = call.need_object("function")?;
    let arguments = function.value("arguments").unwrap_or_else(|| json!({}));
    let function = json!({"name": function.need::<String>("name")?, "arguments": arguments});
    Ok(match call.get::<String>("id")? {
        Some(id) => json!({"id": id, "type": "function", "function": function}),
        None => json!({"type": "function", "function": function}),
    })
}

/// The model is shown a tool just as it was written.
fn tool(name: &str, value: Value) -> Result<Value> {
    let mut tool = Fields::of(name, value.clone())?;
    tool.allow("type", "function")?;
    tool.need_object("function")?.need::<String>("name")?;
    Ok(value)
}

fn tool_choice(value: Value) -> Result<ToolChoice> {
    match value.as_str() {
        Some("none") => Ok(ToolChoice::None),
        Some("auto") => Ok(ToolChoice::Auto),
        Some("required") => Ok(ToolChoice::Required),
        Some(_) => {
            Err(Error::invalid("tool_choice", "it must be none, auto, required, or an object that names a tool"))
        }
        None => {
            let mut choice = Fields::of("tool_choice", value)?;
            choice.allow("type", "function")?;
            Ok(ToolChoice::Named(choice.need_object("function")?.need("name")?))
        }
    }
}
