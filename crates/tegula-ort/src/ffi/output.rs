//! What entries give back, through out-parameters or as their result.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};

use super::arg::{Arg, Fault, NULL};
use crate::status::Result;

pub trait Output {
    type Raw;

    fn into_raw(self) -> Result<Self::Raw>;
}

impl<T: Output> Output for Result<T> {
    type Raw = T::Raw;

    #[inline]
    fn into_raw(self) -> Result<T::Raw> {
        self?.into_raw()
    }
}

pub trait Nullable {
    const NULL: Self;
}

impl<T> Nullable for *const T {
    const NULL: Self = ptr::null();
}

impl<T> Nullable for *mut T {
    const NULL: Self = ptr::null_mut();
}

impl<T: Output<Raw: Nullable>> Output for Option<T> {
    type Raw = T::Raw;

    fn into_raw(self) -> Result<T::Raw> {
        self.map_or(Ok(T::Raw::NULL), T::into_raw)
    }
}

impl Output for &CStr {
    type Raw = *const c_char;

    fn into_raw(self) -> Result<Self::Raw> {
        Ok(self.as_ptr())
    }
}

/// A pointer to keep in a struct or to hand to C. Nothing on this side reads through it.
#[repr(transparent)]
pub struct Pointer<T>(pub *const T);

// SAFETY: here it is only a number.
unsafe impl<T> Send for Pointer<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Pointer<T> {}

impl<T> Output for Pointer<T> {
    type Raw = *const T;

    fn into_raw(self) -> Result<Self::Raw> {
        Ok(self.0)
    }
}

impl<T> Output for &[Pointer<T>] {
    type Raw = *const *const T;

    fn into_raw(self) -> Result<Self::Raw> {
        Ok(self.as_ptr().cast())
    }
}

/// An out-parameter.
pub struct Out<T: Output>(NonNull<T::Raw>);

impl<T: Output> Out<T> {
    #[inline]
    pub fn set(self, value: T) -> Result<()> {
        // SAFETY: by the contract, it can be written.
        value.into_raw().map(|raw| unsafe { self.0.write(raw) })
    }
}

impl<T: Output> Arg for Out<T> {
    type Wire = *mut T::Raw;

    #[inline]
    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        NonNull::new(wire).map(Self).ok_or(NULL)
    }
}

/// A `size_t*` that comes in as the room in a buffer, and goes out as the room that is needed.
pub struct InOut(NonNull<usize>);

impl InOut {
    pub fn room(&self) -> super::Len {
        // SAFETY: by the contract, it can be read.
        super::Len(unsafe { self.0.read() })
    }

    pub fn set(self, needed: usize) {
        // SAFETY: by the contract, it can be written.
        unsafe { self.0.write(needed) }
    }
}

impl Arg for InOut {
    type Wire = *mut usize;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        NonNull::new(wire).map(Self).ok_or(NULL)
    }
}

/// An argument that is not used.
impl<T> Arg for Pointer<T> {
    type Wire = *const T;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        Ok(Self(wire))
    }
}
