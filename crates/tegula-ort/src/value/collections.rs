//! Sequences and maps. A sequence shares the tensors that it is made of. All else that goes in or comes out is a copy.

use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

use ort_sys::ONNXType;
use parking_lot::Mutex;
use tegula::bindings::dlpack;
use tegula::onnx::{self, ElementType, Map, Strings, ValueType};
use tegula::{DType, Device, Tensor, ops};

use super::Value;
use crate::ffi::{Allocator, Array, Len};
use crate::status::{Result, Status, status};
use crate::types::TypeInfo;

/// A sequence, a map or an empty optional.
#[derive(Clone)]
pub struct Collection {
    contents: Contents,
    value_type: ValueType,
}

#[derive(Clone)]
enum Contents {
    /// In the runtime's memory, where C cannot write.
    Own(onnx::Value),
    /// A sequence of the caller's tensors, which it may write to between runs.
    Shared(Arc<[Arc<Value>]>),
}

impl Collection {
    /// The contents must be [`detached`]. If they are empty, their type is the declared one.
    pub(super) fn value(contents: onnx::Value, declared: &ValueType) -> Value {
        let declared = if let ValueType::Optional(content) = declared { content } else { declared };
        let value_type = type_of(&contents).unwrap_or_else(|| declared.clone());
        Value::Collection(Mutex::new(Self { contents: Contents::Own(contents), value_type }))
    }

    pub(super) fn view(&self) -> Result<onnx::Value> {
        match &self.contents {
            Contents::Own(value) => Ok(value.clone()),
            Contents::Shared(tensors) => {
                tensors.iter().map(|tensor| tensor.view()).collect::<Result<_>>().map(onnx::Value::Sequence)
            }
        }
    }

    pub(super) fn has_value(&self) -> bool {
        !matches!(self.contents, Contents::Own(onnx::Value::None))
    }

    pub(super) fn type_info(&self) -> TypeInfo {
        TypeInfo::from(&self.value_type)
    }

    fn count(&self) -> Option<usize> {
        match &self.contents {
            Contents::Own(onnx::Value::Sequence(values)) => Some(values.len()),
            Contents::Own(onnx::Value::Map(_)) => Some(2),
            Contents::Own(_) => None,
            Contents::Shared(tensors) => Some(tensors.len()),
        }
    }

    fn part(&self, index: usize) -> Result<Option<onnx::Value>> {
        match (&self.contents, index) {
            (Contents::Own(onnx::Value::Sequence(values)), _) => Ok(values.get(index).cloned()),
            (Contents::Own(onnx::Value::Map(map)), 0) => in_key_order(map, map.keys()).map(Some),
            (Contents::Own(onnx::Value::Map(map)), 1) => in_key_order(map, map.values()).map(Some),
            (Contents::Own(_), _) => Ok(None),
            (Contents::Shared(tensors), _) => tensors.get(index).map(|tensor| tensor.view()).transpose(),
        }
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.contents {
            Contents::Own(value) => value.fmt(f),
            Contents::Shared(tensors) => write!(f, "a sequence of {} tensors", tensors.len()),
        }
    }
}

/// The same value on the CPU, with a copy of whatever was in the caller's memory.
pub(super) fn detached(value: &onnx::Value) -> Result<onnx::Value> {
    let own = |tensor: &Tensor| {
        let mut tensor = tensor.to(Device::Cpu)?;
        dlpack::borrowed(&mut tensor).map_or(Ok(tensor), dlpack::Import::copy)
    };
    Ok(match value {
        onnx::Value::Tensor(tensor) => own(tensor)?.into(),
        onnx::Value::Codes(element, codes) => onnx::Value::Codes(*element, own(codes)?),
        onnx::Value::Strings(texts) => onnx::Value::Strings(Strings::new(&texts.sizes()?, texts.to_vec()?)?),
        onnx::Value::Map(map) => onnx::Value::Map(Map::new(detached(map.keys())?, detached(map.values())?)?),
        onnx::Value::Sequence(values) => onnx::Value::Sequence(match values.as_rows() {
            Some((keys, table)) => Map::rows(detached(keys)?, &own(table)?)?,
            None => values.iter().map(detached).collect::<Result<_>>()?,
        }),
        other => other.clone(),
    })
}

fn element_of(value: &onnx::Value) -> Option<ElementType> {
    match value {
        onnx::Value::Tensor(tensor) => Some(tensor.dtype().into()),
        onnx::Value::Codes(element, _) => Some(*element),
        onnx::Value::Strings(_) => Some(ElementType::String),
        _ => None,
    }
}

fn map_type(keys: &onnx::Value, values: &onnx::Value) -> Option<ValueType> {
    Some(ValueType::Map { key: element_of(keys)?, value: Box::new(type_of(values)?) })
}

/// Its type without any shape, unless it is empty, and so cannot tell.
fn type_of(value: &onnx::Value) -> Option<ValueType> {
    Some(match value {
        onnx::Value::Sequence(values) => ValueType::Sequence(Box::new(match values.as_rows() {
            // To ask for the first of these maps would make them all.
            Some((keys, table)) => map_type(keys, &table.clone().into())?,
            None => type_of(values.get(0)?)?,
        })),
        onnx::Value::Map(map) => map_type(map.keys(), map.values())?,
        tensor => ValueType::Tensor { element: element_of(tensor)?, shape: None },
    })
}

