//! Text that is handed to C.

use std::ffi::c_char;

use crate::boundary::free;

/// Text in UTF-8. A zero byte follows it, and it may also contain some.
pub struct TegulaString(String);

impl TegulaString {
    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }

    /// The number of bytes before the final zero.
    pub fn size(&self) -> usize {
        self.0.len() - 1
    }
}

impl<T: Into<String>> From<T> for TegulaString {
    fn from(text: T) -> Self {
        Self(text.into() + "\0")
    }
}

/// The bytes, which last as long as the string. Null counts as empty.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_string_data(string: Option<&TegulaString>) -> *const c_char {
    string.map_or(c"".as_ptr(), TegulaString::as_ptr)
}

/// The number of bytes before the final zero. Null counts as empty.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_string_size(string: Option<&TegulaString>) -> usize {
    string.map_or(0, TegulaString::size)
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_string_free(string: Option<Box<TegulaString>>) {
    free(string);
}

/// The library's version, such as `0.1.0`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
