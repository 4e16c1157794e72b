//! Integer weights times one row of `f32`s at a time.
//!
//! A weight costs three instructions: mask, convert, multiply. Its place in the word, its zero point and its scale
//! are all dealt with once for each row or block.

use std::ops::Add;

use super::blocks::{BlockPanels, Layout, place_factor, quant};
use crate::cache::fetch_ahead;
use crate::gemm::grid::{Grid, Shape};
use crate::gemm::tiles::MAX_VECTORS;
use crate::matrix::blocks;
use crate::vector::functions::fold;
use crate::vector::{Vector, compiled_for, dispatch, vectorized};
use crate::{Cpu, Epilogue, Matrix, scratch};

/// Beyond this many rows it is quicker to widen each panel once.
pub(super) const MAX_ROWS: usize = 4;

pub(super) fn matmul(cpu: Cpu, a: Matrix<f32>, weights: &BlockPanels, epilogue: Epilogue, out: &mut [f32]) {
    let Layout { bits, count, width, blocks: format } = weights.layout;
    let depth = count * format.len;
    let factors: [f32; 8] = std::array::from_fn(|index| place_factor(bits, index as u32 % (32 / bits)));
    let kernel = dispatch!(cpu.isa, V => if bits == 8 { row::<V, 8> } else { row::<V, 4> });
    scratch::with([a.rows * depth, a.rows * count], |[values, sums]| {
        for (row, (values, sums)) in values.chunks_mut(depth).zip(sums.chunks_mut(count)).enumerate() {
            a.copy_row(row, values);
            vectorized!(cpu.isa, V => {
                for (block, sum) in values.chunks_exact(format.len).zip(sums) {
                    *sum = fold(block, 0.0, V::zero(), V::add, V::add).sum();
                }
                for values in values.as_chunks_mut::<8>().0 {
                    *values = std::array::from_fn(|index| values[index] * factors[index]);
                }
            });
        }
        let grid = Grid::new(cpu, Shape { count: 1, rows: a.rows, depth, cols: weights.cols }, MAX_ROWS, width);
        grid.run_over(cpu, epilogue, out, &|rows, cols, epilogue, mut out| {
            for within in blocks(0..cols.len(), width) {
                for (index, row) in rows.clone().enumerate() {
                    let (values, sums) = (&values[row * depth..][..depth], &sums[row * count..][..count]);
                    let panel = weights.bytes(cols.start + within.start);
                    kernel(weights.layout, panel, values, sums, &mut out.row(index)[within.clone()]);
                }
            }
            epilogue.apply(cpu.isa, out);
        });
    });
}

/// `values` have been multiplied by their place factors, and `sums` are those of each block before that.
fn row<V: Vector, const BITS: u32>(layout: Layout, panel: &[u8], values: &[f32], sums: &[f32], out: &mut [f32]) {
    /// Enough independent sums to hide the latency of the multiplier.
    const CHAINS: usize = 8;
    compiled_for!(V, {
        let (vectors, per_word) = (V::TILE_VECTORS, (32 / BITS) as usize);
        let sets = (CHAINS / vectors).min(per_word);
        let mut totals = [V::zero(); MAX_VECTORS];
        let blocks = panel.chunks_exact(layout.block_bytes()).zip(values.chunks_exact(layout.blocks.len));
        for ((block, values), &sum) in blocks.zip(sums) {
            let mut chains = [V::zero(); CHAINS];
            fetch_ahead(&block[..1]);
            let rows = layout.words(block).chunks_exact(vectors * size_of::<V>());
            for (words, values) in rows.zip(values.chunks_exact(per_word)) {
                fetch_ahead(words);
                for c in 0..vectors {
                    let words = V::load_bytes(&words[c * size_of::<V>()..]);
                    for index in 0..per_word {
                        let chain = &mut chains[c * sets + index % sets];
                        *chain = quant::<V, BITS>(words, index as u32).mul_add(V::splat(values[index]), *chain);
                    }
                }
            }
            for (c, total) in totals[..vectors].iter_mut().enumerate() {
                let (scales, zeros) = layout.header::<V>(block, c);
                let mut product = zeros.mul_add(V::splat(-sum), chains[c * sets]);
                for set in 1..sets {
                    product = product + chains[c * sets + set];
                }
                *total = product.mul_add(scales, *total);
            }
        }
        for (out, total) in out.chunks_mut(V::LANES).zip(totals) {
            total.store_some(out);
        }
    });
}
