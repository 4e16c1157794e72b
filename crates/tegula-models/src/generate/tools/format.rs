//! The ways in which families of models write a call.

/// Calls are an opener, a body and a closer, with any white space between.
#[derive(PartialEq)]
pub struct Format {
    /// A forced call has the first. An empty one means that a call may be bare, but then only at the start of a reply.
    pub openers: &'static [&'static str],
    pub body: Body,
    /// The end of the reply does as well. If it is empty, anything may follow.
    pub closer: &'static str,
    /// What the model was trained to write before and after a body.
    pub padding: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    /// `{"name": "f", "arguments": {}}`, with this key for the arguments.
    Object(&'static str),
    /// A JSON list of such objects.
    List,
    /// `f[ARGS]{}`, or with an id `f[CALL_ID]123456789[ARGS]{}`.
    Named { has_id: bool },
}

pub const CALL_ID: &str = "[CALL_ID]";
pub const ARGS: &str = "[ARGS]";

/// Also Qwen 2.5 and 3, and SmolLM3.
pub static HERMES: Format =
    Format { openers: &["<tool_call>"], body: Body::Object("arguments"), closer: "</tool_call>", padding: "\n" };
pub static LLAMA: Format =
    Format { openers: &["", "<|python_tag|>"], body: Body::Object("parameters"), closer: ";", padding: "" };
pub static PHI: Format =
    Format { openers: &["<|tool_call|>", "functools"], body: Body::List, closer: "<|/tool_call|>", padding: "" };
pub static MISTRAL: [Format; 3] =
    [mistral(Body::List), mistral(Body::Named { has_id: false }), mistral(Body::Named { has_id: true })];

const fn mistral(body: Body) -> Format {
    Format { openers: &["[TOOL_CALLS]"], body, closer: "", padding: "" }
}

impl Format {
    /// The format that a chat template teaches, if it is one of these.
    pub fn of(template: &str) -> Option<&'static Format> {
        let has = |text| template.contains(text);
        if !has("tools") {
            None
        } else if has("[TOOL_CALLS]") {
            Some(&MISTRAL[usize::from(has(ARGS)) + usize::from(has(CALL_ID))])
        } else if has("<tool_call>") {
            // Others put XML between the same tags.
            (!has("<function=") && !has("<arg_key>")).then_some(&HERMES)
        } else if has("<|/tool|>") {
            Some(&PHI)
        } else {
            (has("<|start_header_id|>") && has("parameters") && !has("<function=")).then_some(&LLAMA)
        }
    }

    pub fn is_bare(&self) -> bool {
        self.openers.contains(&"")
    }

    pub fn markers(&self) -> impl Iterator<Item = &'static str> {
        let inner: &[&str] = if matches!(self.body, Body::Named { .. }) { &[CALL_ID, ARGS] } else { &[] };
        self.openers.iter().chain(inner).copied().chain([self.closer]).filter(|marker| !marker.is_empty())
    }
}
