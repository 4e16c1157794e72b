//! One thread's tiles and output channels, from input to output.

use std::iter::repeat;
use std::ops::Range;
use std::ptr::slice_from_raw_parts;

use super::kernels::{self, Line};
use super::{Plan, Term};
use crate::cache::LINE;
use crate::conv::{Extents, Filter};
use crate::gemm::micro::{Finish, Panel, Rows, multiply};
use crate::gemm::table::ZEROS;
use crate::gemm::{Packed, Weights};
use crate::matrix::{blocks, even_block};
use crate::vector::{Vector, compiled_for};
use crate::window::{Output, Window};
use crate::{Activation, Epilogue, Isa, Matrix, scratch};

/// The most weights of one tap that are transformed at a time.
const BLOCK_WEIGHTS: usize = 4096;
/// The tiles that a streaming task takes at a time: few enough to stay in the cache, and a multiple of the
/// micro-kernel's rows.
const STREAM_TILES: usize = 24;
/// Padding between planes, so that they do not all map to the same cache sets.
const SKEW: usize = LINE / size_of::<f32>();
/// Stands for the taps that pad the last chunk.
static NO_WEIGHTS: [f32; BLOCK_WEIGHTS] = [0.0; BLOCK_WEIGHTS];

/// No two tasks may have both a tile and a column in common.
pub(super) struct Task<'a> {
    pub isa: Isa,
    pub plan: &'a Plan,
    pub filter: &'a Filter,
    pub extents: &'a Extents,
    pub x: &'a [f32],
    pub weights: Packed<'a>,
    pub epilogue: Epilogue<'a>,
    pub out: Output<'a>,
    pub tiles: Range<usize>,
    pub cols: Range<usize>,
}

/// Walks the tiles in order. With dilation `d`, groups of `d` tiles are interleaved along each axis.
struct Cursor {
    image: usize,
    /// The first output of the tile, along the height and the width.
    origin: [usize; 2],
    /// The origin modulo the dilation.
    phase: [usize; 2],
}

