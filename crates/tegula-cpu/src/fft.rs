//! Fourier transforms. They are computed in `f64`, whatever the type.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;
use num_complex::Complex64;
use rustfft::{Fft, FftDirection, FftPlanner};
use tegula_core::{DType, Layout, Result};
use tegula_device::{Array, pool};
use tegula_simd::Cpu;

use crate::operands::{Dense, compute};

/// Enough work for a thread to be worth waking.
const TASK_POINTS: usize = 1 << 13;
/// Limits on the cache of FFT plans, whose tables the memory limit does not count.
const MAX_KEPT_PLANS: usize = 32;
const MAX_KEPT_POINTS: usize = 1 << 21;

pub fn fft(cpu: Cpu, inputs: &[&Array], inverse: bool, sizes: &[usize]) -> Result<Array> {
    match inputs[0].dtype() {
        DType::F64 => transform::<f64>(cpu, inputs, inverse, sizes, |value| value),
        _ => transform::<f32>(cpu, inputs, inverse, sizes, |value| value as f32),
    }
}

fn transform<T: Pod + Into<f64> + Send + Sync>(
    cpu: Cpu,
    inputs: &[&Array],
    inverse: bool,
    sizes: &[usize],
    rounded: impl Fn(f64) -> T + Sync,
) -> Result<Array> {
    let (length, parts) = (sizes[sizes.len() - 2], inputs[0].sizes()[sizes.len() - 1]);
    // The plan's tables, and two buffers for each thread. A prime length takes the most.
    let threads = cpu.pool.threads().min(inputs[0].numel() / parts / length);
    pool::make_room(length * (128 + 80 * threads))?;
    let plan = plan(length, if inverse { FftDirection::Inverse } else { FftDirection::Forward });
    let (x, window) = (Dense::row_major(cpu, inputs[0])?, inputs.get(1).map(|x| Dense::row_major(cpu, x)).transpose()?);
    let (x, window) = (x.values::<T>(), window.as_ref().map(Dense::values::<T>));
    let (share, scale) = (TASK_POINTS.next_multiple_of(length), if inverse { (length as f64).recip() } else { 1.0 });
    compute(inputs[0].dtype(), Layout::contiguous(sizes), |out: &mut [[T; 2]]| {
        cpu.pool.for_each_chunk(out, share, |task, out| {
            let given = &x[task * share * parts..][..out.len() * parts];
            let mut points: Vec<Complex64> = match parts {
                1 => given.iter().map(|&real| Complex64::new(real.into(), 0.0)).collect(),
                _ => given.chunks_exact(2).map(|point| Complex64::new(point[0].into(), point[1].into())).collect(),
            };
            // Rounded products with the window could cancel to exactly 0 + 0i, whose phase a vocoder takes as NaN.
            if let Some(window) = window {
                for signal in points.chunks_exact_mut(length) {
                    signal.iter_mut().zip(window).for_each(|(point, &weight)| *point = point.scale(weight.into()));
                }
            }
            plan.process(&mut points);
            out.iter_mut().zip(points).for_each(|(out, point)| *out = [point.re, point.im].map(|x| rounded(x * scale)));
        });
    })
}

fn plan(length: usize, direction: FftDirection) -> Arc<dyn Fft<f64>> {
    static KEPT: Mutex<VecDeque<Arc<dyn Fft<f64>>>> = Mutex::new(VecDeque::new());
    let kept = || KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(plan) = kept().iter().find(|plan| plan.len() == length && plan.fft_direction() == direction) {
        return Arc::clone(plan);
    }
    let plan = FftPlanner::new().plan_fft(length, direction);
    let mut kept = kept();
    kept.push_front(Arc::clone(&plan));
    // The latest stays whatever its size, since the next run will want it.
    while kept.len() > MAX_KEPT_PLANS || kept.iter().skip(1).map(|plan| plan.len()).sum::<usize>() > MAX_KEPT_POINTS {
        kept.pop_back();
    }
    plan
}
