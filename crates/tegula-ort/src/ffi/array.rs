//! The caller's arrays. Each comes as a pointer, with its length in another argument, and may be null if it is empty.

use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use ort_sys::OrtValue;
use smallvec::SmallVec;

use super::arg::{Arg, Fault};
use super::output::Output;
use crate::status::{Result, ensure, status};
use crate::value::Value;

/// A wrong length must fail at a bad element, and not in the allocator.
const MAX_RESERVED: usize = 1024;

/// The length that the caller gave for an array. Entries cannot make one up.
#[derive(Clone, Copy)]
pub struct Len(pub(super) usize);

impl Len {
    pub fn get(self) -> usize {
        self.0
    }

    #[inline]
    fn check<T>(self, start: *const T) -> Result<()> {
        ensure!(self.0 == 0 || !start.is_null(), "an array of {} elements is null", self.0);
        ensure!(self.0 <= isize::MAX as usize / size_of::<T>(), "no array can have {} elements", self.0);
        Ok(())
    }
}

/// Implements [`Arg`] for a wrapper that has nothing to check.
macro_rules! wraps {
    ($(impl$(<$T:ident: $Bound:ident>)? for $type:ty = $wire:ty;)*) => {$(
        impl$(<$T: $Bound>)? Arg for $type {
            type Wire = $wire;

            #[inline]
            unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
                Ok(Self(wire))
            }
        }
    )*};
}

wraps! {
    impl for Len = usize;
    impl<A: Arg> for Array<A> = *const A::Wire;
    impl<T: Output> for OutArray<T> = *mut T::Raw;
    impl for Bytes = *const c_void;
    impl for OutBytes = *mut c_void;
    impl for OutputArray = *mut *mut OrtValue;
}

pub struct Array<A: Arg>(*const A::Wire);

impl<A: Arg> Array<A> {
    #[inline]
    pub fn read(&self, len: Len) -> Result<SmallVec<[A; 4]>> {
        len.check(self.0)?;
        let mut elements = SmallVec::with_capacity(len.0.min(MAX_RESERVED));
        for index in 0..len.0 {
            // SAFETY: the index is within the array, whose elements keep the contract as arguments do.
            let element = unsafe { A::read(self.0.add(index).read()) };
            elements
                .push(element.map_err(|fault| status!(ORT_INVALID_ARGUMENT, "element {index} of an array {fault}"))?);
        }
        Ok(elements)
    }
}

/// An array for an entry to fill.
pub struct OutArray<T: Output>(*mut T::Raw);

impl<T: Output> OutArray<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Writes as many of the values as fit.
    pub fn fill(self, len: Len, values: impl IntoIterator<Item = T>) -> Result<()> {
        len.check(self.0)?;
        // SAFETY: the index is within the array.
        (0..len.0)
            .zip(values)
            .try_for_each(|(index, value)| value.into_raw().map(|raw| unsafe { self.0.add(index).write(raw) }))
    }
}

pub struct Bytes(*const c_void);

impl Bytes {
    pub fn read(&self, len: Len) -> Result<&[u8]> {
        len.check(self.0.cast::<u8>())?;
        // SAFETY: by the contract, there are so many bytes.
        Ok(if len.0 == 0 { &[] } else { unsafe { slice::from_raw_parts(self.0.cast(), len.0) } })
    }
}

/// A buffer for an entry to fill.
pub struct OutBytes(*mut c_void);

impl OutBytes {
    pub fn write(self, len: Len, bytes: &[u8]) -> Result<()> {
        len.check(self.0.cast::<u8>())?;
        if bytes.len() > len.0 {
            return Err(status!(ORT_FAIL, "the buffer has {} bytes, but {} are needed", len.0, bytes.len()));
        }
        // SAFETY: the bytes fit, and a copy of none may have a null pointer.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.0.cast(), bytes.len()) };
        Ok(())
    }
}

/// The array of a run's outputs.
pub struct OutputArray(*mut *mut OrtValue);

impl OutputArray {
    #[inline]
    pub fn with_len(self, len: Len) -> Result<Outputs> {
        len.check(self.0)?;
        Ok(Outputs { start: self.0, len: len.0 })
    }
}

/// A place for each output of a run. It holds either a value to write into, or null.
pub struct Outputs {
    pub(super) start: *mut *mut OrtValue,
    pub(super) len: usize,
}

// SAFETY: by the contract, the array is the run's alone until it ends.
unsafe impl Send for Outputs {}

impl Outputs {
    #[inline]
    pub fn given(&self, index: usize) -> Option<&Value> {
        assert!(index < self.len);
        // SAFETY: the index is within the array, which holds handles and nulls.
        unsafe { <&Value>::read(self.start.add(index).read()) }.ok()
    }

    #[inline]
    pub fn set(&mut self, index: usize, value: Arc<Value>) -> Result<()> {
        assert!(index < self.len);
        // SAFETY: the index is within the array.
        value.into_raw().map(|raw| unsafe { self.start.add(index).write(raw) })
    }
}
