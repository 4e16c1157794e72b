//! Estimating depth.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tegula::models;

use crate::call::compute;
use crate::models::Loading;
use crate::tensor::wrap;

#[pyclass(frozen, module = "tegula._native")]
pub struct DepthEstimator(models::DepthEstimator);

#[pymethods]
impl DepthEstimator {
    #[new]
    fn new(loading: Loading<'_>) -> PyResult<Self> {
        loading.load(models::DepthEstimator::load).map(Self)
    }

    fn is_metric(&self) -> bool {
        self.0.is_metric()
    }

    fn estimate<'py>(&self, py: Python<'py>, image: PyBackedBytes) -> PyResult<Bound<'py, PyAny>> {
        wrap(py, compute(py, || self.0.estimate(&image))?.values)
    }

    fn draw(&self, py: Python<'_>, image: PyBackedBytes) -> PyResult<Vec<u8>> {
        compute(py, || self.0.estimate(&image)?.to_png())
    }
}
