//! Convolution.

use tegula_core::{Dim, Result, Shape, ensure};
use tegula_runtime::ops::Window;
use tegula_runtime::quantization::conv::IntegerConv;
use tegula_runtime::{Tensor, ops};

use super::quantization::{per_axis, requantized, rescaling};
use super::window::{AutoPad, Geometry, sizes};
use super::{Call, Operator, as_scalar, one};

pub const OPERATORS: &[Operator] = &[
    one("Conv", 1, |call| convolve(call, call.input(0)?, call.input(1)?, call.optional(2)?)),
    one("ConvInteger", 10, |call| integer(call, [0, 1], [2, 3])?.sums()),
    one("ConvTranspose", 1, transposed),
    one("QLinearConv", 10, requantizing),
];

pub fn kernel(call: &Call, weights: &Tensor) -> Result<Shape> {
    let kernel = Shape::from(weights.shape().get(2..).unwrap_or_default());
    if let Some(stated) = call.ints("kernel_shape")? {
        let agrees = stated.len() == kernel.len() && kernel.iter().zip(stated).all(|(a, &b)| a.may_equal(&b.into()));
        ensure!(agrees, ShapeMismatch, "the kernel_shape {stated:?} is not that of the weights {}", weights.shape());
    }
    Ok(kernel)
}

/// The window and the number of groups.
pub fn settings(call: &Call, x: &Tensor, weights: &Tensor) -> Result<(Window, usize)> {
    Ok((Geometry::new(call, x, &kernel(call, weights)?)?.window(), call.positive("group", Some(1))?))
}

/// A convolution with the attributes of `call`.
pub fn convolve(call: &Call, x: &Tensor, weights: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    let (window, groups) = settings(call, x, weights)?;
    ops::conv(x, weights, bias, &window, groups)
}

/// Takes the positions of the operands among the inputs, and those of their zero points.
fn integer<'a>(call: &'a Call, operands: [usize; 2], zeros: [usize; 2]) -> Result<IntegerConv<'a>> {
    let (x, weights) = (call.input(operands[0])?, call.input(operands[1])?);
    let (window, groups) = settings(call, x, weights)?;
    Ok(IntegerConv { x, weights, zero_points: [call.optional(zeros[0])?, call.optional(zeros[1])?], window, groups })
}

fn requantizing(call: &Call) -> Result<Tensor> {
    let (sums, zero) = (integer(call, [0, 3], [2, 5])?.float_sums(call.optional(8)?)?, call.input(7)?);
    let factor = rescaling(call, &as_scalar(call.input(1)?)?, &per_axis(call.input(4)?, 1, &sums)?)?;
    requantized(&ops::mul(sums, factor)?, Some(zero), zero.dtype())
}

fn transposed(call: &Call) -> Result<Tensor> {
    let (x, weights) = (call.input(0)?, call.input(1)?);
    let mut geometry = Geometry::as_written(call, x, &kernel(call, weights)?)?;
    let axes = geometry.input.len();
    let extra = sizes(call, "output_padding", axes, 0)?;
    let wanted: Vec<Dim> = match (call.ints("output_shape")?, geometry.auto_pad) {
        // Some exporters put the batch and the channels in front.
        (Some(shape), _) => {
            ensure!(
                [axes, axes + 2].contains(&shape.len()),
                InvalidData,
                "the output_shape {shape:?} needs {axes} axes"
            );
            shape[shape.len() - axes..].iter().map(|&extent| extent.into()).collect()
        }
        (None, AutoPad::SameUpper | AutoPad::SameLower) => {
            geometry.input.iter().zip(&geometry.strides).map(|(extent, &stride)| extent * stride).collect()
        }
        (None, _) => Vec::new(),
    };
    for (axis, wanted) in wanted.into_iter().enumerate() {
        geometry.split_padding(axis, &(geometry.spread(axis) + extra[axis] - wanted));
    }
    let window = geometry.window().output_padding(&extra[..]);
    ops::conv_transpose(x, weights, call.optional(2)?, &window, call.positive("group", Some(1))?)
}
