//! Sets of lanes.

use std::ops::Range;

use tegula_math::CHUNK;
use tegula_simd::Isa;
use tegula_simd::mask::{self, set_bits};

pub const MAX_LANES: usize = 1024;

/// A bit for each lane, and a word for each chunk.
pub type Words = [u64; MAX_LANES / CHUNK];

#[derive(Clone, Copy)]
pub struct Lanes {
    /// They mean nothing if `count` is 0.
    pub words: Words,
    /// The first lane, and the one after the last.
    pub start: usize,
    pub end: usize,
    pub count: usize,
}

impl Lanes {
    pub fn first(count: usize) -> Lanes {
        let mut words = [0; _];
        words[..count / CHUNK].fill(u64::MAX);
        words.get_mut(count / CHUNK).into_iter().for_each(|word| *word = (1 << (count % CHUNK)) - 1);
        Lanes { words, start: 0, end: count, count }
    }

    #[inline(always)]
    fn of(words: Words, count: usize) -> Lanes {
        let (first, last) = (words.iter().position(|&word| word != 0), words.iter().rposition(|&word| word != 0));
        let start = first.map_or(0, |chunk| chunk * CHUNK + words[chunk].trailing_zeros() as usize);
        let end = last.map_or(0, |chunk| (chunk + 1) * CHUNK - words[chunk].leading_zeros() as usize);
        Lanes { words, start, end, count }
    }

    /// The chunks that hold them, and any between. Steps compute all lanes of these, since no operator traps.
    #[inline(always)]
    pub fn chunks(&self) -> Range<usize> {
        self.start / CHUNK..self.end.wrapping_add(CHUNK - 1) / CHUNK
    }

    #[inline(always)]
    pub fn word(&self, chunk: usize) -> u64 {
        self.words[chunk]
    }

    pub fn has_gaps(&self) -> bool {
        self.count != self.end - self.start
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.chunks().flat_map(|chunk| set_bits(self.words[chunk]).map(move |lane| chunk * CHUNK + lane))
    }

    /// Packs a condition into `holds`, and gives it if these lanes agree on it.
    #[inline(always)]
    pub fn agree(&self, isa: Isa, conditions: &[[u8; CHUNK]], holds: &mut Words) -> Option<bool> {
        let (chunks, mut with, mut without) = (self.chunks(), 0, 0);
        mask::pack(isa, &conditions[chunks.clone()], &mut holds[chunks.clone()]);
        for (word, holds) in self.words[chunks.clone()].iter().zip(&holds[chunks]) {
            (with, without) = (with | word & holds, without | word & !holds);
        }
        (with == 0 || without == 0).then_some(with != 0)
    }

    /// Keeps those whose bits are set, and gives the others.
    pub fn keep(&mut self, isa: Isa, bits: &Words) -> Lanes {
        isa.vectorize(
            #[inline(always)]
            || {
                let (mut kept, mut others, mut count) = (self.words, self.words, 0);
                for chunk in 0..bits.len() {
                    (kept[chunk], others[chunk]) = (kept[chunk] & bits[chunk], others[chunk] & !bits[chunk]);
                    count += u64::from(kept[chunk].count_ones());
                }
                let others = Lanes::of(others, self.count - count as usize);
                *self = Lanes::of(kept, count as usize);
                others
            },
        )
    }

    /// Moves the lanes of `others`, none of which is among these, to here.
    #[inline]
    pub fn take_in(&mut self, others: &mut Lanes) {
        if others.count == 0 {
            return;
        }
        if self.count == 0 {
            *self = *others;
        } else {
            self.words.iter_mut().zip(others.words).for_each(|(word, other)| *word |= other);
            (self.start, self.end) = (self.start.min(others.start), self.end.max(others.end));
            self.count += others.count;
        }
        others.count = 0;
    }

    /// Drops the lanes from `end` on.
    #[inline]
    pub fn truncate(&mut self, end: usize) {
        if self.count != 0 && end < self.end {
            self.keep(Isa::best(), &Lanes::first(end).words);
        }
    }
}
