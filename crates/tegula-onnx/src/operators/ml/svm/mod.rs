//! Support vector machines, in the layouts of LIBSVM and, without support vectors, of LIBLINEAR.

mod coupling;
mod kernel;

use std::ops::Range;

use tegula_core::{DType, Result, ensure, error};
use tegula_runtime::{Tensor, ops};

use super::lists::{floats, matrix, vector};
use super::scores::{Labels, PostTransform};
use super::{Call, ML, features_for};
use crate::operators::{Operator, one, values};
use crate::{Attributes, Value};
use kernel::Kernel;

pub const OPERATORS: &[Operator] =
    &[values("SVMClassifier", 1, classifier).in_domain(ML), one("SVMRegressor", 1, regressor).in_domain(ML)];

/// No class of a pair is ever taken as certain.
const LEAST_CHANCE: f32 = 1e-7;

fn regressor(call: &Call) -> Result<Tensor> {
    let scores = match call.int_or("n_supports", 0)? {
        0 => linear_scores(call, 1)?,
        _ => {
            let model = call.prepared(|| {
                let count = call.positive("n_supports", None)?;
                let coefficients = Tensor::from_slice(floats(call, "coefficients", count)?, [1, count])?;
                Ok((Kernel::read(call, count)?, coefficients))
            })?;
            let (kernel, coefficients) = &*model;
            ops::add(ops::linear(&kernel.apply(call)?, coefficients, None)?, intercept(call)?)?
        }
    };
    // ONNX Runtime ignores `post_transform` here.
    if call.flag_or("one_class", false)? { ops::where_(&ops::gt(scores, 0)?, 1.0, -1.0) } else { Ok(scores) }
}

fn intercept(call: &Call) -> Result<f32> {
    let first = call.required("rho", Attributes::floats)?.first();
    first.copied().ok_or_else(|| error!(InvalidData, "the attribute \"rho\" is empty"))
}

/// The scores of a machine without support vectors.
fn linear_scores(call: &Call, count: usize) -> Result<Tensor> {
    let coefficients = call.prepared(|| matrix(call, "coefficients", count))?;
    ops::add(ops::linear(&features_for(call, &coefficients)?, &coefficients, None)?, intercept(call)?)
}

/// The class with the highest score. But of two, ONNX Runtime takes the second whenever either score is high.
fn linear_winners(call: &Call, scores: &Tensor, classes: usize) -> Result<Tensor> {
    let (highest, winners) = ops::max(scores, 1, false)?;
    if classes != 2 || call.floats("prob_a")?.is_some_and(|slopes| !slopes.is_empty()) {
        return Ok(winners);
    }
    let are_probabilities = call.required("coefficients", Attributes::floats)?.iter().all(|&value| value >= 0.0);
    ops::masked_fill(&winners, &if are_probabilities { ops::ge(highest, 0.5) } else { ops::gt(highest, 0) }?, 1)
}

fn classifier(call: &Call) -> Result<Vec<Value>> {
    let labels = call.prepared(|| Labels::read(call, "classlabels_ints", "classlabels_strings"))?;
    let (classes, transform) = (labels.len(), PostTransform::read(call)?);
    if call.ints("vectors_per_class")?.unwrap_or_default().iter().all(|&count| count == 0) {
        let scores = linear_scores(call, classes)?;
        return Ok(vec![labels.pick(&linear_winners(call, &scores, classes)?)?, transform.apply(&scores)?.into()]);
    }
    let model = call.prepared(|| OneAgainstOne::read(call, classes))?;
    let decisions = model.decisions(call)?;
    let label = labels.pick(&model.winners(&decisions)?)?;
    if !call.wants_outputs_from(1) {
        return Ok(vec![label]);
    }
    let scores = match &model.calibration {
        Some([slopes, offsets]) => {
            let chances = ops::sigmoid(&ops::neg(&ops::add(ops::mul(&decisions, slopes)?, offsets)?)?)?;
            transform.apply(&coupling::couple(
                call,
                &ops::clamp(&chances, LEAST_CHANCE, 1.0 - LEAST_CHANCE)?,
                classes,
            )?)?
        }
        None if classes > 2 => transform.apply(&decisions)?,
        None if transform == PostTransform::None => ops::cat(&[ops::neg(&decisions)?, decisions], 1)?,
        None => transform.apply_to_both_classes(&decisions)?,
    };
    Ok(vec![label, scores.into()])
}

