//! Products of `f32` matrices.

use crate::gemm::dots;
use crate::gemm::micro::{self, Finish, Panel, Rows, panel_width};
use crate::gemm::tiles::{MAX_PANEL, TILE_ROWS};
use crate::gemm::{self, MAX_DEPTH, Packed, Strided, Weights};
use crate::matrix::{blocks, copy};
use crate::vector::MAX_LANES;
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix, scratch};

/// The right operand of a product.
#[derive(Clone, Copy, Debug)]
pub enum Rhs<'a> {
    Plain(Matrix<'a, f32>),
    /// What [`pack`] wrote, for the same instruction set.
    Packed {
        data: &'a [f32],
        rows: usize,
        cols: usize,
    },
}

/// How many `f32`s [`pack`] writes.
pub fn packed_len(isa: Isa, rows: usize, cols: usize) -> usize {
    Packed::len(isa, rows, cols)
}

/// Lays `b` out in the order in which [`matmul`] reads it.
pub fn pack(cpu: Cpu, b: Matrix<f32>, out: &mut [f32]) {
    /// A task reads up to 2 KiB of each row, which is long enough for the processor to fetch ahead.
    const TASK_COLS: usize = 512;
    /// It reads this many rows together, so that it also writes whole pages.
    const BAND_ROWS: usize = 16;
    b.check();
    let (isa, width) = (cpu.isa, panel_width(cpu.isa));
    let out = &mut out[..packed_len(isa, b.rows, b.cols)];
    let task_cols = b.cols.div_ceil(cpu.pool.threads()).min(TASK_COLS).next_multiple_of(width);
    let band_rows = if b.has_rows() { BAND_ROWS } else { b.rows };
    cpu.pool.for_each_chunk(out, task_cols * b.rows, |task, out| {
        let b = b.part(0..b.rows, task * task_cols..b.cols.min((task + 1) * task_cols));
        for rows in blocks(0..b.rows, band_rows) {
            for (cols, panel) in blocks(0..b.cols, width).zip(out.chunks_mut(width * b.rows)) {
                let stride = cols.len().next_multiple_of(isa.lanes());
                let to = Window::row_major(&mut panel[rows.start * stride..], rows.len(), stride);
                copy(isa, b.part(rows.clone(), cols), to);
            }
        }
    });
}

/// Writes the epilogue of `a` times `b` to `out`, row by row.
pub fn matmul(cpu: Cpu, a: Matrix<f32>, b: Rhs, epilogue: Epilogue, out: &mut [f32]) {
    let (depth, cols) = match b {
        Rhs::Plain(Matrix { rows, cols, .. }) | Rhs::Packed { rows, cols, .. } => (rows, cols),
    };
    assert_eq!(a.cols, depth, "the inner extents differ");
    assert_eq!(out.len(), a.rows * cols, "the output has the wrong length");
    if out.is_empty() {
        return;
    }
    match b {
        Rhs::Packed { data, .. } => {
            gemm::product(cpu, a, &Packed::new(cpu.isa, data, depth, cols), cols, epilogue, out)
        }
        Rhs::Plain(matrix) => {
            let weights = Strided { isa: cpu.isa, matrix, in_place: a.rows <= 2 * TILE_ROWS };
            gemm::product(cpu, a, &weights, cols, epilogue, out);
        }
    }
}

/// Whether [`tile`] takes these columns one at a time, which needs enough rows to pay for copying each.
fn takes_columns(isa: Isa, rows: usize, cols: usize) -> bool {
    dots::is_narrow(isa, cols) && rows >= MAX_LANES
}

/// Whether [`tile`] makes each sum by one fused step after another, from zero, before it adds what `out` held.
pub fn tile_adds_in_order(isa: Isa, [rows, depth, cols]: [usize; 3]) -> bool {
    let last_panel = (cols - 1) % panel_width(isa) + 1;
    depth <= MAX_DEPTH && (depth < isa.lanes() || !takes_columns(isa, rows, last_panel))
}

/// Whether [`tile`] gives the bits that [`matmul`] does.
pub fn tile_matches_matmul(isa: Isa, sizes @ [_, depth, cols]: [usize; 3]) -> bool {
    tile_adds_in_order(isa, sizes) && (depth < isa.lanes() || !dots::is_narrow(isa, cols))
}

/// Writes `a` times `b` to `out`, or adds it, on this thread and with little overhead: for operands in the cache.
pub fn tile(isa: Isa, a: Matrix<f32>, b: Matrix<f32>, out: &mut [f32], accumulate: bool) {
    assert_eq!(a.cols, b.rows, "the inner extents differ");
    let mut out = Window::row_major(out, a.rows, b.cols);
    if b.col_stride == 1 && b.cols & (isa.lanes() - 1) == 0 {
        for cols in blocks(0..b.cols, panel_width(isa)) {
            let panel = Panel { data: b.part(0..b.rows, cols.clone()).data, stride: b.row_stride };
            let finish = Finish { accumulate, ..Finish::default() };
            micro::multiply(isa, Rows::Strided(a), panel, finish, &[], out.part(0..a.rows, cols));
        }
        return;
    }
    let weights = Strided { isa, matrix: b, in_place: true };
    scratch::with([b.rows.min(MAX_DEPTH) * MAX_PANEL], |[scratch]| {
        for cols in blocks(0..b.cols, panel_width(isa)) {
            let multiply = if takes_columns(isa, a.rows, cols.len()) { dots::multiply } else { micro::multiply };
            for start in (0..b.rows.max(1)).step_by(MAX_DEPTH) {
                let depth = start..b.rows.min(start + MAX_DEPTH);
                let rows = Rows::Strided(a.part(0..a.rows, depth.clone()));
                let panel = weights.panel(depth, cols.clone(), scratch);
                let finish = Finish { accumulate: accumulate || start > 0, ..Finish::default() };
                multiply(isa, rows, panel, finish, &[], out.part(0..a.rows, cols.clone()));
            }
        }
    });
}
