//! The order of packed bytes.
//!
//! Each panel is its steps, which hold a few rows interleaved; then the sum of each column; then, for each column, what
//! was added to its weights to give them the signedness that the instructions want. For AVX2, room for its [`Excess`]
//! comes last: the weights, how many steps there are, and those steps.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::dot::{self, ByteDot, dispatch_bytes};
use crate::gemm::tiles::{self, Excess, Multiply};
use crate::matrix::blocks;
use crate::vector::Vector;
use crate::{Cpu, Isa, Matrix};

/// Two weights that sum to at most this either way, times bytes, fit 16 bits.
const MAX_PAIR: i16 = i16::MAX / u8::MAX as i16;

/// The sizes of a packed matrix, and the kernel that reads it.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub multiply: Multiply,
    /// Rows in a step.
    pub group: usize,
    /// The kernel takes this many steps at once, from one run.
    pub unit: usize,
    pub takes_tables: bool,
    pub steps: usize,
    pub lanes: usize,
    pub width: usize,
    /// The rows of a column that lie together.
    interleaved: usize,
    signed: bool,
    /// The most steps in a panel's excess.
    excess: usize,
}

/// One panel of a packed matrix.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    pub weights: &'a [u8],
    /// Its columns, padded to whole vectors.
    pub cols: usize,
    pub sums: &'a [[u8; 4]],
    pub shifts: &'a [[u8; 4]],
    pub excess: Excess<'a>,
}

/// The best layout for a size, and another if some weights do not fit that. The last packed byte says which it is.
pub(super) struct Choice(Layout, Option<Layout>);

impl Choice {
    pub fn new(isa: Isa, rows: usize) -> Choice {
        let plain = dispatch_bytes!(isa, D => Layout::new::<D>(rows));
        #[cfg(target_arch = "x86_64")]
        {
            use crate::gemm::amx;
            // With less depth than a tile has, padding the rows would cost more than the product.
            if let Some(multiply) = amx::kernel::<false>(isa).filter(|_| rows >= 4 * amx::SIDE) {
                let (unit, steps) = (amx::SIDE, rows.div_ceil(4).next_multiple_of(amx::SIDE));
                let (group, interleaved, lanes, width) = (4, 4, amx::SIDE, tiles::MAX_PANEL);
                let takes_tables = false;
                return Choice(
                    Layout { multiply, group, unit, takes_tables, steps, lanes, width, interleaved, ..plain },
                    None,
                );
            }
            // Only the widening kernel of AVX2 has groups of two.
            if plain.group == 2 {
                let bytes = Layout::new::<dot::Maddubs>(rows);
                return Choice(Layout { excess: bytes.steps / 16 + 2, ..bytes }, Some(plain));
            }
        }
        #[cfg(target_arch = "aarch64")]
        if !plain.signed
            && isa.units() >= crate::isa::Units::Matrices
            && std::arch::is_aarch64_feature_detected!("i8mm")
        {
            return Choice(Layout::new::<dot::Usmmla>(rows), None);
        }
        Choice(plain, None)
    }

    pub fn len(&self, cols: usize) -> usize {
        self.1.map_or(self.0.len(cols), |other| other.len(cols).max(self.0.len(cols)) + size_of::<i32>())
    }

    pub fn pack(&self, cpu: Cpu, b: Matrix<u8>, signed: bool, out: &mut [u8]) {
        let fits = self.0.pack(cpu, b, signed, out);
        if let Some(other) = self.1 {
            assert!(fits || other.pack(cpu, b, signed, out));
            out[if fits { self.0 } else { other }.len(b.cols)..self.len(b.cols)].fill(fits.into());
        }
    }

    /// The layout that [`pack`](Self::pack) chose.
    pub fn chosen(&self, packed: &[u8], cols: usize) -> Layout {
        self.1.filter(|_| packed[self.len(cols) - 1] == 0).unwrap_or(self.0)
    }
}

impl Layout {
    fn new<D: ByteDot>(rows: usize) -> Layout {
        let (group, lanes) = (D::WEIGHT_BYTES, D::V::LANES);
        Layout {
            multiply: |_, operands, out| tiles::multiply::<D>(operands, out),
            group,
            unit: D::STEPS,
            takes_tables: true,
            steps: rows.div_ceil(group).next_multiple_of(D::STEPS),
            lanes,
            width: lanes * D::V::TILE_VECTORS,
            interleaved: group * D::STEPS,
            signed: D::SIGNED,
            excess: 0,
        }
    }

    pub fn len(&self, cols: usize) -> usize {
        // A step of the excess takes four bytes for each column, and the fifth leaves room to number it.
        let excess = (5 * self.excess).next_multiple_of(size_of::<i32>());
        cols.next_multiple_of(self.lanes) * (self.steps * self.group + 2 * size_of::<i32>() + excess)
    }

