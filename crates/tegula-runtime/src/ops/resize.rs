//! Ops that bring the last axes to given sizes, one axis after another.

use tegula_core::{Dim, Result, Shape, ensure};

use super::elementwise::widened;
use super::{
    add, cast, div, floor_divide, index_select, iota, lt, maximum, mean, minimum, mul, remainder, reshape, sub, sum,
    unsqueeze, where_,
};
use crate::{Extents, Tensor};

/// How [`interpolate`] finds a value between the given ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// Position `i` takes the value at `floor(i * old size / new size)`.
    Nearest,
    /// Linear, bilinear or trilinear, with the outer edges of the outermost cells kept in place.
    Linear,
    /// The same, with the centres of those cells kept in place: PyTorch's `align_corners`.
    LinearAlignCorners,
}

/// One axis to resize.
struct Axis {
    position: i64,
    old: Dim,
    new: Dim,
    /// The number of axes after it.
    inner: usize,
}

impl Axis {
    /// Values for each of its positions, shaped to broadcast over the axes after it.
    fn spread(&self, values: &Tensor) -> Result<Tensor> {
        reshape(values, values.shape().iter().cloned().chain(vec![Dim::ONE; self.inner]).collect::<Shape>())
    }
}

fn each_axis(
    op: &str,
    x: &Tensor,
    sizes: Extents,
    resize: impl Fn(&Tensor, &Axis) -> Result<Tensor>,
) -> Result<Tensor> {
    let (sizes, shape) = (sizes.resolve(op)?, x.shape());
    ensure!(sizes.len() <= shape.len(), ShapeMismatch, "{op}: {sizes} are not sizes for the last axes of {shape}");
    sizes.iter().rev().enumerate().try_fold(x.clone(), |x, (inner, new)| {
        let position = shape.len() - 1 - inner;
        let axis = Axis { position: position as i64, old: shape[position].clone(), new: new.clone(), inner };
        resize(&x, &axis).map_err(|error| error.context(op))
    })
}

/// Resamples the last axes to `sizes`, without antialiasing.
pub fn interpolate(x: &Tensor, sizes: impl Into<Extents>, mode: Interpolation) -> Result<Tensor> {
    let resample = |x: &Tensor| {
        each_axis("interpolate", x, sizes.into(), |x, axis @ Axis { old, new, .. }| match mode {
            Interpolation::Nearest => index_select(x, axis.position, &floor_divide(mul(iota(new)?, old)?, new)?),
            Interpolation::Linear => blend(x, axis, &maximum(add(mul(iota(new)?, old * 2)?, old - new)?, 0)?, new * 2),
            Interpolation::LinearAlignCorners => blend(x, axis, &mul(iota(new)?, old - 1)?, (new - 1).maximum(1)),
        })
    };
    if mode == Interpolation::Nearest { resample(x) } else { widened(x, resample) }
}

/// The values at `numerators / denominator` along the axis. As fractions, those places are exact.
fn blend(x: &Tensor, axis: &Axis, numerators: &Tensor, denominator: Dim) -> Result<Tensor> {
    let low = floor_divide(numerators, &denominator)?;
    let high = minimum(add(&low, 1)?, &axis.old - 1)?;
    let share = axis.spread(&div(cast(&remainder(numerators, &denominator)?, x.dtype())?, denominator)?)?;
    add(
        mul(index_select(x, axis.position, &low)?, sub(1, &share)?)?,
        mul(index_select(x, axis.position, &high)?, share)?,
    )
}

/// Cuts the last axes into `sizes` equal parts, and gives the mean of the positions that each part touches.
pub fn adaptive_avg_pool(x: &Tensor, sizes: impl Into<Extents>) -> Result<Tensor> {
    widened(x, |x| each_axis("adaptive_avg_pool", x, sizes.into(), average))
}

fn average(x: &Tensor, axis: &Axis) -> Result<Tensor> {
    let Axis { position, old, new, .. } = axis;
    if *new == 1 {
        return mean(x, *position, true);
    }
    let edges = mul(iota(new)?, old)?;
    let (starts, ends) = (floor_divide(&edges, new)?, floor_divide(add(&edges, old + new - 1)?, new)?);
    let covered = add(unsqueeze(&starts, 1)?, iota(old.div_ceil(new.maximum(1)) + 1)?)?;
    let values = index_select(x, *position, &minimum(&covered, old - 1)?)?;
    let values = where_(&axis.spread(&lt(covered, unsqueeze(&ends, 1)?)?)?, values, 0)?;
    div(sum(&values, position + 1, false)?, axis.spread(&sub(ends, starts)?)?)
}
