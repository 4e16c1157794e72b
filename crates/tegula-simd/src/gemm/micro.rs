//! The register tiles on which every `f32` product runs.
//!
//! A tile is up to six rows by one panel. Rows are read in place, a value at a time: six of them fit the address
//! registers, and the ways of the first-level cache whatever their stride. With AVX-512 a step is 10 loads for 24
//! fused multiplies, which keeps two 512-bit ports busy with the panel coming from the second-level cache.
#![allow(unsafe_code)]

use std::ptr::null;

use super::table::Table;
use crate::matrix::spans;
use crate::vector::{LINE, MAX_LANES, Vector, compiled_for, dispatch, prefetch, prefetch_far};
use crate::window::Window;
use crate::{Activation, Epilogue, Isa, Matrix};

pub(crate) const TILE_ROWS: usize = 6;
const MAX_VECTORS: usize = 4;
pub(crate) const MAX_PANEL: usize = MAX_VECTORS * MAX_LANES;

/// The number of columns in a panel.
#[inline]
pub(crate) fn panel_width(isa: Isa) -> usize {
    dispatch!(isa, V => V::TILE_VECTORS * V::LANES)
}

/// The rows of a left operand.
#[derive(Clone, Copy)]
pub(crate) enum Rows<'a> {
    Strided(Matrix<'a, f32>),
    /// From the given row on.
    Table(&'a Table<'a>, usize),
}

/// At most [`panel_width`] columns of a right operand. Its rows must be readable in whole vectors.
#[derive(Clone, Copy)]
pub(crate) struct Panel<'a> {
    pub data: &'a [f32],
    pub stride: usize,
}

/// What to do with the sums.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finish<'a> {
    /// Whether to add what the output holds. It takes the place of the residual.
    pub accumulate: bool,
    pub epilogue: Epilogue<'a>,
}

/// What the tiles need to know, checked by [`multiply`].
struct Job {
    /// The starts of the runs of each row; or null, and then the rows are one run each, at `a`.
    table: *const *const f32,
    a: *const f32,
    /// From one run to the next in the table, or from one row to the next at `a`.
    pitch: usize,
    runs: usize,
    run_len: usize,
    a_step: usize,
    b: *const f32,
    b_stride: usize,
    upcoming: *const u8,
    upcoming_step: usize,
    out: *mut f32,
    out_stride: usize,
    cols: usize,
    /// Null, or laid out as `out`, and perhaps `out` itself.
    addend: *const f32,
    bias: *const f32,
    activation: Activation,
}

/// Writes `a` times `b` to `out`, which sets the number of rows and columns. Meanwhile it fetches `upcoming`, a
/// little at each step, so that weights arrive from memory while the arithmetic units are busy.
#[inline]
pub(crate) fn multiply(isa: Isa, a: Rows, b: Panel, finish: Finish, upcoming: &[u8], mut out: Window) {
    let (rows, cols) = (out.rows(), out.cols());
    if rows == 0 || cols == 0 {
        return;
    }
    let (table, a, pitch, runs, run_len, a_step) = match a {
        Rows::Strided(a) => {
            assert!(a.rows >= rows);
            a.check();
            (null(), a.data.as_ptr(), a.row_stride, 1, a.cols, a.col_stride)
        }
        Rows::Table(table, first) => {
            assert!(first <= table.rows() && rows <= table.rows() - first);
            (table.starts().as_ptr().wrapping_add(first), null(), table.rows(), table.runs(), table.run_len(), 1)
        }
    };
    let (lanes, kernels) = dispatch!(isa, V => (V::LANES, &const { kernels::<V>() }));
    let vectors = (cols + lanes - 1) >> lanes.ilog2();
    assert!(cols <= panel_width(isa) && spans(runs * run_len, vectors * lanes, b.stride, 1, b.data.len()));
    let Finish { accumulate, epilogue } = finish;
    epilogue.check(&out);
    let tiles = rows.div_ceil(TILE_ROWS);
    let start = out.as_mut_ptr();
    let mut job = Job {
        table,
        a,
        pitch,
        runs,
        run_len,
        a_step,
        b: b.data.as_ptr(),
        b_stride: b.stride,
        upcoming: if upcoming.is_empty() { b.data.as_ptr().cast() } else { upcoming.as_ptr() },
        upcoming_step: if upcoming.is_empty() { 0 } else { upcoming.len().div_ceil((tiles * runs * run_len).max(1)) },
        out: start,
        out_stride: out.stride(),
        cols,
        addend: if accumulate { start } else { epilogue.residual.map_or(null(), <[f32]>::as_ptr) },
        bias: epilogue.bias.map_or(null(), <[f32]>::as_ptr),
        activation: epilogue.activation,
    };
    // Tiles of one or two rows wait for loads, so the shortfall is spread: 13 rows are 5 + 4 + 4.
    let shortfall = tiles * TILE_ROWS - rows;
    let (short, tall) =
        if shortfall < tiles { (TILE_ROWS - 1, tiles - shortfall) } else { (rows / tiles, rows % tiles) };
    let mut row = 0;
    for (height, count) in [(short + 1, tall), (short, tiles - tall)] {
        if count > 0 {
            // SAFETY: the operands were checked above for all `rows`, which these tiles add up to.
            unsafe { kernels[height - 1][vectors - 1](&mut job, row, count) };
            row += height * count;
        }
    }
}

