//! What models do with their raw scores: transform them, and name a class.

use std::f64::consts::{PI, SQRT_2};

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::Call;
use super::lists::{length, list, take};
use crate::Value;

/// The attribute `post_transform`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PostTransform {
    None,
    Softmax,
    Logistic,
    /// A softmax in which scores of zero stay zero.
    SoftmaxZero,
    Probit,
}

impl PostTransform {
    pub fn read(call: &Call) -> Result<Self> {
        let choices = [
            ("NONE", Self::None),
            ("SOFTMAX", Self::Softmax),
            ("LOGISTIC", Self::Logistic),
            ("SOFTMAX_ZERO", Self::SoftmaxZero),
            ("PROBIT", Self::Probit),
        ];
        call.choice("post_transform", &choices)
    }

    /// Transforms the scores along the last axis.
    pub fn apply(self, scores: &Tensor) -> Result<Tensor> {
        match self {
            Self::None => Ok(scores.clone()),
            Self::Softmax => ops::softmax(scores, -1),
            Self::Logistic => ops::sigmoid(scores),
            Self::SoftmaxZero => {
                let is_zero = ops::le(ops::abs(scores)?, 1e-7)?;
                ops::softmax(&ops::masked_fill(scores, &is_zero, f64::NEG_INFINITY)?, -1)
            }
            Self::Probit => probit(scores),
        }
    }

    /// Two columns from the one score of a linear model or an SVM, which is a probability unless it is a logit.
    pub fn apply_to_both_classes(self, score: &Tensor) -> Result<Tensor> {
        let other = if self == Self::Logistic { ops::neg(score) } else { ops::sub(1, score) }?;
        let both = ops::cat(&[&other, score], -1)?;
        if matches!(self, Self::Logistic | Self::Probit) { self.apply(&both) } else { Ok(both) }
    }
}

/// The normal distribution's quantile, by Winitzki's approximation of the inverse error function. That is right to only
/// three digits, but is what ONNX Runtime and ONNX's reference both compute.
fn probit(p: &Tensor) -> Result<Tensor> {
    const A: f64 = 0.147;
    let x = ops::sub(ops::mul(p, 2)?, 1)?;
    let logarithm = ops::log(&ops::mul(ops::sub(1, &x)?, ops::add(1, &x)?)?)?;
    let centre = ops::add(ops::mul(&logarithm, 0.5)?, 2.0 / (PI * A))?;
    let root = ops::sqrt(&ops::sub(ops::square(&centre)?, ops::div(&logarithm, A)?)?)?;
    ops::mul(ops::sqrt(&ops::sub(root, centre)?)?, ops::mul(ops::sign(&x)?, SQRT_2)?)
}

/// The names of a classifier's classes.
#[derive(Clone)]
pub struct Labels {
    names: Value,
    count: usize,
}

impl Labels {
    /// Reads whichever of the two attributes the node has.
    pub fn read(call: &Call, ints_attribute: &str, strings_attribute: &str) -> Result<Self> {
        let names = list(call, &[ints_attribute, strings_attribute])?;
        Ok(Self { count: length(&names)?, names })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The label of each class in `indices`.
    pub fn pick(&self, indices: &Tensor) -> Result<Value> {
        take(&self.names, indices)
    }
}
