//! The tasks: embedding, classifying and generating.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::sync::MutexExt;
use pyo3::types::PyString;
use tegula::hub::Repository;
use tegula::models::{self, Finish, GenerateOptions, Input, LoadOptions, Pooling, Quantization, Source};

use crate::call::{compute, exception};
use crate::convert::choose;
use crate::devices::device_or_default;
use crate::tensor::wrap;

/// The arguments that all tasks share: a `tegula.models._Loading`.
#[derive(FromPyObject)]
pub struct Loading<'py> {
    model: Bound<'py, PyAny>,
    file: Option<String>,
    revision: Option<String>,
    offline: bool,
    device: Bound<'py, PyAny>,
    threads: usize,
    quantize: Option<Bound<'py, PyAny>>,
}

impl Loading<'_> {
    fn load<T: Send>(self, load: fn(Source, &LoadOptions) -> tegula::Result<T>) -> PyResult<T> {
        let path: PathBuf = self.model.extract()?;
        let may_be_name = self.model.is_instance_of::<PyString>() && !path.exists();
        let source = match Repository::new(&path.to_string_lossy()) {
            Ok(repository) if may_be_name => {
                // Otherwise `HF_HUB_OFFLINE` decides.
                let repository = if self.offline { repository.offline(true) } else { repository };
                self.revision.into_iter().fold(repository, Repository::revision).into()
            }
            _ if self.revision.is_some() => {
                let path = path.display();
                return Err(exception(tegula_core::error!(InvalidArgument, "{path} is a path, and has no revision")));
            }
            _ => Source::from(path),
        };
        let source = self.file.into_iter().fold(source, Source::file);
        let mut options = LoadOptions::default().device(device_or_default(&self.device)?).threads(self.threads);
        if let Some(name) = &self.quantize {
            options = options.quantize(choose(name, &[("int8", Quantization::Int8), ("int4", Quantization::Int4)])?);
        }
        compute(self.model.py(), || load(source, &options))
    }
}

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

    /// The vectors, and the positions of the texts that were cut.
    fn embed<'py>(&self, py: Python<'py>, texts: Vec<PyBackedStr>) -> PyResult<(Bound<'py, PyAny>, Vec<usize>)> {
        let embeddings = compute(py, || self.0.embed(&texts))?;
        Ok((wrap(py, embeddings.vectors)?, embeddings.truncated))
    }
}

#[derive(FromPyObject)]
enum OwnedInput {
    Text(PyBackedStr),
    Image(PyBackedBytes),
    Pair(PyBackedStr, PyBackedStr),
}

/// The labels with their scores, and whether the text was cut.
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

    fn classify(&self, py: Python<'_>, inputs: Vec<OwnedInput>) -> PyResult<Vec<Classification>> {
        let inputs = inputs.iter().map(|input| match input {
            OwnedInput::Text(text) => Input::Text(text),
            OwnedInput::Image(file) => Input::Image(file),
            OwnedInput::Pair(first, second) => Input::Pair(first, second),
        });
        let answers = compute(py, || self.0.classify(&Vec::from_iter(inputs)))?.into_iter();
        Ok(answers.map(|it| (it.labels.into_iter().map(|it| (it.name, it.score)).collect(), it.truncated)).collect())
    }
}

#[derive(FromPyObject)]
enum Prompt {
    Text(String),
    Chat(Vec<(String, String)>),
}

/// The most tokens, the temperature, the top-p and the seed.
type Sampling = (Option<usize>, Option<f32>, Option<f32>, Option<u64>);

#[pyclass(frozen, module = "tegula._native")]
pub struct Generator(Arc<models::Generator>);

#[pymethods]
impl Generator {
    #[new]
    fn new(loading: Loading<'_>) -> PyResult<Self> {
        loading.load(models::Generator::load).map(Arc::new).map(Self)
    }

    fn context_length(&self) -> usize {
        self.0.context_length()
    }

    fn start(&self, py: Python<'_>, prompt: Prompt, sampling: Sampling) -> PyResult<Generation> {
        let (max_tokens, temperature, top_p, seed) = sampling;
        let options = max_tokens.into_iter().fold(GenerateOptions::default(), GenerateOptions::max_tokens);
        let options = temperature.into_iter().fold(options, GenerateOptions::temperature);
        let options = top_p.into_iter().fold(options, GenerateOptions::top_p);
        let options = seed.into_iter().fold(options, GenerateOptions::seed);
        let started = compute(py, || {
            Started::try_new(Arc::clone(&self.0), |generator| match &prompt {
                Prompt::Text(text) => generator.complete(text, &options),
                Prompt::Chat(messages) => {
                    let messages = messages.iter().map(|(role, content)| (role.as_str(), content.as_str()));
                    generator.chat(&Vec::from_iter(messages), &options)
                }
            })
        })?;
        Ok(Generation(Mutex::new(started)))
    }
}

use models::Generation as Pieces;
self_cell::self_cell! {
    struct Started {
        owner: Arc<models::Generator>,
        #[not_covariant]
        dependent: Pieces,
    }
}

/// A text as it is generated: an iterator over its pieces, each of whole characters.
#[pyclass(frozen, module = "tegula.models")]
pub struct Generation(Mutex<Started>);

impl Generation {
    fn with<T: Send>(&self, py: Python<'_>, f: impl FnOnce(&mut Pieces) -> tegula::Result<T> + Send) -> PyResult<T> {
        let started = &mut *self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        compute(py, || started.with_dependent_mut(|_, pieces| f(pieces)))
    }
}

#[pymethods]
impl Generation {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.with(py, |pieces| pieces.next().transpose())
    }

    /// The new tokens so far. A stop token is among them, but is not part of the text.
    #[getter]
    fn token_ids(&self, py: Python<'_>) -> PyResult<Vec<u32>> {
        self.with(py, |pieces| Ok(pieces.token_ids().to_vec()))
    }

    /// Why the text ended, once it has: "stop", "max_tokens" or "context_limit".
    #[getter]
    fn finish(&self, py: Python<'_>) -> PyResult<Option<&'static str>> {
        let name = |finish| match finish {
            Finish::MaxTokens => "max_tokens",
            Finish::ContextLimit => "context_limit",
            _ => "stop",
        };
        self.with(py, |pieces| Ok(pieces.finish().map(name)))
    }
}
