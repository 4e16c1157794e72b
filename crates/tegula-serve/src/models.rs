//! The models that are served, and `/v1/models`.

use std::io;
use std::time::SystemTime;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};
use tegula::models::{Classifier, Embedder, Generator};

use crate::encoders::{Classifying, Embedding};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::http::{self, Tail};
use crate::metrics::{Metrics, ModelMetrics};
use crate::queue::Queue;
use crate::tensors::Runner;
use crate::{Limits, Shared};

/// A loaded model, by its task.
pub enum Model {
    Generate(Box<Generator>),
    Embed(Box<Embedder>),
    Rerank(Box<Classifier>),
    Classify(Box<Classifier>),
    Tensors(Box<tegula::onnx::Model>),
}

impl Model {
    pub fn task(&self) -> &'static str {
        match self {
            Model::Generate(_) => "generate",
            Model::Embed(_) => "embed",
            Model::Rerank(_) => "rerank",
            Model::Classify(_) => "classify",
            Model::Tensors(_) => "tensors",
        }
    }
}

/// What computes a model's answers.
pub enum Worker {
    Generate(Box<Generator>),
    Embed(Embedding),
    Rerank(Classifying),
    Classify(Classifying),
    Tensors(Runner),
}

pub struct Served {
    pub name: String,
    pub worker: Worker,
    pub queue: Queue,
    pub metrics: ModelMetrics,
    task: &'static str,
    loaded_at: u64,
}

pub struct Models(Vec<Served>);

impl Models {
    pub fn new(models: Vec<(String, Model)>, limits: &Limits, metrics: &Metrics) -> io::Result<Models> {
        let serve = |(name, model): (String, Model)| {
            let (task, metrics) = (model.task(), metrics.of_model(&name));
            let worker = match model {
                Model::Generate(generator) => Worker::Generate(generator),
                Model::Embed(embedder) => Worker::Embed(Embedding::start(*embedder, &metrics)?),
                Model::Rerank(classifier) => Worker::Rerank(Classifying::start(*classifier, &metrics)?),
                Model::Classify(classifier) => Worker::Classify(Classifying::start(*classifier, &metrics)?),
                Model::Tensors(model) => Worker::Tensors(Runner::new(model)),
            };
            Ok(Served { name, worker, queue: Queue::new(limits.queue), metrics, task, loaded_at: unix_time() })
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
        let with_worker = |served: &'a Served| Some((served, able(&served.worker)?));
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
            format_args!("the task of {:?} is {}, and this route is for {task}", self.name, self.task),
        )
    }

    fn description(&self) -> Value {
        let mut description = json!({
            "id": self.name, "object": "model", "created": self.loaded_at, "owned_by": "tegula", "task": self.task,
        });
        match &self.worker {
            Worker::Generate(generator) => {
                description["max_model_len"] = generator.context_length().into();
                description["chat"] = generator.can_chat().into();
            }
            Worker::Embed(embedding) => description["max_model_len"] = embedding.max_length.into(),
            Worker::Classify(classifying) => {
                description["input"] = if classifying.takes_images { "image" } else { "text" }.into();
            }
            Worker::Rerank(_) | Worker::Tensors(_) => {}
        }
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
