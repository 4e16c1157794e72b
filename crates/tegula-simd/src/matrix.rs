//! Strided matrices, and copying them into rows.

use std::ops::Range;

use crate::Isa;
use crate::cache::{fetch_lines, prefetch_far};
use crate::vector::functions::each_vector;
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::window::Window;

/// A borrowed matrix. Strides count elements, and may be 0.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T> {
    pub data: &'a [T],
    pub rows: usize,
    pub cols: usize,
    pub row_stride: usize,
    pub col_stride: usize,
}

impl<'a, T: Copy> Matrix<'a, T> {
    pub fn row_major(data: &'a [T], rows: usize, cols: usize) -> Self {
        Matrix { data, rows, cols, row_stride: cols, col_stride: 1 }
    }

    pub fn transposed(self) -> Self {
        let Matrix { data, rows, cols, row_stride, col_stride } = self;
        Matrix { data, rows: cols, cols: rows, row_stride: col_stride, col_stride: row_stride }
    }

    #[inline]
    pub(crate) fn at(&self, row: usize, col: usize) -> T {
        self.data[row * self.row_stride + col * self.col_stride]
    }

    /// A row of a matrix for which [`has_rows`](Self::has_rows).
    #[inline]
    pub(crate) fn row(&self, row: usize) -> &'a [T] {
        &self.data[row * self.row_stride..][..self.cols]
    }

    /// Copies a row to the start of `out`, and fills the rest with zeros.
    pub(crate) fn copy_row(&self, row: usize, out: &mut [T])
    where
        T: Default,
    {
        let (values, padding) = out.split_at_mut(self.cols);
        if self.has_rows() {
            values.copy_from_slice(self.row(row));
        } else {
            values.iter_mut().enumerate().for_each(|(col, value)| *value = self.at(row, col));
        }
        padding.fill(T::default());
    }

    /// Starts to fetch the rows, if they are slices.
    pub(crate) fn prefetch(&self) {
        for row in 0..if self.col_stride == 1 { self.rows } else { 0 } {
            fetch_lines(self.data.as_ptr().wrapping_add(row * self.row_stride), self.cols, prefetch_far);
        }
    }

    /// Whether each row is a slice.
    #[inline]
    pub(crate) fn has_rows(&self) -> bool {
        self.col_stride == 1 || self.cols == 1
    }

    #[inline]
    pub(crate) fn part(self, rows: Range<usize>, cols: Range<usize>) -> Self {
        let start = rows.start * self.row_stride + cols.start * self.col_stride;
        Matrix { data: self.data.get(start..).unwrap_or_default(), rows: rows.len(), cols: cols.len(), ..self }
    }

    /// Panics unless every element lies within `data`.
    #[inline]
    pub(crate) fn check(&self) {
        let fits = spans(self.rows, self.cols, self.row_stride, self.col_stride, self.data.len());
        assert!(fits, "a matrix of {} by {} overruns its slice of {}", self.rows, self.cols, self.data.len());
    }
}

/// Whether a matrix of this shape lies within `len` elements.
#[inline]
pub(crate) fn spans(rows: usize, cols: usize, row_stride: usize, col_stride: usize, len: usize) -> bool {
    let reach = |extent: usize, stride: usize| (extent - 1).saturating_mul(stride);
    rows == 0 || cols == 0 || reach(rows, row_stride).saturating_add(reach(cols, col_stride)) < len
}

/// Copies `from` to `to`, which has as many rows. Columns of `to` beyond those of `from`, which must not fill a whole
/// vector, become zero.
pub(crate) fn copy(isa: Isa, from: Matrix<f32>, mut to: Window) {
    assert!(from.rows == to.rows() && from.cols <= to.cols() && to.cols() <= from.cols.next_multiple_of(isa.lanes()));
    if from.rows == 0 || from.cols == 0 {
    } else if from.has_rows() {
        vectorized!(isa, V => copy_rows::<V>(from, to));
    } else if from.col_stride == 0 {
        vectorized!(isa, V => spread::<V>(from, to));
    } else if from.row_stride == 1 {
        vectorized!(isa, V => copy_columns::<V>(from.transposed(), to));
    } else {
        for row in 0..from.rows {
            for (col, value) in to.row(row).iter_mut().enumerate() {
                *value = if col < from.cols { from.at(row, col) } else { 0.0 };
            }
        }
    }
}

#[inline(always)]
fn copy_rows<V: Vector>(from: Matrix<f32>, mut to: Window) {
    for row in 0..from.rows {
        let (from, to) = (from.row(row), to.row(row));
        each_vector!(V, (at, len) in from.len(), V::load_or(&from[at..][..len], 0.0).store_some(&mut to[at..]));
    }
}

#[inline(always)]
fn spread<V: Vector>(from: Matrix<f32>, mut to: Window) {
    for row in 0..from.rows {
        let (values, padding) = to.row(row).split_at_mut(from.cols);
        each_vector!(V, (at, len) in from.cols, V::splat(from.at(row, 0)).store_some(&mut values[at..][..len]));
        if !padding.is_empty() {
            padding.fill(0.0);
        }
    }
}

/// Each row of `columns` becomes a column of `to`.
#[inline(always)]
fn copy_columns<V: Vector>(columns: Matrix<f32>, mut to: Window) {
    for rows in blocks(0..to.rows(), V::LANES) {
        for cols in blocks(0..to.cols(), V::LANES) {
            let from = columns.part(cols.start..cols.end.min(columns.rows), rows.clone());
            let mut to = to.part(rows.clone(), cols);
            let mut square = [V::zero(); MAX_LANES];
            if from.rows == V::LANES && from.cols == V::LANES {
                for (i, vector) in square[..V::LANES].iter_mut().enumerate() {
                    *vector = V::load(&from.data[i * from.row_stride..]);
                }
                for (i, vector) in V::transpose(square)[..V::LANES].iter().enumerate() {
                    vector.store(to.row(i));
                }
            } else {
                let mut square = [V::zero(); MAX_LANES];
                for (i, vector) in square[..from.rows].iter_mut().enumerate() {
                    *vector = V::load_or(from.row(i), 0.0);
                }
                for (i, vector) in V::transpose(square)[..from.cols].iter().enumerate() {
                    vector.store_some(to.row(i));
                }
            }
        }
    }
}

/// Cuts `range` into blocks of `len`, of which the last may be short.
#[inline(always)]
pub(crate) fn blocks(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let block = start..range.end.min(start + len);
        start = block.end;
        (!block.is_empty()).then_some(block)
    })
}

/// The length of block that cuts `total` evenly into the fewest blocks of at most `most`.
#[inline]
pub(crate) fn even_block(total: usize, most: usize) -> usize {
    if total <= most { total.max(1) } else { total.div_ceil(total.div_ceil(most)) }
}
