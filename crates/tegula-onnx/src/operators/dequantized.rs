//! Translates a QDQ group, a layer whose operands both come from `DequantizeLinear`, to one quantized layer.
//!
//! A rewrite could not find the group, since tracing folds a constant's `DequantizeLinear` to floats.

use tegula_core::{DType, Result};
use tegula_runtime::quantization::layers::{self, Quantized};
use tegula_runtime::{RunOptions, Tensor, set_trace_label};

use super::convolution::settings;
use super::linalg::finish_gemm;
use super::quantization::dequantize;
use super::{Call, as_scalar};
use crate::Value;
use crate::graph::Node;

/// A `DequantizeLinear` node, from 8 bits to `f32` by known parameters, that has yet to be applied.
pub struct Dequantized<'a>(Call<'a>);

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
        let name = node.operator_name();
        let is_transposed = name == "Gemm" && call.flag_or("transB", false)?;
        let channel_axis = if name == "Conv" || is_transposed { 0 } else { -1 };
        let (Some(x), Some(mut weights)) = (x.operand(None)?, weights.operand(Some(channel_axis))?) else {
            return Ok(None);
        };
        match (&name[..], x.quants.rank(), weights.quants.rank()) {
            ("Conv", ..) => {
                let (window, groups) = settings(call, &x.quants, &weights.quants)?;
                layers::conv(&x, &weights, call.optional(2)?, window, groups)
            }
            ("Gemm", 2, 2) if !call.flag_or("transA", false)? => {
                if is_transposed {
                    weights.quants = weights.quants.transpose(0, 1)?;
                }
                layers::matmul(&x, &weights)?.map(|product| finish_gemm(call, &product)).transpose()
            }
            ("MatMul", ..) => layers::matmul(&x, &weights),
            _ => Ok(None),
        }
    }

    /// `None` unless it has one scale, or one for each position of `channel_axis`.
    fn operand(&self, channel_axis: Option<i64>) -> Result<Option<Quantized>> {
        let (quants, scale, zero) = (self.0.input(0)?.clone(), self.0.input(1)?, self.0.optional(2)?);
        let (shape, count) = (quants.shape(), scale.shape().numel());
        let channel_axis = channel_axis.and_then(|axis| shape.axis(axis).ok()).filter(|&axis| shape[axis] == count);
        if count != 1 && (channel_axis.is_none() || channel_axis != shape.axis(self.0.int_or("axis", 1)?).ok()) {
            return Ok(None);
        }
        let flat = |parameter: &Tensor| if count == 1 { as_scalar(parameter) } else { parameter.reshape([&count]) };
        Ok(Some(Quantized { quants, scale: flat(scale)?, zero_point: zero.map(flat).transpose()? }))
    }
}
