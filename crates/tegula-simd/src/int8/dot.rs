//! Multiplying bytes on each instruction set. No sum saturates.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use crate::gemm::tiles::Dot;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::gemm::tiles::{self, Job};
use crate::math::ROUNDER;
use crate::vector::Vector;
use crate::vector::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::vector::{avx2::Avx2, avx512::Avx512, enter_with, proven};
#[cfg(target_arch = "aarch64")]
use crate::vector::{enter_with, neon::Neon, neon::instruction, proven};

/// A step takes `WEIGHT_BYTES` weights for each column, and as many unsigned values, widened to fill four bytes.
pub(crate) trait ByteDot: Dot {
    /// Whether the weights are `i8`, or else `u8`.
    const SIGNED: bool = true;
    /// Whether [`mixed`](Self::mixed) is quicker than widening the quants to floats.
    const HAS_MIXED: bool = true;

    /// What must be taken from each unsigned quant of `bits` bits, before `mixed` gets it: 0 or 128.
    #[inline(always)]
    fn mixed_center(_bits: u32) -> u8 {
        0
    }

    /// Each byte less the [`mixed_center`](Self::mixed_center).
    #[inline(always)]
    fn centered(bits: u32, quants: Self::V) -> Self::V {
        if Self::mixed_center(bits) == 0 { quants } else { quants.flip_bits(0x8080_8080) }
    }

    /// How many steps of `mixed` a sum can hold.
    #[inline(always)]
    fn mixed_steps(_bits: u32) -> usize {
        1 << 14
    }

    /// A lane of sums that holds these two: one for the first two products of each step, and one for the others.
    #[inline(always)]
    fn mixed_start(_bits: u32, [first, second]: [i32; 2]) -> i32 {
        first.wrapping_add(second)
    }

    /// Adds to each lane of `sums` four products of [centered](Self::centered) `quants` and `values` from -127 to 127.
    /// Every lane has the same values.
    #[inline(always)]
    fn mixed(_bits: u32, quants: Self::V, values: Self::V, sums: Self::V) -> Self::V {
        Self::step(quants, values, sums)
    }

    /// The sums that `mixed` has made, as an `i32` in each lane.
    #[inline(always)]
    fn mixed_total(_bits: u32, sums: Self::V) -> Self::V {
        sums
    }
}