pub fn create(parts: Array<Arc<Value>>, count: Len, kind: ONNXType) -> Result<Arc<Value>> {
    let value = match (kind, &parts.read(count)?[..]) {
        (ONNXType::ONNX_TYPE_SEQUENCE, parts) => sequence(parts)?,
        (ONNXType::ONNX_TYPE_MAP, [keys, values]) => map(keys, values)?,
        (ONNXType::ONNX_TYPE_MAP, _) => {
            return Err(status!(ORT_FAIL, "a map is made of two tensors, its keys and its values"));
        }
        _ => return Err(status!(ORT_FAIL, "only a sequence or a map can be made of values")),
    };
    Ok(Arc::new(value))
}

/// A key that is given twice keeps its first value.
fn map(keys: &Value, values: &Value) -> Result<Value> {
    let given = Map::new(flat(&keys.snapshot()?)?, flat(&values.snapshot()?)?);
    let given = given.map_err(|cause| status!(ORT_FAIL, "{cause}"))?;
    let map = Map::new(in_key_order(&given, given.keys())?, in_key_order(&given, given.values())?)?;
    Ok(Collection::value(onnx::Value::Map(map), &ValueType::Unknown))
}

fn sequence(parts: &[Arc<Value>]) -> Result<Value> {
    let value_type = |part: &Value| match part {
        Value::Tensor(header, _) => ValueType::Tensor { element: header.element, shape: None },
        Value::Collection(collection) => collection.lock().value_type.clone(),
    };
    let first = parts.first().ok_or_else(|| status!(ORT_FAIL, "a sequence needs a value to take its type from"))?;
    let element = value_type(first);
    if let Some(other) = parts.iter().find(|other| value_type(other) != element) {
        return Err(status!(ORT_FAIL, "a sequence cannot hold both {first} and {other}"));
    }
    let contents = match **first {
        Value::Tensor(..) => Contents::Shared(parts.into()),
        Value::Collection(_) => {
            Contents::Own(onnx::Value::Sequence(parts.iter().map(|part| part.snapshot()).collect::<Result<_>>()?))
        }
    };
    Ok(Value::Collection(Mutex::new(Collection { contents, value_type: ValueType::Sequence(Box::new(element)) })))
}

/// The elements of a tensor of any shape, as a vector.
fn flat(value: &onnx::Value) -> Result<onnx::Value> {
    if let onnx::Value::Strings(texts) = value {
        let texts = texts.to_vec()?;
        return Ok(onnx::Value::Strings(Strings::new(&[texts.len()], texts)?));
    }
    Ok(ops::flatten(value.tensor()?, 0, -1)?.into())
}

pub fn count(value: &Value) -> Result<usize> {
    let count = if let Value::Collection(collection) = value { collection.lock().count() } else { None };
    count.ok_or_else(|| not_a_collection(value))
}

fn not_a_collection(value: &Value) -> Status {
    status!(ORT_FAIL, "expected a sequence or a map, but got {value}")
}

/// An element of a sequence. Of a map, 0 is its keys and 1 its values.
pub fn part(value: &Value, index: c_int, _: Option<Allocator>) -> Result<Arc<Value>> {
    let Value::Collection(collection) = value else { return Err(not_a_collection(value)) };
    let part = usize::try_from(index).map_or(Ok(None), |index| collection.lock().part(index))?;
    Ok(Arc::new(match part.ok_or_else(|| status!(ORT_FAIL, "index {index} is out of range for {value}"))? {
        inner @ (onnx::Value::Sequence(_) | onnx::Value::Map(_)) => Collection::value(inner, &ValueType::Unknown),
        tensor => Value::from_output(tensor, &ValueType::Unknown, Device::Cpu)?,
    }))
}

/// ONNX Runtime's maps are sorted by key, and hold each key once. Callers count on that to find a class by position.
fn in_key_order(map: &Map, column: &onnx::Value) -> Result<onnx::Value> {
    fn order<K: Ord>(keys: &[K]) -> Vec<usize> {
        let mut order = Vec::from_iter(0..keys.len());
        order.sort_by_key(|&index| &keys[index]);
        order.dedup_by_key(|index| &keys[*index]);
        order
    }
    let order = match map.keys() {
        onnx::Value::Strings(keys) => order(&keys.to_vec()?),
        keys => order(&ops::cast(keys.tensor()?, DType::I64)?.to_vec::<i64>()?),
    };
    if order.iter().copied().eq(0..map.len()) {
        return Ok(column.clone());
    }
    if let onnx::Value::Strings(texts) = column {
        let texts = texts.to_vec()?;
        return Ok(onnx::Value::Strings(Strings::new(
            &[order.len()],
            order.iter().map(|&index| texts[index].clone()),
        )?));
    }
    let (dtype, bytes) = (column.tensor()?.dtype(), column.tensor()?.to_bytes()?);
    let sorted =
        Vec::from_iter(order.iter().flat_map(|&index| &bytes[index * dtype.size()..][..dtype.size()]).copied());
    Ok(Tensor::from_bytes(&sorted, [order.len()], dtype)?.into())
}
