//! OpenAI's transcriptions and translations.
//!
//! This module reads a request, `run` transcribes its sound, and `answer` writes the text.

mod answer;
mod run;

use axum::extract::State;
use axum::response::Response;
use serde_json::Value;
use tegula::models::{TranscribeOptions, Transcriber};
use tokio::sync::Semaphore;

use self::answer::Format;
use self::run::{Job, Run};
use crate::error::{Error, Result};
use crate::fields::{self, Fields};
use crate::http::Form;
use crate::models::Worker;
use crate::{Shared, limits};

pub struct Transcribing {
    transcriber: Box<Transcriber>,
    /// A request needs one for each window. They are given in the order in which they are asked for.
    turns: Semaphore,
}

impl Transcribing {
    pub fn new(transcriber: Box<Transcriber>) -> Transcribing {
        Transcribing { transcriber, turns: Semaphore::new(limits::WINDOWS) }
    }
}

pub async fn transcribe(State(shared): State<&'static Shared>, form: Form) -> Result<Response> {
    listen(shared, form, false).await
}

pub async fn translate(State(shared): State<&'static Shared>, form: Form) -> Result<Response> {
    listen(shared, form, true).await
}

async fn listen(shared: &'static Shared, form: Form, translates: bool) -> Result<Response> {
    let (models, arrival) = (shared.models()?, form.arrival());
    let read = move |mut request: Fields, file| {
        let (served, transcribing) = models.choose(&mut request, "transcribe", |worker| match worker {
            Worker::Transcribe(transcribing) => Some(transcribing),
            _ => None,
        })?;
        request.unquote("temperature");
        request.unquote("stream");
        let options = options(&mut request)?.translate(translates);
        let format = Format::read(&mut request, translates)?;
        request.ignore(&["user"]);
        request.finish()?;
        Ok((Job { served, transcribing, options, file, longest: shared.limits.sound, arrival }, format))
    };
    let ((job, format), held) = form.prepare(read).await?;
    format.answer(Run::start(job, held)?, shared.memory.reservation()).await
}

fn options(request: &mut Fields) -> Result<TranscribeOptions> {
    request.allow("chunking_strategy", "auto")?;
    request.list("timestamp_granularities", limits::FORM_FIELDS, granularity)?;
    let options = TranscribeOptions::default();
    let options = request.get::<String>("language")?.into_iter().fold(options, TranscribeOptions::language);
    let options = request.get::<String>("prompt")?.into_iter().fold(options, TranscribeOptions::prompt);
    Ok(request.within("temperature", 0.0..=1.0)?.into_iter().fold(options, TranscribeOptions::temperature))
}

fn granularity(name: &str, value: Value) -> Result<()> {
    match fields::text(name, value)?.as_str() {
        "segment" => Ok(()),
        "word" => Err(Error::invalid(name, "words have no timestamps; ask for segment").code("unsupported_value")),
        _ => Err(Error::invalid(name, "it must be segment")),
    }
}
