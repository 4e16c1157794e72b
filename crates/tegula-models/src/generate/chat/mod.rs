//! Chat templates, found and given their variables as `transformers` does it.

mod conversation;
mod jinja;

pub use conversation::{Conversation, Message};
use minijinja::Value;
use serde::Deserialize;
use tegula_core::{Result, bail, error};

use crate::files::{Folder, Tokenizer, read_text};

/// Follows a message that is to be continued, to show where the template put its end.
const END_MARK: &str = "CONTINUE_FINAL_MESSAGE_TAG ";
const PARAGRAPHS: &str = r"{% for message in messages if message.content %}{{ '' if loop.first else '\n\n' }}
{{- message.content if message.content is string else message.content | map(attribute='text') | join }}{% endfor %}";

pub struct ChatTemplates {
    /// The one named `default`, and the one named `tool_use`, which takes its place when there are tools.
    default: Option<String>,
    tool_use: Option<String>,
    /// Each after its role, such as `bos_token`.
    special_tokens: Vec<(String, Value)>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

impl ChatTemplates {
    /// Files of their own come before `tokenizer_config.json`.
    pub fn load(folder: &Folder, tokenizer: &Tokenizer) -> Result<ChatTemplates> {
        let read = |file: &str| {
            folder.find(file)?.map(|path| read_text(&path).map_err(|error| error.context(path.display()))).transpose()
        };
        let additional = |name| read(&format!("additional_chat_templates/{name}.jinja"));
        let mut default = additional("default")?.or(read("chat_template.jinja")?);
        let mut tool_use = additional("tool_use")?;
        if default.is_none() && tool_use.is_none() {
            let inline = tokenizer.config.raw("chat_template");
            let list = if inline.is_array() { tokenizer.config.need::<Vec<Named>>("chat_template")? } else { vec![] };
            let named = |name: &str| {
                let listed = list.iter().rfind(|entry| entry.name == name).map(|entry| entry.template.as_str());
                listed.or(inline[name].as_str()).map(str::to_owned)
            };
            (default, tool_use) = (inline.as_str().map(str::to_owned).or(named("default")), named("tool_use"));
        }
        let special_tokens = tokenizer.roles().map(|(role, token)| (role.to_owned(), Value::from(token))).collect();
        Ok(ChatTemplates { default, tool_use, special_tokens })
    }

    /// Leaves out the roles, for a model that knows nothing of chats.
    pub fn paragraphs() -> ChatTemplates {
        ChatTemplates { default: Some(PARAGRAPHS.into()), tool_use: None, special_tokens: vec![] }
    }

    pub fn is_empty(&self) -> bool {
        self.default.is_none() && self.tool_use.is_none()
    }

    /// The source of the template that gets a conversation with tools.
    pub fn for_tools(&self) -> &str {
        self.tool_use.as_ref().or(self.default.as_ref()).map_or("", String::as_str)
    }

    /// The conversation as the model was trained to see it, up to where it is to go on.
    pub fn render(&self, conversation: &Conversation) -> Result<String> {
        let for_tools = self.tool_use.as_ref().filter(|_| conversation.has_tools());
        let Some(source) = for_tools.or(self.default.as_ref()) else {
            bail!(Unsupported, "the model has no chat template{}", if self.is_empty() { "" } else { " but for tools" })
        };
        let variables = [&self.special_tokens[..], &conversation.variables(END_MARK)?].concat();
        let mut text = jinja::render(source, Value::from_pairs(variables))
            .map_err(|cause| error!(InvalidArgument, "the chat template failed: {cause}"))?;
        if conversation.continues_final_message() {
            let end = text.rfind(END_MARK.trim_end());
            let end = end.ok_or_else(|| error!(InvalidArgument, "the chat template leaves out the final message"))?;
            // A template that trimmed the mark would have trimmed the message.
            let is_trimmed = !text[end..].starts_with(END_MARK);
            text.truncate(if is_trimmed { text[..end].trim_end().len() } else { end });
        }
        Ok(text)
    }
}
