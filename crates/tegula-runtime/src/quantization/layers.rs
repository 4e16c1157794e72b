//! Layers on affine-quantized operands, computed on their integers. Each gives what the float layer would give on the
//! dequantized operands, or `None` where that layer is the better way.

use tegula_core::{DType, Result, ensure};

use super::conv::{IntegerConv, with_bias};
use crate::Tensor;
use crate::ops::{self, Window};

/// A sum of this many products of two 8-bit integers, less their zero points, fits an `i32`.
const MAX_DEPTH: i64 = i32::MAX as i64 / (255 * 255);

/// A tensor of `(quants - zero_point) * scale`.
pub struct Quantized {
    /// `u8` or `i8`.
    pub quants: Tensor,
    /// It has no axes or, for weights, one value for each channel of the result.
    pub scale: Tensor,
    /// Of the shape of the scale, and the type of the quants.
    pub zero_point: Option<Tensor>,
}

impl Quantized {
    /// The scale of a layer's input. Any other shape would be taken for one along the result's channels.
    fn only_scale(&self) -> Result<&Tensor> {
        ensure!(self.scale.rank() == 0, ShapeMismatch, "the input must have one scale, not {}", self.scale.shape());
        Ok(&self.scale)
    }
}

/// As [`ops::matmul`].
pub fn matmul(x: &Quantized, weights: &Quantized) -> Result<Option<Tensor>> {
    if x.quants.rank() < 2 || weights.quants.rank() < 2 || !weights.quants.dim(-2)?.is_at_most(&MAX_DEPTH.into()) {
        return Ok(None);
    }
    let sums = ops::matmul_integer(&x.quants, &weights.quants, x.zero_point.as_ref(), weights.zero_point.as_ref())?;
    scaled(&sums, x.only_scale()?, &weights.scale).map(Some)
}

/// As [`ops::conv`].
pub fn conv(
    x: &Quantized,
    weights: &Quantized,
    bias: Option<&Tensor>,
    window: Window,
    groups: usize,
) -> Result<Option<Tensor>> {
    let zero_points = [x.zero_point.as_ref(), weights.zero_point.as_ref()];
    let conv = IntegerConv { x: &x.quants, weights: &weights.quants, zero_points, window, groups };
    if conv.is_quicker_in_f32() || !conv.depth().is_at_most(&MAX_DEPTH.into()) {
        return Ok(None);
    }
    with_bias(&scaled(&conv.by_gemm()?, x.only_scale()?, &weights.scale)?, bias).map(Some)
}

/// Dequantizes the `i32` result of an integer GEMM.
pub fn scaled(sums: &Tensor, row_scale: &Tensor, column_scale: &Tensor) -> Result<Tensor> {
    ops::mul(sums.cast(DType::F32)?, ops::mul(row_scale.cast(DType::F32)?, column_scale.cast(DType::F32)?)?)
}
