//! The answer of `/infer`.

use axum::response::Response;
use serde::Serialize;
use serde_json::Map;
use tegula::Tensor;
use tegula::onnx::{Strings, Value};

use super::data::{self, Data};
use super::request::Wanted;
use super::{JSON_LENGTH, VERSION, strings};
use crate::error::{Error, Result};
use crate::http::{self, Reservation};
use crate::models::Served;

/// A byte of text takes up to six in JSON, but seldom more than one.
const WRITTEN_TEXT_GROWTH: usize = 2;

#[derive(Serialize)]
struct Answer<'a> {
    model_name: &'a str,
    model_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    outputs: Vec<Output<'a>>,
}

#[derive(Serialize)]
struct Output<'a> {
    name: &'a str,
    datatype: &'a str,
    shape: Vec<usize>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    parameters: Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Data>,
    #[serde(skip)]
    binary: Option<Vec<u8>>,
}

impl<'a> Output<'a> {
    fn new(name: &'a str, datatype: &'a str, shape: Vec<usize>) -> Self {
        Output { name, datatype, shape, parameters: Map::new(), data: None, binary: None }
    }

    /// A broadcast tensor may be far larger than the memory that it takes.
    fn bytes_at(&self, element_bytes: usize) -> usize {
        self.shape.iter().fold(element_bytes, |bytes, &size| bytes.saturating_mul(size))
    }

    fn with_binary(mut self, bytes: Vec<u8>) -> Self {
        self.parameters.insert("binary_data_size".into(), bytes.len().into());
        Output { binary: Some(bytes), ..self }
    }

    fn of_numbers(wanted: &Wanted<'a>, tensor: &Tensor, held: &mut Reservation) -> Result<Self> {
        let output = Output::new(wanted.name, data::name_of(tensor.dtype()), tensor.sizes()?);
        if wanted.is_binary {
            held.grow(output.bytes_at(2 * tensor.dtype().size()))?;
            return Ok(output.with_binary(tensor.to_bytes()?));
        }
        held.grow(output.bytes_at(data::WRITTEN_VALUE_BYTES))?;
        Ok(Output { data: Some(Data::of(tensor)?), ..output })
    }

    fn of_strings(wanted: &Wanted<'a>, tensor: &Strings, held: &mut Reservation) -> Result<Self> {
        let output = Output::new(wanted.name, strings::DATATYPE, tensor.sizes()?);
        held.grow(output.bytes_at(strings::STRING_BYTES))?;
        let texts = tensor.to_vec()?;
        held.grow(texts.iter().map(|text| text.len() * WRITTEN_TEXT_GROWTH).fold(0, usize::saturating_add))?;
        Ok(match wanted.is_binary {
            true => output.with_binary(strings::to_binary(&texts)?),
            false => Output { data: Some(Data::Text(texts)), ..output },
        })
    }

    /// Maps with the same keys, as a matrix. A parameter cannot be a list, so the keys are JSON in a string.
    fn of_rows(wanted: &Wanted<'a>, (keys, table): (&Value, &Tensor), held: &mut Reservation) -> Result<Self> {
        let keys = match keys {
            Value::Strings(keys) => Data::Text(keys.to_vec()?),
            keys => Data::of(keys.tensor()?)?,
        };
        let mut output = Output::of_numbers(wanted, table, held)?;
        output.parameters.insert("keys".into(), serde_json::json!(keys).to_string().into());
        Ok(output)
    }
}

pub fn respond(
    served: &Served,
    id: Option<String>,
    wanted: &[Wanted],
    values: &[Value],
    mut held: Reservation,
) -> Result<Response> {
    let mut outputs = vec![];
    held.resize(0)?;
    for wanted in wanted {
        let value = &values[wanted.position];
        let rows = if let Value::Sequence(maps) = value { maps.as_rows() } else { None };
        outputs.push(match (value, rows) {
            (Value::Tensor(tensor) | Value::Codes(_, tensor), _) => Output::of_numbers(wanted, tensor, &mut held)?,
            (Value::Strings(tensor), _) => Output::of_strings(wanted, tensor, &mut held)?,
            (_, Some(rows)) => Output::of_rows(wanted, rows, &mut held)?,
            (Value::None, _) => continue,
            _ => {
                let name = wanted.name;
                let why = format!("{name:?} is {value}, and the protocol has only tensors: ask for the others by name");
                return Err(Error::invalid("outputs", why));
            }
        });
    }
    let binary = Vec::from_iter(outputs.iter_mut().filter_map(|output| output.binary.take()));
    let mut bytes = http::to_json(&Answer { model_name: &served.name, model_version: VERSION, id, outputs });
    if binary.is_empty() {
        return http::large(http::JSON, bytes, held);
    }
    let json_length = bytes.len();
    binary.into_iter().for_each(|tensor| bytes.extend(tensor));
    let mut response = http::large("application/octet-stream", bytes, held)?;
    response.headers_mut().insert(JSON_LENGTH, json_length.into());
    Ok(response)
}
