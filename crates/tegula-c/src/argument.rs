//! The one tagged union in which C passes numbers, tensors, shapes and all else that ops take.

use std::ffi::{c_char, c_void};

use tegula::bindings::{Operand, error};
use tegula::{DType, Dim, Error, Extents, Result, Scalar, Target, Tensor};

use crate::boundary::{CText, required, slice, utf8};
use crate::dim::TegulaDim;
use crate::dtype::{TegulaDataType, read_dtype};
use crate::stream::TegulaTarget;
use crate::tensor::TegulaTensor;

/// Which field of a `TegulaArgument` is set: one of `TEGULA_ARG_*`.
pub type TegulaArgumentKind = u32;

/// No value. A parameter that has a default takes that.
pub const TEGULA_ARG_ABSENT: TegulaArgumentKind = 0;
pub const TEGULA_ARG_BOOL: TegulaArgumentKind = 1;
pub const TEGULA_ARG_INT: TegulaArgumentKind = 2;
pub const TEGULA_ARG_UINT: TegulaArgumentKind = 3;
pub const TEGULA_ARG_FLOAT: TegulaArgumentKind = 4;
pub const TEGULA_ARG_TEXT: TegulaArgumentKind = 5;
pub const TEGULA_ARG_TENSOR: TegulaArgumentKind = 6;
pub const TEGULA_ARG_DIM: TegulaArgumentKind = 7;
pub const TEGULA_ARG_DTYPE: TegulaArgumentKind = 8;
pub const TEGULA_ARG_TARGET: TegulaArgumentKind = 9;
pub const TEGULA_ARG_INTS: TegulaArgumentKind = 10;
pub const TEGULA_ARG_LIST: TegulaArgumentKind = 11;
pub const TEGULA_ARG_SIZED_TEXT: TegulaArgumentKind = 12;
pub const TEGULA_ARG_BYTES: TegulaArgumentKind = 13;

/// What a `TegulaArgument` holds.
#[repr(C)]
#[derive(Clone, Copy)]
pub union TegulaArgumentValue<'a> {
    as_bool: bool,
    as_int: i64,
    as_uint: u64,
    as_float: f64,
    as_text: CText,
    as_tensor: Option<&'a TegulaTensor>,
    as_dim: Option<&'a TegulaDim>,
    as_dtype: TegulaDataType,
    as_target: TegulaTarget<'a>,
    as_ints: *const i64,
    as_list: *const TegulaArgument<'a>,
    as_bytes: *const c_void,
}

/// An argument of an op, or a shape. The `tegula_arg_*` functions make one, and all zeros is an absent one.
///
/// It borrows what it points to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TegulaArgument<'a> {
    kind: TegulaArgumentKind,
    /// The number of items, for a list, or of bytes, for `TEGULA_ARG_SIZED_TEXT` and `TEGULA_ARG_BYTES`.
    count: usize,
    value: TegulaArgumentValue<'a>,
}

