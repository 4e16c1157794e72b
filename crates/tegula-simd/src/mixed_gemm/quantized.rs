//! Integer weights times rows that are rounded to bytes, block by block.

use std::ops::Range;

use super::Blocks;
use super::blocks::{BlockPanels, Layout};
use crate::cache::fetch_ahead;
use crate::gemm::MAX_ROWS;
use crate::gemm::grid::{Grid, Shape};
use crate::gemm::tiles::{Dot, MAX_VECTORS};
use crate::int8::dot::{ByteDot, dispatch_bytes};
use crate::math::ROUNDER;
use crate::matrix::{blocks, even_block};
use crate::vector::functions::{each_vector, fold};
use crate::vector::{Vector, compiled_for, vectorized};
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix, scratch};

/// Rows in a tile. Each has a sum for the block and a total, and only the sums need be in registers.
const TILE_ROWS: usize = 4;
/// Rows are rounded about this many words at a time, which a second-level cache holds.
const BATCH_WORDS: usize = 128 << 10;

/// Blocks this short take as long to find as to multiply, unless their kernel is compiled for them.
const COMMON: Blocks = Blocks { len: 32, half_scales: true, zero_points: false };

/// Whether this processor multiplies bytes at its full width.
pub(super) fn is_quick(isa: Isa) -> bool {
    dispatch_bytes!(isa, D => D::HAS_MIXED && <D as Dot>::V::LANES == isa.lanes())
}

/// The words of a rounded row: the scale and the sum of each block, and then all the bytes.
fn row_words(layout: &Layout) -> usize {
    layout.count * (2 + layout.blocks.len / 4)
}

pub(super) fn matmul(cpu: Cpu, a: Matrix<f32>, weights: &BlockPanels, epilogue: Epilogue, out: &mut [f32]) {
    /// Rounding this many values takes a few microseconds.
    const TASK_LEN: usize = 4096;
    let (layout, cols) = (weights.layout, weights.cols);
    let row_words = row_words(&layout);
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
    let (headers, bytes) = out.split_at_mut(2 * layout.count);
    vectorized!(isa, V => {
        for (values, header) in values.chunks_exact_mut(layout.blocks.len).zip(headers.as_chunks_mut().0) {
            let peak = fold(values, 0.0, V::zero(), greater_magnitude, V::max_or_nan).reduce(V::max_or_nan);
            // The reciprocal of anything less would overflow.
            let (factor, mut sum) = (V::splat(if peak < 1e-36 { 0.0 } else { 127.0 / peak }), V::zero());
            each_vector!(V, (at, len) in values.len(), {
                let rounded = V::load_or(&values[at..][..len], 0.0).mul_add(factor, V::splat(ROUNDER));
                rounded.store_some(&mut values[at..][..len]);
                sum = sum + (rounded - V::splat(ROUNDER));
            });
            *header = [peak / 127.0, sum.sum()];
        }
        for (byte, rounded) in bytemuck::cast_slice_mut::<_, u8>(bytes).iter_mut().zip(values) {
            *byte = rounded.to_bits() as u8;
        }
    });
}

#[inline(always)]
fn greater_magnitude<V: Vector>(peak: V, x: V) -> V {
    peak.max_or_nan(x.abs())
}

fn panel<D: ByteDot, const BITS: u32>(layout: Layout, a: Matrix<f32>, b: &[u8], mut out: Window) {
    if const { D::HAS_MIXED } {
        let (tall, even) = (a.rows / TILE_ROWS * TILE_ROWS, a.rows / 2 * 2);
        tiles::<D, BITS, TILE_ROWS>(&layout, &a, 0..tall, b, &mut out);
        tiles::<D, BITS, 2>(&layout, &a, tall..even, b, &mut out);
        tiles::<D, BITS, 1>(&layout, &a, even..a.rows, b, &mut out);
    }
}

fn tiles<D: ByteDot, const BITS: u32, const R: usize>(
    layout: &Layout,
    a: &Matrix<f32>,
    rows: Range<usize>,
    b: &[u8],
    out: &mut Window,
) {
    if !rows.is_empty() {
        compiled_for!(D, {
            for first in rows.step_by(R) {
                let (mut rows, totals) = ([&[][..]; R], &mut [[D::V::zero(); MAX_VECTORS]; R]);
                rows.iter_mut().enumerate().for_each(|(r, row)| *row = a.row(first + r));
                // Left to itself the compiler spills the totals, and the sums too, to slots that straddle cache lines.
                let totals = if R > 2 { std::hint::black_box(totals) } else { totals };
                let layout = Layout { bits: BITS, width: D::V::TILE_VECTORS * D::V::LANES, ..*layout };
                if layout.blocks == COMMON {
                    tile::<D, BITS, R>(Layout { blocks: COMMON, ..layout }, rows, b, totals);
                } else {
                    tile::<D, BITS, R>(layout, rows, b, totals);
                }
                for (r, totals) in totals.iter().enumerate() {
                    for (out, total) in out.row(first + r).chunks_mut(D::V::LANES).zip(totals) {
                        total.store_some(out);
                    }
                }
            }
        });
    }
}

#[allow(unsafe_code)]
#[inline(always)]
fn tile<D: ByteDot, const BITS: u32, const R: usize>(
    layout: Layout,
    a: [&[f32]; R],
    b: &[u8],
    totals: &mut [[D::V; MAX_VECTORS]; R],
) {
    let (vectors, parts, block_words) = (D::V::TILE_VECTORS, (8 / BITS) as usize, layout.blocks.len / 4);
    let (row_bytes, run_rows) = (vectors * size_of::<D::V>(), D::mixed_steps::<BITS>() / parts);
    assert!(a.iter().all(|row| row.len() >= row_words(&layout)));
    // SAFETY: each block reads its two header words and at most `block_words` more, so stays within `row_words`.
    let word = |r: usize, at: usize| unsafe { *a[r].get_unchecked(at) };
    let mut at = 2 * layout.count;
    for (index, block) in (0..layout.count).zip(b.chunks_exact(layout.block_bytes())) {
        fetch_ahead(&block[..1]);
        for (run, rows) in
            layout.words(block)[..block_words / parts * row_bytes].chunks(run_rows * row_bytes).enumerate()
        {
            let mut sums = [[D::V::zero(); MAX_VECTORS]; R];
            for row in rows.chunks_exact(row_bytes) {
                fetch_ahead(row);
                for part in 0..parts {
                    let mut quants = [D::V::zero(); MAX_VECTORS];
                    for (c, quants) in quants[..vectors].iter_mut().enumerate() {
                        let words = D::V::load_bytes(&row[c * size_of::<D::V>()..]);
                        *quants = if BITS == 4 { words.bit_field(4 * part as u32, 0x0f0f_0f0f) } else { words };
                    }
                    for (r, sums) in sums.iter_mut().enumerate() {
                        let values = D::V::splat(word(r, at));
                        for c in 0..vectors {
                            sums[c] = D::mixed::<BITS>(quants[c], values, sums[c]);
                        }
                    }
                    at += 1;
                }
            }
            for c in 0..vectors {
                let (scales, zeros) = layout.header::<D::V>(block, c);
                let offsets =
                    if run == 0 { D::V::splat(D::mixed_center::<BITS>().into()) - zeros } else { D::V::zero() };
                for r in 0..R {
                    let sum = D::mixed_total::<BITS>(sums[r][c]).int_to_float();
                    let product = offsets.mul_add(D::V::splat(word(r, 2 * index + 1)), sum);
                    totals[r][c] = product.mul_add(scales * D::V::splat(word(r, 2 * index)), totals[r][c]);
                }
            }
        }
    }
}
