//! Kernels that work on each row of a matrix: softmax, layer norm and RMS norm, and transposition.

use crate::cache::{FETCH_DISTANCE, fetch_lines, prefetch, prefetch_to_write};
use crate::matrix::{blocks, copy};
use crate::vector::functions::{SUM_LEN, each_vector, exp, exponentials, fold, greatest};
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::window::Window;
use crate::{Cpu, Isa, Matrix};

/// The fewest elements in a task: a couple of microseconds of work.
const TASK_LEN: usize = 8192;
/// If the variance is at least this fraction of the squared mean, rounding the mean changes a norm by about 1e-5 at
/// most.
const LEVEL_ROW: f64 = 1e-4;

/// Splits the rows among the threads, and evaluates `$body` for each.
macro_rules! each_row {
    ($cpu:ident, $V:ident, $x:ident, $width:ident, $out:ident, $body:expr) => {
        assert_eq!($x.len(), $out.len(), "the output has the wrong length");
        if $x.is_empty() {
            return;
        }
        assert!($x.len().is_multiple_of($width), "the last row is short");
        let len = TASK_LEN.next_multiple_of($width);
        let fetches = $width * size_of::<f32>() <= FETCH_DISTANCE && $x.len() > len;
        $cpu.pool.for_each_chunk($out, len, |task, $out| {
            vectorized!($cpu.isa, $V => {
                for ($x, $out) in $x[task * len..].chunks_exact($width).zip($out.chunks_exact_mut($width)) {
                    // Each row ends by waiting for its reduction, which stalls further loads. So prefetch the next
                    // rows.
                    if fetches {
                        fetch_lines($x.as_ptr().wrapping_byte_add(FETCH_DISTANCE), $width, prefetch);
                        fetch_lines($out.as_ptr().wrapping_byte_add(FETCH_DISTANCE), $width, prefetch_to_write);
                    }
                    $body;
                }
            })
        });
    };
}

/// The softmax of each row. Results below 1e-38 times the row's largest may be flushed to 0.
pub fn softmax(cpu: Cpu, x: &[f32], width: usize, out: &mut [f32]) {
    each_row!(cpu, V, x, width, out, {
        // Reloading a partial store would stall, so a row that fits one vector stays in its register.
        if x.len() <= V::LANES {
            let [powers] = exp([V::load_or(x, f32::NEG_INFINITY) - V::splat(greatest::<V>(x))]);
            (powers * V::splat(1.0 / powers.sum())).store_some(out);
            continue;
        }
        let sum = exponentials::<V>(x, greatest::<V>(x), out);
        let scale = V::splat(1.0 / sum);
        each_vector!(V, (at, len) in out.len(), {
            let out = &mut out[at..][..len];
            (V::load_or(out, 0.0) * scale).store_some(out);
        });
    });
}

