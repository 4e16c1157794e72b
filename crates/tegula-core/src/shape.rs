use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use crate::layout::per_axis;
use crate::{Bindings, DType, Dim, Error, Result, Sizes, ensure, error};

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 32;

/// The dimensions of a tensor, each a number or, while tracing, an expression. It derefs to `[Dim]`.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[Dim; 4]>);

impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        self[..].into()
    }
}

impl Shape {
    /// The number of elements.
    pub fn numel(&self) -> Dim {
        self.iter().product()
    }

    /// The dimensions as plain integers. Fails if one is symbolic or negative.
    #[inline]
    #[doc(hidden)]
    pub fn sizes(&self) -> Result<Sizes> {
        let (extents, size) = (&self[..], |dim: &Dim| usize::try_from(dim.as_i64()?).ok());
        match extents.iter().find(|dim| size(dim).is_none()) {
            Some(dim) => Err(self.not_a_size(dim)),
            None => Ok(per_axis(extents.len(), |axis| size(&extents[axis]).unwrap_or_default())),
        }
    }

    #[cold]
    fn not_a_size(&self, extent: &Dim) -> Error {
        match extent.as_i64() {
            Some(_) => error!(NegativeExtent, "the shape {self} has a negative extent"),
            None if *extent == Dim::UNDEFINED => error!(SizeOverflow, "an extent of {self} overflows 64 bits"),
            None => error!(NotConcrete, "the shape {self} is not known until run time"),
        }
    }

    /// Whether every dimension is a known number.
    #[inline]
    pub fn is_concrete(&self) -> bool {
        self.iter().all(|dim| dim.as_i64().is_some())
    }

    /// The shape with numbers in place of expressions.
    #[doc(hidden)]
    pub fn bind(&self, bindings: &Bindings) -> Result<Shape> {
        self.iter().map(|dim| dim.evaluate(bindings).map(Dim::from)).collect()
    }

    /// The shape that both broadcast to, by NumPy's rules. Symbolic sizes that might conflict are checked at run time.
    #[inline]
    #[doc(hidden)]
    pub fn broadcast(&self, other: &Shape) -> Result<Shape> {
        if self == other || other.is_empty() {
            return Ok(self.clone());
        }
        let (mut result, shorter) =
            if self.len() >= other.len() { (self.clone(), other) } else { (other.clone(), self) };
        for (dim, peer) in result.iter_mut().rev().zip(shorter.iter().rev()) {
            *dim = dim.broadcast(peer).ok_or_else(|| error!(ShapeMismatch, "{self} and {other} do not broadcast"))?;
        }
        Ok(result)
    }

    /// Whether this shape can broadcast to `target`, for some values of the symbols.
    #[inline]
    #[doc(hidden)]
    pub fn may_broadcast_to(&self, target: &Shape) -> bool {
        let mut pairs = self.iter().rev().zip(target.iter().rev());
        self.len() <= target.len() && pairs.all(|(dim, wanted)| dim.may_equal(wanted) || dim.may_equal(&Dim::ONE))
    }

    /// Appends a dimension.
    #[inline]
    pub fn push(&mut self, extent: impl Into<Dim>) {
        self.0.push(extent.into());
    }

    /// The shape with one dimension replaced.
    #[must_use]
    pub fn with(&self, axis: usize, extent: impl Into<Dim>) -> Shape {
        let mut shape = self.clone();
        shape[axis] = extent.into();
        shape
    }

    /// The shape with a run of axes replaced by any number of others.
    #[must_use]
    #[doc(hidden)]
    pub fn splice(&self, axes: std::ops::Range<usize>, extents: &[Dim]) -> Shape {
        self[..axes.start].iter().chain(extents).chain(&self[axes.end..]).collect()
    }

    /// The position of `axis`, where a negative one counts from the end.
    #[inline]
    #[doc(hidden)]
    pub fn axis(&self, axis: i64) -> Result<usize> {
        let rank = self.len() as i64;
        ensure!((-rank..rank).contains(&axis), AxisOutOfRange, "the shape {self} has no axis {axis}");
        Ok(if axis < 0 { axis + rank } else { axis } as usize)
    }
}

impl Deref for Shape {
    type Target = [Dim];

    #[inline]
    fn deref(&self) -> &[Dim] {
        &self.0
    }
}

impl DerefMut for Shape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Dim] {
        &mut self.0
    }
}

impl<D: Into<Dim>> FromIterator<D> for Shape {
    #[inline]
    fn from_iter<I: IntoIterator<Item = D>>(extents: I) -> Self {
        let mut shape = Shape::default();
        extents.into_iter().for_each(|extent| shape.push(extent));
        shape
    }
}

impl<D: Into<Dim>, const N: usize> From<[D; N]> for Shape {
    #[inline]
    fn from(extents: [D; N]) -> Self {
        extents.into_iter().collect()
    }
}

impl<D: Into<Dim> + Clone> From<&[D]> for Shape {
    #[inline]
    fn from(extents: &[D]) -> Self {
        Self(per_axis(extents.len(), |axis| extents[axis].clone().into()))
    }
}

impl<D: Into<Dim>> From<Vec<D>> for Shape {
    fn from(extents: Vec<D>) -> Self {
        extents.into_iter().collect()
    }
}

impl From<&Shape> for Shape {
    #[inline]
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &self[..])
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An element type and a shape: all that a shape rule knows of a tensor. Shown as `f32[batch, 384]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The type of the elements.
    pub dtype: DType,
    /// The dimensions.
    pub shape: Shape,
}

impl TensorType {
    /// Makes a tensor type.
    #[inline]
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}
