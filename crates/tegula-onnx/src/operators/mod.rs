//! What each ONNX operator means, in terms of `ops::*`. A family is one file, with a table named `OPERATORS`.

mod activation;
mod call;
mod cast;
mod convolution;
mod creation;
mod elementwise;
mod flow;
mod indexing;
mod linalg;
mod normalization;
mod pooling;
mod quantization;
mod reduction;
mod registry;
mod shaping;
mod slicing;
mod stateful;
mod window;

use tegula_core::{DType, Dim, Result, Shape, error};
use tegula_runtime::{Tensor, ops};

use call::Call;
pub use indexing::scatter_nd;
pub use registry::{Body, NEWEST_OPSET, Operator, find};
use registry::{many, one, values};
pub use slicing::pad_end;

const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    cast::OPERATORS,
    convolution::OPERATORS,
    creation::OPERATORS,
    elementwise::OPERATORS,
    flow::OPERATORS,
    indexing::OPERATORS,
    linalg::OPERATORS,
    normalization::OPERATORS,
    pooling::OPERATORS,
    quantization::OPERATORS,
    reduction::OPERATORS,
    shaping::OPERATORS,
    slicing::OPERATORS,
    stateful::OPERATORS,
];

/// The type to compute in, so that a formula of several steps rounds to `dtype` only once.
fn working_type(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => DType::F32,
        _ => DType::F64,
    }
}

/// Applies `formula` in the [`working_type`] of `x`, and gives the result in the type of `x`.
fn widened(x: &Tensor, formula: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    ops::cast(&formula(&ops::cast(x, working_type(x.dtype()))?)?, x.dtype())
}

/// An extent as a number. This ends a trace in which it is symbolic.
fn known(extent: &Dim) -> Result<usize> {
    Ok(Shape::from([extent]).sizes()?[0])
}

/// 0, 1, 2 and so on along one axis of a tensor of rank `rank`, whose other extents are 1.
fn positions_along(axis: usize, extent: &Dim, rank: usize) -> Result<Tensor> {
    along(&ops::arange(0, extent, 1, DType::I64)?, axis, rank)
}

/// The elements of `vector` along one axis of a tensor of rank `rank`, whose other extents are 1.
fn along(vector: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    let mut shape = vec![Dim::ONE; rank];
    *shape.get_mut(axis).ok_or_else(|| error!(AxisOutOfRange, "a tensor of rank {rank} has no axis {axis}"))? =
        vector.shape().numel();
    ops::reshape(vector, shape)
}

/// The axes from `first` to the last of `x`.
fn axes_from(first: usize, x: &Tensor) -> Vec<i64> {
    (first as i64..x.rank() as i64).collect()
}

/// A tensor with one element as a 0-D one, which broadcasts without adding axes.
fn as_scalar(x: &Tensor) -> Result<Tensor> {
    ops::reshape(x, Shape::default())
}
