//! The cache-blocked GEMM behind `matmul`, `conv` and `attention`. The *depth* is the inner dimension, K. A *panel* is
//! a strip of the right operand that is as wide as the micro-kernel.
//!
//! A task multiplies a block of rows by a few panels, one block of depth at a time. The rows and the panel stay in the
//! L2 cache, while the next panel is prefetched.
//!
//! The blocks of depth, and the order of the sums within each, depend only on the right operand. So a row's result has
//! the same bits whatever the other rows and the threads.

#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
pub(crate) mod dots;
pub(crate) mod grid;
pub(crate) mod micro;
pub(crate) mod table;
pub(crate) mod tiles;

use std::ops::Range;

use self::grid::{Grid, Shape};
use self::micro::{Finish, Kernel, Panel, Rows, multiply, panel_width};
use self::tiles::{MAX_PANEL, TILE_ROWS};
use crate::matrix::{blocks, copy, even_block};
use crate::window::Window;
use crate::{Cpu, Epilogue, Isa, Matrix, bf16, scratch};

/// The most depth in a block. With `MAX_ROWS`, the rows and two panels take 3/4 of a 1 MiB second-level cache.
pub(crate) const MAX_DEPTH: usize = 512;
/// The most rows in a block.
pub(crate) const MAX_ROWS: usize = 264;
/// With up to this many rows, the time goes to reading the weights. So each panel is read from end to end.
const FEW_ROWS: usize = 6 * TILE_ROWS;
/// So few weights stay in the second-level cache from one task to the next. It is then the rows that need prefetching.
pub(crate) const CACHED_WEIGHTS: usize = 64 << 10;
/// Blocks of depth are multiples of this, and so whole cache lines of a row, even in 16 bits.
pub(crate) const DEPTH_UNIT: usize = 32;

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

    /// Multiplies by a panel as it is stored, if there are too few rows to repay unpacking it, and says whether it did.
    /// It gives the bits that [`multiply`] would.
    fn multiply_stored(&self, _: Matrix<f32>, _: Part, _: Finish, _upcoming: &[u8], _: Window) -> bool {
        false
    }

    /// What multiplies the panels, if they hold pairs of `bf16`.
    fn rounding(&self) -> Option<bf16::Unit> {
        None
    }
}

/// The depth and the first column of a panel.
pub(crate) type Part = (Range<usize>, usize);

/// The micro-kernel for weights of `cols` columns in all.
pub(crate) fn kernel(isa: Isa, weights: &dyn Weights, cols: usize) -> Kernel {
    match weights.rounding() {
        Some(unit) => unit.multiply,
        None if dots::is_narrow(isa, cols) => dots::multiply,
        None => multiply,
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
    /// The depth and the columns of the whole product.
    pub total: [usize; 2],
    /// If present, they are prefetched in place of weights, a part with each panel.
    pub next_rows: Option<&'a [u8]>,
}

impl Pass<'_> {
    /// Calls `f` with the columns of each panel, and the memory to prefetch meanwhile.
    pub fn for_each_panel(&self, mut f: impl FnMut(Range<usize>, &[u8])) {
        let Pass { weights, depth, total: [total_depth, total_cols], .. } = self;
        for cols in blocks(self.cols.clone(), panel_width(self.isa)) {
            let upcoming = if let Some(rows) = self.next_rows {
                let done = |col: usize| depth.start * total_cols + depth.len() * col;
                let [from, to] =
                    [cols.start, cols.end].map(|col| rows.len() * done(col) / (total_depth * total_cols).max(1));
                &rows[from..to]
            } else if cols.end < self.cols.end {
                weights.source(depth.clone(), cols.end)
            } else if depth.end < *total_depth {
                weights.source(depth.end..(depth.end + depth.len()).min(*total_depth), self.cols.start)
            } else {
                // This thread's next task most likely goes on from here.
                weights.source(0..depth.len(), cols.end)
            };
            f(cols, upcoming);
        }
    }

    /// This pass's part of `epilogue`.
    pub fn finish<'e>(&self, epilogue: Epilogue<'e>) -> Finish<'e> {
        Finish::of_block(epilogue, &self.depth, self.total[0])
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
    if shape.is_tiny() {
        let task = Task { weights, first_col: 0, all_cols: cols, next_rows: None };
        return block(cpu.isa, a, task, epilogue, Window::row_major(out, a.rows, cols));
    }
    let grid = Grid::new(cpu, shape, weights.max_rows(), panel_width(cpu.isa));
    grid.run_over(cpu, epilogue, out, &|rows, own, epilogue, out| {
        let is_streamed = a.cols * cols <= CACHED_WEIGHTS && a.row_stride == a.cols && a.has_rows();
        let next = a.data.get(rows.end * a.cols..(rows.end + rows.len()) * a.cols).filter(|_| is_streamed);
        let task = Task { weights, first_col: own.start, all_cols: cols, next_rows: next.map(bytemuck::cast_slice) };
        block(cpu.isa, a.part(rows, 0..a.cols), task, epilogue, out);
    });
}

