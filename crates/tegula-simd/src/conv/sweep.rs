//! The index arithmetic of convolutions: which input pixels each output pixel reads.
#![allow(unsafe_code)]

use std::ops::Range;

use super::{Extents, Filter};
use crate::gemm::grid::{Grid, Shape};
use crate::gemm::table::Table;
use crate::window::{Output, Window};
use crate::{Cpu, Epilogue};

/// The most runs in a table, which bounds its size.
pub(super) const MAX_RUNS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Geometry<'a> {
    pub filter: &'a Filter,
    pub extents: &'a Extents,
    pub transposed: bool,
}

/// Along one axis, output `out_start + i * out_step` reads input `first + i * stride + tap * dilation`.
#[derive(Clone, Copy)]
struct Axis {
    count: usize,
    out_start: usize,
    out_step: usize,
    first: isize,
    stride: usize,
    dilation: usize,
    taps: Taps,
}

/// Some taps of an axis, in packed order.
#[derive(Clone, Copy)]
pub(super) struct Taps {
    pub before: usize,
    pub len: usize,
}

/// A pass of a filter over the input: all of a convolution, or one phase of a transposed one. Its rows are its
/// output pixels.
pub(crate) struct Sweep<'a> {
    geometry: Geometry<'a>,
    axes: [Axis; 3],
}

/// The part of the input that a table lists, for each row.
pub(crate) struct Runs {
    /// In packed order.
    pub taps: Range<usize>,
    /// How many taps along the width are merged into one run: 1, or all of them.
    pub merged: usize,
    /// The values of a run, counted from the first channel of its first pixel.
    pub values: Range<usize>,
}

/// The taps of a transposed filter that reach the same outputs lie this far apart.
pub(super) fn period(stride: usize, dilation: usize) -> usize {
    (1..stride).find(|period| (period * dilation).is_multiple_of(stride)).unwrap_or(stride)
}

/// The taps that are `first` modulo `period`. They are packed together, last first.
pub(super) fn phase_taps(kernel: usize, period: usize, first: usize) -> Taps {
    Taps { before: first * (kernel / period) + first.min(kernel % period), len: (kernel - first).div_ceil(period) }
}

/// Where the taps of a phase begin, among all the packed taps.
pub(super) fn taps_before(kernel: [usize; 3], [d, h, w]: [Taps; 3]) -> usize {
    (d.before * kernel[1] + d.len * h.before) * kernel[2] + d.len * h.len * w.before
}

impl<'a> Geometry<'a> {
    /// Panics if the slices do not suit the shapes.
    pub fn has_output<T>(&self, x: &[T], out: &[T]) -> bool {
        let Geometry { filter, extents, .. } = self;
        let len =
            |size: [usize; 3], channels| size.into_iter().chain([channels]).fold(extents.batch, usize::saturating_mul);
        assert!(filter.stride.iter().chain(&filter.dilation).all(|&step| step > 0), "a stride or dilation is 0");
        assert!(x.len() >= len(extents.input, filter.in_channels), "the input is too short");
        assert_eq!(out.len(), len(extents.output, filter.out_channels), "the output has the wrong length");
        !out.is_empty()
    }

    fn phases(&self) -> [usize; 3] {
        std::array::from_fn(|i| if self.transposed { self.filter.stride[i].min(self.extents.output[i]) } else { 1 })
    }

    /// The mapping along one axis for a phase, which is identified by the first output that it writes.
    fn axis(&self, axis: usize, phase: usize) -> Axis {
        let [kernel, stride, dilation] =
            [self.filter.kernel, self.filter.stride, self.filter.dilation].map(|all| all[axis]);
        let (count, pad) = (self.extents.output[axis], self.extents.pad_before[axis]);
        if !self.transposed {
            let taps = Taps { before: 0, len: kernel };
            return Axis { count, out_start: 0, out_step: 1, first: -(pad as isize), stride, dilation, taps };
        }
        let period = period(stride, dilation);
        let first_tap = (0..kernel.min(period)).find(|tap| tap * dilation % stride == (phase + pad) % stride);
        let taps = first_tap.map_or(Taps { before: 0, len: 0 }, |first| phase_taps(kernel, period, first));
        let last_tap = first_tap.map_or(0, |first| first + (taps.len - 1) * period);
        Axis {
            count: (count - phase).div_ceil(stride),
            out_start: phase,
            out_step: stride,
            first: ((phase + pad) as isize - (last_tap * dilation) as isize) / stride as isize,
            stride: 1,
            dilation: period * dilation / stride,
            taps,
        }
    }

