//! Narrows a schema's numbers to what `llguidance` enforces exactly.

use serde_json::{Map, Value};
use tegula_core::{Result, ensure};

/// It reads every number as an `f64`, which holds all whole numbers up to this one.
const GREATEST: f64 = ((1_u64 << 53) - 1) as f64;
/// A relative step that an `f64` does not round away.
const STEP: f64 = 1e-15;

/// Goes through all values, since a `$ref` can make a schema of any.
pub fn narrow(value: &mut Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(narrow),
        Value::Object(schema) => {
            narrow_bound(schema, ["minimum", "exclusiveMinimum"], 1.0)?;
            narrow_bound(schema, ["maximum", "exclusiveMaximum"], -1.0)?;
            schema.iter_mut().try_for_each(|(keyword, value)| match (keyword.as_str(), value) {
                ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(parts)) => {
                    parts.values_mut().try_for_each(narrow)
                }
                ("const" | "enum", data) => check_exact(keyword, data),
                ("default" | "examples", _) => Ok(()),
                (_, value) => narrow(value),
            })
        }
        _ => Ok(()),
    }
}

/// `inward` is the sign of a step from the bound to the numbers that it allows.
fn narrow_bound(
    schema: &mut Map<String, Value>,
    keywords @ [inclusive, exclusive]: [&str; 2],
    inward: f64,
) -> Result<()> {
    for keyword in keywords {
        if schema.get(keyword).and_then(Value::as_f64).is_some_and(|bound| inward * bound < -GREATEST) {
            schema[keyword] = (-inward * GREATEST).into();
        }
        schema.get(keyword).map_or(Ok(()), |bound| check_exact(keyword, bound))?;
    }
    // In draft 4, the one is a flag on the other.
    let keyword = if schema.get(exclusive) == Some(&Value::Bool(true)) { inclusive } else { exclusive };
    // In a range such as (0, 0.5], the library would allow the whole number that is left out.
    if let Some(bound) =
        schema.get(keyword).and_then(Value::as_f64).filter(|it| it.fract() == 0.0 && inward * it >= 0.0)
    {
        schema[keyword] = (bound + inward * STEP * bound.abs().max(1.0)).into();
    }
    Ok(())
}

fn check_exact(keyword: &str, data: &Value) -> Result<()> {
    let is_exact = data.as_f64().is_none_or(|number| number.abs() <= GREATEST);
    ensure!(
        is_exact,
        InvalidArgument,
        "the JSON schema cannot be enforced: {keyword} has {data}, which is beyond 2^53"
    );
    let entries = data.as_object().into_iter().flat_map(Map::values);
    entries.chain(data.as_array().into_iter().flatten()).try_for_each(|part| check_exact(keyword, part))
}
