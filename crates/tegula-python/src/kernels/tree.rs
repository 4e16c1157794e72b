//! Trees of boxes, and the recording of their queries.

use pyo3::prelude::*;
use tegula::bindings::kernels::ir::Reg;
use tegula::bindings::kernels::queries;
use tegula::tile::{Bvh, Mesh};

use crate::call::{compute, exception};
use crate::tensor::{TensorBase, wrap, wrap_all};

#[pyclass(frozen, module = "tegula._native")]
pub struct Tree(Bvh);

#[pymethods]
impl Tree {
    #[new]
    fn new(py: Python<'_>, lowers: &TensorBase, uppers: &TensorBase, groups: Option<&TensorBase>) -> PyResult<Tree> {
        let (lowers, uppers, groups) = (lowers.tensor(py), uppers.tensor(py), groups.map(|groups| groups.tensor(py)));
        let build = || match &groups {
            Some(groups) => Bvh::grouped(&lowers, &uppers, groups),
            None => Bvh::new(&lowers, &uppers),
        };
        compute(py, build).map(Tree)
    }

    fn refitted(&self, py: Python<'_>, lowers: &TensorBase, uppers: &TensorBase) -> PyResult<Tree> {
        let (lowers, uppers, mut tree) = (lowers.tensor(py), uppers.tensor(py), self.0.clone());
        compute(py, || tree.refit(&lowers, &uppers))?;
        Ok(Tree(tree))
    }

    fn nodes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        wrap(py, self.0.nodes().clone())
    }

    /// The lower and the upper corners of the boxes of a mesh's faces.
    #[staticmethod]
    fn face_boxes<'py>(py: Python<'py>, points: &TensorBase, indices: &TensorBase) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (points, indices) = (points.tensor(py), indices.tensor(py));
        let (lowers, uppers) = compute(py, || Mesh::face_boxes(&points, &indices))?;
        wrap_all(py, vec![lowers, uppers])
    }

    /// Records a query of the library that Rust's kernels have. `arrays` are parameters, and `scalars` are registers.
    #[staticmethod]
    fn record(name: &str, arrays: Vec<usize>, scalars: Vec<usize>) -> PyResult<Vec<usize>> {
        let results =
            queries::record(name, &arrays, &Vec::from_iter(scalars.into_iter().map(Reg))).map_err(exception)?;
        Ok(results.into_iter().map(|reg| reg.0).collect())
    }
}
