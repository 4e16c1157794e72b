//! A recorded kernel, and its launches.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tegula::bindings::error;
use tegula::bindings::kernels::ir::{Access, Program};
use tegula::bindings::kernels::{self, Argument, Binding, Call, Module};
use tegula::tile::Launch;
use tegula::{Extents, Scalar, Tensor};

use super::host::HostArray;
use crate::call::{compute, exception};
use crate::convert::read;
use crate::devices::Stream;
use crate::tensor::TensorBase;

#[pyclass(frozen, module = "tegula._native")]
pub struct Kernel {
    kernel: kernels::Kernel,
    accesses: Vec<Access>,
}

impl Kernel {
    pub fn new(program: Program) -> tegula::Result<Kernel> {
        let accesses = program.parameters.iter().map(|parameter| parameter.access).collect();
        Ok(Kernel { kernel: kernels::Kernel::from_program(program)?, accesses })
    }

    /// For each array parameter, whether the kernel writes to it.
    fn writes(&self) -> impl Iterator<Item = bool> {
        self.accesses.iter().filter(|&&access| access != Access::Value).map(|&access| access == Access::Write)
    }

    /// Merges the arguments of the two kinds, in the order of the parameters.
    fn in_order<T>(&self, mut values: impl Iterator<Item = T>, mut arrays: impl Iterator<Item = T>) -> Vec<T> {
        self.accesses
            .iter()
            .map_while(|&access| if access == Access::Value { values.next() } else { arrays.next() })
            .collect()
    }
}

#[pymethods]
impl Kernel {
    fn written(&self) -> Vec<bool> {
        self.writes().collect()
    }

    fn has_machine_code(&self) -> bool {
        self.kernel.has_machine_code()
    }

    fn __str__(&self) -> PyResult<String> {
        self.kernel.program().map(ToString::to_string).map_err(exception)
    }

    /// `compiler` takes LLVM IR, the name of its function, and that of the instruction set. It gives the function's
    /// address.
    #[allow(unsafe_code)]
    fn compile(&self, compiler: &Bound<'_, PyAny>, is_for_few_points: bool) -> PyResult<()> {
        self.kernel.compile_with(is_for_few_points, |module| {
            let address = compiler.call1((&module.source, Module::ENTRY, module.isa.name()))?.extract()?;
            // SAFETY: `tegula.warp._jit` is the one compiler. It compiles for this processor, and unloads nothing.
            Ok(unsafe { module.compiled_at(address) })
        })
    }

    /// Runs it on the CPU. Does nothing, and says so, unless it has each written array to itself.
    fn run(&self, grid: Vec<usize>, values: &Bound<'_, PyAny>, arrays: Vec<Bound<'_, HostArray>>) -> PyResult<bool> {
        let (py, values) = (values.py(), read::<Vec<Vec<Scalar>>>(values)?);
        let arrays = Vec::from_iter(arrays.iter().map(Bound::get).zip(self.writes()));
        let Some(arrays) = HostArray::bind_all(&arrays) else { return Ok(false) };
        let mut bindings = self.in_order(values.iter().map(|fields| Binding::Value(fields)), arrays.into_iter());
        let printed = Mutex::new(String::new());
        let print = |text: String| printed.lock().unwrap_or_else(PoisonError::into_inner).push_str(&text);
        let outcome = compute(py, || kernels::run_on_cpu(&self.kernel, &grid, &mut bindings, &print));
        let printed = printed.into_inner().unwrap_or_else(PoisonError::into_inner);
        if !printed.is_empty() {
            // By way of Python, so that it keeps its place among the program's own output, and shows in a notebook.
            py.import("sys")?.getattr("stdout")?.call_method1("write", (printed,))?;
        }
        outcome.map(|()| true)
    }

    /// Launches it as an op, on any device or in a trace.
    fn launch(
        &self,
        grid: &Bound<'_, PyAny>,
        block_dim: Option<usize>,
        values: &Bound<'_, PyAny>,
        tensors: Vec<Bound<'_, TensorBase>>,
        stream: Option<&Stream>,
    ) -> PyResult<()> {
        let (py, grid, values) = (grid.py(), read::<Extents>(grid)?, read::<Vec<Vec<Scalar>>>(values)?);
        let (mut sources, mut targets) = (vec![], vec![]);
        for (tensor, is_written) in tensors.iter().zip(self.writes()) {
            if is_written && tensors.iter().filter(|other| other.is(tensor)).count() > 1 {
                return Err(exception(error!(InvalidArgument, "a tensor that a kernel writes can be given only once")));
            }
            if is_written {
                targets.push(tensor.get().lock_to_write(py)?)
            } else {
                sources.push(tensor.get().tensor(py))
            }
        }
        let (mut sources, mut targets) = (sources.iter(), targets.iter_mut().map(|guard| &mut **guard));
        let arrays = self.writes().map_while(|is_written| match is_written {
            true => targets.next().map(Argument::<Tensor>::Write),
            false => sources.next().map(Argument::Read),
        });
        let arguments = self.in_order(values.into_iter().map(Argument::Value), arrays);
        let launch = Launch::from(Call { kernel: self.kernel.clone(), arguments });
        let launch = stream.into_iter().fold(launch, |launch, stream| launch.on(&stream.0));
        compute(py, || match block_dim {
            Some(block_dim) => launch.launch_tiled(grid, block_dim),
            None => launch.launch(grid),
        })
    }
}