type Kernel = unsafe fn(&mut Job, usize, usize);

const fn kernels<V: Vector>() -> [[Kernel; MAX_VECTORS]; TILE_ROWS] {
    macro_rules! heights {
        ($($rows:literal)*) => { [$([tiles::<V, $rows, 1>, tiles::<V, $rows, 2>, tiles::<V, $rows, 3>, tiles::<V, $rows, 4>]),*] };
    }
    heights!(1 2 3 4 5 6)
}

/// Computes `count` tiles of `R` rows by `C` vectors, from row `first` on.
///
/// # Safety
/// The job must be valid for those rows, and its columns must take `C` vectors.
unsafe fn tiles<V: Vector, const R: usize, const C: usize>(job: &mut Job, first: usize, count: usize) {
    if const { C <= V::TILE_VECTORS } {
        compiled_for!(V, {
            for tile in 0..count {
                let row = first + tile * R;
                // SAFETY: by the caller's promise.
                unsafe { store::<V, R, C>(sums::<V, R, C>(job, row), job, row) };
            }
        });
    }
}

/// # Safety
/// As for [`tiles`].
#[inline(always)]
unsafe fn sums<V: Vector, const R: usize, const C: usize>(job: &mut Job, row: usize) -> [[V; C]; R] {
    let mut offset = row * job.out_stride;
    for _ in 0..R {
        for line in 0..(C * size_of::<V>()).div_ceil(LINE) {
            prefetch(job.out.wrapping_add(offset).wrapping_byte_add(line * LINE));
            if !job.addend.is_null() {
                prefetch(job.addend.wrapping_add(offset).wrapping_byte_add(line * LINE));
            }
        }
        offset += job.out_stride;
    }
    let mut sums = [[V::zero(); C]; R];
    let (mut b, mut upcoming) = (job.b, job.upcoming);
    for run in 0..job.runs {
        let mut a = [null(); R];
        if job.table.is_null() {
            for (r, a) in a.iter_mut().enumerate() {
                *a = job.a.wrapping_add((row + r) * job.pitch);
            }
        } else {
            // SAFETY: the table has a start for each run of each row.
            a = unsafe { job.table.add(run * job.pitch + row).cast::<[*const f32; R]>().read() };
        }
        let mut at = 0usize;
        for _ in 0..job.run_len {
            let mut weights = [V::zero(); C];
            for (c, weight) in weights.iter_mut().enumerate() {
                // SAFETY: the panel has a row of `C` vectors for each step.
                *weight = unsafe { V::read(b.add(c * V::LANES)) };
            }
            prefetch_far(upcoming);
            for r in 0..R {
                // SAFETY: a run has `run_len` values, `a_step` apart.
                let value = V::splat(unsafe { *a[r].add(at) });
                for c in 0..C {
                    sums[r][c] = value.mul_add(weights[c], sums[r][c]);
                }
            }
            at = at.wrapping_add(job.a_step);
            b = b.wrapping_add(job.b_stride);
            upcoming = upcoming.wrapping_add(job.upcoming_step);
        }
    }
    job.upcoming = upcoming;
    sums
}

