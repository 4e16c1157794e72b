//! Products of 8-bit integers, exact on every instruction set, and quantizing for them.

pub(crate) mod dot;
mod packing;
mod quantize;

use std::ops::Range;

use self::dot::{ByteDot, dispatch_bytes};
use self::packing::Layout;
pub use self::quantize::{quantize, range};
use crate::gemm::MAX_ROWS;
use crate::gemm::grid::{Grid, Shape};
use crate::gemm::micro::{Finish, Rows};
use crate::gemm::tiles::{self, Correction, MAX_PANEL, Operands, TILE_ROWS};
use crate::matrix::blocks;
use crate::vector::{Vector, vectorized};
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix, Requantizer, scratch};

/// The rows of a task take at most about this many words: 3/8 of a 1 MiB second-level cache.
const BLOCK_WORDS: usize = 96 << 10;

/// `(a - a_zero) · (b - b_zero)`, which wraps if it overflows an `i32`.
#[derive(Clone, Copy, Debug)]
pub struct Product<'a> {
    pub a: Matrix<'a, u8>,
    pub a_zero: u8,
    /// What [`pack`] made of `b`, for the same instruction set.
    pub packed: &'a [u8],
    pub cols: usize,
    /// One, or one for each column, in `b`'s own signedness.
    pub b_zero: &'a [i32],
}

/// How many bytes [`pack`] writes.
pub fn packed_len(isa: Isa, rows: usize, cols: usize) -> usize {
    dispatch_bytes!(isa, D => Layout::new::<D>(rows)).len(cols)
}

/// Lays out `b`, whose bytes are `i8`s if it is `signed`, for a [`Product`].
pub fn pack(cpu: Cpu, b: Matrix<u8>, signed: bool, out: &mut [u8]) {
    dispatch_bytes!(cpu.isa, D => Layout::new::<D>(b.rows)).pack(cpu, b, signed, out);
}

/// Writes the product, row by row.
pub fn matmul(cpu: Cpu, product: &Product, out: &mut [i32]) {
    run(cpu, product, None, Epilogue::default(), bytemuck::cast_slice_mut(out));
}

/// Writes the epilogue of the product times `scale`, of which there is one, or one for each column.
pub fn matmul_scaled(cpu: Cpu, product: &Product, scale: &[f32], epilogue: Epilogue, out: &mut [f32]) {
    run(cpu, product, Some(scale), epilogue, out);
}

/// As [`matmul_scaled`], but requantizes the result to 8 bits. The epilogue has no residual.
pub fn matmul_requantized(
    cpu: Cpu,
    product: &Product,
    scale: &[f32],
    epilogue: Epilogue,
    requantizer: Requantizer,
    out: &mut [u8],
) {
    assert!(epilogue.residual.is_none());
    for_each_panel(cpu, product, Some(scale), epilogue, out, &|first_col, multiply, out| {
        scratch::with([out.rows() * MAX_PANEL], |[floats]| {
            multiply(Window::new(floats, out.rows(), out.cols(), MAX_PANEL));
            vectorized!(cpu.isa, V => requantizer.quantize_panel::<V>(floats, first_col, out));
        });
    });
}

fn run(cpu: Cpu, product: &Product, scale: Option<&[f32]>, epilogue: Epilogue, out: &mut [f32]) {
    for_each_panel(cpu, product, scale, epilogue, out, &|_, multiply, out| multiply(out));
}

/// Is given a panel's first column, a function that writes its product, and its part of the output.
type PanelTask<'a, T> = dyn Fn(usize, &dyn Fn(Window), Window<T>) + Sync + 'a;

