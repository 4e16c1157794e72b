//! From `f32` to bytes.

use std::sync::{Mutex, PoisonError};

use crate::cache::{FETCH_DISTANCE, prefetch, prefetch_to_write};
use crate::vector::functions::{CHAINS, fold, greatest, vectors};
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::{Cpu, QuantizedSlice, Requantizer};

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

/// Requantizes the sum of two quantized slices, as in ONNX Runtime's `QLinearAdd`. There must be one factor.
pub fn add(cpu: Cpu, terms: [QuantizedSlice; 2], requantizer: Requantizer, out: &mut [u8]) {
    assert!(terms.iter().all(|term| term.data.len() == out.len()) && requantizer.factors.len() == 1);
    cpu.pool.for_each_chunk(out, 4 * TASK_LEN, |task, out| {
        let [a, b] = terms.map(|term| &term.data[task * 4 * TASK_LEN..][..out.len()]);
        vectorized!(cpu.isa, V => {
            let (factor, requantizer) = (requantizer.factors_at::<V>(0), requantizer.in_registers::<V>());
            let len = CHAINS * V::LANES;
            let (done, mut rests) = (out.len() - out.len() % len, [[0; CHAINS * MAX_LANES]; 3]);
            for (rest, term) in rests.iter_mut().zip([a, b]) {
                rest[..term.len() - done].copy_from_slice(&term[done..]);
            }
            let [a_rest, b_rest, out_rest] = &mut rests;
            for (a, b, out) in [(a, b, &mut *out), (&a_rest[..len], &b_rest[..len], &mut out_rest[..len])] {
                for ((a, b), out) in a.chunks_exact(len).zip(b.chunks_exact(len)).zip(out.chunks_exact_mut(len)) {
                    prefetch(a.as_ptr().wrapping_add(FETCH_DISTANCE / 4));
                    prefetch(b.as_ptr().wrapping_add(FETCH_DISTANCE / 4));
                    prefetch_to_write(out.as_ptr().wrapping_add(FETCH_DISTANCE / 4));
                    let sums = vectors!(i < CHAINS => terms[0].dequantize::<V>(&a[i * V::LANES..]) + terms[1].dequantize::<V>(&b[i * V::LANES..]));
                    for (i, bytes) in requantizer.apply(sums, factor).iter().enumerate() {
                        bytes.store_low_bytes(&mut out[i * V::LANES..]);
                    }
                }
            }
            let rest = &mut out[done..];
            rest.copy_from_slice(&out_rest[..rest.len()]);
        });
    });
}
