//! Operands that may be scalars, and the rules of type promotion.

use std::borrow::Cow;

use tegula_core::{DType, Dim, Literal, Result, Scalar, bail, error};
use tegula_device::Array;

use crate::{Tensor, ops};

/// An operand or a fill value. Tensors, Rust's numbers, bools and [`Dim`]s all convert to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ScalarOrTensor<'a> {
    /// A literal. Beside a tensor of its kind (bool, integer or float) or a higher one, it takes that tensor's type.
    Scalar(Scalar),
    /// A size, which acts as an integer literal.
    Dim(Dim),
    /// A tensor.
    Tensor(Cow<'a, Tensor>),
    /// No value: an error, except where an op says that the operand is optional.
    Absent,
}

impl<'a> ScalarOrTensor<'a> {
    /// The type that it has on its own: `f32` for a float literal and `i64` for an integer.
    #[doc(hidden)]
    #[inline]
    pub fn dtype(&self) -> Result<DType> {
        Ok(match self {
            Self::Tensor(tensor) => tensor.dtype(),
            Self::Scalar(Scalar::Float(_)) => DType::F32,
            Self::Scalar(Scalar::UInt(value)) if i64::try_from(*value).is_ok() => DType::I64,
            Self::Scalar(scalar) => scalar.dtype(),
            Self::Dim(_) => DType::I64,
            Self::Absent => bail!(InvalidArgument, "an operand is absent"),
        })
    }

    /// The type to which two operands are promoted.
    #[inline]
    pub(crate) fn meet(&self, other: &ScalarOrTensor) -> Result<DType> {
        let (a, b) = (self.dtype()?, other.dtype()?);
        let kind = |dtype: DType| u8::from(dtype.is_integer()) + 2 * u8::from(dtype.is_float());
        match (matches!(self, Self::Tensor(_)), matches!(other, ScalarOrTensor::Tensor(_))) {
            _ if a == b => Ok(a),
            (true, false) if kind(b) <= kind(a) => Ok(a),
            (false, true) if kind(a) <= kind(b) => Ok(b),
            _ => a.promote(b).ok_or_else(|| error!(DTypeMismatch, "no type holds both {a} and {b}")),
        }
    }

    /// The value cast to `dtype`.
    #[inline]
    pub(crate) fn to_tensor(&self, dtype: DType) -> Result<Cow<'_, Tensor>> {
        Ok(match self {
            Self::Tensor(tensor) if tensor.dtype() == dtype => Cow::Borrowed(tensor),
            Self::Tensor(tensor) => Cow::Owned(ops::cast(tensor, dtype)?),
            Self::Scalar(value) => Cow::Owned(Array::scalar(*value, dtype).into()),
            Self::Dim(dim) => {
                Cow::Owned(ops::cast(&ops::from_dims(std::slice::from_ref(dim), crate::shape![])?, dtype)?)
            }
            Self::Absent => bail!(InvalidArgument, "an operand is absent"),
        })
    }
}

impl<T: Literal> From<T> for ScalarOrTensor<'_> {
    #[inline]
    fn from(value: T) -> Self {
        value.into_scalar().map_or_else(Self::Dim, Self::Scalar)
    }
}

impl From<Tensor> for ScalarOrTensor<'_> {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(Cow::Owned(tensor))
    }
}

impl<'a> From<&'a Tensor> for ScalarOrTensor<'a> {
    #[inline]
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(Cow::Borrowed(tensor))
    }
}
