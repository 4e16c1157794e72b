//! Tells whether Winograd's method would be accurate for a filter and an input.
//!
//! Each output picks up rounding errors from all the inputs of its tile, including those outside its window. That is
//! harmless only if no nearby pixel is far larger than those in the window, and the result need not be exact.

use std::ops::{Add, Range};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Plan, suits};
use crate::cache::{FETCH_DISTANCE, prefetch};
use crate::conv::{Extents, Filter};
use crate::vector::functions::{each_vector, fold};
use crate::vector::{Vector, vectorized};
use crate::{Cpu, Isa};

/// How many times larger than a nearby window a pixel may be. It adds an error of about 3e-6 times its own magnitude.
const MAX_CONTRAST: f32 = 64.0;
/// Weights that are all multiples of 1/256, such as integers, give exact sums on integer inputs. Winograd's method
/// would not.
const EXACT_STEPS: f32 = 256.0;
/// An output ignores an input channel or a tap if all its weights there are below this share of its mean weight.
const FAINT: f32 = 1e-3;
/// The outputs of an image line that are checked together.
const SPAN: usize = 64;
/// The fewest values that a task reads: a few microseconds of work.
const TASK_VALUES: usize = 16 << 10;

/// The filter's total absolute weight on each input channel and on each tap, normalised so that each list sums to at
/// most 1. They are stored after the packed weights.
pub(in crate::conv) struct Gains<'a> {
    filter: &'a Filter,
    channels: &'a [f32],
    /// As `channels`, but 0 for a channel that some output ignores. It can add error to that output, but no signal.
    common_channels: &'a [f32],
    /// Also 0 for a tap that some output ignores, and all 0 for a filter whose results must be exact.
    taps: &'a [f32],
}

impl<'a> Gains<'a> {
    pub fn len(lanes: usize, filter: &Filter) -> usize {
        if suits(lanes, filter) { 2 * filter.in_channels + filter.taps() } else { 0 }
    }

    /// Fills `out`, of length [`Gains::len`], from weights that are `[outputs, inputs, taps]`.
    pub fn measure(isa: Isa, filter: &Filter, weights: &[f32], out: &mut [f32]) {
        out.fill(0.0);
        let Some((channels, rest)) = out.split_at_mut_checked(filter.in_channels.max(1)) else { return };
        let (common_channels, taps) = rest.split_at_mut(channels.len());
        let outputs = || weights.chunks_exact(filter.in_channels * filter.taps());
        let is_exact = |output: &[f32]| {
            output.iter().all(|weight| (weight * EXACT_STEPS).fract() == 0.0)
                && output.iter().any(|&weight| weight != 0.0)
        };
        if outputs().any(is_exact) {
            return;
        }
        let mut sums = vec![0.0_f32; channels.len() * taps.len()];
        isa.vectorize(
            #[inline(always)]
            || {
                for output in outputs() {
                    sums.iter_mut().zip(output).for_each(|(sum, weight)| *sum += weight.abs());
                }
            },
        );
        let total: f32 = sums.iter().sum();
        for (channel, sums) in channels.iter_mut().zip(sums.chunks_exact(taps.len())) {
            *channel = sums.iter().sum::<f32>() / total;
            taps.iter_mut().zip(sums).for_each(|(tap, sum)| *tap += sum / total);
        }
        common_channels.copy_from_slice(channels);
        outputs().for_each(|output| clear_ignored(isa, output, common_channels, taps));
    }

    /// `None` for a filter that no input makes accurate.
    pub fn new(filter: &'a Filter, measured: &'a [f32]) -> Option<Self> {
        let (channels, rest) = measured.split_at(filter.in_channels);
        let (common_channels, taps) = rest[..filter.in_channels + filter.taps()].split_at(filter.in_channels);
        taps.iter().any(|&tap| tap > 0.0).then_some(Gains { filter, channels, common_channels, taps })
    }

    pub fn are_accurate(&self, cpu: Cpu, plan: &Plan, extents: &Extents, x: &[f32]) -> bool {
        let sizes = pixel_sizes(cpu, x, self.channels);
        let common = (self.common_channels != self.channels).then(|| pixel_sizes(cpu, x, self.common_channels));
        let sizes = [&sizes, common.as_ref().unwrap_or(&sizes)];
        let ([_, height, width], is_accurate) = (extents.output, AtomicBool::new(true));
        let (spans, per_task) = (width.div_ceil(SPAN), TASK_VALUES.div_ceil(SPAN * self.taps.len()));
        let count = extents.batch * height * spans;
        cpu.pool.run(count.div_ceil(per_task), |task| {
            cpu.isa.vectorize(
                #[inline(always)]
                || {
                    for index in task * per_task..count.min((task + 1) * per_task) {
                        let (line, left) = (index / spans, index % spans * SPAN);
                        let image = sizes.map(|sizes| &sizes[line / height * extents.input[1] * extents.input[2]..]);
                        if !self.is_level(plan, extents, image, line % height, left..width.min(left + SPAN)) {
                            is_accurate.store(false, Relaxed);
                        }
                    }
                },
            );
        });
        is_accurate.into_inner()
    }

