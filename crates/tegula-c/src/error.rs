//! Errors, as handles.

use std::ffi::c_char;

use tegula::bindings::error;
use tegula::{Error, Status};

use crate::boundary::{CText, free};
use crate::string::TegulaString;

/// The broad kind of an error: one of `TEGULA_STATUS_*`. Later releases may add more.
pub type TegulaStatus = u32;

/// There is no error.
pub const TEGULA_STATUS_OK: TegulaStatus = 0;
/// The call's arguments or the model's inputs are wrong.
pub const TEGULA_STATUS_INVALID_ARGUMENT: TegulaStatus = 1;
/// A file is malformed.
pub const TEGULA_STATUS_INVALID_DATA: TegulaStatus = 2;
/// The request is valid, but Tegula does not implement it.
pub const TEGULA_STATUS_UNSUPPORTED: TegulaStatus = 3;
/// A file or a model does not exist.
pub const TEGULA_STATUS_NOT_FOUND: TegulaStatus = 4;
/// A device or a service cannot be reached.
pub const TEGULA_STATUS_UNAVAILABLE: TegulaStatus = 5;
/// An allocation failed, or would exceed the memory limit.
pub const TEGULA_STATUS_OUT_OF_MEMORY: TegulaStatus = 6;
/// The run was cancelled or passed its deadline.
pub const TEGULA_STATUS_INTERRUPTED: TegulaStatus = 7;
/// The operating system refused a read or a write.
pub const TEGULA_STATUS_IO: TegulaStatus = 8;
/// A bug in Tegula.
pub const TEGULA_STATUS_INTERNAL: TegulaStatus = 9;

/// What went wrong, where, and with which values.
pub struct TegulaError {
    pub error: Error,
    code_name: TegulaString,
    message: TegulaString,
}

impl TegulaError {
    #[cold]
    pub fn new(error: Error) -> Box<Self> {
        Box::new(Self { code_name: error.code_name().into(), message: error.to_string().into(), error })
    }
}

/// An error for a callback to return. Its code is `INVALID_ARGUMENT`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_error_new(message: CText) -> Box<TegulaError> {
    TegulaError::new(message.read("message").map_or_else(|cause| cause, |text| error!(InvalidArgument, "{text}")))
}

/// The broad kind of the error, or `TEGULA_STATUS_OK` for null.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_error_status(error: Option<&TegulaError>) -> TegulaStatus {
    error.map_or(TEGULA_STATUS_OK, |it| match it.error.status() {
        Status::InvalidArgument => TEGULA_STATUS_INVALID_ARGUMENT,
        Status::InvalidData => TEGULA_STATUS_INVALID_DATA,
        Status::Unsupported => TEGULA_STATUS_UNSUPPORTED,
        Status::NotFound => TEGULA_STATUS_NOT_FOUND,
        Status::Unavailable => TEGULA_STATUS_UNAVAILABLE,
        Status::OutOfMemory => TEGULA_STATUS_OUT_OF_MEMORY,
        Status::Interrupted => TEGULA_STATUS_INTERRUPTED,
        Status::Io => TEGULA_STATUS_IO,
        _ => TEGULA_STATUS_INTERNAL,
    })
}

/// The precise cause as a stable name, such as `NEGATIVE_EXTENT`, or `OK` for null. It lasts as long as the error.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_error_code_name(error: Option<&TegulaError>) -> *const c_char {
    error.map_or(c"OK".as_ptr(), |error| error.code_name.as_ptr())
}

/// A sentence for people, which is empty for null. It lasts as long as the error.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_error_message(error: Option<&TegulaError>) -> *const c_char {
    error.map_or(c"".as_ptr(), |error| error.message.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_error_free(error: Option<Box<TegulaError>>) {
    free(error);
}
