//! Embedding texts and images.

use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use tegula::models::{self, EmbedOptions, Input, Pooling};

use crate::call::{compute, exception};
use crate::convert::choose;
use crate::models::Loading;
use crate::tensor::wrap;

#[pyclass(frozen, module = "tegula._native")]
pub struct Embedder(models::Embedder);

#[pymethods]
impl Embedder {
    #[new]
    fn new(loading: Loading<'_>, max_length: Option<usize>, pooling: Option<Bound<'_, PyAny>>) -> PyResult<Self> {
        let modes = [("mean", Pooling::Mean), ("cls", Pooling::Cls), ("max", Pooling::Max), ("last", Pooling::Last)];
        let pooling = pooling.map(|name| choose(&name, &modes)).transpose()?;
        let mut embedder = loading.load(models::Embedder::load)?;
        max_length.map(|tokens| embedder.set_max_length(tokens)).transpose().map_err(exception)?;
        if let Some(pooling) = pooling {
            embedder.set_pooling(pooling);
        }
        Ok(Self(embedder))
    }

    fn max_length(&self) -> usize {
        self.0.max_length()
    }

    fn takes_texts(&self) -> bool {
        self.0.takes_texts()
    }

    fn takes_images(&self) -> bool {
        self.0.takes_images()
    }

    /// The embeddings, and the indices of the texts that were truncated.
    fn embed<'py>(
        &self,
        py: Python<'py>,
        texts: Vec<PyBackedStr>,
        prompt: Option<String>,
        prompt_name: Option<String>,
        normalize: Option<bool>,
    ) -> PyResult<(Bound<'py, PyAny>, Vec<usize>)> {
        let options = prompt_name.into_iter().fold(normalizing(normalize), EmbedOptions::prompt_name);
        let options = prompt.into_iter().fold(options, EmbedOptions::prompt);
        let inputs = Vec::from_iter(texts.iter().map(|text| Input::Text(text)));
        let embeddings = compute(py, || self.0.embed_with(&inputs, &options))?;
        Ok((wrap(py, embeddings.vectors)?, embeddings.truncated))
    }

    fn embed_images<'py>(
        &self,
        py: Python<'py>,
        files: Vec<PyBackedBytes>,
        normalize: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let inputs = Vec::from_iter(files.iter().map(|file| Input::Image(file)));
        wrap(py, compute(py, || self.0.embed_with(&inputs, &normalizing(normalize)))?.vectors)
    }
}

fn normalizing(normalize: Option<bool>) -> EmbedOptions {
    normalize.into_iter().fold(EmbedOptions::default(), EmbedOptions::normalize)
}
