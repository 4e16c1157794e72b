//! Server-sent events, as OpenAI sends them.

use std::convert::Infallible;

use axum::http::{HeaderName, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::Serialize;

use crate::error::Result;

const LAST_EVENT: &[u8] = b"data: [DONE]\n\n";

/// Where the events of an answer come from. It is dropped when the client leaves.
pub trait Events: Send + Sized + 'static {
    /// Waits for one event or more, writes them with [`write_event`], and says whether more will come.
    fn write(&mut self, events: &mut Vec<u8>) -> impl Future<Output = Result<bool>> + Send;

    /// An error ends the stream, as an event of its own.
    fn into_stream(self) -> Response {
        let events = stream::unfold(Some(self), async |source| {
            let (mut source, mut events) = (source?, vec![]);
            let goes_on = source.write(&mut events).await.unwrap_or_else(|error| {
                write_event(&mut events, &error.openai_body());
                false
            });
            if !goes_on {
                events.extend(LAST_EVENT);
            }
            Some((Ok::<_, Infallible>(events), goes_on.then_some(source)))
        });
        // Without the second, nginx holds events back.
        let headers =
            [(header::CONTENT_TYPE, "text/event-stream"), (HeaderName::from_static("x-accel-buffering"), "no")];
        (headers, axum::body::Body::from_stream(events)).into_response()
    }
}

pub fn write_event(events: &mut Vec<u8>, data: &impl Serialize) {
    events.extend(b"data: ");
    events.extend(super::to_json(data));
    events.extend(b"\n\n");
}
