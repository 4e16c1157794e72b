//! Reductions, scans and sorts, on `f32`, `f64`, `i64` and `u64`. Sums of `f32` are kept in `f64`.

use std::cmp::Ordering;

use bytemuck::Pod;
use tegula_core::{DType, Layout, Result, Sizes};
use tegula_device::Array;
use tegula_graph::op::Reduction;
use tegula_math::{is_nan, maximum, minimum};
use tegula_simd::Cpu;

use crate::operands::{Dense, TASK_BYTES, compute, with_axis_last};

/// Independent running values, so that the loop vectorises and no addition waits for the one before.
const LANES: usize = 32;
/// Columns reduced together: their running values stay in the first-level cache.
const COLUMNS: usize = 256;

pub trait Number: Pod + PartialOrd + Send + Sync {
    type Wide: Copy + PartialOrd + From<Self>;
    fn add(a: Self::Wide, b: Self::Wide) -> Self::Wide;
    fn mul(a: Self::Wide, b: Self::Wide) -> Self::Wide;
    /// Divides by `count`, and casts to the element type.
    fn finish(total: Self::Wide, count: usize) -> Self;
}

macro_rules! numbers {
    ($($T:ty, $Wide:ty, $add:expr, $mul:expr;)*) => {$(
        impl Number for $T {
            type Wide = $Wide;

            #[inline(always)]
            fn add(a: $Wide, b: $Wide) -> $Wide {
                $add(a, b)
            }

            #[inline(always)]
            fn mul(a: $Wide, b: $Wide) -> $Wide {
                $mul(a, b)
            }

            #[inline(always)]
            fn finish(total: $Wide, count: usize) -> $T {
                (if count == 1 { total } else { total / count as $Wide }) as $T
            }
        }
    )*};
}

numbers! {
    f32, f64, std::ops::Add::add, std::ops::Mul::mul;
    f64, f64, std::ops::Add::add, std::ops::Mul::mul;
    i64, i64, i64::wrapping_add, i64::wrapping_mul;
    u64, u64, u64::wrapping_add, u64::wrapping_mul;
}

/// Evaluates `$body` with `$T` naming a working type.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            DType::F32 => {
                type $T = f32;
                $body
            }
            DType::F64 => {
                type $T = f64;
                $body
            }
            DType::U64 => {
                type $T = u64;
                $body
            }
            _ => {
                type $T = i64;
                $body
            }
        }
    };
}
pub(crate) use with_number;

pub fn reduce(cpu: Cpu, x: &Array, reduction: Reduction, axes: &[usize], sizes: &[usize]) -> Result<Array> {
    // The reduced axes must lie side by side in memory. They stay in place if they do, and otherwise go last.
    let mut order = x.layout().memory_order();
    let is_reduced = |axis: &usize| axes.contains(axis);
    let long = |order: &Sizes| order.iter().copied().filter(|&axis| x.sizes()[axis] > 1).collect::<Sizes>();
    if long(&order).chunk_by(|a, b| is_reduced(a) == is_reduced(b)).filter(|run| is_reduced(&run[0])).count() > 1 {
        order.sort_by_key(is_reduced);
    }
    let len: usize = axes.iter().map(|&axis| x.sizes()[axis]).product();
    let after = long(&order).into_iter().rev().take_while(|axis| !is_reduced(axis));
    let inner = after.map(|axis| x.sizes()[axis]).product();
    let dense = Dense::in_order(cpu, x, &order)?;
    with_number!(x.dtype(), T => compute(x.dtype(), Layout::dense(sizes, &order), |out: &mut [T]| {
        reduce_middle(cpu, reduction, dense.values(), len, inner, out)
    }))
}

/// Reduces the middle axis of `[.., len, inner]`.
pub fn reduce_middle<T: Number>(cpu: Cpu, reduction: Reduction, values: &[T], len: usize, inner: usize, out: &mut [T]) {
    let job = Job { cpu, values, len, inner, divisor: if reduction == Reduction::Mean { len } else { 1 } };
    match reduction {
        Reduction::Max => job.run(out, maximum),
        Reduction::Min => job.run(out, minimum),
        Reduction::Product => job.run(out, T::mul),
        _ => job.run(out, T::add),
    }
}

struct Job<'a, T> {
    cpu: Cpu<'a>,
    values: &'a [T],
    len: usize,
    inner: usize,
    divisor: usize,
}