/// The logarithm of the softmax of each row.
pub fn log_softmax(cpu: Cpu, x: &[f32], width: usize, out: &mut [f32]) {
    each_row!(cpu, V, x, width, out, {
        let peak = greatest::<V>(x);
        let sum = exponentials::<V>(x, peak, out);
        // The maximum contributes exactly 1 to the sum. If the other terms are tiny, adding them to it loses their
        // digits, and those are the maximum's whole result. So use `ln_1p` of their sum.
        let log_sum = if sum < 1.01 { out.iter().filter(|&&term| term < 0.5).sum::<f32>().ln_1p() } else { sum.ln() };
        let (peak, log_sum) = (V::splat(peak), V::splat(log_sum));
        each_vector!(V, (at, len) in x.len(), {
            (V::load_or(&x[at..][..len], 0.0) - peak - log_sum).store_some(&mut out[at..][..len]);
        });
    });
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`.
#[derive(Clone, Copy, Debug)]
pub struct Norm<'a> {
    pub epsilon: f32,
    /// If false the mean is taken to be 0, which gives the root-mean-square norm.
    pub centered: bool,
    /// One for each column.
    pub scale: Option<&'a [f32]>,
    /// One for each column.
    pub bias: Option<&'a [f32]>,
}

/// Normalises each row.
pub fn normalize(cpu: Cpu, x: &[f32], width: usize, norm: Norm, out: &mut [f32]) {
    each_row!(cpu, V, x, width, out, normalize_row::<V>(x, norm, out));
}

#[inline(always)]
fn normalize_row<V: Vector>(x: &[f32], norm: Norm, out: &mut [f32]) {
    let share = 1.0 / x.len() as f64;
    let (mut sum, mut squares) = (0.0, 0.0);
    if norm.centered {
        for x in x.chunks(SUM_LEN) {
            sum += f64::from(fold(x, 0.0, V::zero(), V::add, V::add).sum());
        }
    }
    // The variance takes a second pass, since E[x²] - E[x]² would suffer from cancellation.
    let mean = (sum * share) as f32;
    for x in x.chunks(SUM_LEN) {
        let lanes = fold(
            x,
            mean,
            V::zero(),
            #[inline(always)]
            |sum: V, x: V| (x - V::splat(mean)).mul_add(x - V::splat(mean), sum),
            V::add,
        );
        squares += f64::from(lanes.sum());
    }
    // The mean has a rounding error. In a nearly constant row, dividing by the tiny deviation would amplify it.
    let is_level = norm.centered && squares * share < LEVEL_ROW * f64::from(mean).powi(2);
    let error = if is_level { x.iter().map(|&x| f64::from(x - mean)).sum::<f64>() * share } else { 0.0 };
    let variance = (squares * share - error * error) as f32;
    let factor = V::splat(1.0 / (if variance < 0.0 { 0.0 } else { variance } + norm.epsilon).sqrt());
    let (scale, bias) = (norm.scale.map(|scale| &scale[..x.len()]), norm.bias.map(|bias| &bias[..x.len()]));
    each_vector!(V, (at, len) in x.len(), {
        let mut y = (V::load_or(&x[at..][..len], 0.0) - V::splat(mean) - V::splat(error as f32)) * factor;
        if let Some(scale) = scale {
            y = y * V::load_or(&scale[at..][..len], 0.0);
        }
        if let Some(bias) = bias {
            y = y + V::load_or(&bias[at..][..len], 0.0);
        }
        y.store_some(&mut out[at..][..len]);
    });
}

/// Writes `x` to `out`, row by row. Any strides will do, but it is made for a `row_stride` of 1.
pub fn transpose(cpu: Cpu, x: Matrix<u32>, out: &mut [u32]) {
    /// The columns that are read together, so that their cache lines and TLB entries are used up before they are
    /// evicted.
    const BAND_COLS: usize = 64;
    assert_eq!(out.len(), x.rows * x.cols, "the output has the wrong length");
    let Matrix { data, rows, cols, row_stride, col_stride } = x;
    let x = Matrix { data: bytemuck::cast_slice(data), rows, cols, row_stride, col_stride };
    let task_rows = (2 * TASK_LEN).div_ceil(cols.max(1)).next_multiple_of(MAX_LANES);
    cpu.pool.for_each_chunk(bytemuck::cast_slice_mut(out), task_rows * cols, |task, out| {
        let rows = task * task_rows..rows.min((task + 1) * task_rows);
        let mut out = Window::row_major(out, rows.len(), cols);
        for cols in blocks(0..cols, if rows.len() > MAX_LANES { BAND_COLS } else { cols }) {
            copy(cpu.isa, x.part(rows.clone(), cols.clone()), out.part(0..rows.len(), cols));
        }
    });
}

/// Writes each column of `x` to a row of `out`, whose rows lie `stride` apart. It runs on this thread.
pub fn transpose_into(isa: Isa, x: Matrix<u32>, out: &mut [u32], stride: usize) {
    let Matrix { data, rows, cols, row_stride, col_stride } = x;
    let x = Matrix { data: bytemuck::cast_slice(data), rows, cols, row_stride, col_stride };
    copy(isa, x.transposed(), Window::new(bytemuck::cast_slice_mut(out), cols, rows, stride));
}
