//! Tensors of strings.

use std::ffi::{CStr, c_char};

use parking_lot::{Mutex, MutexGuard};
use tegula::onnx::{self, ElementType, Strings};

use super::{Elements, Header, Value, cpu_header};
use crate::ffi::{Array, Len, OutArray, OutBytes, Pointer};
use crate::status::{Result, ensure, status};

pub(super) fn empty(header: Header) -> Result<Value> {
    tegula::make_room(header.count().saturating_mul(size_of::<Vec<u8>>()))?;
    let texts = vec![vec![]; header.count()];
    Ok(Value::Tensor(header, Elements::Strings(Mutex::new(texts))))
}

pub(super) fn from_strings(strings: &Strings) -> Result<Value> {
    let texts = strings.to_vec()?.iter().map(|text| text.as_bytes().to_vec()).collect();
    Ok(Value::Tensor(cpu_header(ElementType::String, &strings.sizes()?)?, Elements::Strings(Mutex::new(texts))))
}

pub(super) fn to_strings(header: &Header, texts: &[Vec<u8>]) -> Result<onnx::Value> {
    let decoded = texts.iter().enumerate().map(|(index, bytes)| {
        str::from_utf8(bytes).map_err(|cause| status!(ORT_INVALID_ARGUMENT, "string {index} is not UTF-8: {cause}"))
    });
    Ok(onnx::Value::Strings(Strings::new(&header.sizes(), decoded.collect::<Result<Vec<_>>>()?)?))
}

fn texts(value: &Value) -> Result<MutexGuard<'_, Vec<Vec<u8>>>> {
    match value {
        Value::Tensor(_, Elements::Strings(texts)) => Ok(texts.lock()),
        _ => Err(status!(ORT_INVALID_ARGUMENT, "expected a tensor of strings, but got {value}")),
    }
}

fn with_text<R>(value: &Value, index: usize, work: impl FnOnce(&mut Vec<u8>) -> Result<R>) -> Result<R> {
    let mut texts = texts(value)?;
    ensure!(index < texts.len(), "index {index} is out of range for {value}");
    work(&mut texts[index])
}

pub fn fill(value: &Value, given: Array<&CStr>, count: Len) -> Result<()> {
    let mut texts = texts(value)?;
    ensure!(count.get() == texts.len(), "{} strings do not fill {value}", count.get());
    *texts = given.read(count)?.iter().map(|text| text.to_bytes().to_vec()).collect();
    Ok(())
}

pub fn total_length(value: &Value) -> Result<usize> {
    Ok(texts(value)?.iter().map(Vec::len).sum())
}

/// The strings end to end, and where each starts.
pub fn copy_all(value: &Value, buffer: OutBytes, len: Len, offsets: OutArray<usize>, count: Len) -> Result<()> {
    let texts = texts(value)?;
    if count.get() != texts.len() {
        return Err(status!(ORT_FAIL, "{value} has {} strings, but there are {} offsets", texts.len(), count.get()));
    }
    buffer.write(len, &texts.concat())?;
    offsets.fill(count, texts.iter().scan(0, |end, text| Some(std::mem::replace(end, *end + text.len()))))
}

pub fn set(value: &Value, given: &CStr, index: usize) -> Result<()> {
    with_text(value, index, |text| {
        given.to_bytes().clone_into(text);
        Ok(())
    })
}

pub fn length(value: &Value, index: usize) -> Result<usize> {
    with_text(value, index, |text| Ok(text.len()))
}

pub fn copy(value: &Value, len: Len, index: usize, buffer: OutBytes) -> Result<()> {
    with_text(value, index, |text| buffer.write(len, text))
}

/// Gives the string this length, and lends it for the caller to write.
pub fn resize(value: &Value, index: usize, length: usize) -> Result<Pointer<c_char>> {
    tegula::make_room(length)?;
    with_text(value, index, |text| {
        // With room for a zero after it, as a `std::string` has.
        text.resize(length + 1, 0);
        text.truncate(length);
        Ok(Pointer(text.as_mut_ptr().cast()))
    })
}
