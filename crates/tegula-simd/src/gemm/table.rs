//! An indirection table: pointers to the pieces of each row, which let a convolution run as a GEMM without im2col.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use crate::matrix::spans;

/// The longest run.
pub(crate) const MAX_RUN: usize = 1024;
pub(crate) static ZEROS: [f32; MAX_RUN] = [0.0; MAX_RUN];

thread_local! {
    static SPARE: Cell<Vec<*const f32>> = const { Cell::new(Vec::new()) };
}

/// A block of a left operand, in which each row is `runs` runs of `run_len` values. For a convolution the runs are
/// the pixels under the filter, so no patch is ever copied.
pub(crate) struct Table<'a> {
    /// By run, then by row. `run_len` values can be read at each.
    starts: Vec<*const f32>,
    rows: usize,
    runs: usize,
    run_len: usize,
    borrow: PhantomData<&'a [f32]>,
}

impl<'a> Table<'a> {
    /// A table in which every run is `blank`.
    pub fn new(rows: usize, runs: usize, run_len: usize, blank: &'a [f32]) -> Self {
        assert!(run_len <= blank.len());
        let mut starts = SPARE.try_with(Cell::take).unwrap_or_default();
        starts.clear();
        starts.resize(rows.strict_mul(runs), blank.as_ptr());
        Table { starts, rows, runs, run_len, borrow: PhantomData }
    }

    /// Points run `run` of each of `rows` into `data`, at addresses that are `stride` apart.
    #[inline]
    pub fn set(&mut self, run: usize, rows: Range<usize>, data: &'a [f32], stride: usize) {
        assert!(spans(rows.len(), self.run_len, stride, 1, data.len()));
        for (index, start) in self.starts[run * self.rows..][..self.rows][rows].iter_mut().enumerate() {
            *start = data.as_ptr().wrapping_add(index * stride);
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn runs(&self) -> usize {
        self.runs
    }

    pub fn run_len(&self) -> usize {
        self.run_len
    }

    /// By run, then by row.
    pub fn starts(&self) -> &[*const f32] {
        &self.starts
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.starts)));
    }
}
