//! The attributes that hold a model's tables, as tensors.

use tegula_core::{Element, Result, bail, ensure, error};
use tegula_runtime::{Tensor, ops};

use super::Call;
use crate::{Attribute, Attributes, Strings, Value};

pub fn vector<T: Element>(values: &[T]) -> Result<Tensor> {
    Tensor::from_slice(values, [values.len()])
}

/// The attribute `name`, whose floats are the rows of a matrix.
pub fn matrix(call: &Call, name: &str, rows: usize) -> Result<Tensor> {
    let values = call.required(name, Attributes::floats)?;
    let count = values.len();
    let fits = count > 0 && count.is_multiple_of(rows);
    ensure!(fits, InvalidData, "the {count} values of the attribute {name:?} do not make {rows} equal rows");
    Tensor::from_slice(values, [rows, count / rows])
}

/// The attribute `name`, which has `count` floats.
pub fn floats<'a>(call: &'a Call, name: &str, count: usize) -> Result<&'a [f32]> {
    let values = call.required(name, Attributes::floats)?;
    ensure!(values.len() == count, InvalidData, "the attribute {name:?} needs {count} values, not {}", values.len());
    Ok(values)
}

/// An attribute of any kind as a vector. Nothing if it is absent or empty.
pub fn optional_list(call: &Call, name: &str) -> Result<Option<Value>> {
    let list: Value = match call.get(name) {
        None => return Ok(None),
        Some(Attribute::Int(value)) => vector(&[*value])?.into(),
        Some(Attribute::Ints(values)) => vector(values)?.into(),
        Some(Attribute::Float(value)) => vector(&[*value])?.into(),
        Some(Attribute::Floats(values)) => vector(values)?.into(),
        Some(Attribute::Text(text)) => Strings::new(&[1], [text.as_str()])?.into(),
        Some(Attribute::Texts(texts)) => Strings::new(&[texts.len()], texts.iter().map(String::as_str))?.into(),
        Some(Attribute::Tensor(value)) => value.rearranged(|x| ops::reshape(x, [-1]))?,
    };
    Ok((length(&list)? > 0).then_some(list))
}

/// The one list that the node has among `names`, each of which is for another type of element.
pub fn list(call: &Call, names: &[&str]) -> Result<Value> {
    let mut found = names.iter().filter_map(|name| optional_list(call, name).transpose());
    let first =
        found.next().ok_or_else(|| error!(InvalidData, "it needs values in one of the attributes {names:?}"))?;
    ensure!(found.next().is_none(), InvalidData, "it may have only one of the attributes {names:?}");
    first
}

pub fn length(list: &Value) -> Result<usize> {
    Ok(list.storage()?.1.sizes()?.iter().product())
}

/// The elements of `list` at `positions`, in the shape of those.
pub fn take(list: &Value, positions: &Tensor) -> Result<Value> {
    list.rearranged(|elements| ops::index_select(elements, 0, positions))
}

/// One list after another, in the type of the first.
pub fn joined(first: &Value, second: &Value) -> Result<Value> {
    match (first, second) {
        (Value::Tensor(first), Value::Tensor(second)) => {
            Ok(ops::cat(&[first, &second.cast(first.dtype())?], 0)?.into())
        }
        (Value::Strings(first), Value::Strings(second)) => {
            let texts = [first.to_vec()?, second.to_vec()?].concat();
            Ok(Strings::new(&[texts.len()], texts)?.into())
        }
        _ => bail!(DTypeMismatch, "the types of {first} and {second} differ"),
    }
}
