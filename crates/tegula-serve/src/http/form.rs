//! A `multipart/form-data` body that has a file.

use std::convert::Infallible;
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::header;
use futures_util::{FutureExt, stream};
use multer::Multipart;
use serde_json::{Map, Value};

use super::{Body, Reservation};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::{Shared, limits};

const FILE: &str = "file";

pub struct Form {
    body: Body,
    boundary: String,
}

impl FromRequest<&'static Shared> for Form {
    type Rejection = Error;

    async fn from_request(request: Request, shared: &&'static Shared) -> Result<Form> {
        let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let boundary = multer::parse_boundary(content_type.unwrap_or_default()).map_err(|_| {
            Error::bad_request("the body must be multipart/form-data with a boundary, as curl -F sends it")
        })?;
        Ok(Form { body: Body::read(request, shared, shared.limits.upload_bytes()).await?, boundary })
    }
}

impl Form {
    pub fn arrival(&self) -> Instant {
        self.body.arrival
    }

    /// As [`Body::prepare`]. `read` gets the other fields, as texts or lists of texts, and the contents of `file`.
    pub async fn prepare<T: Send + 'static>(
        self,
        read: impl FnOnce(Fields, Bytes) -> Result<T> + Send + 'static,
    ) -> Result<(T, Reservation)> {
        let Form { body, boundary } = self;
        body.in_turn(|Body { bytes, mut held, .. }| {
            // The parser makes a copy, and then drops the original.
            let length = bytes.len();
            held.grow(length)?;
            let parts = Multipart::new(stream::iter([Ok::<_, Infallible>(bytes)]), boundary);
            let (fields, file) = parse(parts).now_or_never().expect("the whole body has come")?;
            held.resize(length)?;
            Ok((read(fields, file)?, held))
        })
        .await
    }
}

async fn parse(mut parts: Multipart<'_>) -> Result<(Fields, Bytes)> {
    let malformed = |cause| Error::bad_request(format_args!("the multipart body is malformed: {cause}"));
    let (mut fields, mut file) = (Map::new(), None);
    while let Some(mut part) = parts.next_field().await.map_err(malformed)? {
        if part.index() == limits::FORM_FIELDS {
            return Err(Error::bad_request(format_args!("the form is over the limit of {} fields", part.index())));
        }
        // With the whole body at hand, a part is one chunk.
        let contents = part.chunk().await.map_err(malformed)?.unwrap_or_default();
        match part.name().ok_or_else(|| Error::bad_request("a field of the form has no name"))? {
            FILE if file.is_some() => return Err(Error::invalid(FILE, "a request can have only one")),
            FILE => file = Some(contents),
            name => insert(&mut fields, name, &contents)?,
        }
    }
    Ok((fields.into(), file.ok_or_else(|| Error::invalid(FILE, "it is required"))?))
}

/// A field that was left blank counts as absent. One that is named `name[]`, or is repeated, makes a list.
fn insert(fields: &mut Map<String, Value>, name: &str, contents: &[u8]) -> Result<()> {
    if name.len() + contents.len() > limits::FORM_FIELD_BYTES {
        return Err(Error::invalid(name, format_args!("it is over the limit of {} bytes", limits::FORM_FIELD_BYTES)));
    }
    let text = str::from_utf8(contents).map_err(|_| Error::invalid(name, "it is not UTF-8"))?;
    if !text.is_empty() {
        match fields.entry(name.trim_end_matches("[]")).or_insert(Value::Null) {
            Value::Array(list) => list.push(text.into()),
            vacant @ Value::Null if name.ends_with("[]") => *vacant = [text].into(),
            vacant @ Value::Null => *vacant = text.into(),
            first => *first = [first.take(), text.into()].into(),
        }
    }
    Ok(())
}
