//! The operators of classical machine learning. Where their specification is silent, they follow ONNX Runtime.

pub mod encoders;
pub mod features;
pub mod linear;
mod lists;
mod lookup;
pub mod maps;
mod scores;
pub mod svm;
pub mod trees;

use tegula_core::{DType, Dim, Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

use super::Call;

pub const ML: &str = "ai.onnx.ml";

/// Samples as an `f32` matrix, with one in each row. A vector is one sample.
fn as_rows(x: &Tensor) -> Result<Tensor> {
    match x.rank() {
        1 => ops::unsqueeze(&x.cast(DType::F32)?, 0),
        2 => x.cast(DType::F32),
        _ => bail!(ShapeMismatch, "it takes a vector or a matrix, not the shape {}", x.shape()),
    }
}

/// The matrix, which must have `width` columns. A width that a trace does not know is checked by each run.
fn of_width(rows: &Tensor, width: impl Into<Dim>, columns: &str) -> Result<Tensor> {
    let (width, given) = (width.into(), rows.dim(1)?);
    ensure!(given.may_equal(&width), ShapeMismatch, "it has {width} {columns}, but its input has {given}");
    ops::reshape(rows, [rows.dim(0)?, width])
}

/// The node's input as rows of features, as many as `weights` has columns.
fn features_for(call: &Call, weights: &Tensor) -> Result<Tensor> {
    of_width(&as_rows(call.input(0)?)?, weights.dim(1)?, "features")
}
