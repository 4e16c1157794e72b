//! Softmax, norms and attention. Floats of up to 32 bits have fused kernels; `f64` is composed from plainer ops.

use tegula_core::{DType, Dim, Result, Shape, ensure};
use tegula_graph::Op;
use tegula_graph::op::{self, Exact, Norm};

use super::axes::{along, position};
use super::elementwise::widened;
use super::{
    add, amax, broadcast_to, cast, div, eq, exp, flatten, iota, le, log1p, matmul, maximum, mean, mul, reshape, rsqrt,
    sqrt, sub, sum, transpose, unsqueeze, vector_norm, where_,
};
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

fn softmax_along(name: &str, x: &Tensor, axis: i64, logarithm: bool) -> Result<Tensor> {
    along(name, x, axis, |x, axis| match axis + 1 == x.rank() {
        true => softmax_of_rows(x, logarithm),
        false => transpose(&softmax_of_rows(&transpose(x, axis as i64, -1)?, logarithm)?, axis as i64, -1),
    })
}

fn softmax_of_rows(x: &Tensor, logarithm: bool) -> Result<Tensor> {
    if x.dtype() != DType::F64 {
        return apply(Op::Softmax { log: logarithm }, &[x]);
    }
    let shifted = sub(x, amax(x, -1, true)?)?;
    let powers = exp(&shifted)?;
    if !logarithm {
        return div(&powers, sum(&powers, -1, true)?);
    }
    // The peak's own 1 stays out of the sum, where it would round the small terms away.
    let is_peak = eq(&shifted, 0)?;
    let others = add(sum(&where_(&is_peak, 0, powers)?, -1, true)?, sub(sum(&is_peak, -1, true)?, 1)?)?;
    sub(shifted, log1p(&others)?)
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
    let norm = Norm { epsilon: Exact(epsilon as f32), centered, scale: false, bias: false };
    let normalized = if axis + 1 != shape.len() {
        reshape(&standardize(&flatten(x, axis as i64, -1)?, axis, [None; 2], epsilon, centered)?, shape)?
    } else if x.dtype() == DType::F64 {
        let deviation = if centered { sub(x, mean(x, -1, true)?)? } else { x.clone() };
        div(&deviation, sqrt(&add(mean(&mul(&deviation, &deviation)?, -1, true)?, epsilon)?)?)?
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

/// The settings of [`attention`].
#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    scale: Option<f64>,
    causal: Option<Dim>,
}

impl AttentionOptions {
    /// Broadcasts to `[.., heads, queries, keys]`. A bool mask is true where a key is seen; a float one is added.
    #[must_use]
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// The factor on the scores. By default `1 / sqrt(width)`.
    #[must_use]
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Query `i` sees only the keys up to `i + past`, `past` being the number of keys before the first query's own.
    #[must_use]
    pub fn causal(self, past: impl Into<Dim>) -> Self {
        Self { causal: Some(past.into()), ..self }
    }
}

/// `softmax(scale · query · keyᵀ + mask) · value`, over `[batch, heads, positions, width]`. The batch may be left out,
/// and so may the heads. Key and value may have fewer heads, each serving a run of the query's.
/// A query that sees no key gives 0.
pub fn attention(query: &Tensor, key: &Tensor, value: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
    if (2..4).contains(&query.rank()) {
        let [query, key, value] = [query, key, value].map(|x| unsqueeze(x, 0));
        return attention(&query?, &key?, &value?, options)?.squeeze(0);
    }
    let dtype = query.dtype();
    let (query, scale) = match (options.scale, query.dim(-1).map_err(|error| error.context("attention"))?) {
        (Some(scale), _) => (query.clone(), scale),
        (None, width) => match width.as_i64() {
            Some(width) => (query.clone(), (width.max(1) as f64).sqrt().recip()),
            None => (div(query, sqrt(&cast(&super::size(query, -1)?, dtype)?)?)?, 1.0),
        },
    };
    let additive = |mask: &Tensor| match mask.dtype() {
        DType::Bool => where_(mask, cast(&Tensor::scalar(0_f32), dtype)?, f64::NEG_INFINITY),
        _ => cast(mask, dtype),
    };
    let mask = options.mask.as_ref().map(additive).transpose()?;
    let op = Op::Attention(op::Attention {
        scale: Exact(scale as f32),
        causal: options.causal.clone(),
        zero_masked_rows: true,
    });
    let inputs: Vec<&Tensor> = [&query, key, value].into_iter().chain(&mask).collect();
    if dtype != DType::F64 {
        return apply(op, &inputs);
    }

    op.infer(&inputs.iter().map(|input| input.tensor_type()).collect::<Vec<_>>())?;
    let [_, heads, queries, _] = query.dims()?;
    let for_each_head = |x: &Tensor| {
        let shared = unsqueeze(x, 2)?;
        flatten(&broadcast_to(&shared, shared.shape().with(2, &heads / x.dim(1)?.maximum(1)))?, 1, 2)
    };
    let mut scores =
        affine(mul(matmul(&query, &transpose(&for_each_head(key)?, 2, 3)?)?, scale)?, None, mask.as_ref())?;
    if let Some(past) = &options.causal {
        let seen = le(iota(key.dim(2)?)?, add(unsqueeze(&iota(queries)?, 1)?, past)?)?;
        scores = where_(&seen, scores, f64::NEG_INFINITY)?;
    }
    let sees_nothing = eq(amax(&scores, -1, true)?, f64::NEG_INFINITY)?;
    matmul(&where_(&sees_nothing, 0, softmax(&scores, -1)?)?, &for_each_head(value)?)
}
