//! Transcribing speech.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::MutexExt;
use tegula::models::{self, Audio, Segment, Subtitles, TranscribeOptions, Transcription as Segments};

use crate::call::compute;
use crate::convert::choose;
use crate::models::Loading;

/// A `tegula._transcriber._Options`.
#[derive(FromPyObject)]
struct Options {
    language: Option<String>,
    translate: Option<bool>,
    prompt: Option<String>,
    temperature: Option<f32>,
    beams: Option<usize>,
    fallback: Option<bool>,
    context: Option<bool>,
}

impl From<Options> for TranscribeOptions {
    fn from(given: Options) -> TranscribeOptions {
        let mut options = TranscribeOptions::default();
        macro_rules! set {
            ($($name:ident),*) => { $(options = given.$name.into_iter().fold(options, TranscribeOptions::$name);)* };
        }
        set!(language, translate, prompt, temperature, beams, fallback, context);
        options
    }
}

#[derive(FromPyObject)]
enum Sound {
    Contents(PyBackedBytes),
    Path(PathBuf),
    /// The bytes of `f32` samples, and their rate.
    Samples(PyBackedBytes, u32),
}

impl Sound {
    fn open(self) -> tegula::Result<Audio> {
        match self {
            Sound::Contents(bytes) => Audio::from_bytes(bytes),
            Sound::Path(path) => Audio::open(path),
            Sound::Samples(bytes, rate) => {
                Audio::from_samples(bytes.as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it)).collect(), rate)
            }
        }
    }
}

#[pyclass(frozen, module = "tegula._native")]
pub struct Transcriber(Arc<models::Transcriber>);

#[pymethods]
impl Transcriber {
    #[new]
    fn new(loading: Loading<'_>) -> PyResult<Self> {
        loading.load(models::Transcriber::load).map(Arc::new).map(Self)
    }

    fn languages(&self) -> Vec<&str> {
        self.0.languages()
    }

    fn start(&self, py: Python<'_>, sound: Sound, options: Options) -> PyResult<Transcription> {
        let start = || Started::try_new(Arc::clone(&self.0), |model| model.transcribe(sound.open()?, &options.into()));
        compute(py, start).map(Mutex::new).map(Transcription)
    }

    #[staticmethod]
    fn subtitles(format: Bound<'_, PyAny>, segments: Vec<(f64, f64, String)>) -> PyResult<String> {
        let format = choose(&format, &[("srt", Subtitles::Srt), ("vtt", Subtitles::Vtt)])?;
        Ok(format.write(&Vec::from_iter(segments.into_iter().map(|(start, end, text)| Segment::new(start, end, text)))))
    }
}

self_cell::self_cell! {
    struct Started {
        owner: Arc<models::Transcriber>,
        #[not_covariant]
        dependent: Segments,
    }
}

/// The fields of a `tegula.models.Segment`.
type Fields = (f64, f64, String, Vec<u32>, f32, f32, f32, f32);

#[pyclass(frozen, module = "tegula._native")]
pub struct Transcription(Mutex<Started>);

impl Transcription {
    fn with<T: Send>(&self, py: Python<'_>, f: impl FnOnce(&mut Segments) -> tegula::Result<T> + Send) -> PyResult<T> {
        let started = &mut *self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        compute(py, || started.with_dependent_mut(|_, segments| f(segments)))
    }
}

#[pymethods]
impl Transcription {
    fn next(&self, py: Python<'_>) -> PyResult<Option<Fields>> {
        let fields =
            |Segment {
                 start, end, text, tokens, temperature, avg_logprob, compression_ratio, no_speech_prob, ..
             }| { (start, end, text, tokens, temperature, avg_logprob, compression_ratio, no_speech_prob) };
        Ok(self.with(py, |segments| segments.next().transpose())?.map(fields))
    }

    fn language(&self, py: Python<'_>) -> PyResult<String> {
        self.with(py, |segments| Ok(segments.language().to_owned()))
    }

    fn position(&self, py: Python<'_>) -> PyResult<f64> {
        self.with(py, |segments| Ok(segments.progress()))
    }

    fn duration(&self, py: Python<'_>) -> PyResult<Option<f64>> {
        self.with(py, |segments| Ok(segments.duration()))
    }
}
