//! The cache-blocked GEMM behind `matmul`, `conv` and `attention`. The *depth* is the inner dimension, K. A *panel* is
//! a strip of the right operand that is as wide as the micro-kernel.
//!
//! A task multiplies a block of rows by a few panels, one block of depth at a time. The rows and the panel stay in the
//! L2 cache, while the next panel is prefetched.

pub(crate) mod dots;
pub(crate) mod grid;
pub(crate) mod micro;
pub(crate) mod table;
pub(crate) mod tiles;

use std::ops::Range;

use self::grid::{Grid, Shape};
use self::micro::{Finish, Panel, Rows, multiply, panel_width};
use self::tiles::{MAX_PANEL, TILE_ROWS};
use crate::matrix::{blocks, copy, even_block};
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix, scratch};

/// The most depth in a block. With `MAX_ROWS`, the rows and two panels take 3/4 of a 1 MiB second-level cache.
pub(crate) const MAX_DEPTH: usize = 512;
/// The most rows in a block.
pub(crate) const MAX_ROWS: usize = 264;
/// With few rows, much of the time is spent waiting for the first block, which is not prefetched. So blocks are
/// shallower.
const FEW_ROWS: usize = 4 * TILE_ROWS;
const FEW_ROWS_DEPTH: usize = 192;
/// Blocks of depth are multiples of this, and so whole cache lines of a row.
const DEPTH_UNIT: usize = 16;

/// A right operand.
pub(crate) trait Weights: Sync {
    /// Returns a panel, in place if possible, or else packed into `scratch`, which has room for `MAX_DEPTH` rows.
    fn panel<'a>(&'a self, depth: Range<usize>, cols: Range<usize>, scratch: &'a mut [f32]) -> Panel<'a>;

    /// The memory to prefetch for this panel, if it is contiguous. The panel may lie past the end of the matrix.
    fn source(&self, _depth: Range<usize>, _col: usize) -> &[u8] {
        &[]
    }

    /// The most rows in a block: by default, enough to amortise packing its panels.
    fn max_rows(&self) -> usize {
        MAX_ROWS
    }
}

/// Prepacked weights: panels, one after another. The last may be narrower, but is padded to whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Packed<'a> {
    data: &'a [f32],
    depth: usize,
    padded_cols: usize,
    width: usize,
}

impl<'a> Packed<'a> {
    pub fn len(isa: Isa, depth: usize, cols: usize) -> usize {
        depth * cols.next_multiple_of(isa.lanes())
    }

    pub fn new(isa: Isa, data: &'a [f32], depth: usize, cols: usize) -> Self {
        let data = &data[..Packed::len(isa, depth, cols)];
        Packed { data, depth, padded_cols: cols.next_multiple_of(isa.lanes()), width: panel_width(isa) }
    }

    pub fn find(&self, depth: Range<usize>, col: usize) -> Panel<'a> {
        let stride = self.width.min(self.padded_cols.saturating_sub(col));
        let [start, end] = [depth.start, depth.end].map(|row| col * self.depth + row * stride);
        Panel { data: self.data.get(start..end).unwrap_or_default(), stride }
    }
}

impl Weights for Packed<'_> {
    fn panel<'a>(&'a self, depth: Range<usize>, cols: Range<usize>, _: &'a mut [f32]) -> Panel<'a> {
        self.find(depth, cols.start)
    }

    fn source(&self, depth: Range<usize>, col: usize) -> &[u8] {
        bytemuck::cast_slice(self.find(depth, col).data)
    }

    /// There is no packing to amortise, so use fewer rows, which also fit a smaller or a shared L2 cache.
    fn max_rows(&self) -> usize {
        MAX_ROWS / 2
    }
}

/// Weights with any strides.
pub(crate) struct Strided<'a> {
    pub isa: Isa,
    pub matrix: Matrix<'a, f32>,
    /// Whether a panel is read so few times that it is best read in place.
    pub in_place: bool,
}

