//! The loops over a panel's groups.

use std::ops::Range;

use super::form::{SPAN, form};
use super::groups::{PackedGroup, UnpackedGroup, Vectors, add_group, decode_scales, unrolled, width};
use crate::Matrix;
use crate::cache::{LINE, prefetch_far};
use crate::gemm::tiles::MAX_VECTORS;
use crate::int8::dot::ByteDot;
use crate::mixed_gemm::rounded::TILE_ROWS;
use crate::mixed_gemm::streams::{self, STREAMS};
use crate::vector::{Vector, compiled_for};
use crate::window::Window;

/// Multiplies `R` rows by as many panels as `out` has columns for. `scales` is room for those of a block in each stream.
pub(super) fn few<D: ByteDot, const F: usize, const R: usize>(
    a: Matrix<f32>,
    panels: &[u8],
    scales: &mut [f32],
    mut out: Window,
) {
    compiled_for!(D, {
        let (form, width) = (const { form::<F>() }, width::<D::V>());
        let (block_words, block_bytes) = (form.groups() * form.record(), width * form.bytes());
        let (count, scale_words) = (a.cols / block_words, form.factor_count() * width);
        for set in streams::sets(out.cols().div_ceil(width)) {
            let mut totals = [[[D::V::zero(); MAX_VECTORS]; R]; STREAMS];
            for at in 0..count {
                let mut rows = [&[][..]; R];
                for (r, row) in rows.iter_mut().enumerate() {
                    *row = &a.row(r)[at * block_words..][..block_words];
                }
                for span in 0..form.len / SPAN {
                    for (stream, totals) in totals[..set.len].iter_mut().enumerate() {
                        let block = &panels[(set.panel(stream) * count + at) * block_bytes..][..block_bytes];
                        let scales = &mut scales[stream * scale_words..][..scale_words];
                        if span == 0 {
                            decode_scales::<D::V, F>(block, scales);
                        }
                        let share = block_bytes / (form.len / SPAN);
                        streams::fetch_ahead(&block[span * share..][..share]);
                        unrolled!(part < PackedGroup::<D, F>::PARTS, {
                            let (group, mut records) = (PackedGroup::<D, F>::new(block, span, part, scales), rows);
                            for record in &mut records {
                                *record = &record[group.index * form.record()..][..form.record()];
                            }
                            add_group::<D, F, R>(records, &group, totals);
                        });
                    }
                }
            }
            for (stream, totals) in totals[..set.len].iter().enumerate() {
                for (r, totals) in totals.iter().enumerate() {
                    store_totals(totals, &mut out.row(r)[set.panel(stream) * width..]);
                }
            }
        }
    });
}

/// Writes each group of some blocks as [`UnpackedGroup`] reads it. `scales` is room for those of a block.
pub(super) fn unpack<D: ByteDot, const F: usize>(blocks: &[u8], scales: &mut [f32], out: &mut [f32]) {
    compiled_for!(D, {
        let (form, width) = (const { form::<F>() }, width::<D::V>());
        let (scales, words) = (&mut scales[..form.factor_count() * width], form.unpacked() * width);
        for (block, out) in blocks.chunks_exact(width * form.bytes()).zip(out.chunks_exact_mut(form.groups() * words)) {
            decode_scales::<D::V, F>(block, scales);
            for span in 0..form.len / SPAN {
                unrolled!(part < PackedGroup::<D, F>::PARTS, {
                    let group = PackedGroup::<D, F>::new(block, span, part, scales);
                    UnpackedGroup::<F>::write(&group, &mut out[group.index * words..][..words]);
                });
            }
        }
    });
}

/// Rounded rows, and the unpacked groups that they multiply.
#[derive(Clone, Copy)]
pub(super) struct Tiles<'a> {
    pub a: Matrix<'a, f32>,
    pub b: &'a [f32],
    /// Whether the output holds the totals of earlier groups.
    pub goes_on: bool,
    /// Memory to prefetch, a little with each group.
    pub upcoming: &'a [u8],
}

pub(super) fn tiles<D: ByteDot, const F: usize>(job: Tiles, mut out: Window) {
    let rows = job.a.rows;
    let (tall, even) = (rows / TILE_ROWS * TILE_ROWS, rows / 2 * 2);
    tiles_of::<D, F, TILE_ROWS>(&job, 0..tall, &mut out);
    tiles_of::<D, F, 2>(&job, tall..even, &mut out);
    tiles_of::<D, F, 1>(&job, even..rows, &mut out);
}

#[allow(unsafe_code)]
fn tiles_of<D: ByteDot, const F: usize, const R: usize>(job: &Tiles, rows: Range<usize>, out: &mut Window) {
    if rows.is_empty() {
        return;
    }
    compiled_for!(D, {
        let (form, width) = (const { form::<F>() }, width::<D::V>());
        let count = job.b.len() / (form.unpacked() * width);
        let per_row = job.upcoming.len().div_ceil(job.a.rows * count);
        let mut upcoming = job.upcoming.as_ptr().wrapping_add(rows.start * count * per_row);
        let mut due = upcoming;
        for first in rows.step_by(R) {
            let (mut a, totals) = ([&[][..]; R], &mut [[D::V::zero(); MAX_VECTORS]; R]);
            // Left to itself the compiler spills the totals, and the sums too, to slots that straddle cache lines.
            let totals = if R > 2 { std::hint::black_box(totals) } else { totals };
            for r in 0..R {
                a[r] = &job.a.row(first + r)[..count * form.record()];
                if job.goes_on {
                    totals[r] = load_totals(out.row(first + r));
                }
            }
            for (index, group) in job.b.chunks_exact(form.unpacked() * width).enumerate() {
                due = due.wrapping_add(R * per_row);
                while upcoming < due {
                    prefetch_far(upcoming);
                    upcoming = upcoming.wrapping_add(LINE);
                }
                let mut records = a;
                for record in &mut records {
                    // SAFETY: each row was cut to `count` records, and there are that many groups.
                    *record = unsafe { record.get_unchecked(index * form.record()..(index + 1) * form.record()) };
                }
                add_group::<D, F, R>(records, &UnpackedGroup::<F>(group), totals);
            }
            for (r, totals) in totals.iter().enumerate() {
                store_totals(totals, out.row(first + r));
            }
        }
    });
}

/// As much of a panel's width as `from` has.
#[inline(always)]
fn load_totals<V: Vector>(from: &[f32]) -> Vectors<V> {
    let mut totals = [V::zero(); MAX_VECTORS];
    for (c, total) in totals[..V::TILE_VECTORS].iter_mut().enumerate() {
        *total = V::load_or(from.get(c * V::LANES..).unwrap_or_default(), 0.0);
    }
    totals
}

#[inline(always)]
fn store_totals<V: Vector>(totals: &Vectors<V>, to: &mut [f32]) {
    for (c, total) in totals[..V::TILE_VECTORS].iter().enumerate() {
        total.store_some(to.get_mut(c * V::LANES..).unwrap_or_default());
    }
}