/// The length of the blocks that `depth` is cut into.
pub(crate) fn depth_step(depth: usize, most: usize) -> usize {
    even_block(depth, most).next_multiple_of(DEPTH_UNIT)
}

/// One task of a [`product`].
struct Task<'a> {
    weights: &'a dyn Weights,
    first_col: usize,
    all_cols: usize,
    next_rows: Option<&'a [u8]>,
}

fn block(isa: Isa, a: Matrix<f32>, task: Task, epilogue: Epilogue, mut out: Window) {
    let Task { weights, first_col, all_cols, next_rows } = task;
    let (rounding, is_narrow) = (weights.rounding(), dots::is_narrow(isa, all_cols));
    let step = depth_step(a.cols, if rounding.is_some() { 2 * MAX_DEPTH } else { MAX_DEPTH });
    let multiply = kernel(isa, weights, all_cols);
    // A row that is not contiguous touches a new cache line at each step, so such rows are copied if they will be
    // reused. The other kernels take no such rows.
    let is_reused = a.rows > TILE_ROWS && out.cols() > panel_width(isa);
    let copies = !a.has_rows() && (is_reused || is_narrow || rounding.is_some());
    let strip = if a.rows <= FEW_ROWS && !copies && rounding.is_none() { panel_width(isa) } else { out.cols() };
    let lens = [step * MAX_PANEL, usize::from(copies) * a.rows * step, rounding.map_or(0, |_| a.rows * step / 2)];
    scratch::with(lens, |[panel, copied, rounded]| {
        for cols in blocks(first_col..first_col + out.cols(), strip) {
            for start in (0..a.cols.max(1)).step_by(step) {
                let depth = start..a.cols.min(start + step);
                let mut rows = a.part(0..a.rows, depth.clone());
                if copies {
                    copy(isa, rows, Window::row_major(copied, rows.rows, rows.cols));
                    rows = Matrix::row_major(copied, rows.rows, rows.cols);
                }
                if let Some(unit) = rounding {
                    rows = unit.round_rows(Rows::Strided(rows), rows.rows, rounded);
                }
                let pass = Pass {
                    isa,
                    weights,
                    cols: cols.clone(),
                    depth: depth.clone(),
                    total: [a.cols, all_cols],
                    next_rows,
                };
                pass.for_each_panel(|cols, upcoming| {
                    let within = cols.start - first_col..cols.end - first_col;
                    let finish = pass.finish(epilogue.at(within.start, within.start));
                    let (part, own) = ((depth.clone(), cols.start), out.part(0..a.rows, within.clone()));
                    if is_narrow || !weights.multiply_stored(rows, part, finish, upcoming, own) {
                        let (panel, own) = (weights.panel(depth.clone(), cols, panel), out.part(0..a.rows, within));
                        multiply(isa, Rows::Strided(rows), panel, finish, upcoming, own);
                    }
                });
            }
        }
    });
}
