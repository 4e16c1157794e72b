//! Attention. Floats of up to 32 bits have a fused kernel; `f64` is composed from plainer ops.

use tegula_core::{DType, Dim, Result};
use tegula_graph::Op;
use tegula_graph::op::{self, Exact, NanPolicy};

use super::{
    add, amax, and, broadcast_to, cast, div, eq, flatten, gt, iota, isfinite, isnan, le, matmul, mul, ne, or, softmax,
    sqrt, transpose, unsqueeze, where_,
};
use crate::Tensor;
use crate::dispatch::apply;

/// The settings of [`attention`].
#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    scale: Option<f64>,
    causal: Option<Dim>,
}

impl AttentionOptions {
    /// Broadcasts to `[.., heads, queries, keys]`. A bool mask is true where a key is seen; a float one is added,
    /// and hides a key where it is -∞.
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
///
/// A result never depends on a key that its query does not see, nor on that key's value, even if they are NaN. A query
/// that sees no key gives 0.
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
        replaces: false,
        nan_policy: NanPolicy::SkipMasked,
    });
    let inputs: Vec<&Tensor> = [&query, key, value].into_iter().chain(&mask).collect();
    if dtype != DType::F64 {
        return apply(op, &inputs);
    }

    op.infer(&inputs.iter().map(|input| input.tensor_type()).collect::<Vec<_>>())?;
    composed([&query, key, value], scale, mask.as_ref(), options.causal.as_ref())
}

fn composed(
    [query, key, value]: [&Tensor; 3],
    scale: f64,
    mask: Option<&Tensor>,
    past: Option<&Dim>,
) -> Result<Tensor> {
    let ([_, heads, queries, _], keys) = (query.dims()?, key.dim(2)?);
    let for_each_head = |x: &Tensor| {
        let shared = unsqueeze(x, 2)?;
        flatten(&broadcast_to(&shared, shared.shape().with(2, &heads / x.dim(1)?.maximum(1)))?, 1, 2)
    };
    let mut scores = mul(matmul(query, &transpose(&for_each_head(key)?, 2, 3)?)?, scale)?;
    let value = for_each_head(value)?;
    let mut seen = le(iota(&keys)?, add(unsqueeze(&iota(queries)?, 1)?, past.unwrap_or(&keys))?)?;
    if let Some(mask) = mask {
        (scores, seen) = (add(scores, mask)?, and(seen, ne(mask, f64::NEG_INFINITY)?)?);
    }
    let scores = where_(&seen, scores, f64::NEG_INFINITY)?;
    let weights = where_(&eq(amax(&scores, -1, true)?, f64::NEG_INFINITY)?, 0, softmax(&scores, -1)?)?;

    // A weight of 0 hides only finite values, so the others are added apart, where they are seen. NaN is both infinities.
    let mut result = matmul(&weights, &where_(&isfinite(&value)?, &value, 0)?)?;
    for infinity in [f64::INFINITY, f64::NEG_INFINITY] {
        let places = cast(&or(eq(&value, infinity)?, isnan(&value)?)?, DType::F32)?;
        let counts = matmul(&cast(&seen, DType::F32)?, &places)?;
        result = where_(&gt(counts, 0)?, add(&result, infinity)?, &result)?;
    }
    Ok(result)
}
