//! `/v1/depths`.

use std::io;

use axum::extract::State;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use tegula::models::DepthEstimator;

use super::batcher::{Batcher, Size, Work};
use super::inputs;
use super::job::{Job, Json, json};
use crate::error::Result;
use crate::fields::Fields;
use crate::http::Body;
use crate::metrics::ModelMetrics;
use crate::models::Worker;
use crate::{Shared, limits};

pub struct EstimatingDepth {
    batcher: Batcher<Item, Json>,
}

struct Item {
    image: Vec<u8>,
    encoding: Encoding,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Png,
    Base64,
}

#[derive(Serialize)]
struct Depth<'a> {
    shape: &'a [usize],
    min: f32,
    max: f32,
    #[serde(flatten)]
    map: Encoded,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Encoded {
    Png(String),
    Values(String),
}

impl Work for Item {
    fn size(&self) -> Size {
        Size::Batch
    }
}

impl EstimatingDepth {
    pub fn start(estimator: DepthEstimator, metrics: &ModelMetrics) -> io::Result<EstimatingDepth> {
        let run = move |items: &[&Item]| items.iter().map(|item| item.estimate(&estimator)).collect();
        Ok(EstimatingDepth { batcher: Batcher::start(metrics, run)? })
    }
}

impl Item {
    fn estimate(&self, estimator: &DepthEstimator) -> tegula::Result<Json> {
        let map = estimator.estimate(&self.image)?;
        let encoded = match self.encoding {
            Encoding::Png => Encoded::Png(format!("data:image/png;base64,{}", BASE64_STANDARD.encode(map.to_png()?))),
            Encoding::Base64 => {
                let bytes = Vec::from_iter(map.values.to_vec::<f32>()?.into_iter().flat_map(f32::to_le_bytes));
                Encoded::Values(BASE64_STANDARD.encode(bytes))
            }
        };
        Ok(json(Depth { shape: &map.values.sizes()?, min: map.min, max: map.max, map: encoded }))
    }
}

pub async fn estimate_depth(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    let (models, arrival) = (shared.models()?, body.arrival);
    let read = move |mut request: Fields| {
        let (served, batcher) = models.choose(&mut request, "depth", |worker| match worker {
            Worker::Depth(estimating) => Some(&estimating.batcher),
            _ => None,
        })?;
        let encoding = request.get("encoding_format")?.unwrap_or(Encoding::Png);
        let item = |name: &str, value| Ok(Item { image: inputs::image(name, value)?, encoding });
        Job::new(served, batcher, "input", request.need_list("input", limits::INPUTS, item)?, request)
    };
    let (job, held) = body.prepare(read).await?;
    job.list(arrival, held).await
}
