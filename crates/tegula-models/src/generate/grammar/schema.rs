//! JSON schemas as rules of a grammar, once it is sure that they are cheap to compile.

use std::collections::HashMap;

use serde_json::{Value, json};
use tegula_core::{Result, bail, ensure};

use super::numbers;

/// These two hold for all the schemas of a generation together.
const MAX_BYTES: usize = 1 << 20;
const MAX_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 100;
/// Compiling an object takes time that grows faster than the number of its properties.
const MAX_KEYS: usize = 500;
/// It grows faster still if their number is bounded.
const MAX_COUNTED_KEYS: usize = 100;

/// What the schemas of one generation have cost so far.
#[derive(Default)]
pub struct Schemas {
    bytes: usize,
    values: usize,
}

impl Schemas {
    /// An expression in Lark's syntax for the JSON that fits a schema.
    pub fn expression(&mut self, schema: &Value) -> Result<String> {
        let mut root = match schema {
            Value::Object(_) => schema.clone(),
            Value::Bool(_) => json!({"allOf": [schema]}),
            _ => bail!(InvalidArgument, "a JSON schema must be an object, not {}", kind(schema)),
        };
        self.values +=
            Survey { root: schema, targets: HashMap::new(), keys: 0, counts_keys: false }.size(schema, 0)?.values;
        check_values(self.values)?;
        numbers::narrow(&mut root)?;
        let mut closed = root.clone();
        if close_objects(&mut closed) {
            root = closed;
        }
        root["x-guidance"] = json!({
            // Given more room, a small model may write white space until its tokens run out.
            "whitespace_flexible": false,
            "item_separator": ", ?",
            "key_separator": ": ?",
            // With `\u`, a listed key could come again in another spelling, and with any value.
            "json_allowed_escapes": r#"nrbtf\""#,
        });
        let text = root.to_string();
        self.bytes += text.len();
        ensure!(self.bytes <= MAX_BYTES, InvalidArgument, "the JSON schemas are over the limit of {MAX_BYTES} bytes");
        Ok(format!("%json {text}"))
    }
}

/// Forbids the keys that an object does not list, unless it says otherwise, or a small model invents them without end.
/// Fails if the schema combines others, since closing each part could then change what the whole allows.
fn close_objects(schema: &mut Value) -> bool {
    let count = |keywords: &[&str]| keywords.iter().filter(|&key| schema.get(key).is_some()).count();
    let choices = count(&["$ref", "allOf", "anyOf", "const", "enum"]);
    let has_shape =
        count(&["properties", "required", "items", "prefixItems", "additionalProperties", "minProperties"]) > 0;
    if schema.get("oneOf").is_some() || len(&schema["allOf"]) > 1 || choices + usize::from(has_shape) > 1 {
        return false;
    }
    let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let lists_all = schema["properties"].is_object() && required.all(|name| schema["properties"].get(name).is_some());
    if lists_all && count(&["additionalProperties", "minProperties"]) == 0 {
        schema["additionalProperties"] = false.into();
    }
    schema.as_object_mut().into_iter().flatten().all(|(keyword, value)| match (keyword.as_str(), value) {
        ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(parts)) => {
            parts.values_mut().all(close_objects)
        }
        ("items" | "prefixItems" | "allOf" | "anyOf", Value::Array(parts)) => parts.iter_mut().all(close_objects),
        ("items" | "additionalItems" | "additionalProperties", part) => close_objects(part),
        _ => true,
    })
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Array(_) => "a list",
        Value::String(_) => "a string",
        Value::Number(_) => "a number",
        _ => "null",
    }
}

fn check_values(count: usize) -> Result<()> {
    ensure!(count <= MAX_VALUES, InvalidArgument, "the JSON schemas have over {MAX_VALUES} values, with $ref followed");
    Ok(())
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    depth: usize,
}

/// Measures a schema as if each `$ref` were a copy of its target, which the compiler may make it.
struct Survey<'a> {
    root: &'a Value,
    targets: HashMap<&'a str, Size>,
    /// The properties that all its objects list, and whether any object bounds their number.
    keys: usize,
    counts_keys: bool,
}

impl<'a> Survey<'a> {
    fn size(&mut self, value: &'a Value, level: usize) -> Result<Size> {
        let check_depth = |depth| {
            ensure!(depth <= MAX_DEPTH, InvalidArgument, "the JSON schema is over {MAX_DEPTH} levels deep");
            Ok(())
        };
        check_depth(level)?;
        let keys = value.as_object().map_or(0, |entries| entries.len()).max(len(&value["required"]));
        ensure!(keys <= MAX_KEYS, InvalidArgument, "an object of the JSON schema has over {MAX_KEYS} keys");
        self.counts_keys |= value["minProperties"].is_number() || value["maxProperties"].is_number();
        self.keys += value["properties"].as_object().map_or(0, |properties| properties.len());
        // Parts may be merged, so any of the properties may come under the bound.
        ensure!(
            !self.counts_keys || self.keys <= MAX_COUNTED_KEYS,
            InvalidArgument,
            "a JSON schema with minProperties or maxProperties may list only {MAX_COUNTED_KEYS} properties"
        );
        // A grammar can count keys, but cannot tell that they differ.
        let has_free_keys = value["additionalProperties"] != false || value["patternProperties"].is_object();
        if has_free_keys && value["minProperties"].as_u64() > Some(len(&value["required"]) as u64 + 1) {
            bail!(InvalidArgument, "the JSON schema cannot be enforced: minProperties is above the required keys");
        }
        let mut size = value["$ref"].as_str().map_or(Ok(Size::default()), |path| self.target(path, level + 1))?;
        let entries = value.as_object().into_iter().flat_map(|entries| entries.values());
        for part in entries.chain(value.as_array().into_iter().flatten()) {
            let part = self.size(part, level + 1)?;
            size = Size { values: size.values + part.values, depth: size.depth.max(part.depth) };
            check_values(size.values)?;
        }
        check_depth(level + size.depth)?;
        Ok(Size { values: size.values + 1, depth: size.depth + 1 })
    }

    /// A reference from within its own target adds nothing, since it is never copied.
    fn target(&mut self, path: &'a str, level: usize) -> Result<Size> {
        if let Some(&size) = self.targets.get(path) {
            return Ok(size);
        }
        // The compiler reads no escapes in a path.
        let pointer = path.strip_prefix('#').filter(|pointer| !pointer.contains('~'));
        let Some(target) = pointer.and_then(|it| if it == "/" { Some(self.root) } else { self.root.pointer(it) })
        else {
            bail!(InvalidArgument, "the $ref {path:?} is not a path within the JSON schema, such as \"#/$defs/name\"")
        };
        self.targets.insert(path, Size::default());
        let size = self.size(target, level)?;
        self.targets.insert(path, size);
        Ok(size)
    }
}

fn len(list: &Value) -> usize {
    list.as_array().map_or(0, Vec::len)
}
