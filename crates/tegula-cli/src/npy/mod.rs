//! NumPy's `.npy` files.

pub mod header;
pub mod strings;

use std::io::{self, Read};

use anyhow::{Context, Result, ensure};
use tegula::onnx::Value;
use tegula::{Tensor, ops};

use self::header::Header;
use crate::files::Draft;
use crate::reader::Reader;

/// How every `.npy` file begins.
pub const MAGIC: &[u8] = b"\x93NUMPY";
/// A tensor is copied out this much at a time.
const PIECE_ELEMENTS: usize = 1 << 18;

/// Reads straight into the tensor, which the memory limit counts.
pub fn read(file: &mut Reader) -> Result<Value> {
    let Header { dtype, mut sizes, text_width, is_column_major, is_byte_swapped, len } = header::read(file)?;
    let needed = sizes.iter().chain(&text_width).try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
    let needed = needed.with_context(|| format!("the shape {sizes:?} is too large"))? as u64;
    let array = if text_width.is_some() { format!("string{sizes:?}") } else { format!("{dtype}{sizes:?}") };
    let check = |held: u64| {
        ensure!(held >= needed, "the file is cut short: {array} needs {needed} bytes, and it holds {held}");
        ensure!(held == needed, "the file holds more than its {array}: save one array a file");
        Ok(())
    };
    file.size.map_or(Ok(()), |size| check(size.saturating_sub(len as u64)))?;

    if is_column_major {
        sizes.reverse();
    }
    let rank = sizes.len() as i64;
    sizes.extend(text_width);
    let mut held = 0;
    let mut tensor = Tensor::written(sizes.as_slice(), dtype, |bytes| {
        held = io::copy(&mut file.take(needed), &mut &mut *bytes)?;
        if is_byte_swapped {
            bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    })?;
    check(held + file.read(&mut [0])? as u64)?;
    if is_column_major {
        let axes = Vec::from_iter((0..rank).rev().chain(text_width.map(|_| rank)));
        tensor = ops::contiguous(&ops::permute(&tensor, axes.as_slice())?)?;
    }
    Ok(if text_width.is_some() { strings::decode(&tensor)?.into() } else { tensor.into() })
}

pub fn write(file: &mut Draft, tensor: &Tensor) -> Result<()> {
    let sizes = tensor.sizes()?;
    file.write(&header::write(tensor.dtype(), &sizes)?)?;
    write_elements(file, tensor)
}

/// Piece by piece, so that an output needs no second copy of itself in memory.
pub fn write_elements(file: &mut Draft, tensor: &Tensor) -> Result<()> {
    let sizes = tensor.sizes()?;
    let count: usize = sizes.iter().product();
    let Some(axis) = sizes.iter().position(|&size| size > 1).filter(|_| count > PIECE_ELEMENTS) else {
        return file.write(&tensor.to_bytes()?);
    };
    let step = (PIECE_ELEMENTS / (count / sizes[axis])).max(1);
    (0..sizes[axis]).step_by(step).try_for_each(|start| {
        write_elements(file, &ops::narrow(tensor, axis as i64, start, step.min(sizes[axis] - start))?)
    })
}
