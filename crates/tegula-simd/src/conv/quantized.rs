//! Depthwise 2-D convolution from `u8` to `u8`, as in ONNX's `QLinearConv`.
//!
//! For each vector of channels, a patch of the input is dequantized into the first-level cache, padding and all. The sums
//! are those of the convolution in `f32`, to the bit.

use std::ops::Range;

use super::{Extents, Filter};
use crate::matrix::{blocks, even_block};
use crate::vector::functions::vectors;
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::{Cpu, Epilogue, QuantizedSlice, Requantizer, scratch};

/// A patch of the widest vectors then takes 20 KiB.
const PATCH_SIDE: usize = 18;
/// Pixels that share each load of a weight, and whose sums hide each other's latency.
const GROUP: usize = 7;

/// One call.
#[derive(Clone, Copy)]
pub(super) struct Layer<'a> {
    pub filter: &'a Filter,
    pub extents: &'a Extents,
    pub x: QuantizedSlice<'a>,
    /// `[taps, channels]`.
    pub weights: &'a [f32],
    pub epilogue: Epilogue<'a>,
    pub requantizer: Requantizer<'a>,
}

/// The outputs that one patch gives.
struct Tile {
    image: usize,
    rows: Range<usize>,
    cols: Range<usize>,
}

impl Layer<'_> {
    pub fn run(self, cpu: Cpu, out: &mut [u8]) {
        let [_, height, width] = self.extents.output;
        let row_len = width * self.filter.groups;
        let [most_rows, most_cols] =
            [1, 2].map(|axis| PATCH_SIDE.saturating_sub(self.inputs_for(axis, 1)) / self.filter.stride[axis] + 1);
        let share = (self.extents.batch * height).div_ceil(cpu.pool.threads());
        let band = even_block(share.min(height), most_rows);
        let patch_len = self.inputs_for(1, most_rows) * self.inputs_for(2, most_cols) * MAX_LANES;
        cpu.pool.for_each_chunk(out, band * row_len, |task, mut out| {
            let mut row = task * band;
            while !out.is_empty() {
                let rows = row % height..height.min(row % height + out.len() / row_len);
                let own = out.split_off_mut(..rows.len() * row_len).expect("the output is whole rows");
                for cols in blocks(0..width, even_block(width, most_cols)) {
                    let (tile, own) = (Tile { image: row / height, rows: rows.clone(), cols }, &mut *own);
                    scratch::with([patch_len, self.filter.taps()], |[patch, taps]| {
                        vectorized!(cpu.isa, V => self.tile::<V>(&tile, patch, bytemuck::cast_slice_mut(taps), own))
                    });
                }
                row += rows.len();
            }
        });
    }

    /// How many positions of the padded input lie under so many outputs.
    #[inline(always)]
    fn inputs_for(&self, axis: usize, outputs: usize) -> usize {
        (outputs - 1) * self.filter.stride[axis] + (self.filter.kernel[axis] - 1) * self.filter.dilation[axis] + 1
    }

    /// `out` is the tile's rows, whole.
    #[inline(always)]
    fn tile<V: Vector>(&self, tile: &Tile, patch: &mut [f32], taps: &mut [u32], out: &mut [u8]) {
        let Filter { kernel, dilation, groups, .. } = *self.filter;
        let patch_row = self.inputs_for(2, tile.cols.len()) * V::LANES;
        for (index, tap) in taps.iter_mut().enumerate() {
            *tap = (index / kernel[2] * dilation[1] * patch_row + index % kernel[2] * dilation[2] * V::LANES) as u32;
        }
        let patch = &mut patch[..self.inputs_for(1, tile.rows.len()) * patch_row];
        let inside = [self.inside(1, &tile.rows), self.inside(2, &tile.cols)];
        if inside[0].0.len() * inside[1].0.len() * V::LANES < patch.len() {
            patch.fill(0.0);
        }
        for channels in blocks(0..groups, V::LANES) {
            // A last vector that would be short overlaps the one before it.
            let channel = channels.end - V::LANES;
            let ([(rows, top), (cols, left)], [_, height, width]) = (inside.clone(), self.extents.input);
            for (row, y) in rows.zip(top..).take_while(|_| !cols.is_empty()) {
                let bytes = &self.x.data[((tile.image * height + y) * width + left) * groups + channel..];
                let pixels = &mut patch[row * patch_row..][cols.start * V::LANES..cols.end * V::LANES];
                dequantize_row::<V>(self.x, bytes, groups, pixels);
            }
            self.convolve::<V>(tile, channel, patch, taps, out);
        }
    }

    /// Along one axis, the part of the patch under `outputs` that is not padding, and where that starts in the input.
    #[inline(always)]
    fn inside(&self, axis: usize, outputs: &Range<usize>) -> (Range<usize>, usize) {
        let (first, padding) = (outputs.start * self.filter.stride[axis], self.extents.pad_before[axis]);
        let end = (padding + self.extents.input[axis]).saturating_sub(first).min(self.inputs_for(axis, outputs.len()));
        (padding.saturating_sub(first)..end, first.saturating_sub(padding))
    }

    #[inline(always)]
    fn convolve<V: Vector>(&self, tile: &Tile, channel: usize, patch: &[f32], taps: &[u32], out: &mut [u8]) {
        let Filter { stride, groups, .. } = *self.filter;
        let (patch_row, width) = (self.inputs_for(2, tile.cols.len()) * V::LANES, tile.cols.len());
        let window_len = taps[taps.len() - 1] as usize + V::LANES;
        let bias = V::load_or(self.epilogue.bias.map_or(&[], |bias| &bias[channel..]), 0.0);
        let (low, high) = self.epilogue.activation.limits().unwrap_or((f32::NEG_INFINITY, f32::INFINITY));
        let (requantizer, factors) = (self.requantizer.in_registers::<V>(), self.requantizer.factors_at(channel));
        let weights = &self.weights[channel..];
        for (row, out) in out.chunks_exact_mut(self.extents.output[2] * groups).enumerate() {
            let under_row = &patch[row * stride[1] * patch_row..];
            let out = &mut out[tile.cols.start * groups + channel..];
            for group in blocks(0..width, GROUP) {
                // A short group repeats its last pixel.
                let col = |i: usize| (group.start + i).min(width - 1);
                let mut windows = [under_row; GROUP];
                for (i, window) in windows.iter_mut().enumerate() {
                    *window = &under_row[col(i) * stride[2] * V::LANES..][..window_len];
                }
                let mut sums = [V::zero(); GROUP];
                for (index, &tap) in taps.iter().enumerate() {
                    let (weight, at) = (V::load(&weights[index * groups..]), tap as usize);
                    sums = vectors!(i < GROUP => V::load(&windows[i][at..at + V::LANES]).mul_add(weight, sums[i]));
                }
                for (i, &sum) in sums.iter().enumerate() {
                    let y = (sum + bias).at_least(V::splat(low)).at_most(V::splat(high));
                    requantizer.store(y, factors, &mut out[col(i) * groups..]);
                }
            }
        }
    }
}

#[inline(always)]
fn dequantize_row<V: Vector>(x: QuantizedSlice, bytes: &[u8], stride: usize, pixels: &mut [f32]) {
    for (index, pixel) in pixels.chunks_exact_mut(V::LANES).enumerate() {
        x.dequantize::<V>(&bytes[index * stride..]).store(pixel);
    }
}
