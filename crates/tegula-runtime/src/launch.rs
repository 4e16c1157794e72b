//! Tile kernels as ops.

use std::sync::Arc;

use parking_lot::Mutex;
use tegula_core::{Dim, Result, Scalar, Shape, TensorType, ensure};
use tegula_cpu::CpuBackend;
use tegula_device::Array;
use tegula_device::counters::Count;
use tegula_graph::{Backend, CustomOp, GpuStream};
use tegula_simd::Cpu;
use tegula_tile::ir::{Access, Parameter, Program};
use tegula_tile::{Argument, Binding, Call, Kernel, Schedule, View};

use crate::dispatch::apply_custom;
use crate::settings::backend;
use crate::trace::Trace;
use crate::{Extents, Forward, Stream, Tensor};

/// A kernel with its arguments, as the function that [`#[kernel]`](macro@tegula_tile::kernel) makes returns it.
///
/// Launching it is an op that writes its `&mut` tensors in place. Like any other, it runs at once, joins the stream
/// of its tensors, or is recorded by [`trace`](crate::trace), where the grid may be symbolic. If the kernel fails
/// while it runs, those tensors are left partly written.
#[must_use = "a kernel runs only when `launch` or `launch_tiled` is called"]
pub struct Launch<'a> {
    pub(crate) call: Call<'a, Tensor>,
    pub(crate) stream: Option<Stream>,
}

#[doc(hidden)]
impl<'a> From<Call<'a, Tensor>> for Launch<'a> {
    fn from(call: Call<'a, Tensor>) -> Self {
        Self { call, stream: None }
    }
}

impl<'a> Launch<'a> {
    /// Has the launch give a [`Backward`](crate::Backward), for the gradients of the arrays of these names: those that
    /// the kernel reads and those that it writes.
    pub fn differentiate(self, arrays: &[&str]) -> Forward<'a> {
        Forward { launch: self, names: arrays.iter().map(|&name| name.to_owned()).collect() }
    }

    /// Queues the kernel on `stream`, instead of on that of its tensors.
    pub fn on(self, stream: &Stream) -> Self {
        Self { stream: Some(stream.clone()), ..self }
    }

    /// Has the CPU run the kernel's IR, as it runs a kernel that was made at run time, and not its compiled copy.
    #[doc(hidden)]
    pub fn on_executor(mut self) -> Result<Self> {
        self.call.kernel = Kernel::from_program(Program::clone(self.call.kernel.program()?))?;
        Ok(self)
    }

    /// Runs one block for each point of a grid of 1 to 4 axes.
    ///
    /// `block_dim`, from 1 to 1024, suggests how many lanes a GPU gives each block. No result depends on it.
    pub fn launch_tiled(self, grid: impl Into<Extents>, block_dim: usize) -> Result<()> {
        self.apply(grid.into(), Schedule::Blocks { block_dim })
    }

    /// Runs a kernel that has no tiles once for each point of a grid of 1 to 4 axes.
    pub fn launch(self, grid: impl Into<Extents>) -> Result<()> {
        self.apply(grid.into(), Schedule::Elements)
    }

    /// The kernel's intermediate representation, for reading. Its form may change in any release.
    pub fn ir(&self) -> Result<String> {
        self.call.kernel.program().map(ToString::to_string)
    }

    /// The CUDA C++ or WGSL that the kernel becomes on a typical GPU of `device`'s kind, which need not be present.
    /// It is for reading, and may change in any release.
    #[cfg(any(feature = "cuda", feature = "wgpu"))]
    pub fn source(&self, device: crate::Device, block_dim: usize) -> Result<String> {
        let schedule = Schedule::Blocks { block_dim };
        self.call.kernel.check(schedule, 1)?;
        let kernel = tegula_gpu::driver::Kernel::of(&self.call.kernel, schedule)?;
        match device {
            crate::Device::Cpu => {
                tegula_core::bail!(InvalidArgument, "on the CPU, a kernel is the Rust that was written")
            }
            crate::Device::Cuda(_) => kernel.cuda_source(),
            _ => kernel.wgsl_source(),
        }
    }

    pub(crate) fn apply(self, grid: Extents, schedule: Schedule) -> Result<()> {
        let Call { kernel, arguments } = self.call;
        let program = Arc::clone(kernel.program()?);
        let grid = grid.resolve(&program.name)?;
        kernel.check(schedule, grid.len())?;

        let types = arguments.iter().filter_map(|argument| match argument {
            Argument::Value(_) => None,
            Argument::Read(tensor) => Some(tensor.tensor_type()),
            Argument::Write(tensor) => Some(tensor.tensor_type()),
        });
        check(&program, &Vec::from_iter(types), &grid).map_err(|error| error.context(&program.name))?;

        // Only an op that holds the last handle can write in place, so the caller's is taken unless it is recorded.
        // What could still fail then either happens on a stream, or leaves the tensors in `abandoned`.
        let takes = !Trace::is_active() && grid.iter().all(has_only_bound_symbols);
        let (mut values, mut inputs, mut targets) = (vec![], vec![], vec![]);
        for argument in arguments {
            match argument {
                Argument::Value(fields) => values.push(fields),
                Argument::Read(tensor) => inputs.push(tensor.clone()),
                Argument::Write(tensor) => {
                    inputs.push(tensor.clone());
                    targets.push(tensor);
                }
            }
        }
        let takes = takes && !inputs.iter().any(Tensor::is_traced);
        if takes {
            targets.iter_mut().for_each(|target| **target = Tensor::scalar(false));
        }
        let op = Arc::new(KernelOp { kernel, schedule, program, values, abandoned: takes.then(Mutex::default) });
        let (outputs, outcome) = match apply_custom(op.clone(), inputs, &grid, self.stream.as_ref()) {
            Ok(outputs) => (outputs, Ok(())),
            Err(error) => {
                (op.abandoned.iter().flat_map(|slot| std::mem::take(&mut *slot.lock())).collect(), Err(error))
            }
        };
        targets.into_iter().zip(outputs).for_each(|(target, output)| *target = output);
        outcome
    }
}

