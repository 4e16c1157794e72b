//! Ops that rearrange, cut, join and pad. Those that can are views, and copy nothing.

use tegula_core::{Dim, Result, Shape, Sizes, ensure};
use tegula_graph::Op;
use tegula_graph::op::Padding;

use super::axes::{Axes, along, names_a_scalar, position, positions};
use super::{abs, add, cast, clamp, index_select, iota, mul, remainder, sub};
use crate::dispatch::apply;
use crate::tensor::Repr;
use crate::{Extents, ScalarOrTensor, Tensor};

/// The same elements in the same row-major order. One extent may be -1, for whatever is left.
pub fn reshape(x: &Tensor, shape: impl Into<Extents>) -> Result<Tensor> {
    apply(Op::Reshape(shape.into().resolve("reshape")?), &[x])
}

/// Repeats axes of extent 1, and adds leading axes, to reach the shape. A literal -1 keeps an axis as it is.
pub fn broadcast_to(x: &Tensor, shape: impl Into<Extents>) -> Result<Tensor> {
    let mut shape = shape.into().resolve("broadcast_to")?;
    for (wanted, own) in shape.iter_mut().rev().zip(x.shape().iter().rev()).filter(|(wanted, _)| **wanted == -1) {
        *wanted = own.clone();
    }
    apply(Op::Broadcast(shape), &[x])
}

/// The same values, row-major in memory. No op needs this for its result.
pub fn contiguous(x: &Tensor) -> Result<Tensor> {
    apply(Op::Contiguous, &[x])
}

/// Axis `i` of the result is axis `order[i]` of `x`.
pub fn permute(x: &Tensor, order: impl Axes) -> Result<Tensor> {
    apply(Op::Permute(positions("permute", &x.shape(), order.list())?), &[x])
}

/// Swaps two axes.
pub fn transpose(x: &Tensor, first: i64, second: i64) -> Result<Tensor> {
    if names_a_scalar(x.rank(), first) && names_a_scalar(x.rank(), second) {
        return Ok(x.clone());
    }
    let mut order: Sizes = (0..x.rank()).collect();
    order.swap(position("transpose", x, first)?, position("transpose", x, second)?);
    apply(Op::Permute(order), &[x])
}

/// Merges the axes from `first` to `last` into one.
pub fn flatten(x: &Tensor, first: i64, last: i64) -> Result<Tensor> {
    if x.rank() == 0 {
        return flatten(&unsqueeze(x, 0)?, first, last);
    }
    let (shape, start, end) = (x.shape(), position("flatten", x, first)?, position("flatten", x, last)? + 1);
    ensure!(start < end, InvalidArgument, "flatten: axis {first} of {shape} comes after axis {last}");
    reshape(x, shape.splice(start..end, &[shape[start..end].iter().product()]))
}

/// Removes axes, each of extent 1. `..` removes all such axes, and so needs to know which they are.
pub fn squeeze(x: &Tensor, axes: impl Axes) -> Result<Tensor> {
    let shape = x.shape();
    let mut removed = positions("squeeze", &shape, axes.list())?;
    if axes.list().is_none() {
        let unsure = shape.iter().any(|extent| extent.as_i64().is_none() && extent.may_equal(&Dim::ONE));
        ensure!(!unsure, NotConcrete, "squeeze: which axes of {shape} have extent 1 is not known until run time");
        removed.retain(|axis| shape[*axis] == 1);
    }
    for &axis in &removed {
        ensure!(
            shape[axis].may_equal(&Dim::ONE),
            ShapeMismatch,
            "squeeze: axis {axis} of {shape} does not have extent 1"
        );
    }
    without_axes(x, &removed)
}

/// Removes distinct axes that have extent 1.
pub(super) fn without_axes(x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    if let Repr::Ready(array) = &x.0 {
        return Ok(array.view(array.layout().squeeze(axes)).into());
    }
    let shape = x.shape();
    reshape(x, (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| &shape[axis]).collect::<Shape>())
}

/// Adds an axis of extent 1, which becomes `axis` of the result.
pub fn unsqueeze(x: &Tensor, axis: i64) -> Result<Tensor> {
    let shape = x.shape();
    let rank = shape.len() as i64;
    ensure!(
        (-rank - 1..=rank).contains(&axis),
        AxisOutOfRange,
        "unsqueeze: the shape {shape} cannot gain an axis {axis}"
    );
    let axis = axis.rem_euclid(rank + 1) as usize;
    reshape(x, shape.splice(axis..axis, &[Dim::ONE]))
}

/// `x` with so many more axes of extent 1 at the end, over which it then broadcasts.
pub(crate) fn with_trailing_axes(x: &Tensor, count: usize) -> Result<Tensor> {
    reshape(x, x.shape().iter().cloned().chain(vec![Dim::ONE; count]).collect::<Shape>())
}

