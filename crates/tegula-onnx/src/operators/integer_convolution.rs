//! Convolution of 8-bit integers.

use tegula_core::{DType, Dim, Result, Shape};
use tegula_runtime::ops::PadMode;
use tegula_runtime::{Tensor, ops, shape};

use super::convolution::{convolve, kernel, plus_bias};
use super::quantization::{centred, per_axis, requantized, rescaling};
use super::window::Geometry;
use super::{Call, Operator, as_scalar, one, positions_along};

/// A sum of this many products of two 8-bit integers, less their zero points, is exact in `f32`.
const EXACT_DEPTH: i64 = (1 << f32::MANTISSA_DIGITS) / (255 * 255);
/// With fewer channels, im2col costs more than the 8-bit GEMM saves. Nor does the CPU take Winograd's method for so
/// few, which would not be exact.
const FEW_CHANNELS: i64 = 4;

pub const OPERATORS: &[Operator] = &[one("ConvInteger", 10, integer), one("QLinearConv", 10, requantizing)];

fn integer(call: &Call) -> Result<Tensor> {
    let (operands, zeros) = ([call.input(0)?, call.input(1)?], [call.optional(2)?, call.optional(3)?]);
    let shape = operands[1].shape();
    let depth: Dim = shape.iter().skip(1).product();
    if is_shallow(call, &shape)? && depth.is_at_most(&EXACT_DEPTH.into()) {
        return float_sums(call, operands, zeros, None)?.cast(DType::I32);
    }
    channels_first(&sums(call, operands, zeros)?)
}

fn requantizing(call: &Call) -> Result<Tensor> {
    let (operands, zeros) = ([call.input(0)?, call.input(3)?], [call.optional(2)?, call.optional(5)?]);
    // A sum that `f32` cannot hold would be rounded before it is scaled in any case.
    let bias = call.optional(8)?.map(|bias| bias.cast(DType::F32)).transpose()?;
    let sums = if is_shallow(call, &operands[1].shape())? {
        float_sums(call, operands, zeros, bias.as_ref())?
    } else {
        channels_first(&plus_bias(&sums(call, operands, zeros)?.cast(DType::F32)?, bias.as_ref())?)?
    };
    let (factor, zero) =
        (rescaling(call, &as_scalar(call.input(1)?)?, &per_axis(call.input(4)?, 1, &sums)?)?, call.input(7)?);
    requantized(&ops::mul(sums, factor)?, Some(zero), zero.dtype())
}

/// Whether each filter reads so few channels that it is quicker in `f32`.
pub fn is_shallow(call: &Call, weights: &Shape) -> Result<bool> {
    let has_few = weights.get(1).and_then(Dim::as_i64).is_some_and(|channels| channels < FEW_CHANNELS);
    Ok(has_few || call.positive("group", Some(1))? > 1)
}

/// The rounding changes nothing, but keeps a later scale from being moved into the weights.
fn float_sums(
    call: &Call,
    operands: [&Tensor; 2],
    zeros: [Option<&Tensor>; 2],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    ops::round(&convolve(call, &centred(operands[0], zeros[0], 1)?, &centred(operands[1], zeros[1], 0)?, bias)?)
}

pub fn channels_first(x: &Tensor) -> Result<Tensor> {
    let last = x.rank() as i64 - 1;
    x.permute([0, last].into_iter().chain(1..last).collect::<Vec<_>>())
}

/// The `i32` result, with its channels last.
pub fn sums(call: &Call, [x, weights]: [&Tensor; 2], [zero, weight_zeros]: [Option<&Tensor>; 2]) -> Result<Tensor> {
    let (kernel, groups) = (kernel(call, weights)?, call.positive("group", Some(1))?);
    let geometry = Geometry::new(call, x, &kernel)?;
    let (filters, channels, taps) = (weights.dim(0)?, weights.dim(1)?, kernel.numel());
    let (x, zero) = unsigned(&ops::shaped("the input", x, x.shape().with(1, &channels * groups))?, zero)?;
    let (pixels, depth) = (geometry.output().splice(0..0, &[x.dim(0)?]), &taps * &channels);
    let for_each_pixel = |count: &Dim| [&pixels[..], std::slice::from_ref(count)].concat();
    let patches = patches(&x, zero.as_ref(), &geometry, &kernel)?;
    let columns =
        weights.flatten(2, -1)?.transpose(1, 2)?.reshape(shape![groups, &filters / groups, &depth])?.transpose(1, 2)?;
    if groups == 1 {
        let rows = patches.reshape(for_each_pixel(&depth))?;
        return ops::matmul_integer(&rows, &columns.squeeze(0)?, zero.as_ref(), weight_zeros);
    }
    let rows = patches.reshape(shape![pixels.numel(), taps, groups, channels])?.permute([2, 0, 1, 3])?.flatten(2, 3)?;
    let by_group = |zeros: &Tensor| match zeros.shape().numel() == 1 {
        true => as_scalar(zeros),
        false => zeros.broadcast_to([&filters])?.reshape(columns.shape().with(1, 1)),
    };
    let product =
        ops::matmul_integer(&rows, &columns, zero.as_ref(), weight_zeros.map(by_group).transpose()?.as_ref())?;
    product.transpose(0, 1)?.reshape(for_each_pixel(&filters))
}

/// The integer GEMM takes `u8`, and there are fewer elements to convert before im2col repeats them.
fn unsigned(x: &Tensor, zero: Option<&Tensor>) -> Result<(Tensor, Option<Tensor>)> {
    let zero = zero.map(as_scalar).transpose()?;
    if x.dtype() != DType::I8 || zero.as_ref().is_some_and(|zero| zero.dtype() != DType::I8) {
        return Ok((x.clone(), zero));
    }
    let plus_128 = |x: &Tensor| ops::xor(ops::bitcast(x, DType::U8)?, 0x80);
    Ok((plus_128(x)?, Some(plus_128(&zero.unwrap_or(Tensor::scalar(0_i8)))?)))
}

/// im2col, as `[batch, positions, taps, channels]`.
fn patches(x: &Tensor, zero: Option<&Tensor>, geometry: &Geometry, kernel: &Shape) -> Result<Tensor> {
    let (axes, result) = (kernel.len(), geometry.output());
    let channels_last = x.permute([0].into_iter().chain(2..axes as i64 + 2).chain([1]).collect::<Vec<_>>())?;
    let is_unpadded = geometry.before.iter().chain(geometry.after.iter()).all(|count| *count == 0);
    if is_unpadded && kernel.numel() == 1 && geometry.strides.iter().all(|&stride| stride == 1) {
        return channels_last.flatten(1, -2)?.unsqueeze(2);
    }
    let [before, after] = [&geometry.before, &geometry.after].map(|pads| pads.splice(axes..axes, &[0.into()]));
    let padded = ops::pad(&channels_last, before, after, PadMode::Constant(zero.map_or(0.into(), Into::into)))?;
    let mut places = Tensor::scalar(0_i64);
    for axis in 0..axes {
        let corners = ops::mul(positions_along(axis, &result[axis], 2 * axes)?, geometry.strides[axis] as i64)?;
        let within = ops::mul(positions_along(axes + axis, &kernel[axis], 2 * axes)?, geometry.dilations[axis] as i64)?;
        places = ops::add(ops::mul(places, padded.dim(axis as i64 + 1)?)?, ops::add(corners, within)?)?;
    }
    ops::index_select(&padded.flatten(1, -2)?, 1, &places.reshape([result.numel(), kernel.numel()])?)
}
