//! Sends each op one of three ways: to the back end now, to a stream, or into a trace.

use std::sync::Arc;

use smallvec::SmallVec;
use tegula_core::{Bindings, Dim, Result, TensorType};
use tegula_device::Array;
use tegula_graph::op::Custom;
use tegula_graph::{CustomOp, Op, evaluate, evaluate_custom, evaluate_in_place};

use crate::settings::backend;
use crate::tensor::Repr;
use crate::trace::Trace;
use crate::{Stream, Tensor};

/// In a trace, a tensor made from nothing becomes a constant up to this size, so that its values can be read.
const MAX_CONSTANT_ELEMENTS: i64 = 1 << 16;

enum Route {
    Now,
    Stream(Stream),
    Trace(Arc<Trace>),
}

fn route(op: &Op, inputs: &[&Tensor], requested: Option<&Stream>) -> Route {
    let (mut stream, mut has_free_symbols) = (requested.cloned(), false);
    for input in inputs {
        match &input.0 {
            Repr::Ready(_) => {}
            Repr::Pending(pending) => _ = stream.get_or_insert_with(|| pending.stream.clone()),
            Repr::Traced(traced) => return Route::Trace(Arc::clone(&traced.trace)),
        }
    }
    op.visit_dims(&mut |extent| {
        extent.visit_symbols(&mut |symbol| has_free_symbols |= symbol.source().is_none());
        stream = stream.take().or_else(|| Stream::of_extent(extent));
    });
    match (Trace::current(), stream) {
        (Some(trace), _) if has_free_symbols || is_made_on_each_run(op) => Route::Trace(trace),
        (None, Some(stream)) if !has_free_symbols => Route::Stream(stream),
        _ => Route::Now,
    }
}

#[inline]
fn is_made_on_each_run(op: &Op) -> bool {
    let is_large = |count: Dim| count.as_i64().is_none_or(|count| count > MAX_CONSTANT_ELEMENTS);
    match op {
        Op::Empty(_) | Op::Random(..) => true,
        Op::Full(_, TensorType { shape, .. }) | Op::FullOf(shape) => is_large(shape.numel()),
        Op::Iota(len) => is_large(len.clone()),
        _ => false,
    }
}

/// The inputs' arrays, if the op can run on them at once.
#[inline]
fn ready<'a>(op: &Op, inputs: &[&'a Tensor]) -> Option<SmallVec<[&'a Array; 4]>> {
    let mut arrays = SmallVec::new();
    for input in inputs {
        let Repr::Ready(array) = &input.0 else { return None };
        arrays.push(array);
    }
    (op.is_bound() && !(Trace::is_active() && is_made_on_each_run(op))).then_some(arrays)
}

fn types_of(inputs: &[&Tensor]) -> Vec<TensorType> {
    inputs.iter().map(|input| input.tensor_type()).collect()
}

fn owned(inputs: &[&Tensor]) -> Vec<Tensor> {
    inputs.iter().map(|&input| input.clone()).collect()
}

#[inline]
pub fn apply(op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
    apply_on(None, op, inputs)
}

/// Applies an op on the given stream, or else on that of its first input or extent that has one.
#[inline]
pub fn apply_on(stream: Option<&Stream>, op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
    match ready(&op, inputs) {
        Some(arrays) if stream.is_none() => evaluate(backend(), &op, &arrays).map(Tensor::from),
        _ => dispatch(stream, op, owned(inputs)),
    }
}

/// Applies an op that writes in place. An error that is found at once leaves the target as it was.
pub fn apply_in_place(op: Op, target: &mut Tensor, inputs: &[&Tensor]) -> Result<()> {
    if let (Repr::Ready(array), Some(arrays)) = (&mut target.0, ready(&op, inputs)) {
        return evaluate_in_place(backend(), &op, array, &arrays);
    }
    let mut inputs = owned(inputs);
    inputs.insert(0, target.clone());
    let all: Vec<&Tensor> = inputs.iter().collect();
    if let Route::Stream(_) = route(&op, &all, None) {
        // From here on nothing can fail, and the worker must find the only handle if it is to write in place.
        op.infer(&types_of(&all))?;
        *target = Tensor::scalar(false);
    }
    *target = dispatch(None, op, inputs)?;
    Ok(())
}

fn dispatch(stream: Option<&Stream>, op: Op, inputs: Vec<Tensor>) -> Result<Tensor> {
    let borrowed: SmallVec<[&Tensor; 4]> = inputs.iter().collect();
    let backend = backend();
    let run = move |op: Op, inputs: Vec<Tensor>| {
        let arrays = inputs.into_iter().map(Tensor::into_array).collect::<Result<Vec<_>>>()?;
        let (op, mut arrays) = (op.bind(&Bindings::new())?, arrays.into_iter());
        let target = op.writes_in_place().then(|| arrays.next()).flatten();
        let rest: Vec<&Array> = arrays.as_slice().iter().collect();
        match target {
            Some(mut target) => evaluate_in_place(backend, &op, &mut target, &rest).map(|()| target),
            None => evaluate(backend, &op, &rest),
        }
    };
    let queued = match route(&op, &borrowed, stream) {
        Route::Trace(trace) => return trace.record(op, &borrowed),
        Route::Stream(stream) => Some((op.infer(&types_of(&borrowed))?, stream)),
        Route::Now => None,
    };
    drop(borrowed);
    match queued {
        Some((ty, stream)) => Ok(stream.compute(ty, move || run(op, inputs))),
        None => run(op, inputs).map(Tensor::from),
    }
}

/// Applies a custom op with extents of its own: now, on a stream (the given one, or its inputs'), or in a trace.
///
/// The op may write to an input that nothing else holds.
pub fn apply_custom(
    op: Arc<dyn CustomOp>,
    inputs: Vec<Tensor>,
    dims: &[Dim],
    stream: Option<&Stream>,
) -> Result<Vec<Tensor>> {
    let (custom, backend) = (Custom { op, dims: dims.into() }, backend());
    let (op, borrowed) = (Op::Custom(custom.clone()), inputs.iter().collect::<Vec<_>>());
    let stream = match route(&op, &borrowed, stream) {
        Route::Trace(trace) => return trace.record_custom(custom, &borrowed),
        Route::Stream(stream) => Some(stream),
        Route::Now => None,
    };
    let types = types_of(&borrowed);
    let results = stream.as_ref().map(|_| custom.op.infer(&types, dims).map_err(|error| op.blame(&types, error)));
    let run = move || {
        let dims =
            custom.dims.iter().map(|dim| dim.evaluate(&Bindings::new()).map(Dim::from)).collect::<Result<_>>()?;
        let arrays = inputs.into_iter().map(Tensor::into_array).collect::<Result<_>>()?;
        evaluate_custom(backend, &Custom { dims, ..custom }, arrays)
    };
    let Some((results, stream)) = results.transpose()?.zip(stream) else {
        return Ok(run()?.into_iter().map(Tensor::from).collect());
    };
    let all = stream.queue.submit(run);
    let result = |(index, ty): (usize, TensorType)| {
        let all = all.clone();
        stream.compute(ty, move || Ok(all.wait()?[index].clone()))
    };
    Ok(results.into_iter().enumerate().map(result).collect())
}
