//! Layers whose operands both come from `DequantizeLinear`, computed on the integers instead: QDQ fusion.
//!
//! It cannot be a rewrite, since tracing folds a constant's `DequantizeLinear` to floats before any rewrite sees it.

use tegula_core::{DType, Dim, Result};
use tegula_runtime::{RunOptions, Tensor, ops, set_trace_label};

use super::convolution::plus_bias;
use super::integer_convolution::{channels_first, is_shallow, sums};
use super::linalg::finish_gemm;
use super::microsoft::quantized::scaled;
use super::quantization::dequantize;
use super::{Call, as_scalar};
use crate::Value;
use crate::graph::Node;

/// A sum of this many products of two 8-bit integers, less their zero points, fits an `i32`.
const MAX_DEPTH: i64 = i32::MAX as i64 / (255 * 255);

/// A `DequantizeLinear` node, from 8 bits to `f32` by known parameters, that has yet to be applied.
pub struct Dequantized<'a>(Call<'a>);

/// A quantized tensor whose scale and zero point are each one value, or a vector along the axis that becomes a result's
/// channels.
struct Operand<'a> {
    quantized: &'a Tensor,
    scale: Tensor,
    zero: Option<Tensor>,
}

impl<'a> Dequantized<'a> {
    pub fn new(node: &'a Node, inputs: Vec<Option<Value>>, options: &'a RunOptions) -> Option<Self> {
        let call = Call { node, inputs, options };
        let (dtype, scale, zero) = (call.input(0).ok()?.dtype(), call.input(1).ok()?, call.optional(2).ok()?);
        let is_known = |parameter: &Tensor, dtype| parameter.dtype() == dtype && !parameter.is_traced();
        let is_plain = matches!(dtype, DType::U8 | DType::I8)
            && is_known(scale, DType::F32)
            && zero.is_none_or(|zero| is_known(zero, dtype) && zero.shape().numel() == scale.shape().numel())
            && ["block_size", "output_dtype"].iter().all(|name| call.int_or(name, 0).is_ok_and(|value| value == 0));
        is_plain.then_some(Self(call))
    }

    pub fn floats(&self) -> Result<Tensor> {
        set_trace_label(Some(self.0.node.label.clone()));
        dequantize(&self.0).map_err(|error| error.context(&self.0.node.label))
    }

    /// What a `Conv`, `Gemm` or `MatMul` gives for these operands and its other `inputs`, unless it needs their floats.
    pub fn layer(node: &Node, [x, weights]: [&Self; 2], inputs: Vec<Option<Value>>) -> Result<Option<Tensor>> {
        let call = &Call { node, inputs, options: x.0.options };
        let (Some(x), shape) = (x.operand(None)?, weights.0.input(0)?.shape()) else { return Ok(None) };
        let (name, rank) = (node.operator_name(), shape.len());
        let is_transposed = name == "Gemm" && call.flag_or("transB", false)?;
        let (channel_axis, depth): (usize, Dim) = match (&name[..], x.quantized.rank(), rank) {
            ("Conv", _, 3..) if !is_shallow(call, &shape)? => (0, shape[1..].iter().product()),
            ("Gemm", 2, 2) if !call.flag_or("transA", false)? => {
                (usize::from(!is_transposed), shape[usize::from(is_transposed)].clone())
            }
            ("MatMul", 2.., 2..) => (rank - 1, shape[rank - 2].clone()),
            _ => return Ok(None),
        };
        let is_exact = depth.is_at_most(&MAX_DEPTH.into());
        let Some(weights) = weights.operand(Some(channel_axis))?.filter(|_| is_exact) else { return Ok(None) };
        let zeros = [x.zero.as_ref(), weights.zero.as_ref()];
        if name == "Conv" {
            let product = scaled(&sums(call, [x.quantized, weights.quantized], zeros)?, &x.scale, &weights.scale)?;
            return channels_first(&plus_bias(&product, call.optional(2)?)?).map(Some);
        }
        let columns = if is_transposed { weights.quantized.transpose(0, 1)? } else { weights.quantized.clone() };
        let product =
            scaled(&ops::matmul_integer(x.quantized, &columns, zeros[0], zeros[1])?, &x.scale, &weights.scale)?;
        if name == "Gemm" { finish_gemm(call, &product) } else { Ok(product) }.map(Some)
    }

    fn operand(&self, channel_axis: Option<usize>) -> Result<Option<Operand<'_>>> {
        let (quantized, scale, zero) = (self.0.input(0)?, self.0.input(1)?, self.0.optional(2)?);
        let count = scale.shape().numel();
        if count == 1 {
            return Ok(Some(Operand { quantized, scale: as_scalar(scale)?, zero: zero.map(as_scalar).transpose()? }));
        }
        let axis = quantized.shape().axis(self.0.int_or("axis", 1)?).ok();
        if !axis.is_some_and(|axis| Some(axis) == channel_axis && quantized.shape()[axis] == count) {
            return Ok(None);
        }
        let vector = |parameter: &Tensor| parameter.reshape([&count]);
        Ok(Some(Operand { quantized, scale: vector(scale)?, zero: zero.map(vector).transpose()? }))
    }
}
