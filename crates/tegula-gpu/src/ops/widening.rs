//! Products of many rows with weights of another type. The library takes them once the weights are written out in the
//! rows' type, which is done a slab of columns at a time.

use std::ops::Range;

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::op::Epilogue;

use super::cuda::is_f32_or_half;
use super::cuda::weights::dequantize;
use super::memory::as_quantized;
use super::product::THIN_ROWS;
use super::quantized::slabs;
use super::{Queue, elementwise, matmul, movement};

/// About the most that a slab takes. Only the output layer of a model of a billion weights needs more than one.
const SLAB_BYTES: usize = 128 << 20;

/// Computes `a · b` and the epilogue, or gives `false` if it does not apply. `c` is all of `out` as a matrix.
pub fn multiply(
    queue: &Queue,
    [a, b, c]: [&Array; 3],
    epilogue: &Epilogue,
    inputs: &[&Array],
    out: &Array,
) -> Result<bool> {
    let (gpu, dtype) = (queue.stream.gpu(), a.dtype());
    let (&[rows, inner], &[_, cols]) = (a.sizes(), c.sizes()) else { return Ok(false) };
    let is_possible = match as_quantized(b) {
        Some(_) => gpu.runs_handwritten() && is_f32_or_half(dtype),
        None => b.dtype() != dtype,
    };
    if !is_possible || !gpu.has_library() || rows <= THIN_ROWS || inner == 0 {
        return Ok(false);
    }
    let (bias, residual) = epilogue.operands(inputs);
    let residual = residual.map(|residual| residual.broadcast(out.sizes())).transpose()?;
    for slab in slabs(queue, cols, inner * dtype.size(), SLAB_BYTES) {
        let (weights, target) = (widened(queue, b, &slab, dtype)?, columns(out, &slab));
        let terms = Vec::from_iter(bias.copied().into_iter().chain(&residual).map(|term| columns(term, &slab)));
        let part = if slab.len() == cols { target.clone() } else { queue.empty(dtype, target.sizes())? };
        let product = movement::reshape(queue, &part, &[rows, slab.len()])?;
        matmul::by_library_or_tiles(queue, [a, &weights, &product], epilogue, &Vec::from_iter(&terms), &part)?;
        if slab.len() < cols {
            movement::fill(queue, &part, &target)?;
        }
    }
    Ok(true)
}

fn columns(x: &Array, slab: &Range<usize>) -> Array {
    x.view(x.layout().slice(x.sizes().len() - 1, slab.start, slab.len(), 1))
}

fn widened(queue: &Queue, b: &Array, slab: &Range<usize>, dtype: DType) -> Result<Array> {
    if let Some(weights) = as_quantized(b) {
        return dequantize(queue, &weights.columns(slab.clone()), [b.sizes()[0], slab.len()], dtype);
    }
    // The copy keeps the weights' memory order. A permutation of two axes is its own inverse.
    let order = b.layout().memory_order();
    let in_order = |x: &Array| x.view(x.layout().permute(&order));
    elementwise::cast(queue, &in_order(&columns(b, slab)), dtype).map(|copy| in_order(&copy))
}
