//! Rounds rows to bytes for a product with integer weights, and shares the product among the threads.

use std::ops::Range;

use super::streams;
use crate::gemm::MAX_ROWS;
use crate::gemm::grid::{Grid, Shape};
use crate::matrix::{blocks, even_block};
use crate::window::Window;
use crate::{Cpu, Epilogue, Matrix, scratch};

/// Rows in a tile. Each has a sum for the block and a total, and only the sums need be in registers.
pub(super) const TILE_ROWS: usize = 4;
/// Rows are rounded about this many words at a time, which a second-level cache holds.
const BATCH_WORDS: usize = 128 << 10;
/// Rounding this many values takes a few microseconds.
const TASK_LEN: usize = 4096;

/// Multiplies rounded rows by some columns, which are whole panels.
type Task<'a> = dyn Fn(Matrix<f32>, Range<usize>, Window) + Sync + 'a;

/// How a kernel wants its rows.
pub(super) struct Rounding<'a> {
    /// The values that `round` takes: a row, padded with zeros.
    pub len: usize,
    /// The words that it writes.
    pub words: usize,
    pub round: &'a (dyn Fn(&[f32], &mut [f32]) + Sync),
}

impl Rounding<'_> {
    /// The weights take `bytes`, in panels of `width` columns.
    pub fn multiply(
        &self,
        cpu: Cpu,
        a: Matrix<f32>,
        (width, bytes): (usize, usize),
        epilogue: Epilogue,
        out: &mut [f32],
        task: &Task,
    ) {
        let (cols, words) = (out.len() / a.rows, self.words);
        let batch = even_block(a.rows, (BATCH_WORDS / words).max(TILE_ROWS)).next_multiple_of(TILE_ROWS);
        for (rows, out) in blocks(0..a.rows, batch).zip(out.chunks_mut(batch * cols)) {
            let (epilogue, a) = (epilogue.at(rows.start * cols, 0), a.part(rows, 0..a.cols));
            scratch::with([a.rows * words], |[rounded]| {
                self.round_rows(cpu, a, rounded);
                let rounded = Matrix::row_major(rounded, a.rows, words);
                let grid = Grid::new(cpu, Shape { count: 1, rows: a.rows, depth: a.cols, cols }, MAX_ROWS, width);
                let grid = if a.rows <= 2 { streams::grid(grid, bytes) } else { grid };
                grid.run_over(cpu, epilogue, out, &|rows, cols, epilogue, mut out| {
                    task(rounded.part(rows.clone(), 0..words), cols.clone(), out.part(0..rows.len(), 0..cols.len()));
                    epilogue.apply(cpu.isa, out);
                });
            });
        }
    }

    fn round_rows(&self, cpu: Cpu, a: Matrix<f32>, out: &mut [f32]) {
        let task_rows = TASK_LEN.div_ceil(a.cols);
        cpu.pool.for_each_chunk(out, task_rows * self.words, |task, out| {
            for (row, out) in (task * task_rows..).zip(out.chunks_mut(self.words)) {
                if a.has_rows() && a.cols == self.len {
                    (self.round)(a.row(row), out);
                } else {
                    scratch::with([self.len], |[values]| {
                        a.copy_row(row, values);
                        (self.round)(values, out);
                    });
                }
            }
        });
    }
}

/// What takes the greatest magnitude of a block to 127.
#[inline(always)]
pub(super) fn factor_for(peak: f32) -> f32 {
    // The reciprocal of anything less would overflow.
    if peak < 1e-36 { 0.0 } else { 127.0 / peak }
}
