//! The GEMM micro-kernel, which accumulates one tile of the output in registers.
//!
//! A tile is up to six rows by one panel. Rows are not packed, but read in place and broadcast a value at a time. Six
//! row pointers fit in the general registers, and six rows fit the ways of the L1 cache whatever their stride. With
//! AVX-512, a step is 10 loads for 24 FMAs, which keeps two 512-bit ports busy even when the panel comes from L2.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::null;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use bytemuck::cast_slice;

use super::micro::{Finish, Panel, Rows, Starts};
use crate::cache::{FETCH_DISTANCE, LINE, fetch_lines, prefetch, prefetch_far, prefetch_to_write};
use crate::matrix::spans;
use crate::vector::functions::vectors;
use crate::vector::{MAX_LANES, Vector, compiled_for};
use crate::window::Window;
use crate::{Activation, Isa};

pub(crate) const TILE_ROWS: usize = 6;
pub(crate) const MAX_VECTORS: usize = 4;
pub(crate) const MAX_PANEL: usize = MAX_VECTORS * MAX_LANES;

/// Evaluates `$body` for each vector of a tile, given its row and its first column.
macro_rules! each {
    (($sum:ident, $r:pat, $col:pat) in $sums:ident, $body:expr) => {
        for r in 0..R {
            for c in 0..C {
                let ($sum, $r, $col) = (&mut $sums[r][c], r, c * V::LANES);
                $body;
            }
        }
    };
}

/// The multiply-accumulate of one step, in floats or integers. Integers are carried as the bits of `f32` vectors.
pub(crate) trait Dot: Sized + 'static {
    type V: Vector;
    /// The bytes of weights that a step reads for each column.
    const WEIGHT_BYTES: usize = 4;
    const INTEGER: bool = true;
    /// The steps that an instruction takes at once. Their values must be adjacent.
    const STEPS: usize = 1;

    /// As [`Vector::enter`], with any further instructions that `step` needs.
    #[inline(always)]
    fn enter<R>(f: impl FnOnce() -> R) -> R {
        Self::V::enter(f)
    }

    /// # Safety
    /// `WEIGHT_BYTES` for each lane must be readable at `from`.
    #[inline(always)]
    unsafe fn weights(from: *const u8) -> Self::V {
        // SAFETY: by the caller's promise.
        unsafe { Self::V::read(from.cast()) }
    }

    fn step(values: Self::V, weights: Self::V, sums: Self::V) -> Self::V;

    /// The sums of the tile that starts at `row`.
    ///
    /// # Safety
    /// As for [`tiles`].
    #[inline(always)]
    unsafe fn sums<const R: usize, const C: usize>(job: &mut Job, row: usize) -> [[Self::V; C]; R] {
        // SAFETY: by the caller's promise.
        unsafe { sums::<Self, R, C>(job, row) }
    }
}

pub(crate) struct Float<V>(PhantomData<V>);

impl<V: Vector> Dot for Float<V> {
    type V = V;
    const INTEGER: bool = false;

    #[inline(always)]
    fn step(values: V, weights: V, sums: V) -> V {
        values.mul_add(weights, sums)
    }
}

/// Applies the zero points and scales of a quantized GEMM to its raw sums: `(sum + offset + row_sum * factor) * scale`.
#[derive(Clone, Copy)]
pub(crate) struct Correction<'a> {
    pub offsets: &'a [i32; MAX_PANEL],
    /// The sum of each row, and the factor of each column.
    pub row_terms: Option<(&'a [i32], &'a [i32; MAX_PANEL])>,
    /// Without these the result stays an integer.
    pub scales: Option<&'a [f32; MAX_PANEL]>,
}

impl<'a> Correction<'a> {
    /// For the rows from `first` on.
    pub fn skip(self, first: usize) -> Self {
        Correction { row_terms: self.row_terms.map(|(row_sums, factors)| (&row_sums[first..], factors)), ..self }
    }

