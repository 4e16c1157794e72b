//! `/v1/rerank`, as Cohere's and Jina's clients call it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json};
use tegula::models::Label;

use super::classifications::{Content, Item};
use super::job::Job;
use super::reading::{Summary, Tally};
use crate::error::{Error, Result};
use crate::fields::{self, Fields};
use crate::http::{self, Body};
use crate::models::Worker;
use crate::{Shared, limits};

#[derive(Serialize)]
struct Answer {
    results: Vec<Ranked>,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize)]
struct Ranked {
    index: usize,
    relevance_score: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Value>,
}

pub async fn rerank(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    let (models, arrival) = (shared.models()?, body.arrival);
    let read = move |mut request: Fields| {
        let (served, classifying) = models.choose(&mut request, "rerank", |worker| match worker {
            Worker::Rerank(classifying) => Some(classifying),
            _ => None,
        })?;
        let query: Arc<str> = request.need::<String>("query")?.into();
        if query.len() > limits::QUERY_BYTES {
            return Err(Error::invalid("query", format_args!("it is over the limit of {} bytes", limits::QUERY_BYTES)));
        }
        let documents = request.need_list("documents", limits::INPUTS, document)?;
        let top_n = request.get("top_n")?.map_or(usize::MAX, NonZeroUsize::get);
        let returned = request.flag("return_documents")?.then(|| documents.clone());
        let items = documents.into_iter().map(|text| Item {
            content: Content::Pair(query.clone(), text),
            top: 1,
            zero_shot: None,
        });
        let tally = Tally::read(&mut request, served)?;
        Ok((Job::new(served, &classifying.batcher, "documents", items.collect(), request)?, tally, top_n, returned))
    };
    let ((job, tally, top_n, returned), held) = body.prepare(read).await?;
    let write = move |readings| {
        let (answers, summary) = tally.sum_up::<Vec<Label>>(readings)?;
        let mut labels = Vec::from_iter(answers.into_iter().flatten().enumerate());
        // Logits still tell documents apart whose scores have both been rounded to 1.
        labels.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score).then(b.logit.total_cmp(&a.logit)));
        let results = labels.into_iter().take(top_n).map(|(index, label)| Ranked {
            index,
            relevance_score: label.score,
            document: returned.as_ref().map(|documents| json!({"text": documents[index]})),
        });
        Ok(http::to_json(&Answer { results: results.collect(), summary }))
    };
    job.answer(arrival, held, write).await
}

/// A text, or an object whose `text` is one.
fn document(name: &str, value: Value) -> Result<String> {
    if value.is_object() { Fields::of(name, value)?.need("text") } else { fields::text(name, value) }
}
