//! Linear models.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::lists::{floats, matrix, vector};
use super::scores::{Labels, PostTransform};
use super::{Call, ML, features_for};
use crate::operators::{Operator, one, values};
use crate::{Attributes, Value};

pub const OPERATORS: &[Operator] =
    &[values("LinearClassifier", 1, classifier).in_domain(ML), one("LinearRegressor", 1, regressor).in_domain(ML)];

struct Linear {
    coefficients: Tensor,
    intercepts: Option<Tensor>,
}

fn scores(call: &Call, count: usize) -> Result<Tensor> {
    let model = call.prepared(|| {
        // For a model without intercepts, skl2onnx writes a single zero however many targets it has.
        let has_intercepts = call.floats("intercepts")?.unwrap_or_default().iter().any(|&value| value != 0.0);
        let intercepts = has_intercepts.then(|| vector(floats(call, "intercepts", count)?)).transpose()?;
        Ok(Linear { coefficients: matrix(call, "coefficients", count)?, intercepts })
    })?;
    ops::linear(&features_for(call, &model.coefficients)?, &model.coefficients, model.intercepts.as_ref())
}

fn classifier(call: &Call) -> Result<Vec<Value>> {
    let labels = call.prepared(|| Labels::read(call, "classlabels_ints", "classlabels_strings"))?;
    let (count, classes) = (call.required("intercepts", Attributes::floats)?.len(), labels.len());
    let is_binary = (count, classes) == (1, 2);
    ensure!(
        (count == classes && count > 1) || is_binary,
        InvalidData,
        "it has {classes} class labels, but {count} intercepts"
    );
    let (scores, transform) = (scores(call, count)?, PostTransform::read(call)?);
    let (chosen, scores) = match is_binary {
        true => (ops::gt(ops::squeeze(&scores, 1)?, 0)?.cast(DType::I64)?, transform.apply_to_both_classes(&scores)?),
        false => (ops::argmax(&scores, 1, false)?, transform.apply(&scores)?),
    };
    Ok(vec![labels.pick(&chosen)?, scores.into()])
}

fn regressor(call: &Call) -> Result<Tensor> {
    let (targets, transform) = (call.positive("targets", Some(1))?, PostTransform::read(call)?);
    let scores = scores(call, targets)?;
    // ONNX Runtime applies no other transform to a single score.
    if targets > 1 || transform == PostTransform::Probit { transform.apply(&scores) } else { Ok(scores) }
}
