use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tegula::{Dim, Shape, bindings};

use crate::call::compute;

/// A size that is not known yet: a symbolic expression in a trace, or a size that a stream has still to compute.
///
/// It supports `+`, `-`, `*`, `//` and `%` with integers and other `Dim`s, and ops accept it wherever they accept a
/// size. `int()` waits for a stream, and fails in a trace.
#[pyclass(frozen, name = "Dim", module = "tegula")]
pub struct PyDim(pub Dim);

/// An `int` if the size is known, and otherwise a `Dim`.
fn to_python(py: Python<'_>, dim: Dim) -> PyResult<Py<PyAny>> {
    match dim.as_i64() {
        Some(size) => size.into_py_any(py),
        None => PyDim(dim).into_py_any(py),
    }
}

pub fn shape_to_python<'py>(py: Python<'py>, shape: &Shape) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, shape.iter().map(|dim| to_python(py, dim.clone())).collect::<PyResult<Vec<_>>>()?)
}

impl PyDim {
    fn combine(&self, other: &Bound<'_, PyAny>, op: fn(Dim, Dim) -> Dim) -> PyResult<Py<PyAny>> {
        match Self::operand(other) {
            Some(operand) => to_python(other.py(), op(self.0.clone(), operand)),
            None => Ok(other.py().NotImplemented()),
        }
    }

    /// A tensor is left to its own reflected operator.
    fn operand(other: &Bound<'_, PyAny>) -> Option<Dim> {
        match other.cast::<PyDim>() {
            Ok(dim) => Some(dim.get().0.clone()),
            Err(_) if other.is_instance_of::<crate::tensor::TensorBase>() => None,
            Err(_) => other.extract::<i64>().ok().map(Dim::from),
        }
    }
}

#[pymethods]
impl PyDim {
    fn __index__(&self, py: Python<'_>) -> PyResult<i64> {
        compute(py, || bindings::evaluate(&self.0))
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        Ok(self.__index__(py)? != 0)
    }

    /// Fails if the answer depends on the input sizes, since a guess would be baked into the trace.
    fn __eq__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let py = other.py();
        let Some(other) = Self::operand(other) else { return Ok(py.NotImplemented()) };
        let value = |dim: &Dim| PyDim(dim.clone()).__index__(py);
        (self.0 == other || (self.0.may_equal(&other) && value(&self.0)? == value(&other)?)).into_py_any(py)
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }

    fn __neg__(&self) -> PyDim {
        PyDim(-&self.0)
    }

    fn __add__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| a + b)
    }

    fn __radd__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| b + a)
    }

    fn __sub__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| a - b)
    }

    fn __rsub__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| b - a)
    }

    fn __mul__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| a * b)
    }

    fn __rmul__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| b * a)
    }

    fn __floordiv__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| a / b)
    }

    fn __rfloordiv__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| b / a)
    }

    fn __mod__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| a % b)
    }

    fn __rmod__(&self, other: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        self.combine(other, |a, b| b % a)
    }
}
