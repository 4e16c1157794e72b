//! What models take and give.

use std::ffi::{c_char, c_void};

use tegula::bindings::error;
use tegula::onnx::{ElementType, Map, Sequence, Strings, Value};
use tegula::{DType, Error, Result, Tensor};

use crate::argument::{Argument, TegulaArgument};
use crate::boundary::{attempt, free, give, put, required, slice, slice_mut, utf8};
use crate::error::TegulaError;
use crate::string::TegulaString;
use crate::tensor::{TegulaTensor, tensor_of, write_sizes};

/// What a value or a declared type is: one of `TEGULA_ONNX_NONE` to `TEGULA_ONNX_OPTIONAL`.
pub type TegulaOnnxKind = u32;

/// An empty optional. One that holds a value is simply that value.
pub const TEGULA_ONNX_NONE: TegulaOnnxKind = 0;
pub const TEGULA_ONNX_TENSOR: TegulaOnnxKind = 1;
/// A tensor of an 8-bit float or of a 6-, 4- or 2-bit type, with one element's bits at the low end of each byte.
pub const TEGULA_ONNX_CODES: TegulaOnnxKind = 2;
pub const TEGULA_ONNX_STRINGS: TegulaOnnxKind = 3;
pub const TEGULA_ONNX_SEQUENCE: TegulaOnnxKind = 4;
pub const TEGULA_ONNX_MAP: TegulaOnnxKind = 5;
/// Only a declared type is this.
pub const TEGULA_ONNX_OPTIONAL: TegulaOnnxKind = 6;

/// A number of ONNX's `TensorProto.DataType`. Each `TegulaDataType` is one, and that of strings is 8.
pub type TegulaOnnxElementType = u32;

/// What an ONNX model takes and gives: a tensor, strings, a sequence, a map, or an empty optional.
pub struct TegulaOnnxValue(pub Value);

/// The value behind the argument `value`.
pub fn value_of(value: Option<&TegulaOnnxValue>) -> Result<&Value> {
    Ok(&required(value, "value")?.0)
}

fn is_not(value: &Value, wanted: &str) -> Error {
    error!(InvalidArgument, "expected {wanted}, but got {value}")
}

fn sequence_of(value: Option<&TegulaOnnxValue>) -> Result<&Sequence> {
    let value = value_of(value)?;
    if let Value::Sequence(sequence) = value { Ok(sequence) } else { Err(is_not(value, "a sequence")) }
}

fn rows_of(value: Option<&TegulaOnnxValue>) -> Result<(&Value, &Tensor)> {
    sequence_of(value)?.as_rows().ok_or_else(|| error!(InvalidArgument, "the sequence is not the rows of a table"))
}

fn map_of(value: Option<&TegulaOnnxValue>) -> Result<&Map> {
    let value = value_of(value)?;
    if let Value::Map(map) = value { Ok(map) } else { Err(is_not(value, "a map")) }
}

/// An empty optional.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_none() -> Box<TegulaOnnxValue> {
    Box::new(TegulaOnnxValue(Value::None))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_from_tensor(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaOnnxValue(tensor_of(tensor)?.clone().into())))
}

/// A value of the kind `TEGULA_ONNX_CODES`, from a `uint8` tensor.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_from_codes(
    element: TegulaOnnxElementType,
    tensor: Option<&TegulaTensor>,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let is_low_bit = |element: &ElementType| element.dtype().is_none() && element.storage().ok() == Some(DType::U8);
        match (ElementType::from_code(element.into()).ok().filter(is_low_bit), tensor_of(tensor)?) {
            (Some(element), codes) if codes.dtype() == DType::U8 => {
                Ok(TegulaOnnxValue(Value::Codes(element, codes.clone())))
            }
            (Some(_), codes) => Err(error!(DTypeMismatch, "codes must be u8, not {}", codes.tensor_type())),
            (None, _) => Err(error!(InvalidArgument, "{element} is not the number of a type that is kept as codes")),
        }
    })
}

/// Text in UTF-8, which needs no zero byte at its end.
#[repr(C)]
pub struct TegulaOnnxText {
    data: *const c_char,
    size: usize,
}

/// A tensor of strings, from its texts in row-major order. The shape is a list of integers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_onnx_value_from_strings(
    texts: *const TegulaOnnxText,
    count: usize,
    shape: TegulaArgument,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        // SAFETY: as the header asks of the caller, for the list and for each text.
        let texts = unsafe {
            let each = slice(texts, count, "texts")?.iter();
            each.map(|text| utf8(slice(text.data.cast(), text.size, "data")?, "texts[i]"))
                .collect::<Result<Vec<_>>>()?
        };
        Ok(TegulaOnnxValue(Value::Strings(Strings::new(&shape.read()?.list(Argument::integer)?, texts)?)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_onnx_value_from_sequence(
    items: *const Option<&TegulaOnnxValue>,
    count: usize,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        // SAFETY: as the header asks of the caller.
        let items = unsafe { slice(items, count, "items") }?.iter().map(|&item| value_of(item).cloned());
        Ok(TegulaOnnxValue(Value::Sequence(items.collect::<Result<_>>()?)))
    })
}