/// A [`TegulaArgument`] that has been checked.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Absent,
    Scalar(Scalar),
    Text(&'a str),
    Bytes(&'a [u8]),
    Tensor(&'a Tensor),
    Dim(&'a Dim),
    DType(DType),
    Target(TegulaTarget<'a>),
    Ints(&'a [i64]),
    List(&'a [TegulaArgument<'a>]),
}

impl TegulaArgument<'_> {
    pub fn read(&self) -> Result<Argument<'_>> {
        let value = &self.value;
        // SAFETY: only C makes one, and the header asks that the kind names the field that is set, and that a list has
        // `count` items.
        Ok(unsafe {
            match self.kind {
                TEGULA_ARG_ABSENT => Argument::Absent,
                TEGULA_ARG_BOOL => Argument::Scalar(value.as_bool.into()),
                TEGULA_ARG_INT => Argument::Scalar(value.as_int.into()),
                TEGULA_ARG_UINT => Argument::Scalar(value.as_uint.into()),
                TEGULA_ARG_FLOAT => Argument::Scalar(value.as_float.into()),
                TEGULA_ARG_TEXT => Argument::Text(value.as_text.read("text")?),
                TEGULA_ARG_TENSOR => Argument::Tensor(&required(value.as_tensor, "tensor")?.0),
                TEGULA_ARG_DIM => Argument::Dim(&required(value.as_dim, "dim")?.0),
                TEGULA_ARG_DTYPE => Argument::DType(read_dtype(value.as_dtype)?),
                TEGULA_ARG_TARGET => Argument::Target(value.as_target),
                TEGULA_ARG_INTS => Argument::Ints(slice(value.as_ints, self.count, "ints")?),
                TEGULA_ARG_LIST => Argument::List(slice(value.as_list, self.count, "list")?),
                TEGULA_ARG_SIZED_TEXT => {
                    Argument::Text(utf8(slice(value.as_bytes.cast(), self.count, "text")?, "text")?)
                }
                TEGULA_ARG_BYTES => Argument::Bytes(slice(value.as_bytes.cast(), self.count, "bytes")?),
                kind => return Err(error!(InvalidArgument, "{kind} is not a kind of argument")),
            }
        })
    }
}

impl<'a> Argument<'a> {
    #[cold]
    pub fn is_not(self, wanted: &str) -> Error {
        let given = match self {
            Self::Absent => "nothing",
            Self::Scalar(value) => &value.to_string(),
            Self::Text(text) => &format!("{text:?}"),
            Self::Bytes(bytes) => &format!("{} bytes", bytes.len()),
            Self::Tensor(tensor) => &format!("a tensor of type {}", tensor.tensor_type()),
            Self::Dim(dim) => &format!("the size {dim}"),
            Self::DType(dtype) => &format!("the type {dtype}"),
            Self::Target(_) => "a device or a stream",
            Self::Ints(_) | Self::List(_) => "a list",
        };
        error!(InvalidArgument, "expected {wanted}, but got {given}")
    }

    pub fn integer<T: TryFrom<i64> + TryFrom<u64>>(self) -> Result<T> {
        match self {
            Self::Scalar(Scalar::Int(value)) => T::try_from(value).ok(),
            Self::Scalar(Scalar::UInt(value)) => T::try_from(value).ok(),
            _ => return Err(self.is_not("an integer")),
        }
        .ok_or_else(|| self.is_not(&format!("an integer that fits in {}", std::any::type_name::<T>())))
    }

    pub fn float(self) -> Result<f64> {
        if let Self::Scalar(value) = self { Ok(value.to()) } else { Err(self.is_not("a number")) }
    }

    pub fn tensor(self) -> Result<Tensor> {
        if let Self::Tensor(tensor) = self { Ok(tensor.clone()) } else { Err(self.is_not("a tensor")) }
    }

    pub fn target(self) -> Result<Target> {
        match self {
            Self::Target(target) => target.read(),
            Self::Absent => Ok(().into()),
            _ => Err(self.is_not("a device or a stream")),
        }
    }

    pub fn operand(self) -> Result<Operand> {
        match self {
            Self::Absent => Ok(Operand::Absent),
            Self::Scalar(value) => Ok(value.into()),
            Self::Tensor(tensor) => Ok(tensor.clone().into()),
            Self::Dim(dim) => Ok(dim.into()),
            _ => Err(self.is_not("a number or a tensor")),
        }
    }

    pub fn dim(self) -> Result<Dim> {
        match self {
            Self::Scalar(Scalar::Int(_) | Scalar::UInt(_)) => self.integer::<i64>().map(Dim::from),
            Self::Dim(dim) => Ok(dim.clone()),
            Self::Tensor(tensor) if tensor.rank() == 0 && tensor.dtype().is_integer() => {
                Ok(tensor.to_dims()?.remove(0))
            }
            _ => Err(error!(ExtentNotScalarInteger, "{}", self.is_not("an integer or a 0-D integer tensor"))),
        }
    }

    /// Invalid sizes are passed on, so that the error has the op's own name and code.
    pub fn extents(self) -> Result<Extents> {
        self.fold(Extents::default(), |extents, extent| match extent {
            Argument::Text(name) => Ok(extents.and(name)),
            _ => Ok(extents.and(extent.operand()?)),
        })
    }

    pub fn list<T>(self, read: fn(Argument<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.fold(vec![], |mut items, item| {
            items.push(read(item)?);
            Ok(items)
        })
    }

    /// Goes over a list. A single item counts as a list of one.
    fn fold<T>(self, start: T, step: impl Fn(T, Argument<'a>) -> Result<T>) -> Result<T> {
        match self {
            Self::Ints(items) => items.iter().try_fold(start, |sum, &item| step(sum, Self::Scalar(item.into()))),
            Self::List(items) => items.iter().try_fold(start, |sum, item| step(sum, item.read()?)),
            item => step(start, item),
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_absent<'a>() -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_ABSENT, count: 0, value: TegulaArgumentValue { as_int: 0 } }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_bool<'a>(value: bool) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_BOOL, count: 0, value: TegulaArgumentValue { as_bool: value } }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_int<'a>(value: i64) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_INT, count: 0, value: TegulaArgumentValue { as_int: value } }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_uint<'a>(value: u64) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_UINT, count: 0, value: TegulaArgumentValue { as_uint: value } }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_float<'a>(value: f64) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_FLOAT, count: 0, value: TegulaArgumentValue { as_float: value } }
}

/// A string, such as the name of a mode. In the shape of a `TegulaTensorSpec`, it names a size.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_text<'a>(value: CText) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_TEXT, count: 0, value: TegulaArgumentValue { as_text: value } }
}

/// A text of `size` bytes, which may be zeros too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_arg_sized_text<'a>(data: *const c_char, size: usize) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_SIZED_TEXT, count: size, value: TegulaArgumentValue { as_bytes: data.cast() } }
}

/// What is not text, such as the contents of an image file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_arg_bytes<'a>(data: *const c_void, size: usize) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_BYTES, count: size, value: TegulaArgumentValue { as_bytes: data } }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_tensor(value: Option<&TegulaTensor>) -> TegulaArgument<'_> {
    TegulaArgument { kind: TEGULA_ARG_TENSOR, count: 0, value: TegulaArgumentValue { as_tensor: value } }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_dim(value: Option<&TegulaDim>) -> TegulaArgument<'_> {
    TegulaArgument { kind: TEGULA_ARG_DIM, count: 0, value: TegulaArgumentValue { as_dim: value } }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_dtype<'a>(value: TegulaDataType) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_DTYPE, count: 0, value: TegulaArgumentValue { as_dtype: value } }
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_arg_target(value: TegulaTarget<'_>) -> TegulaArgument<'_> {
    TegulaArgument { kind: TEGULA_ARG_TARGET, count: 0, value: TegulaArgumentValue { as_target: value } }
}

/// A list of integers, such as a shape or some axes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_arg_ints<'a>(items: *const i64, count: usize) -> TegulaArgument<'a> {
    TegulaArgument { kind: TEGULA_ARG_INTS, count, value: TegulaArgumentValue { as_ints: items } }
}

/// A list of anything, such as tensors, or a shape of integers and tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_arg_list(items: *const TegulaArgument<'_>, count: usize) -> TegulaArgument<'_> {
    TegulaArgument { kind: TEGULA_ARG_LIST, count, value: TegulaArgumentValue { as_list: items } }
}
