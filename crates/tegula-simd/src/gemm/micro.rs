//! The `f32` micro-kernel's interface: multiplies some rows by one panel.
#![allow(unsafe_code)]

use std::ptr::null;

use super::dots;
use super::table::Table;
use super::tiles::{self, Float, Operands};
use crate::vector::{Vector, dispatch};
use crate::window::Window;
use crate::{Epilogue, Isa, Matrix};

/// The number of columns in a panel.
#[inline]
pub(crate) fn panel_width(isa: Isa) -> usize {
    dispatch!(isa, V => V::TILE_VECTORS * V::LANES)
}

/// The rows of a left operand.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    Strided(Matrix<'a, f32>),
    /// Rows given by an indirection table, from this row on.
    Table(&'a Table<'a>, usize),
}

impl Rows<'_> {
    /// Panics unless there are this many rows.
    #[inline(always)]
    pub fn starts(self, rows: usize) -> Starts {
        match self {
            Rows::Strided(a) => {
                assert!(rows <= a.rows);
                a.check();
                let (first, pitch) = (a.data.as_ptr(), a.row_stride);
                Starts { table: null(), first, pitch, runs: 1, run_len: a.cols, step: a.col_stride }
            }
            Rows::Table(table, first) => {
                assert!(first <= table.rows() && rows <= table.rows() - first);
                let (pitch, runs, run_len) = (table.rows(), table.runs(), table.run_len());
                Starts {
                    table: table.starts().as_ptr().wrapping_add(first),
                    first: null(),
                    pitch,
                    runs,
                    run_len,
                    step: 1,
                }
            }
        }
    }
}

/// [`Rows`] as kernels read them: each row is `runs` runs of `run_len` values that lie `step` apart.
pub(crate) struct Starts {
    /// If this is null, each row is one run, and they begin at `first`.
    table: *const *const f32,
    first: *const f32,
    /// The stride between runs in the table or, without a table, between rows.
    pitch: usize,
    pub runs: usize,
    pub run_len: usize,
    pub step: usize,
}

impl Starts {
    /// Where a run starts in each of `R` rows.
    ///
    /// # Safety
    /// The run and the rows must exist, and the [`Rows`] must still be borrowed.
    #[inline(always)]
    pub unsafe fn of<const R: usize>(&self, run: usize, row: usize) -> [*const f32; R] {
        if !self.table.is_null() {
            // SAFETY: the table has a start for each run of each row.
            return unsafe { self.table.add(run * self.pitch + row).cast::<[*const f32; R]>().read() };
        }
        let mut starts = [null(); R];
        for (r, start) in starts.iter_mut().enumerate() {
            *start = self.first.wrapping_add((row + r) * self.pitch);
        }
        starts
    }
}

/// At most [`panel_width`] columns of a right operand. Its rows must be readable in whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Panel<'a> {
    pub data: &'a [f32],
    pub stride: usize,
}

/// What to do with the accumulators before they are stored.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finish<'a> {
    /// Whether to add to the existing output, for later blocks of depth. It takes the place of the residual.
    pub accumulate: bool,
    pub epilogue: Epilogue<'a>,
}

/// Writes `a` times `b` to `out`, which sets the number of rows and columns, and meanwhile prefetches `upcoming`.
pub(crate) fn multiply(isa: Isa, a: Rows, b: Panel, finish: Finish, upcoming: *const [u8], out: Window) {
    if dots::suits(isa, a, &out) {
        return dots::multiply(isa, a, b, finish, out);
    }
    let (b, b_stride) = (bytemuck::cast_slice(b.data), b.stride.saturating_mul(size_of::<f32>()));
    let operands = Operands { a, b, b_stride, correction: None, finish, upcoming };
    dispatch!(isa, V => tiles::multiply::<Float<V>>(operands, out));
}
