//! Ensembles of decision trees. `tegula_trees` adds up the leaves' votes, and plain ops do the rest.

mod description;
mod op;

use std::sync::Arc;

use tegula_core::{DType, Dim, Result, bail, ensure};
use tegula_runtime::{Tensor, ops};
use tegula_trees::{Aggregate, Ensemble, Node};

use super::ML;
use super::scores::{Labels, PostTransform};
use crate::operators::{Call, Operator, one, values};
use crate::{Attributes, Value};
use description::{compact_nodes, listed_nodes, reals};
use op::Trees;

pub const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", 5, ensemble).in_domain(ML),
    values("TreeEnsembleClassifier", 1, classify).in_domain(ML),
    one("TreeEnsembleRegressor", 1, regress).in_domain(ML),
];

/// The first input as `[rows, features]`, of `f64` or `f32`.
fn features(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let rows = match &x.shape()[..] {
        [features] => ops::reshape(x, [&Dim::ONE, features])?,
        [_, _] => x.clone(),
        _ => bail!(ShapeMismatch, "it takes one row or a matrix of rows, not {}", x.shape()),
    };
    if x.dtype() == DType::F64 { Ok(rows) } else { ops::cast(&rows, DType::F32) }
}

/// Adds the attribute `base_values`, which has a number for each score or none.
fn with_base(scores: Tensor, base: &[f64]) -> Result<Tensor> {
    if base.is_empty() {
        return Ok(scores);
    }
    let (given, needed) = (base.len(), scores.dim(1)?);
    ensure!(needed == Dim::from(given), InvalidData, "it has {given} base_values for {needed} scores");
    ops::add(&scores, ops::cast(&Tensor::from_slice(base, [given])?, scores.dtype())?)
}

struct Regressor {
    trees: Trees,
    /// The number of trees, if the votes are averaged.
    divisor: Option<usize>,
}

impl Regressor {
    /// With no `aggregate`, the votes are averaged.
    fn new(call: &Call, (nodes, roots): (Vec<Node>, Vec<usize>), aggregate: Option<Aggregate>) -> Result<Self> {
        let (divisor, targets) = (aggregate.is_none().then_some(roots.len()), call.positive("n_targets", Some(1))?);
        let ensemble = Ensemble { nodes, roots, targets, aggregate: aggregate.unwrap_or(Aggregate::Sum) };
        Ok(Self { trees: Trees::new(ensemble, features(call)?.dtype())?, divisor })
    }

    fn predict(&self, call: &Call, base: &[f64], transform: PostTransform) -> Result<Tensor> {
        let votes = self.trees.votes(features(call)?)?;
        let scores = with_base(self.divisor.map_or(Ok(votes.clone()), |trees| ops::div(&votes, trees as f64))?, base)?;
        // Exporters test their models on ONNX Runtime, which gives a lone score no transform but that one.
        let is_transformed = scores.dim(1)? != Dim::ONE || transform == PostTransform::Probit;
        if is_transformed { transform.apply(&scores) } else { Ok(scores) }
    }
}

fn regress(call: &Call) -> Result<Tensor> {
    use Aggregate::{Max, Min, Sum};
    let aggregates = [("SUM", Some(Sum)), ("AVERAGE", None), ("MIN", Some(Min)), ("MAX", Some(Max))];
    let aggregate = call.choice("aggregate_function", &aggregates)?;
    let regressor = call.prepared(|| Regressor::new(call, listed_nodes(call, "target")?, aggregate))?;
    ops::cast(&regressor.predict(call, &reals(call, "base_values")?, PostTransform::read(call)?)?, DType::F32)
}

fn ensemble(call: &Call) -> Result<Tensor> {
    use Aggregate::{Max, Min, Sum};
    use PostTransform::{Logistic, Probit, Softmax, SoftmaxZero};
    let aggregate = numbered(call, "aggregate_function", 1, &[None, Some(Sum), Some(Min), Some(Max)])?;
    let transform =
        numbered(call, "post_transform", 0, &[PostTransform::None, Softmax, Logistic, SoftmaxZero, Probit])?;
    let regressor = call.prepared(|| Regressor::new(call, compact_nodes(call)?, aggregate))?;
    ops::cast(&regressor.predict(call, &[], transform)?, call.input(0)?.dtype())
}

/// What an integer attribute selects from `choices`.
fn numbered<T: Copy>(call: &Call, name: &str, default: i64, choices: &[T]) -> Result<T> {
    let number = call.int_or(name, default)?;
    match usize::try_from(number).ok().and_then(|number| choices.get(number)) {
        Some(choice) => Ok(*choice),
        None => bail!(InvalidData, "the attribute {name:?} is {number}, and not from 0 to {}", choices.len() - 1),
    }
}

struct Classifier {
    trees: Trees,
    labels: Labels,
    base: Vec<f64>,
    scores: Scores,
}

/// What a classifier's trees compute. With two classes, exporters vote for the first alone and mean the second.
#[derive(Clone, Copy, PartialEq)]
enum Scores {
    EachClass,
    /// The second class's probability.
    Probability,
    /// How far the second class is ahead.
    Margin,
}

impl Classifier {
    fn new(call: &Call) -> Result<Self> {
        let labels = Labels::read(call, "classlabels_int64s", "classlabels_strings")?;
        let (base, classes) = (reals(call, "base_values")?, call.required("class_ids", Attributes::ints)?);
        let scores = if labels.len() != 2 || base.len() > 1 || classes.iter().any(|&class| class != 0) {
            Scores::EachClass
        } else if PostTransform::read(call)? == PostTransform::Logistic
            || reals(call, "class_weights")?.iter().any(|&weight| weight < 0.0)
        {
            Scores::Margin
        } else {
            Scores::Probability
        };
        let (nodes, roots) = listed_nodes(call, "class")?;
        let targets = if scores == Scores::EachClass { labels.len() } else { 1 };
        // Two classes may have one base value, which is the first's.
        let base = if let ([first], 2) = (&base[..], targets) { vec![*first, 0.0] } else { base };
        let trees = Trees::new(Ensemble { nodes, roots, targets, aggregate: Aggregate::Sum }, features(call)?.dtype())?;
        Ok(Self { trees, labels, base, scores })
    }
}

fn classify(call: &Call) -> Result<Vec<Value>> {
    let (classifier, transform): (Arc<Classifier>, _) =
        (call.prepared(|| Classifier::new(call))?, PostTransform::read(call)?);
    let votes = with_base(classifier.trees.votes(features(call)?)?, &classifier.base)?;
    let scores = match classifier.scores {
        Scores::EachClass => votes,
        Scores::Probability => ops::add(ops::mul(&votes, pair(-1.0, 1.0, &votes)?)?, pair(1.0, 0.0, &votes)?)?,
        Scores::Margin => ops::mul(&votes, pair(-1.0, 1.0, &votes)?)?,
    };
    let labels = classifier.labels.pick(&ops::argmax(&scores, 1, false)?)?;
    // As in ONNX Runtime, a softmax leaves alone the pair that one score became.
    let is_kept = classifier.scores != Scores::EachClass
        && matches!(transform, PostTransform::Softmax | PostTransform::SoftmaxZero);
    let scores = if is_kept { scores } else { transform.apply(&scores)? };
    Ok(vec![labels, ops::cast(&scores, DType::F32)?.into()])
}

fn pair(first: f32, second: f32, like: &Tensor) -> Result<Tensor> {
    ops::cast(&Tensor::from_slice(&[first, second], [2])?, like.dtype())
}
