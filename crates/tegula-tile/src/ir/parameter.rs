//! A kernel's signature, and how tensors bind to it.

use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use tegula_core::{DType, Dim, Layout, Result, TensorType, bail, ensure};

use crate::types::value::{Value, fields};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    pub name: Arc<str>,
    pub element: ElementLayout,
    /// The number of axes of an array, not counting those of its elements' components.
    pub rank: usize,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Value,
    Read,
    /// Reading and writing.
    Write,
}

/// A [`Value`] type as it lies in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ElementLayout {
    pub(crate) id: TypeId,
    pub size: usize,
    pub align: usize,
    /// The byte offset and type of each scalar, in order of declaration.
    pub fields: Vec<(usize, DType)>,
    /// A tensor of such elements has this type...
    pub dtype: DType,
    /// ...and ends in these axes.
    pub axes: Vec<usize>,
}

impl ElementLayout {
    pub fn scalar(dtype: DType) -> Self {
        tegula_core::with_element!(dtype, T => Self::of::<T>())
    }

    /// A type that Rust does not know. `axes` are those of its components, if it is a vector or a matrix.
    pub fn new(size: usize, align: usize, fields: Vec<(usize, DType)>, axes: Vec<usize>) -> Result<Self> {
        let fits = |&(offset, dtype): &(usize, DType)| {
            (offset | align).is_multiple_of(dtype.size()) && offset.saturating_add(dtype.size()) <= size
        };
        let is_whole = align.is_power_of_two() && size > 0 && size.is_multiple_of(align) && fields.iter().all(fits);
        let is_counted = axes.iter().try_fold(1_usize, |count, &axis| count.checked_mul(axis)) == Some(fields.len());
        ensure!(is_whole && is_counted, InvalidArgument, "the fields {fields:?} do not make a type of {size} bytes");
        Ok(Self::with_id(TypeId::of::<Self>(), size, align, fields, axes))
    }

    pub(crate) fn of<T: Value>() -> Self {
        Self::with_id(TypeId::of::<T>(), size_of::<T>(), align_of::<T>(), fields::<T>(), T::component_axes())
    }

    fn with_id(id: TypeId, size: usize, align: usize, fields: Vec<(usize, DType)>, axes: Vec<usize>) -> Self {
        // Scalars of one type can still have gaps, around a field that is empty but aligned.
        let is_made_of =
            |dtype: DType| fields.iter().all(|field| field.1 == dtype) && fields.len() * dtype.size() == size;
        let (dtype, axes) = match fields.first() {
            Some(&(_, dtype)) if is_made_of(dtype) => (dtype, axes),
            _ => (DType::U8, vec![size]),
        };
        Self { id, size, align, fields, dtype, axes }
    }
}

impl Parameter {
    /// Checks a tensor's type against this array parameter. Symbolic sizes pass if they may fit.
    pub fn check(&self, tensor: &TensorType) -> Result<()> {
        let ElementLayout { dtype, axes, .. } = &self.element;
        let fits = |(extent, &wanted): (&Dim, &usize)| extent.may_equal(&Dim::from(wanted));
        ensure!(tensor.dtype == *dtype, DTypeMismatch, "`{}` takes {}, not {tensor}", self.name, self.tensor_form());
        if tensor.rank() != self.rank + axes.len() || !tensor.shape[self.rank..].iter().zip(axes).all(fits) {
            bail!(ShapeMismatch, "`{}` takes {}, not {tensor}", self.name, self.tensor_form());
        }
        Ok(())
    }

    /// Whether each element of a tensor that passed [`check`](Self::check) is aligned and in one piece.
    /// If not, the kernel needs a contiguous copy.
    pub fn can_address(&self, storage: &[u8], layout: &Layout) -> bool {
        let aligned = |scalars: usize| (scalars * self.element.dtype.size()).is_multiple_of(self.element.align);
        layout.numel() == 0
            || storage.as_ptr().addr().is_multiple_of(self.element.align)
                && aligned(layout.offset)
                && layout.axes().take(self.rank).all(|(size, stride)| size == 1 || aligned(stride))
                && layout.sub_axes(self.rank..layout.rank()).is_contiguous()
    }

    /// Such as `f32[_, 3]`.
    fn tensor_form(&self) -> String {
        let free = std::iter::repeat_n("_".to_owned(), self.rank);
        let axes: Vec<_> = free.chain(self.element.axes.iter().map(usize::to_string)).collect();
        format!("{}[{}]", self.element.dtype, axes.join(", "))
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<_> = self.element.fields.iter().map(|(_, dtype)| dtype.to_string()).collect();
        match self.access {
            Access::Value => write!(f, "{}: ({})", self.name, fields.join(", ")),
            Access::Read => write!(f, "{}: &{}", self.name, self.tensor_form()),
            Access::Write => write!(f, "{}: &mut {}", self.name, self.tensor_form()),
        }
    }
}
