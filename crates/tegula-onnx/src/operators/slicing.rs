//! Cutting, joining and padding.

use tegula_core::{Dim, Result, Shape, bail, ensure};
use tegula_runtime::assumptions::is_zero;
use tegula_runtime::ops::PadMode;
use tegula_runtime::{Tensor, ops};

use super::microsoft::MICROSOFT;
use super::{Call, Operator, StringUse, axes_from, many, one};
use crate::Attributes;

pub const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 18, center_crop_pad).on_strings(StringUse::Pads(&[0])),
    one("Concat", 4, concat).moving_elements().on_strings(StringUse::Joins),
    one("Pad", 2, pad).moving_elements().on_strings(StringUse::Pads(&[0, 2])),
    one("Slice", 1, |call| slice(call, 10)).moving_elements(),
    many("Split", 2, split).moving_elements(),
    one("Trilu", 14, triangle).on_strings(StringUse::Pads(&[0])),
    one("Trilu", 1, triangle).in_domain(MICROSOFT),
];

fn concat(call: &Call) -> Result<Tensor> {
    let all = call.values()?.into_iter().map(|value| value.tensor()).collect::<Result<Vec<_>>>()?;
    joined(&all, call.required("axis", Attributes::int)?)
}

/// As `ops::cat`, but a tensor that is empty along the axis may have any other extents. Callers start a cache so.
pub fn joined(all: &[&Tensor], axis: i64) -> Result<Tensor> {
    let extent = |x: &Tensor| x.dim(if x.rank() == 1 { 0 } else { axis }).unwrap_or(Dim::ONE);
    let is_in_the_way = |x: &Tensor, other: &Tensor| -> Result<bool> {
        let clash = clash(x, other, axis);
        // If the two can never fit, the model runs only where one is empty.
        let may_fit = clash.may_equal(&Dim::ZERO);
        let stays = is_zero(&(extent(x).equals(&Dim::ZERO) * &clash), may_fit);
        ensure!(stays.is_some() || may_fit, NotConcrete, "it runs eagerly");
        Ok(stays == Some(false))
    };
    let unsure = Vec::from_iter(all.iter().copied().filter(|x| extent(x) != 0));
    let mut filled = Vec::new();
    for (index, &x) in unsure.iter().enumerate() {
        if !filled.first().or(unsure[index + 1..].last()).map_or(Ok(false), |other| is_in_the_way(x, other))? {
            filled.push(x);
        }
    }
    ops::cat(if filled.is_empty() { all } else { &filled }, axis)
}

/// 0 if two tensors can be joined along an axis, and otherwise more.
fn clash(a: &Tensor, b: &Tensor, axis: i64) -> Dim {
    let (a, b) = (a.shape(), b.shape());
    let Some(joined) = a.axis(axis).ok().filter(|_| a.len() == b.len()) else { return Dim::ONE };
    (0..a.len()).filter(|&axis| axis != joined).map(|axis| Dim::ONE - a[axis].equals(&b[axis])).sum()
}

fn triangle(call: &Call) -> Result<Tensor> {
    let (x, diagonal) = (call.input(0)?, call.optional(1)?.map_or(Ok(Dim::ZERO), |_| call.dim(1))?);
    if call.flag_or("upper", true)? { ops::triu(x, diagonal) } else { ops::tril(x, diagonal) }
}

