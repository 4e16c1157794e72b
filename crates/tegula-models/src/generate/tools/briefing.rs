//! Fits a conversation with tools to a chat template, which may have no place for tools, calls or results.

use serde_json::{Value, json};

use super::format::{Format, HERMES, PHI};

/// `format` is the template's own. Without one, the model is asked for calls in the format of Hermes.
pub fn fit(mut messages: Vec<Value>, tools: &[Value], format: Option<&Format>) -> Vec<Value> {
    messages.iter_mut().for_each(parse_arguments);
    let functions = Vec::from_iter(tools.iter().map(|tool| tool.get("function").unwrap_or(tool)));
    if !messages.iter().all(Value::is_object) {
        // Rendering says what is wrong.
        return messages;
    }
    match format {
        None => in_plain_text(messages, &functions),
        Some(format) if *format == PHI => for_phi(messages, &functions),
        Some(_) => messages,
    }
}

/// OpenAI's clients send arguments as a string, which a template would quote again.
fn parse_arguments(message: &mut Value) {
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for arguments in calls.filter_map(|call| call.pointer_mut("/function/arguments")) {
        if let Some(parsed) = arguments.as_str().and_then(|text| serde_json::from_str(text).ok()) {
            *arguments = parsed;
        }
    }
}

fn in_plain_text(messages: Vec<Value>, functions: &[&Value]) -> Vec<Value> {
    let tagged = |call: &Value| format!("{}\n{call}\n{}", HERMES.openers[0], HERMES.closer);
    let (mut plain, mut follows_result) = (Vec::<Value>::new(), false);
    for mut message in messages {
        take_calls(&mut message).iter().for_each(|call| append(&mut message, &tagged(call)));
        let is_result = message["role"] == "tool";
        if is_result {
            let result = format!("<tool_response>\n{}\n</tool_response>", text(&message));
            message = json!({"role": "user", "content": result});
        }
        // Some templates insist that roles alternate.
        match plain.last_mut().filter(|_| follows_result && message["role"] == "user") {
            Some(last) => append(last, &text(&message)),
            None => plain.push(message),
        }
        follows_result = is_result;
    }
    // Some also refuse a system message, so none is added.
    if let Some(first) = plain.first_mut().filter(|_| !functions.is_empty()) {
        let listed: String = functions.iter().map(|function| format!("{function}\n")).collect();
        let example = tagged(&json!({"name": "the function's name", "arguments": {"a parameter": "its value"}}));
        let briefing = format!("You can call these functions:\n{listed}\nTo call one, reply in this form:\n{example}");
        first["content"] = format!("{briefing}\n\n{}", text(first)).into();
    }
    plain
}

/// Its template reads the tools from a field of the system message, and writes a role as the token of that name.
fn for_phi(mut messages: Vec<Value>, functions: &[&Value]) -> Vec<Value> {
    for message in &mut messages {
        let calls = take_calls(message);
        if !calls.is_empty() {
            append(message, &format!("{}{}{}", PHI.openers[0], json!(calls), PHI.closer));
        }
        if message["role"] == "tool" {
            *message = json!({"role": "tool_response", "content": text(message)});
        }
    }
    if !functions.is_empty() && !messages.is_empty() {
        if messages[0]["role"] != "system" {
            messages.insert(0, json!({"role": "system", "content": ""}));
        }
        messages[0]["tools"] = json!(functions).to_string().into();
    }
    messages
}

/// Removes a message's calls, and gives the name and the arguments of each.
fn take_calls(message: &mut Value) -> Vec<Value> {
    let calls = message.get_mut("tool_calls").map(Value::take).unwrap_or_default();
    let functions = calls.as_array().into_iter().flatten().map(|call| call.get("function").unwrap_or(call));
    functions.map(|function| json!({"name": function["name"], "arguments": function["arguments"]})).collect()
}

fn append(message: &mut Value, line: &str) {
    match &mut message["content"] {
        Value::String(text) if !text.is_empty() => text.extend(["\n", line]),
        _ => message["content"] = format!("{}\n{line}", text(message)).trim_start().into(),
    }
}

fn text(message: &Value) -> String {
    match &message["content"] {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) if parts.iter().all(|part| part["text"].is_string()) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect()
        }
        other => other.to_string(),
    }
}
