//! The arguments of entries, as safe types.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem;
use std::path::PathBuf;

use ort_sys::*;

use super::callback::LogFunction;
use super::output::Output;
use crate::env::ThreadingOptions;
use crate::status::Result;

/// What is wrong with an argument, as the end of a sentence.
pub type Fault = &'static str;

pub const NULL: Fault = "is null";

pub trait Arg: Sized {
    /// What C passes. Every bit pattern is a valid one.
    type Wire: Copy;

    /// # Safety
    ///
    /// `wire` must keep the contract, and the result must not outlive what the header promises.
    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault>;
}

/// A type that can stand where the table declares a `C`.
///
/// # Safety
///
/// The two must have the same size, and be passed alike.
pub unsafe trait Passes<C> {}

// SAFETY: it is the same type.
unsafe impl<T> Passes<T> for T {}
// SAFETY: all thin pointers are passed alike.
unsafe impl<T> Passes<*mut T> for *const T {}
// SAFETY: likewise.
unsafe impl<T> Passes<*const *mut T> for *const *const T {}
// SAFETY: likewise.
unsafe impl Passes<*const *mut c_char> for *const *const c_void {}
// SAFETY: likewise.
unsafe impl Passes<*const c_void> for *mut c_void {}
// SAFETY: `None` is the null pointer.
unsafe impl Passes<OrtLoggingFunction> for Option<OrtLoggingFunction> {}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Arg for $type {
            type Wire = Self;

            unsafe fn read(wire: Self) -> Result<Self, Fault> {
                Ok(wire)
            }
        }

        impl Output for $type {
            type Raw = Self;

            fn into_raw(self) -> Result<Self> {
                Ok(self)
            }
        }
    )*};
}

numbers!(bool, i8, u8, i32, u32, i64, u64, usize);

/// C can pass any number as an enum, and Rust must not see one that has no variant.
macro_rules! enums {
    ($($type:ty: $variants:pat,)*) => {$(
        // SAFETY: the enum is `repr(i32)`.
        unsafe impl Passes<$type> for i32 {}

        impl Arg for $type {
            type Wire = i32;

            unsafe fn read(wire: i32) -> Result<Self, Fault> {
                match wire {
                    // SAFETY: a variant has this number.
                    $variants => Ok(unsafe { mem::transmute::<i32, Self>(wire) }),
                    _ => Err("is not one of its enum's values"),
                }
            }
        }

        impl Output for $type {
            type Raw = Self;

            fn into_raw(self) -> Result<Self> {
                Ok(self)
            }
        }
    )*};
}

enums! {
    ExecutionMode: 0..=1,
    GraphOptimizationLevel: 0..=3 | 99,
    ONNXTensorElementDataType: 0..=26,
    ONNXType: 0..=6,
    OrtAllocatorType: -1..=2,
    OrtDeviceMemoryType: 0 | 5,
    OrtErrorCode: 0..=15,
    OrtExecutionProviderDevicePolicy: 0..=6,
    OrtHardwareDeviceType: 0..=2,
    OrtLoggingLevel: 0..=4,
    OrtMemType: -2..=0,
    OrtMemoryInfoDeviceType: 0..=3,
}

/// A pointer that may be null.
impl<A: Arg> Arg for Option<A> {
    type Wire = A::Wire;

    #[inline]
    unsafe fn read(wire: A::Wire) -> Result<Self, Fault> {
        // SAFETY: as the caller promises.
        match unsafe { A::read(wire) } {
            Err(NULL) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl Arg for &CStr {
    type Wire = *const c_char;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        // SAFETY: by the contract, a text ends with a zero.
        if wire.is_null() { Err(NULL) } else { Ok(unsafe { CStr::from_ptr(wire) }) }
    }
}

impl Arg for &str {
    type Wire = *const c_char;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        // SAFETY: as the caller promises.
        unsafe { <&CStr>::read(wire) }?.to_str().map_err(|_| "is not UTF-8")
    }
}

/// `ORTCHAR_T`: UTF-16 on Windows, and bytes elsewhere.
impl Arg for PathBuf {
    type Wire = *const os_char;

    #[cfg(unix)]
    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        use std::os::unix::ffi::OsStrExt;
        // SAFETY: as the caller promises.
        Ok(std::ffi::OsStr::from_bytes(unsafe { <&CStr>::read(wire) }?.to_bytes()).into())
    }

    #[cfg(windows)]
    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        use std::os::windows::ffi::OsStringExt;
        if wire.is_null() {
            return Err(NULL);
        }
        // SAFETY: by the contract, a path ends with a zero.
        let units = unsafe { std::slice::from_raw_parts(wire, libc::wcslen(wire)) };
        Ok(std::ffi::OsString::from_wide(units).into())
    }
}

/// A `void*`, which may be null. Only this module reads through it.
#[derive(Clone, Copy)]
pub struct Address(pub(super) *mut c_void);

// SAFETY: it is only a number until it is used, and the header says from which threads that may happen.
unsafe impl Send for Address {}
// SAFETY: as for `Send`.
unsafe impl Sync for Address {}

impl Address {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }
}

impl Arg for Address {
    type Wire = *mut c_void;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        Ok(Self(wire))
    }
}

impl Output for Address {
    type Raw = *mut c_void;

    fn into_raw(self) -> Result<Self::Raw> {
        Ok(self.0)
    }
}

/// The one field of `OrtCUDAProviderOptions` that does more than tune.
pub struct CudaOptions {
    pub device_id: c_int,
}

impl Arg for CudaOptions {
    type Wire = *const OrtCUDAProviderOptions;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        // SAFETY: this field has been the first in every version. Older ones end sooner, so no other is read.
        if wire.is_null() { Err(NULL) } else { Ok(Self { device_id: unsafe { (*wire).device_id } }) }
    }
}

/// `OrtEnvCreationOptions`.
pub struct EnvOptions<'a> {
    pub level: OrtLoggingLevel,
    pub id: &'a CStr,
    pub function: Option<LogFunction>,
    pub state: Address,
    pub threading: Option<&'a ThreadingOptions>,
}

impl Arg for EnvOptions<'_> {
    type Wire = *const OrtEnvCreationOptions;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        // SAFETY: the fields keep the contract as arguments do.
        unsafe {
            let options = wire.as_ref().ok_or(NULL)?;
            Ok(Self {
                level: Arg::read(options.logging_severity_level).map_err(|_| "has no valid logging_severity_level")?,
                id: Arg::read(options.log_id).map_err(|_| "has a null log_id")?,
                function: Arg::read(options.custom_logging_function)?,
                state: Address(options.custom_logging_param),
                threading: Arg::read(options.threading_options)?,
            })
        }
    }
}
