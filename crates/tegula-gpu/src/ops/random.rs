//! Random values as a hash of the seed and the position: the CPU's, to the bit if uniform and to rounding if normal.

use std::f64::consts::TAU;

use tegula_core::{DType, Result, bf16, f16};
use tegula_device::Array;
use tegula_graph::op::{Distribution, Seed};
use tegula_tile::ir::Unary;

use super::call::Call;
use super::{Queue, working_type};
use tegula_tile::builder::Value;

/// The SplitMix64 generator's output at a given step.
fn split_mix(seed: Value, step: Value) -> Value {
    let bits = seed + (step.cast(DType::U64) + 1) * 0x9E37_79B9_7F4A_7C15_u64;
    let bits = (bits ^ (bits >> 30)) * 0xBF58_476D_1CE4_E5B9_u64;
    let bits = (bits ^ (bits >> 27)) * 0x94D0_49BB_1331_11EB_u64;
    bits ^ (bits >> 31)
}

pub fn draw(queue: &Queue, distribution: Distribution, seed: &Seed, out: &Array) -> Result<()> {
    if !matches!(seed, Seed::Fixed(_)) {
        crate::driver::spoil_replay();
    }
    let mut call = Call::new(queue);
    let seed = call.scalar(seed.draw()?, DType::U64);
    let kernel = (distribution, seed, call.write(out)?);
    call.each("random", out.numel(), kernel, |(distribution, seed, out), number| {
        let seed = split_mix(seed.get(), number.like(0));
        let fraction = |bits: Value, digits: u32| {
            (bits >> (64 - digits as i32)).cast(working_type(out.dtype)) * 0.5_f64.powi(digits as i32)
        };
        if *distribution == Distribution::Uniform {
            let digits = match out.dtype {
                DType::BF16 => bf16::MANTISSA_DIGITS,
                DType::F16 => f16::MANTISSA_DIGITS,
                DType::F32 => f32::MANTISSA_DIGITS,
                _ => f64::MANTISSA_DIGITS,
            };
            return out.set(number, fraction(split_mix(seed, number), digits));
        }
        // The Box-Muller transform. Near 1, `f32` would round the complement of the first draw away.
        let (first, second) = (split_mix(seed, number & !1), split_mix(seed, number | 1));
        let (share, rest) = (fraction(first, 53), fraction(!first, 53) + 0.5_f64.powi(53));
        let radius = (share.lt(0.5).choose((-share).ln_1p(), rest.ln()) * -2).sqrt();
        // The angle is shifted by π, to the range in which shaders' sines are accurate.
        let angle = (fraction(second, 53) - 0.5) * TAU;
        out.set(number, -radius * (number & 1).eq(0).choose(angle.unary(Unary::Sin), angle.unary(Unary::Cos)));
    })
}
