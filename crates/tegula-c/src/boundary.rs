//! What every entry is made of: it catches panics, checks pointers, and hands results over to C.

use std::any::Any;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::ptr;

use tegula::Result;
use tegula::bindings::error;

use crate::error::TegulaError;

/// Runs the body of an entry that gives no result.
pub fn attempt(body: impl FnOnce() -> Result<()>) -> Option<Box<TegulaError>> {
    let result = catch_unwind(AssertUnwindSafe(body));
    let result = result.unwrap_or_else(|panic| Err(error!(Internal, "Tegula panicked: {}", reason(&*panic))));
    result.err().map(TegulaError::new)
}

fn reason(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no reason was given")
}

/// Runs the body of an entry that gives a plain value.
pub fn put<T: Copy>(out: Option<&mut T>, body: impl FnOnce() -> Result<T>) -> Option<Box<TegulaError>> {
    attempt(|| {
        let out = required(out, "out")?;
        *out = body()?;
        Ok(())
    })
}

/// Runs the body of an entry that gives a new handle.
pub fn give<T>(out: Option<&mut *mut T>, body: impl FnOnce() -> Result<T>) -> Option<Box<TegulaError>> {
    attempt(|| {
        let out = required(out, "out")?;
        *out = ptr::null_mut();
        *out = Box::into_raw(Box::new(body()?));
        Ok(())
    })
}

/// Frees a handle. The caller could do nothing about a panic, which the panic hook has printed.
pub fn free<T>(handle: Option<Box<T>>) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(handle)));
}

/// The argument called `name`, unless it is null.
pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| error!(InvalidArgument, "`{name}` is null"))
}

/// The list called `name`. An empty one may be null.
///
/// # Safety
///
/// `items` must be null, or point to `count` items that do not change during `'a`.
pub unsafe fn slice<'a, T>(items: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: as the caller promises, and as `checked` has made sure.
    Ok(unsafe { &*checked(items.cast_mut(), count, name)? })
}

/// As [`slice`], for a list that is written.
///
/// # Safety
///
/// `items` must be null, or point to `count` items that nothing else uses during `'a`.
pub unsafe fn slice_mut<'a, T>(items: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    // SAFETY: as the caller promises, and as `checked` has made sure.
    Ok(unsafe { &mut *checked(items, count, name)? })
}

fn checked<T>(items: *mut T, count: usize, name: &str) -> Result<*mut [T]> {
    let items = if count == 0 { ptr::dangling_mut() } else { items };
    if items.is_null() || !items.is_aligned() {
        return Err(error!(InvalidArgument, "`{name}` is null or not aligned, and should have {count} items"));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(error!(SizeOverflow, "`{name}` cannot have {count} items"));
    }
    Ok(ptr::slice_from_raw_parts_mut(items, count))
}

/// A `const char *` that ends with a zero byte, or is null. Only C makes one, so reading it is safe.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct CText(*const c_char);

impl CText {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the header asks for null, or for a string that lasts for the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// The text of the argument called `name`.
    pub fn read(&self, name: &str) -> Result<&str> {
        utf8(required(self.bytes(), name)?, name)
    }

    /// As [`CText::read`], for an argument that may be null.
    #[cfg(feature = "models")]
    pub fn optional(&self, name: &str) -> Result<Option<&str>> {
        self.bytes().map(|bytes| utf8(bytes, name)).transpose()
    }

    /// A file's name, which on Unix may be any bytes.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        #[cfg(unix)]
        let path = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(required(self.bytes(), name)?);
        #[cfg(not(unix))]
        let path = self.read(name)?;
        Ok(path.into())
    }
}

/// The bytes of the argument called `name`, as text.
pub fn utf8<'a>(bytes: &'a [u8], name: &str) -> Result<&'a str> {
    str::from_utf8(bytes).map_err(|cause| error!(InvalidArgument, "`{name}` is not UTF-8: {cause}"))
}
