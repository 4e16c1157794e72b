//! Products whose operands are rounded to `bf16`, and whose sums are `f32`.
//!
//! Weights are rounded as they are packed, and rows by each task as it reaches them.

mod unit;

use std::ops::Range;

pub(crate) use self::unit::Unit;
use crate::gemm::micro::{Panel, panel_width};
use crate::gemm::tiles::MAX_PANEL;
use crate::gemm::{self, DEPTH_UNIT, Packed, Weights, dots};
use crate::matrix::{blocks, copy};
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix};

/// Whether `isa` multiplies by a matrix of this size more quickly in `bf16`. The other functions panic on a processor
/// that has no instructions for it.
pub fn is_quicker(isa: Isa, rows: usize, cols: usize) -> bool {
    Unit::of(isa).is_some() && rows >= DEPTH_UNIT && !dots::is_narrow(isa, cols)
}

/// How many `f32`s [`pack`] writes.
pub fn packed_len(isa: Isa, rows: usize, cols: usize) -> usize {
    Packed::len(isa, words(rows), cols)
}

/// Rounds `b`, and lays it out in the order in which [`matmul`] reads it.
pub fn pack(cpu: Cpu, b: Matrix<f32>, out: &mut [f32]) {
    b.check();
    let (isa, width, unit) = (cpu.isa, panel_width(cpu.isa), unit(cpu.isa));
    cpu.pool.for_each_chunk(&mut out[..packed_len(isa, b.rows, b.cols)], width * words(b.rows), |panel, out| {
        let (cols, mut band) = (panel * width..b.cols.min((panel + 1) * width), [0.0; DEPTH_UNIT * MAX_PANEL]);
        let stride = cols.len().next_multiple_of(isa.lanes());
        for (rows, out) in blocks(0..b.rows, DEPTH_UNIT).zip(out.chunks_mut(words(1) * stride)) {
            copy(isa, b.part(rows.clone(), cols.clone()), Window::row_major(&mut band, rows.len(), stride));
            unit.pair_rows(Matrix::row_major(&band, rows.len(), stride), Window::row_major(out, words(1), stride));
        }
    });
}

/// Writes the epilogue of `a` times the `cols` columns that [`pack`] wrote to `out`, row by row.
pub fn matmul(cpu: Cpu, a: Matrix<f32>, packed: &[f32], cols: usize, epilogue: Epilogue, out: &mut [f32]) {
    assert_eq!(out.len(), a.rows * cols, "the output has the wrong length");
    if !out.is_empty() {
        gemm::product(cpu, a, &Rounded::new(cpu.isa, packed, a.cols, cols), cols, epilogue, out);
    }
}

fn unit(isa: Isa) -> Unit {
    Unit::of(isa).expect("this processor has no instructions for bf16")
}

/// The words that hold so much depth, with its padding.
fn words(depth: usize) -> usize {
    depth.next_multiple_of(DEPTH_UNIT) / 2
}

/// Packed weights. A block of depth must start at a multiple of [`DEPTH_UNIT`].
pub(crate) struct Rounded<'a> {
    words: Packed<'a>,
    unit: Unit,
}

impl<'a> Rounded<'a> {
    pub fn new(isa: Isa, packed: &'a [f32], depth: usize, cols: usize) -> Self {
        Rounded { words: Packed::new(isa, packed, words(depth), cols), unit: unit(isa) }
    }
}

impl Weights for Rounded<'_> {
    fn panel<'a>(&'a self, depth: Range<usize>, cols: Range<usize>, _: &'a mut [f32]) -> Panel<'a> {
        self.words.find(words(depth.start)..words(depth.end), cols.start)
    }

    fn source(&self, depth: Range<usize>, col: usize) -> &[u8] {
        self.words.source(words(depth.start)..words(depth.end), col)
    }

    fn max_rows(&self) -> usize {
        self.words.max_rows()
    }

    fn rounding(&self) -> Option<Unit> {
        Some(self.unit)
    }
}
