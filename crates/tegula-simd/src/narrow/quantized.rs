//! Integer weights times rows that are rounded to bytes, block by block.

use super::blocks::{BlockPanels, Layout};
use crate::gemm::MAX_ROWS;
use crate::gemm::grid::{Grid, Shape};
use crate::gemm::tiles::{Dot, MAX_VECTORS};
use crate::int8::dot::{ByteDot, dispatch_bytes};
use crate::math::ROUNDER;
use crate::matrix::{blocks, even_block};
use crate::vector::functions::fold;
use crate::vector::{Vector, compiled_for, fetch_ahead, vectorized};
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix, scratch};

/// Rows in a tile. Each has a sum for the block and a total, and only the sums need be in registers.
const TILE_ROWS: usize = 4;
/// Rows are rounded about this many words at a time, which a second-level cache holds.
const BATCH_WORDS: usize = 128 << 10;

/// Whether this processor has instructions for these weights.
pub(super) fn is_quick(isa: Isa, weights: &BlockPanels) -> bool {
    dispatch_bytes!(isa, D => D::MIXED_BITS >= weights.layout.bits && <D as Dot>::V::LANES == isa.lanes())
}

/// The words of a rounded block of one row: its scale, the sum of its bytes, and the bytes.
fn block_words(layout: &Layout) -> usize {
    2 + layout.blocks.len / 4
}

pub(super) fn matmul(cpu: Cpu, a: Matrix<f32>, weights: &BlockPanels, epilogue: Epilogue, out: &mut [f32]) {
    /// Rounding this many values takes a few microseconds.
    const TASK_LEN: usize = 4096;
    let (layout, cols) = (weights.layout, weights.cols);
    let row_words = layout.count * block_words(&layout);
    let batch = even_block(a.rows, (BATCH_WORDS / row_words).max(TILE_ROWS)).next_multiple_of(TILE_ROWS);
    let kernel = dispatch_bytes!(cpu.isa, D => if layout.bits == 8 { panel::<D, 8> } else { panel::<D, 4> });
    for (rows, out) in blocks(0..a.rows, batch).zip(out.chunks_mut(batch * cols)) {
        let (epilogue, a) = (epilogue.at(rows.start * cols, 0), a.part(rows, 0..a.cols));
        scratch::with([a.rows * row_words], |[rounded]| {
            let task_rows = TASK_LEN.div_ceil(a.cols);
            cpu.pool.for_each_chunk(rounded, task_rows * row_words, |task, rounded| {
                scratch::with([layout.count * layout.blocks.len], |[values]| {
                    for (row, rounded) in (task * task_rows..).zip(rounded.chunks_mut(row_words)) {
                        a.copy_row(row, values);
                        round(cpu.isa, layout, values, rounded);
                    }
                });
            });
            let rounded = Matrix::row_major(rounded, a.rows, row_words);
            let grid = Grid::new(cpu, Shape { count: 1, rows: a.rows, depth: a.cols, cols }, MAX_ROWS, layout.width);
            grid.run_over(cpu, epilogue, out, &|rows, cols, epilogue, mut out| {
                for within in blocks(0..cols.len(), layout.width) {
                    let (a, b) = (rounded.part(rows.clone(), 0..row_words), weights.bytes(cols.start + within.start));
                    kernel(layout, a, b, out.part(0..rows.len(), within));
                }
                epilogue.apply(cpu.isa, out);
            });
        });
    }
}