impl<T: Number> Job<'_, T> {
    fn run(&self, out: &mut [T], combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy + Sync) {
        let per_task = (TASK_BYTES / size_of::<T>()).div_ceil(self.len).max(self.inner.min(COLUMNS));
        self.cpu.pool.for_each_chunk(out, per_task, |task, out| {
            let first = task * per_task;
            if size_of::<T>() == 4 {
                self.cpu.isa.vectorize(
                    #[inline(always)]
                    || self.part(first, out, combine),
                );
            } else {
                self.part(first, out, combine);
            }
        });
    }

    #[inline(always)]
    fn part(&self, mut first: usize, mut out: &mut [T], combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy) {
        let (len, inner) = (self.len, self.inner);
        if inner == 1 {
            for (out, row) in out.iter_mut().zip(self.values[first * len..].chunks_exact(len)) {
                *out = T::finish(reduce_row(row, combine), self.divisor);
            }
            return;
        }
        let mut totals = [T::Wide::from(T::zeroed()); COLUMNS];
        while !out.is_empty() {
            let width = (inner - first % inner).min(COLUMNS).min(out.len());
            let (values, totals) = (&self.values[first / inner * len * inner + first % inner..], &mut totals[..width]);
            totals.iter_mut().zip(values).for_each(|(total, &value)| *total = value.into());
            for row in 1..len {
                for (total, &value) in totals.iter_mut().zip(&values[row * inner..][..width]) {
                    *total = combine(*total, value.into());
                }
            }
            out.iter_mut().zip(totals).for_each(|(out, total)| *out = T::finish(*total, self.divisor));
            (first, out) = (first + width, &mut out[width..]);
        }
    }
}

#[inline(always)]
fn reduce_row<T: Number>(row: &[T], combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy) -> T::Wide {
    let (chunks, rest) = row.as_chunks::<LANES>();
    let Some((first, chunks)) = chunks.split_first() else {
        return rest[1..].iter().fold(rest[0].into(), |total, &value| combine(total, value.into()));
    };
    let mut lanes: [T::Wide; LANES] = std::array::from_fn(|lane| first[lane].into());
    for chunk in chunks {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], chunk[lane].into());
        }
    }
    for half in [16, 8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    rest.iter().fold(lanes[0], |total, &value| combine(total, value.into()))
}

/// Turns each line of `x` along `axis` into a line of `len` results.
fn by_lines<T: Number, Out: Pod + Send>(
    cpu: Cpu,
    x: &Array,
    axis: usize,
    dtype: DType,
    len: usize,
    f: &(dyn Fn(&[T], &mut [Out]) + Sync),
) -> Result<Array> {
    let (order, mut sizes) = (with_axis_last(x.sizes().len(), axis), Sizes::from_slice(x.sizes()));
    let (dense, line) = (Dense::in_order(cpu, x, &order)?, std::mem::replace(&mut sizes[axis], len));
    let per_task = (TASK_BYTES / 4 / size_of::<T>()).div_ceil(line);
    compute(dtype, Layout::dense(&sizes, &order), |out: &mut [Out]| {
        cpu.pool.for_each_chunk(out, per_task * len, |task, out| {
            let lines = dense.values()[task * per_task * line..].chunks_exact(line);
            lines.zip(out.chunks_exact_mut(len)).for_each(|(line, out)| f(line, out));
        });
    })
}

pub fn arg_reduce(cpu: Cpu, x: &Array, axis: usize, greatest: bool) -> Result<Array> {
    with_number!(x.dtype(), T => by_lines(cpu, x, axis, DType::I64, 1, &|line: &[T], out: &mut [i64]| {
        let best = if greatest { reduce_row(line, maximum) } else { reduce_row(line, minimum) };
        let best = T::finish(best, 1);
        out[0] = line.iter().position(|value| *value == best || is_nan(value)).unwrap_or(0) as i64;
    }))
}

pub fn scan(cpu: Cpu, x: &Array, reduction: Reduction, axis: usize) -> Result<Array> {
    with_number!(x.dtype(), T => by_lines(cpu, x, axis, x.dtype(), x.sizes()[axis], &|line: &[T], out: &mut [T]| {
        let mut total = None;
        for (out, &value) in out.iter_mut().zip(line) {
            let combine = if reduction == Reduction::Product { T::mul } else { T::add };
            let value = <T as Number>::Wide::from(value);
            *out = T::finish(*total.insert(total.map_or(value, |total| combine(total, value))), 1);
        }
    }))
}

pub fn arg_sort(cpu: Cpu, x: &Array, axis: usize, descending: bool, count: usize) -> Result<Array> {
    let line = x.sizes()[axis];
    // All positions are sorted in the result's own memory, so that the pool's limit covers it.
    let all = with_number!(x.dtype(), T => by_lines(cpu, x, axis, DType::I64, line, &|line: &[T], positions: &mut [i64]| {
        let order = |a: &i64, b: &i64| {
            let ascending = nan_last(&line[*a as usize], &line[*b as usize]);
            (if descending { ascending.reverse() } else { ascending }).then(a.cmp(b))
        };
        positions.iter_mut().zip(0..).for_each(|(position, index)| *position = index);
        positions.select_nth_unstable_by(count - 1, order).0.sort_unstable_by(order);
    }))?;
    Ok(all.view(all.layout().slice(axis, 0, count, 1)))
}

fn nan_last<T: PartialOrd>(a: &T, b: &T) -> Ordering {
    a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b)))
}
