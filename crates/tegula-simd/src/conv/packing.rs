//! The layout of prepacked filters.
//!
//! A depthwise filter is `[taps, channels]`. Any other is a packed matrix of `[taps * inputs, outputs]` for each group,
//! and within that for each phase if it is transposed.
#![allow(unsafe_code)]

use std::ops::Range;

use super::Filter;
use super::sweep::{period, phase_taps, taps_before};
use crate::gemm::Packed;
use crate::gemm::micro::panel_width;
use crate::matrix::{blocks, copy};
use crate::window::{Output, Window};
use crate::{Cpu, Isa, Matrix, scratch};

/// Taps are transposed this many at a time, into the first-level cache.
const BLOCK_ROWS: usize = 64;

pub(super) fn len(isa: Isa, filter: &Filter) -> usize {
    let (inputs, outputs) = filter.group_channels();
    filter.groups
        * if filter.is_depthwise() { filter.taps() } else { Packed::len(isa, filter.taps() * inputs, outputs) }
}

/// For each tap, the range that its phase takes in the packed order, and its index within that range.
fn places(filter: &Filter, transposed: bool) -> Vec<(Range<usize>, usize)> {
    let periods: [usize; 3] = std::array::from_fn(|axis| period(filter.stride[axis], filter.dilation[axis]));
    let [_, height, width] = filter.kernel;
    let place = |index: usize| {
        if !transposed {
            return (0..filter.taps(), index);
        }
        let tap = [index / width / height, index / width % height, index % width];
        let phase = std::array::from_fn(|i| phase_taps(filter.kernel[i], periods[i], tap[i] % periods[i]));
        let before = taps_before(filter.kernel, phase);
        let within = (0..3).fold(0, |within, i| within * phase[i].len + phase[i].len - 1 - tap[i] / periods[i]);
        (before..before + phase.iter().map(|taps| taps.len).product::<usize>(), within)
    };
    (0..filter.taps()).map(place).collect()
}

pub(super) fn pack(cpu: Cpu, filter: &Filter, transposed: bool, weights: &[f32], out: &mut [f32]) {
    let (isa, taps, (inputs, outputs)) = (cpu.isa, filter.taps(), filter.group_channels());
    assert_eq!(weights.len(), filter.groups * outputs * inputs * taps, "the weights have the wrong length");
    let (out, places) = (&mut out[..len(isa, filter)], places(filter, transposed));
    if weights.is_empty() {
        return;
    }
    if filter.is_depthwise() {
        for (tap, (phase, within)) in places.iter().enumerate() {
            let row = &mut out[(phase.start + within) * filter.groups..][..filter.groups];
            row.iter_mut().zip(weights.chunks(taps)).for_each(|(to, channel)| *to = channel[tap]);
        }
        return;
    }
    let (out, width) = (Output::new(out), panel_width(isa));
    let panels = outputs.div_ceil(width);
    cpu.pool.run(filter.groups * panels, |task| {
        let (group, col) = (task / panels, task % panels * width);
        let (weights, cols) = (&weights[group * outputs * inputs * taps..], width.min(outputs - col));
        let stride = cols.next_multiple_of(isa.lanes());
        scratch::with([BLOCK_ROWS * stride], |[block]| {
            // The rows of `source` are each tap of each input, from `first_input` on.
            let mut scatter = |source: Matrix<f32>, first_input: usize| {
                let mut sources = (first_input..).flat_map(|input| places.iter().map(move |place| (input, place)));
                for rows in blocks(0..source.rows, BLOCK_ROWS) {
                    let block = &mut block[..rows.len() * stride];
                    copy(isa, source.part(rows.clone(), col..col + cols), Window::row_major(block, rows.len(), stride));
                    for (row, (input, (phase, within))) in block.chunks(stride).zip(&mut sources) {
                        let matrix = Packed::len(isa, (group * taps + phase.start) * inputs, outputs);
                        let offset = matrix + col * phase.len() * inputs + (within * inputs + input) * stride;
                        // SAFETY: this is a row of a panel that no other task has.
                        unsafe { out.window(offset, 1, stride, stride) }.row(0).copy_from_slice(row);
                    }
                }
            };
            if transposed {
                for input in 0..inputs {
                    scatter(Matrix::row_major(&weights[input * outputs * taps..], outputs, taps).transposed(), input);
                }
            } else {
                scatter(Matrix::row_major(weights, outputs, inputs * taps).transposed(), 0);
            }
        });
    });
}
