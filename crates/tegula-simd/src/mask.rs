//! Masks with a bit for each lane. The compiler does not vectorise their packing by itself.
#![allow(unsafe_code)]

use crate::Isa;
#[cfg(target_arch = "x86_64")]
use crate::isa::{Level, with_avx2, with_avx512};

/// Gives each word a bit for each of 64 bytes, from the lowest up, that is set unless the byte is 0.
#[inline]
pub fn pack(isa: Isa, bytes: &[[u8; 64]], words: &mut [u64]) {
    #[cfg(target_arch = "x86_64")]
    use std::arch::x86_64::*;
    let pairs = words.iter_mut().zip(bytes);
    match isa.level() {
        // SAFETY: the level proves the features, and the load takes one array of 64 bytes.
        #[cfg(target_arch = "x86_64")]
        Level::Avx512 => unsafe {
            with_avx512(
                #[inline(always)]
                || {
                    for (word, bytes) in pairs {
                        *word = _mm512_test_epi8_mask(_mm512_loadu_si512(bytes.as_ptr().cast()), _mm512_set1_epi8(-1));
                    }
                },
            )
        },
        // SAFETY: the level proves the features.
        #[cfg(target_arch = "x86_64")]
        Level::Avx2 => unsafe {
            with_avx2(
                #[inline(always)]
                || {
                    for (word, &bytes) in pairs {
                        let [low, high]: [__m256i; 2] = bytemuck::cast(bytes);
                        let low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(low, _mm256_setzero_si256()));
                        let high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(high, _mm256_setzero_si256()));
                        *word = !bytemuck::cast::<_, u64>([low, high]);
                    }
                },
            )
        },
        // The product gathers the lowest bit of each of eight bytes in its top byte.
        _ => pairs.for_each(|(word, bytes)| {
            let parts: [u64; 8] = bytemuck::cast(bytes.map(|byte| u8::from(byte != 0)));
            *word = u64::from_le_bytes(parts.map(|part| (part.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8));
        }),
    }
}

/// The positions of a word's set bits, from the lowest up.
#[inline(always)]
pub fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (word != 0).then(|| word.trailing_zeros() as usize % 64);
        word &= word.wrapping_sub(1);
        position
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_that_is_not_zero_sets_its_bit() {
        let mut rng = fastrand::Rng::with_seed(1);
        let bytes = [(); 3].map(|()| [(); 64].map(|()| if rng.bool() { rng.u8(..) } else { 0 }));
        let expected: [u64; 3] = bytes.map(|bytes| (0..64).map(|bit| u64::from(bytes[bit] != 0) << bit).sum());
        for isa in Isa::available() {
            let mut words = [0; 3];
            pack(isa, &bytes, &mut words);
            assert_eq!(words, expected, "{isa:?}");
        }
    }
}
