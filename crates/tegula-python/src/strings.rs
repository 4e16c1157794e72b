//! Converts between ONNX's tensors of strings and NumPy's arrays of objects.

use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};
use rustc_hash::FxHashMap;
use tegula::Result;
use tegula::onnx::{Strings, Value};

use crate::call::exception;
use crate::convert::arrays;

/// From a shape and a list of the elements. As in ONNX Runtime, an element that is no string stands for its `str`.
pub fn to_strings(shape_and_elements: &Bound<'_, PyTuple>) -> PyResult<Value> {
    let (shape, elements): (Vec<usize>, Bound<'_, PyList>) = shape_and_elements.extract()?;
    let texts = elements.iter().map(|element| Ok(Arc::<str>::from(element.str()?.to_str()?)));
    Strings::new(&shape, texts.collect::<PyResult<Vec<_>>>()?).map(Value::from).map_err(exception)
}

/// Strings that are ready for Python.
pub struct Texts {
    shape: Vec<usize>,
    elements: Vec<Arc<str>>,
}

impl Texts {
    pub fn new(strings: &Strings) -> Result<Self> {
        Ok(Self { shape: strings.sizes()?, elements: strings.to_vec()? })
    }

    /// Elements that share a text, as a classifier's labels do, share one object.
    pub fn to_list<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let mut objects = FxHashMap::default();
        let object =
            |text: &Arc<str>| objects.entry(Arc::as_ptr(text)).or_insert_with(|| PyString::new(py, text)).clone();
        PyList::new(py, self.elements.iter().map(object))
    }

    pub fn to_array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        arrays(py)?.call_method1(intern!(py, "from_texts"), (self.to_list(py)?, &self.shape))
    }
}
