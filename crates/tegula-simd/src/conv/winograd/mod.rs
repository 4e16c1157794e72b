//! Winograd convolution, for filters that are at least three taps wide. It saves up to 75% of the multiplications.
//!
//! Filters are transformed on the fly, one cache-sized block at a time. So they need no more memory, load time or
//! bandwidth than for the direct method, and each call can choose between the two methods by its sizes.
//!
//! Only 3×3 filters are also transformed along the height, as F(4×4, 3×3). An outer loop goes over the six points of
//! the vertical transform (the *terms*), and each is a 1-D problem along the width. So only a sixth of the transformed
//! values are live at a time.

mod accuracy;
mod kernels;
mod task;
mod transform;

use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(super) use self::accuracy::Gains;
use self::task::Task;
use super::{Extents, Filter};
use crate::gemm::Packed;
use crate::gemm::grid::{Grid, Shape};
use crate::gemm::table::MAX_RUN;
use crate::gemm::tiles::MAX_PANEL;
use crate::vector::portable::Portable;
use crate::vector::{Vector, dispatch};
use crate::window::Output;
use crate::{Cpu, Epilogue};

/// The transformed inputs and products of a task take about this many values: half of a 1 MiB second-level cache.
const TASK_VALUES: usize = 128 << 10;
/// The hard limit on those values. Filters with many channels may overflow the cache, but only up to this.
const MAX_TASK_VALUES: usize = 4 * TASK_VALUES;
/// The fewest and the most tiles in a full task. Each task transforms its filters anew, at the cost of `FILTER_TILES`.
const TASK_TILES: (usize, usize) = (24, 120);
/// If the transformed filters have at most this many values, a task keeps them, and takes up to `STREAM_LENGTH` times
/// as many tiles.
const KEPT_FILTERS: usize = 96 << 10;
const STREAM_LENGTH: usize = 8;
/// Transforming filters takes as long as multiplying them by this many tiles.
const FILTER_TILES: usize = 7;
/// Transforming an input or an output takes as long as multiplying it by this many channels.
const TRANSFORM_CHANNELS: usize = 6;

/// A point of the transform along the height.
#[derive(Clone, Copy)]
struct Term {
    /// The lines of a tile's input that it combines, and their factors.
    lines: [usize; 4],
    input: [f32; 4],
    filter: [f32; 3],
    output: [f32; 4],
}

static FLAT: [Term; 1] = [Term { lines: [0; 4], input: [1.0; 4], filter: [1.0; 3], output: [1.0; 4] }];

static TALL: LazyLock<[Term; 6]> = LazyLock::new(|| {
    fn unit<const N: usize>(index: usize) -> [Portable; N] {
        std::array::from_fn(|i| Portable::splat(f32::from(i == index)))
    }
    // The first and the last term contribute to every output line, so they can initialise and finish the output. The
    // points 0 and ∞ contribute to one line each.
    let lines = [1, 2, 3, 4];
    [(0, lines), (4, [0, 2, 4, 1]), (5, [1, 3, 5, 2]), (1, lines), (2, lines), (3, lines)].map(|(point, lines)| Term {
        lines,
        input: lines.map(|line| transform::input::<_, 6>(unit(line))[point].first()),
        filter: std::array::from_fn(|tap| transform::filter::<_, 6, 3>(unit(tap))[point].first()),
        output: transform::output::<_, 6, 4>(unit(point)).map(Portable::first),
    })
});

/// Whether Winograd's method applies to a filter. `Plan::choose` decides whether it pays for a given input size.
pub(super) fn suits(lanes: usize, filter: &Filter) -> bool {
    let Filter { in_channels: inputs, out_channels: outputs, kernel: [depth, height, width], .. } = *filter;
    let fills_lanes = (lanes..=MAX_RUN).contains(&inputs) && outputs >= lanes;
    fills_lanes && filter.groups == 1 && filter.stride == [1; 3] && depth == 1 && height > 0 && width >= 3
}

/// How a convolution is tiled.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    terms: &'static [Term],
    points: usize,
    /// The filter is split into `chunks` chunks of `taps` taps along the width, which are treated as extra input
    /// channels. Each line of the filter has its own chunks, unless the height is transformed too.
    taps: usize,
    chunks: usize,
    /// The outputs of a tile along the height and the width. They lie a dilation apart.
    tile: [usize; 2],
    /// The tiles along the height and the width.
    counts: [usize; 2],
    tiles: usize,
    task_tiles: usize,
    /// Whether a task keeps all its transformed filters, and streams its tiles past them a few at a time.
    streams: bool,
}

