//! Matrix-vector products (GEMV). There are no columns to fill the lanes with, so these vectorise along the depth.
#![allow(unsafe_code)]

use super::micro::{self, Finish, Panel, Rows, Starts};
use crate::matrix::blocks;
use crate::vector::functions::each_vector;
use crate::vector::{MAX_LANES, Vector, dispatch, vectorized};
use crate::window::Window;
use crate::{Epilogue, Isa, scratch};

/// Rows that share each load of the vector.
const GROUP: usize = 4;
/// The greatest depth for which [`multiply`] copies a column into a contiguous buffer.
const MAX_DEPTH: usize = 1024;

/// Writes the dot product of each row with `x`. The values of a run must be adjacent.
pub(crate) fn dots(isa: Isa, rows: Rows, x: &[f32], out: &mut [f32]) {
    let a = rows.starts(out.len());
    assert!((a.step == 1 || a.run_len <= 1) && x.len() == a.runs * a.run_len);
    vectorized!(isa, V => {
        for (block, out) in out.chunks_mut(V::LANES).enumerate() {
            let mut sums = [V::zero(); MAX_LANES];
            let (grouped, single) = sums[..out.len()].as_chunks_mut::<GROUP>();
            let mut row = block * V::LANES;
            for sums in grouped {
                // SAFETY: `starts` checked that there is a row for each output.
                *sums = unsafe { lane_sums::<V, GROUP>(&a, row, x) };
                row += GROUP;
            }
            for sum in single {
                // SAFETY: as above.
                [*sum] = unsafe { lane_sums::<V, 1>(&a, row, x) };
                row += 1;
            }
            // Horizontal sums of all rows at once: each round interleaves and adds pairs of vectors, halving their
            // number.
            for half in [8, 4, 2, 1] {
                for i in 0..if half < V::LANES { half } else { 0 } {
                    let (low, high) = sums[i].interleave(sums[i + half]);
                    sums[i] = low + high;
                }
            }
            sums[0].store_some(out);
        }
    });
}

/// # Safety
/// The rows must exist, and their values be adjacent.
#[inline(always)]
unsafe fn lane_sums<V: Vector, const R: usize>(a: &Starts, row: usize, x: &[f32]) -> [V; R] {
    let mut sums = [V::zero(); R];
    for run in 0..a.runs {
        // SAFETY: by the caller's promise.
        let (starts, x) = (unsafe { a.of::<R>(run, row) }, &x[run * a.run_len..][..a.run_len]);
        each_vector!(V, (at, len) in x.len(), {
            let x = V::load_or(&x[at..][..len], 0.0);
            for r in 0..R {
                // SAFETY: this is part of a run.
                let values = unsafe { std::slice::from_raw_parts(starts[r].add(at), len) };
                sums[r] = V::load_or(values, 0.0).mul_add(x, sums[r]);
            }
        });
    }
    sums
}

/// Whether the micro-kernel would waste three quarters of its lanes.
#[inline]
pub(crate) fn is_narrow(isa: Isa, cols: usize) -> bool {
    cols * 4 <= isa.lanes()
}

/// As [`micro::multiply`], but a column at a time if there is depth to fill the lanes with. It then adds in another
/// order.
#[inline(never)]
pub(crate) fn multiply(isa: Isa, a: Rows, b: Panel, finish: Finish, upcoming: *const [u8], mut out: Window) {
    const BLOCK_ROWS: usize = 256;
    let Starts { runs, run_len, step, .. } = a.starts(0);
    if step != 1 || run_len < isa.lanes() || runs * run_len > MAX_DEPTH {
        return micro::multiply(isa, a, b, finish, upcoming, out);
    }
    let Finish { accumulate, epilogue: Epilogue { bias, residual, activation } } = finish;
    scratch::with([runs * run_len, BLOCK_ROWS], |[column, sums]| {
        for col in 0..out.cols() {
            column.iter_mut().enumerate().for_each(|(k, weight)| *weight = b.data[k * b.stride + col]);
            let bias = bias.map_or(0.0, |bias| bias[col]);
            for rows in blocks(0..out.rows(), BLOCK_ROWS) {
                dots(isa, a.skip(rows.start), column, &mut sums[..rows.len()]);
                for (row, sum) in rows.zip(&*sums) {
                    let residual = residual.map_or(0.0, |residual| residual[row * out.stride() + col]);
                    let value = &mut out.row(row)[col];
                    *value = sum + bias + if accumulate { *value } else { residual };
                }
            }
        }
    });
    dispatch!(isa, V => activation.apply::<V>(out));
}