    #[inline(always)]
    pub fn of_columns<V: Vector>(&self, first: usize) -> VectorCorrection<'a, V> {
        let mut own =
            VectorCorrection { offsets: V::load(cast_slice(&self.offsets[first..])), row_terms: None, scales: None };
        if let Some((row_sums, factors)) = self.row_terms {
            own.row_terms = Some((row_sums, V::load(cast_slice(&factors[first..]))));
        }
        if let Some(scales) = self.scales {
            own.scales = Some(V::load(&scales[first..]));
        }
        own
    }

    /// Corrects the tile that starts at `row`.
    #[inline(always)]
    fn apply<V: Vector, const R: usize, const C: usize>(&self, mut sums: [[V; C]; R], row: usize) -> [[V; C]; R] {
        each!((sum, _, col) in sums, *sum = sum.int_add(V::load(cast_slice(&self.offsets[col..]))));
        if let Some((row_sums, factors)) = self.row_terms {
            let (row_sums, factors): (_, &[f32]) = (&row_sums[row..][..R], cast_slice(factors));
            each!((sum, r, col) in sums, *sum = sum.int_add(V::splat_int(row_sums[r]).int_mul(V::load(&factors[col..]))));
        }
        if let Some(scales) = self.scales {
            each!((sum, _, col) in sums, *sum = sum.int_to_float() * V::load(&scales[col..]));
        }
        sums
    }
}

/// The [`Correction`] of one vector of columns.
pub(crate) struct VectorCorrection<'a, V> {
    offsets: V,
    row_terms: Option<(&'a [i32], V)>,
    scales: Option<V>,
}

impl<V: Vector> VectorCorrection<'_, V> {
    /// Corrects the rows from `first` on. Any past the last are left with arbitrary values.
    #[inline(always)]
    pub fn apply<const R: usize>(&self, sums: [V; R], first: usize) -> [V; R] {
        let mut sums = vectors!(r < R => sums[r].int_add(self.offsets));
        if let Some((row_sums, factors)) = self.row_terms {
            sums = vectors!(r < R => sums[r].int_add(V::splat_int(*row_sums.get(first + r).unwrap_or(&0)).int_mul(factors)));
        }
        if let Some(scales) = self.scales { vectors!(r < R => sums[r].int_to_float() * scales) } else { sums }
    }
}

/// Steps that are taken again, with the parts of their weights that would have saturated.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub(crate) struct Excess<'a> {
    pub steps: &'a [[u8; 4]],
    /// A row like the panel's for each of the steps.
    pub weights: &'a [u8],
}

/// The operands of a product of some rows with one panel.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub a: Rows<'a>,
    pub b: &'a [u8],
    /// In bytes.
    pub b_stride: usize,
    pub excess: Excess<'a>,
    pub correction: Option<Correction<'a>>,
    pub finish: Finish<'a>,
    /// Memory to prefetch, a little at each step, so that the next weights arrive while the arithmetic goes on.
    pub upcoming: *const [u8],
}

impl<'a> Operands<'a> {
    /// For a product of floats.
    #[inline(always)]
    pub fn new(a: Rows<'a>, b: Panel<'a>, finish: Finish<'a>, upcoming: *const [u8]) -> Self {
        let (b, b_stride) = (cast_slice(b.data), b.stride.saturating_mul(size_of::<f32>()));
        Operands { a, b, b_stride, excess: Excess::default(), correction: None, finish, upcoming }
    }
}

/// A micro-kernel, such as [`multiply`].
pub(crate) type Multiply = fn(Isa, Operands, Window);

/// The operands, once checked.
pub(crate) struct Job<'a> {
    pub a: Starts,
    pub b: *const u8,
    pub b_stride: usize,
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub excess: Excess<'a>,
    correction: Option<Correction<'a>>,
    upcoming: *const u8,
    /// The bytes that each tile prefetches, and the bytes that it prefetches in each step until it has them all.
    upcoming_share: usize,
    upcoming_step: usize,
    out: *mut f32,
    out_stride: usize,
    cols: usize,
    /// Null, or laid out as `out`, and perhaps `out` itself.
    addend: *const f32,
    bias: *const f32,
    activation: Activation,
}

