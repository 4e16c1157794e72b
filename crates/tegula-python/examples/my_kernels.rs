//! A Python module, `my_kernels`, that offers a tile kernel of your own.

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tegula::tile::{self, Array};
use tegula::{DType, Tensor, ops};

const TILE: usize = 256;

#[tegula::kernel]
fn capped_relu_kernel(x: &Array<f32, 1>, cap: f32, out: &mut Array<f32, 1>) {
    let [block] = tile::position();
    let start = block * TILE;
    out.store((x.load(TILE, start).maximum(0.0) / cap).tanh() * cap, start);
}

fn launch(values: &[f32], cap: f32) -> tegula::Result<Vec<f32>> {
    let x = Tensor::from_slice(values, [values.len()])?;
    let mut out = ops::empty([values.len()], DType::F32)?;
    capped_relu_kernel(&x, cap, &mut out).launch_tiled([values.len().div_ceil(TILE)], 64)?;
    out.to_vec()
}

/// Writes `cap * tanh(max(x, 0) / cap)` into `out`. Both are float32 arrays of one size.
#[pyfunction]
fn capped_relu(py: Python<'_>, x: PyBuffer<f32>, cap: f32, out: PyBuffer<f32>) -> PyResult<()> {
    let values = x.to_vec(py)?;
    let capped = py.detach(|| launch(&values, cap)).map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
    out.copy_from_slice(py, &capped)
}

#[pymodule]
fn my_kernels(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(capped_relu, module)?)
}
