//! Normalisation.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, axes_from, many, one, widened, working_type};

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 7, batch).note("Training only from opset 14"),
    one("GroupNormalization", 18, group),
    one("InstanceNormalization", 1, |call| {
        widened(call.input(0)?, |x| ops::group_norm(x, x.dim(1)?, call.optional(1)?, call.optional(2)?, epsilon(call)?))
    }),
    many("LayerNormalization", 1, layer),
    one("LpNormalization", 1, lp),
    one("MeanVarianceNormalization", 9, mean_variance),
    one("RMSNormalization", 23, |call| {
        let (x, scale) = (call.input(0)?, call.input(1)?);
        ops::cast(&ops::rms_norm(x, call.int_or("axis", -1)?, Some(scale), epsilon(call)?)?, scale.dtype())
    }),
];

fn epsilon(call: &Call) -> Result<f64> {
    call.float_or("epsilon", 1e-5).map(f64::from)
}

fn batch(call: &Call) -> Result<Vec<Tensor>> {
    let (x, epsilon) = (call.input(0)?, epsilon(call)?);
    let wide = |index| ops::cast(call.input(index)?, working_type(x.dtype()));
    let (scale, bias, mean, variance) = (wide(1)?, wide(2)?, wide(3)?, wide(4)?);
    // MXNet's exporter turns `spatial` off, and still gives one statistic for each channel.
    if (!call.flag_or("spatial", true)? && scale.rank() > 1) || x.rank() == 1 {
        // The statistics are for each element of a sample, and so broadcast as they are.
        let factor = ops::mul(scale, ops::rsqrt(&ops::add(variance, epsilon)?)?)?;
        return Ok(vec![widened(x, |x| ops::add(ops::mul(ops::sub(x, mean)?, factor)?, bias))?]);
    }
    let normalize =
        |mean, variance| widened(x, |x| ops::batch_norm(x, mean, variance, Some(&scale), Some(&bias), epsilon));
    if !call.flag_or("training_mode", false)? {
        ensure!(!call.wants_outputs_from(1), Unsupported, "its statistics are only given with training_mode");
        return Ok(vec![normalize(&mean, &variance)?]);
    }
    let (samples, axes) = (wide(0)?, [vec![0], axes_from(2, x)].concat());
    let (batch_mean, batch_variance) = (ops::mean(&samples, &axes, false)?, ops::var(&samples, &axes, 0, false)?);
    let momentum = f64::from(call.float_or("momentum", 0.9)?);
    let blend = |running: &Tensor, current: &Tensor| {
        ops::cast(&ops::add(ops::mul(running, momentum)?, ops::mul(current, 1.0 - momentum)?)?, call.input(3)?.dtype())
    };
    Ok(vec![normalize(&batch_mean, &batch_variance)?, blend(&mean, &batch_mean)?, blend(&variance, &batch_variance)?])
}

fn group(call: &Call) -> Result<Tensor> {
    let (x, groups) = (call.input(0)?, call.positive("num_groups", None)?);
    // Before opset 21 there is one scale and one bias for each group.
    let per_channel = |index| match (call.opset(), call.input(index)?) {
        (21.., parameter) => Ok(parameter.clone()),
        (_, parameter) => {
            let repeats = x.dim(1)? / parameter.dim(0)?;
            ops::flatten(&ops::tile(&ops::unsqueeze(parameter, 1)?, [1.into(), repeats])?, 0, 1)
        }
    };
    widened(x, |x| ops::group_norm(x, groups, Some(&per_channel(1)?), Some(&per_channel(2)?), epsilon(call)?))
}

/// Older opsets have it too, as ONNX Runtime's optimiser wrote it before it became standard.
fn layer(call: &Call) -> Result<Vec<Tensor>> {
    let (x, axis, epsilon) = (call.input(0)?, call.int_or("axis", -1)?, epsilon(call)?);
    let normalized = ops::layer_norm(x, axis, Some(call.input(1)?), call.optional(2)?, epsilon)?;
    if !call.wants_outputs_from(1) {
        return Ok(vec![normalized]);
    }
    let (wide, axes) = (ops::cast(x, working_type(x.dtype()))?, axes_from(x.shape().axis(axis)?, x));
    let inverse_deviation = ops::rsqrt(&ops::add(ops::var(&wide, &axes, 0, true)?, epsilon)?)?;
    let stash = call.dtype_or("stash_type", DType::F32)?;
    Ok(vec![normalized, ops::cast(&ops::mean(&wide, &axes, true)?, stash)?, ops::cast(&inverse_deviation, stash)?])
}

fn lp(call: &Call) -> Result<Tensor> {
    let (axis, order) = (call.int_or("axis", -1)?, call.int_or("p", 2)?);
    ensure!(matches!(order, 1 | 2), Unsupported, "p must be 1 or 2, not {order}");
    widened(call.input(0)?, |x| {
        // Scaled to at most 1 first, so that the sum neither overflows nor vanishes.
        let peak = ops::amax(&ops::abs(x)?, axis, true)?;
        let x = ops::div(x, ops::where_(&ops::isinf(&peak)?, 1, &peak)?)?;
        let norm = match order {
            1 => ops::sum(&ops::abs(&x)?, axis, true)?,
            _ => ops::sqrt(&ops::sum(&ops::mul(&x, &x)?, axis, true)?)?,
        };
        ops::where_(&ops::eq(peak, 0)?, 0, ops::div(x, norm)?)
    })
}

fn mean_variance(call: &Call) -> Result<Tensor> {
    widened(call.input(0)?, |x| {
        let axes = call.ints("axes")?.unwrap_or(&[0, 2, 3]);
        let axes = if axes.is_empty() { &axes_from(0, x) } else { axes };
        let deviation = ops::add(ops::sqrt(&ops::var(x, axes, 0, true)?)?, call.float_or("epsilon", 1e-9)?)?;
        ops::div(ops::sub(x, ops::mean(x, axes, true)?)?, deviation)
    })
}