/// Writes the product to `out`, which sets the number of rows and columns.
#[inline(always)]
pub(crate) fn multiply<D: Dot>(operands: Operands, mut out: Window) {
    let Operands { a, b, b_stride, excess, correction, finish: Finish { accumulate, epilogue }, upcoming } = operands;
    let (rows, cols) = (out.rows(), out.cols());
    if rows == 0 || cols == 0 {
        return;
    }
    let a = a.starts(rows);
    let (vectors, steps, tiles) = (cols.div_ceil(D::V::LANES), a.runs * a.run_len, rows.div_ceil(TILE_ROWS));
    assert!(
        vectors <= D::V::TILE_VECTORS && spans(steps, vectors * D::V::LANES * D::WEIGHT_BYTES, b_stride, 1, b.len())
    );
    assert!(D::STEPS == 1 || a.step == 1 && a.run_len.is_multiple_of(D::STEPS));
    epilogue.check(&out);
    let start = out.as_mut_ptr();
    // A single tile is limited by memory bandwidth, so it prefetches its own weights instead of the next panel's.
    let (upcoming, upcoming_share) = if tiles == 1 && !upcoming.is_empty() {
        (b.as_ptr().wrapping_add(FETCH_DISTANCE), steps * b_stride)
    } else {
        (upcoming.cast(), upcoming.len().div_ceil(tiles))
    };
    let mut job = Job {
        a,
        b: b.as_ptr(),
        b_stride,
        excess,
        correction,
        upcoming,
        upcoming_share,
        // Spread out, since a burst of prefetches holds up the arithmetic behind it.
        upcoming_step: upcoming_share.div_ceil(steps.max(1)).max(LINE / 4),
        out: start,
        out_stride: out.stride(),
        cols,
        addend: if accumulate { start } else { epilogue.residual.map_or(null(), <[f32]>::as_ptr) },
        bias: epilogue.bias.map_or(null(), <[f32]>::as_ptr),
        activation: epilogue.activation,
    };
    // Tiles of one or two rows are limited by loads, so the rows are split evenly: 13 rows are 5 + 4 + 4.
    let shortfall = tiles * TILE_ROWS - rows;
    let (short, tall) =
        if shortfall < tiles { (TILE_ROWS - 1, tiles - shortfall) } else { (rows / tiles, rows % tiles) };
    let (kernels, mut row) = (&const { kernels::<D>() }, 0);
    for (height, count) in [(short + 1, tall), (short, tiles - tall)] {
        if count > 0 {
            // SAFETY: the operands were checked above for all `rows`, which these tiles add up to.
            unsafe { kernels[height - 1][vectors - 1](&mut job, row, count) };
            row += height * count;
        }
    }
}

type Kernel = unsafe fn(&mut Job, usize, usize);

const fn kernels<D: Dot>() -> [[Kernel; MAX_VECTORS]; TILE_ROWS] {
    macro_rules! heights {
        ($($R:literal)*) => { [$([tiles::<D, $R, 1>, tiles::<D, $R, 2>, tiles::<D, $R, 3>, tiles::<D, $R, 4>]),*] };
    }
    heights!(1 2 3 4 5 6)
}

/// Computes `count` tiles of `R` rows by `C` vectors, from row `first` on.
///
/// # Safety
/// The job must be valid for those rows, and its columns must take `C` vectors.
unsafe fn tiles<D: Dot, const R: usize, const C: usize>(job: &mut Job, first: usize, count: usize) {
    if const { C <= D::V::TILE_VECTORS } {
        compiled_for!(D, {
            let mut activated = first;
            for tile in 0..count {
                let row = first + tile * R;
                // SAFETY: by the caller's promise.
                let mut sums = unsafe { D::sums::<R, C>(job, row) };
                if const { D::INTEGER }
                    && let Some(correction) = &job.correction
                {
                    sums = correction.apply(sums, row);
                }
                // SAFETY: as above.
                unsafe { store(sums, job, row) };
                // Narrow tiles wait for one another, so that an activation has enough vectors to overlap.
                let waiting = row + R - activated;
                if job.activation.is_separate() && (waiting * C >= TILE_ROWS * MAX_VECTORS || tile + 1 == count) {
                    // SAFETY: as above.
                    job.activation.apply::<D::V>(unsafe { job.window(activated, waiting) });
                    activated += waiting;
                }
            }
        });
    }
}

