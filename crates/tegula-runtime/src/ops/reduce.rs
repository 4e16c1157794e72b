//! Reductions, scans and sorting. Sums and products of bools and of integers other than `u64` are `i64`.

use tegula_core::{DType, Dim, Result};
use tegula_graph::Op;

use super::axes::{Axes, position, positions};
use super::{Reduction, add, cast, div, exp, gather, isinf, log, mul, squeeze, sub, where_};
use crate::Tensor;
use crate::dispatch::apply;

fn operand(reduction: Reduction, x: &Tensor) -> Result<Tensor> {
    match reduction {
        Reduction::Sum | Reduction::Product if !x.dtype().is_float() && x.dtype() != DType::U64 => cast(x, DType::I64),
        Reduction::Mean if !x.dtype().is_float() => cast(x, DType::F32),
        _ => Ok(x.clone()),
    }
}

fn reduce(name: &str, reduction: Reduction, x: &Tensor, axes: Option<&[i64]>, keep_axes: bool) -> Result<Tensor> {
    let mut axes = positions(name, &x.shape(), axes)?;
    axes.sort_unstable();
    let removed: Vec<i64> = if keep_axes { vec![] } else { axes.iter().map(|&axis| axis as i64).collect() };
    let reduced = apply(Op::Reduce(reduction, axes), &[&operand(reduction, x)?])?;
    if keep_axes { Ok(reduced) } else { squeeze(&reduced, removed) }
}

macro_rules! reductions {
    ($($name:ident $reduction:ident $doc:literal,)*) => {$(
        #[doc = concat!($doc, " With `keep_axes`, the reduced axes stay with extent 1.")]
        pub fn $name(x: &Tensor, axes: impl Axes, keep_axes: bool) -> Result<Tensor> {
            reduce(stringify!($name), Reduction::$reduction, x, axes.list(), keep_axes)
        }
    )*};
}

reductions! {
    sum Sum "The sum.",
    prod Product "The product.",
    mean Mean "The mean, as a float.",
    amax Max "The greatest value, NaN if there is one, and the type's lowest if there are none.",
    amin Min "The least value, NaN if there is one, and the type's highest if there are none.",
}

/// Whether any element is non-zero.
pub fn any(x: &Tensor, axes: impl Axes, keep_axes: bool) -> Result<Tensor> {
    amax(&cast(x, DType::Bool)?, axes, keep_axes)
}

/// Whether every element is non-zero.
pub fn all(x: &Tensor, axes: impl Axes, keep_axes: bool) -> Result<Tensor> {
    amin(&cast(x, DType::Bool)?, axes, keep_axes)
}

/// The variance: the sum of squared deviations over their count less `correction`.
pub fn var(x: &Tensor, axes: impl Axes, correction: i64, keep_axes: bool) -> Result<Tensor> {
    let shape = x.shape();
    let count: Dim = positions("var", &shape, axes.list())?.iter().map(|&axis| &shape[axis]).product();
    let deviation = sub(x, mean(x, &axes, true)?)?;
    div(sum(&mul(&deviation, &deviation)?, axes, keep_axes)?, (count - correction).maximum(0))
}

/// `log(sum(exp(x)))`, without overflow.
pub fn logsumexp(x: &Tensor, axes: impl Axes, keep_axes: bool) -> Result<Tensor> {
    let peak = amax(x, &axes, true)?;
    let peak = where_(&isinf(&peak)?, 0, &peak)?;
    let logarithm = log(&sum(&exp(&sub(x, &peak)?)?, axes, keep_axes)?)?;
    add(&logarithm, peak.reshape(logarithm.shape())?)
}

fn arg_reduce(name: &str, x: &Tensor, axis: i64, keep_axis: bool, greatest: bool) -> Result<Tensor> {
    let found = apply(Op::ArgReduce { axis: position(name, x, axis)?, greatest }, &[x])?;
    if keep_axis { Ok(found) } else { squeeze(&found, axis) }
}

/// The position of the first greatest value, or of the first NaN.
pub fn argmax(x: &Tensor, axis: i64, keep_axis: bool) -> Result<Tensor> {
    arg_reduce("argmax", x, axis, keep_axis, true)
}

/// The position of the first least value, or of the first NaN.
pub fn argmin(x: &Tensor, axis: i64, keep_axis: bool) -> Result<Tensor> {
    arg_reduce("argmin", x, axis, keep_axis, false)
}

/// The running sum.
pub fn cumsum(x: &Tensor, axis: i64) -> Result<Tensor> {
    apply(Op::Scan(Reduction::Sum, position("cumsum", x, axis)?), &[&operand(Reduction::Sum, x)?])
}

/// The running product.
pub fn cumprod(x: &Tensor, axis: i64) -> Result<Tensor> {
    apply(Op::Scan(Reduction::Product, position("cumprod", x, axis)?), &[&operand(Reduction::Product, x)?])
}

/// The values in order, and the positions that they came from. The sort is stable, and NaN counts as greatest.
pub fn sort(x: &Tensor, axis: i64, descending: bool) -> Result<(Tensor, Tensor)> {
    topk(x, x.dim(axis).map_err(|error| error.context("sort"))?, axis, descending)
}

/// The first `count` values and positions of [`sort`].
pub fn topk(x: &Tensor, count: impl Into<Dim>, axis: i64, largest: bool) -> Result<(Tensor, Tensor)> {
    let op = Op::ArgSort { axis: position("topk", x, axis)?, descending: largest, count: count.into() };
    let positions = apply(op, &[x])?;
    Ok((gather(x, axis, &positions)?, positions))
}
