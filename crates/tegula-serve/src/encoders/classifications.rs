//! `/v1/classifications`.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use data_url::DataUrl;
use serde::Serialize;
use serde_json::Value;
use tegula::models::{Classifier, Input, Label};

use super::{Batcher, Job, Reading, Summary, Work};
use crate::error::{Error, Result};
use crate::fields::{self, Fields};
use crate::http::{self, Body};
use crate::metrics::ModelMetrics;
use crate::models::Worker;
use crate::{Shared, limits};

/// As for `tegula classify`.
const DEFAULT_TOP: usize = 5;

pub struct Classifying {
    pub(super) batcher: Batcher<Item, Reading<Vec<Label>>>,
    pub takes_images: bool,
}

/// An [`Input`] that owns its contents, and how many of its best labels are wanted.
pub(super) struct Item {
    pub content: Content,
    pub top: usize,
}

pub(super) enum Content {
    Text(String),
    Pair(Arc<str>, String),
    Image(Vec<u8>),
}

impl Work for Item {
    fn bytes(&self) -> usize {
        match &self.content {
            Content::Text(text) => text.len(),
            Content::Pair(first, second) => first.len() + second.len(),
            Content::Image(_) => usize::MAX,
        }
    }
}

impl Content {
    fn as_input(&self) -> Input<'_> {
        match self {
            Content::Text(text) => Input::Text(text),
            Content::Pair(first, second) => Input::Pair(first, second),
            Content::Image(file) => Input::Image(file),
        }
    }
}

impl Classifying {
    pub fn start(classifier: Classifier, metrics: &ModelMetrics) -> io::Result<Classifying> {
        let takes_images = classifier.takes_images();
        let batcher = Batcher::start(metrics, move |items: &[&Item]| {
            let answers = classifier.classify(&Vec::from_iter(items.iter().map(|item| item.content.as_input())))?;
            let readings = answers.iter().zip(items).map(|(answer, item)| Reading {
                output: answer.labels.iter().take(item.top).cloned().collect(),
                tokens: answer.token_count,
                is_truncated: answer.truncated,
            });
            Ok(readings.collect())
        })?;
        Ok(Classifying { batcher, takes_images })
    }
}

#[derive(Serialize)]
struct Answer {
    data: Vec<Vec<Scored>>,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize)]
struct Scored {
    label: String,
    score: f32,
}

pub async fn classify(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    let (models, arrival) = (shared.models()?, body.arrival);
    let read = move |mut request: Fields| {
        let (served, classifying) = models.choose(&mut request, "classify", |worker| match worker {
            Worker::Classify(classifying) | Worker::Rerank(classifying) => Some(classifying),
            _ => None,
        })?;
        let top = request.get("top")?.map_or(DEFAULT_TOP, NonZeroUsize::get);
        let content = if classifying.takes_images { image } else { text_or_pair };
        let item = |name: &str, value| Ok(Item { content: content(name, value)?, top });
        Job::new(served, &classifying.batcher, request.need_list("input", limits::INPUTS, item)?, request)
    };
    let (job, held) = body.prepare(read).await?;
    let write = |answers: Vec<Vec<Label>>, summary| {
        let scored =
            |labels: Vec<Label>| labels.into_iter().map(|it| Scored { label: it.name, score: it.score }).collect();
        Ok(http::to_json(&Answer { data: answers.into_iter().map(scored).collect(), summary }))
    };
    job.answer(arrival, held, write).await
}

fn text_or_pair(name: &str, value: Value) -> Result<Content> {
    match value {
        Value::String(text) if text.starts_with("data:image/") => {
            Err(Error::invalid(name, "it is an image, and the model classifies texts"))
        }
        Value::String(text) => Ok(Content::Text(text)),
        other => match serde_json::from_value::<[String; 2]>(other) {
            Ok([first, second]) => Ok(Content::Pair(first.into(), second)),
            Err(_) => Err(Error::invalid(name, "it must be a text, or a list of two")),
        },
    }
}

fn image(name: &str, value: Value) -> Result<Content> {
    let url = fields::text(name, value)?;
    let url = DataUrl::process(&url).map_err(|_| {
        Error::invalid(name, "the model classifies images, which must be data: URLs; no URL or path is opened")
    })?;
    Ok(Content::Image(url.decode_to_vec().map_err(|_| Error::invalid(name, "its base64 is malformed"))?.0))
}
