//! Operators that replace categories.

use tegula_core::{DType, Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

use super::lists::{joined, length, list, optional_list, take, vector};
use super::lookup::{Lookup, Repeats};
use super::{Call, ML};
use crate::operators::{Operator, one, values};
use crate::{Strings, Value};

pub const OPERATORS: &[Operator] = &[
    values("CategoryMapper", 1, category_mapper).in_domain(ML),
    values("LabelEncoder", 1, label_encoder).in_domain(ML),
    one("OneHotEncoder", 1, one_hot_encoder).in_domain(ML),
];

struct Dictionary {
    keys: Lookup,
    /// The value of each key, and then the default.
    values: Value,
}

impl Dictionary {
    fn new(call: &Call, keys: &Value, values: &Value, repeats: Repeats) -> Result<Self> {
        let (key_count, value_count) = (length(keys)?, length(values)?);
        ensure!(key_count == value_count, InvalidData, "it has {key_count} keys, but {value_count} values");
        Ok(Self { keys: Lookup::new(keys, repeats)?, values: joined(values, &default_among(call, values)?)? })
    }

    fn translate(&self, x: &Value) -> Result<Vec<Value>> {
        Ok(vec![take(&self.values, &self.keys.find(x)?)?])
    }
}

/// What an unknown key gives.
fn default_among(call: &Call, values: &Value) -> Result<Value> {
    let (name, unspecified): (_, Value) = match values {
        Value::Strings(_) => ("default_string", Strings::new(&[1], ["_Unused"])?.into()),
        _ if values.tensor()?.dtype().is_float() => ("default_float", vector(&[-0.0_f32])?.into()),
        _ => ("default_int64", vector(&[-1_i64])?.into()),
    };
    let default = optional_list(call, "default_tensor")?.or(optional_list(call, name)?).unwrap_or(unspecified);
    ensure!(length(&default)? == 1, InvalidData, "its default must be one value, not {default}");
    Ok(default)
}

/// Turns strings into integers, or integers into strings, whichever the input holds.
fn either_way(call: &Call, read: impl FnOnce() -> Result<[Value; 2]>) -> Result<Vec<Value>> {
    let both = call.prepared(|| {
        let [strings, integers] = &read()?;
        let dictionary = |keys, values| Dictionary::new(call, keys, values, Repeats::Last);
        Ok((dictionary(strings, integers)?, dictionary(integers, strings)?))
    })?;
    let (x, (from_strings, from_integers)) = (call.value(0)?, &*both);
    if matches!(x, Value::Strings(_)) { from_strings.translate(x) } else { from_integers.translate(x) }
}

fn category_mapper(call: &Call) -> Result<Vec<Value>> {
    either_way(call, || Ok([list(call, &["cats_strings"])?, list(call, &["cats_int64s"])?]))
}

fn label_encoder(call: &Call) -> Result<Vec<Value>> {
    if call.opset() == 1 {
        return either_way(call, || {
            let classes = list(call, &["classes_strings"])?;
            let positions = vector(&Vec::from_iter(0..length(&classes)? as i64))?;
            Ok([classes, positions.into()])
        });
    }
    let dictionary = call.prepared(|| {
        let keys = list(call, &["keys_strings", "keys_int64s", "keys_floats", "keys_tensor"])?;
        let values = list(call, &["values_strings", "values_int64s", "values_floats", "values_tensor"])?;
        Dictionary::new(call, &keys, &values, Repeats::First)
    })?;
    match call.value(0)? {
        x @ Value::Tensor(numbers) if call.opset() < 4 && numbers.dtype().is_float() => {
            Ok(vec![take(&dictionary.values, &nan_as_missing(&dictionary.keys, numbers, x)?)?])
        }
        x => dictionary.translate(x),
    }
}

/// The positions of `keys`, but that of a missing key wherever `x` is NaN.
fn nan_as_missing(lookup: &Lookup, x: &Tensor, keys: &Value) -> Result<Tensor> {
    ops::masked_fill(&lookup.find(keys)?, &ops::isnan(x)?, lookup.len())
}

fn one_hot_encoder(call: &Call) -> Result<Tensor> {
    let categories = call.prepared(|| Lookup::new(&list(call, &["cats_int64s", "cats_strings"])?, Repeats::Last))?;
    let x = call.value(0)?;
    let positions = match x {
        Value::Tensor(x) if x.dtype().is_float() => nan_as_missing(&categories, x, &x.cast(DType::I64)?.into())?,
        _ => categories.find(x)?,
    };
    if !call.flag_or("zeros", true)?
        && let Some(unknown) = positions.to_vec::<i64>()?.iter().position(|&position| position == categories.len())
    {
        bail!(InvalidArgument, "{} is none of its categories", element_as_text(x, unknown)?);
    }
    let all = ops::arange(0, categories.len(), 1, DType::I64)?;
    ops::eq(ops::unsqueeze(&positions, -1)?, all)?.cast(DType::F32)
}

fn element_as_text(x: &Value, index: usize) -> Result<String> {
    Ok(match x {
        Value::Strings(x) => format!("{:?}", x.texts()?[index]),
        Value::Tensor(x) if x.dtype().is_integer() => x.cast(DType::I64)?.to_vec::<i64>()?[index].to_string(),
        _ => x.tensor()?.cast(DType::F64)?.to_vec::<f64>()?[index].to_string(),
    })
}
