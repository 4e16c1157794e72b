//! Shows the start of a value, as text or as JSON.

use anyhow::Result;
use serde_json::json;
use tegula::onnx::{Map, Value};
use tegula::{DType, Tensor, ops};

use crate::print;

const VALUES_SHOWN: usize = 8;

pub fn show(name: &str, value: &Value) -> Result<()> {
    print::line(format_args!("{name}: {value}"))?;
    let listed = |mut first: Vec<String>, count: usize| {
        first.extend((count > first.len()).then(|| "...".to_owned()));
        first.join(", ")
    };
    match value {
        Value::Sequence(items) => {
            for (index, item) in items.iter().enumerate().take(VALUES_SHOWN) {
                show(&format!("{name}[{index}]"), item)?;
            }
        }
        Value::Map(map) => {
            let entries = first_entries(map)?.map(|(key, value)| format!("{key}: {value}"));
            print::line(format_args!("  {{{}}}", listed(entries.collect(), map.len())))?;
        }
        Value::None => {}
        _ => {
            let Start { sizes, first, .. } = Start::of(value)?;
            let kind = if matches!(value, Value::Codes(..)) { "codes " } else { "" };
            print::line(format_args!("  {kind}[{}]", listed(first, sizes.iter().product())))?;
        }
    }
    Ok(())
}

pub fn describe(name: Option<&str>, value: &Value) -> Result<serde_json::Value> {
    // JSON has no number for NaN or an infinity, so those stay text.
    let to_json = |text: String| serde_json::from_str(&text).unwrap_or(serde_json::Value::String(text));
    let mut described = name.map_or_else(|| json!({}), |name| json!({ "name": name }));
    match value {
        Value::Sequence(items) => {
            described["type"] = "sequence".into();
            described["items"] = items.iter().map(|item| describe(None, item)).collect::<Result<_>>()?;
        }
        Value::Map(map) => {
            let entries = first_entries(map)?.map(|(key, value)| json!([to_json(key), to_json(value)]));
            described["type"] = "map".into();
            described["size"] = map.len().into();
            described["first_entries"] = entries.collect();
        }
        Value::None => described["type"] = "none".into(),
        _ => {
            let Start { element, sizes, first } = Start::of(value)?;
            let values_key = if matches!(value, Value::Codes(..)) { "first_codes" } else { "first_values" };
            described["type"] = element.into();
            described["shape"] = sizes.into();
            described[values_key] = first.into_iter().map(to_json).collect();
        }
    }
    Ok(described)
}

/// The start of a tensor of any kind.
struct Start {
    element: String,
    sizes: Vec<usize>,
    /// Strings are quoted, as in JSON.
    first: Vec<String>,
}

impl Start {
    fn of(value: &Value) -> Result<Start> {
        let (element, tensor) = match value {
            Value::Strings(strings) => {
                let first = strings.to_vec()?.iter().take(VALUES_SHOWN).map(|text| json!(**text).to_string()).collect();
                return Ok(Start { element: "string".into(), sizes: strings.sizes()?, first });
            }
            Value::Codes(element, codes) => (element.to_string(), codes),
            _ => (value.tensor()?.dtype().to_string(), value.tensor()?),
        };
        Ok(Start { element, sizes: tensor.sizes()?, first: first_values(tensor)? })
    }
}

fn first_entries(map: &Map) -> Result<impl Iterator<Item = (String, String)>> {
    Ok(Start::of(map.keys())?.first.into_iter().zip(Start::of(map.values())?.first))
}

/// Each value in its shortest form that round-trips.
fn first_values(tensor: &Tensor) -> Result<Vec<String>> {
    fn spell<T: tegula::Element + std::fmt::Debug>(values: &Tensor) -> Result<Vec<String>> {
        Ok(ops::cast(values, T::DTYPE)?.to_vec::<T>()?.iter().map(|value| format!("{value:?}")).collect())
    }
    // Cutting each axis first keeps the flattening small, however large a view this is.
    let (mut corner, mut inner) = (tensor.clone(), 1_usize);
    for (axis, size) in tensor.sizes()?.into_iter().enumerate().rev() {
        let kept = size.min(VALUES_SHOWN.div_ceil(inner.max(1)));
        corner = ops::narrow(&corner, axis as i64, 0, kept)?;
        inner *= kept;
    }
    let first = ops::narrow(&ops::reshape(&corner, [inner])?, 0, 0, inner.min(VALUES_SHOWN))?;
    match tensor.dtype() {
        DType::Bool => spell::<bool>(&first),
        DType::U64 => spell::<u64>(&first),
        DType::F64 => spell::<f64>(&first),
        dtype if dtype.is_float() => spell::<f32>(&first),
        _ => spell::<i64>(&first),
    }
}