fn round(isa: Isa, layout: Layout, values: &mut [f32], out: &mut [f32]) {
    vectorized!(isa, V => {
        for (values, out) in values.chunks_exact_mut(layout.blocks.len).zip(out.chunks_exact_mut(block_words(&layout))) {
            let peak = fold(values, 0.0, V::zero(), greater_magnitude, V::max_or_nan).reduce(V::max_or_nan);
            // The reciprocal of anything less would overflow.
            let factor = if peak < 1e-36 { 0.0 } else { 127.0 / peak };
            let (header, bytes) = out.split_at_mut(2);
            let mut sums = [0i32; 8];
            for (values, bytes) in values.as_chunks::<8>().0.iter().zip(bytemuck::cast_slice_mut::<_, u64>(bytes)) {
                let mut codes = [0u8; 8];
                for i in 0..8 {
                    let code = (values[i] * factor + ROUNDER).to_bits();
                    (codes[i], sums[i]) = (code as u8, sums[i].wrapping_add(code.wrapping_sub(ROUNDER.to_bits()) as i32));
                }
                // The low halves of a word's bytes are its even codes.
                let [a, b, c, d, e, f, g, h] = codes;
                *bytes = u64::from_ne_bytes(if layout.bits == 4 { [a, c, e, g, b, d, f, h] } else { codes });
            }
            header.copy_from_slice(&[peak / 127.0, sums.into_iter().fold(0, i32::wrapping_add) as f32]);
        }
    });
}

#[inline(always)]
fn greater_magnitude<V: Vector>(peak: V, x: V) -> V {
    peak.max_or_nan(x.bit_field(0, i32::MAX as u32))
}

fn panel<D: ByteDot, const BITS: u32>(layout: Layout, a: Matrix<f32>, b: &[u8], mut out: Window) {
    if const { BITS <= D::MIXED_BITS } {
        let mut row = 0;
        while row < a.rows {
            let (rows, tile): (_, fn(Layout, Matrix<f32>, &[u8], Window)) = match a.rows - row {
                1 => (row..row + 1, tile::<D, BITS, 1>),
                2 | 3 => (row..row + 2, tile::<D, BITS, 2>),
                _ => (row..row + TILE_ROWS, tile::<D, BITS, TILE_ROWS>),
            };
            row = rows.end;
            tile(layout, a.part(rows.clone(), 0..a.cols), b, out.part(rows, 0..out.cols()));
        }
    }
}

#[allow(unsafe_code)]
fn tile<D: ByteDot, const BITS: u32, const R: usize>(layout: Layout, a: Matrix<f32>, b: &[u8], mut out: Window) {
    compiled_for!(D, {
        let (vectors, parts, words) = (D::V::TILE_VECTORS, (8 / BITS) as usize, block_words(&layout));
        let mut totals = [[D::V::zero(); MAX_VECTORS]; R];
        for (index, block) in b.chunks_exact(layout.block_bytes()).enumerate() {
            let mut values = [&[][..]; R];
            for (r, values) in values.iter_mut().enumerate() {
                *values = &a.data[r * a.row_stride + index * words..][..words];
            }
            let mut sums = [[D::V::zero(); MAX_VECTORS]; R];
            fetch_ahead(&block[..1]);
            let rows = layout.words(block).chunks_exact(vectors * size_of::<D::V>());
            for (row, step) in rows.zip(0..(words - 2) / parts) {
                fetch_ahead(row);
                for part in 0..parts {
                    let mut codes = [D::V::zero(); MAX_VECTORS];
                    for (c, codes) in codes[..vectors].iter_mut().enumerate() {
                        let words = D::V::load_bytes(&row[c * size_of::<D::V>()..]);
                        *codes = if BITS == 4 { words.bit_field(4 * part as u32, 0x0f0f_0f0f) } else { words };
                    }
                    for r in 0..R {
                        // SAFETY: `step` is below `(words - 2) / parts`, and the slice has `words` values.
                        let value = D::V::splat(unsafe { *values[r].get_unchecked(2 + step * parts + part) });
                        for c in 0..vectors {
                            sums[r][c] = D::mixed(codes[c], value, sums[r][c]);
                        }
                    }
                }
            }
            for c in 0..vectors {
                let (scales, zeros) = layout.header::<D::V>(block, c);
                let offsets = D::V::splat(D::MIXED_CENTER.into()) - zeros;
                for r in 0..R {
                    let product = offsets.mul_add(D::V::splat(values[r][1]), sums[r][c].int_to_float());
                    totals[r][c] = product.mul_add(scales * D::V::splat(values[r][0]), totals[r][c]);
                }
            }
        }
        for (r, totals) in totals.into_iter().enumerate() {
            for (out, total) in out.row(r).chunks_mut(D::V::LANES).zip(totals) {
                total.store_some(out);
            }
        }
    });
}
