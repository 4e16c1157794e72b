use std::fmt;

use crate::{DType, Dim, Element, with_element};

/// A bool, an integer or a float. They are kept apart so that a large integer reaches a tensor exactly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    UInt(u64),
    Float(f64),
}

impl Scalar {
    /// The value as a `T`, by the rules of [`Element::from_scalar`].
    #[inline]
    pub fn to<T: Element>(self) -> T {
        T::from_scalar(self)
    }

    /// The value that a tensor of type `dtype` would hold for this one.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Scalar {
        with_element!(dtype, T => self.to::<T>().to_scalar())
    }

    /// The value as a size or a position. A `u64` that is too large saturates rather than turn negative.
    #[doc(hidden)]
    pub fn to_extent(self) -> i64 {
        match self {
            Scalar::UInt(value) => value.try_into().unwrap_or(i64::MAX),
            other => other.to(),
        }
    }

    /// The narrowest type that holds every value of this kind.
    pub fn dtype(self) -> DType {
        match self {
            Scalar::Bool(_) => DType::Bool,
            Scalar::Int(_) => DType::I64,
            Scalar::UInt(_) => DType::U64,
            Scalar::Float(_) => DType::F64,
        }
    }
}

impl<T: Element> From<T> for Scalar {
    #[inline]
    fn from(value: T) -> Self {
        value.to_scalar()
    }
}

/// A number that is not a tensor: a Rust number or bool, a [`Scalar`], or a [`Dim`].
pub trait Literal {
    /// The number, or else the expression that stands for it.
    #[doc(hidden)]
    fn into_scalar(self) -> Result<Scalar, Dim>;
}

impl<T: Into<Scalar>> Literal for T {
    #[inline]
    fn into_scalar(self) -> Result<Scalar, Dim> {
        Ok(self.into())
    }
}

impl Literal for Dim {
    fn into_scalar(self) -> Result<Scalar, Dim> {
        self.as_i64().map(Scalar::Int).ok_or(self)
    }
}

impl Literal for &Dim {
    fn into_scalar(self) -> Result<Scalar, Dim> {
        self.clone().into_scalar()
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Bool(value) => value.fmt(f),
            Scalar::Int(value) => value.fmt(f),
            Scalar::UInt(value) => value.fmt(f),
            Scalar::Float(value) => fmt::Debug::fmt(value, f),
        }
    }
}
