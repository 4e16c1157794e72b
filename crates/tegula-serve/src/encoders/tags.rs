//! `/v1/tags`.

use std::io;

use axum::extract::State;
use axum::response::Response;
use tegula::models::Tagger;

use super::batcher::{Batcher, Size, Work};
use super::inputs;
use super::job::{Job, Json, json};
use crate::error::Result;
use crate::fields::Fields;
use crate::http::Body;
use crate::metrics::ModelMetrics;
use crate::models::Worker;
use crate::{Shared, limits};

pub struct Tagging {
    batcher: Batcher<Text, Json>,
}

struct Text(String);

impl Work for Text {
    fn size(&self) -> Size {
        Size::Whole(self.0.len())
    }
}

impl Tagging {
    pub fn start(tagger: Tagger, metrics: &ModelMetrics) -> io::Result<Tagging> {
        let batcher = Batcher::start(metrics, move |texts: &[&Text]| {
            let texts = Vec::from_iter(texts.iter().map(|text| text.0.as_str()));
            Ok(tagger.tag(&texts)?.iter().map(json).collect())
        })?;
        Ok(Tagging { batcher })
    }
}

pub async fn tag(State(shared): State<&'static Shared>, body: Body) -> Result<Response> {
    let (models, arrival) = (shared.models()?, body.arrival);
    let read = move |mut request: Fields| {
        let (served, batcher) = models.choose(&mut request, "tag", |worker| match worker {
            Worker::Tag(tagging) => Some(&tagging.batcher),
            _ => None,
        })?;
        let text = |name: &str, value| inputs::text(name, value, limits::READ_BYTES).map(Text);
        Job::new(served, batcher, "input", request.need_list("input", limits::INPUTS, text)?, request)
    };
    let (job, held) = body.prepare(read).await?;
    job.list(arrival, held).await
}
