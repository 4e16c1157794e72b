//! Reductions, running reductions and selection by order.

use tegula_core::{Dim, Result, bail};
use tegula_runtime::assumptions::is_zero;
use tegula_runtime::ops::PadMode;
use tegula_runtime::{Tensor, ops, shape};

use super::{Call, Operator, axes_from, distinct_axes, known, many, one, widened};

pub const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, |call| position_of(call, ops::argmax)),
    one("ArgMin", 1, |call| position_of(call, ops::argmin)),
    one("CumProd", 26, |call| running(call, ops::cumprod, 1)),
    one("CumSum", 11, |call| running(call, ops::cumsum, 0)),
    one("LogCumSumExp", 29, |call| widened(call.input(0)?, |x| running_log_sum_exp(x, call.int_or("axis", 0)?))),
    one("ReduceL1", 1, |call| reduce(call, 18, |x, axes, keep| ops::sum(&ops::abs(x)?, axes, keep))),
    one("ReduceL2", 1, |call| reduce_wide(call, |x, axes, keep| ops::sqrt(&ops::sum(&ops::mul(x, x)?, axes, keep)?))),
    one("ReduceLogSum", 1, |call| reduce_wide(call, |x, axes, keep| ops::log(&ops::sum(x, axes, keep)?))),
    one("ReduceLogSumExp", 1, |call| reduce_wide(call, |x, axes, keep| ops::logsumexp(x, axes, keep))),
    one("ReduceMax", 1, |call| reduce(call, 18, |x, axes, keep| ops::amax(x, axes, keep))),
    one("ReduceMean", 1, |call| reduce_wide(call, mean)),
    one("ReduceMin", 1, |call| reduce(call, 18, |x, axes, keep| ops::amin(x, axes, keep))),
    one("ReduceProd", 1, |call| reduce(call, 18, |x, axes, keep| ops::prod(x, axes, keep))),
    one("ReduceSum", 1, |call| reduce(call, 13, |x, axes, keep| ops::sum(x, axes, keep))),
    one("ReduceSumSquare", 1, |call| reduce(call, 18, |x, axes, keep| ops::sum(&ops::mul(x, x)?, axes, keep))),
    many("TopK", 1, top_k),
];

/// The axes were an attribute until opset `axes_input_since`.
fn reduce(
    call: &Call,
    axes_input_since: i64,
    formula: impl Fn(&Tensor, &[i64], bool) -> Result<Tensor>,
) -> Result<Tensor> {
    let x = call.input(0)?;
    let mut axes = distinct_axes(call.moved_ints("axes", axes_input_since, 1)?.unwrap_or_default(), x);
    if axes.is_empty() && !call.flag_or("noop_with_empty_axes", false)? {
        axes = axes_from(0, x);
    }
    formula(x, &axes, call.flag_or("keepdims", true)?)?.cast(x.dtype())
}

fn reduce_wide(call: &Call, formula: fn(&Tensor, &[i64], bool) -> Result<Tensor>) -> Result<Tensor> {
    reduce(call, 18, |x, axes, keep| widened(x, |x| formula(x, axes, keep)))
}

/// The standard leaves the mean of nothing open, and ONNX Runtime gives 0.
fn mean(x: &Tensor, axes: &[i64], keep: bool) -> Result<Tensor> {
    let means = ops::mean(x, axes, keep)?;
    let count: Dim = axes.iter().filter_map(|&axis| x.dim(axis).ok()).product();
    if is_zero(&count, false) == Some(false) {
        return Ok(means);
    }
    ops::where_(&ops::eq(ops::from_dims(&[count], shape![])?, 0)?, 0, means)
}

fn position_of(call: &Call, first: fn(&Tensor, i64, bool) -> Result<Tensor>) -> Result<Tensor> {
    let (x, axis, keep) = (call.input(0)?, call.int_or("axis", 0)?, call.flag_or("keepdims", true)?);
    if !call.flag_or("select_last_index", false)? {
        return first(x, axis, keep);
    }
    ops::sub(x.dim(axis)? - 1, first(&ops::flip(x, axis)?, axis, keep)?)
}

/// Moves the elements on by `count` positions of an axis, with `fill` coming in at the start.
fn shifted(x: &Tensor, axis: i64, count: i64, fill: f64) -> Result<Tensor> {
    let position = x.shape().axis(axis)?;
    let pads = |count| (0..x.rank()).map(|axis| if axis == position { count } else { 0 }).collect::<Vec<i64>>();
    ops::pad(x, pads(count), pads(-count), PadMode::Constant(fill.into()))
}

fn running(call: &Call, inclusive: fn(&Tensor, i64) -> Result<Tensor>, neutral: u8) -> Result<Tensor> {
    let Some(axis) = call.number::<i64>(1)? else { bail!(InvalidData, "it has no axis") };
    let reversed = if call.flag_or("reverse", false)? { vec![axis] } else { Vec::new() };
    let mut x = ops::flip(call.input(0)?, &reversed)?;
    if call.flag_or("exclusive", false)? {
        x = shifted(&x, axis, 1, neutral.into())?;
    }
    ops::flip(&inclusive(&x, axis)?.cast(x.dtype())?, reversed)
}

/// Doubles the length of the summed run at each step. One shift by the greatest value would lose early small terms.
fn running_log_sum_exp(x: &Tensor, axis: i64) -> Result<Tensor> {
    let steps = usize::BITS - known(&x.dim(axis)?)?.saturating_sub(1).leading_zeros();
    (0..steps).try_fold(x.clone(), |x, step| {
        let earlier = shifted(&x, axis, 1 << step, f64::NEG_INFINITY)?;
        let (high, low) = (ops::maximum(&x, &earlier)?, ops::minimum(&x, &earlier)?);
        let sum = ops::add(&high, ops::log1p(&ops::exp(&ops::sub(low, &high)?)?)?)?;
        ops::where_(&ops::isinf(&high)?, &high, sum)
    })
}

fn top_k(call: &Call) -> Result<Vec<Tensor>> {
    let count = if call.opset() < 10 { call.positive("k", None)?.into() } else { call.dim(1)? };
    let (values, positions) =
        ops::topk(call.input(0)?, count, call.int_or("axis", -1)?, call.flag_or("largest", true)?)?;
    Ok(vec![values, positions])
}
