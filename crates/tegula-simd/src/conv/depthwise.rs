//! Depthwise 2-D convolution with a small filter, on floats or from `u8` to `u8` as in ONNX's `QLinearConv`.
//!
//! Neighbouring outputs are summed together, so that each input is loaded once for all the taps of a line. The sums
//! are the same for both types, to the bit.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice::from_raw_parts;

use super::{Extents, Filter};
use crate::cache::{prefetch_far, prefetch_to_write};
use crate::matrix::{blocks, even_block};
use crate::requantize::store_rows;
use crate::vector::functions::vectors;
use crate::vector::{MAX_LANES, Vector, compiled_for, dispatch};
use crate::window::{Output, Window};
use crate::{Cpu, Epilogue, Isa, QuantizedSlice, Requantizer, scratch};

/// Outputs that share each load, and whose sums hide each other's latency. It divides the widths of most image models.
const GROUP: usize = 7;
/// The most outputs in a stretch of a line.
const STRETCH: usize = 8 * GROUP;
/// The most inputs between a filter's first tap and its last, and the longest stride.
const MAX_SPAN: usize = 16;
const MAX_STRIDE: usize = 2;
const MAX_INPUTS: usize = STRETCH * MAX_STRIDE + MAX_SPAN;
/// The fewest outputs in a task: a couple of microseconds of work.
const TASK_LEN: usize = 8192;

/// Whether the kernel takes this filter. It needs whole vectors of channels.
pub fn takes(filter: &Filter) -> bool {
    let span = |axis: usize| filter.kernel[axis].wrapping_sub(1).saturating_mul(filter.dilation[axis]);
    let is_small = filter.kernel[0] == 1 && span(1) < MAX_SPAN && span(2) < MAX_SPAN && filter.stride[2] <= MAX_STRIDE;
    is_small && filter.is_depthwise() && filter.groups >= MAX_LANES
}

/// How inputs become floats, and sums become outputs.
pub(super) trait Coding: Sync {
    type T: bytemuck::Pod + Send + Sync;

    /// What stands for 0.
    fn blank(&self) -> Self::T;
    /// Gives a function that reads a vector of values.
    fn reader<V: Vector>(&self) -> impl Fn(&[Self::T]) -> V;
    /// Gives a function that writes a vector to each row of a window, which starts at the given channel.
    fn writer<V: Vector>(&self) -> impl Fn([V; GROUP], usize, Window<Self::T>);
    /// Applies the part of an epilogue that does not fit the registers.
    fn finish(&self, _: Isa, _: Epilogue, _: Window<Self::T>) {}
}

pub(super) struct Floats;

impl Coding for Floats {
    type T = f32;

    fn blank(&self) -> f32 {
        0.0
    }

    #[inline(always)]
    fn reader<V: Vector>(&self) -> impl Fn(&[f32]) -> V {
        #[inline(always)]
        |values| V::load(values)
    }

    #[inline(always)]
    fn writer<V: Vector>(&self) -> impl Fn([V; GROUP], usize, Window) {
        #[inline(always)]
        |sums, _, mut out| {
            for (pixel, sum) in sums.iter().enumerate() {
                if pixel < out.rows() {
                    prefetch_to_write(out.row(pixel).as_ptr().wrapping_add(GROUP * out.stride()));
                    sum.store(out.row(pixel));
                }
            }
        }
    }

    fn finish(&self, isa: Isa, epilogue: Epilogue, out: Window) {
        epilogue.apply(isa, out);
    }
}

pub(super) struct Bytes<'a> {
    pub input: QuantizedSlice<'a>,
    pub requantizer: Requantizer<'a>,
}

impl Coding for Bytes<'_> {
    type T = u8;

    fn blank(&self) -> u8 {
        self.input.zero
    }

    #[inline(always)]
    fn reader<V: Vector>(&self) -> impl Fn(&[u8]) -> V {
        let input = self.input;
        #[inline(always)]
        move |bytes| input.dequantize(bytes)
    }

    #[inline(always)]
    fn writer<V: Vector>(&self) -> impl Fn([V; GROUP], usize, Window<u8>) {
        let (requantizer, in_registers) = (self.requantizer, self.requantizer.in_registers::<V>());
        #[inline(always)]
        move |sums, channel, mut out| store_rows(in_registers.apply(sums, requantizer.factors_at(channel)), &mut out)
    }
}

