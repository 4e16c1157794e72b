//! The tasks that find spans of a text: tagging and answering.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use tegula::models;

use crate::call::compute;
use crate::models::Loading;

/// The label, score, text, start and end.
type Entity = (String, f32, String, usize, usize);

#[pyclass(frozen, module = "tegula._native")]
pub struct Tagger(models::Tagger);

#[pymethods]
impl Tagger {
    #[new]
    fn new(loading: Loading<'_>) -> PyResult<Self> {
        loading.load(models::Tagger::load).map(Self)
    }

    fn tag(&self, py: Python<'_>, texts: Vec<PyBackedStr>) -> PyResult<Vec<Vec<Entity>>> {
        let entity = |it: models::Entity| (it.label, it.score, it.text, it.start, it.end);
        let found = compute(py, || self.0.tag(&texts))?;
        Ok(found.into_iter().map(|entities| entities.into_iter().map(entity).collect()).collect())
    }
}

#[pyclass(frozen, module = "tegula._native")]
pub struct Answerer(models::Answerer);

#[pymethods]
impl Answerer {
    #[new]
    fn new(loading: Loading<'_>) -> PyResult<Self> {
        loading.load(models::Answerer::load).map(Self)
    }

    /// The text, score, start and end.
    fn answer(
        &self,
        py: Python<'_>,
        question: &str,
        context: &str,
        allow_no_answer: bool,
    ) -> PyResult<(String, f32, usize, usize)> {
        let search = if allow_no_answer { models::Answerer::answer_or_abstain } else { models::Answerer::answer };
        let answer = compute(py, || search(&self.0, question, context))?;
        Ok((answer.text, answer.score, answer.start, answer.end))
    }
}
