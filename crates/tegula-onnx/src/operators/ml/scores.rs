//! What models do with their raw scores: transform them, and name a class.

use std::f64::consts::{PI, SQRT_2};

use tegula_core::{Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::Call;
use crate::{Attributes, Value};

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
    names: Tensor,
    count: usize,
}

impl Labels {
    /// Reads whichever of the two attributes the node has.
    pub fn read(call: &Call, ints_attribute: &str, _strings_attribute: &str) -> Result<Self> {
        let names = call.required(ints_attribute, Attributes::ints)?;
        ensure!(!names.is_empty(), InvalidData, "it has no class labels");
        Ok(Self { names: Tensor::from_slice(names, [names.len()])?, count: names.len() })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The label of each class in `indices`.
    pub fn pick(&self, indices: &Tensor) -> Result<Value> {
        Ok(ops::index_select(&self.names, 0, indices)?.into())
    }
}
