//! Writes a transcript as OpenAI does: as JSON, text or subtitles, or as server-sent events.

use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tegula::models::{Segment, Subtitles};

use super::run::{End, Event, Run};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::http::{self, Events, Reservation, write_event};
use crate::work;

const TEXT: &str = "text/plain; charset=utf-8";
/// Whisper counts `seek` in these.
const FRAMES_PER_SECOND: f64 = 100.0;

/// The form in which a request wants its answer.
pub struct Format {
    kind: Kind,
    is_stream: bool,
    translates: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Json,
    Text,
    Srt,
    Vtt,
    VerboseJson,
}

#[derive(Serialize)]
struct Transcript<'a> {
    text: &'a str,
    #[serde(flatten)]
    details: Option<Details<'a>>,
    usage: Usage,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "duration")]
struct Usage {
    seconds: u64,
}

#[derive(Serialize)]
struct Details<'a> {
    task: &'a str,
    language: &'a str,
    duration: f64,
    segments: Vec<Numbered<'a>>,
}

#[derive(Serialize)]
struct Numbered<'a> {
    id: usize,
    seek: u64,
    #[serde(flatten)]
    segment: &'a Segment,
}

impl Format {
    pub fn read(request: &mut Fields, translates: bool) -> Result<Format> {
        let (kind, is_stream) = (request.get("response_format")?.unwrap_or(Kind::Json), request.flag("stream")?);
        if is_stream && matches!(kind, Kind::Srt | Kind::Vtt) {
            return Err(Error::invalid("stream", "subtitles are not streamed, but each event has its start and end"));
        }
        Ok(Format { kind, is_stream, translates })
    }

    pub async fn answer(self, mut run: Run, mut held: Reservation) -> Result<Response> {
        if self.is_stream {
            // A file that cannot be read gets a status, and not a stream.
            let first = Some(run.next().await?);
            return Ok(Stream { format: self, run, first, text: String::new(), held }.into_stream());
        }
        let mut segments = vec![];
        let end = loop {
            match run.next().await? {
                Event::Segment(segment) => {
                    held.grow(size_of::<Segment>() + segment.text.len() + size_of_val(&segment.tokens[..]))?;
                    segments.push(segment);
                }
                Event::End(end) => break end,
            }
        };
        work::blocking(move || {
            let (content_type, bytes) = self.whole(&segments, &end);
            http::large(content_type, bytes, held)
        })
        .await
    }

    /// The type of the answer, and its body.
    fn whole(&self, segments: &[Segment], end: &End) -> (&'static str, Vec<u8>) {
        let text = String::from_iter(segments.iter().map(|segment| segment.text.as_str()));
        let (text, usage) = (text.trim(), Usage { seconds: end.seconds.ceil() as u64 });
        let details = match self.kind {
            Kind::Text => return (TEXT, format!("{text}\n").into()),
            Kind::Srt => return (TEXT, Subtitles::Srt.write(segments).into()),
            Kind::Vtt => return ("text/vtt; charset=utf-8", Subtitles::Vtt.write(segments).into()),
            Kind::Json => None,
            Kind::VerboseJson => Some(self.details(segments, end)),
        };
        (http::JSON, http::to_json(&Transcript { text, details, usage }))
    }

    fn details<'a>(&self, segments: &'a [Segment], end: &'a End) -> Details<'a> {
        let numbered = |(id, segment): (usize, &'a Segment)| Numbered {
            id,
            seek: (segment.start * FRAMES_PER_SECOND).round() as u64,
            segment,
        };
        Details {
            task: if self.translates { "translate" } else { "transcribe" },
            language: self.language(end),
            duration: end.seconds,
            segments: segments.iter().enumerate().map(numbered).collect(),
        }
    }

    /// That of the text.
    fn language<'a>(&self, end: &'a End) -> &'a str {
        if self.translates { "english" } else { &end.language }
    }
}

struct Stream {
    format: Format,
    run: Run,
    first: Option<Event>,
    /// What has been sent.
    text: String,
    held: Reservation,
}

impl Events for Stream {
    async fn write(&mut self, events: &mut Vec<u8>) -> Result<bool> {
        let event = match self.first.take() {
            Some(first) => first,
            None => self.run.next().await?,
        };
        match event {
            Event::Segment(Segment { start, end, text, .. }) => {
                let delta = if self.text.is_empty() { text.trim_start() } else { &text };
                self.held.grow(delta.len())?;
                self.text += delta;
                let event = json!({"type": "transcript.text.delta", "delta": delta, "start": start, "end": end});
                write_event(events, &event);
                Ok(true)
            }
            Event::End(end) => {
                let (text, language) = (self.text.trim_end(), self.format.language(&end));
                let event = json!({"type": "transcript.text.done", "text": text, "language": language, "duration": end.seconds});
                write_event(events, &event);
                Ok(false)
            }
        }
    }
}
