//! A request's body, read within the limits on size, time and memory.

use std::time::{Duration, Instant};

use axum::body::HttpBody;
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, header};
use futures_util::StreamExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Reservation;
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::{Shared, limits, work};

/// What a JSON value takes once it is parsed, with its share of the spare room in lists and maps.
const PARSED_VALUE_BYTES: usize = 256;
/// Tokenizing takes a hundred times a text's size, so bodies over this size take turns to be prepared.
const LARGE_BYTES: usize = 64 << 10;
static LARGE_TURNS: Semaphore = Semaphore::const_new(2);

pub struct Body {
    pub bytes: Vec<u8>,
    pub held: Reservation,
    pub arrival: Instant,
}

impl FromRequest<&'static Shared> for Body {
    type Rejection = Error;

    async fn from_request(request: Request, shared: &&'static Shared) -> Result<Body> {
        Body::read(request, shared, shared.limits.body_bytes).await
    }
}

impl Body {
    pub(super) async fn read(request: Request, shared: &'static Shared, limit: usize) -> Result<Body> {
        let patience = shared.limits.patience;
        if request.headers().get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            let message = "Content-Encoding is not supported: send the body uncompressed";
            return Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
        let too_large = || Error::too_large(format_args!("the body is over the limit of {limit} bytes"));
        if request.body().size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        // Memory is reserved as the bytes come, since stating a length costs a client nothing.
        let mut body = Body { bytes: vec![], held: shared.memory.reservation(), arrival: Instant::now() };
        let mut pieces = request.into_body().into_data_stream();
        loop {
            let earned = Duration::from_secs_f64(body.bytes.len() as f64 / limits::SLOWEST_UPLOAD);
            let left = (patience + earned).saturating_sub(body.arrival.elapsed()).min(patience);
            let piece = match timeout(left, pieces.next()).await {
                Ok(Some(piece)) => piece.map_err(|_| Error::bad_request("the body is cut short or malformed"))?,
                Ok(None) => return Ok(body),
                Err(_) => return Err(Error::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
            };
            if body.bytes.len() + piece.len() > limit {
                return Err(too_large());
            }
            body.held.grow(piece.len())?;
            body.bytes.extend_from_slice(&piece);
        }
    }

    /// Parses a JSON object and has `read` make a job of it, both on another thread. The reservation covers the job.
    pub async fn prepare<T: Send + 'static>(
        self,
        read: impl FnOnce(Fields) -> Result<T> + Send + 'static,
    ) -> Result<(T, Reservation)> {
        self.in_turn(|mut body| {
            body.reserve_to_parse(body.bytes.len(), PARSED_VALUE_BYTES)?;
            let fields = Fields::parse(&body.bytes)?;
            drop(body.bytes);
            Ok((read(fields)?, body.held))
        })
        .await
    }

    pub(super) async fn in_turn<T: Send + 'static>(
        self,
        prepare: impl FnOnce(Body) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = if self.bytes.len() > LARGE_BYTES { LARGE_TURNS.acquire().await.ok() } else { None };
        work::blocking(move || {
            let _turn = turn;
            prepare(self)
        })
        .await
    }

    /// Makes room for the JSON in the first `length` bytes. Parsed, `[0,0,0]` is many times the size of its text.
    pub fn reserve_to_parse(&mut self, length: usize, bytes_per_value: usize) -> Result<()> {
        self.held.grow(most_values(&self.bytes[..length]).saturating_mul(bytes_per_value).saturating_add(length))
    }
}

/// Each value but the first follows a comma or an opening bracket.
pub fn most_values(json: &[u8]) -> usize {
    let (mut count, mut is_in_string, mut bytes) = (1, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    #[test]
    fn values_are_counted_outside_strings() {
        assert_eq!(super::most_values(br#"{"a,": [1, "\",[\\", {"b": 2}]}"#), 6);
    }
}
