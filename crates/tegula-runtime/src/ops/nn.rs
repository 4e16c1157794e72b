//! Softmax and norms.

use tegula_core::{Dim, Result, Shape, ensure};
use tegula_graph::Op;
use tegula_graph::op::{Exact, Norm};

use super::axes::{along, position};
use super::elementwise::widened;
use super::{add, cast, div, flatten, maximum, mul, reshape, rsqrt, transpose, vector_norm};
use crate::dispatch::apply;
use crate::{Tensor, shape};

/// `exp(x)`, scaled to add up to 1 along an axis.
pub fn softmax(x: &Tensor, axis: i64) -> Result<Tensor> {
    softmax_along("softmax", x, axis, false)
}

/// The logarithm of [`softmax`], computed without it.
pub fn log_softmax(x: &Tensor, axis: i64) -> Result<Tensor> {
    softmax_along("log_softmax", x, axis, true)
}

fn softmax_along(name: &str, x: &Tensor, axis: i64, log: bool) -> Result<Tensor> {
    let of_rows = |x: &Tensor| apply(Op::Softmax { log }, &[x]);
    along(name, x, axis, |x, axis| match axis + 1 == x.rank() {
        true => of_rows(x),
        false => transpose(&of_rows(&transpose(x, axis as i64, -1)?)?, axis as i64, -1),
    })
}

/// Scales each vector along an axis to a Euclidean length of 1. A length below 1e-12 counts as that.
pub fn normalize(x: &Tensor, axis: i64) -> Result<Tensor> {
    widened(x, |x| div(x, maximum(vector_norm(x, 2.0, axis, true)?, 1e-12)?))
}

/// Brings the axes from `axis` on to mean 0 and variance 1, then applies `weight` and `bias`, which broadcast.
pub fn layer_norm(
    x: &Tensor,
    axis: i64,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    epsilon: f64,
) -> Result<Tensor> {
    standardize(x, position("layer_norm", x, axis)?, [weight, bias], epsilon, true)
}

/// Brings the axes from `axis` on to a mean square of 1, then applies `weight`, which broadcasts.
pub fn rms_norm(x: &Tensor, axis: i64, weight: Option<&Tensor>, epsilon: f64) -> Result<Tensor> {
    standardize(x, position("rms_norm", x, axis)?, [weight, None], epsilon, false)
}

fn standardize(
    x: &Tensor,
    axis: usize,
    parameters: [Option<&Tensor>; 2],
    epsilon: f64,
    centered: bool,
) -> Result<Tensor> {
    let (shape, [weight, bias]) = (x.shape(), parameters);
    let norm = Norm { epsilon: Exact(epsilon), centered, scale: false, bias: false };
    let normalized = if axis + 1 != shape.len() {
        reshape(&standardize(&flatten(x, axis as i64, -1)?, axis, [None; 2], epsilon, centered)?, shape)?
    } else if parameters
        .iter()
        .flatten()
        .all(|vector| vector.dtype() == x.dtype() && vector.shape()[..] == shape[axis..])
    {
        let inputs: Vec<&Tensor> = [x].into_iter().chain(weight).chain(bias).collect();
        return apply(Op::Norm(Norm { scale: weight.is_some(), bias: bias.is_some(), ..norm }), &inputs);
    } else {
        apply(Op::Norm(norm), &[x])?
    };
    affine(normalized, weight, bias)
}

fn affine(x: Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Result<Tensor> {
    let scaled = weight.map_or(Ok(x.clone()), |weight| mul(&x, weight))?;
    bias.map_or(Ok(scaled.clone()), |bias| add(&scaled, bias))
}

/// A vector, shaped to broadcast along axis 1 of `x`.
fn per_channel(x: &Tensor, vector: &Tensor) -> Result<Tensor> {
    reshape(vector, Shape::from(vec![Dim::ONE; x.rank().max(2) - 1]).with(0, x.dim(1)?))
}

/// Normalises each of `groups` runs of channels of `[batch, channels, ..]`, then applies a weight and a bias for each
/// channel. With one group for each channel, it is instance norm.
pub fn group_norm(
    x: &Tensor,
    groups: impl Into<Dim>,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    epsilon: f64,
) -> Result<Tensor> {
    let (shape, groups, channels) = (x.shape(), groups.into(), x.dim(1)?);
    let divides = groups != 0 && (&channels % &groups).may_equal(&Dim::ZERO);
    ensure!(divides, ShapeMismatch, "group_norm: {channels} channels do not make {groups} groups");
    let rows = reshape(x, shape![&shape[0], &groups, channels / &groups * shape[2..].iter().product::<Dim>()])?;
    let [weight, bias] = [weight, bias].map(|vector| vector.map(|vector| per_channel(x, vector)).transpose());
    affine(reshape(&layer_norm(&rows, -1, None, None, epsilon)?, &shape)?, weight?.as_ref(), bias?.as_ref())
}

/// Normalises each channel of `[batch, channels, ..]` by a given mean and variance, then applies a weight and a bias.
pub fn batch_norm(
    x: &Tensor,
    mean: &Tensor,
    variance: &Tensor,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    epsilon: f64,
) -> Result<Tensor> {
    let scale = affine(rsqrt(&add(variance, epsilon)?)?, weight, None)?;
    let shift = affine((-mean)?, Some(&scale), bias)?;
    let [scale, shift] = [scale, shift].map(|vector| per_channel(x, &cast(&vector, x.dtype())?));
    add(mul(x, scale?)?, shift?)
}