/// Each two classes, in the order of their decisions.
fn pairs(classes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| (first, second)))
}

/// A classifier that decides between each two classes, and lets the decisions vote.
///
/// A *match* is a class and one of its opponents. There are two for each pair, and they are numbered class by class.
struct OneAgainstOne {
    kernel: Kernel,
    /// For each class, its support vectors, and a row of their coefficients against each opponent.
    classes: Vec<(Range<usize>, Tensor)>,
    /// For each pair, the match of its first class, and that of its second.
    matches: [Tensor; 2],
    /// For each match, its pair, and whether it is that of the pair's first class.
    pairs: Tensor,
    is_first: Tensor,
    intercepts: Tensor,
    /// The slope and the offset of Platt's sigmoid for each pair.
    calibration: Option<[Tensor; 2]>,
}

impl OneAgainstOne {
    fn read(call: &Call, classes: usize) -> Result<Self> {
        let counts = call.required("vectors_per_class", Attributes::ints)?;
        let fits = classes > 1 && counts.len() == classes;
        ensure!(fits, InvalidData, "it has {classes} class labels, and support vectors for {}", counts.len());
        let total = counts.iter().try_fold(0_usize, |total, &count| total.checked_add(count.try_into().ok()?));
        let total =
            total.ok_or_else(|| error!(InvalidData, "\"vectors_per_class\" has a count that is out of range"))?;
        let (kernel, opponents) = (Kernel::read(call, total)?, classes - 1);
        let coefficients = floats(call, "coefficients", opponents.saturating_mul(total))?;
        let coefficients = Tensor::from_slice(coefficients, [opponents, total])?;
        let per_pair = |name| vector(floats(call, name, classes * opponents / 2)?);
        let intercepts = per_pair("rho")?;
        let is_calibrated = call.floats("prob_a")?.is_some_and(|slopes| !slopes.is_empty());

        let mut end = 0;
        let blocks = counts.iter().map(|&count| {
            let start = end;
            end = start + count as usize;
            Ok((start..end, ops::contiguous(&ops::narrow(&coefficients, 1, start, count)?)?))
        });
        let (mut matches, mut pair_of, mut is_first) =
            ([vec![], vec![]], vec![0; classes * opponents], vec![false; classes * opponents]);
        for ((first, second), pair) in pairs(classes).zip(0_i64..) {
            let (own, other) = (first * opponents + second - 1, second * opponents + first);
            matches[0].push(own as i64);
            matches[1].push(other as i64);
            (pair_of[own], pair_of[other], is_first[own]) = (pair, pair, true);
        }
        Ok(Self {
            kernel,
            classes: blocks.collect::<Result<_>>()?,
            matches: [vector(&matches[0])?, vector(&matches[1])?],
            pairs: vector(&pair_of)?,
            is_first: vector(&is_first)?,
            intercepts,
            calibration: if is_calibrated { Some([per_pair("prob_a")?, per_pair("prob_b")?]) } else { None },
        })
    }

    /// A column for each pair, which is positive where its first class wins.
    fn decisions(&self, call: &Call) -> Result<Tensor> {
        let likeness = self.kernel.apply(call)?;
        let sums = self.classes.iter().map(|(vectors, coefficients)| {
            ops::linear(&ops::narrow(&likeness, 1, vectors.start, vectors.len())?, coefficients, None)
        });
        let sums = ops::cat(&sums.collect::<Result<Vec<_>>>()?, 1)?;
        let [first, second] = self.matches.each_ref().map(|matches| ops::index_select(&sums, 1, matches));
        ops::add(ops::add(first?, second?)?, &self.intercepts)
    }

    /// The first class with the most votes.
    fn winners(&self, decisions: &Tensor) -> Result<Tensor> {
        let is_won = ops::eq(ops::index_select(&ops::gt(decisions, 0)?, 1, &self.pairs)?, &self.is_first)?;
        let by_class = [decisions.dim(0)?, self.classes.len().into(), (self.classes.len() - 1).into()];
        ops::argmax(&ops::sum(&ops::reshape(&is_won.cast(DType::F32)?, by_class)?, 2, false)?, 1, false)
    }
}
