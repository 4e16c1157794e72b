//! What a device implements, and the one way in which every op runs on it, eagerly or from a plan.

use smallvec::SmallVec;
use tegula_core::{Bindings, Layout, Result, TensorType, ensure, error};
use tegula_device::Array;
use tegula_device::counters::Count;

use crate::op::{Custom, Op};
use crate::rewrite::{ELEMENTWISE, run_passes};
use crate::{Plan, RunOptions};

/// The kernels of one device. Ops arrive with numbers for all extents, and have passed their shape rules.
pub trait Backend: Send + Sync {
    /// Computes an op that is neither a view nor a write in place. The result may have any layout.
    ///
    /// A fused op can be passed on to [`evaluate_decomposed`].
    fn run(&self, op: &Op, inputs: &[&Array], result: &TensorType) -> Result<Array>;

    /// Checks and computes an op in one go, if it is so small that the shape rule would cost more than the work.
    fn run_small(&self, _: &Op, _inputs: &[&Array]) -> Option<Result<Array>> {
        None
    }

    /// Computes an op that [writes in place](Op::writes_in_place). `inputs` are those after the target.
    fn update(&self, op: &Op, target: &mut Array, inputs: &[&Array]) -> Result<()>;

    /// Whether [`update`](Backend::update) can take this target as it is.
    fn can_update(&self, target: &mut Array) -> bool;

    /// An array of the same type and arbitrary contents, which [`update`](Backend::update) can take.
    fn empty_like(&self, x: &Array) -> Result<Array>;

    fn run_custom(&self, custom: &Custom, inputs: Vec<Array>, dims: &[i64]) -> Result<Vec<Array>>;

    /// The same elements, contiguous, in storage of their own.
    fn copy(&self, x: &Array) -> Result<Array>;

    /// The same elements on the host, for a plan to read as extents.
    fn read_back(&self, x: &Array) -> Result<Array> {
        Ok(x.clone())
    }

    /// Counts an op as one kernel. A driver that counts its own launches does nothing here.
    fn count_launch(&self) {
        Count::KernelLaunch.record();
    }

    /// Waits until the kernels so far have run, so that they can be timed.
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

#[inline]
fn types_of<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> SmallVec<[TensorType; 3]> {
    let mut types = SmallVec::new();
    arrays.into_iter().for_each(|array| types.push(array.tensor_type()));
    types
}

/// Checks and runs one op.
#[inline(always)]
pub fn evaluate(backend: &dyn Backend, op: &Op, inputs: &[&Array]) -> Result<Array> {
    let Some(result) = backend.run_small(op, inputs) else { return check_and_run(backend, op, inputs) };
    backend.count_launch();
    result.map_err(|error| op.blame(&types_of(inputs.iter().copied()), error))
}

fn check_and_run(backend: &dyn Backend, op: &Op, inputs: &[&Array]) -> Result<Array> {
    if op.writes_in_place() {
        let mut target = inputs[0].clone();
        evaluate_in_place(backend, op, &mut target, &inputs[1..])?;
        return Ok(target);
    }
    let types = types_of(inputs.iter().copied());
    let result = op.infer(&types)?;
    let outcome = if op.is_view() {
        view(backend, op, inputs[0], &result)
    } else {
        backend.count_launch();
        backend.run(op, inputs, &result)
    };
    outcome.map_err(|error| op.blame(&types, error))
}

/// Runs a fused op as its [decomposition](Op::decomposition), for a back end that has no kernel for the case.
pub fn evaluate_decomposed(backend: &dyn Backend, op: &Op, inputs: &[&Array]) -> Result<Array> {
    let graph = op.decomposition(&types_of(inputs.iter().copied()))?;
    let graph = graph.ok_or_else(|| error!(Internal, "it has neither a kernel nor a decomposition"))?;
    let inputs = inputs.iter().map(|&x| x.clone()).collect();
    Ok(Plan::new(&run_passes(&graph, &[ELEMENTWISE])).run(backend, inputs, &RunOptions::default())?.remove(0))
}

fn view(backend: &dyn Backend, op: &Op, x: &Array, result: &TensorType) -> Result<Array> {
    if let Some(view) = op.view(x, result)? {
        return Ok(view);
    }
    backend.count_launch();
    Ok(backend.copy(x)?.view(Layout::contiguous(&result.shape.sizes()?)))
}

/// Checks and runs an op that writes in place, on a copy if others can see the target. An error changes nothing.
pub fn evaluate_in_place(backend: &dyn Backend, op: &Op, target: &mut Array, inputs: &[&Array]) -> Result<()> {
    let types = types_of([&*target].into_iter().chain(inputs.iter().copied()));
    op.infer(&types)?;
    let mut write = || {
        if !backend.can_update(target) {
            let mut own = backend.empty_like(target)?;
            if !matches!(op, Op::Fill) {
                Count::CopyOnWrite.record();
                backend.update(&Op::Fill, &mut own, &[target])?;
            }
            *target = own;
        }
        backend.count_launch();
        backend.update(op, target, inputs)
    };
    write().map_err(|error| op.blame(&types, error))
}

/// Runs a custom op, and checks its inputs and results against its shape rule.
pub fn evaluate_custom(backend: &dyn Backend, custom: &Custom, inputs: Vec<Array>) -> Result<Vec<Array>> {
    let types = types_of(&inputs);
    let run = || {
        let promised = custom.op.infer(&types, &custom.dims)?;
        let dims: Vec<i64> = custom.dims.iter().map(|dim| dim.evaluate(&Bindings::new())).collect::<Result<_>>()?;
        backend.count_launch();
        let outputs = backend.run_custom(custom, inputs, &dims)?;
        let kept = promised[..] == types_of(&outputs)[..];
        ensure!(kept, ShapeMismatch, "it gave {outputs:?}, against its own shape rule");
        Ok(outputs)
    };
    run().map_err(|error| Op::Custom(custom.clone()).blame(&types, error))
}
