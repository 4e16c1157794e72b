//! Products of 8-bit integers, exact on every instruction set, and quantizing for them.

pub(crate) mod dot;
mod packing;
mod quantize;
mod rows;

use std::ops::Range;

use self::packing::Choice;
pub use self::quantize::{add, quantize, range};
use crate::conv::{Extents, Filter};
use crate::gemm::MAX_ROWS;
use crate::gemm::grid::{Grid, Shape};
use crate::gemm::micro::Finish;
use crate::gemm::tiles::{Correction, MAX_PANEL, Multiply, Operands, TILE_ROWS};
use crate::matrix::blocks;
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix, Requantizer, scratch};

/// The rows of a task take at most about this many words: 3/8 of a 1 MiB second-level cache.
const BLOCK_WORDS: usize = 96 << 10;

/// `(a - a_zero) · (b - b_zero)`, which wraps if it overflows an `i32`.
#[derive(Clone, Copy, Debug)]
pub struct Product<'a> {
    pub a: Left<'a>,
    pub a_zero: u8,
    /// What [`pack`] made of `b`, for the same instruction set.
    pub packed: &'a [u8],
    pub cols: usize,
    /// One, or one for each column, in `b`'s own signedness.
    pub b_zero: &'a [i32],
}

/// The left operand of a [`Product`].
#[derive(Clone, Copy, Debug)]
pub enum Left<'a> {
    Matrix(Matrix<'a, u8>),
    /// A row for each position of a filter of one group over these channels-last pixels: the channels of each tap in
    /// turn. They are padded with the zero point.
    Patches(&'a [u8], &'a Filter, &'a Extents),
}

/// How many bytes [`pack`] writes.
pub fn packed_len(isa: Isa, rows: usize, cols: usize) -> usize {
    Choice::new(isa, rows).len(cols)
}

/// Lays out `b`, whose bytes are `i8`s if it is `signed`, for a [`Product`].
pub fn pack(cpu: Cpu, b: Matrix<u8>, signed: bool, out: &mut [u8]) {
    Choice::new(cpu.isa, b.rows).pack(cpu, b, signed, out);
}

/// Writes the product, row by row.
pub fn matmul(cpu: Cpu, product: &Product, out: &mut [i32]) {
    run(cpu, product, None, Epilogue::default(), bytemuck::cast_slice_mut(out));
}

/// Writes the epilogue of the product times `scale`, of which there is one, or one for each column.
pub fn matmul_scaled(cpu: Cpu, product: &Product, scale: &[f32], epilogue: Epilogue, out: &mut [f32]) {
    run(cpu, product, Some(scale), epilogue, out);
}

/// As [`matmul_scaled`], but requantizes the result to 8 bits. The epilogue is at most a bias and a clamp.
pub fn matmul_requantized(
    cpu: Cpu,
    product: &Product,
    scale: &[f32],
    epilogue: Epilogue,
    requantizer: Requantizer,
    out: &mut [u8],
) {
    /// Their sums stay in the first-level cache. It is whole tiles of every kernel, but for two rows of AMX's.
    const ROWS: usize = 5 * TILE_ROWS;
    assert!(epilogue.fits_registers());
    for_each_panel(cpu, product, Some(scale), epilogue, out, &|first_col, multiply, all, mut out| {
        let (count, cols, correction) = (out.rows(), out.cols(), all.correction.expect("each panel has one"));
        scratch::with([ROWS * MAX_PANEL], |[sums]| {
            for rows in blocks(0..count, ROWS) {
                let [from, to] = [rows.start, rows.end].map(|row| all.upcoming.len() * row / count);
                let upcoming = std::ptr::slice_from_raw_parts(all.upcoming.cast::<u8>().wrapping_add(from), to - from);
                let raw = Operands {
                    a: all.a.skip(rows.start),
                    correction: None,
                    finish: Finish::default(),
                    upcoming,
                    ..all
                };
                multiply(cpu.isa, raw, Window::new(sums, rows.len(), cols, MAX_PANEL));
                let ending = (correction.skip(rows.start), all.finish.epilogue);
                requantizer.finish(cpu.isa, sums.as_chunks().0, ending, first_col, out.part(rows, 0..cols));
            }
        });
    });
}

fn run(cpu: Cpu, product: &Product, scale: Option<&[f32]>, epilogue: Epilogue, out: &mut [f32]) {
    for_each_panel(cpu, product, scale, epilogue, out, &|_, multiply, operands, out| multiply(cpu.isa, operands, out));
}

/// Is given a panel's first column, the kernel and its operands, and its part of the output.
type PanelTask<'a, T> = dyn Fn(usize, Multiply, Operands, Window<T>) + Sync + 'a;

fn for_each_panel<T: Copy + Send>(
    cpu: Cpu,
    product: &Product,
    scale: Option<&[f32]>,
    epilogue: Epilogue,
    out: &mut [T],
    task: &PanelTask<T>,
) {
    let (cols, [rows, depth]) = (product.cols, product.a.sizes());
    assert_eq!(out.len(), rows * cols, "the output has the wrong length");
    if out.is_empty() {
        return;
    }
    let layout = Choice::new(cpu.isa, depth).chosen(product.packed, cols);
    let max_rows = (BLOCK_WORDS / layout.steps.max(1)).clamp(TILE_ROWS, MAX_ROWS);
    let grid = Grid::new(cpu, Shape { count: 1, rows, depth: layout.steps, cols }, max_rows, layout.width);
    grid.run_over(cpu, epilogue, out, &|rows, cols, epilogue, mut out| {
        product.a.with_words(cpu.isa, rows.clone(), product.a_zero, layout, &mut |words, row_sums| {
            let mut are_summed = false;
            for panel_cols in blocks(cols.clone(), layout.width) {
                let panel = layout.panel(product.packed, panel_cols.start, panel_cols.len());
                let zeros = spread(product.b_zero, panel_cols.clone());
                let (mut offsets, mut factors) = ([0; MAX_PANEL], [0; MAX_PANEL]);
                for col in 0..panel_cols.len() {
                    let [sum, shift] = [panel.sums, panel.shifts].map(|values| i32::from_ne_bytes(values[col]));
                    offsets[col] =
                        zeros[col].wrapping_mul(depth as i32).wrapping_sub(sum).wrapping_mul(product.a_zero.into());
                    factors[col] = zeros[col].wrapping_add(shift).wrapping_neg();
                }
                let has_row_terms = factors != [0; MAX_PANEL];
                if has_row_terms && !std::mem::replace(&mut are_summed, true) {
                    rows::sum(cpu.isa, words, row_sums);
                }
                let scales = scale.map(|scale| spread(scale, panel_cols.clone()));
                let row_terms = has_row_terms.then_some((&*row_sums, &factors));
                let upcoming = product.packed.get(layout.len(panel_cols.end)..).unwrap_or_default();
                let within = panel_cols.start - cols.start..panel_cols.end - cols.start;
                let operands = Operands {
                    a: words,
                    b: panel.weights,
                    b_stride: panel.cols * layout.group,
                    excess: panel.excess,
                    correction: Some(Correction { offsets: &offsets, row_terms, scales: scales.as_ref() }),
                    finish: Finish { accumulate: false, epilogue: epilogue.at(within.start, within.start) },
                    upcoming: &upcoming[..upcoming.len().min(layout.len(layout.width))],
                };
                task(panel_cols.start, layout.multiply, operands, out.part(0..rows.len(), within));
            }
        });
    });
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
