//! Pooling.

use tegula_core::{DType, Dim, Result, Shape, ensure};
use tegula_runtime::assumptions::is_zero;
use tegula_runtime::{Tensor, ops};

use super::window::{AutoPad, Geometry, sizes};
use super::{Call, Operator, axes_from, many, one, positions_along, widened};
use crate::Attributes;

pub const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, |call| average(call, call.input(0)?)),
    one("GlobalAveragePool", 1, |call| widened(call.input(0)?, |x| ops::mean(x, axes_from(2, x), true))),
    one("GlobalLpPool", 2, |call| norm(call, |powers| ops::sum(powers, axes_from(2, powers), true))),
    one("GlobalMaxPool", 1, |call| ops::amax(call.input(0)?, axes_from(2, call.input(0)?), true)),
    one("LpPool", 2, lp_pool),
    many("MaxPool", 1, max_pool),
    one("MaxUnpool", 9, unpool),
];

struct Pooling {
    kernel: Vec<usize>,
    geometry: Geometry,
    ceil_mode: bool,
    /// By how much the window is larger than each padded axis. The geometry has that much more padding at the end.
    excess: Vec<Dim>,
}

impl Pooling {
    fn new(call: &Call) -> Result<Self> {
        let kernel = kernel_shape(call)?;
        let mut geometry = Geometry::new(call, call.input(0)?, &Shape::from(&kernel[..]))?;
        // The padding of `SAME_*` is chosen so that nothing is left to round.
        let may_round = matches!(geometry.auto_pad, AutoPad::Explicit | AutoPad::Valid);
        let ceil_mode = call.flag_or("ceil_mode", false)? && may_round;
        if !may_round {
            geometry.centre_sparse_windows();
        }
        let mut excess = vec![Dim::ZERO; kernel.len()];
        for axis in (0..kernel.len()).filter(|_| may_round) {
            let lacking = (-&geometry.room(axis)).maximum(0);
            if is_zero(&lacking, true) != Some(true) {
                geometry.after[axis] = &geometry.after[axis] + &lacking;
                excess[axis] = lacking;
            }
        }
        Ok(Self { kernel, geometry, ceil_mode, excess })
    }

    /// As in ONNX Runtime, a window that is too large still counts, unless it is so by a whole stride.
    fn without_oversized_windows(&self, pooled: Tensor) -> Result<Tensor> {
        let mut oversized =
            (2..).zip(&self.excess).zip(&self.geometry.strides).filter(|((_, excess), _)| **excess != 0);
        oversized.try_fold(pooled, |y, ((axis, excess), &stride)| {
            let count = y.dim(axis)? - excess / stride;
            ensure!(*count.bounds().end() >= 0, ShapeMismatch, "the window is larger than axis {axis} by {excess}");
            ops::narrow(&y, axis, 0, count)
        })
    }

    /// How many elements of a window lie on the input or on the padding that was asked for.
    fn elements_inside(&self) -> Dim {
        let axes = self.kernel.iter().zip(&self.excess).zip(&self.geometry.dilations);
        axes.map(|((&size, excess), &dilation)| Dim::from(size) - excess.div_ceil(dilation)).product()
    }

    fn window(&self) -> ops::Window {
        self.geometry.window().ceil_mode(self.ceil_mode)
    }

    /// The same windows, with padding under whatever would hang over the end.
    fn with_overhang_as_padding(mut self) -> Self {
        let Geometry { input, reach, strides, before, after, .. } = &mut self.geometry;
        for axis in (0..input.len()).filter(|_| self.ceil_mode) {
            let (room, stride) = (&input[axis] + &before[axis], strides[axis]);
            let last = (&room + &after[axis] - &reach[axis]).div_ceil(stride).minimum((&room - 1) / stride);
            after[axis] = last * stride + &reach[axis] - room;
        }
        Self { ceil_mode: false, ..self }
    }

