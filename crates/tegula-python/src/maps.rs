//! Converts between ONNX's maps and Python's dicts.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use pyo3::{IntoPyObjectExt, PyTypeInfo};
use tegula::bindings::error;
use tegula::onnx::{ElementType, Map, Strings, Value, ValueType};
use tegula::{DType, Element, Result, Tensor};

use crate::call::exception;
use crate::strings::Texts;

/// Reads an input. If the model does not declare its types, they are those of the first entry.
pub fn to_map(dict: &Bound<'_, PyDict>, name: &str, declared: &ValueType) -> PyResult<Value> {
    let read = || -> PyResult<Map> {
        let (keys, values) = (dict.keys(), dict.values());
        let guess = |items: &Bound<'_, PyList>, number| match items.iter().next() {
            Some(first) if PyString::is_type_of(&first) => ElementType::String,
            _ => number,
        };
        let (key, value) = match declared {
            ValueType::Map { key, value } => (*key, &**value),
            _ => (guess(&keys, ElementType::I64), declared),
        };
        let value =
            if let ValueType::Tensor { element, .. } = value { *element } else { guess(&values, ElementType::F32) };
        Map::new(to_vector(&keys, key)?, to_vector(&values, value)?).map_err(exception)
    };
    read().map(Value::Map).map_err(|cause| {
        let cause = cause.value(dict.py());
        exception(error!(DTypeMismatch, "input {name:?}: the dict is no {declared}: {cause}"))
    })
}

fn to_vector(items: &Bound<'_, PyList>, element: ElementType) -> PyResult<Value> {
    fn numbers<T: Element>(values: Vec<T>, dtype: DType) -> Result<Value> {
        Ok(Tensor::from_slice(&values, [values.len()])?.cast(dtype)?.into())
    }
    let vector = match element.dtype() {
        Some(dtype) if dtype.is_float() => numbers::<f64>(items.extract()?, dtype),
        Some(dtype) => numbers::<i64>(items.extract()?, dtype),
        None => Strings::new(&[items.len()], items.extract::<Vec<String>>()?).map(Value::from),
    };
    vector.map_err(exception)
}

/// The keys or the values of maps, in row-major order.
enum Items {
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Integers(Vec<i64>),
    Texts(Texts),
}

impl Items {
    fn new(value: &Value) -> Result<Self> {
        if let Value::Strings(strings) = value {
            return Texts::new(strings).map(Self::Texts);
        }
        let numbers = value.tensor()?;
        Ok(match numbers.dtype() {
            DType::F32 => Self::Floats(numbers.to_vec()?),
            dtype if dtype.is_float() => Self::Doubles(numbers.cast(DType::F64)?.to_vec()?),
            _ => Self::Integers(numbers.cast(DType::I64)?.to_vec()?),
        })
    }

    fn into_list(self, py: Python<'_>) -> PyResult<Bound<'_, PyList>> {
        match self {
            Self::Floats(numbers) => PyList::new(py, numbers),
            Self::Doubles(numbers) => PyList::new(py, numbers),
            Self::Integers(numbers) => PyList::new(py, numbers),
            Self::Texts(texts) => texts.to_list(py),
        }
    }
}

/// Maps with the same keys, ready for Python.
pub struct Dicts {
    keys: Items,
    values: Items,
    /// The length of their sequence. Without one, it is a single map.
    count: Option<usize>,
}

impl Dicts {
    pub fn of_map(map: &Map) -> Result<Self> {
        Ok(Self { keys: Items::new(map.keys())?, values: Items::new(map.values())?, count: None })
    }

    pub fn of_rows(keys: &Value, table: &Tensor) -> Result<Self> {
        Ok(Self { keys: Items::new(keys)?, values: Items::new(&table.clone().into())?, count: Some(table.sizes()?[0]) })
    }

    pub fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let (keys, mut values) = (Vec::from_iter(self.keys.into_list(py)?), self.values.into_list(py)?.into_iter());
        // A copy of a dict has room for its keys from the start, so only the first one has to grow.
        let mut previous = None::<Bound<'_, PyDict>>;
        let mut next = || {
            let dict = previous.as_ref().map_or_else(|| Ok(PyDict::new(py)), PyDictMethods::copy)?;
            keys.iter().zip(&mut values).try_for_each(|(key, value)| dict.set_item(key, value))?;
            Ok(previous.insert(dict).clone())
        };
        match self.count {
            Some(count) => (0..count).map(|_| next()).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py),
            None => next().map(Bound::into_any),
        }
    }
}
