use std::ops::RangeFull;

use tegula_core::{Result, Shape, Sizes, ensure};

use crate::{Tensor, shape};

/// A choice of axes: one, a list, or `..` for all. An empty list chooses none.
pub trait Axes {
    #[doc(hidden)]
    fn list(&self) -> Option<&[i64]>;
}

impl Axes for i64 {
    fn list(&self) -> Option<&[i64]> {
        Some(std::slice::from_ref(self))
    }
}

impl Axes for RangeFull {
    fn list(&self) -> Option<&[i64]> {
        None
    }
}

impl Axes for [i64] {
    fn list(&self) -> Option<&[i64]> {
        Some(self)
    }
}

impl<const N: usize> Axes for [i64; N] {
    fn list(&self) -> Option<&[i64]> {
        Some(self)
    }
}

impl Axes for Vec<i64> {
    fn list(&self) -> Option<&[i64]> {
        Some(self)
    }
}

impl<A: Axes + ?Sized> Axes for &A {
    fn list(&self) -> Option<&[i64]> {
        (**self).list()
    }
}

/// The position of one axis of `x`, for the op called `op`.
#[inline]
pub fn position(op: &str, x: &Tensor, axis: i64) -> Result<usize> {
    x.shape().axis(axis).map_err(|error| error.context(op))
}

/// As in PyTorch, 0 and -1 name the only element of a tensor of rank 0.
#[inline]
pub fn names_a_scalar(rank: usize, axis: i64) -> bool {
    rank == 0 && (-1..=0).contains(&axis)
}

/// Calls `apply` with `x` and the position of the axis. A tensor of rank 0 goes through it as a row of one element.
#[inline]
pub fn along(op: &str, x: &Tensor, axis: i64, apply: impl FnOnce(&Tensor, usize) -> Result<Tensor>) -> Result<Tensor> {
    if names_a_scalar(x.rank(), axis) {
        return apply(&x.unsqueeze(0)?, 0)?.reshape(shape![]);
    }
    apply(x, position(op, x, axis)?)
}

/// The positions of distinct axes, in the order given.
pub fn positions(op: &str, shape: &Shape, axes: Option<&[i64]>) -> Result<Sizes> {
    let Some(axes) = axes else { return Ok((0..shape.len()).collect()) };
    let mut positions = Sizes::new();
    for &axis in axes.iter().filter(|&&axis| !names_a_scalar(shape.len(), axis)) {
        let position = shape.axis(axis).map_err(|error| error.context(op))?;
        ensure!(!positions.contains(&position), InvalidArgument, "{op}: {axes:?} names axis {position} twice");
        positions.push(position);
    }
    Ok(positions)
}
