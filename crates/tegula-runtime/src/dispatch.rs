//! Sends each op one of three ways: to the back end now, to a stream, or into a trace.

use std::sync::Arc;

use smallvec::SmallVec;
use tegula_core::{Bindings, Dim, Result, TensorType};
use tegula_device::{Array, Device};
use tegula_graph::op::Custom;
use tegula_graph::{Backend, CustomOp, Op, evaluate, evaluate_custom, evaluate_in_place};

use crate::gpu::{Offload, bounded, pinned, ranges};
use crate::settings::backend;
use crate::tensor::Repr;
use crate::trace::Trace;
use crate::{Stream, Tensor};

/// In a trace, the result of an op with no inputs becomes a constant up to this size, so that its values can be read.
const MAX_CONSTANT_ELEMENTS: i64 = 1 << 16;

/// Where an op is asked to run.
#[derive(Clone, Copy)]
enum Place<'a> {
    /// On the first GPU stream among its inputs and extents, or else on the first stream of any kind.
    WithInputs,
    Host,
    Stream(&'a Stream),
}

enum Route {
    Now,
    Stream(Stream),
    Trace(Arc<Trace>),
}

fn route(op: &Op, inputs: &[&Tensor], place: Place) -> Route {
    let (mut found, mut has_free_symbols) = (None::<Stream>, false);
    let mut offer = |stream: &Stream| {
        if found.as_ref().is_none_or(|found| found.gpu.is_none() && stream.gpu.is_some()) {
            found = Some(stream.clone());
        }
    };
    for input in inputs {
        match &input.0 {
            Repr::Ready(_) => {}
            Repr::Pending(pending) => offer(&pending.stream),
            Repr::Traced(traced) => return Route::Trace(Arc::clone(&traced.trace)),
        }
    }
    op.visit_dims(&mut |extent| {
        extent.visit_symbols(&mut |symbol| has_free_symbols |= symbol.source().is_none());
        Stream::of_extent(extent).iter().for_each(&mut offer);
    });
    let stream = match place {
        Place::WithInputs => found,
        Place::Host => found.map(Stream::host_side),
        Place::Stream(stream) => Some(stream.clone()),
    };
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
#[inline(always)]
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

/// Applies an op where its inputs are.
#[inline]
pub fn apply(op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
    apply_at(Place::WithInputs, op, inputs)
}

/// Applies an op on the given stream, or else on the CPU.
#[inline]
pub fn apply_on(stream: Option<&Stream>, op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
    apply_at(stream.map_or(Place::Host, Place::Stream), op, inputs)
}

#[inline]
fn apply_at(place: Place, op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
    match ready(&op, inputs) {
        Some(arrays) if !matches!(place, Place::Stream(_)) => evaluate(backend(), &op, &arrays).map(Tensor::from),
        _ => dispatch(place, op, owned(inputs)),
    }
}

/// Applies an op that writes in place, on the target's device. An error that is found at once leaves it as it was.
pub fn apply_in_place(op: Op, target: &mut Tensor, inputs: &[&Tensor]) -> Result<()> {
    if let (Repr::Ready(array), Some(arrays)) = (&mut target.0, ready(&op, inputs)) {
        return evaluate_in_place(backend(), &op, array, &arrays);
    }
    let own = if let Repr::Pending(pending) = &target.0 { Some(pending.stream.clone()) } else { None };
    let place = own.as_ref().map_or(Place::Host, Place::Stream);
    let mut inputs = owned(inputs);
    inputs.insert(0, target.clone());
    let all: Vec<&Tensor> = inputs.iter().collect();
    if let Route::Stream(_) = route(&op, &all, place) {
        // Nothing below can fail, so our handle is dropped: the worker can only write in place if it holds the last
        // one.
        op.infer(&types_of(&all))?;
        *target = Tensor::scalar(false);
    }
    *target = dispatch(place, op, inputs)?;
    Ok(())
}

fn dispatch(place: Place, op: Op, inputs: Vec<Tensor>) -> Result<Tensor> {
    let borrowed: SmallVec<[&Tensor; 4]> = inputs.iter().collect();
    let stream = match route(&op, &borrowed, place) {
        Route::Trace(trace) => return trace.record(op, &borrowed),
        Route::Stream(stream) => stream,
        Route::Now => {
            drop(borrowed);
            return Engine::of(None).run(&op, inputs).map(Tensor::from);
        }
    };
    let (ty, mut range) = (op.infer(&types_of(&borrowed))?, None);
    if stream.gpu.is_some() {
        if let Some(result) = bounded::apply(&stream, &op, &borrowed, &ty)? {
            return Ok(result);
        }
        range = ranges::of_result(&op, &borrowed, ty.dtype);
    }
    drop(borrowed);
    let engine = Engine::of(Some(&stream));
    let mut result = stream.compute(ty, move || engine.run(&op, inputs));
    if let Repr::Pending(pending) = &mut result.0 {
        pending.range = range;
    }
    Ok(result)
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
    let custom = Custom { op, dims: dims.into() };
    let (op, borrowed) = (Op::Custom(custom.clone()), inputs.iter().collect::<Vec<_>>());
    match route(&op, &borrowed, stream.map_or(Place::WithInputs, Place::Stream)) {
        Route::Trace(trace) => trace.record_custom(custom, &borrowed),
        Route::Now => Ok(Engine::of(None).run_custom(custom, inputs)?.into_iter().map(Tensor::from).collect()),
        Route::Stream(stream) => {
            let (types, engine) = (types_of(&borrowed), Engine::of(Some(&stream)));
            let results = custom.op.infer(&types, dims).map_err(|error| op.blame(&types, error))?;
            Ok(stream.compute_all(results, move || engine.run_custom(custom, inputs)))
        }
    }
}

/// Runs an op after waiting for its inputs and extents.
struct Engine {
    cpu: &'static dyn Backend,
    gpu: Option<Arc<Offload>>,
}

impl Engine {
    fn of(stream: Option<&Stream>) -> Engine {
        Engine { cpu: backend(), gpu: stream.and_then(|stream| stream.gpu.clone()) }
    }

    fn backend(&self) -> &dyn Backend {
        self.gpu.as_deref().map_or(self.cpu, |gpu| gpu)
    }

    fn arrays(&self, inputs: Vec<Tensor>) -> Result<Vec<Array>> {
        let device = self.gpu.as_ref().map_or(Device::Cpu, |gpu| gpu.device);
        inputs.into_iter().map(|input| input.into_array_on(device)).collect()
    }

    fn run(&self, op: &Op, mut inputs: Vec<Tensor>) -> Result<Array> {
        if let (Op::Fill, None, [_, Tensor(Repr::Pending(value))]) = (op, &self.gpu, &inputs[..])
            && let Some(gpu) = value.stream.gpu.clone()
        {
            let value = inputs.remove(1).into_array_on(gpu.device)?;
            return pinned::fill_from(&gpu, inputs.remove(0).into_array()?, &value);
        }
        let (mut arrays, op) = (self.arrays(inputs)?.into_iter(), op.bind(&Bindings::new())?);
        let target = op.writes_in_place().then(|| arrays.next()).flatten();
        let rest: Vec<&Array> = arrays.as_slice().iter().collect();
        match target {
            Some(mut target) => evaluate_in_place(self.backend(), &op, &mut target, &rest).map(|()| target),
            None => evaluate(self.backend(), &op, &rest),
        }
    }

    fn run_custom(&self, custom: Custom, inputs: Vec<Tensor>) -> Result<Vec<Array>> {
        let dims =
            custom.dims.iter().map(|dim| dim.evaluate(&Bindings::new()).map(Dim::from)).collect::<Result<_>>()?;
        evaluate_custom(self.backend(), &Custom { dims, ..custom }, self.arrays(inputs)?)
    }
}
