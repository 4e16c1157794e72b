//! Eight lanes, in 16 registers.

use std::arch::x86_64::*;

use super::Vector;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx2(pub(super) __m256);

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Avx2 {
    #[inline(always)]
    pub fn bits(self) -> __m256i {
        proven!(_mm256_castps_si256(self.0))
    }

    #[inline(always)]
    pub fn from_bits(bits: __m256i) -> Self {
        Self(proven!(_mm256_castsi256_ps(bits)))
    }
}

impl Vector for Avx2 {
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn enter<R>(f: impl FnOnce() -> R) -> R {
        proven!(crate::isa::with_avx2(f))
    }

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(proven!(_mm256_set1_ps(x)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(proven!(_mm256_fmadd_ps(self.0, factor.0, addend.0)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(proven!(_mm256_sqrt_ps(self.0)))
    }

    #[inline(always)]
    fn at_least(self, low: Self) -> Self {
        Self(proven!(_mm256_max_ps(low.0, self.0)))
    }

    #[inline(always)]
    fn at_most(self, high: Self) -> Self {
        Self(proven!(_mm256_min_ps(high.0, self.0)))
    }

    #[inline(always)]
    fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
        Self(proven!(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, limit.0))))
    }

    #[inline(always)]
    fn less_bits(self, other: Self) -> u32 {
        proven!(_mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0))) as u32
    }

    #[inline(always)]
    fn less_or_equal_bits(self, other: Self) -> u32 {
        proven!(_mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0))) as u32
    }

    #[inline(always)]
    fn int_less_bits(self, other: Self) -> u32 {
        proven!(_mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(other.bits(), self.bits())))) as u32
    }

    #[inline(always)]
    fn to_exponent(self) -> Self {
        Self::from_bits(proven!(_mm256_slli_epi32::<23>(self.bits())))
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        let (low, high) = proven!((_mm256_unpacklo_ps(self.0, other.0), _mm256_unpackhi_ps(self.0, other.0)));
        proven!((Self(_mm256_permute2f128_ps::<0x20>(low, high)), Self(_mm256_permute2f128_ps::<0x31>(low, high))))
    }

    #[inline(always)]
    fn max_or_nan(self, other: Self) -> Self {
        Self(proven!(_mm256_or_ps(_mm256_max_ps(self.0, other.0), _mm256_cmp_ps::<_CMP_UNORD_Q>(self.0, self.0))))
    }

    #[inline(always)]
    fn int_add(self, other: Self) -> Self {
        Self::from_bits(proven!(_mm256_add_epi32(self.bits(), other.bits())))
    }

    #[inline(always)]
    fn int_mul(self, other: Self) -> Self {
        Self::from_bits(proven!(_mm256_mullo_epi32(self.bits(), other.bits())))
    }

    #[inline(always)]
    fn int_to_float(self) -> Self {
        Self(proven!(_mm256_cvtepi32_ps(self.bits())))
    }

    #[inline(always)]
    fn bit_field(self, shift: u32, mask: u32) -> Self {
        let shifted = proven!(_mm256_srlv_epi32(self.bits(), _mm256_set1_epi32(shift as i32)));
        Self::from_bits(proven!(_mm256_and_si256(shifted, _mm256_set1_epi32(mask as i32))))
    }

    #[inline(always)]
    fn flip_bits(self, mask: u32) -> Self {
        Self::from_bits(proven!(_mm256_xor_si256(self.bits(), _mm256_set1_epi32(mask as i32))))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16]) -> Self {
        Self::from_bits(proven!(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytemuck::cast(table)), self.bits())))
    }

    #[inline(always)]
    unsafe fn read_halves<const IS_BF16: bool>(from: *const u8) -> Self {
        // SAFETY: by the caller's promise.
        let halves = unsafe { _mm_loadu_si128(from.cast()) };
        if IS_BF16 {
            Self::from_bits(proven!(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(halves))))
        } else {
            Self(proven!(_mm256_cvtph_ps(halves)))
        }
    }

    #[inline(always)]
    fn store_low_bytes(self, to: &mut [u8]) {
        let words = proven!(_mm256_shuffle_epi8(self.bits(), _mm256_set1_epi32(0x0c08_0400)));
        let both = proven!(_mm_unpacklo_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words)));
        to[..8].copy_from_slice(&proven!(_mm_cvtsi128_si64(both)).to_ne_bytes());
    }

    #[inline(always)]
    fn pinned(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx")]
        fn pin(mut x: __m256) -> __m256 {
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) x, options(nomem, nostack, preserves_flags)) };
            x
        }
        Self(proven!(pin(self.0)))
    }

    #[inline(always)]
    fn first(self) -> f32 {
        proven!(_mm256_cvtss_f32(self.0))
    }
}