    pub fn sweep(self, phase: usize) -> Sweep<'a> {
        let phase = unravel(phase, self.phases());
        Sweep { geometry: self, axes: std::array::from_fn(|axis| self.axis(axis, phase[axis])) }
    }

    /// Cuts the output into blocks, and calls `f` with each. The channels are `groups` groups, which are cut into
    /// whole panels; each output takes `depth` multiplications for each tap.
    pub(super) fn for_each_block(
        self,
        cpu: Cpu,
        cut: Cut,
        epilogue: Epilogue,
        out: &mut [f32],
        f: &(dyn Fn(Block) + Sync),
    ) {
        let Cut { groups, depth, max_rows, panel } = cut;
        let (first, phases) = (self.sweep(0), self.phases().iter().product::<usize>());
        let (cols, depth) = (self.filter.out_channels / groups, depth * self.filter.taps().div_ceil(phases));
        let out = Output::new(out);
        // No phase has more rows than the first.
        let shape = Shape { count: phases * groups, rows: first.rows(), depth, cols };
        Grid::new(cpu, shape, max_rows, panel).run(cpu, &|part, rows, block_cols| {
            let (sweep, group) = (self.sweep(part / groups), part % groups);
            let rows = rows.start..rows.end.min(sweep.rows());
            if !rows.is_empty() {
                f(Block { sweep, group, rows, cols: block_cols, first_channel: group * cols, epilogue, out });
            }
        });
    }
}

pub(super) struct Cut {
    pub groups: usize,
    pub depth: usize,
    pub max_rows: usize,
    pub panel: usize,
}

fn unravel(index: usize, [_, h, w]: [usize; 3]) -> [usize; 3] {
    [index / w / h, index / w % h, index % w]
}

impl Sweep<'_> {
    fn rows(&self) -> usize {
        self.axes.iter().fold(self.geometry.extents.batch, |rows, axis| rows * axis.count)
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps.len).product()
    }

    pub fn taps_before(&self) -> usize {
        taps_before(self.geometry.filter.kernel, self.axes.map(|axis| axis.taps))
    }

    /// How many taps along the width read adjacent pixels.
    pub fn adjacent_taps(&self) -> usize {
        if self.axes[2].dilation == 1 { self.axes[2].taps.len.max(1) } else { 1 }
    }

    /// Splits `rows` at the ends of image lines. Each piece comes with its image and the position of its first pixel.
    fn lines(&self, rows: Range<usize>) -> impl Iterator<Item = (Range<usize>, usize, [usize; 3])> {
        let counts = self.axes.map(|axis| axis.count);
        let mut start = rows.start;
        std::iter::from_fn(move || {
            (start < rows.end).then(|| {
                let [plane, h, w] = unravel(start, counts);
                let piece = start..rows.end.min(start + counts[2] - w);
                start = piece.end;
                (piece, plane / counts[0], [plane % counts[0], h, w])
            })
        })
    }

    /// Builds the indirection table for `runs` of `all` these rows. A run that is all padding points to `blank`. One that is partly padding
    /// is assembled in `spare`, which must have room for them all.
    pub fn table<'x, T: Copy>(
        &self,
        all: Range<usize>,
        x: &'x [T],
        runs: &Runs,
        blank: &'x [T],
        mut spare: &'x mut [T],
    ) -> Table<'x, T> {
        let Sweep { geometry: Geometry { filter, extents, .. }, axes } = self;
        let (channels, run_len) = (filter.in_channels, runs.values.len());
        let (line_len, step) = (extents.input[2] * channels, axes[2].stride * channels);
        let mut table = Table::new(all.len(), runs.taps.len() / runs.merged, run_len, blank);
        for (rows, image, position) in self.lines(all.clone()) {
            let rows = rows.start - all.start..rows.end - all.start;
            for (run, tap) in runs.taps.clone().step_by(runs.merged).enumerate() {
                let tap = unravel(tap, axes.map(|axis| axis.taps.len));
                let [d, h, w] = std::array::from_fn(|i| {
                    axes[i].first + (position[i] * axes[i].stride + tap[i] * axes[i].dilation) as isize
                });
                if d as usize >= extents.input[0] || h as usize >= extents.input[1] {
                    continue;
                }
                let line = (image * extents.input[0] + d as usize) * extents.input[1] + h as usize;
                let line = &x[line * line_len..][..line_len];
                let start =
                    |row: usize| w * channels as isize + (runs.values.start + (row - rows.start) * step) as isize;
                let mut is_inside = |row: usize| {
                    let (start, end) = (start(row), start(row) + run_len as isize);
                    let [from, to] = [start, end].map(|at| at.clamp(0, line_len as isize));
                    if from < to && to - from < run_len as isize {
                        let made = spare.split_off_mut(..run_len).expect("there is room for every run");
                        made.copy_from_slice(&blank[..run_len]);
                        made[(from - start) as usize..(to - start) as usize]
                            .copy_from_slice(&line[from as usize..to as usize]);
                        table.set(run, row..row + 1, made, 0);
                    }
                    to - from == run_len as isize
                };
                if let Some(first) = rows.clone().find(|&row| is_inside(row)) {
                    let last = (first + 1..rows.end).rfind(|&row| is_inside(row)).unwrap_or(first);
                    table.set(run, first..last + 1, &line[start(first) as usize..], step);
                }
            }
        }
        table
    }
}

