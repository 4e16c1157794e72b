//! Convolution of 8-bit integers, with exact sums.

use tegula_core::{DType, Dim, Result, Shape, TensorType};
use tegula_graph::Op;
use tegula_graph::op::{Conv, Epilogue, Patches};

use super::affine::Granularity;
use crate::Tensor;
use crate::ops::{self, Window};

/// A sum of this many products of two 8-bit integers, less their zero points, is exact in `f32`.
const EXACT_DEPTH: i64 = (1 << f32::MANTISSA_DIGITS) / (255 * 255);
/// Groups of fewer channels would leave most of the 8-bit GEMM's lanes empty.
const FEW_CHANNELS: i64 = 16;

/// The arguments of [`ops::conv`], for 8-bit operands.
pub struct IntegerConv<'a> {
    /// `[batch, in, ..]`
    pub x: &'a Tensor,
    /// `[out, in / groups, ..]`
    pub weights: &'a Tensor,
    /// Those of `x` and of the weights, which may have one for each filter.
    pub zero_points: [Option<&'a Tensor>; 2],
    /// How the filters move.
    pub window: Window,
    /// How many groups the channels are split into.
    pub groups: usize,
}

impl IntegerConv<'_> {
    /// The exact sums, as `i32`.
    pub fn sums(&self) -> Result<Tensor> {
        match self.is_quicker_in_f32() && self.depth().is_at_most(&EXACT_DEPTH.into()) {
            true => self.in_f32(None)?.cast(DType::I32),
            false => channels_first(&self.by_gemm()?),
        }
    }

    /// The sums plus an integer bias, as `f32`. One that `f32` cannot hold is rounded, as scaling would do in any case.
    pub fn float_sums(&self, bias: Option<&Tensor>) -> Result<Tensor> {
        let bias = bias.map(|bias| bias.cast(DType::F32)).transpose()?;
        match self.is_quicker_in_f32() {
            true => self.in_f32(bias.as_ref()),
            false => with_bias(&self.by_gemm()?.cast(DType::F32)?, bias.as_ref()),
        }
    }

    /// How many products each sum has.
    pub(super) fn depth(&self) -> Dim {
        self.weights.shape().iter().skip(1).product()
    }

    pub(super) fn is_quicker_in_f32(&self) -> bool {
        let channels = self.weights.shape().get(1).and_then(Dim::as_i64);
        self.groups > 1 && channels.is_some_and(|channels| channels < FEW_CHANNELS)
    }

    fn in_f32(&self, bias: Option<&Tensor>) -> Result<Tensor> {
        let (x, weights) = (centred(self.x, self.zero_points[0], 1)?, centred(self.weights, self.zero_points[1], 0)?);
        // The rounding changes nothing, but keeps a later scale from being moved into the weights.
        ops::round(&ops::conv(&x, &weights, bias, &self.window, self.groups)?)
    }

    /// The `i32` sums, with their channels last.
    pub(super) fn by_gemm(&self) -> Result<Tensor> {
        let &IntegerConv { x, weights, zero_points: [zero, weight_zeros], groups, .. } = self;
        let (window, padding) = self.window.resolve("conv", &vec![1; weights.rank().saturating_sub(2)], false)?;
        // The float op's shape rule checks the operands too.
        let conv = Box::new((Conv { window: window.clone(), groups, transposed: false }, padding.clone()));
        let types = [x, weights].map(|operand| TensorType::new(DType::F32, operand.shape()));
        Op::Conv(conv, Epilogue::default()).infer(&types)?;

        let (kernel, filters) = (Shape::from(&weights.shape()[2..]).sizes()?, weights.dim(0)?);
        let is_unpadded = padding.before.iter().chain(padding.after.iter()).all(|count| *count == 0);
        let op = match is_unpadded && kernel.iter().chain(&window.stride).all(|&size| size == 1) {
            true => Op::MatMulInteger(None),
            false => Op::ConvInteger(Box::new(Patches { kernel, window, padding }), None),
        };
        let (zero, weight_zeros) = (ops::zero_point(x, zero)?, ops::zero_point(weights, weight_zeros)?);
        // Before any view, the conversion cancels that of the layer before.
        let x =
            channels_last(&ops::shaped("the input", &ops::unsigned(x)?, x.shape().with(1, weights.dim(1)? * groups))?)?;
        let columns = channels_last(weights)?.flatten(1, -1)?.transpose(0, 1)?;
        if groups == 1 {
            return ops::integer_product(op, [&x, &columns, &zero, &weight_zeros]);
        }
        let weight_zeros = weight_zeros.reshape([weight_zeros.shape().numel()])?.broadcast_to([&filters])?;
        let group_sums = |group: usize| {
            let own = |all: &Tensor| ops::narrow(all, -1, all.dim(-1)? / groups * group, all.dim(-1)? / groups);
            ops::integer_product(op.clone(), [&own(&x)?, &own(&columns)?, &zero, &own(&weight_zeros)?])
        };
        ops::cat(&(0..groups).map(group_sums).collect::<Result<Vec<_>>>()?, -1)
    }
}

/// `x` less its zero point, as `f32`. There may be one zero point for each position of `axis`.
pub fn centred(x: &Tensor, zero: Option<&Tensor>, axis: i64) -> Result<Tensor> {
    let x = x.cast(DType::F32)?;
    let Some(zero) = zero else { return Ok(x) };
    ops::sub(&x, Granularity::PerAxis(axis).spread(&zero.cast(DType::F32)?, &x)?)
}

/// Adds a bias to a result that has its channels last, and moves them to the second axis.
pub(super) fn with_bias(y: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let Some(bias) = bias else { return channels_first(y) };
    channels_first(&ops::add(y, ops::shaped("the bias", bias, [y.dim(-1)?])?.cast(y.dtype())?)?)
}

fn channels_first(x: &Tensor) -> Result<Tensor> {
    let last = x.rank() as i64 - 1;
    x.permute([0, last].into_iter().chain(1..last).collect::<Vec<_>>())
}

fn channels_last(x: &Tensor) -> Result<Tensor> {
    x.permute([0].into_iter().chain(2..x.rank() as i64).chain([1]).collect::<Vec<_>>())
}
