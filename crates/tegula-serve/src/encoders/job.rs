//! A request's inputs, on their way through a model's queue.

use std::time::Instant;

use axum::response::Response;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use super::batcher::{Batcher, Failure, Work};
use crate::error::Result;
use crate::fields::Fields;
use crate::http::{self, Reservation};
use crate::models::Served;
use crate::work;

pub struct Job<I: 'static, O: 'static> {
    pub served: &'static Served,
    batcher: &'static Batcher<I, O>,
    /// The parameter that has the inputs.
    key: &'static str,
    inputs: Vec<I>,
}

/// What a model made of one input.
pub trait Output: Send + 'static {
    /// The memory that it takes, with its part of the answer.
    fn bytes(&self) -> usize;
}

/// An output that is already written as the answer has it.
pub type Json = Box<RawValue>;

impl Output for Json {
    fn bytes(&self) -> usize {
        2 * self.get().len()
    }
}

pub fn json(output: impl Serialize) -> Json {
    to_raw_value(&output).expect("an output has only strings as keys")
}

impl<I: Work, O: Output> Job<I, O> {
    /// Takes the last parameters of a request.
    pub fn new(
        served: &'static Served,
        batcher: &'static Batcher<I, O>,
        key: &'static str,
        inputs: Vec<I>,
        mut request: Fields,
    ) -> Result<Self> {
        request.ignore(&["user", "metadata"]);
        request.finish()?;
        Ok(Job { served, batcher, key, inputs })
    }

    /// Computes the outputs, and answers with the JSON that `write` makes of them.
    pub async fn answer(
        self,
        arrival: Instant,
        mut held: Reservation,
        write: impl FnOnce(Vec<O>) -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<Response> {
        let Job { served: Served { queue, metrics, .. }, batcher, key, inputs } = self;
        let _place = queue.enter(1)?;
        let (count, mut inputs, mut outputs) = (inputs.len(), inputs.into_iter(), vec![]);
        while outputs.len() < count {
            let part = batcher.run_part(&mut inputs).await.map_err(|Failure { error, input }| match input {
                Some(_) if count == 1 => error.caused_by(key),
                Some(index) => error.caused_by(&format!("{key}[{}]", outputs.len() + index)),
                None => error,
            })?;
            held.grow(part.iter().map(Output::bytes).sum())?;
            outputs.extend(part);
        }
        let response = work::blocking(move || http::large(http::JSON, write(outputs)?, held)).await?;
        metrics.request_seconds.observe(arrival.elapsed().as_secs_f64());
        Ok(response)
    }
}

impl<I: Work> Job<I, Json> {
    /// Answers with the outputs as `data`.
    pub async fn list(self, arrival: Instant, held: Reservation) -> Result<Response> {
        #[derive(Serialize)]
        struct Answer {
            data: Vec<Json>,
            model: &'static str,
        }
        let model = self.served.name.as_str();
        self.answer(arrival, held, move |data| Ok(http::to_json(&Answer { data, model }))).await
    }
}
