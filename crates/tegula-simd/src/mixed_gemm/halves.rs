//! Half floats, in panels like those of `f32` weights.

use std::marker::PhantomData;
use std::ops::Range;

use super::streams::{self, STREAMS};
use super::{Format, Packed};
use crate::gemm::grid::{Grid, Shape};
use crate::gemm::micro::{Finish, Panel, Rows, panel_width};
use crate::gemm::tiles::{self, Dot, MAX_PANEL, MAX_VECTORS, Operands, TILE_ROWS};
use crate::gemm::{self, MAX_DEPTH, Part, Weights};
use crate::matrix::{blocks, copy};
use crate::vector::{Vector, compiled_for, dispatch, vectorized};
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix};

/// Up to this many rows, widening the weights again in each tile is quicker than storing them.
const FEW_ROWS: usize = 6 * TILE_ROWS;

pub(super) fn len(isa: Isa, rows: usize, cols: usize) -> usize {
    2 * gemm::Packed::len(isa, rows, cols)
}

pub(super) fn pack(cpu: Cpu, b: Matrix<u16>, out: &mut [u8]) {
    b.check();
    let (isa, width) = (cpu.isa, panel_width(cpu.isa));
    cpu.pool.for_each_chunk(&mut out[..len(isa, b.rows, b.cols)], len(isa, b.rows, width), |panel, out| {
        let b = b.part(0..b.rows, panel * width..b.cols.min((panel + 1) * width));
        let (out, stride) = (out.as_chunks_mut::<2>().0, b.cols.next_multiple_of(isa.lanes()));
        let paired = pack_pairs(isa, b, out, stride);
        for (row, out) in out.chunks_exact_mut(stride).enumerate().skip(paired) {
            let (values, padding) = out.split_at_mut(b.cols);
            if b.has_rows() {
                values.copy_from_slice(bytemuck::cast_slice(b.row(row)));
            } else {
                values.iter_mut().enumerate().for_each(|(col, value)| *value = b.at(row, col).to_ne_bytes());
            }
            padding.fill([0; 2]);
        }
    });
}

/// Transposes columns two rows at a time, as words, if they lie so. Returns how many rows it did.
fn pack_pairs(isa: Isa, b: Matrix<u16>, out: &mut [[u8; 2]], stride: usize) -> usize {
    const BLOCK_PAIRS: usize = 64;
    let words = bytemuck::try_cast_slice(&b.data[..b.data.len() / 2 * 2]).ok();
    let Some(data) = words.filter(|_| b.row_stride == 1 && b.col_stride.is_multiple_of(2)) else { return 0 };
    let pairs = Matrix { data, rows: b.rows / 2, cols: b.cols, row_stride: 1, col_stride: b.col_stride / 2 };
    let mut block = [0.0; BLOCK_PAIRS * MAX_PANEL];
    for (rows, out) in blocks(0..pairs.rows, BLOCK_PAIRS).zip(out.chunks_mut(2 * BLOCK_PAIRS * stride)) {
        copy(isa, pairs.part(rows.clone(), 0..b.cols), Window::row_major(&mut block, rows.len(), stride));
        for (words, out) in block.chunks_exact(stride).zip(out.chunks_exact_mut(2 * stride)) {
            let (even, odd) = out.split_at_mut(stride);
            for ((word, even), odd) in words.iter().zip(even).zip(odd) {
                [*even, *odd] = bytemuck::cast(*word);
            }
        }
    }
    2 * pairs.rows
}

pub(super) struct HalfPanels<'a> {
    isa: Isa,
    b: Packed<'a>,
}

impl<'a> HalfPanels<'a> {
    pub fn new(isa: Isa, b: Packed<'a>) -> Self {
        HalfPanels { isa, b: Packed { data: &b.data[..len(isa, b.rows, b.cols)], ..b } }
    }

    pub fn multiply(&self, cpu: Cpu, a: Matrix<f32>, epilogue: Epilogue, out: &mut [f32]) {
        let (Packed { rows: depth, cols, .. }, width) = (self.b, panel_width(self.isa));
        if a.rows > 1 || !a.has_rows() || depth == 0 || cols < STREAMS * width {
            return gemm::product(cpu, a, self, cols, epilogue, out);
        }
        let grid = streams::grid(Grid::new(cpu, Shape { count: 1, rows: 1, depth, cols }, 1, width), self.b.data.len());
        grid.run_over(cpu, epilogue, out, &|_, cols, epilogue, out| self.multiply_row(a, cols, epilogue, out));
    }