/// `x`, which must have the given shape, and is called `name` if it has not. What a trace cannot prove is checked on
/// each run.
#[doc(hidden)]
pub fn shaped(name: &str, x: &Tensor, shape: impl Into<Shape>) -> Result<Tensor> {
    let (given, wanted) = (x.shape(), shape.into());
    let fits = given.len() == wanted.len() && given.iter().zip(wanted.iter()).all(|(a, b)| a.may_equal(b));
    ensure!(fits, ShapeMismatch, "{name} must have the shape {wanted}, not {given}");
    // Two shapes that broadcast to each other are equal.
    if given == wanted { Ok(x.clone()) } else { x.broadcast_to(&wanted)?.broadcast_to(given)?.broadcast_to(wanted) }
}

/// A position that may count from the end, as one that does not.
pub(super) fn from_start(position: &Dim, extent: &Dim) -> Dim {
    position + position.less_than(&Dim::ZERO) * extent
}

/// `len` positions of an axis, from `start` on. They must all exist.
pub fn narrow(x: &Tensor, axis: i64, start: impl Into<Dim>, len: impl Into<Dim>) -> Result<Tensor> {
    let axis = position("narrow", x, axis)?;
    apply(Op::Slice { axis, start: from_start(&start.into(), &x.shape()[axis]), len: len.into(), step: 1 }, &[x])
}

/// Python's `x[start:end:step]` along one axis: the bounds are clamped, and the step may be negative.
pub fn slice(x: &Tensor, axis: i64, start: impl Into<Dim>, end: impl Into<Dim>, step: i64) -> Result<Tensor> {
    ensure!(step != 0, InvalidArgument, "slice: the step is 0");
    let position = position("slice", x, axis)?;
    let extent = x.shape()[position].clone();
    let lowest = if step > 0 { 0 } else { -1 };
    let [start, end] =
        [start.into(), end.into()].map(|at| from_start(&at, &extent).maximum(lowest).minimum(&extent + lowest));
    // Any longer step takes one position too, but would overflow in a traced length.
    let stride = step.saturating_abs().min(1 << 62);
    let len = ((end - &start) * step.signum()).maximum(0).div_ceil(stride);
    if step < 0 {
        return index_select(x, axis, &add(mul(iota(len)?, step)?, start)?);
    }
    apply(Op::Slice { axis: position, start, len, step: stride as usize }, &[x])
}

/// One position of an axis, which is removed.
pub fn select(x: &Tensor, axis: i64, index: impl Into<Dim>) -> Result<Tensor> {
    squeeze(&narrow(x, axis, index, 1)?, axis)
}

/// Cuts an axis into parts of the given lengths, which must add up to its extent.
pub fn split(x: &Tensor, axis: i64, lengths: impl Into<Extents>) -> Result<Vec<Tensor>> {
    let (lengths, position) = (lengths.into().resolve("split")?, position("split", x, axis)?);
    let (extent, total) = (x.shape()[position].clone(), lengths.iter().sum::<Dim>());
    ensure!(extent.may_equal(&total), ShapeMismatch, "split: the lengths {lengths} do not add up to {extent}");
    // What cannot be proved is checked by the reshape when it runs.
    let x = if extent == total { x.clone() } else { reshape(x, x.shape().with(position, total))? };
    let mut start = Dim::ZERO;
    let part = |len: &Dim| {
        let next = &start + len;
        let start = std::mem::replace(&mut start, next);
        apply(Op::Slice { axis: position, start, len: len.clone(), step: 1 }, &[&x])
    };
    lengths.iter().map(part).collect()
}

/// Cuts an axis into exactly `parts` parts of one length, but for shorter ones at the end.
pub fn chunk(x: &Tensor, axis: i64, parts: usize) -> Result<Vec<Tensor>> {
    ensure!(parts > 0, InvalidArgument, "chunk: there must be at least one part");
    let len = x.shape()[position("chunk", x, axis)?].div_ceil(parts);
    (0..parts).map(|part| slice(x, axis, &len * part, &len * (part + 1), 1)).collect()
}

/// Reverses the order along each of the axes.
pub fn flip(x: &Tensor, axes: impl Axes) -> Result<Tensor> {
    let reverse = |x: Tensor, axis: usize| {
        let extent = x.shape()[axis].clone();
        index_select(&x, axis as i64, &sub(&extent - 1, iota(extent)?)?)
    };
    positions("flip", &x.shape(), axes.list())?.into_iter().try_fold(x.clone(), reverse)
}

