//! Custom nodes of ONNX models, which Python traces and compiles as the model loads.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tegula::bindings::error;
use tegula::onnx::{Attribute, Attributes, LoadOptions};
use tegula::{Device, Tensor};

use crate::call::exception;
use crate::tensor::wrap;
use crate::trace::Model;

/// `prepare` takes a device, a number of threads and a node's attributes, and gives the model that runs the node. No
/// Python is left in a run.
pub fn register(
    options: LoadOptions,
    domain: &str,
    name: &str,
    prepare: Py<PyAny>,
    (device, threads): (Device, usize),
) -> LoadOptions {
    options.prepared_custom_op(domain, name, move |attributes| {
        let compile = |py: Python<'_>| {
            let made = prepare.call1(py, (device.to_string(), threads, to_python(py, attributes)?))?;
            PyResult::Ok(made.cast_bound::<Model>(py)?.get().0.clone())
        };
        let model = Python::attach(compile).map_err(|raised| error!(InvalidArgument, "{raised}"))?;
        Ok(move |inputs: &[Tensor]| Ok(model.run(inputs)?))
    })
}

fn to_python<'py>(py: Python<'py>, attributes: &Attributes) -> PyResult<Bound<'py, PyDict>> {
    let all = PyDict::new(py);
    for (name, attribute) in attributes.iter() {
        let value = match attribute {
            Attribute::Int(value) => value.into_bound_py_any(py),
            Attribute::Float(value) => value.into_bound_py_any(py),
            Attribute::Text(value) => value.into_bound_py_any(py),
            Attribute::Ints(values) => values.into_bound_py_any(py),
            Attribute::Floats(values) => values.into_bound_py_any(py),
            Attribute::Texts(values) => values.into_bound_py_any(py),
            Attribute::Tensor(value) => wrap(py, value.tensor().map_err(exception)?.clone()),
            _ => Err(exception(error!(Unsupported, "the attribute {name:?} has no form in Python"))),
        };
        all.set_item(name, value?)?;
    }
    Ok(all)
}
