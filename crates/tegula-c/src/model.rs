//! Compiling a graph, and running it.

use tegula::{CompileOptions, Model, Result, Tensor};

use crate::boundary::{free, give, required, slice, slice_mut};
use crate::device::TegulaDevice;
use crate::dtype::{TegulaPrecision, read_precision};
use crate::error::TegulaError;
use crate::run_options::{TegulaRunOptions, read_run_options};
use crate::tensor::TegulaTensor;
use crate::tensor_list::TegulaTensorList;
use crate::trace::TegulaGraph;

/// A compiled graph. It runs at any size, and from any number of threads at once.
pub struct TegulaModel(Model);

/// How to compile a graph.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct TegulaCompileOptions {
    pub device: TegulaDevice,
    /// The threads that a run may use on the CPU. 0 takes the setting of the process.
    pub threads: usize,
    pub precision: TegulaPrecision,
    /// Runs the graph as it was recorded. That shows whether a wrong result comes from a rewrite or a kernel.
    pub skip_optimization: bool,
}

/// Fuses ops, folds constants, packs weights and plans memory, once for all sizes.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_graph_compile(
    graph: Option<&TegulaGraph>,
    options: Option<&TegulaCompileOptions>,
    out: Option<&mut *mut TegulaModel>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        let TegulaCompileOptions { device, threads, precision, skip_optimization } =
            options.copied().unwrap_or_default();
        let options = CompileOptions::new(device.read()?).threads(threads).precision(read_precision(precision)?);
        required(graph, "graph")?.0.compile(options.optimize(!skip_optimization)).map(TegulaModel)
    })
}

/// Computes the outputs from inputs in the order of the graph's, which may be on any device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_model_run(
    model: Option<&TegulaModel>,
    inputs: *const Option<&TegulaTensor>,
    count: usize,
    options: Option<&TegulaRunOptions>,
    out: Option<&mut *mut TegulaTensorList>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        // SAFETY: as the header asks of the caller.
        let inputs = unsafe { slice(inputs, count, "inputs") }?;
        run(model, inputs.iter().map(|input| input.map(|it| it.0.clone())), options)
    })
}

/// As `tegula_model_run`, but it frees the inputs, and may update in place any whose memory no other handle shares.
///
/// That is how a KV cache is updated without a copy. Each input that it has taken is set to null, so after a failure,
/// free them all. No handle may be in the list twice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_model_run_consuming(
    model: Option<&TegulaModel>,
    inputs: *mut Option<Box<TegulaTensor>>,
    count: usize,
    options: Option<&TegulaRunOptions>,
    out: Option<&mut *mut TegulaTensorList>,
) -> Option<Box<TegulaError>> {
    give(out, || {
        // SAFETY: as the header asks of the caller.
        let inputs = unsafe { slice_mut(inputs, count, "inputs") }?;
        run(model, inputs.iter_mut().map(|input| input.take().map(|it| it.0)), options)
    })
}

fn run(
    model: Option<&TegulaModel>,
    inputs: impl Iterator<Item = Option<Tensor>>,
    options: Option<&TegulaRunOptions>,
) -> Result<TegulaTensorList> {
    let model = required(model, "model")?;
    let inputs = inputs.map(|input| required(input, "inputs[i]")).collect::<Result<_>>()?;
    Ok(model.0.run_with(inputs, &read_run_options(options))?.into_iter().collect())
}

/// The graph after fusion, to look at.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_model_graph(
    model: Option<&TegulaModel>,
    out: Option<&mut *mut TegulaGraph>,
) -> Option<Box<TegulaError>> {
    give(out, || Ok(TegulaGraph(required(model, "model")?.0.graph().clone())))
}

#[unsafe(no_mangle)]
pub extern "C" fn tegula_model_free(model: Option<Box<TegulaModel>>) {
    free(model);
}
