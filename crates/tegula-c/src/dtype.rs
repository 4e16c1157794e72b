//! Element types and precisions, as numbers.

use tegula::bindings::error;
use tegula::onnx::ElementType;
use tegula::{DType, Precision, Result};

use crate::boundary::give;
use crate::error::TegulaError;
use crate::string::TegulaString;

/// The type of a tensor's elements: one of `TEGULA_DTYPE_*`. The numbers are those of ONNX's `TensorProto.DataType`.
pub type TegulaDataType = u32;

pub const TEGULA_DTYPE_FLOAT32: TegulaDataType = 1;
pub const TEGULA_DTYPE_UINT8: TegulaDataType = 2;
pub const TEGULA_DTYPE_INT8: TegulaDataType = 3;
pub const TEGULA_DTYPE_UINT16: TegulaDataType = 4;
pub const TEGULA_DTYPE_INT16: TegulaDataType = 5;
pub const TEGULA_DTYPE_INT32: TegulaDataType = 6;
pub const TEGULA_DTYPE_INT64: TegulaDataType = 7;
/// One byte. Any value but 0 is true.
pub const TEGULA_DTYPE_BOOL: TegulaDataType = 9;
pub const TEGULA_DTYPE_FLOAT16: TegulaDataType = 10;
pub const TEGULA_DTYPE_FLOAT64: TegulaDataType = 11;
pub const TEGULA_DTYPE_UINT32: TegulaDataType = 12;
pub const TEGULA_DTYPE_UINT64: TegulaDataType = 13;
pub const TEGULA_DTYPE_BFLOAT16: TegulaDataType = 16;

pub fn read_dtype(number: TegulaDataType) -> Result<DType> {
    Ok(match number {
        TEGULA_DTYPE_FLOAT32 => DType::F32,
        TEGULA_DTYPE_UINT8 => DType::U8,
        TEGULA_DTYPE_INT8 => DType::I8,
        TEGULA_DTYPE_UINT16 => DType::U16,
        TEGULA_DTYPE_INT16 => DType::I16,
        TEGULA_DTYPE_INT32 => DType::I32,
        TEGULA_DTYPE_INT64 => DType::I64,
        TEGULA_DTYPE_BOOL => DType::Bool,
        TEGULA_DTYPE_FLOAT16 => DType::F16,
        TEGULA_DTYPE_FLOAT64 => DType::F64,
        TEGULA_DTYPE_UINT32 => DType::U32,
        TEGULA_DTYPE_UINT64 => DType::U64,
        TEGULA_DTYPE_BFLOAT16 => DType::BF16,
        _ => return Err(error!(InvalidArgument, "{number} is not the number of a tensor's element type")),
    })
}

pub fn dtype_number(dtype: DType) -> TegulaDataType {
    ElementType::from(dtype) as TegulaDataType
}

/// The name that messages use, such as `f32`.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_dtype_to_string(
    dtype: TegulaDataType,
    out: Option<&mut *mut TegulaString>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(read_dtype(dtype)?.to_string().into()))
}

/// How precisely a device computes the `float32` parts of a model: one of `TEGULA_PRECISION_*`.
pub type TegulaPrecision = u32;

/// As the model is written.
pub const TEGULA_PRECISION_F32: TegulaPrecision = 0;
/// The operands of products may be rounded to 10 bits of mantissa. Only CUDA gains by it.
pub const TEGULA_PRECISION_TF32: TegulaPrecision = 1;
/// Weights and activations are `float16`. It needs a GPU.
pub const TEGULA_PRECISION_F16: TegulaPrecision = 2;
/// Weights and activations are `bfloat16`. A CPU rounds only the operands of products.
pub const TEGULA_PRECISION_BF16: TegulaPrecision = 3;

pub fn read_precision(number: TegulaPrecision) -> Result<Precision> {
    Ok(match number {
        TEGULA_PRECISION_F32 => Precision::F32,
        TEGULA_PRECISION_TF32 => Precision::Tf32,
        TEGULA_PRECISION_F16 => Precision::F16,
        TEGULA_PRECISION_BF16 => Precision::Bf16,
        _ => return Err(error!(InvalidArgument, "{number} is not the number of a precision")),
    })
}
