//! Sixteen lanes, in 32 registers.

use std::arch::x86_64::*;

use super::Vector;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Avx512(pub(super) __m512);

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

/// Selects the first `len` lanes.
#[inline(always)]
fn mask(len: usize) -> __mmask16 {
    ((1u32 << len.min(16)) - 1) as __mmask16
}

impl Avx512 {
    #[inline(always)]
    pub fn bits(self) -> __m512i {
        proven!(_mm512_castps_si512(self.0))
    }

    #[inline(always)]
    pub fn from_bits(bits: __m512i) -> Self {
        Self(proven!(_mm512_castsi512_ps(bits)))
    }
}

impl Vector for Avx512 {
    const LANES: usize = 16;
    const TILE_VECTORS: usize = 4;
    const HAS_MASKS: bool = true;

    #[inline(always)]
    fn enter<R>(f: impl FnOnce() -> R) -> R {
        proven!(crate::isa::with_avx512(f))
    }

    #[inline(always)]
    fn splat(x: f32) -> Self {
        Self(proven!(_mm512_set1_ps(x)))
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(proven!(_mm512_fmadd_ps(self.0, factor.0, addend.0)))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(proven!(_mm512_sqrt_ps(self.0)))
    }

    #[inline(always)]
    fn at_least(self, low: Self) -> Self {
        Self(proven!(_mm512_max_ps(low.0, self.0)))
    }

    #[inline(always)]
    fn at_most(self, high: Self) -> Self {
        Self(proven!(_mm512_min_ps(high.0, self.0)))
    }

    #[inline(always)]
    fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
        Self(proven!(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, limit.0), otherwise.0, then.0)))
    }

    #[inline(always)]
    fn less_bits(self, other: Self) -> u32 {
        proven!(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0)).into()
    }

    #[inline(always)]
    fn less_or_equal_bits(self, other: Self) -> u32 {
        proven!(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0)).into()
    }

    #[inline(always)]
    fn int_less_bits(self, other: Self) -> u32 {
        proven!(_mm512_cmplt_epi32_mask(self.bits(), other.bits())).into()
    }

    #[inline(always)]
    fn to_exponent(self) -> Self {
        Self::from_bits(proven!(_mm512_slli_epi32::<23>(self.bits())))
    }

    #[inline(always)]
    fn interleave(self, other: Self) -> (Self, Self) {
        let low = proven!(_mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
        let high = proven!(_mm512_add_epi32(low, _mm512_set1_epi32(8)));
        proven!((
            Self(_mm512_permutex2var_ps(self.0, low, other.0)),
            Self(_mm512_permutex2var_ps(self.0, high, other.0))
        ))
    }

    #[inline(always)]
    fn max_or_nan(self, other: Self) -> Self {
        Self(proven!(_mm512_mask_max_ps(self.0, _mm512_cmp_ps_mask::<_CMP_ORD_Q>(self.0, self.0), self.0, other.0)))
    }

    #[inline(always)]
    fn int_add(self, other: Self) -> Self {
        Self::from_bits(proven!(_mm512_add_epi32(self.bits(), other.bits())))
    }

    #[inline(always)]
    fn int_mul(self, other: Self) -> Self {
        Self::from_bits(proven!(_mm512_mullo_epi32(self.bits(), other.bits())))
    }

    #[inline(always)]
    fn int_to_float(self) -> Self {
        Self(proven!(_mm512_cvtepi32_ps(self.bits())))
    }

    #[inline(always)]
    fn bit_field(self, shift: u32, mask: u32) -> Self {
        let shifted = proven!(_mm512_srlv_epi32(self.bits(), _mm512_set1_epi32(shift as i32)));
        Self::from_bits(proven!(_mm512_and_si512(shifted, _mm512_set1_epi32(mask as i32))))
    }

    #[inline(always)]
    fn flip_bits(self, mask: u32) -> Self {
        Self::from_bits(proven!(_mm512_xor_si512(self.bits(), _mm512_set1_epi32(mask as i32))))
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16]) -> Self {
        Self::from_bits(proven!(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytemuck::cast(table)), self.bits())))
    }

    #[inline(always)]
    unsafe fn read_halves<const IS_BF16: bool>(from: *const u8) -> Self {
        // SAFETY: by the caller's promise.
        let halves = unsafe { _mm256_loadu_si256(from.cast()) };
        if IS_BF16 {
            Self::from_bits(proven!(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(halves))))
        } else {
            Self(proven!(_mm512_cvtph_ps(halves)))
        }
    }

    #[inline(always)]
    fn pinned(self) -> Self {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn pin(mut x: __m512) -> __m512 {
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {} */", inout(zmm_reg) x, options(nomem, nostack, preserves_flags)) };
            x
        }
        Self(proven!(pin(self.0)))
    }

    #[inline(always)]
    fn first(self) -> f32 {
        proven!(_mm512_cvtss_f32(self.0))
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        proven!(_mm512_reduce_add_ps(self.0))
    }

    #[inline(always)]
    fn load_or(from: &[f32], fill: f32) -> Self {
        if from.len() >= Self::LANES {
            return Self::load(from);
        }
        // SAFETY: lanes outside the mask, and so outside the slice, are not read.
        Self(unsafe { _mm512_mask_loadu_ps(Self::splat(fill).0, mask(from.len()), from.as_ptr()) })
    }

    #[inline(always)]
    fn store_some(self, to: &mut [f32]) {
        if to.len() >= Self::LANES { self.store(to) } else { self.store_masked(to) }
    }

    #[inline(always)]
    fn load_masked(from: &[f32]) -> Self {
        // SAFETY: as in `load_or`.
        Self(unsafe { _mm512_maskz_loadu_ps(mask(from.len()), from.as_ptr()) })
    }

    #[inline(always)]
    fn store_masked(self, to: &mut [f32]) {
        // SAFETY: lanes outside the mask, and so outside the slice, are not written.
        unsafe { _mm512_mask_storeu_ps(to.as_mut_ptr(), mask(to.len()), self.0) }
    }

    #[inline(always)]
    fn widen_bytes(from: &[u8]) -> Self {
        Self::from_bits(proven!(_mm512_cvtepu8_epi32(bytemuck::pod_read_unaligned(&from[..Self::LANES]))))
    }

    #[inline(always)]
    fn store_low_bytes(self, to: &mut [u8]) {
        to[..Self::LANES].copy_from_slice(bytemuck::bytes_of(&proven!(_mm512_cvtepi32_epi8(self.bits()))));
    }
}
