//! Generating text.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use tegula::models::{self, Finish, GenerateOptions};

use crate::call::compute;
use crate::models::Loading;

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
