//! `/v1/classifications`.

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use serde_json::Value;
use tegula::models::{Classifier, Input, Label, ZeroShot};

use super::batcher::{Batcher, Size, Work};
use super::inputs::{self, Labels};
use super::job::{Job, Output};
use super::reading::{Reading, Summary, Tally};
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
    takes_images: bool,
    labels: Labels,
}

/// An [`Input`] that owns its contents, and how many of its best labels are wanted.
pub(super) struct Item {
    pub content: Content,
    pub top: usize,
    pub zero_shot: Option<Arc<Candidates>>,
}

/// The labels that a request gives.
pub(super) struct Candidates {
    options: ZeroShot,
    count: usize,
    /// Of all the labels, each in the template.
    bytes: usize,
}

pub(super) enum Content {
    Text(String),
    Pair(Arc<str>, String),
    Image(Vec<u8>),
}

impl Work for Item {
    fn size(&self) -> Size {
        match (&self.content, &self.zero_shot) {
            (Content::Image(_), _) => Size::Image,
            (content, None) => Size::Start(content.text_bytes()),
            (content, Some(candidates)) => Size::Whole(candidates.bytes_with(content)),
        }
    }
}

impl Output for Vec<Label> {
    fn bytes(&self) -> usize {
        self.iter().map(|label| 2 * (size_of::<Label>() + label.name.len())).sum()
    }
}

impl Candidates {
    fn read(request: &mut Fields, model: &Classifying) -> Result<Option<Candidates>> {
        let labels = model.labels.read(request)?;
        let template = request.value("template").map(|it| fields::text_within("template", it, limits::LABEL_BYTES));
        let (template, multi_label) = (template.transpose()?, request.flag("multi_label")?);
        if labels.is_empty() {
            let idle = [("template", template.is_some()), ("multi_label", multi_label)].into_iter().find(|it| it.1);
            return idle.map_or(Ok(None), |(key, _)| Err(Error::invalid(key, "it needs labels")));
        }
        if multi_label && model.takes_images {
            return Err(Error::invalid("multi_label", "the labels of an image are scored against each other"));
        }
        if template.as_ref().is_some_and(|template| template.matches("{}").count() != 1) {
            return Err(Error::invalid("template", "it must have one {}, where each label goes"));
        }
        let bytes = labels.iter().map(|label| label.len() + template.as_ref().map_or(0, String::len)).sum();
        let (count, options) = (labels.len(), ZeroShot::new(labels).multi_label(multi_label));
        Ok(Some(Candidates { options: template.into_iter().fold(options, ZeroShot::template), count, bytes }))
    }

    /// A text is read once with each label.
    fn bytes_with(&self, content: &Content) -> usize {
        self.bytes.saturating_add(self.count.saturating_mul(content.text_bytes()))
    }
}

impl Content {
    fn text_bytes(&self) -> usize {
        match self {
            Content::Text(text) => text.len(),
            Content::Pair(first, second) => first.len() + second.len(),
            Content::Image(_) => 0,
        }
    }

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
        let labels = match (classifier.takes_labels(), classifier.needs_labels()) {
            (_, true) => Labels::Required,
            (true, _) => Labels::Optional,
            _ => Labels::Own,
        };
        let batcher = Batcher::start(metrics, move |items: &[&Item]| {
            let (mut answers, address) = (vec![], |item: &Item| item.zero_shot.as_ref().map(Arc::as_ptr));
            for alike in items.chunk_by(|a, b| address(a) == address(b)) {
                let inputs = Vec::from_iter(alike.iter().map(|item| item.content.as_input()));
                answers.extend(match &alike[0].zero_shot {
                    Some(candidates) => classifier.classify_among(&inputs, &candidates.options)?,
                    None => classifier.classify(&inputs)?,
                });
            }
            let readings = answers.iter().zip(items).map(|(answer, item)| Reading {
                output: answer.labels.iter().take(item.top).cloned().collect(),
                tokens: answer.token_count,
                is_truncated: answer.truncated,
            });
            Ok(readings.collect())
        })?;
        Ok(Classifying { batcher, takes_images, labels })
    }

    pub fn describe(&self, description: &mut Value) {
        // A model that also embeds has named all that it takes.
        if description.get("inputs").is_none() {
            description["inputs"] = [if self.takes_images { "image" } else { "text" }].into();
        }
        self.labels.describe(description);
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
        let zero_shot = Candidates::read(&mut request, classifying)?.map(Arc::new);
        let item = |name: &str, value| {
            let content = if classifying.takes_images {
                Content::Image(inputs::image(name, value)?)
            } else {
                text_or_pair(name, value)?
            };
            let (bytes, limit) = (zero_shot.as_ref().map_or(0, |it| it.bytes_with(&content)), limits::READ_BYTES);
            if bytes > limit {
                let why =
                    format_args!("read once with each label, it comes to {bytes} bytes, and the limit is {limit}");
                return Err(Error::invalid(name, why));
            }
            Ok(Item { content, top, zero_shot: zero_shot.clone() })
        };
        let (items, tally) = (request.need_list("input", limits::INPUTS, item)?, Tally::read(&mut request, served)?);
        Ok((Job::new(served, &classifying.batcher, "input", items, request)?, tally))
    };
    let ((job, tally), held) = body.prepare(read).await?;
    let write = |readings| {
        let (answers, summary) = tally.sum_up(readings)?;
        let scored =
            |labels: Vec<Label>| labels.into_iter().map(|it| Scored { label: it.name, score: it.score }).collect();
        Ok(http::to_json(&Answer { data: answers.into_iter().map(scored).collect(), summary }))
    };
    job.answer(arrival, held, write).await
}

fn text_or_pair(name: &str, value: Value) -> Result<Content> {
    match value {
        Value::String(_) => inputs::text(name, value, usize::MAX).map(Content::Text),
        other => match serde_json::from_value::<[String; 2]>(other) {
            Ok([first, second]) => Ok(Content::Pair(first.into(), second)),
            Err(_) => Err(Error::invalid(name, "it must be a text, or a list of two")),
        },
    }
}
