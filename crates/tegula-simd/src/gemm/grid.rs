//! Splits a GEMM into tasks for the thread pool.

use std::ops::Range;

use super::tiles::TILE_ROWS;
use crate::window::{Output, Window};
use crate::{Cpu, Epilogue};

/// The least work worth a thread, in multiplications: a few microseconds, against about one to fork and join.
const THREAD_WORK: usize = 1 << 17;
/// Reading a weight from memory takes about as long as multiplying it by this many rows.
const WEIGHT_ROWS: usize = 8;
/// Enough tasks for each thread that work stealing can balance the load.
const TASKS_PER_THREAD: usize = 4;
/// With this many rows for each thread, the work is split by rows, although every thread then reads all the weights.
/// Weights can be prefetched, whereas rows that another core has just written cause stalls.
const OWN_ROWS: usize = 48;
/// The most columns in a task.
const TASK_COLS: usize = 256;

type Task<'a, T> = dyn Fn(Range<usize>, Range<usize>, Epilogue, Window<T>) + Sync + 'a;

/// The sizes of a batch of `count` GEMMs, each `rows × depth` by `depth × cols`.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub count: usize,
    pub rows: usize,
    pub depth: usize,
    pub cols: usize,
}

impl Shape {
    fn work(self) -> usize {
        [self.count, self.depth, self.cols].into_iter().fold(self.rows + WEIGHT_ROWS, usize::saturating_mul)
    }

    /// Whether it is best run as one task, with no time spent on planning.
    pub fn is_tiny(self) -> bool {
        (1..=TILE_ROWS).contains(&self.rows) && (1..=THREAD_WORK).contains(&self.work())
    }
}

/// Tasks are numbered by row block, then batch index, then column block. Each thread gets consecutive tasks, so threads
/// split the rows when there are many, and split the weights when there are few.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    count: usize,
    rows: usize,
    cols: usize,
    panel: usize,
    row_blocks: usize,
    col_blocks: usize,
    threads: usize,
}

impl Grid {
    /// Tasks have at most about `max_rows` rows, and whole panels of `panel` columns.
    pub fn new(cpu: Cpu, shape: Shape, max_rows: usize, panel: usize) -> Grid {
        let Shape { count, rows, cols, .. } = shape;
        let threads = cpu.pool.threads().min(shape.work() / THREAD_WORK).max(1);
        let panels = cols.div_ceil(panel);
        // The last round of tasks may leave threads idle, but for no more than a sixteenth of the time.
        let is_even = |tasks: usize| tasks.next_multiple_of(threads) * 15 <= tasks * 16;
        let mut row_blocks = rows.div_ceil(max_rows);
        if threads > 1 && (rows >= cols * count || rows >= threads * OWN_ROWS) {
            row_blocks = row_blocks.next_multiple_of(threads).min(rows.div_ceil(TILE_ROWS)).max(row_blocks);
        }
        while !is_even(row_blocks * count * panels) && rows >= (row_blocks + 1) * TILE_ROWS {
            row_blocks += 1;
        }
        let suits = |col_blocks: usize| {
            let tasks = row_blocks * count * col_blocks;
            let are_alike = panels.next_multiple_of(col_blocks) * 7 <= panels * 8;
            threads == 1 || (tasks >= threads * TASKS_PER_THREAD && is_even(tasks) && are_alike)
        };
        let col_blocks = (cols.div_ceil(TASK_COLS.max(panel))..panels).find(|&blocks| suits(blocks)).unwrap_or(panels);
        Grid { count, rows, cols, panel, row_blocks, col_blocks, threads }
    }

    pub fn with_single_panels(self) -> Grid {
        Grid { col_blocks: self.cols.div_ceil(self.panel), ..self }
    }

    /// With about this many blocks of columns, and as many for each thread.
    pub fn with_col_blocks(self, blocks: usize) -> Grid {
        Grid { col_blocks: ((blocks / self.threads).max(1) * self.threads).min(self.cols.div_ceil(self.panel)), ..self }
    }

    /// Calls `f` with the batch index, rows and columns of each task. No two overlap.
    pub fn run(&self, cpu: Cpu, f: &(dyn Fn(usize, Range<usize>, Range<usize>) + Sync)) {
        let tasks = self.row_blocks * self.count * self.col_blocks;
        let task = |task: usize| {
            let (rest, col_block) = (task / self.col_blocks, task % self.col_blocks);
            let rows = share(self.rows, TILE_ROWS, rest / self.count, self.row_blocks);
            f(rest % self.count, rows, share(self.cols, self.panel, col_block, self.col_blocks));
        };
        if self.threads == 1 { (0..tasks).for_each(task) } else { cpu.pool.run(tasks, task) }
    }

    /// As [`run`](Self::run) for a single product, but also hands each task its part of the epilogue and output.
    #[allow(unsafe_code)]
    pub fn run_over<T: Copy + Send>(&self, cpu: Cpu, epilogue: Epilogue, out: &mut [T], f: &Task<T>) {
        assert!(self.count == 1 && out.len() == self.rows * self.cols, "the output has the wrong length");
        let out = Output::new(out);
        self.run(cpu, &|_, rows, cols| {
            let offset = rows.start * self.cols + cols.start;
            // SAFETY: the tasks do not overlap.
            let out = unsafe { out.window(offset, rows.len(), cols.len(), self.cols) };
            f(rows, cols.clone(), epilogue.at(offset, cols.start), out);
        });
    }
}

/// Part `index` of `0..total`, split into `shares` nearly equal parts at multiples of `unit`.
pub(crate) fn share(total: usize, unit: usize, index: usize, shares: usize) -> Range<usize> {
    let [start, end] = [index, index + 1].map(|i| (i * total.div_ceil(unit) / shares * unit).min(total));
    start..end
}
