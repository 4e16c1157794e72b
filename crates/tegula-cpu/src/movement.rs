//! Ops that write a new array without arithmetic.

use tegula_core::{DType, Dim, Element, Layout, Result, Scalar, with_element};
use tegula_device::Array;
use tegula_graph::op::Padding;
use tegula_simd::{Cpu, fill_past_caches};

use crate::operands::{TASK_BYTES, compute};
use crate::strided;

/// More than the last-level cache keeps for one program on most processors.
const UNCACHED_BYTES: usize = 32 << 20;

pub fn copy(cpu: Cpu, x: &Array, layout: Layout) -> Result<Array> {
    compute(x.dtype(), layout.clone(), |bytes| strided::copy(cpu, x, &layout, bytes))
}

/// Repeats one element's bytes.
#[inline]
pub fn fill(out: &mut [u8], element: &[u8]) {
    fn repeat<const N: usize>(out: &mut [u8], element: &[u8]) {
        out.as_chunks_mut::<N>().0.fill(std::array::from_fn(|index| element[index]));
    }
    match element.len() {
        1 => repeat::<1>(out, element),
        2 => repeat::<2>(out, element),
        4 => repeat::<4>(out, element),
        _ => repeat::<8>(out, element),
    }
}

#[inline]
pub fn full(cpu: Cpu, value: Scalar, dtype: DType, sizes: &[usize]) -> Result<Array> {
    let element = &mut [0; 8][..dtype.size()];
    with_element!(dtype, T => element.copy_from_slice(bytemuck::bytes_of(&value.to::<T>().store())));
    compute(dtype, Layout::contiguous(sizes), |out: &mut [u8]| match out.len() {
        ..=TASK_BYTES => fill(out, element),
        len if len < UNCACHED_BYTES => cpu.pool.for_each_chunk(out, TASK_BYTES, |_, part| fill(part, element)),
        len => {
            let word = u64::from_ne_bytes(std::array::from_fn(|index| element[index % element.len()]));
            let (words, rest) = out.split_at_mut(len - len % 8);
            let words = bytemuck::cast_slice_mut(words);
            cpu.pool.for_each_chunk(words, TASK_BYTES / 8, |_, part| fill_past_caches(part, word));
            fill(rest, element);
        }
    })
}

pub fn iota(len: usize) -> Result<Array> {
    compute(DType::I64, Layout::contiguous(&[len]), |out: &mut [i64]| {
        out.iter_mut().zip(0..).for_each(|(out, index)| *out = index)
    })
}

pub fn sizes(values: &[Dim], dtype: DType, sizes: &[usize]) -> Result<Array> {
    let values = values.iter().map(|value| Scalar::Int(value.as_i64().unwrap_or_default()));
    with_element!(dtype, T => compute(dtype, Layout::contiguous(sizes), |out| {
        out.iter_mut().zip(values).for_each(|(out, value)| *out = value.to::<T>().store());
    }))
}

/// The result keeps the memory order of the largest part, so that channels-last tensors stay so.
pub fn concat(cpu: Cpu, parts: &[&Array], axis: usize, sizes: &[usize]) -> Result<Array> {
    let largest = parts.iter().max_by_key(|part| part.numel()).unwrap_or(&parts[0]);
    let order = largest.layout().memory_order();
    let (layout, width) = (Layout::dense(sizes, &order), largest.dtype().size());
    // Each task joins a band of all the parts, so that a line of the result is brought into the cache once.
    let outer = order.iter().copied().find(|&outer| sizes[outer] > 1).filter(|&outer| outer != axis);
    compute(largest.dtype(), layout.clone(), |bytes: &mut [u8]| {
        let join = |band: &dyn Fn(&Layout) -> Layout, bytes: &mut [u8]| {
            let (layout, mut start) = (Layout { offset: 0, ..band(&layout) }, 0);
            for part in parts {
                strided::copy(
                    cpu,
                    &part.view(band(part.layout())),
                    &layout.slice(axis, start, part.sizes()[axis], 1),
                    bytes,
                );
                start += part.sizes()[axis];
            }
        };
        let Some(outer) = outer.filter(|_| bytes.len() > TASK_BYTES * parts.len()) else {
            return join(&Layout::clone, bytes);
        };
        let row = layout.strides[outer] * width;
        let rows = (TASK_BYTES * parts.len() / 2).div_ceil(row);
        cpu.pool.for_each_chunk(bytes, rows * row, |task, bytes| {
            let len = bytes.len() / row;
            join(&|whole| whole.slice(outer, task * rows, len, 1), bytes);
        });
    })
}

pub fn pad(cpu: Cpu, x: &Array, value: &Array, padding: &Padding, sizes: &[usize]) -> Result<Array> {
    let layout = Layout::dense(sizes, &x.layout().memory_order());
    compute(x.dtype(), layout.clone(), |bytes| {
        // Axis by axis, the borders are filled and the region between them is carried on.
        let (mut source, mut region) = (x.layout().clone(), layout);
        for (axis, &size) in sizes.iter().enumerate() {
            let (skipped, start, len) = padding.overlap(axis, x.sizes()[axis], size);
            for (from, to) in [(0, start), (start + len, size)] {
                let border = region.slice(axis, from, to - from, 1);
                strided::copy(cpu, &value.view(value.layout().broadcast(&border.sizes)), &border, bytes);
            }
            (source, region) = (source.slice(axis, skipped, len, 1), region.slice(axis, start, len, 1));
        }
        strided::copy(cpu, &x.view(source), &region, bytes);
    })
}
