//! Converts between ONNX's values and Python's.

use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyDict, PyList, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};
use tegula::bindings::dlpack::{CPU, Export};
use tegula::bindings::error;
use tegula::onnx::{ElementType, Value, ValueType};
use tegula::{DType, Device, Result, Tensor, ops};

use crate::call::exception;
use crate::convert::{arrays, is_list, read};
use crate::dlpack;
use crate::maps::{Dicts, to_map};
use crate::strings::{Texts, to_strings};
use crate::tensor::wrap;

pub fn without_optional(value_type: &ValueType) -> &ValueType {
    if let ValueType::Optional(content) = value_type { content } else { value_type }
}

/// Reads an input. An array is not copied, so it must not change while the value is in use.
pub fn to_value(object: &Bound<'_, PyAny>, name: &str, declared: &ValueType) -> PyResult<Value> {
    let element = match without_optional(declared) {
        _ if object.is_none() => return Ok(Value::None),
        ValueType::Sequence(content) if is_list(object) => {
            let items = object.try_iter()?.map(|item| to_value(&item?, name, content));
            return items.collect::<PyResult<_>>().map(Value::Sequence);
        }
        declared @ (ValueType::Map { .. } | ValueType::Unknown) if object.is_instance_of::<PyDict>() => {
            return to_map(object.cast()?, name, declared);
        }
        ValueType::Tensor { element, .. } => Some(*element),
        _ => None,
    };
    let narrow = element.filter(|element| element.dtype().is_none());
    if narrow.is_none()
        && let Some(tensor) = view_of_plain_array(object)?
    {
        return Ok(tensor.into());
    }
    if let Some(of_ort_value) = object.getattr_opt(intern!(object.py(), "_contents"))? {
        return to_value(&of_ort_value, name, declared);
    }
    if let ValueType::Map { .. } = without_optional(declared) {
        let given = object.get_type().name()?;
        return Err(exception(error!(DTypeMismatch, "input {name:?}: the model takes a dict, but got {given}")));
    }
    let arguments = (object, name, element.map(|element| element.onnx_name()));
    let input = arrays(object.py())?.call_method1(intern!(object.py(), "session_input"), arguments)?;
    if let Ok(shape_and_elements) = input.cast::<PyTuple>() {
        return to_strings(shape_and_elements);
    }
    let tensor = read(&input)?;
    Ok(match narrow.filter(|&element| element != ElementType::String) {
        Some(element) => Value::Codes(element, tensor),
        None => Value::Tensor(tensor),
    })
}

/// The usual case, which runs no Python code and copies nothing.
fn view_of_plain_array(object: &Bound<'_, PyAny>) -> PyResult<Option<Tensor>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = object.py();
    if !object.is_exact_instance(NDARRAY.import(py, "numpy", "ndarray")?) {
        return Ok(None);
    }
    let array = object.call_method0(intern!(py, "__dlpack__")).and_then(|capsule| dlpack::share(&capsule.cast_into()?));
    Ok(array.ok())
}

/// An output that is ready for Python.
pub enum Output {
    /// Row-major, in memory that no input, weight or other output shares. A type that NumPy lacks is given as raw bits.
    Array(Export, Option<ElementType>),
    OnGpu(Tensor),
    Strings(Texts),
    Maps(Dicts),
    Sequence(Vec<Output>),
    None,
}

impl Output {
    /// Waits for the value, so that any error is raised now, and the run has finished reading the caller's arrays.
    pub fn new(value: Value, may_stay_on_gpu: bool) -> Result<Self> {
        let array = |tensor: Tensor, element| {
            let row_major = ops::contiguous(&tensor)?;
            drop(tensor);
            Ok(Self::Array(Export::exclusive(row_major)?, element))
        };
        match value {
            Value::Tensor(tensor) if may_stay_on_gpu && tensor.device() != Device::Cpu => {
                ops::slice(&ops::reshape(&tensor, [-1])?, 0, 0, 1, 1)?.to(Device::Cpu)?;
                Ok(Self::OnGpu(tensor))
            }
            Value::Tensor(tensor) if tensor.dtype() == DType::BF16 => {
                array(ops::bitcast(&tensor, DType::U16)?, Some(ElementType::BF16))
            }
            Value::Tensor(tensor) => array(tensor, None),
            Value::Codes(element, codes) => array(codes, Some(element)),
            Value::Strings(strings) => Texts::new(&strings).map(Self::Strings),
            Value::Map(map) => Dicts::of_map(&map).map(Self::Maps),
            Value::Sequence(items) => {
                if let Some((keys, table)) = items.as_rows() {
                    return Dicts::of_rows(keys, table).map(Self::Maps);
                }
                items.into_iter().map(|item| Self::new(item, false)).collect::<Result<_>>().map(Self::Sequence)
            }
            _ => Ok(Self::None),
        }
    }

    pub fn into_python(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        static FROM_DLPACK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        match self {
            Self::Array(array, element) => {
                let array =
                    FROM_DLPACK.import(py, "tegula._numpy", "from_dlpack")?.call1((Gift(Mutex::new(Some(array))),))?;
                let Some(element) = element else { return Ok(array) };
                arrays(py)?.call_method1("from_bits", (array, element.onnx_name()))
            }
            Self::OnGpu(tensor) => wrap(py, tensor),
            Self::Strings(texts) => texts.to_array(py),
            Self::Maps(dicts) => dicts.into_python(py),
            Self::Sequence(items) => to_list(py, items)?.into_bound_py_any(py),
            Self::None => Ok(py.None().into_bound(py)),
        }
    }
}

pub fn to_list(py: Python<'_>, outputs: Vec<Output>) -> PyResult<Bound<'_, PyList>> {
    PyList::new(py, outputs.into_iter().map(|output| output.into_python(py)).collect::<PyResult<Vec<_>>>()?)
}

/// An array on its way to NumPy, which takes over its memory.
#[pyclass(frozen, module = "tegula._native")]
struct Gift(Mutex<Option<Export>>);

#[pymethods]
impl Gift {
    #[pyo3(signature = (**_options))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        _options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let array = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        dlpack::lend(py, array.ok_or_else(|| PyBufferError::new_err("the array has been given already"))?)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (CPU, 0)
    }
}
