//! Brings arrays into the forms that kernels take, copying only where it must.

use std::borrow::Cow;

use bytemuck::Pod;
use tegula_core::{DType, Element, Layout, Result, Sizes};
use tegula_device::Array;
use tegula_simd::Cpu;

use crate::movement::copy;

/// A task's share of a memory-bound op: about 5 µs of work, against the 1 µs that handing it over costs.
pub const TASK_BYTES: usize = 64 << 10;

pub fn aligned<'a>(cpu: Cpu, x: &'a Array) -> Result<Cow<'a, Array>> {
    if x.is_aligned() {
        return Ok(Cow::Borrowed(x));
    }
    let distinct = x.view(x.layout().without_repeats());
    let layout = Layout::dense(distinct.sizes(), &distinct.layout().memory_order());
    copy(cpu, &distinct, layout)?.broadcast(x.sizes()).map(Cow::Owned)
}

/// An array's elements with no gaps, in some order of its axes.
pub struct Dense<'a>(Cow<'a, Array>);

impl<'a> Dense<'a> {
    #[inline]
    pub fn row_major(cpu: Cpu, x: &'a Array) -> Result<Self> {
        if x.layout().is_contiguous() && x.is_aligned() {
            return Ok(Dense(Cow::Borrowed(x)));
        }
        Ok(Dense(Cow::Owned(copy(cpu, x, Layout::contiguous(x.sizes()))?)))
    }

    /// Packed weights, as they lie.
    pub fn packed(x: &Array) -> Self {
        Dense(Cow::Owned(x.reinterpret(DType::U8, Layout::contiguous(&[x.bytes().len()]))))
    }

    /// With the axes in the given order, slowest first.
    pub fn in_order(cpu: Cpu, x: &'a Array, order: &[usize]) -> Result<Self> {
        if x.layout().permute(order).is_contiguous() && x.is_aligned() {
            return Ok(Dense(Cow::Borrowed(x)));
        }
        Ok(Dense(Cow::Owned(copy(cpu, x, Layout::dense(x.sizes(), order))?)))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match (self.0.numel(), self.0.dtype().size()) {
            (0, _) => &[],
            (count, width) => &self.0.bytes()[self.0.layout().offset * width..][..count * width],
        }
    }

    #[inline]
    pub fn values<T: Pod>(&self) -> &[T] {
        Some(self.bytes()).filter(|bytes| !bytes.is_empty()).map_or(&[], bytemuck::cast_slice)
    }
}

/// The storage from an array's first element on.
pub fn from_first<T: Pod>(x: &Array) -> &[T] {
    x.elements().get(x.layout().offset..).unwrap_or_default()
}

/// The value of an array of one element.
pub fn only<T: Element>(x: &Array) -> T {
    x.scalar_at(x.layout().offset).to()
}

/// The order of axes that has `axis` fastest, and the others as they come.
pub fn with_axis_last(rank: usize, axis: usize) -> Sizes {
    (0..rank).filter(|&other| other != axis).chain([axis]).collect()
}

/// A new array that `write` fills.
#[inline]
pub fn compute<T: Pod>(dtype: DType, layout: Layout, write: impl FnOnce(&mut [T])) -> Result<Array> {
    Array::written(dtype, layout, |bytes| {
        write(bytemuck::cast_slice_mut(bytes));
        Ok(())
    })
}

/// Zeroed working memory that counts towards the memory limit.
pub struct Scratch(Array);

impl Scratch {
    pub fn new(bytes: usize) -> Result<Self> {
        let mut scratch = Self(Array::empty(DType::U8, &[bytes])?);
        scratch.values::<u8>().fill(0);
        Ok(scratch)
    }

    pub fn values<T: Pod>(&mut self) -> &mut [T] {
        match self.0.writable().expect("nothing else holds it") {
            (_, []) => &mut [],
            (_, bytes) => bytemuck::cast_slice_mut(bytes),
        }
    }
}

/// Evaluates `$body` with `$Unit` naming a byte array as wide as an element, which needs no alignment.
macro_rules! with_width {
    ($dtype:expr, $Unit:ident => $body:expr) => {
        match $dtype.size() {
            1 => {
                type $Unit = [u8; 1];
                $body
            }
            2 => {
                type $Unit = [u8; 2];
                $body
            }
            4 => {
                type $Unit = [u8; 4];
                $body
            }
            _ => {
                type $Unit = [u8; 8];
                $body
            }
        }
    };
}
pub(crate) use with_width;
