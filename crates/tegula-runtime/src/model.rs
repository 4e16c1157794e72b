use std::fmt;

use tegula_core::Result;
use tegula_device::Device;
use tegula_device::counters::Count;
use tegula_graph::{Backend, Plan, RunOptions, rewrite};

use crate::settings::{backend, with_threads};
use crate::{Graph, Tensor};

/// How to compile a [`Graph`]. A [`Device`] converts to the defaults for it.
#[derive(Clone, Debug)]
pub struct CompileOptions {
    device: Device,
    threads: usize,
    optimize: bool,
}

impl CompileOptions {
    /// The defaults for a device.
    pub fn new(device: Device) -> Self {
        Self { device, threads: 0, optimize: true }
    }

    /// The threads that a run may use on the CPU. 0, the default, takes [`threads`](crate::threads).
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// With `false`, the graph runs as it was recorded, which tells a fault of a rewrite from one of a kernel.
    #[must_use]
    pub fn optimize(self, optimize: bool) -> Self {
        Self { optimize, ..self }
    }
}

impl From<Device> for CompileOptions {
    fn from(device: Device) -> Self {
        Self::new(device)
    }
}

/// A compiled graph. It runs at any size, and from any number of threads at once.
pub struct Model {
    graph: Graph,
    plan: Plan,
    backend: &'static dyn Backend,
}

impl Model {
    pub(crate) fn new(graph: &tegula_graph::Graph, options: &CompileOptions) -> Result<Model> {
        options.device.check()?;
        Count::Compilation.record();
        let backend = with_threads(options.threads, backend);
        let graph = if options.optimize { rewrite::optimize(graph, backend)? } else { graph.clone() };
        Ok(Model { plan: Plan::new(&graph), graph: Graph(graph), backend })
    }

    /// Computes the outputs from inputs in the order of the graph's.
    pub fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.run_with(inputs.to_vec(), &RunOptions::default())
    }

    /// As [`Model::run`], with options. It keeps the inputs, and so writes in place to any that nothing else holds:
    /// that is how a cache is updated without a copy.
    pub fn run_with(&self, inputs: Vec<Tensor>, options: &RunOptions) -> Result<Vec<Tensor>> {
        let inputs = inputs.into_iter().map(Tensor::into_array).collect::<Result<_>>()?;
        Ok(self.plan.run(self.backend, inputs, options)?.into_iter().map(Tensor::from).collect())
    }

    /// The graph after fusion, to look at.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("inputs", &self.graph.inputs()).field("outputs", &self.graph.outputs()).finish()
    }
}
