//! How a row or two read their weights, which is all that they wait for.
//!
//! A core fetches several long runs of memory at once sooner than one: on a Zen 3, by a half. So a task takes a panel
//! from each of several parts of its columns, and goes through them side by side.

use crate::cache::{FETCH_DISTANCE, fetch_lines, prefetch_far};
use crate::gemm::grid::Grid;

pub(super) const STREAMS: usize = 4;
/// With less, the streams would end soon after the processor has noticed them.
const TASK_BYTES: usize = 256 << 10;

/// Gives `grid` tasks of the right length, for weights that take `bytes`.
pub(super) fn grid(grid: Grid, bytes: usize) -> Grid {
    grid.with_col_blocks(bytes / TASK_BYTES)
}

/// Panels that are read side by side.
#[derive(Clone, Copy)]
pub(super) struct Set {
    first: usize,
    step: usize,
    /// From 1 to [`STREAMS`].
    pub len: usize,
}

impl Set {
    #[inline(always)]
    pub fn panel(self, stream: usize) -> usize {
        self.first + stream * self.step
    }
}

/// Each of `panels` is in one set, and follows in memory the panel of the set before.
#[inline(always)]
pub(super) fn sets(panels: usize) -> impl Iterator<Item = Set> {
    let step = panels.div_ceil(STREAMS);
    (0..step).map(move |first| Set { first, step, len: (panels - first).div_ceil(step).min(STREAMS) })
}

/// Prefetches what a stream will hold a little after `now`.
#[inline(always)]
pub(super) fn fetch_ahead(now: &[u8]) {
    fetch_lines(now.as_ptr().wrapping_add(FETCH_DISTANCE / STREAMS), now.len(), prefetch_far);
}
