//! Values and errors as JSON.

use half::f16;
use ort::Result;
use ort::session::SessionOutputs;
use ort::value::{DynValue, DynValueTypeMarker, TensorElementType as Element, ValueType};
use serde_json::{Value as Json, json};

pub fn outputs(outputs: &SessionOutputs) -> Result<Json> {
    outputs.iter().map(|(name, output)| Ok(json!([name, value(&output)?]))).collect()
}

pub fn value(value: &DynValue) -> Result<Json> {
    let contents = match value.dtype() {
        ValueType::Tensor { ty, .. } => elements(value, *ty)?,
        ValueType::Map { key: Element::String, .. } => json!(value.try_extract_key_values::<String, f32>()?),
        ValueType::Map { .. } => json!(value.try_extract_key_values::<i64, f32>()?),
        _ => value.try_extract_sequence::<DynValueTypeMarker>()?.iter().map(self::value).collect::<Result<_>>()?,
    };
    Ok(json!({ "type": value.dtype().to_string(), "contents": contents }))
}

fn elements(tensor: &DynValue, element: Element) -> Result<Json> {
    Ok(match element {
        Element::String => json!(tensor.try_extract_strings()?.1),
        Element::Bool => json!(tensor.try_extract_tensor::<bool>()?.1),
        Element::Int8 => json!(tensor.try_extract_tensor::<i8>()?.1),
        Element::Int16 => json!(tensor.try_extract_tensor::<i16>()?.1),
        Element::Int32 => json!(tensor.try_extract_tensor::<i32>()?.1),
        Element::Int64 => json!(tensor.try_extract_tensor::<i64>()?.1),
        Element::Uint8 => json!(tensor.try_extract_tensor::<u8>()?.1),
        Element::Uint16 => json!(tensor.try_extract_tensor::<u16>()?.1),
        Element::Uint32 => json!(tensor.try_extract_tensor::<u32>()?.1),
        Element::Uint64 => json!(tensor.try_extract_tensor::<u64>()?.1),
        Element::Float16 => tensor.try_extract_tensor::<f16>()?.1.iter().map(|it| it.to_f32()).collect(),
        Element::Float64 => json!(tensor.try_extract_tensor::<f64>()?.1),
        _ => json!(tensor.try_extract_tensor::<f32>()?.1),
    })
}

/// Only the code, since the wording of a message is each library's own.
pub fn error<T>(result: Result<T>) -> Json {
    json!(format!("{:?}", result.err().expect("the call should have failed").code()))
}
