//! `/v1/answers`.

use std::io;

use axum::extract::State;
use axum::response::Response;
use serde_json::Value;
use tegula::models::Answerer;

use super::batcher::{Batcher, Size, Work};
use super::job::{Job, Json, json};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::http::Body;
use crate::metrics::ModelMetrics;
use crate::models::Worker;
use crate::{Shared, limits};

pub struct Answering {
    batcher: Batcher<Item, Json>,
}

struct Item {
    question: String,
    context: String,
}

impl Work for Item {
    fn size(&self) -> Size {
        Size::Whole(self.question.len() + self.context.len())
    }
}

impl Item {
    fn read(name: &str, value: Value) -> Result<Item> {
        let mut given = Fields::of(name, value)?;
        let item = Item { question: given.need("question")?, context: given.need("context")? };
        given.finish()?;
        if item.question.len() + item.context.len() > limits::READ_BYTES {
            return Err(Error::invalid(name, format_args!("it is over the limit of {} bytes", limits::READ_BYTES)));
        }
        Ok(item)
    }
}

impl Answering {
    pub fn start(answerer: Answerer, metrics: &ModelMetrics) -> io::Result<Answering> {
        let batcher = Batcher::start(metrics, move |items: &[&Item]| {
            items.iter().map(|item| answerer.answer(&item.question, &item.context).map(json)).collect()
        })?;
        Ok(Answering { batcher })
    }
}

pub async fn answer(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    let (models, arrival) = (shared.models()?, body.arrival);
    let read = move |mut request: Fields| {
        let (served, batcher) = models.choose(&mut request, "answer", |worker| match worker {
            Worker::Answer(answering) => Some(&answering.batcher),
            _ => None,
        })?;
        Job::new(served, batcher, "input", request.need_list("input", limits::INPUTS, Item::read)?, request)
    };
    let (job, held) = body.prepare(read).await?;
    job.list(arrival, held).await
}
