//! Operators that select, join and rescale features.

use tegula_core::{DType, Dim, Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::lists::list;
use super::{Call, ML, as_rows};
use crate::Attributes;
use crate::operators::{Operator, as_scalar, one, pad_end};

pub const OPERATORS: &[Operator] = &[
    one("ArrayFeatureExtractor", 1, array_feature_extractor).in_domain(ML).moving_elements(),
    one("Binarizer", 1, binarizer).in_domain(ML),
    one("FeatureVectorizer", 1, feature_vectorizer).in_domain(ML),
    one("Imputer", 1, imputer).in_domain(ML),
    one("Normalizer", 1, normalizer).in_domain(ML),
    one("Scaler", 1, scaler).in_domain(ML),
];

fn array_feature_extractor(call: &Call) -> Result<Tensor> {
    let (x, indices) = (call.input(0)?, ops::flatten(&call.indices(1)?, 0, -1)?);
    ensure!(x.rank() > 0, ShapeMismatch, "a scalar has no features");
    // An encoder's -1 for "unknown" must be out of range, and not count from the end.
    let indices = ops::where_(&ops::lt(&indices, 0)?, ops::sub(&indices, x.dim(-1)?)?, &indices)?;
    let features = ops::index_select(x, -1, &indices)?;
    if x.rank() == 1 { ops::unsqueeze(&features, 0) } else { Ok(features) }
}

fn binarizer(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    ops::gt(x, call.float_or("threshold", 0.0)?)?.cast(x.dtype())
}

fn feature_vectorizer(call: &Call) -> Result<Tensor> {
    let (inputs, widths) = (call.values()?, call.required("inputdimensions", Attributes::ints)?);
    let fits = inputs.len() == widths.len() && widths.iter().all(|&width| width >= 0);
    ensure!(
        fits,
        InvalidData,
        "\"inputdimensions\" is {widths:?}, and not a width for each of {} inputs",
        inputs.len()
    );
    let parts = inputs.into_iter().zip(widths).map(|(x, &width)| {
        let x = x.tensor()?;
        let rows = as_rows(&if x.rank() > 2 { ops::flatten(x, 1, -1)? } else { x.clone() })?;
        let kept = ops::slice(&rows, 1, 0, width, 1)?;
        pad_end(&kept, 1, Dim::from(width) - kept.dim(1)?)
    });
    ops::cat(&parts.collect::<Result<Vec<_>>>()?, 1)
}

/// An attribute with one value for each feature of `x`, or one for all, in the shape of `x`.
fn per_feature(call: &Call, name: &str, x: &Tensor) -> Result<Tensor> {
    let values = list(call, &[name])?.tensor()?.cast(x.dtype())?;
    let count = values.dim(0)?;
    if count == Dim::ONE {
        return as_scalar(&values);
    }
    let fits = x.shape().last().is_some_and(|width| width.may_equal(&count));
    ensure!(fits, ShapeMismatch, "{name:?} is for {count} features, but the input has the shape {}", x.shape());
    // Or else a run could spread a single feature over all of them.
    ops::broadcast_to(&values, x.shape())
}

fn imputer(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let imputed =
        per_feature(call, if x.dtype().is_float() { "imputed_value_floats" } else { "imputed_value_int64s" }, x)?;
    let is_missing = match call.float_or("replaced_value_float", 0.0)? {
        _ if !x.dtype().is_float() => ops::eq(x, call.int_or("replaced_value_int64", 0)?)?,
        replaced if replaced.is_nan() => ops::isnan(x)?,
        replaced => ops::eq(x, replaced)?,
    };
    ops::where_(&is_missing, imputed, x)
}

fn normalizer(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?.cast(DType::F32)?;
    let norm = match call.choice("norm", &[("MAX", None), ("L1", Some(1.0)), ("L2", Some(2.0))])? {
        Some(order) => ops::vector_norm(&x, order, -1, true)?,
        // The greatest value, and not the greatest magnitude.
        None => ops::amax(&ops::masked_fill(&x, &ops::isnan(&x)?, f32::MIN)?, -1, true)?,
    };
    ops::div(&x, ops::masked_fill(&norm, &ops::eq(&norm, 0)?, 1)?)
}

fn scaler(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let x = x.cast(if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 })?;
    let (offset, scale) = (per_feature(call, "offset", &x)?, per_feature(call, "scale", &x)?);
    ops::mul(ops::sub(&x, offset)?, scale)?.cast(DType::F32)
}
