//! Operators that sum overlapping neighbourhoods, as a pooling or a transposed convolution.

use tegula_core::{DType, Dim, Result, Shape, ensure};
use tegula_runtime::ops::Window;
use tegula_runtime::{Tensor, ops, shape};

use super::window::Geometry;
use super::{Call, Operator, one, widened};

/// Bounds the work for each element. Models use 3 or 5.
const MAX_RESPONSE_SIZE: usize = 1024;

pub const OPERATORS: &[Operator] = &[
    one("Col2Im", 18, |call| widened(call.input(0)?, |columns| fold(call, columns))),
    one("LRN", 1, |call| widened(call.input(0)?, |x| local_response(call, x))),
];

/// Adds each column to the block of the image that it was cut from.
fn fold(call: &Call, columns: &Tensor) -> Result<Tensor> {
    let (image, block, [batch, depth, count]) =
        (Shape::from(call.dims(1)?), Shape::from(call.dims(2)?), columns.dims()?);
    let (taps, axes) = (block.numel(), image.len());
    let result = image.splice(0..0, &[batch.clone(), depth / &taps]);
    let geometry = Geometry::new(call, &ops::zeros(shape![], DType::Bool)?.broadcast_to(&result)?, &block)?;
    let blocks = geometry.output();
    let unreached = (0..axes).map(|axis| {
        let reached = (&blocks[axis] - 1) * geometry.strides[axis] + &geometry.reach[axis];
        &image[axis] + &geometry.before[axis] + &geometry.after[axis] - reached
    });
    let window = geometry.window().output_padding(unreached.collect::<Shape>());
    ensure!(blocks.numel().may_equal(&count), ShapeMismatch, "the image has {blocks} blocks, but there are {count}");

    let planes = columns.reshape(blocks.splice(0..0, &[batch * &result[1], taps.clone()]))?;
    let placements = ops::eye(&taps, &taps, columns.dtype())?.reshape(block.splice(0..0, &[taps, Dim::ONE]))?;
    ops::conv_transpose(&planes, &placements, None, &window, 1)?.reshape(result)
}

/// Divides by a power of the mean square of the neighbouring channels.
fn local_response(call: &Call, x: &Tensor) -> Result<Tensor> {
    let (size, shape) = (call.positive("size", None)?, x.shape());
    ensure!(shape.len() >= 2, ShapeMismatch, "{shape} has no axis of channels");
    ensure!(size <= MAX_RESPONSE_SIZE, Unsupported, "the size {size} is over the limit of {MAX_RESPONSE_SIZE}");
    let squares = ops::mul(x, x)?.reshape(shape![&shape[0], 1, &shape[1], Shape::from(&shape[2..]).numel()])?;
    let window = Window::default().stride([1]).uneven_padding([(size - 1) / 2, 0], [size / 2, 0]);
    let energy = ops::avg_pool(&squares, [size, 1], &window, true)?.reshape(shape)?;
    let level = ops::add(ops::mul(energy, call.float_or("alpha", 1e-4)?)?, call.float_or("bias", 1.0)?)?;
    match call.float_or("beta", 0.75)? {
        // Nearly every model keeps the default, and roots are several times faster than a power.
        0.75 => ops::div(x, ops::mul(&level, level.sqrt()?)?.sqrt()?),
        beta => ops::div(x, ops::pow(level, beta)?),
    }
}
