//! `/v1/embeddings`.

use std::io;

use axum::extract::State;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tegula::models::{EmbedOptions, Embedder, Input};

use super::batcher::{Batcher, Size, Work};
use super::inputs;
use super::job::{Job, Output};
use super::reading::{Reading, Summary, Tally};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::http::{self, Body};
use crate::metrics::ModelMetrics;
use crate::models::Worker;
use crate::{Shared, limits};

/// The longest that an `f32` is in JSON, with its comma.
const NUMBER_BYTES: usize = 16;

pub struct Embedding {
    batcher: Batcher<Item, Reading<Vec<f32>>>,
    width: usize,
    /// `None` if it takes no texts.
    max_length: Option<usize>,
    takes_images: bool,
}

enum Item {
    Text(String),
    Image(Vec<u8>),
}

impl Item {
    fn as_input(&self) -> Input<'_> {
        match self {
            Item::Text(text) => Input::Text(text),
            Item::Image(file) => Input::Image(file),
        }
    }
}

impl Work for Item {
    fn size(&self) -> Size {
        match self {
            Item::Text(text) => Size::Start(text.len()),
            Item::Image(_) => Size::Image,
        }
    }
}

/// Room is made for all vectors before any is computed.
impl Output for Vec<f32> {
    fn bytes(&self) -> usize {
        0
    }
}

impl Embedding {
    pub fn start(embedder: Embedder, metrics: &ModelMetrics) -> io::Result<Embedding> {
        let embed = |embedder: &Embedder, inputs: &[Input]| embedder.embed_with(inputs, &EmbedOptions::default());
        let width = embed(&embedder, &[]).and_then(|none| none.vectors.sizes()).map_err(io::Error::other)?[1];
        let (max_length, takes_images) =
            (embedder.takes_texts().then(|| embedder.max_length()), embedder.takes_images());
        let batcher = Batcher::start(metrics, move |items: &[&Item]| {
            let embeddings = embed(&embedder, &Vec::from_iter(items.iter().map(|item| item.as_input())))?;
            let values = embeddings.vectors.to_vec::<f32>()?;
            let reading = |index: usize| Reading {
                output: values[index * width..][..width].to_vec(),
                tokens: embeddings.token_counts[index],
                is_truncated: embeddings.truncated.contains(&index),
            };
            Ok((0..items.len()).map(reading).collect())
        })?;
        Ok(Embedding { batcher, width, max_length, takes_images })
    }

    pub fn describe(&self, description: &mut Value) {
        let inputs = [self.max_length.map(|_| "text"), self.takes_images.then_some("image")];
        description["inputs"] = inputs.into_iter().flatten().collect();
        if let Some(tokens) = self.max_length {
            description["max_model_len"] = tokens.into();
        }
    }

    fn item(&self, name: &str, value: Value) -> Result<Item> {
        // Clients that send tokens take them from OpenAI's vocabulary, in which they mean something else.
        if value.is_number() || value.is_array() {
            return Err(Error::invalid(name, "token ids are not supported: send the text"));
        }
        if self.takes_images && (self.max_length.is_none() || inputs::is_image(&value)) {
            return inputs::image(name, value).map(Item::Image);
        }
        inputs::text(name, value, usize::MAX).map(Item::Text)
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
        let items = request.need_list("input", limits::INPUTS, |name, value| embedding.item(name, value))?;
        let encoding = request.get("encoding_format")?.unwrap_or(Encoding::Float);
        let width = request.within("dimensions", 1..=embedding.width)?.unwrap_or(embedding.width);
        let answer_bytes = items.len() * (embedding.width * size_of::<f32>() + width * NUMBER_BYTES);
        let tally = Tally::read(&mut request, served)?;
        Ok((Job::new(served, &embedding.batcher, "input", items, request)?, tally, encoding, width, answer_bytes))
    };
    let ((job, tally, encoding, width, answer_bytes), mut held) = body.prepare(read).await?;
    held.grow(answer_bytes)?;
    let write = move |readings| {
        let (vectors, summary) = tally.sum_up(readings)?;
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
