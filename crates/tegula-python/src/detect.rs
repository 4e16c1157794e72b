//! Detecting objects.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tegula::models::{self, BoundingBox, DetectOptions, Detection, ImageFormat};

use crate::call::compute;
use crate::convert::choose;
use crate::models::Loading;

/// The label, the score, and the left, top, right and bottom edges.
type Object = (String, f32, [f32; 4]);

#[pyclass(frozen, module = "tegula._native")]
pub struct Detector(models::Detector);

#[pymethods]
impl Detector {
    #[new]
    fn new(loading: Loading<'_>) -> PyResult<Self> {
        loading.load(models::Detector::load).map(Self)
    }

    fn needs_labels(&self) -> bool {
        self.0.needs_labels()
    }

    fn detect(
        &self,
        py: Python<'_>,
        images: Vec<PyBackedBytes>,
        threshold: f32,
        labels: Vec<String>,
    ) -> PyResult<Vec<Vec<Object>>> {
        let options = DetectOptions::default().threshold(threshold).labels(labels);
        let found = compute(py, || self.0.detect(&Vec::from_iter(images.iter().map(|file| &**file)), &options))?;
        let object = |Detection { label, score, bounds: it, .. }| (label, score, [it.xmin, it.ymin, it.xmax, it.ymax]);
        Ok(found.into_iter().map(|objects| objects.into_iter().map(object).collect()).collect())
    }

    #[staticmethod]
    fn draw(image: PyBackedBytes, objects: Vec<Object>, format: Bound<'_, PyAny>) -> PyResult<Vec<u8>> {
        let (py, format) = (format.py(), choose(&format, &[("png", ImageFormat::Png), ("jpeg", ImageFormat::Jpeg)])?);
        let object = |(label, score, [xmin, ymin, xmax, ymax]): Object| {
            Detection::new(label, score, BoundingBox { xmin, ymin, xmax, ymax })
        };
        compute(py, || models::draw_detections(&image, &Vec::from_iter(objects.into_iter().map(object)), format))
    }
}