    /// Whether these outputs of line `y` pass: no pixel that may share a tile with them exceeds `MAX_CONTRAST` times
    /// the smallest of their windows.
    #[inline(always)]
    fn is_level(&self, plan: &Plan, extents: &Extents, sizes: [&[f32]; 2], y: usize, outputs: Range<usize>) -> bool {
        let [sizes, common] = sizes;
        let (Extents { input: [_, height, width], pad_before: [_, top, left], .. }, filter) = (*extents, self.filter);
        let ([_, lines, taps], [_, line_step, step]) = (filter.kernel, filter.dilation);
        let line = |offset: isize| {
            let y = (y as isize + offset * line_step as isize - top as isize) as usize;
            if y < height { y * width..(y + 1) * width } else { 0..0 }
        };
        let column = |x: usize, tap: isize| x as isize + tap * step as isize - left as isize;

        let mut windows = [0.0_f32; SPAN];
        let windows = &mut windows[..outputs.len()];
        for (offset, gains) in (0..).zip(self.taps.chunks_exact(taps)) {
            for (tap, gain) in (0..).zip(gains) {
                let first = column(outputs.start, tap);
                let (outside, inside) =
                    (first.min(0).unsigned_abs(), common[line(offset)].get(first.max(0) as usize..));
                for (window, size) in windows[outside.min(outputs.len())..].iter_mut().zip(inside.unwrap_or_default()) {
                    *window += gain * size;
                }
            }
        }

        // Non-negative floats sort as their bits do, with NaN last, and integer minima and maxima vectorise.
        let [above, before] = plan.tile.map(|len| len as isize - 1);
        let after = before + taps.next_multiple_of(plan.taps) as isize - 1;
        let [from, to] =
            [column(outputs.start, -before), column(outputs.end, after)].map(|x| x.clamp(0, width as isize));
        let mut peak = 0;
        for offset in -above..above + lines as isize {
            let nearby = sizes[line(offset)].get(from as usize..to as usize).unwrap_or_default();
            peak = nearby.iter().fold(peak, |peak, size| peak.max(size.to_bits()));
        }
        let least = windows.iter().fold(u32::MAX, |least, window| least.min(window.to_bits()));
        f32::from_bits(peak) <= MAX_CONTRAST * f32::from_bits(least)
    }
}

/// Zeroes the gains of the channels and taps that one output ignores. Its weights are `[inputs, taps]`.
fn clear_ignored(isa: Isa, weights: &[f32], channels: &mut [f32], taps: &mut [f32]) {
    let (floor, faint) = vectorized!(isa, V => {
        let total = fold(weights, 0.0, V::zero(), |sum, weights| sum + weights.abs(), V::add).sum();
        let floor = total * FAINT / weights.len() as f32;
        (floor, weights.iter().map(|weight| u32::from(weight.abs() < floor)).sum::<u32>())
    });
    if (faint as usize) < taps.len().min(channels.len()) {
        return;
    }
    let (is_faint, count) = (|weight: &f32| weight.abs() < floor, taps.len());
    for (gain, kernel) in channels.iter_mut().zip(weights.chunks_exact(count)) {
        *gain = if kernel.iter().all(is_faint) { 0.0 } else { *gain };
    }
    for (tap, gain) in taps.iter_mut().enumerate() {
        *gain = if weights[tap..].iter().step_by(count).all(is_faint) { 0.0 } else { *gain };
    }
}

/// The magnitude of each pixel, with its channels weighted by `gains`.
fn pixel_sizes(cpu: Cpu, x: &[f32], gains: &[f32]) -> Vec<f32> {
    let (mut sizes, per_task) = (vec![0.0; x.len() / gains.len()], TASK_VALUES.div_ceil(gains.len()));
    cpu.pool.for_each_chunk(&mut sizes, per_task, |task, sizes| {
        vectorized!(cpu.isa, V => {
            for (size, pixel) in sizes.iter_mut().zip(x[task * per_task * gains.len()..].chunks_exact(gains.len())) {
                let mut sum = V::zero();
                each_vector!(V, (at, len) in gains.len(), {
                    prefetch(pixel.as_ptr().wrapping_add(at).wrapping_byte_add(FETCH_DISTANCE));
                    sum = V::load_or(&pixel[at..][..len], 0.0).abs().mul_add(V::load_or(&gains[at..][..len], 0.0), sum);
                });
                *size = sum.sum();
            }
        });
    });
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ThreadPool;

    #[test]
    fn ordinary_activations_keep_the_fast_method() {
        let (rng, size) = (&mut fastrand::Rng::with_seed(1), [1, 20, 20]);
        let filter = Filter {
            in_channels: 32,
            out_channels: 32,
            groups: 1,
            kernel: [1, 3, 3],
            stride: [1; 3],
            dilation: [1; 3],
        };
        let extents = Extents { batch: 1, input: size, output: size, pad_before: [0, 1, 1] };
        let cpu = Cpu { isa: Isa::best(), pool: &ThreadPool::new(1) };
        let weights = Vec::from_iter((0..32 * 32 * 9).map(|_| rng.f32() - 0.5));
        let mut x = Vec::from_iter((0..400 * 32).map(|_| (rng.f32() - 0.7).max(0.0)));
        x[210 * 32..211 * 32].fill(0.0);
        let mut gains = vec![0.0; Gains::len(cpu.isa.lanes(), &filter)];
        Gains::measure(cpu.isa, &filter, &weights, &mut gains);
        let plan = Plan::choose(cpu.isa.lanes(), &filter, &extents).unwrap();
        assert!(Gains::new(&filter, &gains).unwrap().are_accurate(cpu, &plan, &extents, &x));
    }
}
