//! Random values as a hash of the seed and the position, so that they depend on no thread count.

use tegula_core::{DType, Layout, Result};
use tegula_device::Array;
use tegula_graph::op::Distribution;
use tegula_simd::Cpu;

use crate::elementwise::cast;
use crate::operands::compute;

const VALUES_PER_TASK: usize = 2048;

/// The SplitMix64 generator's output at a given step.
fn split_mix(seed: u64, step: u64) -> u64 {
    let bits = seed.wrapping_add(step.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    let bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

pub fn draw(cpu: Cpu, distribution: Distribution, seed: u64, dtype: DType, sizes: &[usize]) -> Result<Array> {
    let seed = split_mix(seed, 0);
    let uniform =
        |step: usize, digits: u32| (split_mix(seed, step as u64) >> (64 - digits)) as f64 / (1_u64 << digits) as f64;
    // With no more digits than the type has, no value rounds up to 1.
    let digits = match dtype {
        DType::BF16 => tegula_core::bf16::MANTISSA_DIGITS,
        DType::F16 => tegula_core::f16::MANTISSA_DIGITS,
        DType::F32 => f32::MANTISSA_DIGITS,
        _ => f64::MANTISSA_DIGITS,
    };
    let values = compute(DType::F64, Layout::contiguous(sizes), |out: &mut [f64]| {
        cpu.pool.for_each_chunk(out, VALUES_PER_TASK, |task, out| {
            for (pair, step) in out.chunks_mut(2).zip((task * VALUES_PER_TASK..).step_by(2)) {
                let drawn = match distribution {
                    Distribution::Uniform => [uniform(step, digits), uniform(step + 1, digits)],
                    // The Box-Muller transform.
                    Distribution::Normal => {
                        let radius = (-2.0 * (1.0 - uniform(step, 53)).ln()).sqrt();
                        <[f64; 2]>::from((std::f64::consts::TAU * uniform(step + 1, 53)).sin_cos())
                            .map(|part| radius * part)
                    }
                };
                pair.copy_from_slice(&drawn[..pair.len()]);
            }
        });
    })?;
    cast(cpu, &values, dtype)
}