/// Runs a kernel at once, on memory that is no tensor's. `print` gets what it prints.
pub fn run_on_cpu(
    kernel: &Kernel,
    grid: &[usize],
    bindings: &mut [Binding<'_>],
    print: &(dyn Fn(String) + Sync),
) -> Result<()> {
    let name = &kernel.program()?.name;
    kernel.run_printing(backend().cpu(), grid, bindings, print).map_err(|error| error.context(name))
}

fn has_only_bound_symbols(extent: &Dim) -> bool {
    let mut bound = true;
    extent.visit_symbols(&mut |symbol| bound &= symbol.source().is_some());
    bound
}

fn arrays(program: &Program) -> impl Iterator<Item = &Parameter> {
    program.parameters.iter().filter(|parameter| parameter.access != Access::Value)
}

/// Keeps, of one item for each array parameter, those of the parameters that are written.
fn written<T>(program: &Program, all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    arrays(program).zip(all).filter(|(parameter, _)| parameter.access == Access::Write).map(|(_, item)| item)
}

fn check(program: &Program, types: &[TensorType], grid: &[Dim]) -> Result<()> {
    let negative = grid.iter().any(|extent| extent.as_i64().is_some_and(|extent| extent < 0));
    ensure!(!negative, NegativeExtent, "the grid {} has a negative extent", Shape::from(grid));
    ensure!(!grid.contains(&Dim::UNDEFINED), SizeOverflow, "an extent of the grid overflows or divides by zero");
    arrays(program).zip(types).try_for_each(|(parameter, ty)| parameter.check(ty))
}

/// Its inputs are the kernel's arrays, its extents the grid, and its outputs the arrays that are written.
struct KernelOp {
    kernel: Kernel,
    schedule: Schedule,
    program: Arc<Program>,
    /// The fields of each argument that is passed by value.
    values: Vec<Vec<Scalar>>,
    /// Where a failed run leaves its outputs, if the caller gave them up.
    abandoned: Option<Mutex<Vec<Tensor>>>,
}

impl CustomOp for KernelOp {
    fn name(&self) -> &str {
        &self.program.name
    }

    fn has_effects(&self) -> bool {
        self.program.reports()
    }

    fn infer(&self, inputs: &[TensorType], grid: &[Dim]) -> Result<Vec<TensorType>> {
        check(&self.program, inputs, grid)?;
        Ok(written(&self.program, inputs).cloned().collect())
    }

    fn run(&self, cpu: Cpu, mut inputs: Vec<Array>, grid: &[i64]) -> Result<Vec<Array>> {
        let outcome = self.run_in_place(cpu, &mut inputs, grid);
        let outputs = written(&self.program, inputs);
        if let (Err(error), Some(abandoned)) = (&outcome, &self.abandoned) {
            abandoned.lock().extend(outputs.map(Tensor::from));
            return Err(error.clone());
        }
        outcome.map(|()| outputs.collect())
    }

    fn run_on_gpu(&self, gpu: &dyn GpuStream, mut inputs: Vec<Array>, grid: &[i64]) -> Result<Vec<Array>> {
        let grid: Vec<_> = grid.iter().map(|&extent| extent as usize).collect();
        gpu.launch((&self.kernel, self.schedule), &grid, &self.values, &mut inputs)?;
        Ok(written(&self.program, inputs).collect())
    }
}

impl KernelOp {
    fn run_in_place(&self, cpu: Cpu, inputs: &mut [Array], grid: &[i64]) -> Result<()> {
        for (parameter, array) in arrays(&self.program).zip(&mut *inputs) {
            let is_shared = parameter.access == Access::Write && array.writable().is_none();
            if is_shared {
                Count::CopyOnWrite.record();
            }
            if is_shared || !parameter.can_address(array.bytes(), array.layout()) {
                *array = CpuBackend::with_threads(cpu.pool.threads()).copy(array)?;
            }
        }
        let (mut values, mut inputs) = (self.values.iter(), inputs.iter_mut());
        let bindings = self.program.parameters.iter().map_while(|parameter| {
            if parameter.access == Access::Value {
                return values.next().map(|fields| Binding::Value(fields));
            }
            let array = inputs.next()?;
            let dtype = array.dtype();
            Some(match parameter.access {
                Access::Write => {
                    array.writable().map(|(layout, storage)| Binding::Write(View { dtype, layout, storage }))?
                }
                _ => Binding::Read(View { dtype, layout: array.layout(), storage: array.bytes() }),
            })
        });
        let grid: Vec<_> = grid.iter().map(|&extent| extent as usize).collect();
        self.kernel.run(cpu, &grid, &mut Vec::from_iter(bindings))
    }
}
