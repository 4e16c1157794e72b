//! What the server says of itself and of its ONNX models.

use axum::extract::State;
use axum::response::Response;
use serde_json::{Value, json};
use tegula::DType;
use tegula::onnx::{DeclaredDim, ElementType, ValueInfo, ValueType};

use super::{VERSION, data, find, runner, strings};
use crate::Shared;
use crate::error::Result;
use crate::http::{self, Tail};
use crate::models::Served;

const PLATFORM: &str = "onnx_onnxv1";

pub async fn describe_server() -> Response {
    let extensions = ["binary_tensor_data", "model_configuration"];
    http::json(&json!({"name": "tegula", "version": env!("CARGO_PKG_VERSION"), "extensions": extensions}))
}

pub async fn index(State(shared): State<&'static Shared>) -> Result<Response> {
    let models = shared.models()?.iter().filter(|served| runner(served).is_ok());
    Ok(http::json(&Value::from_iter(models.map(|it| json!({"name": it.name, "version": VERSION, "state": "READY"})))))
}

/// A model's own path, or its `/ready` or `/config`.
pub async fn describe_model(State(shared): State<&'static Shared>, Tail(path): Tail) -> Result<Response> {
    let models = shared.models()?;
    let description = match (find(models, &path), path.rsplit_once('/')) {
        (Err(_), Some((model, "ready"))) => json!({"name": find(models, model)?.name, "ready": true}),
        (Err(_), Some((model, "config"))) => configuration(find(models, model)?)?,
        (served, _) => metadata(served?)?,
    };
    Ok(http::json(&description))
}

fn metadata(served: &Served) -> Result<Value> {
    let describe = |name: &str, datatype: &str, shape| json!({"name": name, "datatype": datatype, "shape": shape});
    let [inputs, outputs] = tensors(served, describe)?;
    Ok(json!({"name": served.name, "versions": [VERSION], "platform": PLATFORM, "inputs": inputs, "outputs": outputs}))
}

/// In the form of Triton's `config.pbtxt`. With a `max_batch_size` of 0, the shapes include any batch axis.
fn configuration(served: &Served) -> Result<Value> {
    let describe = |name: &str, datatype: &str, dims| {
        let kind = if datatype == strings::DATATYPE { "STRING" } else { datatype };
        json!({"name": name, "data_type": format!("TYPE_{kind}"), "dims": dims})
    };
    let [input, output] = tensors(served, describe)?;
    Ok(json!({"name": served.name, "platform": PLATFORM, "max_batch_size": 0, "input": input, "output": output}))
}

/// The inputs and the outputs that are tensors, each described from its name, its datatype and its shape.
fn tensors(served: &Served, describe: fn(&str, &str, Vec<i64>) -> Value) -> Result<[Value; 2]> {
    let tensor = |ValueInfo { name, value_type, .. }: &ValueInfo| {
        let (element, shape) = tensor_type(value_type).or_else(|| table_type(value_type))?;
        let size = |dim: &DeclaredDim| if let DeclaredDim::Fixed(size) = dim { *size as i64 } else { -1 };
        // The protocol cannot say that a tensor may have any rank.
        let shape = shape.map_or(vec![-1], |shape| shape.iter().map(size).collect());
        let datatype = match element {
            ElementType::String => strings::DATATYPE,
            _ => data::name_of(element.dtype().unwrap_or(DType::U8)),
        };
        Some(describe(name, datatype, shape))
    };
    let model = &runner(served)?.model;
    Ok([model.inputs(), model.inferred_outputs()].map(|values| values.iter().filter_map(tensor).collect()))
}

/// The maps that `ZipMap` gives travel as the rows of a matrix.
fn table_type(value_type: &ValueType) -> Option<(ElementType, Option<&[DeclaredDim]>)> {
    let ValueType::Sequence(content) = value_type else { return None };
    let ValueType::Map { value, .. } = &**content else { return None };
    Some((tensor_type(value)?.0, Some(const { &[DeclaredDim::Unknown, DeclaredDim::Unknown] })))
}

/// The elements and any shape of a tensor, be it optional or not.
pub fn tensor_type(value_type: &ValueType) -> Option<(ElementType, Option<&[DeclaredDim]>)> {
    match value_type {
        ValueType::Tensor { element, shape } => Some((*element, shape.as_deref())),
        ValueType::Optional(content) => tensor_type(content),
        _ => None,
    }
}
