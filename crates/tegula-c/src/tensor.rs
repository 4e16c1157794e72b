//! Tensors: making one from memory, asking about it, and reading it.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tegula::bindings::error;
use tegula::{DType, Device, Result, Tensor, ops};

use crate::argument::{Argument, TegulaArgument};
use crate::boundary::{attempt, free, give, put, required, slice, slice_mut};
use crate::device::TegulaDevice;
use crate::dim::TegulaDim;
use crate::dtype::{TegulaDataType, dtype_number, read_dtype};
use crate::error::TegulaError;
use crate::stream::TegulaTarget;
use crate::string::TegulaString;

/// An n-dimensional array. It behaves as a value: clones and views are cheap, and a write never shows through them.
pub struct TegulaTensor(pub Tensor);

/// The tensor behind the argument `tensor`.
pub fn tensor_of(tensor: Option<&TegulaTensor>) -> Result<&Tensor> {
    Ok(&required(tensor, "tensor")?.0)
}

/// A tensor on the CPU with a copy of `size` bytes, which hold its elements in row-major order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_tensor_from_bytes(
    data: *const c_void,
    size: usize,
    shape: TegulaArgument,
    dtype: TegulaDataType,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        // SAFETY: as the header asks of the caller.
        let bytes = unsafe { slice(data.cast(), size, "data") }?;
        Tensor::from_bytes(bytes, shape.read()?.extents()?, read_dtype(dtype)?).map(TegulaTensor)
    })
}

/// As the op `full`, but the shape and the value must be plain numbers.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_full(
    shape: TegulaArgument,
    value: TegulaArgument,
    dtype: TegulaDataType,
    device: TegulaTarget,
    pinned_for: TegulaTarget,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let placement = read_dtype(dtype)?.on(device.read()?).pinned_for(pinned_for.read()?);
        match value.read()? {
            Argument::Scalar(value) => Tensor::full(shape.read()?.extents()?, value, placement).map(TegulaTensor),
            other => Err(other.is_not("a number").context("Tensor::full")),
        }
    })
}

/// Another handle to the same values. No element is copied.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_clone(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaTensor(tensor_of(tensor)?.clone())))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_dtype(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut TegulaDataType>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(dtype_number(tensor_of(tensor)?.dtype())))
}

/// The number of axes.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_rank(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut usize>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(tensor_of(tensor)?.rank()))
}

/// Writes the extent of each of the `rank` axes. Waits for any that a stream has yet to compute, and fails for
/// symbolic ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_tensor_sizes(
    tensor: Option<&TegulaTensor>,
    out: *mut i64,
    rank: usize,
) -> Option<Box<TegulaError>> {
    // SAFETY: as the header asks of the caller.
    attempt(|| write_sizes(&tensor_of(tensor)?.sizes()?, unsafe { slice_mut(out.cast(), rank, "out") }?))
}

pub fn write_sizes(sizes: &[usize], out: &mut [MaybeUninit<i64>]) -> Result<()> {
    if sizes.len() != out.len() {
        return Err(error!(ShapeMismatch, "the shape {sizes:?} does not have {} axes", out.len()));
    }
    out.iter_mut().zip(sizes).for_each(|(out, &size)| _ = out.write(size as i64));
    Ok(())
}

/// The extent of one axis. A negative axis counts from the end. Never waits, and stays right in a trace.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_dim(
    tensor: Option<&TegulaTensor>,
    axis: i64,
    out: Option<&mut *mut TegulaDim>,
) -> Option<Box<TegulaError>> {
    give(out, || tensor_of(tensor)?.dim(axis).map(TegulaDim))
}

/// The device that holds the elements.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_device(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut TegulaDevice>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(tensor_of(tensor)?.device().into()))
}

/// The GPU for which the memory is pinned, or all zeros if there is none. Waits for a stream.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_pinned_for(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut TegulaDevice>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(tensor_of(tensor)?.pinned_for()?.map(TegulaDevice::from).unwrap_or_default()))
}

/// Whether the values will only exist when a traced graph runs.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_is_traced(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut bool>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(tensor_of(tensor)?.is_traced()))
}

/// Copies the elements in row-major order, a bool as 0 or 1. Waits for a stream.
///
/// `dtype` must be the tensor's own type, and `size` its size in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_tensor_read(
    tensor: Option<&TegulaTensor>,
    dtype: TegulaDataType,
    out: *mut c_void,
    size: usize,
) -> Option<Box<TegulaError>> {
    // SAFETY: as the header asks of the caller.
    attempt(|| read(tensor_of(tensor)?, read_dtype(dtype)?, unsafe { slice_mut(out.cast(), size, "out") }?))
}

fn read(tensor: &Tensor, dtype: DType, out: &mut [MaybeUninit<u8>]) -> Result<()> {
    if tensor.dtype() != dtype {
        return Err(error!(DTypeMismatch, "{} cannot be read as {dtype}", tensor.tensor_type()));
    }
    let tensor = tensor.to(Device::Cpu)?;
    let plain = if dtype == DType::Bool { tensor.cast(DType::U8)? } else { tensor.clone() };
    let array = plain.contiguous()?.into_array()?;
    let size = array.numel() * dtype.size();
    if size != out.len() {
        return Err(error!(ShapeMismatch, "{} takes {size} bytes, not {}", tensor.tensor_type(), out.len()));
    }
    if size > 0 {
        out.write_copy_of_slice(&array.bytes()[array.layout().offset * dtype.size()..][..size]);
    }
    Ok(())
}

/// Overwrites the elements with a copy of `size` bytes, in row-major order. `dtype` must be the tensor's own type.
///
/// The tensor keeps its shape, its device and its pinning. No other handle sees the write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_tensor_write(
    tensor: Option<&mut TegulaTensor>,
    dtype: TegulaDataType,
    data: *const c_void,
    size: usize,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        // SAFETY: as the header asks of the caller.
        let bytes = unsafe { slice(data.cast(), size, "data") }?;
        write(&mut required(tensor, "tensor")?.0, read_dtype(dtype)?, bytes)
    })
}

fn write(tensor: &mut Tensor, dtype: DType, bytes: &[u8]) -> Result<()> {
    if tensor.dtype() != dtype {
        return Err(error!(DTypeMismatch, "{} cannot be written as {dtype}", tensor.tensor_type()));
    }
    // A staging buffer is filled again and again, so it is worth sparing it the second copy.
    if let Some((layout, memory)) = tensor.array_mut().and_then(|array| array.writable())
        && layout.is_contiguous()
        && !bytes.is_empty()
        && layout.numel() * dtype.size() == bytes.len()
    {
        memory[layout.offset * dtype.size()..][..bytes.len()].copy_from_slice(bytes);
        return Ok(());
    }
    let values = Tensor::from_bytes(bytes, tensor.sizes()?, dtype)?;
    ops::fill_(tensor, values)
}

/// The values and the type, for people to read. A large tensor is shortened.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_to_string(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(tensor_of(tensor)?.to_string().into()))
}

/// Queued work may still be using the tensor.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_free(tensor: Option<Box<TegulaTensor>>) {
    free(tensor);
}
