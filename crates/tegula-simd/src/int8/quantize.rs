//! From `f32` to bytes.

use std::sync::{Mutex, PoisonError};

use crate::vector::functions::{fold, greatest};
use crate::vector::{Vector, vectorized};
use crate::{Cpu, Requantizer};

/// The elements in a task: about a microsecond of work, and half of a first-level cache.
const TASK_LEN: usize = 4096;

/// The least and the greatest value, ignoring NaN. With none, they are ∞ and -∞.
pub fn range(cpu: Cpu, x: &[f32]) -> (f32, f32) {
    let range = Mutex::new((f32::INFINITY, f32::NEG_INFINITY));
    let task_len = x.len().div_ceil(2 * cpu.pool.threads()).next_multiple_of(TASK_LEN).max(2 * TASK_LEN);
    cpu.pool.run(x.len().div_ceil(task_len), |task| {
        let (low, high) = vectorized!(cpu.isa, V => {
            let (mut low, mut high) = (f32::INFINITY, f32::NEG_INFINITY);
            for x in x[task * task_len..].chunks(TASK_LEN).take(task_len / TASK_LEN) {
                low = low.min(fold(x, low, V::splat(low), V::at_most, V::at_most).reduce(V::at_most));
                high = high.max(greatest::<V>(x));
            }
            (low, high)
        });
        let mut range = range.lock().unwrap_or_else(PoisonError::into_inner);
        *range = (range.0.min(low), range.1.max(high));
    });
    range.into_inner().unwrap_or_else(PoisonError::into_inner)
}

/// `x / scale`, rounded half to even, plus `zero`, saturated. NaN gives 0.
pub fn quantize(cpu: Cpu, x: &[f32], scale: f32, zero: u8, out: &mut [u8]) {
    assert_eq!(x.len(), out.len(), "the output has the wrong length");
    let requantizer = Requantizer { factors: &[1.0], scale, zero: zero.into(), lowest: 0 };
    cpu.pool.for_each_chunk(out, TASK_LEN, |task, out| {
        requantizer.quantize(cpu.isa, &x[task * TASK_LEN..][..out.len()], out)
    });
}
