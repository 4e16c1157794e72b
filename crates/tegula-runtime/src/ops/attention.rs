//! Scaled dot-product attention.

use tegula_core::{DType, Dim, Result};
use tegula_graph::Op;
use tegula_graph::op::{self, NanPolicy};

use super::{cast, div, sqrt, unsqueeze, where_};
use crate::Tensor;
use crate::dispatch::apply;

/// The settings of [`attention`].
#[derive(Clone, Debug, Default)]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    scale: Option<f64>,
    causal: Option<Dim>,
    starts: Option<Tensor>,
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

    /// The positions hold several sequences, each of which sees only itself. `starts` is `i64[sequences + 1]`: where
    /// each starts, and the last ends.
    #[doc(hidden)]
    #[must_use]
    pub fn packed(self, starts: &Tensor) -> Self {
        Self { starts: Some(starts.clone()), ..self }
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
        causal: options.causal.clone(),
        is_packed: options.starts.is_some(),
        ..op::Attention::new(scale, NanPolicy::SkipMasked)
    });
    apply(op, &Vec::from_iter([&query, key, value].into_iter().chain(&mask).chain(&options.starts)))
}
