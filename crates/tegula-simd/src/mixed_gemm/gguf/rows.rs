//! Rounds a row to bytes. It becomes a record for each group of weights: a header, and then the values.

use super::form::{Form, SPAN, form};
use crate::int8::dot::ByteDot;
use crate::math::ROUNDER;
use crate::mixed_gemm::rounded::factor_for;
use crate::vector::{Vector, compiled_for};

/// The words of a record's header: what the integer sums start from, the scale of the values, and their scaled sum.
pub(super) const START: usize = 0;
pub(super) const SCALE: usize = 1;
pub(super) const SUM: usize = 2;
pub(super) const HEADER: usize = 3;

impl Form {
    /// What is taken from each quant, within the integer sums. With AVX2 those have 16 bits, and wrap. Each gets half a
    /// group's products, and these fit only if quants of over 4 bits count from their middle.
    #[inline(always)]
    pub const fn center(self) -> i32 {
        if self.has_offsets && self.bits() <= 4 { 0 } else { 1 << (self.bits() - 1) }
    }

    /// The words in a record.
    #[inline(always)]
    pub const fn record(self) -> usize {
        HEADER + self.group / 4
    }
}

/// The sums will start from `-center` times the values, so that the quants themselves can stay unsigned.
pub(super) fn round<D: ByteDot, const F: usize>(center: i32, values: &[f32], out: &mut [f32]) {
    compiled_for!(D, {
        let (form, lanes) = (const { form::<F>() }, D::V::LANES);
        // In passes, since a processor can overlap few groups if each is one long chain.
        for (values, record) in values.chunks_exact(form.group).zip(out.chunks_exact_mut(form.record())) {
            let mut magnitudes = [0.0; SPAN];
            for at in 0..form.group / lanes {
                D::V::load(&values[at * lanes..]).abs().pinned().store(&mut magnitudes[at * lanes..]);
            }
            // As integers, magnitudes keep their order, and NaN is the greatest.
            let mut peak = 0;
            for magnitude in &magnitudes[..form.group] {
                peak = magnitude.to_bits().max(peak);
            }
            record[SCALE] = f32::from_bits(peak);
        }
        for (values, record) in values.chunks_exact(form.group).zip(out.chunks_exact_mut(form.record())) {
            let factor = D::V::splat(factor_for(record[SCALE]));
            for at in 0..form.group / lanes {
                let rounded = D::V::load(&values[at * lanes..]).mul_add(factor, D::V::splat(ROUNDER));
                rounded.store_low_bytes(&mut bytemuck::cast_slice_mut(&mut record[HEADER..])[at * lanes..]);
            }
        }
        let left = center - i32::from(D::mixed_center(form.bits()));
        for record in out.chunks_exact_mut(form.record()) {
            let (header, words) = record.split_at_mut(HEADER);
            let [first, second] = sum_pairs(words);
            let start = D::mixed_start(form.bits(), [-left * first, -left * second]);
            (header[START], header[SCALE]) = (f32::from_bits(start as u32), header[SCALE] * (1.0 / 127.0));
            header[SUM] = (first + second) as f32 * header[SCALE];
        }
    });
}

/// The sum of the two low signed bytes of all the words, and that of the two high ones.
#[inline(always)]
fn sum_pairs(words: &[f32]) -> [i32; 2] {
    const EVEN: u64 = 0x00ff_00ff_00ff_00ff;
    let mut sums = 0;
    for [low, high] in words.as_chunks().0 {
        // With 128 added, no byte borrows from its neighbour.
        let bytes = (u64::from(high.to_bits()) << 32 | u64::from(low.to_bits())) ^ 0x8080_8080_8080_8080;
        sums += (bytes & EVEN) + (bytes >> 8 & EVEN);
    }
    let (sums, added) = (sums + (sums >> 32), 2 * 128 * words.len() as i32);
    [i32::from(sums as u16) - added, i32::from((sums >> 16) as u16) - added]
}
