//! The ops by name, each with the types of its arguments. `python/tegula/ops` gives them their Python signatures.

use pyo3::exceptions::PyNotImplementedError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tegula::ops::{self, AttentionOptions, Interpolation, PadMode, Reduction, Window};
use tegula::{DType, Dim, Extents, Placement, Result, Target, Tensor};
use tegula_core::{bail, error};

use crate::call::{compute, exception};
use crate::convert::{Operand, item};
use crate::tensor::{TensorBase, wrap, wrap_all};

type Optional = Option<Tensor>;
/// `None` stands for all.
type Axes = Option<Vec<i64>>;

/// Finds the op called `$name`, reads its arguments, and hands `$run` a closure that needs no GIL.
macro_rules! dispatch {
    ($name:ident, $arguments:ident, $run:ident; $(
        $op:ident($($argument:ident: $kind:ty),*) $(|$target:ident|)? => $body:expr;
    )*) => {
        match $name {
            $(stringify!($op) => {
                let mut positions = 0..;
                $(let $argument: $kind = item($arguments, positions.next().unwrap_or_default())?;)*
                $run(Box::new(move |$($target)?| $body))
            })*
            _ => Err(PyNotImplementedError::new_err(format!("there is no op {:?}", $name))),
        }
    };
}

type Work<T> = Box<dyn FnOnce() -> Result<T> + Send>;

macro_rules! by_name {
    ($name:ident; $($op:ident)*) => {
        match $name {
            $(stringify!($op) => ops::$op,)*
            _ => return None,
        }
    };
}

fn unary(name: &str) -> Option<fn(&Tensor) -> Result<Tensor>> {
    Some(
        by_name!(name; abs acos acosh asin asinh atan atanh ceil contiguous cos cosh erf exp expm1 floor gelu gelu_tanh
        hardsigmoid hardswish isfinite isinf isnan log log10 log1p log2 neg nonzero not reciprocal relu round rsqrt
        sigmoid sign silu sin sinh softplus sqrt square tan tanh trunc),
    )
}

fn binary(name: &str) -> Option<fn(Operand, Operand) -> Result<Tensor>> {
    Some(by_name!(name; add and atan2 div eq floor_divide fmod ge gt le lt maximum minimum mul ne or pow remainder
        shift_left shift_right sub trunc_divide xor))
}

type Reduce = fn(&Tensor, Vec<i64>, bool) -> Result<Tensor>;

fn reduction(name: &str) -> Option<Reduce> {
    Some(by_name!(name; all amax amin any logsumexp mean prod sum))
}

fn or_all(axes: Axes, x: &Tensor) -> Vec<i64> {
    axes.unwrap_or_else(|| (0..x.rank() as i64).collect())
}

/// Notes where an op's result is a view of its first argument, as it would be in PyTorch.
fn note_view(name: &str, arguments: &Bound<'_, PyTuple>, result: &Bound<'_, PyAny>) {
    let takes_part = matches!(name, "chunk" | "narrow" | "select" | "slice" | "split" | "view");
    let rearranges =
        matches!(name, "broadcast_to" | "flatten" | "permute" | "reshape" | "squeeze" | "transpose" | "unsqueeze");
    if (takes_part || rearranges)
        && let Ok(first) = arguments.get_borrowed_item(0)
        && let (Ok(source), Ok(view)) = (first.cast::<TensorBase>(), result.cast::<TensorBase>())
    {
        view.get().note_view_of(source.get());
    }
}

