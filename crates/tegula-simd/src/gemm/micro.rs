//! The `f32` micro-kernel's interface: multiplies some rows by one panel.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::null;

use super::table::Table;
use super::tiles::{self, Correction, Float, MAX_PANEL, Operands};
use crate::vector::functions::each_vector;
use crate::vector::{Vector, dispatch, vectorized};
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

impl<'a> Rows<'a> {
    /// A run of a row, whose values must be adjacent.
    #[inline(always)]
    pub fn run(self, run: usize, row: usize) -> &'a [f32] {
        match self {
            Rows::Strided(a) => a.part(row..row + 1, 0..a.cols).row(0),
            Rows::Table(table, first) => table.run(run, first + row),
        }
    }

    /// The rows from `first` on.
    #[inline]
    pub fn skip(self, first: usize) -> Self {
        match self {
            Rows::Strided(a) => Rows::Strided(a.part(first..a.rows, 0..a.cols)),
            Rows::Table(table, before) => Rows::Table(table, before + first),
        }
    }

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
                Starts { table: table.starts().wrapping_add(first), first: null(), pitch, runs, run_len, step: 1 }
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

impl<'a> Finish<'a> {
    /// The part of `epilogue` for one block of the `total` depth: the first adds the bias and residual, and the last
    /// applies the activation.
    pub fn of_block(epilogue: Epilogue<'a>, depth: &Range<usize>, total: usize) -> Self {
        let activation = if depth.end == total { epilogue.activation } else { Default::default() };
        let addends = if depth.start == 0 { epilogue } else { Epilogue::default() };
        Finish { accumulate: depth.start > 0, epilogue: Epilogue { activation, ..addends } }
    }

    /// Does to sums in memory what the micro-kernel does to those in its registers. They have a row for each of `out`.
    pub fn store(self, isa: Isa, sums: &[[f32; MAX_PANEL]], correction: Option<Correction>, mut out: Window) {
        let Epilogue { bias, residual, activation } = self.epilogue;
        vectorized!(isa, V => {
            for (row, sums) in sums[..out.rows()].iter().enumerate() {
                let residual = residual.map(|residual| &residual[row * out.stride()..]);
                let out = out.row(row);
                each_vector!(V, (at, len) in out.len(), {
                    let (mut sum, out) = (V::load(&sums[at..]), &mut out[at..][..len]);
                    if let Some(correction) = &correction {
                        [sum] = correction.of_columns::<V>(at).apply([sum], row);
                    }
                    if let Some(bias) = bias {
                        sum = sum + V::load_or(&bias[at..][..len], 0.0);
                    }
                    if self.accumulate {
                        sum = sum + V::load_or(out, 0.0);
                    } else if let Some(residual) = residual {
                        sum = sum + V::load_or(&residual[at..][..len], 0.0);
                    }
                    sum.store_some(out);
                });
            }
            activation.apply::<V>(out);
        });
    }
}

/// A function like [`multiply`].
pub(crate) type Kernel = fn(Isa, Rows, Panel, Finish, *const [u8], Window);

/// Writes `a` times `b` to `out`, which sets the number of rows and columns, and meanwhile prefetches `upcoming`.
///
/// Each sum is one multiply-add after another, from zero. The bias comes next, and then the residual.
pub(crate) fn multiply(isa: Isa, a: Rows, b: Panel, finish: Finish, upcoming: *const [u8], out: Window) {
    dispatch!(isa, V => tiles::multiply::<Float<V>>(Operands::new(a, b, finish, upcoming), out));
}
