//! Reads blocks as GGUF files lay them out.

use super::form::{Gguf, MAX_FACTORS, MAX_LEN};

/// The numbers in one block of one column. The integers are unsigned, and have a byte each, four to a word.
pub(super) struct Block {
    /// The bits of the `f16`s that multiply the scales and any offsets.
    pub halves: [u16; 2],
    pub factors: [u32; MAX_FACTORS / 4],
    pub quants: [u32; MAX_LEN / 4],
}

/// One in each byte.
const ONES: u32 = 0x0101_0101;
/// Flipping these bits adds 128 to signed bytes.
const SIGNS: u32 = 0x80 * ONES;

impl Block {
    pub const ZERO: Block = Block { halves: [0; _], factors: [0; _], quants: [0; _] };

    #[inline(always)]
    pub fn read(&mut self, format: Gguf, bytes: &[u8]) {
        let (form, file) = (format.form(), File(&bytes[..format.block_bytes()]));
        let start = match format {
            Gguf::Q2_K => 80,
            Gguf::Q3_K => 108,
            Gguf::Q6_K => 208,
            _ => 0,
        };
        self.halves[0] = file.half(start);
        if form.has_offsets {
            // The K formats subtract their offsets.
            self.halves[1] = file.half(start + 2) ^ if form.len == MAX_LEN { 0x8000 } else { 0 };
        }
        for (index, quad) in self.factors[..form.factor_count() / 4].iter_mut().enumerate() {
            *quad = file.factors(format, index);
        }
        for (span, quads) in self.quants[..form.len / 4].as_chunks_mut::<8>().0.iter_mut().enumerate() {
            for (index, quad) in quads.iter_mut().enumerate() {
                *quad = file.quants(format, 8 * span + index);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct File<'a>(&'a [u8]);

impl File<'_> {
    #[inline(always)]
    fn quants(self, format: Gguf, quad: usize) -> u32 {
        match format {
            Gguf::Q4_0 | Gguf::IQ4_NL | Gguf::Levels => self.field(2, 4, 16, quad),
            Gguf::Q4_1 => self.field(4, 4, 16, quad),
            Gguf::Q5_0 => self.field(6, 4, 16, quad) | self.single_bits(2, quad) << 4,
            Gguf::Q5_1 => self.field(8, 4, 16, quad) | self.single_bits(4, quad) << 4,
            Gguf::Q8_0 => self.word(2 + 4 * quad) ^ SIGNS,
            Gguf::Q2_K => self.field(16, 2, 32, quad),
            Gguf::Q3_K => self.field(32, 2, 32, quad) | self.field(0, 1, 32, quad) << 2,
            Gguf::Q4_K => self.field(16, 4, 32, quad),
            Gguf::Q5_K => self.field(48, 4, 32, quad) | self.field(16, 1, 32, quad) << 4,
            Gguf::Q6_K => self.field(0, 4, 64, quad) | self.field(128, 2, 32, quad) << 4,
        }
    }

    #[inline(always)]
    fn factors(self, format: Gguf, quad: usize) -> u32 {
        match format {
            Gguf::Q2_K => self.field(0, 4, 16, quad),
            Gguf::Q3_K => self.field(96, 4, 8, quad) | self.field(104, 2, 4, quad) << 4,
            Gguf::Q6_K => self.word(192 + 4 * quad) ^ SIGNS,
            // The first four scales, like the first four offsets, have a byte each. Its top bits belong to the next four.
            _ => match (self.word(4 + quad / 2 * 4), quad % 2) {
                (word, 0) => word & (63 * ONES),
                (word, _) => self.field(12, 4, 4, quad / 2) | (word >> 2) & (48 * ONES),
            },
        }
    }

    /// A quad of fields of `bits` bits. Within each `run` of bytes, the lowest field of every byte comes first, then the
    /// next.
    #[inline(always)]
    fn field(self, start: usize, bits: usize, run: usize, quad: usize) -> u32 {
        let (before, within) = (4 * quad / (run * 8 / bits), 4 * quad % (run * 8 / bits));
        (self.word(start + before * run + within % run) >> (within / run * bits)) & (((1 << bits) - 1) * ONES)
    }

    /// A quad of the 32 bits in a word. The product puts a copy of each bit at the bottom of its own byte.
    #[inline(always)]
    fn single_bits(self, start: usize, quad: usize) -> u32 {
        (((self.word(start) >> (4 * quad)) & 15) * 0x0020_4081) & ONES
    }

    #[inline(always)]
    fn word(self, start: usize) -> u32 {
        u32::from_le_bytes(bytemuck::pod_read_unaligned(&self.0[start..start + 4]))
    }

    #[inline(always)]
    fn half(self, start: usize) -> u16 {
        u16::from_le_bytes([self.0[start], self.0[start + 1]])
    }
}