impl Plan {
    /// The best plan, unless the direct method would be about as quick. The method does not depend on the batch.
    pub fn choose(lanes: usize, filter: &Filter, extents: &Extents) -> Option<Plan> {
        let (Filter { in_channels: inputs, out_channels: outputs, kernel, dilation, .. }, size) =
            (*filter, extents.output);
        if !suits(lanes, filter) || !extents.is_plane() {
            return None;
        }
        let forms = [(&TALL[..], 6, 3), (&FLAT, 10, 3), (&FLAT, 10, 5), (&FLAT, 10, 7)];
        let plans = forms.into_iter().skip(usize::from(kernel != [1, 3, 3])).filter_map(|(terms, points, taps)| {
            let (lines, height) = if terms.len() > 1 { (1, 4) } else { (kernel[1], 1) };
            let (chunks, tile) = (lines * kernel[2].div_ceil(taps), [height, points + 1 - taps]);
            let counts = [0, 1].map(|axis| {
                let (size, dilation) = (size[axis + 1], dilation[axis + 1]);
                size / (tile[axis] * dilation) * dilation + dilation.min(size % (tile[axis] * dilation))
            });
            let task_tiles = (TASK_VALUES / points / (chunks * inputs + MAX_PANEL)).clamp(TASK_TILES.0, TASK_TILES.1);
            let tiles = extents.batch * counts[0] * counts[1];
            let filters = points * chunks * inputs * outputs.min(MAX_PANEL);
            let streams = terms.len() == 1 && tiles > task_tiles && filters <= KEPT_FILTERS;
            (points * chunks * inputs * task_tiles <= MAX_TASK_VALUES).then_some(Plan {
                terms,
                points,
                taps,
                chunks,
                tile,
                counts,
                tiles,
                task_tiles,
                streams,
            })
        });
        let direct = (size[1] * size[2] * filter.taps()) as f32;
        let cost = |plan: &Plan| {
            let tiles = plan.counts[0] * plan.counts[1];
            let tiles = (tiles + FILTER_TILES * tiles.div_ceil(plan.task_tiles)) as f32;
            let transforms = TRANSFORM_CHANNELS as f32 * (1.0 / inputs as f32 + 1.0 / outputs.min(MAX_PANEL) as f32);
            tiles * (plan.terms.len() * plan.points * plan.chunks) as f32 * (1.0 + transforms)
        };
        plans.min_by(|a, b| cost(a).total_cmp(&cost(b))).filter(|plan| cost(plan) < 0.85 * direct)
    }

    /// Returns false if it met a value that is not finite. That corrupts whole tiles, so `out` must then be recomputed
    /// directly.
    #[must_use]
    #[expect(clippy::too_many_arguments, reason = "those of `conv`")]
    pub fn run(
        &self,
        cpu: Cpu,
        filter: &Filter,
        extents: &Extents,
        x: &[f32],
        packed: &[f32],
        epilogue: Epilogue,
        out: &mut [f32],
    ) -> bool {
        let (inputs, cols) = (filter.in_channels, filter.out_channels);
        let weights = Packed::new(cpu.isa, packed, filter.taps() * inputs, cols);
        let shape =
            Shape { count: 1, rows: self.tiles, depth: self.terms.len() * self.points * self.chunks * inputs, cols };
        let longer = if self.streams { self.tiles / self.task_tiles / (2 * cpu.pool.threads()) } else { 1 };
        let grid = Grid::new(cpu, shape, self.task_tiles * longer.clamp(1, STREAM_LENGTH), MAX_PANEL);
        // Such tasks read their filters again and again, so these should stay in the cache.
        let grid = if self.terms.len() > 1 || self.streams { grid.with_single_panels() } else { grid };
        let run: fn(Task) -> bool = dispatch!(cpu.isa, V => match (self.points, self.taps) {
            (6, _) => |task| task.run::<V, 6, 3, 4, 4, 3>(),
            (_, 3) => |task| task.run::<V, 10, 3, 8, 1, 1>(),
            (_, 5) => |task| task.run::<V, 10, 5, 6, 1, 1>(),
            _ => |task| task.run::<V, 10, 7, 4, 1, 1>(),
        });
        let (out, is_finite) = (Output::new(out), AtomicBool::new(true));
        grid.run(cpu, &|_, tiles, cols| {
            if !run(Task { isa: cpu.isa, plan: self, filter, extents, x, weights, epilogue, out, tiles, cols }) {
                is_finite.store(false, Relaxed);
            }
        });
        is_finite.into_inner()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_decide_the_method() {
        let plan = |channels, [height, width]: [usize; 2], [lines, taps]: [usize; 2]| {
            let (kernel, size) = ([1, lines, taps], [1, height, width]);
            let filter = Filter {
                in_channels: channels,
                out_channels: channels,
                groups: 1,
                kernel,
                stride: [1; 3],
                dilation: [1; 3],
            };
            let plan = Plan::choose(16, &filter, &Extents { batch: 1, input: size, output: size, pad_before: [0; 3] });
            plan.map(|plan| (plan.tile, plan.streams))
        };
        assert_eq!(plan(32, [12, 12], [3, 3]), Some(([4, 4], false)));
        assert_eq!(plan(32, [1, 200], [1, 3]), Some(([1, 8], false)));
        assert_eq!(plan(16, [1, 900], [1, 5]), Some(([1, 6], true)));
        assert_eq!(plan(512, [7, 7], [3, 3]), None, "too few tiles to repay transforming the filters");
        assert_eq!(plan(12, [56, 56], [3, 3]), None, "the channels do not fill a vector");
    }
}
