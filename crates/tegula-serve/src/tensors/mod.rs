//! KServe's Open Inference Protocol for ONNX models, with Triton's extension for binary tensors.

mod data;
mod metadata;
mod request;
mod response;
mod strings;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use tegula::onnx::Model;
use tegula::{Cancellation, RunOptions};
use tokio::sync::Semaphore;

pub use self::metadata::{describe_model, describe_server, index};
use self::request::Request;
use self::response::respond;
use crate::Shared;
use crate::error::{Error, Result};
use crate::http::{Body, Tail};
use crate::models::{Models, Served, Worker};
use crate::work::OnDrop;

/// The length of the JSON at the start of a body, if tensors follow it.
const JSON_LENGTH: &str = "inference-header-content-length";
/// Each model has just one.
const VERSION: &str = "1";

pub struct Runner {
    model: Box<Model>,
    /// More runs at once than there are threads would end no sooner, and each would hold its memory.
    turns: Semaphore,
}

impl Runner {
    pub fn new(model: Box<Model>) -> Runner {
        Runner { model, turns: Semaphore::new(tegula::threads()) }
    }
}

/// The model that `NAME` or `NAME/versions/VERSION` stands for.
fn find<'a>(models: &'a Models, path: &str) -> Result<&'a Served> {
    models.named(path).or_else(|error| match path.rsplit_once("/versions/") {
        Some((name, VERSION)) => models.named(name),
        Some((_, version)) => {
            Err(Error::new(StatusCode::NOT_FOUND, format_args!("a model has only version {VERSION}, not {version:?}")))
        }
        None => Err(error),
    })
}

fn runner(served: &Served) -> Result<&Runner> {
    if let [Worker::Tensors(runner)] = &served.workers[..] { Ok(runner) } else { Err(served.unable("tensors")) }
}

pub async fn infer(
    State(shared): State<&'static Shared>,
    Tail(path): Tail,
    headers: HeaderMap,
    mut body: Body,
) -> Result<Response> {
    let Some(path) = path.strip_suffix("/infer") else {
        return Err(Error::new(StatusCode::METHOD_NOT_ALLOWED, "only a model's /infer takes a POST"));
    };
    let served = find(shared.models()?, path)?;
    let (Runner { model, turns }, metrics) = (runner(served)?, &served.metrics);
    let json_length = headers.get(JSON_LENGTH).map_or(Some(body.bytes.len()), |it| it.to_str().ok()?.parse().ok());
    let json_length = json_length.filter(|&length| length <= body.bytes.len()).ok_or_else(|| {
        Error::bad_request("Inference-Header-Content-Length must be a number of bytes, and no more than the body has")
    })?;

    let place = served.queue.enter(1)?;
    let turn = turns.acquire().await;
    let cancellation = Cancellation::default();
    let options = RunOptions::default().cancellation(&cancellation);
    let _cancel = OnDrop(move || cancellation.cancel());
    let run = move || {
        metrics.requests_running.inc();
        let _running = (place, turn, OnDrop(|| _ = metrics.requests_running.dec()));
        body.reserve_to_parse(json_length, data::PARSED_VALUE_BYTES)?;
        let (json, binary) = body.bytes.split_at(json_length);
        let mut request = Request::parse(json)?;
        body.held.grow(request.string_bytes())?;
        let (wanted, inputs) = (request.wanted(model)?, request.take_inputs(binary, model)?);
        let id = request.id;
        drop(body.bytes);
        let inputs = Vec::from_iter(inputs.iter().map(|(name, value)| (name.as_str(), value.clone())));
        let outputs = model.run_named(&inputs, &options)?;
        let response = respond(served, id, &wanted, &outputs, body.held)?;
        metrics.inputs.inc();
        metrics.batches.inc();
        metrics.request_seconds.observe(body.arrival.elapsed().as_secs_f64());
        Ok(response)
    };
    // Few runs have their turn at once, so they can reuse the runtime's threads, and the scratch memory of those.
    tokio::task::spawn_blocking(run).await.map_err(|_| Error::panicked())?
}