/// The bounds and the axes were attributes until opset `since`.
pub fn slice(call: &Call, since: i64) -> Result<Tensor> {
    let (Some(starts), Some(ends)) = (call.moved_dims("starts", since, 1)?, call.moved_dims("ends", since, 2)?) else {
        bail!(InvalidData, "it needs starts and ends")
    };
    let axes = call.moved_ints("axes", since, 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.numbers(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    let lengths = [starts.len(), ends.len(), axes.len(), steps.len()];
    ensure!(lengths == [starts.len(); 4], ShapeMismatch, "its starts, ends, axes and steps number {lengths:?}");
    let x = call.input(0)?;
    ensure!(axes.len() <= x.rank(), ShapeMismatch, "it slices {} axes of {}", axes.len(), x.shape());
    (0..axes.len()).try_fold(x.clone(), |x, i| {
        // Going backward from before the first position takes that position, where Python would take none.
        let start = if steps[i] < 0 { starts[i].maximum(-&x.dim(axes[i])?) } else { starts[i].clone() };
        ops::slice(&x, axes[i], start, &ends[i], steps[i])
    })
}

fn split(call: &Call) -> Result<Vec<Tensor>> {
    let (x, axis, outputs) = (call.input(0)?, call.int_or("axis", 0)?, call.output_count());
    let lengths = call.moved_dims("split", 13, 1)?.filter(|lengths| !lengths.is_empty());
    let parts =
        lengths.as_ref().map_or_else(|| call.positive("num_outputs", Some(outputs)), |lengths| Ok(lengths.len()))?;
    ensure!(parts == outputs, InvalidData, "it makes {parts} parts, but has {outputs} outputs");
    lengths.map_or_else(|| ops::chunk(x, axis, parts), |lengths| ops::split(x, axis, lengths))
}

/// One count for each axis of `x`, from counts for the given axes.
fn on_axes(x: &Tensor, axes: &[i64], counts: &[Dim]) -> Result<Shape> {
    let mut all: Shape = (0..x.rank()).map(|_| 0).collect();
    for (&axis, count) in axes.iter().zip(counts) {
        all[x.shape().axis(axis)?] = count.clone();
    }
    Ok(all)
}

fn pad(call: &Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let Some(pads) = call.moved_dims("pads", 11, 1)? else { bail!(InvalidData, "it has no pads") };
    let axes = call.numbers(3)?.unwrap_or_else(|| axes_from(0, x));
    ensure!(pads.len() == 2 * axes.len(), ShapeMismatch, "{pads:?} is not two pads for each of {} axes", axes.len());
    let value = call.optional(2)?.map_or(call.float_or("value", 0.0)?.into(), Into::into);
    let modes = [
        ("constant", &PadMode::Constant(value)),
        ("reflect", &PadMode::Reflect),
        ("edge", &PadMode::Replicate),
        ("wrap", &PadMode::Circular),
    ];
    let (before, after) = pads.split_at(axes.len());
    let (pads, mode) = ([on_axes(x, &axes, before)?, on_axes(x, &axes, after)?], call.choice("mode", &modes)?.clone());
    let crops = pads.iter().flat_map(|pads| pads.iter()).any(|count| *count.bounds().start() < 0);
    if !crops || matches!(mode, PadMode::Constant(_)) {
        return ops::pad(x, &pads[0], &pads[1], mode);
    }
    // What is cropped away is not there to be mirrored or wrapped.
    let part = |side: usize, of: fn(&Dim, i64) -> Dim| pads[side].iter().map(|count| of(count, 0)).collect::<Shape>();
    let cropped = ops::pad(x, part(0, Dim::minimum), part(1, Dim::minimum), PadMode::Constant(0.into()))?;
    ops::pad(&cropped, part(0, Dim::maximum), part(1, Dim::maximum), mode)
}

/// Adds `count` zeros at the end of one axis.
pub fn pad_end(x: &Tensor, axis: i64, count: impl Into<Dim>) -> Result<Tensor> {
    ops::pad(x, on_axes(x, &[], &[])?, on_axes(x, &[axis], &[count.into()])?, PadMode::Constant(0.into()))
}

fn center_crop_pad(call: &Call) -> Result<Tensor> {
    let (x, wanted) = (call.input(0)?, call.dims(1)?);
    let axes = call.ints("axes")?.map_or_else(|| axes_from(0, x), <[_]>::to_vec);
    ensure!(wanted.len() == axes.len(), ShapeMismatch, "{wanted:?} is not one extent for each of {} axes", axes.len());
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for (&axis, wanted) in axes.iter().zip(wanted) {
        // Whether it is added or removed, an odd position goes at the end.
        let growth = wanted - x.dim(axis)?;
        let half = growth.maximum(0) / 2 - (-&growth).maximum(0) / 2;
        after.push(growth - &half);
        before.push(half);
    }
    ops::pad(x, on_axes(x, &axes, &before)?, on_axes(x, &axes, &after)?, PadMode::Constant(0.into()))
}
