//! The order of packed bytes.
//!
//! Each panel is its steps, which hold a few rows interleaved; then the sum of each column; then, for each column, what
//! was added to its weights to give them the signedness that the instructions want.

use super::dot::ByteDot;
use crate::matrix::blocks;
use crate::vector::Vector;
use crate::{Cpu, Isa, Matrix};

/// The sizes of a packed matrix.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// Rows in a step.
    pub group: usize,
    pub steps: usize,
    pub lanes: usize,
    pub width: usize,
    signed: bool,
}

/// One panel of a packed matrix.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    pub weights: &'a [u8],
    /// Its columns, padded to whole vectors.
    pub cols: usize,
    pub sums: &'a [[u8; 4]],
    pub shifts: &'a [[u8; 4]],
}

impl Layout {
    pub fn new<D: ByteDot>(rows: usize) -> Layout {
        let (group, lanes) = (D::WEIGHT_BYTES, D::V::LANES);
        Layout { group, steps: rows.div_ceil(group), lanes, width: lanes * D::V::TILE_VECTORS, signed: D::SIGNED }
    }

    pub fn len(&self, cols: usize) -> usize {
        cols.next_multiple_of(self.lanes) * (self.steps * self.group + 2 * size_of::<i32>())
    }

    /// The panel of the `cols` columns from `first` on.
    pub fn panel<'a>(&self, packed: &'a [u8], first: usize, cols: usize) -> Panel<'a> {
        let cols = cols.next_multiple_of(self.lanes);
        let (weights, rest) = packed[self.len(first)..][..self.len(cols)].split_at(cols * self.steps * self.group);
        let (sums, shifts) = rest.as_chunks().0.split_at(cols);
        Panel { weights, cols, sums, shifts }
    }

    pub fn pack(self, cpu: Cpu, b: Matrix<u8>, signed: bool, out: &mut [u8]) {
        b.check();
        cpu.pool.for_each_chunk(&mut out[..self.len(b.cols)], self.len(self.width), |panel, out| {
            let b = b.part(0..b.rows, panel * self.width..b.cols.min((panel + 1) * self.width));
            match self.group {
                4 => self.pack_panel::<4>(cpu.isa, b, signed, out),
                2 => self.pack_panel::<2>(cpu.isa, b, signed, out),
                _ => self.pack_panel::<1>(cpu.isa, b, signed, out),
            }
        });
    }

    fn pack_panel<const GROUP: usize>(self, isa: Isa, b: Matrix<u8>, signed: bool, out: &mut [u8]) {
        const WIDTH: usize = crate::gemm::tiles::MAX_PANEL;
        let cols = b.cols.next_multiple_of(self.lanes);
        let (weights, rest) = out.split_at_mut(cols * self.steps * GROUP);
        let (flip, bias) = (if signed == self.signed { 0 } else { 0x80 }, if signed { 0x80 } else { 0 });
        let mut sums = [0i32; WIDTH];
        for (rows, step) in blocks(0..b.rows, GROUP).zip(weights.chunks_exact_mut(cols * GROUP)) {
            // Padding meets values of zero, so it only has to leave the sums alone.
            let mut bytes = [[0u8; WIDTH]; GROUP];
            for (row, bytes) in rows.zip(&mut bytes) {
                if b.has_rows() {
                    bytes[..b.cols].copy_from_slice(b.row(row));
                } else {
                    bytes[..b.cols].iter_mut().enumerate().for_each(|(col, byte)| *byte = b.at(row, col));
                }
            }
            isa.vectorize(
                #[inline(always)]
                || {
                    let mut interleaved = [[0u8; GROUP]; WIDTH];
                    for col in 0..WIDTH {
                        let mut word = 0;
                        for (row, bytes) in bytes.iter().enumerate() {
                            word |= u32::from(bytes[col] ^ flip) << (8 * row);
                            sums[col] = sums[col].wrapping_add(i32::from(bytes[col] ^ bias) - i32::from(bias));
                        }
                        interleaved[col].copy_from_slice(&word.to_le_bytes()[..GROUP]);
                    }
                    step.copy_from_slice(interleaved[..cols].as_flattened());
                },
            );
        }
        let shift = 128 * (i32::from(signed) - i32::from(self.signed));
        let (packed_sums, shifts) = rest.as_chunks_mut().0.split_at_mut(cols);
        packed_sums.iter_mut().zip(sums).for_each(|(packed, sum)| *packed = sum.to_ne_bytes());
        shifts.fill(shift.to_ne_bytes());
    }
}
