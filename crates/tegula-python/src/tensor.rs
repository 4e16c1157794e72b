//! The native base class of `tegula.Tensor`.

use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};
use pyo3::types::{PyTuple, PyType};
use tegula::bindings::error;
use tegula::{Device, Tensor};

use crate::call::{compute, exception, note_background_work};
use crate::convert::{dtype_name, read};
use crate::dim::shape_to_python;

/// What `tegula.Tensor` holds.
#[pyclass(frozen, subclass, module = "tegula._native")]
pub struct TensorBase {
    /// The lock is for the ops that write in place.
    tensor: Mutex<Tensor>,
    /// Views hold a weak reference to this, to tell whether the tensor is still alive.
    life: OnceLock<Arc<()>>,
    /// The tensors that this is a view of, directly or not.
    sources: OnceLock<Vec<Weak<()>>>,
}

impl TensorBase {
    pub fn new(tensor: Tensor) -> Self {
        Self { tensor: Mutex::new(tensor), life: OnceLock::new(), sources: OnceLock::new() }
    }

    /// Lets go of the GIL if it must wait, since the holder may need it.
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, Tensor> {
        self.tensor.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tensor(&self, py: Python<'_>) -> Tensor {
        self.lock(py).clone()
    }

    pub fn note_view_of(&self, source: &TensorBase) {
        let own = Arc::downgrade(source.life.get_or_init(Arc::default));
        self.sources.get_or_init(|| source.living_sources().cloned().chain([own]).collect());
    }

    /// Fails for a view whose source is alive. NumPy and PyTorch would change the source too, and Tegula never does.
    pub fn lock_to_write(&self, py: Python<'_>) -> PyResult<MutexGuard<'_, Tensor>> {
        if self.living_sources().next().is_some() {
            return Err(exception(error!(
                InvalidArgument,
                "this tensor is a view, and a write would not reach the one that it came from: \
                 write to that one, as in `x[0, 1] = 5`, or to a `clone()` of the view"
            )));
        }
        Ok(self.lock(py))
    }

    fn living_sources(&self) -> impl Iterator<Item = &Weak<()>> {
        self.sources.get().into_iter().flatten().filter(|source| source.strong_count() > 0)
    }
}

thread_local! {
    /// How `wrap` hands a tensor to the constructor. As an argument, it would need a second Python object for each op.
    static TO_WRAP: Cell<Option<Tensor>> = const { Cell::new(None) };
}

/// Makes a `tegula.Tensor`.
pub fn wrap(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    if tensor.device() != Device::Cpu {
        note_background_work();
    }
    let class = CLASS.import(py, "tegula._tensor", "Tensor")?;
    // A finalizer that runs during the call may wrap a tensor of its own.
    let outer = TO_WRAP.replace(Some(tensor));
    let wrapped = class.call1((py.None(),));
    TO_WRAP.set(outer);
    wrapped
}

pub fn wrap_all(py: Python<'_>, tensors: Vec<Tensor>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    tensors.into_iter().map(|tensor| wrap(py, tensor)).collect()
}

#[pymethods]
impl TensorBase {
    #[new]
    fn from_data(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        let handed_over = if data.is_none() { TO_WRAP.take() } else { None };
        handed_over.map_or_else(|| read(data), Ok).map(Self::new)
    }

    /// The dimensions. One that is not known yet is a `Dim`, so this never waits, and also works in a trace.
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
    fn _is_traced(&self, py: Python<'_>) -> bool {
        self.lock(py).is_traced()
    }

    #[getter]
    fn _dtype_name(&self, py: Python<'_>) -> &'static str {
        dtype_name(self.lock(py).dtype())
    }

    /// A view of the whole tensor, as `x[...]` is.
    fn _view<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let view = wrap(py, self.tensor(py))?;
        view.cast::<TensorBase>()?.get().note_view_of(self);
        Ok(view)
    }

    /// Makes this hold the values of another tensor.
    fn _assign(&self, py: Python<'_>, other: &TensorBase) -> PyResult<()> {
        let tensor = other.tensor(py);
        *self.lock_to_write(py)? = tensor;
        Ok(())
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let tensor = self.tensor(py);
        compute(py, || Ok(tensor.to_string()))
    }
}