    /// The panel of the `cols` columns from `first` on.
    pub fn panel<'a>(&self, packed: &'a [u8], first: usize, cols: usize) -> Panel<'a> {
        let cols = cols.next_multiple_of(self.lanes);
        let (weights, rest) = packed[self.len(first)..][..self.len(cols)].split_at(cols * self.steps * self.group);
        let (sums, rest) = rest.as_chunks().0.split_at(cols);
        let (shifts, rest) = rest.split_at(cols);
        let (excess, numbers) = rest.split_at(cols * self.excess);
        let steps =
            numbers.split_first().map_or(numbers, |(&count, steps)| &steps[..u32::from_ne_bytes(count) as usize]);
        Panel { weights, cols, sums, shifts, excess: Excess { steps, weights: excess.as_flattened() } }
    }

    /// Gives false if a panel has no room for its excess.
    fn pack(self, cpu: Cpu, b: Matrix<u8>, signed: bool, out: &mut [u8]) -> bool {
        b.check();
        let fits = AtomicBool::new(true);
        cpu.pool.for_each_chunk(&mut out[..self.len(b.cols)], self.len(self.width), |panel, out| {
            let b = b.part(0..b.rows, panel * self.width..b.cols.min((panel + 1) * self.width));
            match self.interleaved {
                _ if !fits.load(Relaxed) => return,
                8 => self.pack_panel::<8>(cpu.isa, b, signed, out),
                4 => self.pack_panel::<4>(cpu.isa, b, signed, out),
                2 => self.pack_panel::<2>(cpu.isa, b, signed, out),
                _ => self.pack_panel::<1>(cpu.isa, b, signed, out),
            }
            if self.excess > 0 && !self.move_excess(b.cols.next_multiple_of(self.lanes), out) {
                fits.store(false, Relaxed);
            }
        });
        fits.into_inner()
    }

    /// Moves the second weight of each pair that could saturate. Gives false if there is no room for them all.
    fn move_excess(self, cols: usize, panel: &mut [u8]) -> bool {
        let is_over = |&[first, second]: &[u8; 2]| (i16::from(first as i8) + i16::from(second as i8)).abs() > MAX_PAIR;
        let (weights, rest) = panel.as_chunks_mut::<2>().0.split_at_mut(2 * cols * self.steps);
        let (excess, numbers) = rest[4 * cols..].split_at_mut(2 * cols * self.excess);
        let (numbers, mut count) = (numbers.as_flattened_mut().as_chunks_mut::<4>().0, 0);
        for (step, pairs) in (0_u32..).zip(weights.chunks_exact_mut(2 * cols)) {
            if pairs.iter().fold(false, |any, pair| any | is_over(pair)) {
                let Some(moved) = excess.chunks_exact_mut(2 * cols).nth(count) else { return false };
                for (pair, moved) in pairs.iter_mut().zip(moved) {
                    *moved = [0, if is_over(pair) { std::mem::take(&mut pair[1]) } else { 0 }];
                }
                count += 1;
                numbers[count] = step.to_ne_bytes();
            }
        }
        numbers[0] = (count as u32).to_ne_bytes();
        true
    }

    fn pack_panel<const GROUP: usize>(self, isa: Isa, b: Matrix<u8>, signed: bool, out: &mut [u8]) {
        const WIDTH: usize = crate::gemm::tiles::MAX_PANEL;
        let cols = b.cols.next_multiple_of(self.lanes);
        let (weights, rest) = out.split_at_mut(cols * self.steps * self.group);
        // Equal weights then pack to equal bytes, and can be shared.
        weights[b.rows / GROUP * GROUP * cols..].fill(0);
        rest.fill(0);
        let (flip, bias) = (if signed == self.signed { 0 } else { 0x80 }, if self.signed { 0x80 } else { 0 });
        let mut sums = [0i32; WIDTH];
        for (rows, step) in blocks(0..b.rows, GROUP).zip(weights.chunks_exact_mut(cols * GROUP)) {
            // Padding meets values of zero. It is packed as 0, so that it cannot saturate.
            let mut bytes = [[flip; WIDTH]; GROUP];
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
                        let mut words = [0; 2];
                        for (row, bytes) in bytes.iter().enumerate() {
                            words[row / 4] |= u32::from(bytes[col] ^ flip) << (row % 4 * 8);
                            sums[col] = sums[col].wrapping_add(i32::from(bytes[col] ^ flip ^ bias) - i32::from(bias));
                        }
                        interleaved[col].copy_from_slice(&words.map(u32::to_le_bytes).as_flattened()[..GROUP]);
                    }
                    step.copy_from_slice(interleaved[..cols].as_flattened());
                },
            );
        }
        let shift = 128 * (i32::from(signed) - i32::from(self.signed));
        let (packed_sums, shifts) = rest.as_chunks_mut().0.split_at_mut(cols);
        for (packed, sum) in packed_sums.iter_mut().zip(sums) {
            *packed = sum.wrapping_sub(shift.wrapping_mul(b.rows as i32)).to_ne_bytes();
        }
        shifts[..cols].fill(shift.to_ne_bytes());
    }
}