/// A map, from two vectors of one length. The keys are integers or strings, and the values numbers or strings.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_from_map(
    keys: Option<&TegulaOnnxValue>,
    values: Option<&TegulaOnnxValue>,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaOnnxValue(Value::Map(Map::new(value_of(keys)?.clone(), value_of(values)?.clone())?))))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_kind(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut TegulaOnnxKind>,
) -> Option<Box<TegulaError>> {
    put(out, || match value_of(value)? {
        Value::None => Ok(TEGULA_ONNX_NONE),
        Value::Tensor(_) => Ok(TEGULA_ONNX_TENSOR),
        Value::Codes(..) => Ok(TEGULA_ONNX_CODES),
        Value::Strings(_) => Ok(TEGULA_ONNX_STRINGS),
        Value::Sequence(_) => Ok(TEGULA_ONNX_SEQUENCE),
        Value::Map(_) => Ok(TEGULA_ONNX_MAP),
        other => Err(error!(Unsupported, "{other} has no form in C")),
    })
}

/// The type of the elements of a tensor, of codes or of strings.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_element_type(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut TegulaOnnxElementType>,
) -> Option<Box<TegulaError>> {
    put(out, || {
        let element = match value_of(value)? {
            Value::Codes(element, _) => *element,
            Value::Strings(_) => ElementType::String,
            other => other.tensor()?.dtype().into(),
        };
        Ok(element as TegulaOnnxElementType)
    })
}

/// The tensor, if the kind is `TEGULA_ONNX_TENSOR`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_tensor(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaTensor(value_of(value)?.tensor()?.clone())))
}

/// The `uint8` tensor, if the kind is `TEGULA_ONNX_CODES`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_codes(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || match value_of(value)? {
        Value::Codes(_, codes) => Ok(TegulaTensor(codes.clone())),
        other => Err(is_not(other, "the codes of a low-bit type")),
    })
}

/// The number of axes of a tensor of strings.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_strings_rank(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut usize>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(value_of(value)?.strings()?.sizes()?.len()))
}

/// Writes the extent of each of the `rank` axes of a tensor of strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_onnx_strings_sizes(
    value: Option<&TegulaOnnxValue>,
    out: *mut i64,
    rank: usize,
) -> Option<Box<TegulaError>> {
    // SAFETY: as the header asks of the caller.
    attempt(|| write_sizes(&value_of(value)?.strings()?.sizes()?, unsafe { slice_mut(out.cast(), rank, "out") }?))
}

/// Calls `visit` with each text of a tensor of strings, in row-major order. A text lasts until `visit` returns.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_strings_read(
    value: Option<&TegulaOnnxValue>,
    visit: Option<extern "C" fn(context: *mut c_void, text: &TegulaString)>,
    context: *mut c_void,
) -> Option<Box<TegulaError>> {
    attempt(|| {
        let visit = required(visit, "visit")?;
        value_of(value)?.strings()?.to_vec()?.iter().for_each(|text| visit(context, &TegulaString::from(&**text)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_sequence_size(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut usize>,
) -> Option<Box<TegulaError>> {
    put(out, || Ok(sequence_of(value)?.len()))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_sequence_get(
    value: Option<&TegulaOnnxValue>,
    index: usize,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let sequence = sequence_of(value)?;
        let item = sequence.get(index).cloned().map(TegulaOnnxValue);
        item.ok_or_else(|| error!(IndexOutOfRange, "a sequence of {} has no item {index}", sequence.len()))
    })
}

/// Whether the value is a sequence of maps that are the rows of one table, as the result of `ZipMap` is. Its keys and
/// its table are much quicker to read than the maps.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_is_rows(value: Option<&TegulaOnnxValue>) -> bool {
    matches!(value, Some(TegulaOnnxValue(Value::Sequence(sequence))) if sequence.as_rows().is_some())
}

/// The keys that all the rows share.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_rows_keys(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaOnnxValue(rows_of(value)?.0.clone())))
}

/// A matrix with the values of one map in each row.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_rows_table(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaTensor(rows_of(value)?.1.clone())))
}

/// A vector of integers or of strings.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_map_keys(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaOnnxValue(map_of(value)?.keys().clone())))
}

/// A vector with the value of each key.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_map_values(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut *mut TegulaOnnxValue>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaOnnxValue(map_of(value)?.values().clone())))
}

/// The type, not the contents, for people to read: `f32[2, 3]`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_to_string(
    value: Option<&TegulaOnnxValue>,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(value_of(value)?.to_string().into()))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_onnx_value_free(value: Option<Box<TegulaOnnxValue>>) {
    free(value);
}
