//! The memory of a tensor that C can write to.

use std::sync::Arc;
use std::{ptr, slice};

use tegula::bindings::SharedBytes;
use tegula::{DType, Tensor, ops};

use super::{Address, Allocator, Len};
use crate::status::{Result, ensure};

/// Bytes that stay at one address, and that no tensor of the runtime ever writes to.
///
/// The caller may write to them at any time between runs. By the contract, it does not during one that uses them.
pub struct Buffer {
    start: Address,
    len: usize,
    owner: Owner,
}

enum Owner {
    Caller,
    Allocator(Allocator),
    /// The only tensor over its memory. It is never used again.
    Tensor(#[expect(dead_code, reason = "it keeps the memory alive")] Tensor),
}

impl Buffer {
    /// The first `len` of the caller's bytes. With a `deleter` they become ours to free, unless this fails.
    pub fn over(start: Address, available: Len, len: usize, deleter: Option<Allocator>) -> Result<Self> {
        ensure!(len <= available.get(), "the tensor takes {len} bytes, but its data has {}", available.get());
        ensure!(len == 0 || !start.is_null(), "the tensor takes {len} bytes, but its data is null");
        Ok(Self { start, len, owner: deleter.map_or(Owner::Caller, Owner::Allocator) })
    }

    pub fn zeroed(allocator: Allocator, len: usize) -> Result<Self> {
        tegula::make_room(len)?;
        let start = if len == 0 { Address::NULL } else { allocator.allocate(len)? };
        // SAFETY: so many bytes were allocated.
        unsafe { start.0.cast::<u8>().write_bytes(0, len) };
        Ok(Self { start, len, owner: Owner::Allocator(allocator) })
    }

    /// The tensor's elements in row-major order. They are copied only if they are in another order, or if anything else
    /// can reach them: an input, a constant of the model, or another output.
    #[inline]
    pub fn of(tensor: Tensor) -> Result<Self> {
        let mut array = tensor.into_array()?;
        if !array.layout().is_contiguous() {
            array = ops::contiguous(&array.into())?.into_array()?;
        }
        let (width, count) = (array.dtype().size(), array.numel());
        let (offset, len) = (if count == 0 { 0 } else { array.layout().offset * width }, count * width);
        let Some((_, bytes)) = array.writable() else {
            return Self::of(Tensor::from_bytes(&array.bytes()[offset..][..len], [len], DType::U8)?);
        };
        let start = Address(bytes[offset..][..len].as_mut_ptr().cast());
        Ok(Self { start, len, owner: Owner::Tensor(array.into()) })
    }

    /// A read-only tensor over the bytes, which sees all that was written before it.
    #[inline]
    pub fn view(self: &Arc<Self>, dtype: DType, sizes: &[usize]) -> Result<Tensor> {
        Ok(Tensor::from_shared_bytes(&SharedBytes::from(self.clone()), 0..self.len, dtype, sizes)?)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the owner keeps so many bytes alive.
        if self.len == 0 { &[] } else { unsafe { slice::from_raw_parts(self.start.0.cast(), self.len) } }
    }

    pub fn address(&self, offset: usize) -> Address {
        Address(self.start.0.wrapping_byte_add(offset))
    }

    /// Takes the bytes of another buffer of the same length, which may overlap this one.
    pub fn copy_from(&self, source: &Self) {
        assert_eq!(self.len, source.len);
        // SAFETY: both have so many bytes. By the contract, nothing else uses a value while it is being written.
        unsafe { ptr::copy(source.start.0.cast::<u8>(), self.start.0.cast(), self.len) }
    }

    /// Takes as many bytes as it has, from the runtime's own memory.
    #[inline]
    pub fn write(&self, bytes: &[u8]) {
        assert_eq!(self.len, bytes.len());
        // SAFETY: as for `copy_from`.
        unsafe { ptr::copy(bytes.as_ptr(), self.start.0.cast(), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Allocator(allocator) = self.owner {
            allocator.free(self.start);
        }
    }
}