/// Applies an op that gives one tensor.
#[pyfunction(signature = (name, *arguments))]
pub fn apply<'py>(name: &str, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    let py = arguments.py();
    let run = |work: Work<Tensor>| wrap(py, compute(py, work)?).inspect(|result| note_view(name, arguments, result));
    if let Some(op) = binary(name) {
        let (a, b) = (item(arguments, 0)?, item(arguments, 1)?);
        return run(Box::new(move || op(a, b)));
    }
    if let Some(op) = unary(name) {
        let x = item(arguments, 0)?;
        return run(Box::new(move || op(&x)));
    }
    if let Some(op) = reduction(name) {
        let (x, axes, keep) = (item(arguments, 0)?, item(arguments, 1)?, item(arguments, 2)?);
        return run(Box::new(move || op(&x, or_all(axes, &x), keep)));
    }
    dispatch! { name, arguments, run;
        to(x: Tensor, target: Target) => x.to(target);
        empty(shape: Extents, place: Placement) => ops::empty(shape, place);
        full(shape: Extents, value: Operand, place: Placement) => ops::full(shape, value, place);
        arange(start: Operand, end: Operand, step: Operand, place: Placement) => ops::arange(start, end, step, place);
        linspace(start: f64, end: f64, count: Dim, place: Placement) => ops::linspace(start, end, count, place);
        eye(rows: Dim, cols: Dim, place: Placement) => ops::eye(rows, cols, place);
        rand(shape: Extents, seed: Option<u64>, place: Placement) => ops::rand(shape, seed, place);
        randn(shape: Extents, seed: Option<u64>, place: Placement) => ops::randn(shape, seed, place);
        size(x: Tensor, axis: i64) => ops::size(&x, axis);

        cast(x: Tensor, dtype: DType) => ops::cast(&x, dtype);
        bitcast(x: Tensor, dtype: DType) => ops::bitcast(&x, dtype);
        leaky_relu(x: Tensor, slope: f64) => ops::leaky_relu(&x, slope);
        elu(x: Tensor, alpha: f64) => ops::elu(&x, alpha);
        nan_to_num(x: Tensor, nan: f64) => ops::nan_to_num(&x, nan);
        where_(condition: Tensor, a: Operand, b: Operand) => ops::where_(&condition, a, b);
        clamp(x: Tensor, low: Operand, high: Operand) => ops::clamp(&x, low, high);

        var(x: Tensor, axes: Axes, correction: i64, keep: bool) => ops::var(&x, or_all(axes, &x), correction, keep);
        std(x: Tensor, axes: Axes, correction: i64, keep: bool) => ops::std(&x, or_all(axes, &x), correction, keep);
        vector_norm(x: Tensor, order: f64, axes: Axes, keep: bool) =>
            ops::vector_norm(&x, order, or_all(axes, &x), keep);
        argsort(x: Tensor, axis: i64, descending: bool) => ops::argsort(&x, axis, descending);
        argmax(x: Tensor, axis: i64, keep: bool) => ops::argmax(&x, axis, keep);
        argmin(x: Tensor, axis: i64, keep: bool) => ops::argmin(&x, axis, keep);
        cumsum(x: Tensor, axis: i64) => ops::cumsum(&x, axis);
        cumprod(x: Tensor, axis: i64) => ops::cumprod(&x, axis);

        view(x: Tensor) => Ok(x);
        reshape(x: Tensor, shape: Extents) => ops::reshape(&x, shape);
        broadcast_to(x: Tensor, shape: Extents) => ops::broadcast_to(&x, shape);
        permute(x: Tensor, order: Vec<i64>) => ops::permute(&x, order);
        transpose(x: Tensor, first: i64, second: i64) => ops::transpose(&x, first, second);
        flatten(x: Tensor, first: i64, last: i64) => ops::flatten(&x, first, last);
        squeeze(x: Tensor, axes: Axes) => axes.map_or_else(|| ops::squeeze(&x, ..), |axes| ops::squeeze(&x, axes));
        unsqueeze(x: Tensor, axis: i64) => ops::unsqueeze(&x, axis);
        narrow(x: Tensor, axis: i64, start: Dim, len: Dim) => ops::narrow(&x, axis, start, len);
        slice(x: Tensor, axis: i64, start: Dim, end: Dim, step: i64) => ops::slice(&x, axis, start, end, step);
        select(x: Tensor, axis: i64, index: Dim) => ops::select(&x, axis, index);
        flip(x: Tensor, axes: Vec<i64>) => ops::flip(&x, axes);
        roll(x: Tensor, axis: i64, shift: Dim) => ops::roll(&x, axis, shift);
        tile(x: Tensor, repeats: Extents) => ops::tile(&x, repeats);
        repeat_interleave(x: Tensor, axis: i64, count: Dim) => ops::repeat_interleave(&x, axis, count);
        cat(tensors: Vec<Tensor>, axis: i64) => ops::cat(&tensors, axis);
        stack(tensors: Vec<Tensor>, axis: i64) => ops::stack(&tensors, axis);
        pad(x: Tensor, before: Extents, after: Extents, mode: String, value: Operand) =>
            ops::pad(&x, before, after, pad_mode(&mode, value)?);

        index_select(x: Tensor, axis: i64, indices: Tensor) => ops::index_select(&x, axis, &indices);
        gather(x: Tensor, axis: i64, indices: Tensor) => ops::gather(&x, axis, &indices);
        index(x: Tensor, indices: Vec<Tensor>) => ops::index(&x, &Vec::from_iter(&indices));
        masked_select(x: Tensor, mask: Tensor) => ops::masked_select(&x, &mask);
        masked_fill(x: Tensor, mask: Tensor, value: Operand) => ops::masked_fill(&x, &mask, value);
        one_hot(indices: Tensor, classes: Dim) => ops::one_hot(&indices, classes);
        tril(x: Tensor, diagonal: Dim) => ops::tril(&x, diagonal);
        triu(x: Tensor, diagonal: Dim) => ops::triu(&x, diagonal);

        matmul(a: Tensor, b: Tensor) => ops::matmul(&a, &b);
        einsum(equation: String, operands: Vec<Tensor>) => ops::einsum(&equation, &operands);
        linear(x: Tensor, weight: Tensor, bias: Optional) => ops::linear(&x, &weight, bias.as_ref());
        conv(x: Tensor, weight: Tensor, bias: Optional, window: Window, groups: usize) =>
            ops::conv(&x, &weight, bias.as_ref(), &window, groups);
        conv_transpose(x: Tensor, weight: Tensor, bias: Optional, window: Window, groups: usize) =>
            ops::conv_transpose(&x, &weight, bias.as_ref(), &window, groups);
        max_pool(x: Tensor, kernel: Vec<usize>, window: Window) => ops::max_pool(&x, kernel, &window);
        avg_pool(x: Tensor, kernel: Vec<usize>, window: Window, count_padding: bool) =>
            ops::avg_pool(&x, kernel, &window, count_padding);
        adaptive_avg_pool(x: Tensor, sizes: Extents) => ops::adaptive_avg_pool(&x, sizes);
        interpolate(x: Tensor, sizes: Extents, mode: Interpolation) => ops::interpolate(&x, sizes, mode);
        normalize(x: Tensor, axis: i64) => ops::normalize(&x, axis);
        softmax(x: Tensor, axis: i64) => ops::softmax(&x, axis);
        log_softmax(x: Tensor, axis: i64) => ops::log_softmax(&x, axis);
        layer_norm(x: Tensor, axis: i64, weight: Optional, bias: Optional, epsilon: f64) =>
            ops::layer_norm(&x, axis, weight.as_ref(), bias.as_ref(), epsilon);
        rms_norm(x: Tensor, axis: i64, weight: Optional, epsilon: f64) =>
            ops::rms_norm(&x, axis, weight.as_ref(), epsilon);
        group_norm(x: Tensor, groups: Dim, weight: Optional, bias: Optional, epsilon: f64) =>
            ops::group_norm(&x, groups, weight.as_ref(), bias.as_ref(), epsilon);
        batch_norm(x: Tensor, mean: Tensor, variance: Tensor, weight: Optional, bias: Optional, epsilon: f64) =>
            ops::batch_norm(&x, &mean, &variance, weight.as_ref(), bias.as_ref(), epsilon);
        attention(query: Tensor, key: Tensor, value: Tensor, mask: Optional, scale: Option<f64>, past: Option<Dim>) =>
            ops::attention(&query, &key, &value, &attention_options(mask, scale, past));
    }
}

