//! Loading a model, and classifying.

use std::path::PathBuf;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::PyString;
use tegula::hub::Repository;
use tegula::models::{self, Input, LoadOptions, Quantization, Source, ZeroShot};

use crate::call::{compute, exception};
use crate::convert::choose;
use crate::devices::device_or_default;

/// The arguments that all tasks share: a `tegula._loading._Loading`.
#[derive(FromPyObject)]
pub struct Loading<'py> {
    model: Bound<'py, PyAny>,
    file: Option<String>,
    revision: Option<String>,
    offline: bool,
    device: Bound<'py, PyAny>,
    precision: String,
    threads: usize,
    quantize: Option<Bound<'py, PyAny>>,
    cache_size: Option<usize>,
    full_cache: bool,
}

impl Loading<'_> {
    pub fn load<T: Send>(self, load: fn(Source, &LoadOptions) -> tegula::Result<T>) -> PyResult<T> {
        let path: PathBuf = self.model.extract()?;
        let may_be_name = self.model.is_instance_of::<PyString>() && !path.exists();
        let source = match Repository::new(&path.to_string_lossy()) {
            Ok(repository) if may_be_name => self.revision.into_iter().fold(repository, Repository::revision).into(),
            _ if self.revision.is_some() => {
                let path = path.display();
                return Err(exception(tegula::bindings::error!(
                    InvalidArgument,
                    "{path} is a path, and has no revision"
                )));
            }
            _ => Source::from(path),
        };
        let source = if self.offline { source.offline() } else { source };
        let source = self.file.into_iter().fold(source, Source::file);
        let mut options = LoadOptions::default().device(device_or_default(&self.device)?).threads(self.threads);
        options = options.precision(self.precision.parse().map_err(exception)?);
        options = self.cache_size.into_iter().fold(options.full_cache(self.full_cache), LoadOptions::cache_size);
        if let Some(name) = &self.quantize {
            options = options.quantize(choose(name, &[("int8", Quantization::Int8), ("int4", Quantization::Int4)])?);
        }
        compute(self.model.py(), || load(source, &options))
    }
}

#[derive(FromPyObject)]
enum OwnedInput {
    Text(PyBackedStr),
    Image(PyBackedBytes),
    Pair([PyBackedStr; 2]),
}

/// The labels to choose from, their template, and whether several may hold.
type Among = (Vec<String>, Option<String>, bool);

/// The labels with their scores, and whether the text was truncated.
type Classification = (Vec<(String, f32)>, bool);

#[pyclass(frozen, module = "tegula._native")]
pub struct Classifier(models::Classifier);

#[pymethods]
impl Classifier {
    #[new]
    fn new(loading: Loading<'_>) -> PyResult<Self> {
        loading.load(models::Classifier::load).map(Self)
    }

    fn takes_images(&self) -> bool {
        self.0.takes_images()
    }

    /// The index and score of each document, and whether it was truncated.
    fn rerank(&self, py: Python<'_>, query: &str, documents: Vec<PyBackedStr>) -> PyResult<Vec<(usize, f32, bool)>> {
        let ranking = compute(py, || self.0.rerank(query, &documents))?;
        Ok(ranking.into_iter().map(|it| (it.index, it.score, it.truncated)).collect())
    }

    fn classify(
        &self,
        py: Python<'_>,
        inputs: Vec<Bound<'_, PyAny>>,
        logits: bool,
        among: Option<Among>,
    ) -> PyResult<Vec<Classification>> {
        let wrong = |index| PyTypeError::new_err(format!("input {index} is not a text, a pair of texts or an image"));
        let inputs = inputs.iter().enumerate().map(|(index, input)| input.extract().map_err(|_| wrong(index)));
        let inputs = inputs.collect::<PyResult<Vec<OwnedInput>>>()?;
        let inputs = inputs.iter().map(|input| match input {
            OwnedInput::Text(text) => Input::Text(text),
            OwnedInput::Image(file) => Input::Image(file),
            OwnedInput::Pair([first, second]) => Input::Pair(first, second),
        });
        let inputs = Vec::from_iter(inputs);
        let choice = among.map(|(labels, template, multi_label)| {
            template.into_iter().fold(ZeroShot::new(labels).multi_label(multi_label), ZeroShot::template)
        });
        let answers = compute(py, || match &choice {
            Some(choice) => self.0.classify_among(&inputs, choice),
            None => self.0.classify(&inputs),
        })?
        .into_iter();
        let label = |it: models::Label| (it.name, if logits { it.logit } else { it.score });
        Ok(answers.map(|it| (it.labels.into_iter().map(label).collect(), it.truncated)).collect())
    }
}