impl Task<'_> {
    fn cursor(&self, first: usize) -> Cursor {
        let Plan { tile, counts, .. } = self.plan;
        let (index, [_, dilation @ ..]) = ([first / counts[1] % counts[0], first % counts[1]], self.filter.dilation);
        let phase = [0, 1].map(|axis| index[axis] % dilation[axis]);
        let origin = [0, 1].map(|axis| (index[axis] - phase[axis]) * tile[axis] + phase[axis]);
        Cursor { image: first / counts[1] / counts[0], origin, phase }
    }

    #[inline(always)]
    fn advance(&self, cursor: &mut Cursor) {
        for axis in [1, 0] {
            let (origin, phase, dilation) =
                (&mut cursor.origin[axis], &mut cursor.phase[axis], self.filter.dilation[axis + 1]);
            (*origin, *phase) = (*origin + 1, *phase + 1);
            if *phase == dilation {
                (*origin, *phase) = (*origin + (self.plan.tile[axis] - 1) * dilation, 0);
            }
            if *origin < self.extents.output[axis + 1] {
                return;
            }
            (*origin, *phase) = (0, 0);
        }
        cursor.image += 1;
    }

    /// `N` points give `M` outputs of `R` taps. A term combines `LINES` lines of input and `HEIGHT` of the filter.
    /// Returns whether all values were finite.
    pub fn run<V: Vector, const N: usize, const R: usize, const M: usize, const LINES: usize, const HEIGHT: usize>(
        &self,
    ) -> bool {
        let padded = |cols: usize| cols.next_multiple_of(V::LANES);
        let (plan, inputs, panel) = (self.plan, self.filter.in_channels, V::TILE_VECTORS * V::LANES);
        let width = padded(self.cols.len()).min(panel);
        // The blocks of depth set the order of the sums, so they do not depend on this task's columns.
        let step = even_block(inputs, BLOCK_WEIGHTS / padded(self.filter.out_channels).min(panel));
        let depth = plan.chunks * inputs;
        let block = if plan.streams { STREAM_TILES } else { self.tiles.len() };
        let filters = if plan.streams { depth * padded(self.cols.len()) } else { BLOCK_WEIGHTS };
        let planes = [block * depth, filters, block * width].map(|len| len + SKEW);
        // The products for one term of one panel.
        let calls = plan.chunks * inputs.div_ceil(step) * N;
        scratch::with(planes.map(|plane| N * plane), |[pixels, filters, products]| {
            let mut is_finite = true;
            for tiles in blocks(self.tiles.clone(), block) {
                let (rows, mut kept) = (tiles.len(), 0);
                let mut streams =
                    plan.streams.then(|| self.streams(tiles.clone(), calls * self.cols.len().div_ceil(width)));
                for (index, term) in plan.terms.iter().enumerate() {
                    self.transform_input::<V, N, LINES>(
                        tiles.clone(),
                        term,
                        Window::new(pixels, N, rows * depth, planes[0]),
                    );
                    for cols in blocks(self.cols.clone(), width) {
                        let (mut next_filters, stride) =
                            (self.next_filters(cols.clone(), index, calls), padded(cols.len()));
                        for (chunk, channels) in
                            (0..plan.chunks).flat_map(|chunk| repeat(chunk).zip(blocks(0..inputs, step)))
                        {
                            let (filters, len) = (&mut filters[kept..], channels.len() * stride);
                            kept += if plan.streams { len } else { 0 };
                            if tiles.start == self.tiles.start {
                                let taps = self.taps::<R, HEIGHT>(chunk, channels.clone(), cols.clone());
                                kernels::filter::<V, N, R, HEIGHT>(
                                    &taps,
                                    &term.filter,
                                    Window::new(filters, N, len, planes[1]),
                                );
                            }
                            let within = chunk * inputs + channels.start..chunk * inputs + channels.end;
                            let finish = Finish { accumulate: within.start > 0, ..Finish::default() };
                            for point in 0..N {
                                let a = Matrix::row_major(&pixels[point * planes[0]..], rows, depth)
                                    .part(0..rows, within.clone());
                                let b = Panel { data: &filters[point * planes[1]..], stride };
                                let out = Window::row_major(&mut products[point * planes[2]..], rows, stride);
                                let upcoming = streams.as_mut().map_or_else(|| next_filters.next(), Iterator::next);
                                multiply(self.isa, Rows::Strided(a), b, finish, upcoming.unwrap_or(&[]), out);
                            }
                        }
                        is_finite &=
                            self.transform_output::<V, N, M, LINES>(tiles.clone(), index, products, planes[2], cols);
                    }
                }
            }
            is_finite
        })
    }

    /// What each of one term's `calls` GEMMs should prefetch, when the filters are the main memory traffic.
    fn next_filters(&self, cols: Range<usize>, term: usize, calls: usize) -> impl Iterator<Item = *const [u8]> {
        let terms = self.plan.terms.len();
        // With several terms this task's filters have all been read after the first, so fetch the next task's.
        let next = if terms > 1 { cols.start + self.cols.len() } else { cols.end };
        let filters = self.weights.source(0..self.filter.taps() * self.filter.in_channels, next);
        filters.chunks(filters.len().div_ceil(terms * calls).max(1)).skip(term * calls).map(std::ptr::from_ref)
    }

    /// What each of these tiles' `calls` GEMMs should prefetch, when pixels are the main memory traffic: the tiles'
    /// outputs and residuals, and the next tiles' inputs. The transforms have too little arithmetic to hide that
    /// latency.
    fn streams(&self, tiles: Range<usize>, calls: usize) -> impl Iterator<Item = *const [u8]> {
        let Filter { in_channels, out_channels, kernel, dilation, .. } = *self.filter;
        // Interleaved tiles reach as far as the last of them does.
        let pixel = |tile: usize, [_, height, width]: [usize; 3]| {
            let Cursor { image, origin: [y, x], phase: [_, phase] } = self.cursor(tile);
            (image * height + y) * width + if phase == 0 { x } else { x - phase + self.plan.tile[1] * dilation[2] }
        };
        let reach = ((kernel[2] - 1) * dilation[2]).saturating_sub(self.extents.pad_before[2]);
        let inputs =
            [tiles.end, tiles.end + tiles.len()].map(|tile| (pixel(tile, self.extents.input) + reach) * in_channels);
        let outputs = [tiles.start, tiles.end].map(|tile| pixel(tile, self.extents.output) * out_channels);
        // Prefetch outputs only if this task has all the channels. Otherwise most of each pixel belongs to other tasks.
        let is_whole = self.cols.len() == out_channels;
        let streams = [
            self.epilogue.residual.filter(|_| is_whole).map(|residual| (residual.as_ptr(), outputs)),
            is_whole.then_some((self.out.as_ptr(), outputs)),
            Some((self.x.as_ptr(), inputs)),
        ];
        let parts = calls / streams.iter().flatten().count();
        streams.into_iter().flatten().flat_map(move |(values, [start, end])| {
            let len = (end.saturating_sub(start) * size_of::<f32>()).div_ceil(parts);
            (0..parts).map(move |part| {
                slice_from_raw_parts(values.wrapping_add(start).cast::<u8>().wrapping_add(part * len), len)
            })
        })
    }

    /// The weights of each tap of a chunk.
    fn taps<const R: usize, const HEIGHT: usize>(
        &self,
        chunk: usize,
        channels: Range<usize>,
        cols: Range<usize>,
    ) -> [[&[f32]; R]; HEIGHT] {
        let (width, inputs) = (self.filter.kernel[2], self.filter.in_channels);
        let (top, left) = (chunk / width.div_ceil(R), chunk % width.div_ceil(R) * R);
        let tap = |line: usize, tap: usize| {
            let first = ((top + line) * width + tap) * inputs;
            let depth = first + channels.start..first + channels.end;
            if tap < width { self.weights.find(depth, cols.start).data } else { &NO_WEIGHTS }
        };
        std::array::from_fn(|line| std::array::from_fn(|index| tap(line, left + index)))
    }

    fn transform_input<V: Vector, const N: usize, const LINES: usize>(
        &self,
        tiles: Range<usize>,
        term: &Term,
        mut out: Window,
    ) {
        let (Extents { input: [_, height, width], pad_before: [_, top, left], .. }, inputs) =
            (*self.extents, self.filter.in_channels);
        let ([_, line_step, step], mut cursor, mut at) = (self.filter.dilation, self.cursor(tiles.start), 0);
        compiled_for!(V, {
            for _ in tiles {
                let mut offset = [0, 0];
                for _ in 0..self.plan.chunks {
                    let mut pixels = [[&ZEROS[..inputs]; N]; LINES];
                    for (pixels, line) in pixels.iter_mut().zip(&term.lines) {
                        let y = (cursor.origin[0] + (offset[0] + line) * line_step).wrapping_sub(top);
                        if y >= height {
                            continue;
                        }
                        let line = &self.x[(cursor.image * height + y) * width * inputs..];
                        for (index, pixel) in pixels.iter_mut().enumerate() {
                            let x = (cursor.origin[1] + (offset[1] + index) * step).wrapping_sub(left);
                            if x < width {
                                *pixel = &line[x * inputs..][..inputs];
                            }
                        }
                    }
                    kernels::input::<V, N, LINES>(&pixels, &term.input, out.part(0..N, at..at + inputs));
                    at += inputs;
                    offset[1] += self.plan.taps;
                    if offset[1] >= self.filter.kernel[2] {
                        offset = [offset[0] + 1, 0];
                    }
                }
                self.advance(&mut cursor);
            }
        });
    }

    /// Adds term `index` to the output, whose tiles have `LINES` lines. Returns whether all values were finite.
    #[allow(unsafe_code)]
    fn transform_output<V: Vector, const N: usize, const M: usize, const LINES: usize>(
        &self,
        tiles: Range<usize>,
        index: usize,
        products: &[f32],
        plane: usize,
        cols: Range<usize>,
    ) -> bool {
        let ([_, height, width], [_, line_step, step]) = (self.extents.output, self.filter.dilation);
        let (term, channels, mut cursor) =
            (&self.plan.terms[index], self.filter.out_channels, self.cursor(tiles.start));
        let activation =
            if index + 1 == self.plan.terms.len() { self.epilogue.activation } else { Activation::Identity };
        let epilogue = Epilogue { activation, ..if index == 0 { self.epilogue } else { Epilogue::default() } };
        compiled_for!(V, {
            let mut check = V::zero();
            for tile in 0..tiles.len() {
                let [top, left] = cursor.origin;
                let pixels = if left + (M - 1) * step < width { M } else { (width - left).div_ceil(step) };
                let mut lines = [const { None }; LINES];
                for (i, (line, &factor)) in lines.iter_mut().zip(&term.output).enumerate() {
                    if top + i * line_step < height && factor != 0.0 {
                        let offset =
                            ((cursor.image * height + top + i * line_step) * width + left) * channels + cols.start;
                        // SAFETY: these are this task's columns of one line of one of its tiles, which share no pixel.
                        let out = unsafe { self.out.window(offset, pixels, cols.len(), step * channels) };
                        *line = Some(Line {
                            out,
                            factor,
                            epilogue: epilogue.at(offset, cols.start),
                            accumulate: index > 0,
                        });
                    }
                }
                check = check
                    + kernels::output::<V, N, M>(
                        &products[tile * cols.len().next_multiple_of(V::LANES)..],
                        plane,
                        cols.len(),
                        &mut lines,
                    );
                if activation.is_separate() {
                    lines.into_iter().flatten().for_each(|line| activation.apply::<V>(line.out));
                }
                self.advance(&mut cursor);
            }
            check.sum() == 0.0
        })
    }
}
