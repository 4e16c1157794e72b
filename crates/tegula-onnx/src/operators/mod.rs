//! What each ONNX operator means, in terms of `ops::*`. A family is one file, with a table named `OPERATORS`.

mod activation;
mod attention;
mod call;
mod cast;
mod convolution;
mod creation;
mod dequantized;
mod detection;
mod einsum;
mod elementwise;
mod experimental;
mod flex_attention;
mod flow;
mod indexing;
mod linalg;
mod losses;
mod low_bit;
mod microsoft;
mod ml;
mod neighbourhoods;
mod normalization;
mod packing;
mod pooling;
mod quantization;
mod recurrent;
mod reduction;
mod registry;
mod resize;
mod rotary;
mod sampling;
mod shaping;
mod signal;
mod slicing;
mod stateful;
mod text;
mod unique;
mod window;

use std::collections::HashSet;

use tegula_core::{DType, Dim, Result, Shape, error};
use tegula_runtime::{Tensor, ops};

use call::Call;
pub use dequantized::Dequantized;
pub use flex_attention::flex_attention;
pub use indexing::scatter_nd;
pub use registry::{Body, Operator, find, newest_opset};
use registry::{many, one, values};
pub use slicing::pad_end;
use text::StringUse;
pub use text::join_values;

const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    attention::OPERATORS,
    cast::OPERATORS,
    convolution::OPERATORS,
    creation::OPERATORS,
    detection::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    experimental::OPERATORS,
    flex_attention::OPERATORS,
    flow::OPERATORS,
    indexing::OPERATORS,
    linalg::OPERATORS,
    losses::OPERATORS,
    microsoft::attention::OPERATORS,
    microsoft::block_quantized::OPERATORS,
    microsoft::distance::OPERATORS,
    microsoft::fused::OPERATORS,
    microsoft::grouped_attention::OPERATORS,
    microsoft::norms::OPERATORS,
    microsoft::quantized::OPERATORS,
    ml::encoders::OPERATORS,
    ml::features::OPERATORS,
    ml::linear::OPERATORS,
    ml::maps::OPERATORS,
    ml::svm::OPERATORS,
    ml::trees::OPERATORS,
    neighbourhoods::OPERATORS,
    normalization::OPERATORS,
    packing::OPERATORS,
    pooling::OPERATORS,
    quantization::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    rotary::OPERATORS,
    sampling::OPERATORS,
    shaping::OPERATORS,
    signal::OPERATORS,
    slicing::OPERATORS,
    stateful::OPERATORS,
    text::OPERATORS,
    unique::OPERATORS,
];

const ARITHMETIC_FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    convolution::OPERATORS,
    einsum::OPERATORS,
    elementwise::OPERATORS,
    linalg::OPERATORS,
    normalization::OPERATORS,
    pooling::OPERATORS,
    reduction::OPERATORS,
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

/// Each of `axes` once, however often and from whichever end it is named.
fn distinct_axes(mut axes: Vec<i64>, x: &Tensor) -> Vec<i64> {
    let (shape, mut seen) = (x.shape(), HashSet::new());
    axes.retain(|&axis| shape.axis(axis).map_or(true, |position| seen.insert(position)));
    axes
}

/// A tensor with one element as a 0-D one, which broadcasts without adding axes.
fn as_scalar(x: &Tensor) -> Result<Tensor> {
    ops::reshape(x, Shape::default())
}