/// Evaluates `$body` with `$D` naming the best [`ByteDot`] within `$isa`. Nothing else may name them, as this is what
/// proves that the processor has their instructions.
macro_rules! dispatch_bytes {
    ($isa:expr, $D:ident => $body:expr) => {
        match $isa.level() {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx512
                if $isa.units() > $crate::isa::Units::Base && is_x86_feature_detected!("avx512vnni") =>
            {
                type $D = $crate::int8::dot::Vnni512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx2
                if $isa.units() > $crate::isa::Units::Base && is_x86_feature_detected!("avxvnni") =>
            {
                type $D = $crate::int8::dot::Vnni256;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx512 | $crate::isa::Level::Avx2 => {
                type $D = $crate::int8::dot::Pairs;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Level::Neon
                if $isa.units() > $crate::isa::Units::Base && std::arch::is_aarch64_feature_detected!("dotprod") =>
            {
                type $D = $crate::int8::dot::Udot;
                $body
            }
            _ => {
                type $D = $crate::int8::dot::Singles;
                $body
            }
        }
    };
}
pub(crate) use dispatch_bytes;

#[cfg(target_arch = "x86_64")]
pub(crate) struct Vnni512;

#[cfg(target_arch = "x86_64")]
impl ByteDot for Vnni512 {}

#[cfg(target_arch = "x86_64")]
impl Dot for Vnni512 {
    type V = Avx512;
    enter_with!("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni");

    #[inline(always)]
    fn step(values: Avx512, weights: Avx512, sums: Avx512) -> Avx512 {
        Avx512::from_bits(proven!(_mm512_dpbusd_epi32(sums.bits(), values.bits(), weights.bits())))
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) struct Vnni256;

#[cfg(target_arch = "x86_64")]
impl ByteDot for Vnni256 {}

#[cfg(target_arch = "x86_64")]
impl Dot for Vnni256 {
    type V = Avx2;
    enter_with!("avx2,fma,f16c,avxvnni");

    #[inline(always)]
    fn step(values: Avx2, weights: Avx2, sums: Avx2) -> Avx2 {
        Avx2::from_bits(proven!(_mm256_dpbusd_avx_epi32(sums.bits(), values.bits(), weights.bits())))
    }
}

/// The byte multiply of AVX2, which adds pairs of products in 16 bits. That cannot saturate if the two weights sum to
/// at most 128 either way. Packing moves the others to the panel's [`Excess`](tiles::Excess).
#[cfg(target_arch = "x86_64")]
pub(crate) struct Maddubs;

#[cfg(target_arch = "x86_64")]
impl ByteDot for Maddubs {}

#[cfg(target_arch = "x86_64")]
impl Dot for Maddubs {
    type V = Avx2;

    #[inline(always)]
    fn step(values: Avx2, weights: Avx2, sums: Avx2) -> Avx2 {
        let pairs = Avx2::from_bits(proven!(_mm256_maddubs_epi16(values.bits(), weights.bits())));
        Pairs::step(pairs, Avx2::splat_int(0x0001_0001), sums).pinned()
    }

    #[inline(always)]
    unsafe fn sums<const R: usize, const C: usize>(job: &mut Job, row: usize) -> [[Avx2; C]; R] {
        // SAFETY: by the caller's promise.
        let mut sums = unsafe { tiles::sums::<Self, R, C>(job, row) };
        for (index, &step) in job.excess.steps.iter().enumerate() {
            let (step, weights) = (u32::from_ne_bytes(step) as usize, &job.excess.weights[index * job.b_stride..]);
            assert!(step < job.a.runs * job.a.run_len);
            // SAFETY: the run and the rows are the job's.
            let a = unsafe { job.a.of::<R>(step / job.a.run_len, row) };
            for (a, sums) in a.iter().zip(&mut sums) {
                // SAFETY: this is a value of the run.
                let values = Avx2::splat(unsafe { *a.add(step % job.a.run_len * job.a.step) });
                for (c, sum) in sums.iter_mut().enumerate() {
                    *sum = Self::step(values, Avx2::load_bytes(&weights[c * size_of::<Avx2>()..]), *sum);
                }
            }
        }
        sums
    }
}

/// Widens to 16 bits, for weights of which too many would saturate [`Maddubs`].
#[cfg(target_arch = "x86_64")]
pub(crate) struct Pairs;

#[cfg(target_arch = "x86_64")]
impl ByteDot for Pairs {
    #[inline(always)]
    fn mixed_center(bits: u32) -> u8 {
        if bits == 8 { 128 } else { 0 }
    }

    #[inline(always)]
    fn mixed_steps(bits: u32) -> usize {
        if bits == 8 { 1 << 14 } else { i16::MAX as usize / (2 * ((1 << bits) - 1) * 127) }
    }

    #[inline(always)]
    fn mixed_start(bits: u32, [first, second]: [i32; 2]) -> i32 {
        if bits == 8 { first.wrapping_add(second) } else { first & 0xffff | second << 16 }
    }

    #[inline(always)]
    fn mixed(bits: u32, quants: Avx2, values: Avx2, sums: Avx2) -> Avx2 {
        let (quants, values) = (quants.bits(), values.bits());
        if bits < 8 {
            let pairs = proven!(_mm256_maddubs_epi16(quants, values));
            return Avx2::from_bits(proven!(_mm256_add_epi16(sums.bits(), pairs))).pinned();
        }
        // With its sign moved to the value, a centered quant is at most 128, and a pair of products fits 16 bits.
        let pairs = proven!(_mm256_maddubs_epi16(_mm256_abs_epi8(quants), _mm256_sign_epi8(values, quants)));
        Self::step(Avx2::from_bits(pairs), Avx2::splat_int(0x0001_0001), sums).pinned()
    }

    #[inline(always)]
    fn mixed_total(bits: u32, sums: Avx2) -> Avx2 {
        if bits < 8 { Self::step(sums, Avx2::splat_int(0x0001_0001), Avx2::zero()) } else { sums }
    }
}

#[cfg(target_arch = "x86_64")]
impl Dot for Pairs {
    type V = Avx2;
    const WEIGHT_BYTES: usize = 2;

    #[inline(always)]
    unsafe fn weights(from: *const u8) -> Avx2 {
        // SAFETY: the caller promises two bytes for each of eight lanes.
        Avx2::from_bits(unsafe { _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())) })
    }

    #[inline(always)]
    fn step(values: Avx2, weights: Avx2, sums: Avx2) -> Avx2 {
        sums.int_add(Avx2::from_bits(proven!(_mm256_madd_epi16(values.bits(), weights.bits()))))
    }
}

#[cfg(target_arch = "aarch64")]
pub(crate) struct Udot;

#[cfg(target_arch = "aarch64")]
impl ByteDot for Udot {
    const SIGNED: bool = false;

    #[inline(always)]
    fn mixed_center(bits: u32) -> u8 {
        if bits == 8 { 128 } else { 0 }
    }

    #[inline(always)]
    fn mixed(_bits: u32, quants: Neon, values: Neon, sums: Neon) -> Neon {
        instruction!("dotprod": sdot, "{:v}.4s, {:v}.16b, {:v}.16b");
        Neon::from_bits(proven!(sdot(sums.bits(), quants.bits(), values.bits())))
    }
}

#[cfg(target_arch = "aarch64")]
impl Dot for Udot {
    type V = Neon;
    enter_with!("dotprod");

    #[inline(always)]
    fn step(values: Neon, weights: Neon, sums: Neon) -> Neon {
        instruction!("dotprod": udot, "{:v}.4s, {:v}.16b, {:v}.16b");
        Neon::from_bits(proven!(udot(sums.bits(), values.bits(), weights.bits())))
    }
}

/// Multiplies two rows by two columns in each instruction, eight bytes deep. A vector of its weights holds those two
/// columns.
#[cfg(target_arch = "aarch64")]
pub(crate) struct Usmmla;

#[cfg(target_arch = "aarch64")]
impl ByteDot for Usmmla {}

#[cfg(target_arch = "aarch64")]
impl Dot for Usmmla {
    type V = Neon;
    const STEPS: usize = 2;
    enter_with!("i8mm");

    #[inline(always)]
    fn step(values: Neon, weights: Neon, sums: Neon) -> Neon {
        instruction!("i8mm": usmmla, "{:v}.4s, {:v}.16b, {:v}.16b");
        Neon::from_bits(proven!(usmmla(sums.bits(), values.bits(), weights.bits())))
    }

    #[inline(always)]
    unsafe fn sums<const R: usize, const C: usize>(job: &mut Job, row: usize) -> [[Neon; C]; R] {
        let (mut squares, mut b) = ([[[Neon::zero(); 2]; C]; tiles::TILE_ROWS / 2], job.b);
        for run in 0..job.a.runs {
            // SAFETY: the run and the rows are the job's.
            let a = unsafe { job.a.of::<R>(run, row) };
            for at in (0..job.a.run_len).step_by(2) {
                for (pair, squares) in squares[..R.div_ceil(2)].iter_mut().enumerate() {
                    // An odd last row is paired with itself.
                    let (upper, lower) = (a[2 * pair], a[(2 * pair + 1).min(R - 1)]);
                    // SAFETY: a run has an even number of adjacent words.
                    let values =
                        unsafe { vcombine_u32(vld1_u32(upper.add(at).cast()), vld1_u32(lower.add(at).cast())) };
                    for (index, square) in squares.as_flattened_mut().iter_mut().enumerate() {
                        // SAFETY: the two steps have `2 * C` vectors of weights.
                        let weights = unsafe { Self::weights(b.add(index * size_of::<Neon>())) };
                        *square = Self::step(Neon::from_bits(values), weights, *square);
                    }
                }
                b = b.wrapping_add(2 * job.b_stride);
            }
        }
        let mut sums = [[Neon::zero(); C]; R];
        for (r, sums) in sums.iter_mut().enumerate() {
            for (sum, [left, right]) in sums.iter_mut().zip(squares[r / 2]) {
                *sum = Neon::from_bits(proven!(match r % 2 {
                    0 => vcombine_u32(vget_low_u32(left.bits()), vget_low_u32(right.bits())),
                    _ => vcombine_u32(vget_high_u32(left.bits()), vget_high_u32(right.bits())),
                }));
            }
        }
        sums
    }
}

pub(crate) struct Singles;

impl ByteDot for Singles {
    const HAS_MIXED: bool = false;

    #[inline(always)]
    fn mixed_start(_bits: u32, [first, second]: [i32; 2]) -> i32 {
        (first.wrapping_add(second) as f32).to_bits() as i32
    }

    /// The sums are floats, which plain instruction sets multiply in vectors. They are exact for this long.
    #[inline(always)]
    fn mixed_steps(_bits: u32) -> usize {
        32
    }

    #[inline(always)]
    fn mixed(_bits: u32, quants: Portable, values: Portable, mut sums: Portable) -> Portable {
        for (byte, value) in (0..).zip(values.first().to_bits().to_le_bytes()) {
            sums = quants.bit_field(8 * byte, 0xff).int_to_float().mul_add(Portable::splat((value as i8).into()), sums);
        }
        sums
    }

    #[inline(always)]
    fn mixed_total(_bits: u32, sums: Portable) -> Portable {
        (sums + Portable::splat(ROUNDER)).int_add(Portable::splat_int(-(ROUNDER.to_bits() as i32)))
    }
}

impl Dot for Singles {
    type V = Portable;
    const WEIGHT_BYTES: usize = 1;

    #[inline(always)]
    unsafe fn weights(from: *const u8) -> Portable {
        // SAFETY: the caller promises a byte for each of four lanes.
        let bytes = unsafe { from.cast::<[i8; 4]>().read() };
        Portable::from_fn(|i| f32::from_bits(bytes[i] as u32))
    }

    #[inline(always)]
    fn step(values: Portable, weights: Portable, sums: Portable) -> Portable {
        sums.int_add(values.int_mul(weights))
    }
}
