//! A tensor's type and elements in JSON.
//!
//! JSON has no numbers that are not finite. They are the strings `"NaN"`, `"inf"` and `"-inf"`, which NumPy reads.

use std::fmt;

use serde::de::{self, DeserializeSeed, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tegula::{DType, Element, Tensor, bf16, f16};

use crate::error::{Error, Result};

/// What an element takes while it is read, and while it is written with its text.
pub const PARSED_VALUE_BYTES: usize = 32;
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
        Error::bad_request(format_args!("the datatype {name:?} is not supported; there are {names}"))
    })
}

/// The `data` of an input, flat or nested. Its `datatype` may come after it, so each value is kept as it was written.
pub struct Elements(Vec<Literal>);

#[derive(Clone, Copy)]
enum Literal {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
}

impl Elements {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn tensor(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        match dtype {
            DType::Bool => self.converted(shape, Literal::boolean),
            DType::U8 => self.converted(shape, Literal::integer::<u8>),
            DType::U16 => self.converted(shape, Literal::integer::<u16>),
            DType::U32 => self.converted(shape, Literal::integer::<u32>),
            DType::U64 => self.converted(shape, Literal::integer::<u64>),
            DType::I8 => self.converted(shape, Literal::integer::<i8>),
            DType::I16 => self.converted(shape, Literal::integer::<i16>),
            DType::I32 => self.converted(shape, Literal::integer::<i32>),
            DType::I64 => self.converted(shape, Literal::integer::<i64>),
            DType::F16 => self.converted(shape, |it| it.float().map(f16::from_f64)),
            DType::BF16 => self.converted(shape, |it| it.float().map(bf16::from_f64)),
            DType::F32 => self.converted(shape, |it| it.float().map(|value| value as f32)),
            _ => self.converted(shape, Literal::float),
        }
    }

    fn converted<T: Element>(&self, shape: &[usize], convert: fn(Literal) -> Option<T>) -> Result<Tensor> {
        let values = self.0.iter().enumerate().map(|(index, &literal)| {
            convert(literal).ok_or_else(|| Error::bad_request(format!("value {index} is no {}", name_of(T::DTYPE))))
        });
        Ok(Tensor::from_slice(&values.collect::<Result<Vec<T>>>()?, shape)?)
    }
}

impl Literal {
    fn boolean(self) -> Option<bool> {
        match self {
            Literal::Bool(value) => Some(value),
            Literal::Unsigned(value @ (0 | 1)) => Some(value == 1),
            _ => None,
        }
    }

    /// Nothing is rounded or wrapped.
    fn integer<T: TryFrom<i64> + TryFrom<u64>>(self) -> Option<T> {
        const EXACT_BELOW: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        match self {
            Literal::Signed(value) => value.try_into().ok(),
            Literal::Unsigned(value) => value.try_into().ok(),
            Literal::Float(value) if value.fract() == 0.0 && value.abs() < EXACT_BELOW => {
                (value as i64).try_into().ok()
            }
            _ => None,
        }
    }

    fn float(self) -> Option<f64> {
        match self {
            Literal::Signed(value) => Some(value as f64),
            Literal::Unsigned(value) => Some(value as f64),
            Literal::Float(value) => Some(value),
            Literal::Bool(_) => None,
        }
    }
}

impl<'de> Deserialize<'de> for Elements {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Elements, D::Error> {
        let mut literals = vec![];
        Flatten(&mut literals).deserialize(deserializer).map(|()| Elements(literals))
    }
}

/// Appends a value, or all those within a list.
struct Flatten<'a>(&'a mut Vec<Literal>);

impl Flatten<'_> {
    fn push<E>(self, literal: Literal) -> Result<(), E> {
        self.0.push(literal);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Flatten<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Flatten<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("numbers or booleans as data")
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.push(Literal::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.push(Literal::Signed(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        self.push(Literal::Unsigned(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.push(Literal::Float(value))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match text {
            "NaN" => self.visit_f64(f64::NAN),
            "inf" => self.visit_f64(f64::INFINITY),
            "-inf" => self.visit_f64(f64::NEG_INFINITY),
            _ => Err(E::invalid_type(Unexpected::Str(text), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Flatten(self.0))?.is_some() {}
        Ok(())
    }
}

/// The `data` of an output, in row-major order.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Data {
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
