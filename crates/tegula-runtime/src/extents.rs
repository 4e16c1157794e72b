//! Shapes as callers write them.

use tegula_core::{Dim, Error, Result, Scalar, Shape, error};

use crate::{ScalarOrTensor, Tensor};

/// Makes a shape from extents of mixed kinds: integers, [`Dim`](tegula_core::Dim)s and 0-D integer tensors, and in a
/// [`TensorSpec`](crate::TensorSpec) names. `shape![]` has rank 0.
#[macro_export]
macro_rules! shape {
    ($($extent:expr),* $(,)?) => { $crate::Extents::default()$(.and($extent))* };
}

/// A shape given to an op: an array, a slice or a `Vec` of extents, a [`Shape`], or what [`shape!`] makes.
#[derive(Clone, Debug, Default)]
pub struct Extents {
    shape: Shape,
    name: Option<Dim>,
    pub(crate) has_tensor: bool,
    /// Reported by the op that is given this shape.
    error: Option<Error>,
}

/// What can be one extent of [`Extents`]. Floats, bools and `None` are accepted here, and refused by the op.
pub trait Extent {
    #[doc(hidden)]
    fn append_to(self, extents: &mut Extents);
}

impl Extents {
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn and(mut self, extent: impl Extent) -> Extents {
        extent.append_to(&mut self);
        self
    }

    /// The shape for the op called `op`.
    #[inline]
    pub(crate) fn resolve(self, op: &str) -> Result<Shape> {
        match self.name {
            Some(name) => {
                Err(error!(InvalidArgument, "{op}: the extent \"{name}\" is a name, which only a TensorSpec takes"))
            }
            None => self.with_names().map_err(|error| error.context(op)),
        }
    }

    #[inline]
    pub(crate) fn with_names(self) -> Result<Shape> {
        self.error.map_or(Ok(self.shape), Err)
    }

    #[cold]
    fn refuse(&mut self, what: impl std::fmt::Display) {
        let axis = self.shape.len();
        self.error.get_or_insert_with(|| error!(ExtentNotScalarInteger, "extent {axis} is {what}, not an integer"));
    }
}

macro_rules! extents {
    ($($kind:ty),* => |$extent:ident, $extents:ident| $append:expr) => {$(
        impl Extent for $kind {
            #[inline]
            fn append_to(self, $extents: &mut Extents) {
                let $extent = self;
                $append;
            }
        }
    )*};
}

extents!(i32, i64, u32, u64, usize, Dim, &Dim => |extent, extents| extents.shape.push(extent));
extents!(i8, u8, i16, u16 => |extent, extents| extents.shape.push(i64::from(extent)));
extents!(bool, f32, f64 => |extent, extents| extents.refuse(Scalar::from(extent)));
extents!(Tensor => |extent, extents| (&extent).append_to(extents));
extents!(&str => |name, extents| {
    extents.name.get_or_insert_with(|| name.into());
    extents.shape.push(name)
});
extents!(&Tensor => |extent, extents| match extent.rank() == 0 && extent.dtype().is_integer() {
    true => match extent.to_dims() {
        Ok(dims) => {
            extents.has_tensor = true;
            extents.shape.push(&dims[0]);
        }
        Err(error) => _ = extents.error.get_or_insert(error),
    },
    false => extents.refuse(format_args!("a tensor of type {}", extent.tensor_type())),
});
extents!(ScalarOrTensor<'_> => |extent, extents| match extent {
    ScalarOrTensor::Scalar(Scalar::Int(value)) => value.append_to(extents),
    ScalarOrTensor::Scalar(Scalar::UInt(value)) => value.append_to(extents),
    ScalarOrTensor::Scalar(other) => extents.refuse(other),
    ScalarOrTensor::Dim(dim) => dim.append_to(extents),
    ScalarOrTensor::Tensor(tensor) => (&*tensor).append_to(extents),
    ScalarOrTensor::Absent => extents.refuse("absent"),
});

impl<E: Extent> Extent for Option<E> {
    fn append_to(self, extents: &mut Extents) {
        match self {
            Some(extent) => extent.append_to(extents),
            None => extents.refuse("absent"),
        }
    }
}

impl<E: Extent> FromIterator<E> for Extents {
    #[inline]
    fn from_iter<I: IntoIterator<Item = E>>(each: I) -> Self {
        let mut extents = Extents::default();
        each.into_iter().for_each(|extent| extent.append_to(&mut extents));
        extents
    }
}

impl<E: Extent, const N: usize> From<[E; N]> for Extents {
    #[inline]
    fn from(each: [E; N]) -> Self {
        each.into_iter().collect()
    }
}

impl<E: Extent> From<Vec<E>> for Extents {
    fn from(each: Vec<E>) -> Self {
        each.into_iter().collect()
    }
}

impl<E: Extent + Clone> From<&[E]> for Extents {
    fn from(each: &[E]) -> Self {
        each.iter().cloned().collect()
    }
}

impl<E: Extent + Clone> From<&Vec<E>> for Extents {
    fn from(each: &Vec<E>) -> Self {
        each[..].into()
    }
}

impl From<Shape> for Extents {
    #[inline]
    fn from(shape: Shape) -> Self {
        Extents { shape, name: None, has_tensor: false, error: None }
    }
}

impl From<&Shape> for Extents {
    fn from(shape: &Shape) -> Self {
        shape.clone().into()
    }
}
