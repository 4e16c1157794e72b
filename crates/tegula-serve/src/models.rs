//! The models that are served, and `/v1/models`.

use std::io;
use std::time::SystemTime;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};
use tegula::models::{Answerer, Classifier, DepthEstimator, Detector, Embedder, Generator, Tagger, Transcriber};

use crate::encoders::{Answering, Classifying, Detecting, Embedding, EstimatingDepth, Tagging};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::http::{self, Tail};
use crate::metrics::{Metrics, ModelMetrics};
use crate::queue::Queue;
use crate::speech::Transcribing;
use crate::tensors::Runner;
use crate::{Limits, Shared};

/// A loaded model, by its task.
pub enum Model {
    Generate(Box<Generator>),
    Transcribe(Box<Transcriber>),
    Embed(Box<Embedder>),
    Rerank(Box<Classifier>),
    Classify(Box<Classifier>),
    Detect(Box<Detector>),
    Depth(Box<DepthEstimator>),
    Tag(Box<Tagger>),
    Answer(Box<Answerer>),
    Tensors(Box<tegula::onnx::Model>),
}

impl Model {
    pub fn task(&self) -> &'static str {
        match self {
            Model::Generate(_) => "generate",
            Model::Transcribe(_) => "transcribe",
            Model::Embed(_) => "embed",
            Model::Rerank(_) => "rerank",
            Model::Classify(_) => "classify",
            Model::Detect(_) => "detect",
            Model::Depth(_) => "depth",
            Model::Tag(_) => "tag",
            Model::Answer(_) => "answer",
            Model::Tensors(_) => "tensors",
        }
    }
}

/// What computes a model's answers.
pub enum Worker {
    Generate(Box<Generator>),
    Transcribe(Transcribing),
    Embed(Embedding),
    Rerank(Classifying),
    Classify(Classifying),
    Detect(Detecting),
    Depth(EstimatingDepth),
    Tag(Tagging),
    Answer(Answering),
    Tensors(Runner),
}

impl Worker {
    fn start(model: Model, metrics: &ModelMetrics) -> io::Result<Worker> {
        Ok(match model {
            Model::Generate(generator) => Worker::Generate(generator),
            Model::Transcribe(transcriber) => Worker::Transcribe(Transcribing::new(transcriber)),
            Model::Embed(embedder) => Worker::Embed(Embedding::start(*embedder, metrics)?),
            Model::Rerank(classifier) => Worker::Rerank(Classifying::start(*classifier, metrics)?),
            Model::Classify(classifier) => Worker::Classify(Classifying::start(*classifier, metrics)?),
            Model::Detect(detector) => Worker::Detect(Detecting::start(*detector, metrics)?),
            Model::Depth(estimator) => Worker::Depth(EstimatingDepth::start(*estimator, metrics)?),
            Model::Tag(tagger) => Worker::Tag(Tagging::start(*tagger, metrics)?),
            Model::Answer(answerer) => Worker::Answer(Answering::start(*answerer, metrics)?),
            Model::Tensors(model) => Worker::Tensors(Runner::new(model)),
        })
    }

    /// Adds what a client must know to make a request.
    fn describe(&self, description: &mut Value) {
        match self {
            Worker::Generate(generator) => {
                description["max_model_len"] = generator.context_length().into();
                description["chat"] = generator.can_chat().into();
                description["encoder_decoder"] = generator.has_encoder().into();
            }
            Worker::Embed(embedding) => embedding.describe(description),
            Worker::Classify(classifying) => classifying.describe(description),
            Worker::Detect(detecting) => detecting.describe(description),
            _ => {}
        }
    }
}

pub struct Served {
    pub name: String,
    /// One for each of its `tasks`.
    pub workers: Vec<Worker>,
    pub queue: Queue,
    pub metrics: ModelMetrics,
    tasks: Vec<&'static str>,
    loaded_at: u64,
}

pub struct Models(Vec<Served>);

impl Models {
    pub fn new(models: Vec<(String, Vec<Model>)>, limits: &Limits, metrics: &Metrics) -> io::Result<Models> {
        let serve = |(name, loaded): (String, Vec<Model>)| {
            let (tasks, metrics) = (loaded.iter().map(Model::task).collect(), metrics.of_model(&name));
            let workers = loaded.into_iter().map(|model| Worker::start(model, &metrics)).collect::<io::Result<_>>()?;
            Ok(Served { name, workers, queue: Queue::new(limits.queue), metrics, tasks, loaded_at: unix_time() })
        };
        models.into_iter().map(serve).collect::<io::Result<_>>().map(Models)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Served> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> Result<&Served> {
        self.iter().find(|served| served.name == name).ok_or_else(|| {
            let names = Vec::from_iter(self.iter().map(|served| format!("{:?}", served.name))).join(", ");
            let message = format!("there is no model {name:?}; the server has {names}");
            Error::new(StatusCode::NOT_FOUND, message).about("model").code("model_not_found")
        })
    }

    /// The `model` of a request, with what `able` finds in it for the task. If only one model is able, a request need
    /// not name it.
    pub fn choose<'a, T>(
        &'a self,
        request: &mut Fields,
        task: &str,
        able: fn(&'a Worker) -> Option<T>,
    ) -> Result<(&'a Served, T)> {
        let with_worker = |served: &'a Served| Some((served, served.workers.iter().find_map(able)?));
        if let Some(name) = request.get::<String>("model")? {
            let served = self.named(&name)?;
            return with_worker(served).ok_or_else(|| served.unable(task));
        }
        let mut candidates = self.iter().filter_map(with_worker);
        match (candidates.next(), candidates.next()) {
            (Some(only), None) => Ok(only),
            (Some(_), Some(_)) => {
                Err(Error::invalid("model", "it is required, since there are several to choose from"))
            }
            (None, _) => Err(Error::invalid("model", format_args!("the server has none with the task {task}"))),
        }
    }
}

impl Served {
    pub fn unable(&self, task: &str) -> Error {
        Error::invalid(
            "model",
            format_args!("the task of {:?} is {}, and this route is for {task}", self.name, self.tasks.join(" or ")),
        )
    }

    fn description(&self) -> Value {
        let mut description = json!({
            "id": self.name, "object": "model", "created": self.loaded_at, "owned_by": "tegula",
            "task": self.tasks.first(), "tasks": self.tasks,
        });
        self.workers.iter().for_each(|worker| worker.describe(&mut description));
        description
    }
}

impl Shared {
    pub fn models(&self) -> Result<&Models> {
        self.models.get().ok_or_else(|| Error::busy("the models are still loading").code("loading"))
    }
}

pub async fn list(State(shared): State<&'static Shared>) -> Result<Response> {
    let models = Value::from_iter(shared.models()?.iter().map(Served::description));
    Ok(http::json(&json!({"object": "list", "data": models})))
}

pub async fn describe(State(shared): State<&'static Shared>, Tail(name): Tail) -> Result<Response> {
    Ok(http::json(&shared.models()?.named(&name)?.description()))
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
