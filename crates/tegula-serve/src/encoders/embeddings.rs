//! `/v1/embeddings`.

use std::io;

use axum::extract::State;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tegula::models::Embedder;

use super::{Batcher, Job, Reading, Summary, Work};
use crate::error::{Error, Result};
use crate::fields::{self, Fields};
use crate::http::{self, Body};
use crate::metrics::ModelMetrics;
use crate::models::Worker;
use crate::{Shared, limits};

/// The longest that an `f32` is in JSON, with its comma.
const NUMBER_BYTES: usize = 16;

pub struct Embedding {
    batcher: Batcher<String, Reading<Vec<f32>>>,
    width: usize,
    pub max_length: usize,
}

impl Work for String {
    fn bytes(&self) -> usize {
        self.len()
    }
}

impl Embedding {
    pub fn start(embedder: Embedder, metrics: &ModelMetrics) -> io::Result<Embedding> {
        let sizes = embedder.embed(&[""; 0]).and_then(|none| none.vectors.sizes()).map_err(io::Error::other)?;
        let (width, max_length) = (sizes[1], embedder.max_length());
        let batcher = Batcher::start(metrics, move |texts: &[&String]| {
            let embeddings = embedder.embed(texts)?;
            let values = embeddings.vectors.to_vec::<f32>()?;
            let reading = |index: usize| Reading {
                output: values[index * width..][..width].to_vec(),
                tokens: embeddings.token_counts[index],
                is_truncated: embeddings.truncated.contains(&index),
            };
            Ok((0..texts.len()).map(reading).collect())
        })?;
        Ok(Embedding { batcher, width, max_length })
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

#[derive(Serialize)]
struct Answer {
    object: &'static str,
    data: Vec<Entry>,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize)]
struct Entry {
    object: &'static str,
    index: usize,
    embedding: Encoded,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Encoded {
    Float(Vec<f32>),
    Base64(String),
}

pub async fn embed(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    let (models, arrival) = (shared.models()?, body.arrival);
    let read = move |mut request: Fields| {
        let (served, embedding) = models.choose(&mut request, "embed", |worker| match worker {
            Worker::Embed(embedding) => Some(embedding),
            _ => None,
        })?;
        let texts = request.need_list("input", limits::INPUTS, text)?;
        let encoding = request.get("encoding_format")?.unwrap_or(Encoding::Float);
        let width = request.within("dimensions", 1..=embedding.width)?.unwrap_or(embedding.width);
        let answer_bytes = texts.len() * (embedding.width * size_of::<f32>() + width * NUMBER_BYTES);
        Ok((Job::new(served, &embedding.batcher, texts, request)?, encoding, width, answer_bytes))
    };
    let ((job, encoding, width, answer_bytes), mut held) = body.prepare(read).await?;
    held.grow(answer_bytes)?;
    let write = move |vectors: Vec<Vec<f32>>, summary| {
        let entry = |(index, vector)| {
            let vector = shortened(vector, width);
            let embedding = match encoding {
                Encoding::Float => Encoded::Float(vector),
                Encoding::Base64 => Encoded::Base64(
                    BASE64_STANDARD.encode(Vec::from_iter(vector.into_iter().flat_map(f32::to_le_bytes))),
                ),
            };
            Entry { object: "embedding", index, embedding }
        };
        Ok(http::to_json(&Answer {
            object: "list",
            data: vectors.into_iter().enumerate().map(entry).collect(),
            summary,
        }))
    };
    job.answer(arrival, held, write).await
}

fn text(name: &str, value: Value) -> Result<String> {
    // Clients that send tokens take them from OpenAI's vocabulary, in which they mean something else.
    if value.is_number() || value.is_array() {
        return Err(Error::invalid(name, "token ids are not supported: send the text"));
    }
    fields::text(name, value)
}

/// The first `width` values, scaled to the length of the whole vector, so that a unit vector stays one.
fn shortened(mut vector: Vec<f32>, width: usize) -> Vec<f32> {
    if width < vector.len() {
        let length = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>().sqrt();
        let (whole, kept) = (length(&vector), length(&vector[..width]));
        vector.truncate(width);
        vector.iter_mut().filter(|_| kept > 0.0).for_each(|value| *value *= whole / kept);
    }
    vector
}
