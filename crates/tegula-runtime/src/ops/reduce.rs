//! Reductions, scans and sorting. Sums and products of bools and of integers other than `u64` are `i64`.

use std::borrow::Cow;

use tegula_core::{DType, Dim, Result, Sizes, ensure};
use tegula_graph::Op;

use super::axes::{Axes, along, names_a_scalar, positions};
use super::elementwise::widened;
use super::shaping::without_axes;
use super::{Reduction, abs, add, cast, div, exp, gather, isinf, log, pow, sqrt, square, squeeze, sub, where_};
use crate::Tensor;
use crate::dispatch::apply;

fn operand(reduction: Reduction, x: &Tensor) -> Result<Cow<'_, Tensor>> {
    let wider = match reduction {
        Reduction::Sum | Reduction::Product if !x.dtype().is_float() && x.dtype() != DType::U64 => DType::I64,
        Reduction::Mean if !x.dtype().is_float() => DType::F32,
        _ => return Ok(Cow::Borrowed(x)),
    };
    cast(x, wider).map(Cow::Owned)
}

fn reduce(name: &str, reduction: Reduction, x: &Tensor, axes: Option<&[i64]>, keep_axes: bool) -> Result<Tensor> {
    let mut axes = positions(name, &x.shape(), axes)?;
    axes.sort_unstable();
    let reduced = apply(Op::Reduce(reduction, Sizes::from_slice(&axes)), &[&*operand(reduction, x)?])?;
    if keep_axes { Ok(reduced) } else { without_axes(&reduced, &axes) }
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
    widened(x, |x| {
        let deviation = sub(x, mean(x, &axes, true)?)?;
        div(sum(&square(&deviation)?, axes, keep_axes)?, (count - correction).maximum(0))
    })
}

/// The standard deviation: the root of [`var`].
pub fn std(x: &Tensor, axes: impl Axes, correction: i64, keep_axes: bool) -> Result<Tensor> {
    widened(x, |x| sqrt(&var(x, axes, correction, keep_axes)?))
}

/// `sum(|x|^order)^(1 / order)`, for a positive order. An infinite one gives the greatest magnitude.
pub fn vector_norm(x: &Tensor, order: f64, axes: impl Axes, keep_axes: bool) -> Result<Tensor> {
    ensure!(order > 0.0, InvalidArgument, "vector_norm: the order {order} is not positive");
    widened(x, |x| match order {
        1.0 => sum(&abs(x)?, axes, keep_axes),
        2.0 => sqrt(&sum(&square(x)?, axes, keep_axes)?),
        f64::INFINITY => amax(&abs(x)?, axes, keep_axes)?.relu(),
        _ => pow(sum(&pow(abs(x)?, order)?, axes, keep_axes)?, order.recip()),
    })
}

/// `log(sum(exp(x)))`, without overflow.
pub fn logsumexp(x: &Tensor, axes: impl Axes, keep_axes: bool) -> Result<Tensor> {
    widened(x, |x| {
        let peak = amax(x, &axes, true)?;
        let peak = where_(&isinf(&peak)?, 0, &peak)?;
        let logarithm = log(&sum(&exp(&sub(x, &peak)?)?, axes, keep_axes)?)?;
        add(&logarithm, peak.reshape(logarithm.shape())?)
    })
}

fn arg_reduce(name: &str, x: &Tensor, axis: i64, keep_axis: bool, greatest: bool) -> Result<Tensor> {
    let found = along(name, x, axis, |x, axis| apply(Op::ArgReduce { axis, greatest }, &[x]))?;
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

/// [`amax`] and [`argmax`] along one axis.
pub fn max(x: &Tensor, axis: i64, keep_axis: bool) -> Result<(Tensor, Tensor)> {
    Ok((amax(x, axis, keep_axis)?, argmax(x, axis, keep_axis)?))
}

/// [`amin`] and [`argmin`] along one axis.
pub fn min(x: &Tensor, axis: i64, keep_axis: bool) -> Result<(Tensor, Tensor)> {
    Ok((amin(x, axis, keep_axis)?, argmin(x, axis, keep_axis)?))
}

fn scan(name: &str, reduction: Reduction, x: &Tensor, axis: i64) -> Result<Tensor> {
    along(name, &*operand(reduction, x)?, axis, |x, axis| apply(Op::Scan(reduction, axis), &[x]))
}

/// The running sum.
pub fn cumsum(x: &Tensor, axis: i64) -> Result<Tensor> {
    scan("cumsum", Reduction::Sum, x, axis)
}

/// The running product.
pub fn cumprod(x: &Tensor, axis: i64) -> Result<Tensor> {
    scan("cumprod", Reduction::Product, x, axis)
}

/// The first `count` positions in sorted order, or else all.
fn order(name: &str, x: &Tensor, axis: i64, descending: bool, count: Option<Dim>) -> Result<Tensor> {
    along(name, x, axis, |x, axis| {
        let count = count.unwrap_or_else(|| x.shape()[axis].clone());
        apply(Op::ArgSort { axis, descending, count }, &[x])
    })
}

fn with_values(x: &Tensor, axis: i64, positions: Tensor) -> Result<(Tensor, Tensor)> {
    Ok((if names_a_scalar(x.rank(), axis) { x.clone() } else { gather(x, axis, &positions)? }, positions))
}

/// The values in order, and the positions that they came from. The sort is stable, and NaN counts as greatest.
pub fn sort(x: &Tensor, axis: i64, descending: bool) -> Result<(Tensor, Tensor)> {
    with_values(x, axis, order("sort", x, axis, descending, None)?)
}

/// The positions of [`sort`].
pub fn argsort(x: &Tensor, axis: i64, descending: bool) -> Result<Tensor> {
    order("argsort", x, axis, descending, None)
}

/// The first `count` values and positions of [`sort`].
pub fn topk(x: &Tensor, count: impl Into<Dim>, axis: i64, largest: bool) -> Result<(Tensor, Tensor)> {
    with_values(x, axis, order("topk", x, axis, largest, Some(count.into()))?)
}
