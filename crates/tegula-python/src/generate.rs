//! Generating text.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{IntoPyDict, PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::ser::{Error as _, Serialize, SerializeTuple, Serializer};
use tegula::models::{self, Finish, GenerateOptions, ToolChoice};

use crate::call::compute;
use crate::models::Loading;

/// A `tegula._generation_options.Options`.
#[derive(FromPyObject)]
struct Options<'py> {
    max_tokens: Option<usize>,
    stop: Vec<String>,
    ignore_eos: Option<bool>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    beams: Option<usize>,
    seed: Option<u64>,
    choice: usize,
    frequency_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    repetition_penalty: Option<f32>,
    logit_bias: Vec<(u32, f32)>,
    logprobs: Option<usize>,
    json_schema: Option<Plain<'py>>,
    tool_choice: Option<String>,
    tool_name: Option<String>,
    parallel_tool_calls: Option<bool>,
}

impl From<Options<'_>> for GenerateOptions {
    fn from(given: Options<'_>) -> GenerateOptions {
        let mode = given.tool_choice.map(|mode| match mode.as_str() {
            "none" => ToolChoice::None,
            "auto" => ToolChoice::Auto,
            _ => ToolChoice::Required,
        });
        let mut options = GenerateOptions::default().choice(given.choice);
        macro_rules! set {
            ($($name:ident),*) => { $(options = given.$name.into_iter().fold(options, GenerateOptions::$name);)* };
        }
        set!(max_tokens, stop, ignore_eos, temperature, top_k, top_p, min_p, seed, frequency_penalty, presence_penalty);
        set!(repetition_penalty, beams, logprobs, json_schema, parallel_tool_calls);
        options =
            given.tool_name.map(ToolChoice::Named).or(mode).into_iter().fold(options, GenerateOptions::tool_choice);
        given.logit_bias.into_iter().fold(options, |options, (token, bias)| options.logit_bias(token, bias))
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

    fn reply(&self, py: Python<'_>, conversation: Conversation<'_>, options: Options<'_>) -> PyResult<Generation> {
        let (conversation, options) = (conversation.into(), options.into());
        self.start(py, |generator| generator.reply(&conversation, &options))
    }

    fn render(&self, py: Python<'_>, conversation: Conversation<'_>) -> PyResult<String> {
        let conversation = conversation.into();
        compute(py, || self.0.render(&conversation))
    }

    fn complete_tokens(&self, py: Python<'_>, tokens: Vec<u32>, options: Options<'_>) -> PyResult<Generation> {
        let options = options.into();
        self.start(py, |generator| generator.complete_tokens(&tokens, &options))
    }

    fn tokenize(&self, py: Python<'_>, text: String) -> PyResult<Vec<u32>> {
        compute(py, || self.0.tokenize(&text))
    }
}

impl Generator {
    fn start(
        &self,
        py: Python<'_>,
        start: impl for<'a> FnOnce(&'a Arc<models::Generator>) -> tegula::Result<Pieces<'a>> + Send,
    ) -> PyResult<Generation> {
        let started = compute(py, || Started::try_new(Arc::clone(&self.0), start))?;
        Ok(Generation { started: Mutex::new(started), logprobs: PyList::empty(py).unbind() })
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
pub struct Generation {
    started: Mutex<Started>,
    /// Those that have been converted, since a stream reads them after each piece.
    logprobs: Py<PyList>,
}

impl Generation {
    fn with<T: Send>(&self, py: Python<'_>, f: impl FnOnce(&mut Pieces) -> tegula::Result<T> + Send) -> PyResult<T> {
        let started = &mut *self.started.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        compute(py, || started.with_dependent_mut(|_, pieces| f(pieces)))
    }
}

fn as_json(py: Python<'_>, value: impl Serialize) -> PyResult<Bound<'_, PyAny>> {
    let text = serde_json::to_string(&value).map_err(|cause| PyValueError::new_err(cause.to_string()))?;
    py.import("json")?.call_method1("loads", (text,))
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

    /// How many of the prompt's tokens were found in the cache, once there is a new token.
    #[getter]
    fn cached_tokens(&self, py: Python<'_>) -> PyResult<usize> {
        self.with(py, |pieces| Ok(pieces.cached_tokens()))
    }

    /// The new tokens so far. Those of a stop token or a stop string are among them, but are not part of the text.
    #[getter]
    fn token_ids(&self, py: Python<'_>) -> PyResult<Vec<u32>> {
        self.with(py, |pieces| Ok(pieces.token_ids().to_vec()))
    }

    /// `prompt_tokens`, `completion_tokens` and `total_tokens`, so far.
    #[getter]
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (prompt, new) = self.with(py, |pieces| Ok((pieces.prompt_token_ids().len(), pieces.token_ids().len())))?;
        [("prompt_tokens", prompt), ("completion_tokens", new), ("total_tokens", prompt + new)].into_py_dict(py)
    }

    /// If `logprobs` was given, a dict for each new token so far but a stop token. It has `id`, `token`, `bytes` and
    /// `logprob`, and the likeliest tokens in `top_logprobs`.
    #[getter]
    fn logprobs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let list = self.logprobs.bind(py);
        let known = list.len();
        let new = self.with(py, |pieces| Ok(pieces.logprobs()[known..].to_vec()))?;
        list.set_slice(known, known + new.len(), &as_json(py, &new)?)?;
        Ok(list.get_slice(0, list.len()))
    }

    /// If `tool_choice` was given, the complete calls so far, as OpenAI's `tool_calls`.
    #[getter]
    fn tool_calls<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        as_json(py, self.with(py, |pieces| Ok(pieces.tool_calls().to_vec()))?)
    }

    /// Why the text ended, once it has: "stop", "tool_calls", "max_tokens", "max_time" or "context_limit".
    #[getter]
    fn finish(&self, py: Python<'_>) -> PyResult<Option<&'static str>> {
        let name = |finish| match finish {
            Finish::MaxTokens => "max_tokens",
            Finish::MaxTime => "max_time",
            Finish::ContextLimit => "context_limit",
            Finish::ToolCalls => "tool_calls",
            _ => "stop",
        };
        self.with(py, |pieces| Ok(pieces.finish().map(name)))
    }
}
