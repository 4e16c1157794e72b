//! A tensor's type and elements in JSON.
//!
//! JSON has no numbers that are not finite. They are the strings `"NaN"`, `"inf"` and `"-inf"`, which NumPy reads.

use std::str::FromStr;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use tegula::{DType, Element, Tensor, bf16, f16};

use super::strings::DATATYPE;
use crate::error::{Error, Result};

/// What an element takes while it is read, and while it is written with its text.
pub const PARSED_VALUE_BYTES: usize = 16;
pub const WRITTEN_VALUE_BYTES: usize = 32;

const DATATYPES: [(&str, DType); 13] = [
    ("BOOL", DType::Bool),
    ("UINT8", DType::U8),
    ("UINT16", DType::U16),
    ("UINT32", DType::U32),
    ("UINT64", DType::U64),
    ("INT8", DType::I8),
    ("INT16", DType::I16),
    ("INT32", DType::I32),
    ("INT64", DType::I64),
    ("FP16", DType::F16),
    ("BF16", DType::BF16),
    ("FP32", DType::F32),
    ("FP64", DType::F64),
];

pub fn name_of(dtype: DType) -> &'static str {
    DATATYPES.iter().find(|(_, it)| *it == dtype).expect("the protocol has every DType").0
}

pub fn dtype_of(name: &str) -> Result<DType> {
    DATATYPES.iter().find(|(it, _)| *it == name).map(|&(_, dtype)| dtype).ok_or_else(|| {
        let names = DATATYPES.map(|(name, _)| name).join(", ");
        Error::bad_request(format_args!("the datatype {name:?} is not supported; there are {names}, {DATATYPE}"))
    })
}

/// The `data` of an input, flat or nested. Each number goes straight from its digits to its type, and so is rounded
/// correctly, which `serde_json` does not promise.
pub fn tensor(data: &RawValue, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    match dtype {
        DType::Bool => parsed(data, shape, boolean),
        DType::U8 => parsed(data, shape, integer::<u8>),
        DType::U16 => parsed(data, shape, integer::<u16>),
        DType::U32 => parsed(data, shape, integer::<u32>),
        DType::U64 => parsed(data, shape, integer::<u64>),
        DType::I8 => parsed(data, shape, integer::<i8>),
        DType::I16 => parsed(data, shape, integer::<i16>),
        DType::I32 => parsed(data, shape, integer::<i32>),
        DType::I64 => parsed(data, shape, integer::<i64>),
        DType::F16 => parsed(data, shape, |literal| float(literal).map(f16::from_f64)),
        DType::BF16 => parsed(data, shape, |literal| float(literal).map(bf16::from_f64)),
        DType::F32 => parsed(data, shape, float::<f32>),
        _ => parsed(data, shape, float::<f64>),
    }
}

fn parsed<T: Element>(data: &RawValue, shape: &[usize], parse: fn(&str) -> Option<T>) -> Result<Tensor> {
    // The text is valid JSON, and no piece of an object or of another string passes for a value.
    let literals = data.get().split(['[', ',', ']']).map(str::trim_ascii).filter(|literal| !literal.is_empty());
    let values = literals.enumerate().map(|(index, literal)| {
        let datatype = || name_of(T::DTYPE);
        parse(literal).ok_or_else(|| Error::bad_request(format_args!("value {index} is no {}: {literal}", datatype())))
    });
    let values = values.collect::<Result<Vec<T>>>()?;
    let (given, needed) = (values.len(), shape.iter().product::<usize>());
    if given != needed {
        return Err(Error::bad_request(format_args!("the shape {shape:?} needs {needed} values, not {given}")));
    }
    Ok(Tensor::from_slice(&values, shape)?)
}

fn boolean(literal: &str) -> Option<bool> {
    match literal {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

/// Nothing is rounded or wrapped.
fn integer<T: FromStr>(literal: &str) -> Option<T> {
    literal.strip_suffix(".0").unwrap_or(literal).parse().ok()
}

fn float<T: FromStr>(literal: &str) -> Option<T> {
    let is_name = matches!(literal, r#""NaN""# | r#""inf""# | r#""-inf""#);
    if is_name { literal.trim_matches('"') } else { literal }.parse().ok()
}

/// The `data` of an output, in row-major order.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Data {
    Text(#[serde(serialize_with = "texts")] Vec<Arc<str>>),
    Bool(Vec<bool>),
    Signed(Vec<i64>),
    Unsigned(Vec<u64>),
    Single(#[serde(serialize_with = "floats")] Vec<f32>),
    Double(#[serde(serialize_with = "floats")] Vec<f64>),
}

impl Data {
    pub fn of(tensor: &Tensor) -> Result<Data> {
        Ok(match tensor.dtype() {
            DType::Bool => Data::Bool(tensor.to_vec()?),
            DType::U64 => Data::Unsigned(tensor.to_vec()?),
            DType::F64 => Data::Double(tensor.to_vec()?),
            dtype if dtype.is_float() => Data::Single(tensor.cast(DType::F32)?.to_vec()?),
            _ => Data::Signed(tensor.cast(DType::I64)?.to_vec()?),
        })
    }
}

fn texts<S: Serializer>(texts: &[Arc<str>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(texts.iter().map(|text| &**text))
}

fn floats<T: Copy + Into<f64> + Serialize, S: Serializer>(values: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Written<T> {
        Number(T),
        Name(&'static str),
    }
    serializer.collect_seq(values.iter().map(|&value| match value.into() {
        f64::INFINITY => Written::Name("inf"),
        f64::NEG_INFINITY => Written::Name("-inf"),
        wide if wide.is_nan() => Written::Name("NaN"),
        _ => Written::Number(value),
    }))
}
