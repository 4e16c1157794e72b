//! The grammar of a reply that calls tools, in Lark's syntax.

use serde_json::{Value, json};
use tegula_core::{Result, ensure};

use super::format::{ARGS, Body, CALL_ID};
use super::{Tool, Tools};
use crate::generate::grammar::Schemas;

impl Tools {
    /// An expression for the reply and the rules that it names, or nothing if the model is free. `answer` is the
    /// expression for a reply without calls, if that is not any text.
    pub fn grammar(&self, answer: Option<&str>, schemas: &mut Schemas) -> Result<Option<(String, String)>> {
        if !self.is_required && answer.is_none() && !self.tools.iter().any(|tool| tool.is_strict) {
            return Ok(None);
        }
        let format = self.format;
        let (opener, padding) = (self.marker(format.openers[0]), literal(format.padding));
        let closer = self.marker(if format.is_bare() { "" } else { format.closer });
        let is_one_body = self.is_single || format.is_bare() || format.body == Body::List;
        let more = if is_one_body { String::new() } else { format!("({padding} {opener} rest)*") };
        let body = match format.body {
            Body::List if self.is_single => r#"" "? "[" call "]""#,
            Body::List => r#"" "? "[" call (/, ?/ call)* "]""#,
            _ => "call",
        };
        let calls = self.tools.iter().map(|tool| self.call(tool, schemas)).collect::<Result<Vec<_>>>()?;
        let mut rules = format!("rest: {padding} {body} {padding} {closer}\ncall: {}\n", calls.join(" | "));

        let only_calls = format!("{opener} rest {more}");
        let start = match answer {
            _ if self.is_required => only_calls,
            Some(answer) => format!("{only_calls} | {answer}"),
            None if format.is_bare() => {
                format!(r"{}? rest | /\s*([^{{\s](?s:.*))?/", self.marker(format.openers[1]))
            }
            None => {
                rules += "TEXT: /(?s:.*)/\n";
                let mut leads = vec![];
                for (index, &marker) in format.openers.iter().enumerate() {
                    leads.push(match self.special_token(marker) {
                        Some(_) => format!("TEXT {}", self.marker(marker)),
                        None => {
                            rules += &format!("lead_{index}[lazy]: TEXT {}\n", literal(marker));
                            format!("lead_{index}")
                        }
                    });
                }
                format!("(({}) rest)* TEXT", leads.join(" | "))
            }
        };
        Ok(Some((start, rules)))
    }

    fn call(&self, tool: &Tool, schemas: &mut Schemas) -> Result<String> {
        let schema = if self.is_required || tool.is_strict { tool.schema()? } else { json!({"type": "object"}) };
        let arguments =
            schemas.expression(&schema).map_err(|error| error.context(format_args!("tool {:?}", tool.name)))?;
        let object =
            |key| format!(r#"{} {arguments} "}}""#, literal(&format!(r#"{{"name": {}, "{key}": "#, json!(tool.name))));
        Ok(match self.format.body {
            Body::Object(key) => object(key),
            Body::List => object("arguments"),
            Body::Named { has_id } => {
                let id = if has_id { format!("{} /[0-9A-Za-z]{{9}}/", self.marker(CALL_ID)) } else { String::new() };
                format!("{} {id} {} {arguments}", literal(&tool.name), self.marker(ARGS))
            }
        })
    }

    fn marker(&self, marker: &str) -> String {
        self.special_token(marker).map_or_else(|| literal(marker), |token| format!("<[{token}]>"))
    }

    fn special_token(&self, marker: &str) -> Option<u32> {
        self.special.iter().find(|(own, _)| *own == marker).map(|&(_, token)| token)
    }
}

impl Tool {
    /// A function that lists no parameters has none.
    fn schema(&self) -> Result<Value> {
        let mut schema = if self.parameters.is_null() { json!({}) } else { self.parameters.clone() };
        let is_object = schema.is_object() && schema.get("type").is_none_or(|kind| kind == "object");
        ensure!(
            is_object,
            InvalidArgument,
            "the parameters of the tool {:?} are not the schema of an object",
            self.name
        );
        schema["type"] = "object".into();
        if schema["properties"].is_null() {
            schema["properties"] = json!({});
        }
        Ok(schema)
    }
}

/// Lark's strings are JSON's, but may not hold a bare DEL.
fn literal(text: &str) -> String {
    json!(text).to_string().replace('\u{7f}', r"\u007f")
}