/// One call, whose filter the kernel [`takes`], and whose input and output have one plane.
pub(super) struct Layer<'a, C: Coding> {
    pub filter: &'a Filter,
    pub extents: &'a Extents,
    pub x: &'a [C::T],
    /// `[taps, channels]`.
    pub weights: &'a [f32],
    pub epilogue: Epilogue<'a>,
    pub coding: C,
}

/// What a stretch of outputs reads: the lines of the filter that meet the image, and for each where its pixels are.
struct Inputs<T> {
    lines: Range<usize>,
    pixels: Vec<[*const T; MAX_INPUTS]>,
}

type Kernel<'a, C> = unsafe fn(&Layer<'a, C>, &Inputs<<C as Coding>::T>, Epilogue, Window<<C as Coding>::T>);

impl<'a, C: Coding> Layer<'a, C> {
    pub fn run(&self, cpu: Cpu, out: &mut [C::T]) {
        let (Filter { kernel, stride, dilation, groups: channels, .. }, [_, height, width]) =
            (*self.filter, self.extents.output);
        let convolve: Kernel<'a, C> = dispatch!(cpu.isa, V => match (kernel[2], stride[2], dilation[2]) {
            (3, 1, 1) => Self::convolve::<V, 3, 1>,
            (3, 2, 1) => Self::convolve::<V, 3, 2>,
            (5, 1, 1) => Self::convolve::<V, 5, 1>,
            (7, 1, 1) => Self::convolve::<V, 7, 1>,
            _ => Self::convolve::<V, 0, 0>,
        });
        let stretch = even_block(width, STRETCH).next_multiple_of(GROUP);
        let (per_line, (in_registers, afterwards)) = (width.div_ceil(stretch), self.epilogue.split());
        let (count, out) = (self.extents.batch * height * per_line, Output::new(out));
        let per_task = TASK_LEN.div_ceil(stretch * channels).max(count / (8 * cpu.pool.threads()));
        cpu.pool.run(count.div_ceil(per_task), |task| {
            scratch::with([channels], |[blank]| {
                let blank = &mut bytemuck::cast_slice_mut(blank)[..channels];
                blank.fill(self.coding.blank());
                let mut inputs = Inputs { lines: 0..0, pixels: vec![[std::ptr::null(); MAX_INPUTS]; kernel[1]] };
                for index in task * per_task..count.min((task + 1) * per_task) {
                    let (line, left) = (index / per_line, index % per_line * stretch);
                    self.locate(line, left..left + stretch, blank, &mut inputs);
                    let offset = (line * width + left) * channels;
                    // SAFETY: each stretch belongs to one task.
                    let mut out = unsafe { out.window(offset, stretch.min(width - left), channels, channels) };
                    // SAFETY: `locate` has listed the pixels under a whole stretch, and they are still borrowed.
                    unsafe { convolve(self, &inputs, in_registers, out.part(0..out.rows(), 0..channels)) };
                    if let Some(afterwards) = afterwards {
                        self.coding.finish(cpu.isa, afterwards.at(offset, 0), out);
                    }
                }
            });
        });
    }

    /// Lists the inputs of some outputs of a line, which is counted through the whole batch.
    fn locate(&self, line: usize, outputs: Range<usize>, blank: &[C::T], inputs: &mut Inputs<C::T>) {
        let Filter { kernel, stride, dilation, groups: channels, .. } = *self.filter;
        let Extents { input: [_, height, width], output, pad_before: [_, top, left], .. } = *self.extents;
        let y = |tap: usize| (line % output[1] * stride[1] + tap * dilation[1]).wrapping_sub(top);
        let first = (0..kernel[1]).find(|&tap| y(tap) < height).unwrap_or(kernel[1]);
        inputs.lines = first..(first..kernel[1]).find(|&tap| y(tap) >= height).unwrap_or(kernel[1]);
        let (start, len) =
            (outputs.start * stride[2], (outputs.len() - 1) * stride[2] + (kernel[2] - 1) * dilation[2] + 1);
        let inside = left.saturating_sub(start).min(len)..(left + width).saturating_sub(start).min(len);
        for tap in inputs.lines.clone() {
            let values = &self.x[(line / output[1] * height + y(tap)) * width * channels..][..width * channels];
            let (pixels, mut pixel) =
                (&mut inputs.pixels[tap][..len], values.as_ptr().wrapping_add(start.saturating_sub(left) * channels));
            pixels[..inside.start].fill(blank.as_ptr());
            pixels[inside.end..].fill(blank.as_ptr());
            for place in &mut pixels[inside.clone()] {
                (*place, pixel) = (pixel, pixel.wrapping_add(channels));
            }
        }
    }

    /// For a filter that is `TAPS` wide with this stride and no dilation, or with 0 for any filter.
    ///
    /// # Safety
    /// `inputs` must list a pixel for each tap of each output, in whole groups.
    unsafe fn convolve<V: Vector, const TAPS: usize, const STRIDE: usize>(
        &self,
        inputs: &Inputs<C::T>,
        Epilogue { bias, activation, .. }: Epilogue,
        mut out: Window<C::T>,
    ) {
        let Filter { kernel: [_, _, taps], stride: [.., stride], dilation: [.., dilation], groups: channels, .. } =
            *self.filter;
        assert!(self.weights.len() >= inputs.lines.end * taps * channels && channels >= V::LANES);
        compiled_for!(V, {
            let (read, write, all_weights) =
                (self.coding.reader::<V>(), self.coding.writer::<V>(), self.weights.as_ptr());
            let (lines, first_line) = (&inputs.pixels[inputs.lines.clone()], inputs.lines.start);
            for group in blocks(0..out.rows(), GROUP) {
                let (first, mut out) = (group.start * stride, out.part(group, 0..channels));
                for channel in (0..channels).step_by(V::LANES) {
                    // A last vector that would be short overlaps the one before it.
                    let (channel, mut sums) = (channel.min(channels - V::LANES), [V::zero(); GROUP]);
                    for (line, pixels) in lines.iter().enumerate() {
                        let weights = all_weights.wrapping_add((first_line + line) * taps * channels + channel);
                        macro_rules! weight {
                            ($tap:expr) => {{
                                // SAFETY: the weights were checked above.
                                unsafe { V::read(weights.add($tap * channels)) }
                            }};
                        }
                        macro_rules! input {
                            ($pixel:expr) => {{
                                // SAFETY: by the caller's promise.
                                let values = unsafe {
                                    from_raw_parts(pixels.get_unchecked(first + $pixel).add(channel), V::LANES)
                                };
                                read(values)
                            }};
                        }
                        if TAPS == 0 {
                            for tap in 0..taps {
                                let weight = weight!(tap);
                                sums =
                                    vectors!(i < GROUP => input!(i * stride + tap * dilation).mul_add(weight, sums[i]));
                            }
                            continue;
                        }
                        let weights = vectors!(tap < TAPS => weight!(tap));
                        for (i, sum) in sums.iter_mut().enumerate() {
                            // The compiler makes one load of those that are alike.
                            for (tap, &weight) in weights.iter().enumerate() {
                                *sum = input!(i * STRIDE + tap).mul_add(weight, *sum);
                            }
                        }
                        // The other lines were read for the outputs above.
                        if size_of::<C::T>() > 1 && line + STRIDE >= lines.len() {
                            for pixel in &pixels[first..][..GROUP * STRIDE] {
                                prefetch_far(pixel.wrapping_add(2 * GROUP * STRIDE * channels + channel));
                            }
                        }
                    }
                    if let Some(bias) = bias {
                        let bias = V::load(&bias[channel..]);
                        sums = vectors!(i < GROUP => sums[i] + bias);
                    }
                    write(activation.clamp(sums), channel, out.part(0..out.rows(), channel..channel + V::LANES));
                }
            }
        });
    }
}