/// # Safety
/// As for [`tiles`].
#[inline(always)]
pub(crate) unsafe fn sums<D: Dot, const R: usize, const C: usize>(job: &mut Job, row: usize) -> [[D::V; C]; R] {
    let mut offset = row * job.out_stride;
    for _ in 0..R {
        fetch_lines(job.out.wrapping_add(offset), C * D::V::LANES, prefetch_to_write);
        if !job.addend.is_null() && job.addend != job.out {
            fetch_lines(job.addend.wrapping_add(offset), C * D::V::LANES, prefetch);
        }
        offset += job.out_stride;
    }
    let mut sums = [[D::V::zero(); C]; R];
    let (mut b, mut upcoming, upcoming_end) = (job.b, job.upcoming, job.upcoming.wrapping_add(job.upcoming_share));
    for run in 0..job.a.runs {
        // SAFETY: the run and the rows are the job's.
        let a = unsafe { job.a.of::<R>(run, row) };
        let mut at = 0usize;
        for _ in 0..job.a.run_len {
            let mut weights = [D::V::zero(); C];
            for (c, weight) in weights.iter_mut().enumerate() {
                // SAFETY: the panel has a row of `C` vectors for each step.
                *weight = unsafe { D::weights(b.add(c * D::V::LANES * D::WEIGHT_BYTES)) };
            }
            if upcoming < upcoming_end {
                fetch_step(upcoming, job.upcoming_step, C * D::V::LANES * D::WEIGHT_BYTES);
                upcoming = upcoming.wrapping_add(job.upcoming_step);
            }
            for r in 0..R {
                // SAFETY: a run has `run_len` values, `step` apart.
                let value = D::V::splat(unsafe { *a[r].add(at) });
                for c in 0..C {
                    sums[r][c] = D::step(value, weights[c], sums[r][c]);
                }
            }
            at = at.wrapping_add(job.a.step);
            b = b.wrapping_add(job.b_stride);
        }
    }
    job.upcoming = upcoming_end;
    sums
}

/// Prefetches about `len` bytes, but no more than `most`, which is a constant.
#[inline(always)]
fn fetch_step(start: *const u8, len: usize, most: usize) {
    prefetch_far(start);
    if most > LINE && len > LINE {
        prefetch_far(start.wrapping_add(LINE));
        if most > 2 * LINE && len > 2 * LINE {
            prefetch_far(start.wrapping_add(2 * LINE));
            prefetch_far(start.wrapping_add(3 * LINE));
        }
    }
}

/// # Safety
/// As for [`tiles`].
#[inline(always)]
unsafe fn store<V: Vector, const R: usize, const C: usize>(mut sums: [[V; C]; R], job: &Job, row: usize) {
    let (offset, stride) = (row * job.out_stride, job.out_stride);
    if !V::HAS_MASKS && job.cols < C * V::LANES {
        let mut spilled = [[V::zero(); C]; R];
        each!((sum, r, col) in sums, spilled[r][col / V::LANES] = *sum);
        // SAFETY: by the caller's promise.
        return unsafe { store_ragged(spilled.as_flattened(), job, row) };
    }
    // Only the last vector of a row may be short.
    let (last, out) = (if V::HAS_MASKS { (C - 1) * V::LANES } else { usize::MAX }, job.out);
    let last_len = job.cols.wrapping_sub(last);
    macro_rules! read {
        ($row:expr, $col:ident) => {
            if $col == last {
                V::load_masked(from_raw_parts($row.add($col), last_len))
            } else {
                V::read($row.add($col))
            }
        };
    }
    if !job.bias.is_null() {
        // SAFETY: there is a bias for each column.
        each!((sum, _, col) in sums, *sum = *sum + unsafe { read!(job.bias, col) });
    }
    if !job.addend.is_null() {
        let addend = job.addend.wrapping_add(offset);
        // SAFETY: the addend is laid out as the output, in which the whole tile lies.
        each!((sum, r, col) in sums, *sum = *sum + unsafe { read!(addend.add(r * stride), col) });
    }
    if let Some((low, high)) = job.activation.limits() {
        each!((sum, _, _) in sums, *sum = sum.at_least(V::splat(low)).at_most(V::splat(high)));
    }
    // SAFETY: the whole tile lies in the output.
    each!((sum, r, col) in sums, unsafe {
        let out = out.add(offset + r * stride + col);
        if col == last { sum.store_masked(from_raw_parts_mut(out, last_len)) } else { sum.write(out) }
    });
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
                        sum = sum + V::load_or(unsafe { from_raw_parts(addend.add(offset), len) }, 0.0);
                    }
                }
                if let Some((low, high)) = job.activation.limits() {
                    sum = sum.at_least(V::splat(low)).at_most(V::splat(high));
                }
                // SAFETY: this is the rest of a row of the output, and the addend is no longer borrowed.
                sum.store_some(unsafe { from_raw_parts_mut(job.out.add(offset + col), len) });
            }
        }
    });
}

impl Job<'_> {
    /// # Safety
    /// The rows must be among the job's.
    #[inline(always)]
    unsafe fn window(&self, first: usize, rows: usize) -> Window<'_> {
        // SAFETY: they are part of the window that `multiply` holds.
        unsafe { Window::from_raw(self.out.add(first * self.out_stride), rows, self.cols, self.out_stride) }
    }
}
