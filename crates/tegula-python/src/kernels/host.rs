//! Arrays in memory that Python owns, which kernels read and write where they lie.
#![allow(unsafe_code)]

use std::ops::Range;

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use tegula::DType;
use tegula::bindings::error;
use tegula::bindings::kernels::{Binding, Layout, View};

use crate::call::exception;
use crate::convert::read;

/// A strided view of some bytes.
#[pyclass(frozen, module = "tegula._native")]
pub struct HostArray {
    /// It holds the array from its first byte to its last.
    bytes: PyBuffer<u8>,
    dtype: DType,
    layout: Layout,
}

#[pymethods]
impl HostArray {
    /// The strides count scalars. A launch checks that they stay within the bytes.
    #[new]
    fn new(bytes: PyBuffer<u8>, dtype: &Bound<'_, PyAny>, sizes: Vec<usize>, strides: Vec<usize>) -> PyResult<Self> {
        if !bytes.is_c_contiguous() {
            return Err(exception(error!(InvalidArgument, "an array's memory must be in one piece")));
        }
        Ok(Self {
            bytes,
            dtype: read(dtype)?,
            layout: Layout { sizes: sizes.into(), strides: strides.into(), offset: 0 },
        })
    }
}

impl HostArray {
    fn span(&self) -> Range<usize> {
        let start = self.bytes.buf_ptr().addr();
        start..start + self.bytes.len_bytes()
    }

    /// The bindings of arrays, each with whether it is written. `None` if one that is written overlaps itself or
    /// another, or is read-only.
    pub fn bind_all<'a>(arrays: &[(&'a HostArray, bool)]) -> Option<Vec<Binding<'a>>> {
        let bind = |&(HostArray { bytes, dtype, layout }, is_written): &(&'a HostArray, bool)| {
            let (dtype, len) = (*dtype, bytes.len_bytes());
            let first = if len == 0 { std::ptr::dangling_mut() } else { bytes.buf_ptr().cast::<u8>() };
            // SAFETY: the buffer keeps these bytes alive. If any binding writes to them, they are writable and no other
            // holds them. As with any array that Python lends, its other threads must leave it alone meanwhile.
            unsafe {
                match is_written {
                    true => Binding::Write(View { dtype, layout, storage: std::slice::from_raw_parts_mut(first, len) }),
                    false => Binding::Read(View { dtype, layout, storage: std::slice::from_raw_parts(first, len) }),
                }
            }
        };
        let is_apart = |(index, (array, is_written)): (usize, &(&HostArray, bool))| {
            let meets = |other: Range<usize>| array.span().start.max(other.start) < array.span().end.min(other.end);
            let is_writable = !array.bytes.readonly() && (!array.layout.repeats() || array.layout.numel() == 0);
            !is_written
                || is_writable && arrays.iter().enumerate().all(|(at, other)| at == index || !meets(other.0.span()))
        };
        arrays.iter().enumerate().all(is_apart).then(|| arrays.iter().map(bind).collect())
    }
}
