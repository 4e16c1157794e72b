//! Values as text: Python's `str`, `repr` and `json.dumps`.

use std::borrow::Cow;
use std::fmt::Write;

use minijinja::value::ValueKind;
use minijinja::{State, Value};

use super::{Result, arguments, failure, integer, is_set, repeated};

/// A namespace can hold itself.
const MAX_DEPTH: usize = 200;

pub fn text<'a>(state: &State, value: &'a Value) -> Result<Cow<'a, str>> {
    Ok(match value.as_str() {
        Some(text) => text.into(),
        None if value.is_undefined() => "".into(),
        None => repr(state, value, 0)?.into(),
    })
}

fn repr(state: &State, value: &Value, depth: usize) -> Result<String> {
    let inner = |item: &Value| repr(state, item, depth + 1);
    Ok(match value.kind() {
        ValueKind::Undefined => "Undefined".to_owned(),
        ValueKind::String if value.is_safe() => format!("Markup({})", quoted(&value.to_string())),
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Number if !value.is_integer() => float(value.clone().try_into()?),
        ValueKind::Seq | ValueKind::Iterable => {
            let items = printed(state, value.try_iter()?, depth, |item| inner(&item))?;
            match (value.is_tuple(), &items[..]) {
                (true, [only]) => format!("({only},)"),
                (true, _) => format!("({})", items.join(", ")),
                (false, _) => format!("[{}]", items.join(", ")),
            }
        }
        ValueKind::Map => {
            let entry = |key| Ok(format!("{}: {}", inner(&key)?, inner(&value.get_item(&key)?)?));
            format!("{{{}}}", printed(state, value.try_iter()?, depth, entry)?.join(", "))
        }
        ValueKind::Invalid => return Err(failure(value)),
        _ => value.to_string(),
    })
}

/// Prints each item, at the template's expense.
fn printed(
    state: &State,
    items: impl Iterator<Item = Value>,
    depth: usize,
    print: impl Fn(Value) -> Result<String>,
) -> Result<Vec<String>> {
    if depth > MAX_DEPTH {
        return Err(failure("a value is nested too deeply to be printed"));
    }
    let paid = |text: String| state.consume_fuel(1 + text.len() as u64 / 16).map(|()| text);
    items.map(|item| print(item).and_then(paid)).collect()
}

fn float(number: f64) -> String {
    // Rust turns to an exponent at the same sizes, but writes it with no sign and no second digit.
    let plain = format!("{number:?}").to_lowercase();
    let parts = plain.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?)));
    parts.map_or(plain.clone(), |(digits, exponent)| format!("{digits}e{exponent:+03}"))
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    // Rust calls the same characters printable, unless they start a text.
    let is_printable = |c: char| matches!(c, ' '..='~') || format!(" {c}").escape_debug().count() == 2;
    let escaped = |c: char| match c {
        _ if c == quote => format!("\\{c}"),
        '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if is_printable(c) => c.to_string(),
        ..='\u{ff}' => format!("\\x{:02x}", u32::from(c)),
        '\u{100}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("{quote}{}{quote}", String::from_iter(text.chars().map(escaped)))
}

/// The `tojson` of `transformers`, which unlike Jinja's own keeps the order of keys and escapes nothing for HTML.
pub fn json(state: &State, value: &Value, given: &[Value]) -> Result<String> {
    let [ascii, indent, separators, sorted] = arguments(given, ["ensure_ascii", "indent", "separators", "sort_keys"])?;
    let indent = match indent.as_ref().map(Value::as_str) {
        Some(None) => Some(repeated(state, " ", integer(&indent, 0)?)?),
        text => text.flatten().map(str::to_owned),
    };
    let [comma, colon] = match separators {
        Some(pair) => [pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()],
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(str::to_owned),
    };
    Json { state, ensure_ascii: is_set(&ascii), sort_keys: is_set(&sorted), indent, comma, colon }.print(value, 0)
}

struct Json<'a, 'b, 'c> {
    state: &'a State<'b, 'c>,
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

impl Json<'_, '_, '_> {
    fn print(&self, value: &Value, depth: usize) -> Result<String> {
        Ok(match value.kind() {
            ValueKind::None => "null".to_owned(),
            ValueKind::Bool => value.is_true().to_string(),
            ValueKind::Number => repr(self.state, value, depth)?.replace("nan", "NaN").replace("inf", "Infinity"),
            ValueKind::String => self.string(value.as_str().unwrap_or_default())?,
            ValueKind::Seq | ValueKind::Iterable => {
                let items = printed(self.state, value.try_iter()?, depth, |item| self.print(&item, depth + 1))?;
                format!("[{}]", self.laid_out(&items, depth)?)
            }
            ValueKind::Map => {
                let mut keys = Vec::from_iter(value.try_iter()?);
                if self.sort_keys {
                    keys.sort();
                }
                let entry = |key: Value| {
                    let name = key.as_str().map_or_else(|| self.print(&key, depth + 1), |name| Ok(name.to_owned()))?;
                    Ok(self.string(&name)? + &self.colon + &self.print(&value.get_item(&key)?, depth + 1)?)
                };
                format!("{{{}}}", self.laid_out(&printed(self.state, keys.into_iter(), depth, entry)?, depth)?)
            }
            ValueKind::Invalid => return Err(failure(value)),
            kind => return Err(failure(format_args!("a value that is {kind} cannot be written as JSON"))),
        })
    }

    fn laid_out(&self, items: &[String], depth: usize) -> Result<String> {
        let line = |depth: usize| match &self.indent {
            Some(indent) if !items.is_empty() => repeated(self.state, indent, depth as i64).map(|it| format!("\n{it}")),
            _ => Ok(String::new()),
        };
        let between = self.comma.clone() + &line(depth + 1)?;
        self.state.consume_fuel(between.len().saturating_mul(items.len()) as u64 / 16)?;
        Ok(line(depth + 1)? + &items.join(&between) + &line(depth)?)
    }

    fn string(&self, text: &str) -> Result<String> {
        let json = serde_json::to_string(text).map_err(failure)?;
        if !self.ensure_ascii {
            return Ok(json);
        }
        let mut ascii = String::new();
        for unit in json.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..=b'~') => ascii.push(byte.into()),
                _ => write!(ascii, "\\u{unit:04x}")?,
            }
        }
        Ok(ascii)
    }
}
