//! Brings the left operand into the form that the kernels read: a word for each step. It is read in place if it can be.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};

use super::Left;
use super::packing::Layout;
use crate::conv::sweep::{Geometry, Runs};
use crate::gemm::micro::Rows;
use crate::gemm::table::Table;
use crate::{Isa, Matrix, scratch};

/// With fewer channels than this, a pixel is too short a run, so adjacent taps are merged.
const SHORT_RUN: usize = 32;

/// Is given the rows, and room for a sum of each.
type User<'a> = dyn FnMut(Rows, &mut [i32]) + 'a;

impl Left<'_> {
    pub(super) fn sizes(&self) -> [usize; 2] {
        match self {
            Left::Matrix(a) => [a.rows, a.cols],
            Left::Patches(_, filter, extents) => {
                [extents.batch * extents.output.iter().product::<usize>(), filter.taps() * filter.in_channels]
            }
        }
    }

    pub(super) fn with_words(self, isa: Isa, rows: Range<usize>, zero: u8, layout: Layout, user: &mut User) {
        let (count, [_, depth]) = (rows.len(), self.sizes());
        let (x, filter, extents) = match self {
            Left::Patches(x, filter, extents) if depth > 0 => (x, filter, extents),
            Left::Patches(..) => return lend(isa, Bytes::Matrix(Matrix::row_major(&[], count, 0)), layout, user),
            Left::Matrix(a) => return lend(isa, Bytes::Matrix(a.part(rows, 0..depth)), layout, user),
        };
        let sweep = Geometry { filter, extents, transposed: false }.sweep(0);
        let merged = if filter.in_channels < SHORT_RUN { sweep.adjacent_taps() } else { 1 };
        let runs = Runs { taps: 0..filter.taps(), merged, values: 0..merged * filter.in_channels };
        scratch::with(
            [runs.values.len(), if merged > 1 { count * depth } else { 0 }].map(|len| len.div_ceil(4)),
            |[blank, spare]| {
                let blank = cast_slice_mut(blank);
                blank.fill(zero);
                lend(isa, Bytes::Table(sweep.table(rows, x, &runs, blank, cast_slice_mut(spare))), layout, user);
            },
        );
    }
}

enum Bytes<'a> {
    Matrix(Matrix<'a, u8>),
    Table(Table<'a, u8>),
}

fn lend(isa: Isa, bytes: Bytes, layout: Layout, user: &mut User) {
    let (count, run_len, depth) = match &bytes {
        Bytes::Matrix(a) => (a.rows, a.cols, a.cols),
        Bytes::Table(table) => (table.rows(), table.run_len(), table.runs() * table.run_len()),
    };
    let mut with_sums = |rows: Rows| scratch::with([count], |[sums]| user(rows, cast_slice_mut(sums)));
    let has_whole_steps = layout.group == 4 && run_len.is_multiple_of(4 * layout.unit);
    let bytes = match bytes {
        Bytes::Matrix(a) => match as_words(a).filter(|_| has_whole_steps) {
            Some(words) => return with_sums(Rows::Strided(words)),
            None => Bytes::Matrix(a),
        },
        Bytes::Table(table) if has_whole_steps && layout.takes_tables => match table.into_words() {
            Ok(words) => return with_sums(Rows::Table(&words, 0)),
            Err(table) => Bytes::Table(table),
        },
        table => table,
    };
    scratch::with([count * layout.steps], |[words]| {
        if depth < layout.steps * layout.group {
            words.fill(0.0);
        }
        isa.vectorize(
            #[inline(always)]
            || match layout.group {
                4 => widen::<u8>(&bytes, words, layout.steps),
                2 => widen::<u16>(&bytes, words, layout.steps),
                _ => widen::<u32>(&bytes, words, layout.steps),
            },
        );
        with_sums(Rows::Strided(Matrix::row_major(words, count, layout.steps)));
    });
}

fn as_words(a: Matrix<u8>) -> Option<Matrix<f32>> {
    let fits = a.col_stride == 1 && a.row_stride.is_multiple_of(4);
    let data = bytemuck::try_cast_slice(&a.data[..a.data.len() / 4 * 4]).ok().filter(|_| fits)?;
    Some(Matrix { data, cols: a.cols / 4, row_stride: a.row_stride / 4, rows: a.rows, col_stride: 1 })
}

/// Copies each row to `steps` words, with each byte as a `T`.
#[inline(always)]
fn widen<T: From<u8> + Pod>(bytes: &Bytes, words: &mut [f32], steps: usize) {
    #[inline(always)]
    fn copy<T: From<u8>>(from: &[u8], to: &mut [T]) {
        to.iter_mut().zip(from).for_each(|(to, &from)| *to = from.into());
    }
    /// With `N` above 0, for runs of `N` to `2 * N` bytes, as a first layer has: two moves of a known size each.
    #[inline(always)]
    fn copy_runs<T: From<u8>, const N: usize>(table: &Table<u8>, values: &mut [T], row_len: usize) {
        let len = table.run_len();
        for run in 0..table.runs() {
            for (row, values) in values.chunks_exact_mut(row_len).enumerate() {
                let (from, to) = (table.run(run, row), &mut values[run * len..][..len]);
                if N == 0 {
                    copy(from, to);
                }
                for start in [0, len - N] {
                    let bytes: [u8; N] = *from[start..].first_chunk().expect("the run is that long");
                    copy(&bytes, &mut to[start..][..N]);
                }
            }
        }
    }
    let (values, row_len) = (cast_slice_mut::<f32, T>(words), steps.max(1) * size_of::<f32>() / size_of::<T>());
    match bytes {
        Bytes::Matrix(a) => {
            for (row, values) in values.chunks_exact_mut(row_len).enumerate() {
                match a.has_rows() {
                    true => copy(a.row(row), values),
                    false => values[..a.cols].iter_mut().enumerate().for_each(|(col, to)| *to = a.at(row, col).into()),
                }
            }
        }
        Bytes::Table(table) => match table.run_len() {
            2..4 => copy_runs::<T, 2>(table, values, row_len),
            4..8 => copy_runs::<T, 4>(table, values, row_len),
            8..16 => copy_runs::<T, 8>(table, values, row_len),
            16..=32 => copy_runs::<T, 16>(table, values, row_len),
            _ => copy_runs::<T, 0>(table, values, row_len),
        },
    }
}

/// Sums the bytes of each row, to which widening added only zeros.
pub(super) fn sum(isa: Isa, words: Rows, sums: &mut [i32]) {
    let runs = words.starts(sums.len()).runs;
    isa.vectorize(
        #[inline(always)]
        || {
            for (row, sum) in sums.iter_mut().enumerate() {
                let mut total = 0u32;
                for run in 0..runs {
                    for word in words.run(run, row) {
                        let pairs = (word.to_bits() & 0x00ff_00ff) + (word.to_bits() >> 8 & 0x00ff_00ff);
                        total = total.wrapping_add((pairs & 0xffff) + (pairs >> 16));
                    }
                }
                *sum = total as i32;
            }
        },
    );
}
