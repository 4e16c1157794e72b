//! `OrtStatus`: an error with one of ONNX Runtime's codes.

use std::ffi::{CStr, CString};

use ort_sys::OrtErrorCode::{self, *};
use tegula::Status as Kind;

pub type Result<T, E = Status> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Status {
    code: OrtErrorCode,
    message: CString,
}

/// Makes a [`Status`] from the name of a code and a format string.
macro_rules! status {
    ($code:ident, $($message:tt)+) => {
        $crate::status::Status::new(ort_sys::OrtErrorCode::$code, &format!($($message)+))
    };
}

/// Returns `ORT_INVALID_ARGUMENT` unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let true = ($condition) else { return Err($crate::status::status!(ORT_INVALID_ARGUMENT, $($message)+)) };
    };
}

pub(crate) use {ensure, status};

/// The text for C, which cannot hold a zero. A model's names can.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

impl Status {
    #[cold]
    pub fn new(code: OrtErrorCode, message: &str) -> Self {
        Self { code, message: c_string(message) }
    }

    #[cold]
    pub fn not_implemented(entry: &str) -> Self {
        status!(ORT_NOT_IMPLEMENTED, "{entry} is not implemented in Tegula")
    }

    /// The same error, with its message prefixed by where it happened.
    #[cold]
    pub fn context(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.code, &format!("{place}: {}", self.message.to_string_lossy()))
    }
}

/// The codes are those of the classes in `python/tegula/_errors.py`.
impl From<tegula::Error> for Status {
    #[cold]
    fn from(error: tegula::Error) -> Self {
        let message = error.to_string();
        let places = ["node \"", "the node that gives ", "weight \"", "graph output"];
        let is_in_graph = message.split(": ").any(|part| places.iter().any(|place| part.starts_with(place)));
        let code = match error.status() {
            Kind::InvalidArgument if is_in_graph && error.code_name() != "INDEX_OUT_OF_RANGE" => ORT_FAIL,
            Kind::InvalidArgument => ORT_INVALID_ARGUMENT,
            Kind::InvalidData if is_in_graph => ORT_INVALID_GRAPH,
            Kind::InvalidData => ORT_INVALID_PROTOBUF,
            Kind::Unsupported => ORT_NOT_IMPLEMENTED,
            Kind::NotFound => ORT_NO_SUCHFILE,
            Kind::Unavailable => ORT_EP_FAIL,
            _ => ORT_FAIL,
        };
        Self::new(code, &message)
    }
}

/// To return a status is to fail with it.
pub fn create(code: OrtErrorCode, message: Option<&CStr>) -> Result<()> {
    Err(Status { code, message: message.unwrap_or_default().into() })
}

pub fn code(status: Option<&Status>) -> OrtErrorCode {
    status.map_or(ORT_OK, |status| status.code)
}

pub fn message(status: Option<&Status>) -> &CStr {
    status.map_or(c"", |status| &status.message)
}
