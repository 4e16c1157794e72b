//! Generating text.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::ser::{Error as _, Serialize, SerializeTuple, Serializer};
use tegula::models::{self, Finish, GenerateOptions};

use crate::call::compute;
use crate::models::Loading;

/// A `tegula._generator._Options`.
#[derive(FromPyObject)]
struct Options {
    max_tokens: Option<usize>,
    stop: Vec<String>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    seed: Option<u64>,
}

impl From<Options> for GenerateOptions {
    fn from(given: Options) -> GenerateOptions {
        let options = given.max_tokens.into_iter().fold(GenerateOptions::default(), GenerateOptions::max_tokens);
        let options = given.stop.into_iter().fold(options, GenerateOptions::stop);
        let options = given.temperature.into_iter().fold(options, GenerateOptions::temperature);
        let options = given.top_k.into_iter().fold(options, GenerateOptions::top_k);
        let options = given.top_p.into_iter().fold(options, GenerateOptions::top_p);
        given.seed.into_iter().fold(options, GenerateOptions::seed)
    }
}

/// A `tegula._conversation.Conversation`.
#[derive(FromPyObject)]
struct Conversation<'py> {
    messages: Vec<Plain<'py>>,
    variables: Vec<(String, Plain<'py>)>,
    continues: bool,
}

impl From<Conversation<'_>> for models::Conversation {
    fn from(given: Conversation<'_>) -> models::Conversation {
        let messages = models::Conversation::new(given.messages);
        let whole = given.variables.into_iter().fold(messages, |so_far, (name, value)| so_far.variable(&name, value));
        if given.continues { whole.continue_final_message() } else { whole }
    }
}

/// A value of a conversation. Going through JSON would lose its tuples, its infinities and the types of its keys.
#[derive(FromPyObject)]
struct Plain<'py>(Bound<'py, PyAny>);

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value = &self.0;
        if let Ok(text) = value.cast::<PyString>() {
            serializer.serialize_str(&text.to_string_lossy())
        } else if let Ok(flag) = value.cast::<PyBool>() {
            serializer.serialize_bool(flag.is_true())
        } else if let Ok(integer) = value.cast::<PyInt>() {
            serializer.serialize_i128(integer.extract().map_err(S::Error::custom)?)
        } else if let Ok(number) = value.cast::<PyFloat>() {
            serializer.serialize_f64(number.value())
        } else if let Ok(list) = value.cast::<PyList>() {
            serializer.collect_seq(list.iter().map(Plain))
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            let mut items = serializer.serialize_tuple(tuple.len())?;
            tuple.iter().try_for_each(|item| items.serialize_element(&Plain(item)))?;
            items.end()
        } else if let Ok(dict) = value.cast::<PyDict>() {
            serializer.collect_map(dict.iter().map(|(key, item)| (Plain(key), Plain(item))))
        } else {
            serializer.serialize_none()
        }
    }
}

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

    fn reply(&self, py: Python<'_>, conversation: Conversation<'_>, options: Options) -> PyResult<Generation> {
        let conversation = conversation.into();
        self.start(py, |generator| generator.reply(&conversation, &options.into()))
    }

    fn render(&self, py: Python<'_>, conversation: Conversation<'_>) -> PyResult<String> {
        let conversation = conversation.into();
        compute(py, || self.0.render(&conversation))
    }

    fn complete(&self, py: Python<'_>, text: String, options: Options) -> PyResult<Generation> {
        self.start(py, |generator| generator.complete(&text, &options.into()))
    }
}

impl Generator {
    fn start(
        &self,
        py: Python<'_>,
        start: impl for<'a> FnOnce(&'a Arc<models::Generator>) -> tegula::Result<Pieces<'a>> + Send,
    ) -> PyResult<Generation> {
        compute(py, || Started::try_new(Arc::clone(&self.0), start)).map(Mutex::new).map(Generation)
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

/// An iterator over the text as it is generated. A piece never ends in the middle of a character.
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

    /// How many tokens the prompt has, with any chat template.
    #[getter]
    fn prompt_tokens(&self, py: Python<'_>) -> PyResult<usize> {
        self.with(py, |pieces| Ok(pieces.prompt_token_ids().len()))
    }

    /// The tokens of the prompt, with any chat template.
    #[getter]
    fn prompt_token_ids(&self, py: Python<'_>) -> PyResult<Vec<u32>> {
        self.with(py, |pieces| Ok(pieces.prompt_token_ids().to_vec()))
    }

    /// The new tokens so far. Those of a stop token or a stop string are among them, but are not part of the text.
    #[getter]
    fn token_ids(&self, py: Python<'_>) -> PyResult<Vec<u32>> {
        self.with(py, |pieces| Ok(pieces.token_ids().to_vec()))
    }

    /// Why the text ended, once it has: "stop", "max_tokens", "max_time" or "context_limit".
    #[getter]
    fn finish(&self, py: Python<'_>) -> PyResult<Option<&'static str>> {
        let name = |finish| match finish {
            Finish::MaxTokens => "max_tokens",
            Finish::MaxTime => "max_time",
            Finish::ContextLimit => "context_limit",
            _ => "stop",
        };
        self.with(py, |pieces| Ok(pieces.finish().map(name)))
    }
}
