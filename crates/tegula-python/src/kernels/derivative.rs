//! A recorded kernel that has gradients, and the kernels that follow from it.

use pyo3::prelude::*;
use tegula::bindings::kernels::adjoint::{Adjoint, Gradients, Hashes};
use tegula::bindings::kernels::ir::{Access, Program};

use super::kernel::Kernel;
use crate::call::exception;

#[pyclass(frozen, module = "tegula._native")]
pub struct Derivative {
    program: Program,
    gradients: Vec<(usize, usize)>,
    adjoint: Adjoint,
}

impl Derivative {
    pub fn new(program: Program, gradients: Vec<(usize, usize)>) -> tegula::Result<Derivative> {
        Ok(Derivative { adjoint: program.adjoint(Gradients(&gradients))?, program, gradients })
    }
}

#[pymethods]
impl Derivative {
    fn adjoint(&self) -> PyResult<Kernel> {
        Kernel::new(self.adjoint.program.clone()).map_err(exception)
    }

    /// For each read that the adjoint makes again: which of the arrays it is of, and whether it comes after the launch.
    fn needs(&self) -> Vec<(usize, bool)> {
        let arrays_before =
            |end: usize| self.program.parameters[..end].iter().filter(|own| own.access != Access::Value);
        let needs = self.adjoint.needs.iter();
        needs.map(|need| (arrays_before(need.field.parameter).count(), need.is_of_extreme)).collect()
    }

    fn digest(&self, runs: bool) -> PyResult<Kernel> {
        let program = self.program.digest(Gradients(&self.gradients), &self.adjoint.needs, runs);
        program.and_then(Kernel::new).map_err(exception)
    }

    /// What a digest's array starts from. That of a check follows from what the `earlier` digest gave.
    fn start_of_digest(&self, earlier: Option<Vec<u32>>) -> Vec<u32> {
        earlier.map_or_else(|| Hashes::blank(self.adjoint.needs.len()), |earlier| Hashes(earlier).for_check()).0
    }

    /// Raises the error for the first need on which two digests differ.
    fn compare(&self, earlier: Vec<u32>, later: Vec<u32>) -> PyResult<()> {
        Hashes(earlier).differing(&Hashes(later)).map_or(Ok(()), |need| Err(self.overwritten(need)))
    }

    /// The error for one of the `needs`.
    fn overwritten(&self, need: usize) -> PyErr {
        exception(self.adjoint.needs[need].overwritten(&self.program))
    }
}