/// A task's part of the output.
pub(super) struct Block<'a> {
    pub sweep: Sweep<'a>,
    pub group: usize,
    rows: Range<usize>,
    /// Within the group.
    cols: Range<usize>,
    first_channel: usize,
    epilogue: Epilogue<'a>,
    out: Output<'a>,
}

impl Block<'_> {
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn cols(&self) -> Range<usize> {
        self.cols.clone()
    }

    /// About the part of `x` that the next block will be the first to read.
    pub fn next_inputs<'x>(&self, x: &'x [f32]) -> &'x [f32] {
        let Geometry { filter, extents, .. } = self.sweep.geometry;
        let (per_row, lines) =
            (x.len() / self.sweep.rows(), (filter.kernel[1] - 1) * filter.dilation[1] + filter.stride[1] - 1);
        let lead = lines.saturating_sub(extents.pad_before[1]).saturating_mul(extents.input[2] * filter.in_channels);
        let rest = x.get((self.rows.end * per_row).saturating_add(lead)..).unwrap_or_default();
        &rest[..rest.len().min(self.rows.len() * per_row)]
    }

    /// See [`Sweep::table`].
    pub fn table<'x>(&self, x: &'x [f32], runs: &Runs, blank: &'x [f32], spare: &'x mut [f32]) -> Table<'x> {
        self.sweep.table(self.rows.clone(), x, runs, blank, spare)
    }

    /// Calls `f` with each stretch of evenly spaced rows: its first row, and its epilogue and output for `cols`.
    pub fn for_each_window(&mut self, cols: Range<usize>, mut f: impl FnMut(usize, Epilogue, Window)) {
        assert!(self.cols.start <= cols.start && cols.end <= self.cols.end);
        let Sweep { geometry: Geometry { filter, extents, transposed }, axes } = &self.sweep;
        let mut visit = |rows: Range<usize>, pixel: usize| {
            let channel = self.first_channel + cols.start;
            let offset = pixel * filter.out_channels + channel;
            // SAFETY: sweeps write different pixels, the blocks of a sweep do not overlap, and we hold this one.
            let out =
                unsafe { self.out.window(offset, rows.len(), cols.len(), axes[2].out_step * filter.out_channels) };
            f(rows.start - self.rows.start, self.epilogue.at(offset, channel), out);
        };
        if !transposed {
            return visit(self.rows.clone(), self.rows.start);
        }
        for (rows, image, position) in self.sweep.lines(self.rows.clone()) {
            let along =
                |pixel, i: usize| pixel * extents.output[i] + axes[i].out_start + position[i] * axes[i].out_step;
            visit(rows, (0..3).fold(image, along));
        }
    }
}