    /// The row-major position in `x` of the first element under each window that has the window's maximum.
    fn positions_of(&self, maxima: &Tensor, x: &Tensor) -> Result<Tensor> {
        // Each spatial axis becomes two: the window's place, and the element within it.
        let (shape, windows, rank) = (x.shape(), maxima.shape(), 2 + 2 * self.kernel.len());
        let Geometry { input, strides, dilations, before, .. } = &self.geometry;
        let mut position =
            ops::add(ops::mul(positions_along(0, &shape[0], rank)?, &shape[1])?, positions_along(1, &shape[1], rank)?)?;
        let (mut inside, mut maxima) = (Tensor::scalar(true), maxima.clone());
        for (axis, &size) in self.kernel.iter().enumerate() {
            let start = ops::mul(positions_along(2 + 2 * axis, &windows[2 + axis], rank)?, Dim::from(strides[axis]))?;
            let offset = ops::mul(positions_along(3 + 2 * axis, &size.into(), rank)?, Dim::from(dilations[axis]))?;
            let at = ops::sub(ops::add(start, offset)?, &before[axis])?;
            let clamped = ops::clamp(&at, 0, &input[axis] - 1)?;
            inside = ops::and(inside, ops::eq(at, &clamped)?)?;
            position = ops::add(ops::mul(position, &input[axis])?, clamped)?;
            maxima = ops::unsqueeze(&maxima, 3 + 2 * axis as i64)?;
        }
        let seen = ops::index_select(&ops::flatten(x, 0, -1)?, 0, &position)?;
        let wins = ops::and(inside, ops::or(ops::eq(&seen, maxima)?, ops::ne(&seen, &seen)?)?)?;
        let elements: Vec<i64> = (3..rank as i64).step_by(2).collect();
        ops::amin(&ops::where_(&wins, position, shape.numel() - 1)?, elements, false)
    }
}

fn kernel_shape(call: &Call) -> Result<Vec<usize>> {
    sizes(call, "kernel_shape", call.required("kernel_shape", Attributes::ints)?.len(), 1)
}

/// The p-norm, given a way to sum.
fn norm(call: &Call, sum: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let order = call.positive("p", Some(2))? as f64;
    widened(call.input(0)?, |x| ops::pow(sum(&ops::pow(ops::abs(x)?, order)?)?, order.recip()))
}

fn lp_pool(call: &Call) -> Result<Tensor> {
    let pooling = Pooling::new(call)?.with_overhang_as_padding();
    let count = Shape::from(&pooling.kernel[..]).numel();
    let sums = |powers: &Tensor| ops::mul(ops::avg_pool(powers, &pooling.kernel, &pooling.window(), true)?, count);
    pooling.without_oversized_windows(norm(call, sums)?)
}

/// Pools `x`, which has the shape of the node's first input.
pub fn average(call: &Call, x: &Tensor) -> Result<Tensor> {
    let (mut pooling, count_padding) = (Pooling::new(call)?, call.flag_or("count_include_pad", false)?);
    // PyTorch and ONNX Runtime never count what hangs over. Only ONNX has dilated windows, and its own case counts it.
    let is_dilated = pooling.geometry.dilations.iter().any(|&dilation| dilation > 1);
    if count_padding && is_dilated && call.get("pads").is_none() {
        pooling = pooling.with_overhang_as_padding();
    }
    let (all, inside) = (Shape::from(&pooling.kernel[..]).numel(), pooling.elements_inside());
    // Before opset 19, ONNX Runtime divides by the whole of a window that is too large.
    let recounts = count_padding && inside != all && (call.opset() >= 19 || pooling.ceil_mode);
    pooling.without_oversized_windows(widened(x, |x| {
        let means = ops::avg_pool(x, &pooling.kernel, &pooling.window(), count_padding)?;
        if recounts { ops::div(ops::mul(means, all)?, inside) } else { Ok(means) }
    })?)
}

fn max_pool(call: &Call) -> Result<Vec<Tensor>> {
    let (x, pooling) = (call.input(0)?, Pooling::new(call)?);
    let maxima = pooling.without_oversized_windows(ops::max_pool(x, &pooling.kernel, &pooling.window())?)?;
    if !call.wants_outputs_from(1) {
        return Ok(vec![maxima]);
    }
    let mut positions = pooling.positions_of(&maxima, x)?;
    if call.flag_or("storage_order", false)? {
        let order: Vec<i64> = [0, 1].into_iter().chain(axes_from(2, x).into_iter().rev()).collect();
        let numbers =
            ops::reshape(&ops::arange(0, x.shape().numel(), 1, DType::I64)?, ops::permute(x, &order)?.shape())?;
        positions = ops::index_select(&ops::flatten(&ops::permute(&numbers, order)?, 0, -1)?, 0, &positions)?;
    }
    Ok(vec![maxima, positions])
}

fn unpool(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let geometry = Geometry::new(call, x, &Shape::from(&kernel_shape(call)?[..]))?;
    let shape: Shape = if call.optional(2)?.is_some() {
        call.dims(2)?.into()
    } else {
        let spatial =
            (0..x.rank() - 2).map(|axis| geometry.spread(axis) - &geometry.before[axis] - &geometry.after[axis]);
        x.shape()[..2].iter().cloned().chain(spatial).collect()
    };
    ensure!(shape.len() == x.rank(), ShapeMismatch, "the output_shape {shape} does not suit {}", x.shape());
    let mut result = ops::zeros([shape.numel()], x.dtype())?;
    ops::scatter_(&mut result, 0, &ops::flatten(call.input(1)?, 0, -1)?, ops::flatten(x, 0, -1)?, None)?;
    ops::reshape(&result, shape)
}