/// Moves the positions of an axis on by `shift`, those at the end coming round to the start.
pub fn roll(x: &Tensor, axis: i64, shift: impl Into<Dim>) -> Result<Tensor> {
    along("roll", x, axis, |x, axis| {
        let extent = x.shape()[axis].clone();
        index_select(x, axis as i64, &remainder(sub(iota(&extent)?, shift.into())?, extent)?)
    })
}

/// Repeats the whole tensor, so many times along each axis.
pub fn tile(x: &Tensor, repeats: impl Into<Extents>) -> Result<Tensor> {
    let repeats = repeats.into().resolve("tile")?;
    ensure!(
        repeats.len() == x.rank(),
        ShapeMismatch,
        "tile: {repeats} is not one count for each axis of {}",
        x.shape()
    );
    let negative = repeats.iter().any(|count| *count.bounds().end() < 0);
    ensure!(!negative, NegativeExtent, "tile: {repeats} has a negative count");
    (0..).zip(repeats.iter()).filter(|(_, count)| **count != 1).try_fold(x.clone(), |x, (axis, count)| {
        let spread = unsqueeze(&x, axis)?;
        flatten(&broadcast_to(&spread, spread.shape().with(axis as usize, count))?, axis, axis + 1)
    })
}

/// Repeats each position of an axis `count` times, with the copies side by side.
pub fn repeat_interleave(x: &Tensor, axis: i64, count: impl Into<Dim>) -> Result<Tensor> {
    let (axis, count) = (position("repeat_interleave", x, axis)? as i64, count.into());
    ensure!(*count.bounds().end() >= 0, NegativeExtent, "repeat_interleave: the count {count} is negative");
    let spread = unsqueeze(x, axis + 1)?;
    flatten(&broadcast_to(&spread, spread.shape().with(axis as usize + 1, count))?, axis, axis + 1)
}

/// Joins tensors along an axis that they have.
pub fn cat(tensors: &[impl std::borrow::Borrow<Tensor>], axis: i64) -> Result<Tensor> {
    ensure!(!tensors.is_empty(), InvalidArgument, "cat: there are no tensors");
    let first = tensors[0].borrow();
    let dtype = tensors.iter().fold(first.dtype(), |dtype, x| dtype.promote(x.borrow().dtype()).unwrap_or(dtype));
    let promoted = |x: &Tensor| if dtype.promote(x.dtype()).is_some() { cast(x, dtype) } else { Ok(x.clone()) };
    let tensors = tensors.iter().map(|x| promoted(x.borrow())).collect::<Result<Vec<_>>>()?;
    apply(Op::Concat(position("cat", first, axis)?), &tensors.iter().collect::<Vec<_>>())
}

/// Joins tensors of one shape along a new axis.
pub fn stack(tensors: &[impl std::borrow::Borrow<Tensor>], axis: i64) -> Result<Tensor> {
    cat(&tensors.iter().map(|x| unsqueeze(x.borrow(), axis)).collect::<Result<Vec<_>>>()?, axis)
}

/// What [`pad`] puts in the new positions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PadMode<'a> {
    /// One value.
    Constant(ScalarOrTensor<'a>),
    /// The mirror image about the outermost element.
    Reflect,
    /// The outermost element.
    Replicate,
    /// The elements from the other end.
    Circular,
}

/// Adds positions before and after each of the last axes, one count for each. A negative count removes positions.
pub fn pad(x: &Tensor, before: impl Into<Extents>, after: impl Into<Extents>, mode: PadMode) -> Result<Tensor> {
    let (before, after, shape) = (before.into().resolve("pad")?, after.into().resolve("pad")?, x.shape());
    let fits = before.len() == after.len() && before.len() <= shape.len();
    ensure!(fits, InvalidArgument, "pad: {before} and {after} are not counts for the last axes of {shape}");
    let untouched = vec![Dim::ZERO; shape.len() - before.len()];
    let (before, after) = (before.splice(0..0, &untouched), after.splice(0..0, &untouched));
    if let PadMode::Constant(value) = mode {
        let value = reshape(&*value.to_tensor(x.dtype())?, Shape::default())?;
        return apply(Op::Pad(Box::new(Padding { before, after })), &[x, &value]);
    }
    (0..shape.len()).filter(|&axis| before[axis] != 0 || after[axis] != 0).try_fold(x.clone(), |x, axis| {
        let extent = &shape[axis];
        let (at, last) = (sub(iota(extent + &before[axis] + &after[axis])?, &before[axis])?, extent - 1);
        let source = match mode {
            PadMode::Reflect => sub(&last, abs(&sub(remainder(at, &last * 2)?, &last)?)?)?,
            PadMode::Circular => remainder(at, extent)?,
            _ => clamp(&at, 0, last)?,
        };
        index_select(&x, axis as i64, &source)
    })
}
