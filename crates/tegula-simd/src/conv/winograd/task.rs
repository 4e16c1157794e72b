//! One thread's tiles and output channels, from input to output.

use std::ops::Range;

use super::kernels::{self, Line};
use super::{Plan, Term};
use crate::conv::{Extents, Filter};
use crate::gemm::micro::{Finish, Panel, Rows, multiply};
use crate::gemm::table::ZEROS;
use crate::gemm::{Packed, Weights};
use crate::matrix::{blocks, even_block};
use crate::vector::{LINE, Vector, compiled_for};
use crate::window::{Output, Window};
use crate::{Activation, Epilogue, Isa, Matrix, scratch};

/// The most weights of one tap that are transformed at a time.
const BLOCK_WEIGHTS: usize = 4096;
/// Added to planes, lest they all fall on the same sets of the cache.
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

/// Walks the tiles in order. Along each axis, a dilation's worth of tiles interleave before the next begin.
struct Cursor {
    image: usize,
    /// The first output of the tile, along the height and the width.
    origin: [usize; 2],
    /// The origin modulo the dilation.
    phase: [usize; 2],
}

impl Task<'_> {
    fn cursor(&self) -> Cursor {
        let (Plan { tile, counts, .. }, first) = (self.plan, self.tiles.start);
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
        let (tiles, inputs, width) = (self.tiles.len(), self.filter.in_channels, V::TILE_VECTORS * V::LANES);
        let (depth, step) = (self.plan.chunks * inputs, even_block(inputs, BLOCK_WEIGHTS / width.min(self.cols.len())));
        let planes = [tiles * depth, BLOCK_WEIGHTS, tiles * width.min(self.cols.len())].map(|len| len + SKEW);
        let passes = self.plan.chunks * inputs.div_ceil(step);
        scratch::with(planes.map(|plane| N * plane), |[pixels, filters, products]| {
            let mut is_finite = true;
            for (index, term) in self.plan.terms.iter().enumerate() {
                self.transform_input::<V, N, LINES>(term, Window::new(pixels, N, tiles * depth, planes[0]));
                for cols in blocks(self.cols.clone(), width) {
                    // With several terms this task's filters have all been read after the first, so fetch the next's.
                    let next = if HEIGHT > 1 { cols.start + self.cols.len() } else { cols.end };
                    let upcoming = self.weights.source(0..self.filter.taps() * inputs, next);
                    let share = upcoming.len().div_ceil(self.plan.terms.len() * passes * N).max(1);
                    let mut upcoming = upcoming.chunks(share).skip(index * passes * N);
                    for chunk in 0..self.plan.chunks {
                        for channels in blocks(0..inputs, step) {
                            let taps = self.taps::<R, HEIGHT>(chunk, channels.clone(), cols.clone());
                            let to = Window::new(filters, N, channels.len() * cols.len(), planes[1]);
                            kernels::filter::<V, N, R, HEIGHT>(&taps, &term.filter, to);
                            let within = chunk * inputs + channels.start..chunk * inputs + channels.end;
                            let finish = Finish { accumulate: within.start > 0, ..Finish::default() };
                            for point in 0..N {
                                let a = Matrix::row_major(&pixels[point * planes[0]..], tiles, depth)
                                    .part(0..tiles, within.clone());
                                let b = Panel { data: &filters[point * planes[1]..], stride: cols.len() };
                                let out = Window::row_major(&mut products[point * planes[2]..], tiles, cols.len());
                                multiply(
                                    self.isa,
                                    Rows::Strided(a),
                                    b,
                                    finish,
                                    upcoming.next().unwrap_or_default(),
                                    out,
                                );
                            }
                        }
                    }
                    is_finite &= self.transform_output::<V, N, M, LINES>(index, products, planes[2], cols);
                }
            }
            is_finite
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

    fn transform_input<V: Vector, const N: usize, const LINES: usize>(&self, term: &Term, mut out: Window) {
        let (Extents { input: [_, height, width], pad_before: [_, top, left], .. }, inputs) =
            (*self.extents, self.filter.in_channels);
        let ([_, line_step, step], mut cursor, mut at) = (self.filter.dilation, self.cursor(), 0);
        compiled_for!(V, {
            for _ in self.tiles.clone() {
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
        index: usize,
        products: &[f32],
        plane: usize,
        cols: Range<usize>,
    ) -> bool {
        let ([_, height, width], [_, line_step, step]) = (self.extents.output, self.filter.dilation);
        let (term, channels, mut cursor) = (&self.plan.terms[index], self.filter.out_channels, self.cursor());
        let activation =
            if index + 1 == self.plan.terms.len() { self.epilogue.activation } else { Activation::Identity };
        let epilogue = Epilogue { activation, ..if index == 0 { self.epilogue } else { Epilogue::default() } };
        compiled_for!(V, {
            let mut check = V::zero();
            for tile in 0..self.tiles.len() {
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
                check =
                    check + kernels::output::<V, N, M>(&products[tile * cols.len()..], plane, cols.len(), &mut lines);
                if activation.is_separate() {
                    lines.into_iter().flatten().for_each(|line| activation.apply::<V>(line.out));
                }
                self.advance(&mut cursor);
            }
            check.sum() == 0.0
        })
    }
}