/// Applies an op that gives several tensors.
#[pyfunction(signature = (name, *arguments))]
pub fn apply_many<'py>(name: &str, arguments: &Bound<'py, PyTuple>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let py = arguments.py();
    let run = |work: Work<Vec<Tensor>>| {
        let results = wrap_all(py, compute(py, work)?)?;
        results.iter().for_each(|result| note_view(name, arguments, result));
        Ok(results)
    };
    let pair = |(values, positions)| vec![values, positions];
    dispatch! { name, arguments, run;
        split(x: Tensor, axis: i64, lengths: Extents) => ops::split(&x, axis, lengths);
        chunk(x: Tensor, axis: i64, parts: usize) => ops::chunk(&x, axis, parts);
        max(x: Tensor, axis: i64, keep: bool) => ops::max(&x, axis, keep).map(pair);
        min(x: Tensor, axis: i64, keep: bool) => ops::min(&x, axis, keep).map(pair);
        sort(x: Tensor, axis: i64, descending: bool) => ops::sort(&x, axis, descending).map(pair);
        topk(x: Tensor, count: Dim, axis: i64, largest: bool) => ops::topk(&x, count, axis, largest).map(pair);
    }
}

/// Applies an op that writes into `target`.
#[pyfunction(signature = (name, target, *arguments))]
pub fn apply_in_place(name: &str, target: &TensorBase, arguments: &Bound<'_, PyTuple>) -> PyResult<()> {
    type Write = Box<dyn FnOnce(&mut Tensor) -> Result<()> + Send>;
    if target.is_view() {
        return Err(exception(error!(
            InvalidArgument,
            "this tensor is a view, and a write would not reach the one that it came from: \
             write to that one, as in `x[0, 1] = 5`, or to a `clone()` of the view"
        )));
    }
    // The arguments are read before the target is locked, since it may be one of them.
    let run = |write: Write| {
        let target = &mut *target.lock(arguments.py());
        compute(arguments.py(), || write(target))
    };
    dispatch! { name, arguments, run;
        replace(with: Tensor) |x| => {
            *x = with;
            Ok(())
        };
        fill(value: Operand) |x| => ops::fill_(x, value);
        scatter(axis: i64, indices: Tensor, values: Operand, reduction: Option<Reduction>) |x| =>
            ops::scatter_(x, axis, &indices, values, reduction);
        index_put(indices: Vec<Tensor>, values: Operand, reduction: Option<Reduction>) |x| =>
            ops::index_put_(x, &Vec::from_iter(&indices), values, reduction);
        slice_assign(starts: Extents, values: Tensor) |x| => ops::slice_assign_(x, starts, &values);
    }
}

fn pad_mode(name: &str, value: Operand) -> Result<PadMode<'static>> {
    Ok(match name {
        "constant" => PadMode::Constant(value),
        "reflect" => PadMode::Reflect,
        "replicate" => PadMode::Replicate,
        "circular" => PadMode::Circular,
        _ => bail!(InvalidArgument, "pad: {name:?} is not one of constant, reflect, replicate, circular"),
    })
}

fn attention_options(mask: Optional, scale: Option<f64>, past: Option<Dim>) -> AttentionOptions {
    let options = mask.iter().fold(AttentionOptions::default(), AttentionOptions::mask);
    let options = scale.into_iter().fold(options, AttentionOptions::scale);
    past.into_iter().fold(options, AttentionOptions::causal)
}
