//! Chat templates: Jinja, with the settings and the functions that `transformers` gives them.

use std::collections::BTreeMap;

use minijinja::{Environment, ErrorKind, Value, context};
use tegula_core::{Error, Result, error};

use crate::files::{Folder, Tokenizer};

/// Bounds the instructions that a template may run, so that a faulty one fails and does not hang.
const FUEL: u64 = 10_000_000;

pub struct ChatTemplate {
    source: String,
    special_tokens: BTreeMap<&'static str, String>,
}

impl ChatTemplate {
    pub fn load(folder: &Folder, tokenizer: &Tokenizer) -> Result<Option<ChatTemplate>> {
        let inline = tokenizer.config.raw("chat_template");
        let default = inline.as_array().into_iter().flatten().find(|entry| entry["name"] == "default");
        let source = match (folder.find("chat_template.jinja")?, default.map_or(inline, |entry| &entry["template"])) {
            (Some(path), _) => std::fs::read_to_string(&path).map_err(|e| Error::from(e).context(path.display()))?,
            (None, serde_json::Value::String(source)) => source.clone(),
            (None, _) => return Ok(None),
        };
        let roles = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token"];
        let special_tokens = roles.into_iter().filter_map(|role| Some((role, tokenizer.special(role)?.to_owned())));
        Ok(Some(ChatTemplate { source: plain_jinja(&source), special_tokens: special_tokens.collect() }))
    }

    /// The conversation as the model was trained to see it, up to the start of the assistant's turn.
    pub fn render(&self, messages: &[(&str, &str)]) -> Result<String> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        // Python's `None` is not iterable, and templates ask that of `tools`.
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_function("raise_exception", |message: String| Err::<String, _>(refusal(message)));
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC))
                .map_err(refusal)
        });
        let messages: Value = messages.iter().map(|(role, content)| context! { role, content }).collect();
        let special_tokens = Value::from_serialize(&self.special_tokens);
        let variables =
            context! { messages, add_generation_prompt => true, tools => (), documents => (), ..special_tokens };
        environment
            .render_named_str("chat_template", &self.source, variables)
            .map_err(|cause| error!(InvalidArgument, "the chat template failed: {cause}"))
    }
}

/// The `generation` block only marks the assistant's words for training, and Windows may have changed the line ends.
fn plain_jinja(source: &str) -> String {
    let mut source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    for open in ["{%", "{%-"] {
        for (from, to) in [("generation", "if true"), ("endgeneration", "endif")] {
            source = source.replace(&format!("{open} {from} "), &format!("{open} {to} "));
        }
    }
    source
}

fn refusal(message: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message.to_string())
}
