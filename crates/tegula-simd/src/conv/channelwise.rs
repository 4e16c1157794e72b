//! Sliding-window ops that treat each channel separately: depthwise convolution and pooling.
#![allow(unsafe_code)]

use super::sweep::{Cut, Geometry, MAX_RUNS, Runs};
use crate::gemm::micro::{Rows, Starts};
use crate::gemm::table::{MAX_RUN, ZEROS};
use crate::matrix::{blocks, even_block};
use crate::vector::functions::{each_vector, vectors};
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::window::Window;
use crate::{Cpu, Epilogue, Matrix};

/// The most pixels in a task, few enough that they are still in the cache for the epilogue.
const BLOCK_ROWS: usize = 96;
/// Pixels that share each load of a weight, and whose sums hide each other's latency.
const GROUP: usize = 6;

static LOWEST: [f32; MAX_RUN] = [f32::NEG_INFINITY; MAX_RUN];

/// How the pixels of a window become one.
#[derive(Clone, Copy)]
pub(crate) enum Combine<'a> {
    /// By weights that are `[taps, channels]`.
    Weighted(&'a [f32]),
    Sum,
    Max,
}

pub(crate) fn run(cpu: Cpu, geometry: Geometry, x: &[f32], combine: Combine, epilogue: Epilogue, out: &mut [f32]) {
    let channels = geometry.filter.out_channels;
    let blank = if matches!(combine, Combine::Max) { &LOWEST } else { &ZEROS };
    // These steps are limited by loads, so each costs about four multiply-adds of a GEMM.
    let cut = Cut { groups: 1, depth: 4, max_rows: BLOCK_ROWS, panel: 4 * MAX_LANES };
    geometry.for_each_block(cpu, cut, epilogue, out, &|mut block| {
        let taps = block.sweep.taps();
        for cols in blocks(block.cols(), MAX_RUN) {
            let step = even_block(taps, MAX_RUNS);
            for first in (0..taps.max(1)).step_by(step) {
                let runs = Runs { taps: first..taps.min(first + step), merged: 1, values: cols.clone() };
                let (table, tap) = (block.table(x, &runs, blank, &mut []), block.sweep.taps_before() + first);
                block.for_each_window(cols.clone(), |row, epilogue, mut out| {
                    let (a, start) = (Rows::Table(&table, row), (first == 0).then_some(blank[0]));
                    let all = out.part(0..out.rows(), 0..cols.len());
                    let epilogue = if runs.taps.end == taps { epilogue } else { Epilogue::default() };
                    let (in_registers, afterwards) = epilogue.split();
                    let ends = Ends { start, epilogue: in_registers };
                    match combine {
                        Combine::Weighted(weights) => {
                            let weights = Matrix::row_major(weights, tap + table.runs(), channels);
                            let weights = weights.part(tap..weights.rows, cols.clone());
                            vectorized!(cpu.isa, V => windows(a, Some(weights), ends, all, V::mul_add));
                        }
                        Combine::Sum => vectorized!(cpu.isa, V => windows(a, None, ends, all, add::<V>)),
                        Combine::Max => vectorized!(cpu.isa, V => windows(a, None, ends, all, max::<V>)),
                    }
                    if let Some(afterwards) = afterwards {
                        afterwards.apply(cpu.isa, out);
                    }
                });
            }
        }
    });
}

/// The initial value of a window's accumulator, and what is applied to it at the end.
#[derive(Clone, Copy)]
struct Ends<'a> {
    /// With `None`, accumulation continues from the existing output.
    start: Option<f32>,
    /// At most a bias and a clamp.
    epilogue: Epilogue<'a>,
}

#[inline(always)]
fn add<V: Vector>(x: V, _: V, sum: V) -> V {
    x + sum
}

#[inline(always)]
fn max<V: Vector>(x: V, _: V, greatest: V) -> V {
    x.max_or_nan(greatest)
}

/// Folds the runs of each row by `step(value, weight, so_far)`.
#[inline(always)]
fn windows<V: Vector>(
    a: Rows,
    weights: Option<Matrix<f32>>,
    ends: Ends,
    mut out: Window,
    step: impl Fn(V, V, V) -> V + Copy,
) {
    let a = a.starts(out.rows());
    assert!(a.step == 1 && a.run_len == out.cols());
    let grouped = out.rows() / GROUP * GROUP;
    for row in (0..grouped).step_by(GROUP) {
        // SAFETY: `starts` checked the rows, and their runs were checked above.
        unsafe { pixels::<V, GROUP>(&a, row, weights, ends, &mut out, step) };
    }
    for row in grouped..out.rows() {
        // SAFETY: as above.
        unsafe { pixels::<V, 1>(&a, row, weights, ends, &mut out, step) };
    }
}

/// # Safety
/// The `R` rows from `row` on must exist, and each run must be as many adjacent values as `out` has columns.
#[inline(always)]
unsafe fn pixels<V: Vector, const R: usize>(
    a: &Starts,
    row: usize,
    weights: Option<Matrix<f32>>,
    Ends { start, epilogue }: Ends,
    out: &mut Window,
    step: impl Fn(V, V, V) -> V,
) {
    each_vector!(V, (at, len) in out.cols(), {
        let mut sums = [V::splat(start.unwrap_or(0.0)); R];
        if start.is_none() {
            for (r, sum) in sums.iter_mut().enumerate() {
                *sum = V::load_or(&out.row(row + r)[at..][..len], 0.0);
            }
        }
        for run in 0..a.runs {
            let weight = match weights {
                Some(weights) => V::load_or(&weights.data[run * weights.row_stride + at..][..len], 0.0),
                None => V::zero(),
            };
            // SAFETY: by the caller's promise.
            let starts = unsafe { a.of::<R>(run, row) };
            for r in 0..R {
                // SAFETY: this is part of a run.
                let values = unsafe { std::slice::from_raw_parts(starts[r].add(at), len) };
                sums[r] = step(V::load_or(values, 0.0), weight, sums[r]);
            }
        }
        if let Some(bias) = epilogue.bias {
            let bias = V::load_or(&bias[at..][..len], 0.0);
            sums = vectors!(r < R => sums[r] + bias);
        }
        for (r, sum) in epilogue.activation.clamp(sums).iter().enumerate() {
            sum.store_some(&mut out.row(row + r)[at..][..len]);
        }
    });
}