    /// It gives the bits that [`gemm::product`] would.
    fn multiply_row(&self, a: Matrix<f32>, cols: Range<usize>, epilogue: Epilogue, mut out: Window) {
        let (isa, width, is_bf16) = (self.isa, panel_width(self.isa), self.b.format == Format::BF16);
        let (whole, step) = (cols.len() / width, gemm::depth_step(a.cols, MAX_DEPTH));
        let kernel = dispatch!(isa, V => if is_bf16 { row_sums::<V, true> } else { row_sums::<V, false> });
        let finish = |col: usize, depth: &Range<usize>| Finish::of_block(epilogue.at(col, col), depth, a.cols);
        let mut sums = [[0.0; MAX_PANEL]; STREAMS];
        for set in streams::sets(whole) {
            // A short set repeats its last panel.
            let starts: [usize; STREAMS] = std::array::from_fn(|stream| set.panel(stream.min(set.len - 1)) * width);
            for depth in blocks(0..a.cols, step) {
                kernel(
                    &a.row(0)[depth.clone()],
                    starts.map(|col| self.source(depth.clone(), cols.start + col)),
                    &mut sums,
                );
                for (stream, &col) in starts[..set.len].iter().enumerate() {
                    finish(col, &depth).store(isa, &sums[stream..], None, out.part(0..1, col..col + width));
                }
            }
        }
        let rest = whole * width..cols.len();
        for depth in blocks(0..a.cols, step).filter(|_| !rest.is_empty()) {
            let (a, finish) = (a.part(0..1, depth.clone()), finish(rest.start, &depth));
            self.multiply_stored(a, (depth, cols.start + rest.start), finish, &[], out.part(0..1, rest.clone()));
        }
    }

    /// The columns of the panel that starts at `col`, with its padding.
    fn stride(&self, col: usize) -> usize {
        self.b.cols.saturating_sub(col).min(panel_width(self.isa)).next_multiple_of(self.isa.lanes())
    }
}

impl Weights for HalfPanels<'_> {
    fn panel<'a>(&'a self, depth: Range<usize>, cols: Range<usize>, scratch: &'a mut [f32]) -> Panel<'a> {
        let (halves, is_bf16, out) = (self.source(depth, cols.start), self.b.format == Format::BF16, &mut *scratch);
        vectorized!(self.isa, V => {
            for (halves, out) in halves.chunks_exact(2 * V::LANES).zip(out.chunks_exact_mut(V::LANES)) {
                if is_bf16 { V::load_halves::<true>(halves) } else { V::load_halves::<false>(halves) }.store(out);
            }
        });
        Panel { data: scratch, stride: self.stride(cols.start) }
    }

    fn source(&self, depth: Range<usize>, col: usize) -> &[u8] {
        let [start, end] = [depth.start, depth.end].map(|row| 2 * (col * self.b.rows + row * self.stride(col)));
        self.b.data.get(start..end).unwrap_or_default()
    }

    fn multiply_stored(&self, a: Matrix<f32>, (depth, col): Part, finish: Finish, next: &[u8], out: Window) -> bool {
        let (b, b_stride) = (self.source(depth, col), 2 * self.stride(col));
        let operands = Operands {
            a: Rows::Strided(a),
            b,
            b_stride,
            excess: Default::default(),
            correction: None,
            finish,
            upcoming: next,
        };
        if a.rows <= FEW_ROWS {
            dispatch!(self.isa, V => match self.b.format {
                Format::BF16 => tiles::multiply::<Widening<V, true>>(operands, out),
                _ => tiles::multiply::<Widening<V, false>>(operands, out),
            });
        }
        a.rows <= FEW_ROWS
    }
}

/// Multiplies `values` by as many rows of each of several whole panels.
#[allow(unsafe_code)]
fn row_sums<V: Vector, const IS_BF16: bool>(
    values: &[f32],
    panels: [&[u8]; STREAMS],
    out: &mut [[f32; MAX_PANEL]; STREAMS],
) {
    compiled_for!(V, {
        let (row_bytes, mut sums) = (2 * V::TILE_VECTORS * V::LANES, [[V::zero(); MAX_VECTORS]; STREAMS]);
        assert!(panels.iter().all(|panel| panel.len() / row_bytes >= values.len()));
        for (row, &value) in values.iter().enumerate() {
            for (panel, sums) in panels.iter().zip(&mut sums) {
                // SAFETY: each panel has a row for each value.
                let halves = unsafe { panel.get_unchecked(row * row_bytes..(row + 1) * row_bytes) };
                streams::fetch_ahead(halves);
                for (c, sum) in sums[..V::TILE_VECTORS].iter_mut().enumerate() {
                    *sum = V::splat(value).mul_add(V::load_halves::<IS_BF16>(&halves[2 * c * V::LANES..]), *sum);
                }
            }
        }
        for (sums, out) in sums.iter().zip(out) {
            for (c, sum) in sums[..V::TILE_VECTORS].iter().enumerate() {
                sum.store(&mut out[c * V::LANES..]);
            }
        }
    });
}

struct Widening<V, const IS_BF16: bool>(PhantomData<V>);

#[allow(unsafe_code)]
impl<V: Vector, const IS_BF16: bool> Dot for Widening<V, IS_BF16> {
    type V = V;
    const WEIGHT_BYTES: usize = 2;
    const INTEGER: bool = false;

    #[inline(always)]
    unsafe fn weights(from: *const u8) -> V {
        // SAFETY: the caller promises two bytes for each lane.
        unsafe { V::read_halves::<IS_BF16>(from) }
    }

    #[inline(always)]
    fn step(values: V, weights: V, sums: V) -> V {
        values.mul_add(weights, sums)
    }
}
