//! Reading an image at positions that other tensors give.

use tegula_core::{DType, Dim, Result, Shape, ensure};
use tegula_runtime::ops::PadMode;
use tegula_runtime::{Tensor, ops, shape};

use super::convolution::kernel;
use super::interpolation::Filter;
use super::kernel::shaped;
use super::microsoft::MICROSOFT;
use super::window::Geometry;
use super::{Call, Operator, along, one, positions_along, sum_of, widened};

/// Each combination of one tap for each axis is a few ops in the graph.
const MAX_TAPS: usize = 4096;

pub const OPERATORS: &[Operator] = &[
    one("AffineGrid", 20, |call| widened(call.input(0)?, |theta| affine_grid(call, theta))),
    one("DeformConv", 19, |call| widened(call.input(0)?, |x| deformable_convolution(call, x))),
    one("GridSample", 16, |call| widened(call.input(0)?, |x| grid_sample(call, x))),
    one("GridSample", 1, |call| widened(call.input(0)?, |x| grid_sample(call, x))).in_domain(MICROSOFT),
];

/// What lies beyond the edge of the image.
#[derive(Clone, Copy, PartialEq)]
enum Beyond {
    Zeros,
    Edge,
    /// The image, mirrored about the centres of the outermost elements, or else about their outer sides.
    Mirror {
        about_centres: bool,
    },
}

impl Beyond {
    /// The position within the image that stands for each of `positions`.
    fn fold(self, positions: &Tensor, extent: &Dim) -> Result<Tensor> {
        let Self::Mirror { about_centres } = self else { return ops::clamp(positions, 0, extent - 1) };
        let (margin, span) = if about_centres { (0.0, (extent - 1).maximum(1)) } else { (0.5, extent.clone()) };
        let phase = ops::remainder(ops::add(positions, margin)?, &span * 2)?;
        let mirrored = ops::sub(&span, ops::abs(&ops::sub(phase, &span)?)?)?;
        ops::clamp(&ops::sub(mirrored, margin)?, 0, extent - 1)
    }
}

/// `x` as `[batch, points, channels]`, at `positions`, which are `[batch, points]` for each spatial axis.
/// With no filter it takes the nearest element.
fn sample(x: &Tensor, positions: &[Tensor], filter: Option<Filter>, beyond: Beyond) -> Result<Tensor> {
    let shape = x.shape();
    // What lies beyond is read from a border of zeros: a weight of 0 would still let in a NaN from the edge.
    let border = i64::from(beyond == Beyond::Zeros);
    let [before, after] = [0, border].map(|count| vec![count; positions.len()]);
    let x = if border == 0 { x.clone() } else { ops::pad(x, before, after, PadMode::Constant(0.into()))? };
    // With the channels last, each tap reads whole rows.
    let rows = ops::contiguous(&x.flatten(2, -1)?.transpose(1, 2)?)?.flatten(0, 1)?;
    let mut taps = vec![(positions_along(0, &shape[0], 2)?, ops::ones(shape![], x.dtype())?)];
    for (positions, extent) in positions.iter().zip(&shape[2..]) {
        let own = match filter {
            Some(filter) => filter.taps(positions)?,
            None if beyond == Beyond::Zeros => vec![(ops::round(positions)?, ops::full_like(positions, 1)?)],
            None => vec![(ops::round(&beyond.fold(positions, extent)?)?, ops::full_like(positions, 1)?)],
        };
        ensure!(taps.len() * own.len() <= MAX_TAPS, Unsupported, "{shape} has too many axes to interpolate along");
        let mut combined = Vec::new();
        for (positions, mut weight) in own {
            let mut folded = beyond.fold(&positions, extent)?;
            if beyond == Beyond::Zeros {
                let inside = ops::eq(&folded, positions)?;
                (folded, weight) = (ops::where_(&inside, folded, extent)?, ops::where_(&inside, weight, 0)?);
            }
            let index = ops::cast(&folded, DType::I64)?;
            for (row, others) in &taps {
                combined.push((ops::add(ops::mul(row, extent + border)?, &index)?, ops::mul(others, &weight)?));
            }
        }
        taps = combined;
    }
    sum_of(taps.iter().map(|(row, weight)| ops::mul(ops::index_select(&rows, 0, row)?, weight.unsqueeze(2)?)))
}

