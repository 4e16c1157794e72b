//! Runs an ONNX model on NumPy's arrays.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple, PyType};
use pyo3::{IntoPyObjectExt, intern};
use tegula::onnx::{DeclaredDim, LoadOptions, Model, Value, ValueInfo, ValueType};
use tegula::{Device, RunOptions, Tensor, ops};
use tegula_core::error;

use crate::call::{Call, compute, exception};
use crate::convert::{arrays, is_list, read};
use crate::devices::device_or_default;
use crate::dlpack;
use crate::tensor::TensorBase;

/// A switch that stops the runs which were given it.
#[pyclass(frozen, module = "tegula._native")]
pub struct Cancellation(tegula::Cancellation);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self(tegula::Cancellation::default())
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}

#[pyclass(frozen, module = "tegula._native")]
pub struct Session(Model);

/// A name, a type as ONNX Runtime spells it, and a shape.
type Declaration = (String, String, Vec<Py<PyAny>>);

#[pymethods]
impl Session {
    #[new]
    fn new(model: &Bound<'_, PyAny>, device: &Bound<'_, PyAny>, threads: usize) -> PyResult<Self> {
        let (py, options) = (model.py(), LoadOptions::default().device(device_or_default(device)?).threads(threads));
        if let Ok(bytes) = model.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            return compute(py, || Model::from_bytes(bytes.to_vec(), &options)).map(Self);
        }
        let path: PathBuf = model.extract()?;
        compute(py, || Model::load(path, &options)).map(Self)
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<Declaration>> {
        self.0.inputs().iter().map(|info| declaration(py, info)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<Declaration>> {
        self.0.outputs().iter().map(|info| declaration(py, info)).collect()
    }

    /// In the order of the fields of `tegula.ModelMetadata`.
    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let it = self.0.metadata();
        (
            &it.producer_name,
            &it.graph_name,
            &it.graph_description,
            &it.domain,
            &it.description,
            it.version,
            &it.properties,
        )
            .into_pyobject(py)
    }

    fn run<'py>(
        &self,
        output_names: Option<Vec<String>>,
        feed: &Bound<'py, PyDict>,
        cancellation: Option<&Cancellation>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (py, _call) = (feed.py(), Call::begin()?);
        let wanted = match output_names.filter(|names| !names.is_empty()) {
            Some(names) => names.iter().map(|name| self.output_position(name)).collect::<PyResult<_>>()?,
            None => Vec::from_iter(0..self.0.outputs().len()),
        };
        let given = Vec::from_iter(feed);
        let mut inputs = Vec::with_capacity(given.len());
        for (name, object) in &given {
            let name: &str = name.extract()?;
            let declared = self.0.inputs().iter().find(|input| input.name == name);
            inputs.push((name, to_value(object, name, declared.map_or(&ValueType::Unknown, |it| &it.value_type))?));
        }
        let options = cancellation.into_iter().fold(RunOptions::default(), |options, it| options.cancellation(&it.0));
        let outputs = compute(py, || {
            let outputs = self.0.run_named(&inputs, &options)?;
            wanted.iter().map(|&position| row_major(&outputs[position])).collect::<tegula::Result<Vec<_>>>()
        })?;
        PyList::new(py, outputs.into_iter().map(|value| to_python(py, value)).collect::<PyResult<Vec<_>>>()?)
    }
}

impl Session {
    fn output_position(&self, name: &str) -> PyResult<usize> {
        let names = || self.0.outputs().iter().map(|output| &output.name);
        names().position(|known| known == name).ok_or_else(|| {
            exception(error!(
                InvalidArgument,
                "the model has no output {name:?}; it gives {:?}",
                Vec::from_iter(names())
            ))
        })
    }
}

fn declaration(py: Python<'_>, info: &ValueInfo) -> PyResult<Declaration> {
    let extent = |dim: &DeclaredDim| match dim {
        DeclaredDim::Fixed(size) => size.into_py_any(py),
        DeclaredDim::Named(name) => name.into_py_any(py),
        _ => Ok(py.None()),
    };
    let shape = match without_optional(&info.value_type) {
        ValueType::Tensor { shape: Some(shape), .. } => shape.iter().map(extent).collect::<PyResult<_>>()?,
        _ => vec![],
    };
    Ok((info.name.clone(), type_string(&info.value_type), shape))
}

fn type_string(value_type: &ValueType) -> String {
    match value_type {
        ValueType::Tensor { element, .. } => format!("tensor({})", element.onnx_name()),
        ValueType::Sequence(content) => format!("seq({})", type_string(content)),
        ValueType::Optional(content) => format!("optional({})", type_string(content)),
        _ => "unknown".into(),
    }
}

fn without_optional(value_type: &ValueType) -> &ValueType {
    if let ValueType::Optional(content) = value_type { content } else { value_type }
}

fn to_value(object: &Bound<'_, PyAny>, name: &str, declared: &ValueType) -> PyResult<Value> {
    let element = match without_optional(declared) {
        _ if object.is_none() => return Ok(Value::None),
        ValueType::Sequence(content) if is_list(object) => {
            let items = object.try_iter()?.map(|item| to_value(&item?, name, content));
            return items.collect::<PyResult<_>>().map(Value::Sequence);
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
    let arguments = (object, name, element.map(|element| element.onnx_name()));
    let tensor = read(&arrays(object.py())?.call_method1("session_input", arguments)?)?;
    Ok(match narrow {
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
    let array = object.call_method0(intern!(py, "__dlpack__")).and_then(|capsule| dlpack::borrow(capsule.cast_into()?));
    Ok(array.ok().map(Tensor::from))
}

fn row_major(value: &Value) -> tegula::Result<Value> {
    let on_host = |tensor: &Tensor| ops::contiguous(tensor)?.to(Device::Cpu);
    Ok(match value {
        Value::Tensor(tensor) => on_host(tensor)?.into(),
        Value::Codes(element, codes) => Value::Codes(*element, on_host(codes)?),
        Value::Sequence(items) => Value::Sequence(items.iter().map(row_major).collect::<tegula::Result<_>>()?),
        other => other.clone(),
    })
}

fn to_python(py: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    static FROM_DLPACK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let to_numpy = |tensor| FROM_DLPACK.import(py, "numpy", "from_dlpack")?.call1((Output(TensorBase::new(tensor)),));
    let (element, bits) = match value {
        Value::Tensor(tensor) if tensor.dtype() != tegula::DType::BF16 => return to_numpy(tensor),
        Value::Tensor(tensor) => {
            (tensor.dtype().into(), compute(py, move || ops::bitcast(&tensor, tegula::DType::U16))?)
        }
        Value::Codes(element, codes) => (element, codes),
        Value::Sequence(items) => {
            return items
                .into_iter()
                .map(|item| to_python(py, item))
                .collect::<PyResult<Vec<_>>>()?
                .into_bound_py_any(py);
        }
        _ => return Ok(py.None().into_bound(py)),
    };
    arrays(py)?.call_method1("from_bits", (to_numpy(bits)?, element.onnx_name()))
}

/// An output on its way to NumPy, which gets its memory unless an input, a weight or another output shares that.
#[pyclass(frozen, module = "tegula._native")]
struct Output(TensorBase);

#[pymethods]
impl Output {
    #[pyo3(signature = (**_options))]
    fn __dlpack__<'py>(&self, py: Python<'py>, _options: Option<&Bound<'py, PyDict>>) -> PyResult<Bound<'py, PyAny>> {
        dlpack::to_capsule(py, &self.0, true, None).map(Bound::into_any)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (dlpack::CPU, 0)
    }
}
