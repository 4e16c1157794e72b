//! Why a request is refused, and how each protocol says so.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tegula::Status;

/// Messages quote what the client sent, which may be huge.
const MESSAGE_BYTES: usize = 2048;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error {
    pub status: StatusCode,
    pub message: String,
    parameter: Option<String>,
    code: Option<&'static str>,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Display) -> Error {
        Error { status, message: shortened(message), parameter: None, code: None }
    }

    pub fn bad_request(message: impl Display) -> Error {
        Error::new(StatusCode::BAD_REQUEST, message)
    }

    /// The value of a parameter is wrong.
    pub fn invalid(parameter: &str, why: impl Display) -> Error {
        Error::bad_request(format_args!("{parameter}: {why}")).about(parameter)
    }

    /// A parameter would change the answer, and is not implemented.
    pub fn unsupported(parameter: &str) -> Error {
        Error::bad_request(format_args!("{parameter} is not supported")).about(parameter).code("unsupported_parameter")
    }

    pub fn too_large(message: impl Display) -> Error {
        Error::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    /// The same request may succeed later.
    pub fn busy(message: impl Display) -> Error {
        Error::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn panicked() -> Error {
        Error::new(StatusCode::INTERNAL_SERVER_ERROR, "the request ran into a bug in Tegula")
    }

    pub fn about(self, parameter: &str) -> Error {
        Error { parameter: Some(shortened(parameter)), ..self }
    }

    /// If the request is at fault, it is for the value of this parameter.
    pub fn caused_by(self, parameter: &str) -> Error {
        if self.status == StatusCode::BAD_REQUEST {
            Error { code: self.code, ..Error::invalid(parameter, self.message) }
        } else {
            self
        }
    }

    pub fn code(self, code: &'static str) -> Error {
        Error { code: Some(code), ..self }
    }

    pub fn openai_body(&self) -> Value {
        let kind = if self.status.is_server_error() { "server_error" } else { "invalid_request_error" };
        json!({"error": {"message": self.message, "type": kind, "param": self.parameter, "code": self.code}})
    }

    /// The Open Inference Protocol's routes have a plainer body than the others.
    pub fn response_for(self, path: &str) -> Response {
        let is_inference_protocol = path == "/v2" || path.starts_with("/v2/");
        let body = if is_inference_protocol { json!({"error": self.message}) } else { self.openai_body() };
        let mut response = (self.status, crate::http::json(&body)).into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        };
        response.headers_mut().extend(advice);
        response
    }
}

fn shortened(text: impl Display) -> String {
    let text = text.to_string();
    if text.len() <= MESSAGE_BYTES {
        return text;
    }
    // The cause is as often at the end as at the start.
    let half = MESSAGE_BYTES / 2;
    format!("{}…{}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
}

impl From<tegula::Error> for Error {
    fn from(error: tegula::Error) -> Error {
        let status = match error.status() {
            Status::InvalidArgument | Status::InvalidData | Status::Unsupported => StatusCode::BAD_REQUEST,
            Status::OutOfMemory | Status::Unavailable | Status::Interrupted => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Error::new(status, error)
    }
}

/// The router writes the body, since it knows the route's protocol.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}