fn grid_sample(call: &Call, x: &Tensor) -> Result<Tensor> {
    let (shape, grid) = (x.shape(), ops::cast(call.input(1)?, x.dtype())?);
    let fits = shape.len() > 2 && grid.rank() == shape.len();
    ensure!(fits, ShapeMismatch, "the grid {} does not suit {shape}", grid.shape());
    let axes = shape.len() - 2;
    let points = Shape::from(&grid.shape()[1..=axes]);
    let grid = shaped("the grid", &grid, grid.shape().with(0, &shape[0]).with(axes + 1, axes))?.flatten(1, -2)?;

    let (linear, cubic) = (Some(Filter::Linear), Some(Filter::DEFAULT_CUBIC));
    let modes = [("linear", linear), ("bilinear", linear), ("nearest", None), ("cubic", cubic), ("bicubic", cubic)];
    let about_centres = call.flag_or("align_corners", false)?;
    let paddings =
        [("zeros", Beyond::Zeros), ("border", Beyond::Edge), ("reflection", Beyond::Mirror { about_centres })];
    let positions = (0..axes).map(|axis| {
        // The grid lists the last axis first, from -1 to 1.
        let (shifted, extent) = (ops::add(ops::select(&grid, 2, axes - 1 - axis)?, 1)?, &shape[axis + 2]);
        let doubled =
            if about_centres { ops::mul(shifted, extent - 1) } else { ops::sub(ops::mul(shifted, extent)?, 1) };
        ops::mul(doubled?, 0.5)
    });
    let positions = positions.collect::<Result<Vec<_>>>()?;
    let sampled = sample(x, &positions, call.choice("mode", &modes)?, call.choice("padding_mode", &paddings)?)?;
    sampled.transpose(1, 2)?.reshape(points.splice(0..0, &shape[..2]))
}

fn affine_grid(call: &Call, theta: &Tensor) -> Result<Tensor> {
    let size = call.dims(1)?;
    ensure!(size.len() > 2, ShapeMismatch, "the size {size:?} has no spatial axes");
    let (extents, aligned) = (&size[2..], call.flag_or("align_corners", false)?);
    let theta = shaped("theta", theta, [size[0].clone(), extents.len().into(), (extents.len() + 1).into()])?;
    let mut coordinates = Vec::new();
    for (axis, extent) in extents.iter().enumerate().rev() {
        let doubled = ops::mul(ops::arange(0, extent, 1, theta.dtype())?, 2)?;
        let shifted =
            if aligned { ops::div(doubled, (extent - 1).maximum(1)) } else { ops::div(ops::add(doubled, 1)?, extent) };
        coordinates.push(along(&ops::sub(shifted?, 1)?, axis, extents.len())?.broadcast_to(extents)?);
    }
    coordinates.push(ops::ones(extents, theta.dtype())?);
    let grid = ops::stack(&coordinates, -1)?.flatten(0, -2)?.matmul(&theta.transpose(1, 2)?)?;
    grid.reshape(grid.shape().splice(1..2, extents))
}

fn deformable_convolution(call: &Call, x: &Tensor) -> Result<Tensor> {
    let wide = |index| ops::cast(call.input(index)?, x.dtype());
    let (shape, weights) = (x.shape(), wide(1)?);
    let kernel = kernel(call, &weights)?;
    let geometry = Geometry::new(call, x, &kernel)?;
    let (groups, fields) = (call.positive("group", Some(1))?, call.positive("offset_group", Some(1))?);
    let (batch, channels, axes, taps) = (&shape[0], &shape[1], kernel.len(), kernel.numel());
    let result = geometry.output();
    let with_channels = |count: Dim| result.splice(0..0, &[batch.clone(), count]);
    let (images, points) = (batch * fields, result.numel());
    let offsets = shaped("the offset", &wide(2)?, with_channels(&taps * fields * axes))?;
    let offsets = offsets.reshape(shape![&images, &taps, axes, &points])?;

    let positions = (0..axes).map(|axis| {
        let within = ops::mul(positions_along(axis, &kernel[axis], axes)?, geometry.dilations[axis] as i64)?;
        let corners = ops::mul(positions_along(axis, &result[axis], axes)?, geometry.strides[axis] as i64)?;
        let corners = ops::sub(corners, &geometry.before[axis])?.broadcast_to(&result)?.reshape([&points])?;
        let regular = ops::add(within.broadcast_to(&kernel)?.reshape(shape![&taps, 1])?, corners)?;
        ops::add(ops::select(&offsets, 2, axis)?, regular)?.flatten(1, 2)
    });
    let x = x.reshape(shape.splice(0..2, &[images.clone(), channels / fields]))?;
    let mut columns = sample(&x, &positions.collect::<Result<Vec<_>>>()?, Some(Filter::Linear), Beyond::Zeros)?;
    if call.optional(4)?.is_some() {
        let mask = shaped("the mask", &wide(4)?, with_channels(&taps * fields))?;
        columns = ops::mul(columns, mask.reshape(shape![&images, &taps * &points, 1])?)?;
    }

    let (filters, depth) = (weights.dim(0)?, channels / groups * &taps);
    let columns = columns.transpose(1, 2)?.reshape(shape![batch, groups, &depth, &points])?;
    let y = weights.reshape(shape![groups, &filters / groups, depth])?.matmul(&columns)?;
    let y = y.reshape(with_channels(filters))?;
    if call.optional(3)?.is_some() { ops::add(y, along(&wide(3)?, 1, shape.len())?) } else { Ok(y) }
}
