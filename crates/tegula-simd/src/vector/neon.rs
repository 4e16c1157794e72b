//! Four lanes, in 32 registers.

use std::arch::aarch64::*;

use super::Vector;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Neon(pub(super) float32x4_t);

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Neon {
    #[inline(always)]
    pub fn bits(self) -> uint32x4_t {
        proven!(vreinterpretq_u32_f32(self.0))
    }

    #[inline(always)]
    pub fn from_bits(bits: uint32x4_t) -> Self {
        Self(proven!(vreinterpretq_f32_u32(bits)))
    }
}

/// A bit for each lane of a comparison's result.
#[inline(always)]
fn lane_bits(truths: uint32x4_t) -> u32 {
    proven!(vaddvq_u32(vandq_u32(truths, vcombine_u32(vcreate_u32(2 << 32 | 1), vcreate_u32(8 << 32 | 4)))))
}

impl Vector for Neon {
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 4;

    #[inline(always)]
    fn enter<R>(f: impl FnOnce() -> R) -> R {
        crate::isa::with_baseline(f)
    }

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(proven!(vdupq_n_f32(x)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(proven!(vfmaq_f32(addend.0, self.0, factor.0)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(proven!(vsqrtq_f32(self.0)))
    }

    #[inline(always)]
    fn at_least(self, low: Self) -> Self {
        self.if_below(low, low, self)
    }

    #[inline(always)]
    fn at_most(self, high: Self) -> Self {
        high.if_below(self, high, self)
    }

    #[inline(always)]
    fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
        Self(proven!(vbslq_f32(vcltq_f32(self.0, limit.0), then.0, otherwise.0)))
    }

    #[inline(always)]
    fn less_bits(self, other: Self) -> u32 {
        lane_bits(proven!(vcltq_f32(self.0, other.0)))
    }

    #[inline(always)]
    fn less_or_equal_bits(self, other: Self) -> u32 {
        lane_bits(proven!(vcleq_f32(self.0, other.0)))
    }

    #[inline(always)]
    fn int_less_bits(self, other: Self) -> u32 {
        lane_bits(proven!(vcltq_s32(vreinterpretq_s32_f32(self.0), vreinterpretq_s32_f32(other.0))))
    }

    #[inline(always)]
    fn to_exponent(self) -> Self {
        Self::from_bits(proven!(vshlq_n_u32::<23>(self.bits())))
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        proven!((Self(vzip1q_f32(self.0, other.0)), Self(vzip2q_f32(self.0, other.0))))
    }

    #[inline(always)]
    fn max_or_nan(self, other: Self) -> Self {
        Self(proven!(vmaxq_f32(self.0, other.0)))
    }

    #[inline(always)]
    fn int_add(self, other: Self) -> Self {
        Self::from_bits(proven!(vaddq_u32(self.bits(), other.bits())))
    }

    #[inline(always)]
    fn int_mul(self, other: Self) -> Self {
        Self::from_bits(proven!(vmulq_u32(self.bits(), other.bits())))
    }

    #[inline(always)]
    fn int_to_float(self) -> Self {
        Self(proven!(vcvtq_f32_s32(vreinterpretq_s32_f32(self.0))))
    }

    #[inline(always)]
    fn bit_field(self, shift: u32, mask: u32) -> Self {
        Self::from_bits(proven!(vandq_u32(vshlq_u32(self.bits(), vdupq_n_s32(-(shift as i32))), vdupq_n_u32(mask))))
    }

    #[inline(always)]
    fn flip_bits(self, mask: u32) -> Self {
        Self::from_bits(proven!(veorq_u32(self.bits(), vdupq_n_u32(mask))))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16]) -> Self {
        // SAFETY: the table has the 16 bytes that are loaded.
        let table = unsafe { vld1q_u8(table.as_ptr()) };
        Self(proven!(vreinterpretq_f32_u8(vqtbl1q_u8(table, vreinterpretq_u8_f32(self.0)))))
    }

    #[inline(always)]
    unsafe fn read_halves<const IS_BF16: bool>(from: *const u8) -> Self {
        // SAFETY: by the caller's promise.
        let halves = unsafe { from.cast::<uint16x4_t>().read_unaligned() };
        if IS_BF16 {
            Self::from_bits(proven!(vshll_n_u16::<16>(halves)))
        } else {
            Self(proven!(vcvt_f32_f16(std::mem::transmute::<uint16x4_t, float16x4_t>(halves))))
        }
    }

    #[inline(always)]
    fn first(self) -> f32 {
        proven!(vgetq_lane_f32::<0>(self.0))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        proven!(vaddvq_f32(self.0))
    }
}

/// Defines a function for an instruction that adds to its first operand, and whose intrinsic is not yet stable.
macro_rules! instruction {
    ($feature:literal: $name:ident, $operands:literal) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
            // SAFETY: it touches only these registers.
            unsafe {
                std::arch::asm!(
                    concat!(stringify!($name), " ", $operands),
                    inout(vreg) sums, in(vreg) a, in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}
pub(crate) use instruction;
