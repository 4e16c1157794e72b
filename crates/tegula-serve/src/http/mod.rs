//! HTTP itself: connections, who may call, and the bodies of requests and answers.

mod body;
mod connection;
mod events;
mod form;
mod guard;
mod memory;
mod socket;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, Path};
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub use self::body::{Body, most_values};
pub use self::connection::{listen, serve};
pub use self::events::{Events, write_event};
pub use self::form::Form;
pub use self::guard::Guard;
pub use self::memory::{Memory, Reservation};
use crate::error::{Error, Result};

pub const JSON: &str = "application/json";

/// A short answer.
pub fn json(value: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, JSON)], to_json(value)).into_response()
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("an answer has only strings as keys")
}

/// An answer whose size the client chooses. It takes over `held`, and holds its own size until it has been sent.
pub fn large(content_type: &'static str, bytes: Vec<u8>, mut held: Reservation) -> Result<Response> {
    struct Unsent(Vec<u8>, #[expect(dead_code, reason = "it is held to be dropped")] Reservation);
    impl AsRef<[u8]> for Unsent {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    held.resize(bytes.len())?;
    Ok(([(header::CONTENT_TYPE, content_type)], Bytes::from_owner(Unsent(bytes, held))).into_response())
}

/// The rest of a path, decoded. A model's name may have slashes in it.
pub struct Tail(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Tail {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Tail> {
        let Path(tail) = Path::from_request_parts(parts, state).await.map_err(Error::bad_request)?;
        Ok(Tail(tail))
    }
}
