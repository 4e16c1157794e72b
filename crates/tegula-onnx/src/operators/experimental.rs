//! Operators that ONNX withdrew in opset 10. Models converted from Caffe, Core ML and Keras before then still have them.

use tegula_core::{Dim, Result, bail, ensure};
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, along, one, slicing, widened};
use crate::Attributes;

const WITHDRAWN: &str = "Withdrawn in opset 10";

pub const OPERATORS: &[Operator] = &[
    one("Affine", 1, |call| ops::add(times(call, call.input(0)?, "alpha")?, call.float_or("beta", 0.0)?))
        .note(WITHDRAWN),
    one("Crop", 1, crop).note(WITHDRAWN),
    one("DynamicSlice", 1, |call| slicing::slice(call, 1)).note(WITHDRAWN),
    one("ImageScaler", 1, |call| widened(call.input(0)?, |x| scale_image(call, x))).note(WITHDRAWN),
    one("ParametricSoftplus", 1, |call| stretched(call, ops::softplus)).note(WITHDRAWN),
    one("Scale", 1, |call| times(call, call.input(0)?, "scale")).note(WITHDRAWN),
    one("ScaledTanh", 1, |call| stretched(call, ops::tanh)).note(WITHDRAWN),
];

fn times(call: &Call, x: &Tensor, factor: &str) -> Result<Tensor> {
    ops::mul(x, call.float_or(factor, 1.0)?)
}

/// `alpha * function(beta * x)`
fn stretched(call: &Call, function: fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    widened(call.input(0)?, |x| times(call, &function(&times(call, x, "beta")?)?, "alpha"))
}

fn scale_image(call: &Call, x: &Tensor) -> Result<Tensor> {
    let biases = call.floats("bias")?.unwrap_or(&[0.0]);
    ops::add(times(call, x, "scale")?, along(&Tensor::from_slice(biases, [biases.len()])?, 1, x.rank())?)
}

/// Cuts a border from images. A `scale` is the size of what is left, and overrides the far sides.
fn crop(call: &Call) -> Result<Tensor> {
    let (x, border) = (call.input(0)?, call.required("border", Attributes::ints)?);
    let (&[left, top, right, bottom], [_, _, height, width]) = (border, x.dims()?) else {
        bail!(InvalidData, "the border must be four sizes, not {border:?}")
    };
    ensure!(border.iter().all(|&side| side >= 0), InvalidData, "the border {border:?} is negative");
    let [height, width] = match call.ints("scale")? {
        None => [height - top - bottom, width - left - right],
        Some(&[height, width]) => [height, width].map(Dim::from),
        Some(other) => bail!(InvalidData, "the scale must be two sizes, not {other:?}"),
    };
    ops::narrow(&ops::narrow(x, 2, top, height)?, 3, left, width)
}
