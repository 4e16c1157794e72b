//! Convolution of 8-bit codes with exact sums.

use tegula_core::{DType, Result, Shape};
use tegula_runtime::ops::PadMode;
use tegula_runtime::{Tensor, ops, shape};

use super::convolution::{convolve, kernel};
use super::kernel::shaped;
use super::quantization::{centred, per_axis, requantized, rescaling};
use super::window::Geometry;
use super::{Call, Operator, along, as_scalar, one, positions_along};

/// A sum of this many products of two centred 8-bit codes is exact in `f32`.
const EXACT_DEPTH: i64 = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", 10, |call| sums(call, [call.input(0)?, call.input(1)?], [call.optional(2)?, call.optional(3)?])),
    one("QLinearConv", 10, requantizing),
];

fn requantizing(call: &Call) -> Result<Tensor> {
    let mut sums = sums(call, [call.input(0)?, call.input(3)?], [call.optional(2)?, call.optional(5)?])?;
    if let Some(bias) = call.optional(8)? {
        sums = ops::add(&sums, along(bias, 1, sums.rank())?)?;
    }
    let (factor, zero) =
        (rescaling(call, &as_scalar(call.input(1)?)?, &per_axis(call.input(4)?, 1, &sums)?)?, call.input(7)?);
    requantized(&ops::mul(sums.cast(DType::F32)?, factor)?, Some(zero), zero.dtype())
}

fn sums(call: &Call, [x, weights]: [&Tensor; 2], [zero, weight_zeros]: [Option<&Tensor>; 2]) -> Result<Tensor> {
    let (kernel, groups) = (kernel(call, weights)?, call.positive("group", Some(1))?);
    let geometry = Geometry::new(call, x, &kernel)?;
    let (filters, channels, taps) = (weights.dim(0)?, weights.dim(1)?, kernel.numel());
    if groups > 1 && channels == 1 && taps.is_at_most(&EXACT_DEPTH.into()) {
        // One channel is too shallow for a matrix product.
        let sums = convolve(call, &centred(x, zero, 1)?, &centred(weights, weight_zeros, 0)?, None)?;
        return ops::round(&sums)?.cast(DType::I32);
    }
    let (x, result) = (shaped("the input", x, x.shape().with(1, &channels * groups))?, geometry.output());
    let (batch, depth, zero) = (x.dim(0)?, &taps * &channels, zero.map(as_scalar).transpose()?);
    let patches = patches(&x, zero.as_ref(), &geometry, &kernel)?;
    let rows = patches
        .reshape(shape![&batch * result.numel(), taps, groups, channels])?
        .permute([2, 0, 1, 3])?
        .flatten(2, 3)?;
    let columns =
        weights.flatten(2, -1)?.transpose(1, 2)?.reshape(shape![groups, &filters / groups, depth])?.transpose(1, 2)?;
    let product = if groups == 1 {
        ops::matmul_integer(&rows.squeeze(0)?, &columns.squeeze(0)?, zero.as_ref(), weight_zeros)?
    } else {
        let zeros = weight_zeros.map(|zeros| zeros.broadcast_to([&filters])?.reshape(columns.shape().with(1, 1)));
        ops::matmul_integer(&rows, &columns, zero.as_ref(), zeros.transpose()?.as_ref())?.transpose(0, 1)?
    };
    let last = result.len() as i64 + 1;
    product
        .reshape([&[batch], &result[..], &[filters]].concat())?
        .permute([0, last].into_iter().chain(1..last).collect::<Vec<_>>())
}

/// What the window covers at each of its positions, as `[batch, positions, taps, channels]`.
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
