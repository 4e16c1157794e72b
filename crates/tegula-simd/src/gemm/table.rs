//! An indirection table: pointers to the pieces of each row, which let a convolution run as a GEMM without im2col.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Range;

use crate::matrix::spans;

/// The longest run of zeros.
pub(crate) const MAX_RUN: usize = 1024;
pub(crate) static ZEROS: [f32; MAX_RUN] = [0.0; MAX_RUN];

thread_local! {
    static SPARE: Cell<Vec<*const u8>> = const { Cell::new(Vec::new()) };
}

/// A block of a left operand, in which each row is `runs` runs of `run_len` values. For a convolution the runs are
/// the pixels under the filter, so no patch is ever copied.
pub(crate) struct Table<'a, T = f32> {
    /// By run, then by row. Each is aligned, and `run_len` values can be read there.
    starts: Vec<*const u8>,
    rows: usize,
    runs: usize,
    run_len: usize,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T> Table<'a, T> {
    /// A table in which every run is `blank`.
    pub fn new(rows: usize, runs: usize, run_len: usize, blank: &'a [T]) -> Self {
        assert!(run_len <= blank.len());
        let mut starts = SPARE.try_with(Cell::take).unwrap_or_default();
        starts.clear();
        starts.resize(rows.strict_mul(runs), blank.as_ptr().cast());
        Table { starts, rows, runs, run_len, borrow: PhantomData }
    }

    /// Points run `run` of each of `rows` into `data`, at addresses that are `stride` apart.
    #[inline]
    pub fn set(&mut self, run: usize, rows: Range<usize>, data: &'a [T], stride: usize) {
        assert!(spans(rows.len(), self.run_len, stride, 1, data.len()));
        for (index, start) in self.starts[run * self.rows..][..self.rows][rows].iter_mut().enumerate() {
            *start = data.as_ptr().wrapping_add(index * stride).cast();
        }
    }

    #[inline(always)]
    pub fn run(&self, run: usize, row: usize) -> &'a [T] {
        // SAFETY: `new` and `set` took each start from a slice that holds a run.
        unsafe { std::slice::from_raw_parts(self.starts[run * self.rows + row].cast(), self.run_len) }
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
    pub fn starts(&self) -> *const *const T {
        self.starts.as_ptr().cast()
    }
}

impl<'a> Table<'a, u8> {
    /// The same runs with four bytes in each value, unless they do not line up.
    pub fn into_words(mut self) -> Result<Table<'a>, Self> {
        if !self.starts.iter().fold(self.run_len, |bits, start| bits | start.addr()).is_multiple_of(size_of::<f32>()) {
            return Err(self);
        }
        let (starts, run_len) = (std::mem::take(&mut self.starts), self.run_len / size_of::<f32>());
        Ok(Table { starts, rows: self.rows, runs: self.runs, run_len, borrow: PhantomData })
    }
}

impl<T> Drop for Table<'_, T> {
    fn drop(&mut self) {
        let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.starts)));
    }
}
