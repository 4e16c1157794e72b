//! Integer weights times rows that are rounded to bytes, block by block.

use std::ops::Range;

use super::blocks::{BlockPanels, Layout};
use super::rounded::{Rounding, TILE_ROWS, factor_for};
use crate::cache::fetch_ahead;
use crate::gemm::tiles::{Dot, MAX_VECTORS};
use crate::int8::dot::{ByteDot, dispatch_bytes};
use crate::math::ROUNDER;
use crate::matrix::blocks;
use crate::vector::functions::{each_vector, fold};
use crate::vector::{MAX_LANES, Vector, compiled_for, vectorized};
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix};

/// Whether this processor multiplies bytes at its full width, so that products gain by rounding their rows.
pub fn gains_by_rounding(isa: Isa) -> bool {
    dispatch_bytes!(isa, D => D::HAS_MIXED && <D as Dot>::V::LANES == isa.lanes())
}

/// The words of a rounded row: the scale and the sum of each block, and then all the bytes.
fn row_words(layout: &Layout) -> usize {
    layout.count * (2 + layout.blocks.len / 4)
}

pub(super) fn matmul(cpu: Cpu, a: Matrix<f32>, weights: &BlockPanels, epilogue: Epilogue, out: &mut [f32]) {
    let layout = weights.layout;
    let kernel = dispatch_bytes!(cpu.isa, D => if layout.bits == 8 { panel::<D, 8> } else { panel::<D, 4> });
    let round = |values: &[f32], out: &mut [f32]| round(cpu.isa, layout, values, out);
    let rounding = Rounding { len: layout.count * layout.blocks.len, words: row_words(&layout), round: &round };
    rounding.multiply(cpu, a, (layout.width, layout.len(out.len() / a.rows)), epilogue, out, &|a, cols, mut out| {
        for within in blocks(0..cols.len(), layout.width) {
            kernel(layout, a, weights.bytes(cols.start + within.start), out.part(0..a.rows, within));
        }
    });
}

fn round(isa: Isa, layout: Layout, values: &[f32], out: &mut [f32]) {
    let ((headers, bytes), len) = (out.split_at_mut(2 * layout.count), layout.blocks.len);
    let blocks = values.chunks_exact(len).zip(bytemuck::cast_slice_mut::<_, u8>(bytes).chunks_exact_mut(len));
    vectorized!(isa, V => {
        for ((values, bytes), header) in blocks.zip(headers.as_chunks_mut().0) {
            let peak = fold(values, 0.0, V::zero(), greater_magnitude, V::max_or_nan).reduce(V::max_or_nan);
            let (factor, mut sum, mut low_bytes) = (V::splat(factor_for(peak)), V::zero(), [0; MAX_LANES]);
            each_vector!(V, (at, len) in values.len(), {
                let rounded = V::load_or(&values[at..][..len], 0.0).mul_add(factor, V::splat(ROUNDER));
                rounded.store_low_bytes(&mut low_bytes);
                bytes[at..][..len].copy_from_slice(&low_bytes[..len]);
                sum = sum + (rounded - V::splat(ROUNDER));
            });
            *header = [peak / 127.0, sum.sum()];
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
                tile::<D, BITS, R>(layout, rows, b, totals);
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
    let (row_bytes, run_rows) = (vectors * size_of::<D::V>(), D::mixed_steps(BITS) / parts);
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
                        *quants = if BITS == 4 {
                            words.bit_field(4 * part as u32, 0x0f0f_0f0f)
                        } else {
                            D::centered(BITS, words)
                        };
                    }
                    for (r, sums) in sums.iter_mut().enumerate() {
                        let values = D::V::splat(word(r, at));
                        for c in 0..vectors {
                            sums[c] = D::mixed(BITS, quants[c], values, sums[c]);
                        }
                    }
                    at += 1;
                }
            }
            for c in 0..vectors {
                let (scales, zeros) = layout.header::<D::V>(block, c);
                let offsets = if run == 0 { D::V::splat(D::mixed_center(BITS).into()) - zeros } else { D::V::zero() };
                for r in 0..R {
                    let sum = D::mixed_total(BITS, sums[r][c]).int_to_float();
                    let product = offsets.mul_add(D::V::splat(word(r, 2 * index + 1)), sum);
                    totals[r][c] = product.mul_add(scales * D::V::splat(word(r, 2 * index)), totals[r][c]);
                }
            }
        }
    }
}