impl Weights for Strided<'_> {
    #[inline]
    fn panel<'a>(&'a self, depth: Range<usize>, cols: Range<usize>, scratch: &'a mut [f32]) -> Panel<'a> {
        let part = self.matrix.part(depth, cols);
        let stride = part.cols.next_multiple_of(self.isa.lanes());
        if part.col_stride == 1 && part.cols == stride && (self.in_place || part.row_stride == stride) {
            return Panel { data: part.data, stride: part.row_stride };
        }
        copy(self.isa, part, Window::row_major(scratch, part.rows, stride));
        Panel { data: scratch, stride }
    }
}

/// One block of depth within a task.
pub(crate) struct Pass<'a> {
    pub isa: Isa,
    pub weights: &'a dyn Weights,
    pub cols: Range<usize>,
    pub depth: Range<usize>,
    /// The depth of the whole product.
    pub total_depth: usize,
}

impl Pass<'_> {
    /// Calls `f` with the columns of each panel, the panel, and the weights to prefetch meanwhile.
    pub fn for_each_panel(&self, scratch: &mut [f32], mut f: impl FnMut(Range<usize>, Panel, &[u8])) {
        let Pass { weights, depth, .. } = self;
        for cols in blocks(self.cols.clone(), panel_width(self.isa)) {
            let upcoming = if cols.end < self.cols.end {
                weights.source(depth.clone(), cols.end)
            } else if depth.end < self.total_depth {
                weights.source(depth.end..self.total_depth.min(depth.end + depth.len()), self.cols.start)
            } else {
                // This thread's next task most likely goes on from here.
                weights.source(0..depth.len(), cols.end)
            };
            f(cols.clone(), weights.panel(depth.clone(), cols, scratch), upcoming);
        }
    }

    /// This pass's part of `epilogue`: the first pass adds the bias and residual, and the last applies the activation.
    pub fn finish<'e>(&self, epilogue: Epilogue<'e>) -> Finish<'e> {
        let activation = if self.depth.end == self.total_depth { epilogue.activation } else { Default::default() };
        let addends = if self.depth.start == 0 { epilogue } else { Epilogue::default() };
        Finish { accumulate: self.depth.start > 0, epilogue: Epilogue { activation, ..addends } }
    }
}

/// Writes `a` times `weights`, which have `cols` columns, to `out`.
pub(crate) fn product(
    cpu: Cpu,
    a: Matrix<f32>,
    weights: &dyn Weights,
    cols: usize,
    epilogue: Epilogue,
    out: &mut [f32],
) {
    let shape = Shape { count: 1, rows: a.rows, depth: a.cols, cols };
    let grid = Grid::new(cpu, shape, weights.max_rows(), panel_width(cpu.isa));
    grid.run_over(cpu, epilogue, out, &|rows, cols, epilogue, out| {
        block(cpu.isa, a.part(rows, 0..a.cols), weights, cols.start, epilogue, out);
    });
}

/// One task of a [`product`], whose columns start at `first_col`.
fn block(isa: Isa, a: Matrix<f32>, weights: &dyn Weights, first_col: usize, epilogue: Epilogue, mut out: Window) {
    let step =
        even_block(a.cols, if (TILE_ROWS + 1..=FEW_ROWS).contains(&a.rows) { FEW_ROWS_DEPTH } else { MAX_DEPTH })
            .next_multiple_of(DEPTH_UNIT);
    // A row that is not contiguous touches a new cache line at each step, so such rows are copied if they will be
    // reused.
    let copies = !a.has_rows() && a.rows > TILE_ROWS && out.cols() > panel_width(isa);
    scratch::with([step * MAX_PANEL, if copies { a.rows * step } else { 0 }], |[panel, copied]| {
        for start in (0..a.cols.max(1)).step_by(step) {
            let depth = start..a.cols.min(start + step);
            let mut rows = a.part(0..a.rows, depth.clone());
            if copies {
                copy(isa, rows, Window::row_major(copied, rows.rows, rows.cols));
                rows = Matrix::row_major(copied, rows.rows, rows.cols);
            }
            let pass = Pass { isa, weights, cols: first_col..first_col + out.cols(), depth, total_depth: a.cols };
            pass.for_each_panel(panel, |cols, panel, upcoming| {
                let cols = cols.start - first_col..cols.end - first_col;
                let finish = pass.finish(epilogue.at(cols.start, cols.start));
                multiply(isa, Rows::Strided(rows), panel, finish, upcoming, out.part(0..a.rows, cols));
            });
        }
    });
}