/// # Safety
/// As for [`tiles`].
#[inline(always)]
unsafe fn store<V: Vector, const R: usize, const C: usize>(mut sums: [[V; C]; R], job: &Job, row: usize) {
    macro_rules! each {
        (|$sum:ident, $r:pat_param, $col:pat_param| $body:expr) => {
            for r in 0..R {
                for c in 0..C {
                    let ($sum, $r, $col) = (&mut sums[r][c], r, c * V::LANES);
                    $body;
                }
            }
        };
    }
    let (offset, stride) = (row * job.out_stride, job.out_stride);
    if job.cols < C * V::LANES {
        let mut spilled = [[V::zero(); C]; R];
        each!(|sum, r, col| spilled[r][col / V::LANES] = *sum);
        // SAFETY: by the caller's promise.
        return unsafe { store_ragged(spilled.as_flattened(), job, row) };
    }
    if !job.bias.is_null() {
        // SAFETY: there is a bias for each column, and the columns fill their vectors.
        each!(|sum, _, col| *sum = *sum + unsafe { V::read(job.bias.add(col)) });
    }
    if !job.addend.is_null() {
        // SAFETY: the addend is laid out as the output, in which the whole tile lies.
        each!(|sum, r, col| *sum = *sum + unsafe { V::read(job.addend.add(offset + r * stride + col)) });
    }
    let limits = job.activation.limits();
    if let Some((low, high)) = limits {
        each!(|sum, _, _| *sum = sum.at_least(V::splat(low)).at_most(V::splat(high)));
    }
    let out = job.out;
    // SAFETY: the whole tile lies in the output.
    each!(|sum, r, col| unsafe { sum.write(out.add(offset + r * stride + col)) });
    if limits.is_none() && job.activation != Activation::Identity {
        // SAFETY: as above.
        job.activation.apply::<V>(unsafe { job.window(row, R) });
    }
}

/// As [`store`], for a tile whose last vector is not full.
///
/// # Safety
/// As for [`tiles`].
#[inline(never)]
unsafe fn store_ragged<V: Vector>(sums: &[V], job: &Job, first: usize) {
    let vectors = job.cols.div_ceil(V::LANES);
    compiled_for!(V, {
        for (row, sums) in sums.chunks_exact(vectors).enumerate() {
            let offset = (first + row) * job.out_stride;
            for (c, &(mut sum)) in sums.iter().enumerate() {
                let (col, len) = (c * V::LANES, job.cols - c * V::LANES);
                for (addend, offset) in [(job.bias, col), (job.addend, offset + col)] {
                    if !addend.is_null() {
                        // SAFETY: this is the rest of a row of the bias or of the addend.
                        sum = sum + V::load_or(unsafe { std::slice::from_raw_parts(addend.add(offset), len) }, 0.0);
                    }
                }
                // SAFETY: this is the rest of a row of the output, and the addend is no longer borrowed.
                sum.store_some(unsafe { std::slice::from_raw_parts_mut(job.out.add(offset + col), len) });
            }
        }
    });
    // SAFETY: by the caller's promise.
    job.activation.apply::<V>(unsafe { job.window(first, sums.len() / vectors) });
}

impl Job {
    /// # Safety
    /// The rows must be among the job's.
    #[inline(always)]
    unsafe fn window(&self, first: usize, rows: usize) -> Window<'_> {
        // SAFETY: they are part of the window that `multiply` holds.
        unsafe { Window::from_raw(self.out.add(first * self.out_stride), rows, self.cols, self.out_stride) }
    }
}