fn for_each_panel<T: Copy + Send>(
    cpu: Cpu,
    product: &Product,
    scale: Option<&[f32]>,
    epilogue: Epilogue,
    out: &mut [T],
    task: &PanelTask<T>,
) {
    let Product { a, cols, .. } = *product;
    assert_eq!(out.len(), a.rows * cols, "the output has the wrong length");
    if out.is_empty() {
        return;
    }
    let (layout, multiply) =
        dispatch_bytes!(cpu.isa, D => (Layout::new::<D>(a.cols), multiply::<D> as fn(Operands, Window)));
    let max_rows = (BLOCK_WORDS / layout.steps.max(1)).clamp(TILE_ROWS, MAX_ROWS);
    let grid = Grid::new(cpu, Shape { count: 1, rows: a.rows, depth: layout.steps, cols }, max_rows, layout.width);
    grid.run_over(cpu, epilogue, out, &|rows, cols, epilogue, mut out| {
        let a = a.part(rows, 0..a.cols);
        let in_place = as_words(a, layout);
        scratch::with([if in_place.is_some() { 0 } else { a.rows * layout.steps }, a.rows], |[words, row_sums]| {
            let words = in_place.unwrap_or_else(|| widen(cpu.isa, a, layout, words));
            let (row_sums, mut are_summed) = (bytemuck::cast_slice_mut(row_sums), false);
            for panel_cols in blocks(cols.clone(), layout.width) {
                let panel = layout.panel(product.packed, panel_cols.start, panel_cols.len());
                let zeros = spread(product.b_zero, panel_cols.clone());
                let (mut offsets, mut factors) = ([0; MAX_PANEL], [0; MAX_PANEL]);
                for col in 0..panel_cols.len() {
                    let [sum, shift] = [panel.sums, panel.shifts].map(|values| i32::from_ne_bytes(values[col]));
                    offsets[col] =
                        zeros[col].wrapping_mul(a.cols as i32).wrapping_sub(sum).wrapping_mul(product.a_zero.into());
                    factors[col] = zeros[col].wrapping_add(shift).wrapping_neg();
                }
                let has_row_terms = factors != [0; MAX_PANEL];
                if has_row_terms && !std::mem::replace(&mut are_summed, true) {
                    sum_rows(cpu.isa, words, row_sums);
                }
                let scales = scale.map(|scale| spread(scale, panel_cols.clone()));
                let row_terms = has_row_terms.then_some((&*row_sums, &factors));
                let upcoming = product.packed.get(layout.len(panel_cols.end)..).unwrap_or_default();
                let within = panel_cols.start - cols.start..panel_cols.end - cols.start;
                let operands = Operands {
                    a: Rows::Strided(words),
                    b: panel.weights,
                    b_stride: panel.cols * layout.group,
                    correction: Some(Correction { offsets: &offsets, row_terms, scales: scales.as_ref() }),
                    finish: Finish { accumulate: false, epilogue: epilogue.at(within.start, within.start) },
                    upcoming: &upcoming[..upcoming.len().min(layout.len(layout.width))],
                };
                task(panel_cols.start, &|out| multiply(operands, out), out.part(0..a.rows, within));
            }
        });
    });
}

fn multiply<D: ByteDot>(operands: Operands, out: Window) {
    tiles::multiply::<D>(operands, out);
}

/// The value for each of `cols`, from one for all or one for each.
fn spread<T: Copy + Default>(values: &[T], cols: Range<usize>) -> [T; MAX_PANEL] {
    if let &[value] = values {
        return [value; MAX_PANEL];
    }
    let mut each = [T::default(); MAX_PANEL];
    each[..cols.len()].copy_from_slice(&values[cols]);
    each
}

/// The rows as a word for each step, if they already are that.
fn as_words(a: Matrix<u8>, layout: Layout) -> Option<Matrix<f32>> {
    let fits = layout.group == 4 && a.col_stride == 1 && a.cols.is_multiple_of(4) && a.row_stride.is_multiple_of(4);
    let data = bytemuck::try_cast_slice(&a.data[..a.data.len() / 4 * 4]).ok().filter(|_| fits)?;
    Some(Matrix { data, cols: layout.steps, row_stride: a.row_stride / 4, rows: a.rows, col_stride: 1 })
}

/// Copies the rows to `words`, a step in each.
fn widen<'a>(isa: Isa, a: Matrix<u8>, layout: Layout, words: &'a mut [f32]) -> Matrix<'a, f32> {
    #[inline(always)]
    fn copy<T: From<u8> + bytemuck::Pod>(a: Matrix<u8>, row: usize, words: &mut [f32]) {
        let (values, padding) = bytemuck::cast_slice_mut::<f32, T>(words).split_at_mut(a.cols);
        if a.has_rows() {
            values.iter_mut().zip(a.row(row)).for_each(|(to, &from)| *to = from.into());
        } else {
            values.iter_mut().enumerate().for_each(|(col, to)| *to = a.at(row, col).into());
        }
        padding.fill(0.into());
    }
    for (row, words) in words.chunks_mut(layout.steps.max(1)).enumerate() {
        isa.vectorize(
            #[inline(always)]
            || match layout.group {
                4 => copy::<u8>(a, row, words),
                2 => copy::<u16>(a, row, words),
                _ => copy::<u32>(a, row, words),
            },
        );
    }
    Matrix::row_major(words, a.rows, layout.steps)
}

/// Sums the bytes of each row, to which widening added only zeros.
fn sum_rows(isa: Isa, words: Matrix<f32>, sums: &mut [i32]) {
    isa.vectorize(
        #[inline(always)]
        || {
            for (row, sum) in sums.iter_mut().enumerate() {
                let mut total = 0u32;
                for word in words.part(row..row + 1, 0..words.cols).row(0) {
                    let pairs = (word.to_bits() & 0x00ff_00ff) + (word.to_bits() >> 8 & 0x00ff_00ff);
                    total = total.wrapping_add((pairs & 0xffff) + (pairs >> 16));
                }
                *sum = total as i32;
            }
        },
    );
}
