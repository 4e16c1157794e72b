//! The routes of models that read each input once: embeddings, reranking and classification.

mod batcher;
mod classifications;
mod embeddings;
mod rerank;

use std::time::Instant;

use axum::response::Response;
use serde::Serialize;

use self::batcher::{Batcher, Work};
pub use self::classifications::{Classifying, classify};
pub use self::embeddings::{Embedding, embed};
pub use self::rerank::rerank;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::http::{self, Reservation};
use crate::models::Served;
use crate::work;

/// What is common to the requests of these routes, once they are read.
struct Job<I: 'static, O: 'static> {
    served: &'static Served,
    batcher: &'static Batcher<I, Reading<O>>,
    inputs: Vec<I>,
    may_truncate: bool,
}

/// What a model made of one input.
struct Reading<O> {
    output: O,
    tokens: usize,
    is_truncated: bool,
}

/// What every answer says beside its results.
#[derive(Serialize)]
struct Summary {
    model: &'static str,
    usage: Usage,
    /// The positions of the inputs that were cut to the model's length.
    truncated: Vec<usize>,
}

#[derive(Serialize)]
struct Usage {
    prompt_tokens: usize,
    total_tokens: usize,
}

impl<I: Work, O: Send> Job<I, O> {
    /// Takes the last parameters of a request.
    fn new(
        served: &'static Served,
        batcher: &'static Batcher<I, Reading<O>>,
        inputs: Vec<I>,
        mut request: Fields,
    ) -> Result<Self> {
        let may_truncate = request.get("truncate")?.unwrap_or(true);
        request.ignore(&["user", "metadata"]);
        request.finish()?;
        Ok(Job { served, batcher, inputs, may_truncate })
    }

    /// Computes the outputs, and answers with the JSON that `write` makes of them.
    async fn answer(
        self,
        arrival: Instant,
        held: Reservation,
        write: impl FnOnce(Vec<O>, Summary) -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<Response> {
        let Served { name, queue, metrics, .. } = self.served;
        let _place = queue.enter(1)?;
        let readings = self.batcher.run(self.inputs).await?;
        let tokens = readings.iter().map(|reading| reading.tokens).sum();
        metrics.prompt_tokens.inc_by(tokens as u64);
        let truncated = Vec::from_iter((0..readings.len()).filter(|&index| readings[index].is_truncated));
        if let (Some(index), false) = (truncated.first(), self.may_truncate) {
            let message = format!("input {index} has more tokens than the model takes, and truncate is false");
            return Err(Error::bad_request(message).code("context_length_exceeded"));
        }
        let summary = Summary { model: name, usage: Usage { prompt_tokens: tokens, total_tokens: tokens }, truncated };
        let outputs = readings.into_iter().map(|reading| reading.output).collect();
        let response = work::blocking(move || http::large(http::JSON, write(outputs, summary)?, held)).await?;
        metrics.request_seconds.observe(arrival.elapsed().as_secs_f64());
        Ok(response)
    }
}
