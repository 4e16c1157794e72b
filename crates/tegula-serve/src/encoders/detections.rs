//! `/v1/detections`.

use std::io;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde_json::Value;
use tegula::models::{DetectOptions, Detector};

use super::batcher::{Batcher, Size, Work};
use super::inputs::{self, Labels};
use super::job::{Job, Json, json};
use crate::error::Result;
use crate::fields::Fields;
use crate::http::Body;
use crate::metrics::ModelMetrics;
use crate::models::Worker;
use crate::{Shared, limits};

pub struct Detecting {
    batcher: Batcher<Item, Json>,
    labels: Labels,
}

struct Item {
    image: Vec<u8>,
    options: Arc<DetectOptions>,
}

impl Work for Item {
    fn size(&self) -> Size {
        Size::Batch
    }
}

impl Detecting {
    pub fn start(detector: Detector, metrics: &ModelMetrics) -> io::Result<Detecting> {
        let labels = if detector.needs_labels() { Labels::Required } else { Labels::Own };
        let batcher = Batcher::start(metrics, move |items: &[&Item]| {
            items.iter().map(|item| Ok(json(&detector.detect(&[&item.image], &item.options)?[0]))).collect()
        })?;
        Ok(Detecting { batcher, labels })
    }

    pub fn describe(&self, description: &mut Value) {
        self.labels.describe(description);
    }
}

pub async fn detect(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    let (models, arrival) = (shared.models()?, body.arrival);
    let read = move |mut request: Fields| {
        let (served, detecting) = models.choose(&mut request, "detect", |worker| match worker {
            Worker::Detect(detecting) => Some(detecting),
            _ => None,
        })?;
        let options = DetectOptions::default().labels(detecting.labels.read(&mut request)?);
        let options =
            Arc::new(request.within("threshold", 0.0..=1.0)?.into_iter().fold(options, DetectOptions::threshold));
        let item = |name: &str, value| Ok(Item { image: inputs::image(name, value)?, options: options.clone() });
        Job::new(served, &detecting.batcher, "input", request.need_list("input", limits::INPUTS, item)?, request)
    };
    let (job, held) = body.prepare(read).await?;
    job.list(arrival, held).await
}
