use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

use tegula_core::{Dim, Result};

use super::Tensor;
use crate::ops;

/// What [`Tensor::i`] takes: an integer, a range, a tensor of indices, or a tuple with one of those for each axis.
pub trait TensorIndex {
    /// Indexes from `axis` on, and moves it past the axes that are left in their place.
    #[doc(hidden)]
    fn apply(self, x: &Tensor, axis: &mut i64) -> Result<Tensor>;
}

impl Tensor {
    /// Indexes the leading axes: `x.i((.., -1, 2..5))`. Negative numbers count from the end, and ranges are clamped.
    /// Each tensor picks along its own axis, as in [`ops::index_select`]; [`ops::index`] pairs them up.
    pub fn i(&self, index: impl TensorIndex) -> Result<Tensor> {
        index.apply(self, &mut 0)
    }
}

macro_rules! positions {
    ($($position:ty),*) => {$(
        impl TensorIndex for $position {
            fn apply(self, x: &Tensor, axis: &mut i64) -> Result<Tensor> {
                ops::select(x, *axis, self)
            }
        }
    )*};
}
positions!(i32, i64, usize, Dim, &Dim);

impl<D: Into<Dim>> TensorIndex for Range<D> {
    fn apply(self, x: &Tensor, axis: &mut i64) -> Result<Tensor> {
        *axis += 1;
        ops::slice(x, *axis - 1, self.start, self.end, 1)
    }
}

impl<D: Into<Dim>> TensorIndex for RangeFrom<D> {
    fn apply(self, x: &Tensor, axis: &mut i64) -> Result<Tensor> {
        (self.start.into()..i64::MAX.into()).apply(x, axis)
    }
}

impl<D: Into<Dim>> TensorIndex for RangeTo<D> {
    fn apply(self, x: &Tensor, axis: &mut i64) -> Result<Tensor> {
        (Dim::ZERO..self.end.into()).apply(x, axis)
    }
}

impl TensorIndex for RangeFull {
    fn apply(self, x: &Tensor, axis: &mut i64) -> Result<Tensor> {
        (0..).apply(x, axis)
    }
}

impl TensorIndex for &Tensor {
    fn apply(self, x: &Tensor, axis: &mut i64) -> Result<Tensor> {
        let first = std::mem::replace(axis, *axis + self.rank() as i64);
        ops::index_select(x, first, self)
    }
}

macro_rules! tuples {
    ($(($($Index:ident $field:tt),*))*) => {$(
        impl<$($Index: TensorIndex),*> TensorIndex for ($($Index,)*) {
            fn apply(self, x: &Tensor, axis: &mut i64) -> Result<Tensor> {
                $(let x = &self.$field.apply(x, axis)?;)*
                Ok(x.clone())
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
