//! Convolutions as indirect GEMMs, with no im2col copy.

use super::sweep::{Block, Cut, Geometry, MAX_RUNS, Runs};
use crate::bf16::Rounded;
use crate::gemm::micro::{Rows, panel_width};
use crate::gemm::table::ZEROS;
use crate::gemm::{CACHED_WEIGHTS, DEPTH_UNIT, MAX_ROWS, Packed, Pass, Weights, kernel};
use crate::matrix::{blocks, even_block};
use crate::{Cpu, Epilogue, Isa, scratch};

/// The most depth in a pass. It is more than a plain GEMM's, since neighbouring rows read the same pixels.
const MAX_DEPTH: usize = 768;
/// With fewer channels than this, one pixel is too short a run for the micro-kernel, so adjacent taps are merged.
const SHORT_RUN: usize = 16;

/// `is_rounded` says that the weights were packed as `bf16`.
pub(super) fn run(
    cpu: Cpu,
    geometry: Geometry,
    x: &[f32],
    (packed, is_rounded): (&[f32], bool),
    epilogue: Epilogue,
    out: &mut [f32],
) {
    let (filter, isa) = (geometry.filter, cpu.isa);
    let (inputs, outputs) = filter.group_channels();
    let cut = Cut { groups: filter.groups, depth: inputs, max_rows: MAX_ROWS, panel: panel_width(isa) };
    geometry.for_each_block(cpu, cut, epilogue, out, &|block| {
        let before = Packed::len(isa, (block.group * filter.taps() + block.sweep.taps_before()) * inputs, outputs);
        let (packed, depth) = (&packed[before..], block.sweep.taps() * inputs);
        let weights: &dyn Weights = match is_rounded {
            true => &Rounded::new(isa, packed, depth, outputs),
            false => &Packed::new(isa, packed, depth, outputs),
        };
        let merged = if filter.groups == 1 && inputs < SHORT_RUN { block.sweep.adjacent_taps() } else { 1 };
        compute(isa, block, x, weights, [inputs, outputs], merged);
    });
}

fn compute(isa: Isa, mut block: Block, x: &[f32], weights: &dyn Weights, [inputs, outputs]: [usize; 2], merged: usize) {
    let (taps, run_len, first_input) = (block.sweep.taps(), merged * inputs, block.group * inputs);
    if taps * inputs == 0 {
        return block.for_each_window(block.cols(), |_, epilogue, out| epilogue.apply_to_zeros(isa, out));
    }
    let piece_len = even_block(run_len, MAX_DEPTH).next_multiple_of(DEPTH_UNIT).min(run_len);
    let runs_per_pass = even_block(taps / merged, (MAX_DEPTH / run_len).clamp(1, MAX_RUNS));
    let (rows, rounding, multiply) = (block.rows(), weights.rounding(), kernel(isa, weights, outputs));
    let next_rows = (taps * inputs * outputs <= CACHED_WEIGHTS).then(|| bytemuck::cast_slice(block.next_inputs(x)));
    let values = rows * runs_per_pass * piece_len;
    scratch::with([if merged > 1 { values } else { 0 }, rounding.map_or(0, |_| values / 2)], |[spare, rounded]| {
        for pass_taps in blocks(0..taps, runs_per_pass * merged) {
            for piece in blocks(0..run_len, piece_len) {
                let depth = pass_taps.start * inputs + piece.start..(pass_taps.end - merged) * inputs + piece.end;
                let values = first_input + piece.start..first_input + piece.end;
                let table = block.table(x, &Runs { taps: pass_taps.clone(), merged, values }, &ZEROS, spare);
                let a = Rows::Table(&table, 0);
                let a = rounding.map_or(a, |unit| Rows::Strided(unit.round_rows(a, rows, rounded)));
                let pass = Pass { isa, weights, cols: block.cols(), depth, total: [taps * inputs, outputs], next_rows };
                pass.for_each_panel(|cols, upcoming| {
                    let panel = weights.panel(pass.depth.clone(), cols.clone(), &mut []);
                    block.for_each_window(cols, |row, epilogue, out| {
                        let [from, to] = [row, row + out.rows()].map(|row| upcoming.len() * row / rows);
                        multiply(isa, a.skip(row), panel, pass.finish(epilogue), &upcoming[from..to], out);
                    });
                });
            }
        }
    });
}
