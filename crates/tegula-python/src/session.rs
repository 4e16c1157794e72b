//! Runs an ONNX model on NumPy's arrays.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};
use tegula::RunOptions;
use tegula::bindings::error;
use tegula::onnx::{DeclaredDim, LoadOptions, Model, Value, ValueInfo, ValueType};

use crate::call::{Call, compute, exception};
use crate::convert::read;
use crate::custom_op;
use crate::devices::device_or_default;
use crate::profile::Profile;
use crate::values::{Output, to_list, to_value, without_optional};

/// A flag that cancels every run that it was passed to.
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

/// The keys of `tegula._session_options.Loading`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Loading<'py> {
    device: Bound<'py, PyAny>,
    precision: String,
    threads: usize,
    cpu_fallback: bool,
    sizes_by_name: HashMap<String, usize>,
    sizes_by_denotation: HashMap<String, usize>,
    initializers: HashMap<String, Bound<'py, PyAny>>,
    seed: Option<u64>,
    data_folder: Option<PathBuf>,
    cancellation: Bound<'py, Cancellation>,
    custom_ops: Vec<(String, String, Py<PyAny>)>,
}

impl Loading<'_> {
    fn options(self) -> PyResult<LoadOptions> {
        let device = device_or_default(&self.device)?;
        let mut options = LoadOptions::default()
            .device(device)
            .precision(self.precision.parse().map_err(exception)?)
            .threads(self.threads)
            .cpu_fallback(self.cpu_fallback)
            .interrupted_by(RunOptions::default().cancellation(&self.cancellation.get().0));
        for (name, size) in self.sizes_by_name {
            options = options.dimension(&name, size);
        }
        for (denotation, size) in self.sizes_by_denotation {
            options = options.denoted_dimension(&denotation, size);
        }
        for (name, array) in self.initializers {
            options = options.initializer(&name, Value::Tensor(read(&array)?));
        }
        for (domain, name, prepare) in self.custom_ops {
            options = custom_op::register(options, &domain, &name, prepare, (device, self.threads));
        }
        let options = self.seed.into_iter().fold(options, LoadOptions::seed);
        Ok(self.data_folder.into_iter().fold(options, LoadOptions::data_folder))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(model: &Bound<'_, PyAny>, loading: Loading<'_>) -> PyResult<Self> {
        let (py, options) = (model.py(), loading.options()?);
        if let Ok(bytes) = model.cast::<PyBytes>().map(|bytes| bytes.as_bytes()) {
            return compute(py, || Model::from_bytes(bytes.to_vec(), &options)).map(Self);
        }
        let path: PathBuf = model.extract()?;
        compute(py, || Model::load(path, &options)).map(Self)
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<Declaration>> {
        self.0.inputs().iter().map(|info| declaration(py, info)).collect()
    }

    /// Before ONNX IR version 4, every initializer had to be listed as an input, so those do not count as overridable.
    fn overridable_inputs(&self, py: Python<'_>) -> PyResult<Vec<Declaration>> {
        let is_meant = self.0.metadata().ir_version >= 4;
        self.0.overridable_inputs().filter(|_| is_meant).map(|info| declaration(py, info)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<Declaration>> {
        self.0.inferred_outputs().iter().map(|info| declaration(py, info)).collect()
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
        profile: Option<&Profile>,
        may_stay_on_gpu: bool,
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
            let declared = self.0.inputs().iter().chain(self.0.overridable_inputs()).find(|input| input.name == name);
            let value_type = declared.map_or(&ValueType::Unknown, |it| &it.value_type);
            // Callers pass `None` for what the model may lack, or has a default for.
            if !object.is_none() || matches!(value_type, ValueType::Optional(_)) {
                inputs.push((name, to_value(object, name, value_type)?));
            }
        }
        let options = cancellation.into_iter().fold(RunOptions::default(), |options, it| options.cancellation(&it.0));
        let options = profile.into_iter().fold(options, |options, it| options.profile(&it.steps));
        let outputs = compute(py, || {
            let all = self.0.run_named(&inputs, &options)?;
            let values = Vec::from_iter(wanted.iter().map(|&position| all[position].clone()));
            drop(all);
            values.into_iter().map(|value| Output::new(value, may_stay_on_gpu)).collect()
        })?;
        to_list(py, outputs)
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
        ValueType::Map { key, value } => format!("map({},{})", key.onnx_name(), type_string(value)),
        ValueType::Optional(content) => format!("optional({})", type_string(content)),
        _ => "unknown".into(),
    }
}
