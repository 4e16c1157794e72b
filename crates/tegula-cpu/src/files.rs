//! Brings arrays that lie in files into memory, on all threads.

use std::borrow::Cow;
use std::ops::Range;

use tegula_core::{DType, Layout, Result};
use tegula_device::{Array, FilePart, Keep};
use tegula_simd::Cpu;

use crate::operands::{TASK_BYTES, compute};

/// Enough that the system call is a small part of the cost.
const READ_BYTES: usize = 256 << 10;

/// Reads the array into memory.
pub fn fetch<'a>(cpu: Cpu, x: &'a Array) -> Result<Cow<'a, Array>> {
    let Some(part) = x.file_part() else { return Ok(Cow::Borrowed(x)) };
    let (span, width) = (x.span(), x.dtype().size());
    if let Some(kept) = kept(cpu, x, 1, span.len() * width)? {
        return Ok(Cow::Owned(kept));
    }
    let bytes = read(cpu, part, span.start * width..span.end * width)?;
    Ok(Cow::Owned(bytes.reinterpret(x.dtype(), Layout { offset: 0, ..x.layout().clone() })))
}

/// The array in memory, if it has been loaded, or if `reads` more reads of `bytes` each make loading it worthwhile.
pub fn kept(cpu: Cpu, x: &Array, reads: usize, bytes: usize) -> Result<Option<Array>> {
    let Some(part) = x.file_part() else { return Ok(Some(x.clone())) };
    if part.copy().is_none() && part.is_worth_keeping_after(reads, bytes) {
        keep(cpu, part, Keep::ForGood)?;
    }
    Ok(part.copy().map(|bytes| bytes.reinterpret(x.dtype(), x.layout().clone())))
}

pub fn keep(cpu: Cpu, part: &FilePart, keep: Keep) -> Result<()> {
    part.keep(part.copy().map_or_else(|| read(cpu, part, 0..part.range.len()), Ok)?, keep);
    Ok(())
}

fn read(cpu: Cpu, part: &FilePart, range: Range<usize>) -> Result<Array> {
    part.file.read_with(|reader| {
        compute(DType::U8, Layout::contiguous(&[range.len()]), |out: &mut [u8]| {
            let start = part.range.start + range.start;
            cpu.pool.for_each_chunk(out, READ_BYTES, |index, out| reader.fill(start + index * READ_BYTES, out));
        })
    })?
}

/// Reads rows of a contiguous `table` that lies in `part`, and nothing else of it.
pub fn read_rows(cpu: Cpu, table: &Array, part: &FilePart, rows: &[usize], sizes: &[usize]) -> Result<Array> {
    let width = table.dtype().size();
    let start = part.range.start + table.layout().offset * width;
    let row_bytes = table.sizes()[1..].iter().product::<usize>() * width;
    let per_task = TASK_BYTES.div_ceil(row_bytes.max(1));
    part.file.read_with(|reader| {
        compute(table.dtype(), Layout::contiguous(sizes), |out: &mut [u8]| {
            cpu.pool.for_each_chunk(out, per_task * row_bytes, |task, out| {
                for (out, row) in out.chunks_exact_mut(row_bytes).zip(&rows[task * per_task..]) {
                    reader.fill(start + row * row_bytes, out);
                }
            });
        })
    })?
}
