//! The tokens that a model has read of each input, for the routes that may cut a long text.

use serde::Serialize;

use super::job::Output;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::models::Served;

pub struct Reading<O> {
    pub output: O,
    pub tokens: usize,
    pub is_truncated: bool,
}

impl<O: Output> Output for Reading<O> {
    fn bytes(&self) -> usize {
        self.output.bytes()
    }
}

/// What an answer says beside its results.
#[derive(Serialize)]
pub struct Summary {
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

/// Sums up the readings of a request.
pub struct Tally {
    served: &'static Served,
    may_truncate: bool,
}

impl Tally {
    pub fn read(request: &mut Fields, served: &'static Served) -> Result<Tally> {
        Ok(Tally { served, may_truncate: request.get("truncate")?.unwrap_or(true) })
    }

    pub fn sum_up<O>(self, readings: Vec<Reading<O>>) -> Result<(Vec<O>, Summary)> {
        let Served { name, metrics, .. } = self.served;
        let tokens = readings.iter().map(|reading| reading.tokens).sum();
        metrics.prompt_tokens.inc_by(tokens as u64);
        let truncated = Vec::from_iter((0..readings.len()).filter(|&index| readings[index].is_truncated));
        if let (Some(index), false) = (truncated.first(), self.may_truncate) {
            let message = format!("input {index} has more tokens than the model takes, and truncate is false");
            return Err(Error::bad_request(message).code("context_length_exceeded"));
        }
        let summary = Summary { model: name, usage: Usage { prompt_tokens: tokens, total_tokens: tokens }, truncated };
        Ok((readings.into_iter().map(|reading| reading.output).collect(), summary))
    }
}
