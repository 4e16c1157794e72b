//! A request to `/infer`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use tegula::onnx::{ElementType, Model, Value};
use tegula::{DType, Tensor};

use super::metadata::tensor_type;
use super::{data, strings};
use crate::error::{Error, Result};
use crate::http::most_values;

/// As for any tensor.
const MAX_RANK: usize = 32;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request<'a> {
    pub id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<Output>>,
    /// KServe's client repeats in these what the path says.
    #[serde(rename = "model_name")]
    _model_name: Option<IgnoredAny>,
    #[serde(rename = "model_version")]
    _model_version: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Input<'a> {
    name: String,
    shape: Vec<usize>,
    datatype: String,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Output {
    name: String,
    parameters: Option<Parameters>,
}

/// The protocol lets clients add parameters of their own, which mean nothing to an ONNX model. These are Triton's.
#[derive(Clone, Copy, Default, Deserialize)]
struct Parameters {
    binary_data_output: Option<bool>,
    binary_data: Option<bool>,
    binary_data_size: Option<usize>,
    classification: Option<usize>,
    sequence_id: Option<IgnoredAny>,
    shared_memory_region: Option<IgnoredAny>,
}

/// An output that the answer is to have.
pub struct Wanted<'a> {
    pub name: &'a str,
    pub position: usize,
    pub is_binary: bool,
}

fn supported(parameters: Option<Parameters>) -> Result<Parameters> {
    match parameters.unwrap_or_default() {
        Parameters { classification: Some(1..), .. } => Err(Error::unsupported("classification")),
        Parameters { sequence_id: Some(_), .. } => Err(Error::unsupported("sequence_id")),
        Parameters { shared_memory_region: Some(_), .. } => Err(Error::unsupported("shared_memory_region")),
        parameters => Ok(parameters),
    }
}

impl Request<'_> {
    pub fn parse(json: &[u8]) -> Result<Request<'_>> {
        serde_json::from_slice(json).map_err(|cause| Error::bad_request(format_args!("the request is wrong: {cause}")))
    }

    /// The outputs that the request names, or else all.
    pub fn wanted<'a>(&self, model: &'a Model) -> Result<Vec<Wanted<'a>>> {
        let is_binary = supported(self.parameters)?.binary_data_output.unwrap_or(false);
        let all = || (0..).zip(model.outputs()).map(|(position, it)| Wanted { name: &it.name, position, is_binary });
        let Some(named @ [_, ..]) = self.outputs.as_deref() else { return Ok(all().collect()) };
        let mut wanted: Vec<Wanted> = vec![];
        for Output { name, parameters } in named {
            let Some(output) = all().find(|output| output.name == name) else {
                let names = Vec::from_iter(all().map(|output| format!("{:?}", output.name))).join(", ");
                return Err(Error::bad_request(format_args!("the model has no output {name:?}; it gives {names}")));
            };
            if wanted.iter().any(|earlier| earlier.name == name) {
                return Err(Error::bad_request(format_args!("the output {name:?} is asked for twice")));
            }
            wanted.push(Wanted { is_binary: supported(*parameters)?.binary_data.unwrap_or(is_binary), ..output });
        }
        Ok(wanted)
    }

    /// What the inputs that are strings will take beyond their text.
    pub fn string_bytes(&self) -> usize {
        let most = |input: &Input| match input.data {
            Some(data) => most_values(data.get().as_bytes()),
            None => {
                let size = input.parameters.and_then(|it| it.binary_data_size).unwrap_or(0);
                input
                    .shape
                    .iter()
                    .fold(1_usize, |count, &size| count.saturating_mul(size))
                    .min(size / strings::LENGTH_BYTES)
            }
        };
        let counts = self.inputs.iter().filter(|input| input.datatype == strings::DATATYPE).map(most);
        counts.fold(0, usize::saturating_add).saturating_mul(strings::STRING_BYTES)
    }

    /// `binary` is what follows the JSON: the bytes of each input that has a `binary_data_size`, in order.
    pub fn take_inputs(&mut self, mut binary: &[u8], model: &Model) -> Result<Vec<(String, Value)>> {
        let declared = || model.inputs().iter().chain(model.overridable_inputs());
        let (given, most) = (self.inputs.len(), declared().count());
        if given > most {
            return Err(Error::bad_request(format_args!("the request has {given} inputs, and the model only {most}")));
        }
        let mut values = vec![];
        for input in self.inputs.drain(..) {
            let within =
                |error: Error| Error::new(error.status, format_args!("input {:?}: {}", input.name, error.message));
            let value = input.value(&mut binary).map_err(within)?;
            let element = declared().find(|it| it.name == input.name).and_then(|it| tensor_type(&it.value_type));
            let value = match (value, element) {
                // The protocol has no names for 8-bit floats and narrower types, so their bits travel as bytes.
                (Value::Tensor(tensor), Some((element, _)))
                    if element.dtype().is_none() && element != ElementType::String && tensor.dtype() == DType::U8 =>
                {
                    Value::Codes(element, tensor)
                }
                (value, _) => value,
            };
            values.push((input.name, value));
        }
        if !binary.is_empty() {
            return Err(Error::bad_request(format_args!("the body ends in {} bytes that no input has", binary.len())));
        }
        Ok(values)
    }
}

impl Input<'_> {
    fn value(&self, binary: &mut &[u8]) -> Result<Value> {
        // `None` for strings.
        let dtype = (self.datatype != strings::DATATYPE).then(|| data::dtype_of(&self.datatype)).transpose()?;
        let (shape, element_bytes) = (&self.shape[..], dtype.map_or(size_of::<i64>(), DType::size));
        if shape.len() > MAX_RANK {
            return Err(Error::bad_request(format_args!("it has {} axes, and the limit is {MAX_RANK}", shape.len())));
        }
        // Even an empty tensor has strides, which are products of its other sizes.
        let bytes = shape.iter().try_fold(element_bytes, |bytes, &size| bytes.checked_mul(size.max(1)));
        if bytes.is_none_or(|bytes| bytes > isize::MAX as usize) {
            return Err(Error::bad_request("its shape is too large"));
        }
        let mut take = |size| binary.split_off(..size).ok_or_else(|| Error::bad_request("the body ends within it"));
        match (self.data, supported(self.parameters)?.binary_data_size, dtype) {
            (Some(data), None, Some(dtype)) => Ok(data::tensor(data, dtype, shape)?.into()),
            (Some(data), None, None) => Ok(strings::from_json(data, shape)?.into()),
            (None, Some(size), Some(dtype)) => {
                let needed = shape.iter().product::<usize>() * dtype.size();
                if size != needed {
                    return Err(Error::bad_request(format_args!(
                        "the shape {shape:?} needs {needed} bytes, not {size}"
                    )));
                }
                Ok(Tensor::from_bytes(take(size)?, shape, dtype)?.into())
            }
            (None, Some(size), None) => Ok(strings::from_binary(take(size)?, shape)?.into()),
            _ => Err(Error::bad_request("it must have either data or a binary_data_size")),
        }
    }
}
