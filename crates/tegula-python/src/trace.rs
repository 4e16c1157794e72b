//! Tracing a Python function, and running what it recorded.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::prelude::*;
use tegula::bindings::error;
use tegula::{CompileOptions, DType, Extents, RunOptions, Tensor, TensorSpec};

use crate::call::{Call, compute, exception};
use crate::convert::{item, read};
use crate::devices::device_or_default;
use crate::tensor::wrap_all;

/// Each input is a name, a dtype and a shape. The function takes a list of tensors and gives one.
#[pyfunction]
pub fn trace(inputs: Vec<Bound<'_, PyAny>>, function: &Bound<'_, PyAny>) -> PyResult<Graph> {
    let spec =
        |input| Ok(TensorSpec::new(item::<String>(input, 0)?, item::<DType>(input, 1)?, item::<Extents>(input, 2)?));
    let specs = inputs.iter().map(spec).collect::<PyResult<Vec<_>>>()?;
    let (_call, mut raised) = (Call::begin()?, None);
    let graph = tegula::trace(&specs, |inputs| {
        let outputs = wrap_all(function.py(), inputs.to_vec()).and_then(|inputs| read(&function.call1((inputs,))?));
        outputs.map_err(|exception| {
            raised = Some(exception);
            error!(Cancelled, "the traced function raised an exception")
        })
    });
    raised.map_or_else(|| graph.map(Graph).map_err(exception), Err)
}

#[pyclass(frozen, module = "tegula._native")]
pub struct Graph(tegula::Graph);

#[pymethods]
impl Graph {
    fn compile(&self, device: &Bound<'_, PyAny>, threads: usize, optimize: bool, precision: &str) -> PyResult<Model> {
        let options = CompileOptions::new(device_or_default(device)?).threads(threads).optimize(optimize);
        let options = options.precision(precision.parse().map_err(exception)?);
        compute(device.py(), || self.0.compile(options)).map(|model| Model(model.into()))
    }

    fn op_counts(&self) -> BTreeMap<String, usize> {
        self.0.op_counts()
    }

    fn to_dot(&self) -> String {
        self.0.to_dot()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

#[pyclass(frozen, module = "tegula._native")]
pub struct Model(pub Arc<tegula::Model>);

#[pymethods]
impl Model {
    fn run<'py>(&self, inputs: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, inputs) = (inputs.py(), read::<Vec<Tensor>>(inputs)?);
        wrap_all(py, compute(py, || self.0.run_with(inputs, &RunOptions::default()))?)
    }

    fn graph(&self) -> Graph {
        Graph(self.0.graph().clone())
    }
}
