//! Operators that read or write the positions which another tensor names.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::ops::Reduction;
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, StringUse, along, known, one, positions_along, working_type};

const SCATTERS: StringUse = StringUse::Moves(&[0, 2]);

pub const OPERATORS: &[Operator] = &[
    one("Compress", 9, compress).moving_elements(),
    one("Gather", 1, |call| ops::index_select(call.input(0)?, call.int_or("axis", 0)?, call.input(1)?))
        .moving_elements(),
    one("GatherElements", 11, |call| ops::gather(call.input(0)?, call.int_or("axis", 0)?, call.input(1)?))
        .moving_elements(),
    one("GatherND", 11, gather_nd).moving_elements(),
    one("NonZero", 9, |call| ops::transpose(&ops::nonzero(call.input(0)?)?, 0, 1)),
    one("ReverseSequence", 10, reverse_sequence).moving_elements(),
    one("Scatter", 9, scatter_elements).on_strings(SCATTERS),
    one("ScatterElements", 11, scatter_elements).on_strings(SCATTERS),
    one("ScatterND", 11, |call| scatter(call, |x, values, reduction| scatter_nd(x, call.input(1)?, values, reduction)))
        .on_strings(SCATTERS),
    one("TensorScatter", 24, tensor_scatter).moving_elements().on_strings(StringUse::Moves(&[0, 1])),
];

fn compress(call: &Call) -> Result<Tensor> {
    let (x, axis) = match call.int("axis")? {
        Some(axis) => (call.input(0)?.clone(), axis),
        None => (call.input(0)?.flatten(0, -1)?, 0),
    };
    // As in ONNX Runtime, the part of the condition past the axis is ignored.
    let condition = ops::slice(call.input(1)?, 0, 0, x.dim(axis)?, 1)?;
    ops::index_select(&x, axis, &ops::nonzero(&condition)?.squeeze(1)?)
}

/// Splits the last axis of `indices` into one tensor for each axis of `x` that it indexes. The first `shared` axes of
/// `x` and `indices` correspond.
fn coordinates(x: &Tensor, indices: &Tensor, shared: usize) -> Result<Vec<Tensor>> {
    let depth = known(&indices.dim(-1)?)?;
    let fits = shared < indices.rank() && depth <= x.rank().saturating_sub(shared);
    ensure!(fits, ShapeMismatch, "indices of shape {} do not suit {}", indices.shape(), x.shape());
    let batch = (0..shared).map(|axis| positions_along(axis, &indices.shape()[axis], indices.rank() - 1));
    batch.chain((0..depth).map(|axis| ops::select(indices, -1, axis))).collect()
}

/// Indices with no coordinates each name the whole tensor, which is position 0 of a new first axis.
fn whole_tensor(indices: &Tensor) -> Result<Tensor> {
    ops::zeros(&indices.shape()[..indices.rank() - 1], DType::I64)
}

fn gather_nd(call: &Call) -> Result<Tensor> {
    let (x, indices) = (call.input(0)?, call.input(1)?);
    match &coordinates(x, indices, call.int_or("batch_dims", 0)? as usize)?[..] {
        [] => ops::index_select(&ops::unsqueeze(x, 0)?, 0, &whole_tensor(indices)?),
        coordinates => ops::index(x, &Vec::from_iter(coordinates)),
    }
}

pub fn scatter_nd(x: &Tensor, indices: &Tensor, values: &Tensor, reduction: Option<Reduction>) -> Result<Tensor> {
    let coordinates = coordinates(x, indices, 0)?;
    if coordinates.is_empty() {
        let indices = ops::unsqueeze(&whole_tensor(indices)?, -1)?;
        return ops::squeeze(&scatter_nd(&ops::unsqueeze(x, 0)?, &indices, values, reduction)?, 0);
    }
    let mut x = x.clone();
    ops::index_put_(&mut x, &Vec::from_iter(&coordinates), values, reduction)?;
    Ok(x)
}

fn scatter_elements(call: &Call) -> Result<Tensor> {
    scatter(call, |x, values, reduction| {
        let mut x = x.clone();
        ops::scatter_(&mut x, call.int_or("axis", 0)?, call.input(1)?, values, reduction)?;
        Ok(x)
    })
}

fn scatter(call: &Call, write: impl Fn(&Tensor, &Tensor, Option<Reduction>) -> Result<Tensor>) -> Result<Tensor> {
    use Reduction::{Max, Mean, Min, Product, Sum};
    let choices = [
        ("none", None),
        ("add", Some(Sum)),
        ("mul", Some(Product)),
        ("max", Some(Max)),
        ("min", Some(Min)),
        ("mean", Some(Mean)),
    ];
    let (x, values, reduction) = (call.input(0)?, call.input(2)?, call.choice("reduction", &choices)?);
    if reduction != Some(Mean) {
        return write(x, values, reduction);
    }
    // The value that was there counts as one of those averaged.
    let dtype = x.dtype();
    let wide = if dtype.is_float() {
        working_type(dtype)
    } else if dtype.is_signed() {
        DType::I64
    } else {
        DType::U64
    };
    let totals = write(&ops::cast(x, wide)?, values, Some(Sum))?;
    let counts = write(&ops::ones(x.shape(), wide)?, &ops::ones(values.shape(), wide)?, Some(Sum))?;
    ops::cast(&if dtype.is_float() { ops::div(totals, counts) } else { ops::floor_divide(totals, counts) }?, dtype)
}

fn reverse_sequence(call: &Call) -> Result<Tensor> {
    let (x, time) = (call.input(0)?, call.int_or("time_axis", 0)?);
    let shape = x.shape();
    let steps = positions_along(shape.axis(time)?, &x.dim(time)?, x.rank())?;
    let lengths = along(&call.indices(1)?, shape.axis(call.int_or("batch_axis", 1)?)?, x.rank())?;
    let sources = ops::where_(&ops::lt(&steps, &lengths)?, ops::sub(ops::sub(&lengths, 1)?, &steps)?, &steps)?;
    ops::gather(x, time, &ops::broadcast_to(&sources, shape)?)
}

fn tensor_scatter(call: &Call) -> Result<Tensor> {
    let (mut cache, update, axis) = (call.input(0)?.clone(), call.input(1)?, call.int_or("axis", -2)?);
    let mut places = positions_along(update.shape().axis(axis)?, &update.dim(axis)?, update.rank())?;
    if call.optional(2)?.is_some() {
        places = ops::add(places, along(&call.indices(2)?, 0, update.rank())?)?;
    }
    if call.choice("mode", &[("linear", false), ("circular", true)])? {
        places = ops::remainder(places, cache.dim(axis)?)?;
    }
    ops::scatter_(&mut cache, axis, &ops::broadcast_to(&places, update.shape())?, update, None)?;
    Ok(cache)
}
