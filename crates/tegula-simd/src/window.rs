//! Exclusive access to a rectangle of an output, whose other parts belong to other threads.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use crate::matrix::spans;

/// Rows that lie `stride` apart, and do not overlap.
pub(crate) struct Window<'a, T = f32> {
    start: *mut T,
    rows: usize,
    cols: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T> Window<'a, T> {
    #[inline]
    pub fn new(data: &'a mut [T], rows: usize, cols: usize, stride: usize) -> Self {
        // SAFETY: we hold all of `data`.
        unsafe { Output::new(data).window(0, rows, cols, stride) }
    }

    /// # Safety
    /// The rows must be part of a window that is not otherwise used while the result lives.
    #[inline]
    pub unsafe fn from_raw(start: *mut T, rows: usize, cols: usize, stride: usize) -> Self {
        Window { start, rows, cols, stride, borrow: PhantomData }
    }

    #[inline]
    pub fn row_major(data: &'a mut [T], rows: usize, cols: usize) -> Self {
        Window::new(data, rows, cols, cols)
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn cols(&self) -> usize {
        self.cols
    }

    #[inline]
    pub fn stride(&self) -> usize {
        self.stride
    }

    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.start
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        assert!(row < self.rows);
        // SAFETY: the row is one of ours, which were checked to lie in the output.
        unsafe { std::slice::from_raw_parts_mut(self.start.wrapping_add(row * self.stride), self.cols) }
    }

    #[inline(always)]
    pub fn part(&mut self, rows: Range<usize>, cols: Range<usize>) -> Window<'_, T> {
        assert!(rows.end <= self.rows && cols.end <= self.cols);
        let start = self.start.wrapping_add(rows.start * self.stride + cols.start);
        Window { start, rows: rows.len(), cols: cols.len(), stride: self.stride, borrow: PhantomData }
    }

    /// The same elements as one row, if there are no gaps between them.
    #[inline]
    pub fn flattened(self) -> Self {
        let len = self.rows * self.cols;
        if self.cols == self.stride { Window { rows: 1, cols: len, stride: len, ..self } } else { self }
    }
}

/// An output that tasks share, each taking windows of its own.
#[derive(Clone, Copy)]
pub(crate) struct Output<'a, T = f32> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it gives access only through `window`, whose callers keep to parts that no other thread touches.
unsafe impl<T: Send> Sync for Output<'_, T> {}

impl<'a, T> Output<'a, T> {
    #[inline]
    pub fn new(data: &'a mut [T]) -> Self {
        Output { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// For prefetching.
    pub fn as_ptr(&self) -> *const T {
        self.start
    }

    /// Panics if the window does not lie within the output.
    ///
    /// # Safety
    /// No other window that overlaps this one may live as long as it does.
    #[inline]
    pub unsafe fn window(self, offset: usize, rows: usize, cols: usize, stride: usize) -> Window<'a, T> {
        let fits = spans(rows, cols, stride, 1, self.len.saturating_sub(offset)) && (cols <= stride || rows <= 1);
        assert!(fits, "{rows} rows of {cols} at {offset} overrun an output of {}", self.len);
        Window { start: self.start.wrapping_add(offset), rows, cols, stride, borrow: PhantomData }
    }
}
