//! Tensors of numbers.

use std::sync::Arc;

use ort_sys::{ONNXTensorElementDataType as ElementCode, OrtSyncStream};
use parking_lot::Mutex;
use tegula::bindings::{pack_codes, unpack_codes};
use tegula::onnx::{self, ElementType};
use tegula::{DType, Device, Tensor};

use super::collections::detached;
use super::{Elements, Header, Value, cpu_header, strings};
use crate::element;
use crate::env::Env;
use crate::ffi::{Address, Allocator, Array, Buffer, Len, Pointer};
use crate::memory::MemoryInfo;
use crate::run::Few;
use crate::status::{Result, ensure, status};

fn on_host(header: Header, buffer: Buffer) -> Value {
    Value::Tensor(header, Elements::Host(Arc::new(buffer)))
}

/// From the runtime's tensor, which has a byte for each element of a narrower type.
#[inline]
pub(super) fn from_storage(element: ElementType, stored: Tensor) -> Result<Value> {
    let array = stored.into_array()?;
    let (header, mut stored) = (cpu_header(element, array.sizes())?, Tensor::from(array));
    if element.bits() < 8 {
        stored = Tensor::from_slice(&pack_codes(&stored.to_vec()?, element.bits()), [header.bytes()])?;
    }
    Ok(on_host(header, Buffer::of(stored)?))
}

pub(super) fn resident(tensor: Tensor, device: Device) -> Result<Value> {
    let header = Header { memory: MemoryInfo::of(device), ..cpu_header(tensor.dtype().into(), &tensor.sizes()?)? };
    let tensor = if tensor.device() == device { tensor } else { detached(&tensor.into())?.tensor()?.to(device)? };
    Ok(Value::Tensor(header, Elements::Resident(Mutex::new(tensor))))
}

#[inline]
pub(super) fn view(header: &Header, buffer: &Arc<Buffer>) -> Result<onnx::Value> {
    let (element, sizes) = (header.element, header.sizes());
    match (element.dtype(), element.bits()) {
        (Some(dtype), _) => buffer.view(dtype, &sizes).map(onnx::Value::Tensor),
        (None, 8) => Ok(onnx::Value::Codes(element, buffer.view(DType::U8, &sizes)?)),
        (None, bits @ ..8) => {
            let codes = unpack_codes(buffer.bytes(), bits, header.count());
            Ok(onnx::Value::Codes(element, Tensor::from_slice(&codes, &sizes[..])?))
        }
        _ => Err(status!(ORT_NOT_IMPLEMENTED, "{element} tensors are not supported")),
    }
}

/// Copies each result straight to its target, if all are plain tensors that fit and that read no input's memory. Says
/// whether it did. If not, it has written nothing.
pub fn write_all<'a>(results: &mut [onnx::Value], targets: impl Iterator<Item = Option<&'a Value>>) -> bool {
    let mut copies = Few::new();
    for (result, target) in results.iter_mut().zip(targets) {
        let (onnx::Value::Tensor(result), Some(Value::Tensor(header, Elements::Host(buffer)))) = (result, target)
        else {
            return false;
        };
        let Some(array) = result.array_mut().map(|array| &*array) else { return false };
        let fits = header.element.dtype() == Some(array.dtype())
            && header.dims.iter().map(|&dim| dim as usize).eq(array.sizes().iter().copied());
        if !fits
            || array.numel() == 0
            || !array.layout().is_contiguous()
            || array.is_borrowed()
            || array.file_part().is_some()
        {
            return false;
        }
        let width = array.dtype().size();
        copies.push((buffer, &array.bytes()[array.layout().offset * width..][..array.numel() * width]));
    }
    copies.iter().for_each(|(buffer, bytes)| buffer.write(bytes));
    true
}

#[inline]
fn read_header(memory: &MemoryInfo, dims: Array<i64>, rank: Len, element: ElementCode) -> Result<Header> {
    memory.check_host()?;
    Header::new(element::from_code(element)?, dims.read(rank)?, memory.clone())
}

pub fn allocate(allocator: Allocator, dims: Array<i64>, rank: Len, element: ElementCode) -> Result<Arc<Value>> {
    let header = read_header(allocator.info()?, dims, rank, element)?;
    if header.element == ElementType::String {
        return strings::empty(header).map(Arc::new);
    }
    let buffer = Buffer::zeroed(allocator, header.bytes())?;
    Ok(Arc::new(on_host(header, buffer)))
}

#[inline]
fn over(header: Header, data: Address, len: Len, deleter: Option<Allocator>) -> Result<Arc<Value>> {
    ensure!(header.element != ElementType::String, "a tensor of strings cannot be made over the caller's memory");
    let buffer = Buffer::over(data, len, header.bytes(), deleter)?;
    Ok(Arc::new(on_host(header, buffer)))
}

pub fn borrow(
    memory: &MemoryInfo,
    data: Address,
    len: Len,
    dims: Array<i64>,
    rank: Len,
    element: ElementCode,
) -> Result<Arc<Value>> {
    over(read_header(memory, dims, rank, element)?, data, len, None)
}

pub fn adopt(
    deleter: Allocator,
    data: Address,
    len: Len,
    dims: Array<i64>,
    rank: Len,
    element: ElementCode,
) -> Result<Arc<Value>> {
    over(read_header(deleter.info()?, dims, rank, element)?, data, len, Some(deleter))
}

#[inline]
fn buffer(value: &Value) -> Result<&Buffer> {
    if let Value::Tensor(_, Elements::Host(buffer)) = value {
        return Ok(buffer);
    }
    value.memory_info()?.check_host()?;
    Err(status!(
        ORT_NOT_IMPLEMENTED,
        "a tensor of strings has no address: use GetStringTensorContent or FillStringTensor"
    ))
}

pub fn data(value: &Value) -> Result<Address> {
    buffer(value).map(|buffer| buffer.address(0))
}

pub fn size_in_bytes(value: &Value) -> Result<usize> {
    let header = value.header()?;
    ensure!(header.element != ElementType::String, "a tensor of strings has no size in bytes");
    Ok(header.bytes())
}

pub fn element_at(value: &Value, location: Array<i64>, rank: Len) -> Result<Address> {
    let (Header { element, dims, .. }, location) = (value.header()?, location.read(rank)?);
    ensure!(element.bits() >= 8, "an element of {value} has no address");
    let is_inside = location.len() == dims.len() && location.iter().zip(dims).all(|(at, &dim)| (0..dim).contains(at));
    ensure!(is_inside, "the location {location:?} is not in {value}");
    let index = location.iter().zip(dims).fold(0, |index, (at, dim)| index * dim + at);
    Ok(buffer(value)?.address(index as usize * element.bits() / 8))
}

pub fn copy(
    _: &Env,
    sources: Array<&Value>,
    targets: Array<&Value>,
    _: Pointer<OrtSyncStream>,
    count: Len,
) -> Result<()> {
    targets.read(count)?.into_iter().zip(sources.read(count)?).try_for_each(|(target, source)| target.assign(source))
}
