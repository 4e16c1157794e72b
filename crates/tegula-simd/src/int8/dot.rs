//! Multiplying bytes on each instruction set. None of these saturates.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use crate::gemm::tiles::Dot;
use crate::vector::Vector;
use crate::vector::portable::Portable;
#[cfg(target_arch = "x86_64")]
use crate::vector::{avx2::Avx2, avx512::Avx512, proven};
#[cfg(target_arch = "aarch64")]
use crate::vector::{neon::Neon, proven};

/// A step takes `WEIGHT_BYTES` weights for each column, and as many unsigned values, widened to fill four bytes.
pub(crate) trait ByteDot: Dot {
    /// Whether the weights are `i8`, or else `u8`.
    const SIGNED: bool = true;
    /// Whether [`mixed`](Self::mixed) is worth using.
    const HAS_MIXED: bool = true;

    /// What `mixed` takes from each quant first.
    #[inline(always)]
    fn mixed_center<const BITS: u32>() -> u8 {
        0
    }

    /// How many steps of `mixed` a sum can hold.
    #[inline(always)]
    fn mixed_steps<const BITS: u32>() -> usize {
        1 << 14
    }

    /// Adds to each lane of `sums` four products of unsigned `quants` and `values` from -127 to 127.
    #[inline(always)]
    fn mixed<const BITS: u32>(quants: Self::V, values: Self::V, sums: Self::V) -> Self::V {
        Self::step(quants, values, sums)
    }

    /// The sums that `mixed` has made, as an `i32` in each lane.
    #[inline(always)]
    fn mixed_total<const BITS: u32>(sums: Self::V) -> Self::V {
        sums
    }
}

/// Evaluates `$body` with `$D` naming the best [`ByteDot`] within `$isa`. Nothing else may name them, as this is what
/// proves that the processor has their instructions.
macro_rules! dispatch_bytes {
    ($isa:expr, $D:ident => $body:expr) => {
        match $isa.level() {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx512 if is_x86_feature_detected!("avx512vnni") => {
                type $D = $crate::int8::dot::Vnni512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx2 if is_x86_feature_detected!("avxvnni") => {
                type $D = $crate::int8::dot::Vnni256;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx512 | $crate::isa::Level::Avx2 => {
                type $D = $crate::int8::dot::Pairs;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Level::Neon if std::arch::is_aarch64_feature_detected!("dotprod") => {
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

/// Defines [`Dot::enter`].
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! enter_with {
    ($features:literal) => {
        #[inline(always)]
        fn enter<R>(f: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn with<R>(f: impl FnOnce() -> R) -> R {
                f()
            }
            proven!(with(f))
        }
    };
}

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

/// Widens to 16 bits, since the byte multiply of AVX2 saturates.
#[cfg(target_arch = "x86_64")]
pub(crate) struct Pairs;

#[cfg(target_arch = "x86_64")]
impl ByteDot for Pairs {
    #[inline(always)]
    fn mixed_center<const BITS: u32>() -> u8 {
        if BITS == 8 { 128 } else { 0 }
    }

    #[inline(always)]
    fn mixed_steps<const BITS: u32>() -> usize {
        if BITS == 8 { 1 << 14 } else { i16::MAX as usize / (2 * 15 * 127) }
    }

    #[inline(always)]
    fn mixed<const BITS: u32>(quants: Avx2, values: Avx2, sums: Avx2) -> Avx2 {
        let (quants, values) = (quants.bits(), values.bits());
        if BITS == 4 {
            let pairs = proven!(_mm256_maddubs_epi16(quants, values));
            return Avx2::from_bits(proven!(_mm256_add_epi16(sums.bits(), pairs))).pinned();
        }
        // With its sign moved to the value, a centred quant is at most 128, and a pair of products fits 16 bits.
        let quants = proven!(_mm256_xor_si256(quants, _mm256_set1_epi8(i8::MIN)));
        let pairs = proven!(_mm256_maddubs_epi16(_mm256_abs_epi8(quants), _mm256_sign_epi8(values, quants)));
        Self::step(Avx2::from_bits(pairs), Avx2::splat_int(0x0001_0001), sums).pinned()
    }

    #[inline(always)]
    fn mixed_total<const BITS: u32>(sums: Avx2) -> Avx2 {
        if BITS == 4 { Self::step(sums, Avx2::splat_int(0x0001_0001), Avx2::zero()) } else { sums }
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
    fn mixed_center<const BITS: u32>() -> u8 {
        128
    }

    #[inline(always)]
    fn mixed<const BITS: u32>(quants: Neon, values: Neon, sums: Neon) -> Neon {
        Neon::from_bits(proven!(sdot(sums.bits(), veorq_u32(quants.bits(), vdupq_n_u32(0x8080_8080)), values.bits())))
    }
}

#[cfg(target_arch = "aarch64")]
impl Dot for Udot {
    type V = Neon;
    enter_with!("dotprod");

    #[inline(always)]
    fn step(values: Neon, weights: Neon, sums: Neon) -> Neon {
        Neon::from_bits(proven!(udot(sums.bits(), values.bits(), weights.bits())))
    }
}

/// The intrinsics for these are not yet stable.
#[cfg(target_arch = "aarch64")]
macro_rules! dot_instructions {
    ($($name:ident),*) => {$(
        #[inline]
        #[target_feature(enable = "dotprod")]
        fn $name(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
            // SAFETY: it touches only these registers.
            unsafe {
                std::arch::asm!(
                    concat!(stringify!($name), " {:v}.4s, {:v}.16b, {:v}.16b"),
                    inout(vreg) sums, in(vreg) a, in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    )*};
}

#[cfg(target_arch = "aarch64")]
dot_instructions!(udot, sdot);

pub(crate) struct Singles;

impl ByteDot for Singles {
    const HAS_MIXED: bool = false;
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
