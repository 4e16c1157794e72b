use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};
use pyo3::types::{PyTuple, PyType};
use tegula::{Device, Tensor};

use crate::call::{compute, note_background_work};
use crate::convert::{dtype_name, read};
use crate::dim::shape_to_python;

/// What `tegula.Tensor` holds. The lock is for the ops that write in place.
#[pyclass(frozen, subclass, module = "tegula._native")]
pub struct TensorBase(Mutex<Tensor>);

impl TensorBase {
    pub fn new(tensor: Tensor) -> Self {
        Self(Mutex::new(tensor))
    }

    /// Lets go of the GIL if it must wait, since the holder may need it.
    pub fn lock(&self, py: Python<'_>) -> MutexGuard<'_, Tensor> {
        self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tensor(&self, py: Python<'_>) -> Tensor {
        self.lock(py).clone()
    }
}

/// Makes a `tegula.Tensor`.
pub fn wrap(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    if tensor.device() != Device::Cpu {
        note_background_work();
    }
    CLASS.import(py, "tegula._tensor", "Tensor")?.call1((TensorBase::new(tensor),))
}

pub fn wrap_all(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    tensors.into_iter().map(|tensor| wrap(py, tensor)).collect()
}

#[pymethods]
impl TensorBase {
    #[new]
    fn from_data(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        read(data).map(Self::new)
    }

    /// The extents. One that is not known yet is a `Dim`, so this never waits, and stays right in a trace.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let shape = self.lock(py).shape();
        shape_to_python(py, &shape)
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self, py: Python<'_>) -> usize {
        self.lock(py).rank()
    }

    /// The device that holds the elements, such as "cpu" or "cuda:0".
    #[getter]
    fn device(&self, py: Python<'_>) -> String {
        self.lock(py).device().to_string()
    }

    #[getter]
    fn _dtype_name(&self, py: Python<'_>) -> &'static str {
        dtype_name(self.lock(py).dtype())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let tensor = self.tensor(py);
        compute(py, || Ok(tensor.to_string()))
    }
}
