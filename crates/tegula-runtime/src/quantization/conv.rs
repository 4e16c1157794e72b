//! Convolution of 8-bit integers, as im2col and an integer GEMM.

use tegula_core::{DType, Dim, Result, Shape, TensorType};
use tegula_graph::Op;
use tegula_graph::op::{self, Conv, Epilogue, Padding};

use super::affine::Granularity;
use crate::ops::{self, PadMode, Window, with_trailing_axes};
use crate::{Tensor, shape};

/// A sum of this many products of two 8-bit integers, less their zero points, is exact in `f32`.
const EXACT_DEPTH: i64 = (1 << f32::MANTISSA_DIGITS) / (255 * 255);
/// With fewer channels, im2col costs more than the 8-bit GEMM saves. Nor does the CPU take Winograd's method for so
/// few, which would not be exact.
const FEW_CHANNELS: i64 = 4;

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
        self.groups > 1 || channels.is_some_and(|channels| channels < FEW_CHANNELS)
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
        let result = Op::Conv(conv, Epilogue::default()).infer(&types)?.shape;

        let kernel = Shape::from(&weights.shape()[2..]);
        let (filters, channels, taps) = (weights.dim(0)?, weights.dim(1)?, kernel.numel());
        let (x, zero) = unsigned(&ops::shaped("the input", x, x.shape().with(1, &channels * groups))?, zero)?;
        let pixels = result.splice(1..2, &[]);
        let for_each_pixel = |count: &Dim| [&pixels[..], std::slice::from_ref(count)].concat();
        let patches = im2col(&x, zero.as_ref(), &kernel, &window, &padding, &result[2..].into())?;
        let columns = weights.flatten(2, -1)?.transpose(1, 2)?;
        let columns = columns.reshape(shape![groups, &filters / groups, self.depth()])?.transpose(1, 2)?;
        if groups == 1 {
            let rows = patches.reshape(for_each_pixel(&self.depth()))?;
            return ops::matmul_integer(&rows, &columns.squeeze(0)?, zero.as_ref(), weight_zeros);
        }
        let rows = patches.reshape(shape![pixels.numel(), taps, groups, channels])?;
        let by_group = |zeros: &Tensor| match zeros.shape().numel() == 1 {
            true => zeros.reshape(shape![]),
            false => zeros.broadcast_to([&filters])?.reshape(columns.shape().with(1, 1)),
        };
        let (rows, weight_zeros) =
            (rows.permute([2, 0, 1, 3])?.flatten(2, 3)?, weight_zeros.map(by_group).transpose()?);
        let product = ops::matmul_integer(&rows, &columns, zero.as_ref(), weight_zeros.as_ref())?;
        product.transpose(0, 1)?.reshape(for_each_pixel(&filters))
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

/// The integer GEMM takes `u8`, and there are fewer elements to convert before im2col repeats them.
fn unsigned(x: &Tensor, zero: Option<&Tensor>) -> Result<(Tensor, Option<Tensor>)> {
    let zero = zero.map(|zero| zero.reshape(shape![])).transpose()?;
    if x.dtype() != DType::I8 || zero.as_ref().is_some_and(|zero| zero.dtype() != DType::I8) {
        return Ok((x.clone(), zero));
    }
    Ok((ops::unsigned(x)?, Some(ops::unsigned(&zero.unwrap_or(Tensor::scalar(0_i8)))?)))
}

/// What the window sees at each of its `positions`, as `[batch, positions, taps, channels]`.
fn im2col(
    x: &Tensor,
    zero: Option<&Tensor>,
    kernel: &Shape,
    op::Window { stride, dilation }: &op::Window,
    Padding { before, after }: &Padding,
    positions: &Shape,
) -> Result<Tensor> {
    let axes = kernel.len();
    let channels_last = x.permute([0].into_iter().chain(2..axes as i64 + 2).chain([1]).collect::<Vec<_>>())?;
    let is_unpadded = before.iter().chain(after.iter()).all(|count| *count == 0);
    if is_unpadded && kernel.numel() == 1 && stride.iter().all(|&stride| stride == 1) {
        return channels_last.flatten(1, -2)?.unsqueeze(2);
    }
    let [before, after] = [before, after].map(|pads| pads.splice(axes..axes, &[0.into()]));
    let padded = ops::pad(&channels_last, before, after, PadMode::Constant(zero.map_or(0.into(), Into::into)))?;
    let multiples = |count: &Dim, step: usize, trailing_axes| {
        with_trailing_axes(&ops::mul(ops::iota(count)?, step as i64)?, trailing_axes)
    };
    let mut places = Tensor::scalar(0_i64);
    for (axis, later) in (0..axes).zip((0..axes).rev()) {
        let corners = multiples(&positions[axis], stride[axis], axes + later)?;
        let within = multiples(&kernel[axis], dilation[axis], later)?;
        places = ops::add(ops::mul(places, padded.dim(axis as i64 + 1)?)?, ops::add(corners, within)?)?;
    }
    ops::index_select(&padded.flatten(1, -2)?, 1, &places.reshape([positions.numel(), kernel.numel()])?)
}
