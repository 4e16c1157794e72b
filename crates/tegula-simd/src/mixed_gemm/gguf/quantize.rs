//! Rounds floats to [`Gguf::Levels`], with a search for each block's scale. A lane holds a block.

use half::f16;

use super::form::{Gguf, SPAN};
use crate::math::ROUNDER;
use crate::matrix::copy;
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::window::Window;
use crate::{Isa, Matrix};

const LEVELS: [i8; 16] = Gguf::Levels.levels().expect("it has levels");
/// Where the search tries to put a block's weight of greatest magnitude, among the levels.
const TRIALS: [f32; 8] = [-35.0, -33.5, -32.0, -30.0, -28.0, 25.0, 27.0, 29.0];

/// Writes blocks of [`Gguf::Levels`] as a file would have them. `values` are whole blocks.
///
/// Returns false if a value is not finite, or is too large for a scale of 16 bits. The blocks are then of no use.
#[must_use]
pub fn quantize_to_levels(isa: Isa, values: &[f32], out: &mut [u8]) -> bool {
    let (lanes, bytes) = (isa.lanes(), Gguf::Levels.block_bytes());
    assert!(values.len().is_multiple_of(SPAN) && out.len() == values.len() / SPAN * bytes, "the lengths are wrong");
    let (mut blocks, mut fits) = ([[0.0; MAX_LANES]; SPAN], true);
    for (values, out) in values.chunks(lanes * SPAN).zip(out.chunks_mut(lanes * bytes)) {
        let across = Matrix::row_major(values, values.len() / SPAN, SPAN).transposed();
        copy(isa, across, Window::new(blocks.as_flattened_mut(), SPAN, lanes, MAX_LANES));
        let blocks = &blocks;
        fits &= vectorized!(isa, V => quantize::<V>(blocks, out));
    }
    fits
}

#[inline(always)]
fn quantize<V: Vector>(blocks: &[[f32; MAX_LANES]; SPAN], out: &mut [u8]) -> bool {
    let mut extreme = V::zero();
    for weights in blocks {
        extreme = V::load(weights).abs().if_below(extreme.abs(), extreme, V::load(weights));
    }
    // The scale of anything less is 0 in 16 bits.
    let extreme = extreme.abs().if_below(V::splat(1e-20), V::splat(1e-20), extreme);
    let (mut best_gain, mut best_factor, mut best_scale) = (V::splat(-1.0), V::zero(), V::splat(f32::NAN));
    for trial in TRIALS {
        let (factor, mut products, mut squares) = (V::splat(trial) / extreme, V::zero(), V::splat(f32::MIN_POSITIVE));
        for weights in blocks {
            let (weights, level) = (V::load(weights), level(nearest(V::load(weights) * factor)));
            (products, squares) = (weights.mul_add(level, products), level.mul_add(level, squares));
        }
        // This scale leaves the least squared error with these levels. It takes `gain` from that of a scale of 0.
        let scale = products / squares;
        let gain = scale * products;
        best_factor = best_gain.if_below(gain, factor, best_factor);
        best_scale = best_gain.if_below(gain, scale, best_scale);
        best_gain = best_gain.if_below(gain, gain, best_gain);
    }

    // The first half of a block has the low halves of its bytes.
    let (mut words, mut scales) = ([[0.0; MAX_LANES]; SPAN / 8], [0.0; MAX_LANES]);
    for (at, out) in words.iter_mut().enumerate() {
        let mut word = V::zero();
        for nibble in 0..8 {
            let quants = nearest(V::load(&blocks[4 * at + nibble / 2 + nibble % 2 * SPAN / 2]) * best_factor);
            word = word.int_add(quants.int_mul(V::splat_int(1 << (4 * nibble))));
        }
        word.store(out);
    }
    best_scale.store(&mut scales);
    let mut fits = true;
    for (lane, block) in out.chunks_exact_mut(Gguf::Levels.block_bytes()).enumerate() {
        let (scale, (header, quants)) = (f16::from_f32(scales[lane]), block.split_at_mut(2));
        fits &= scale.is_finite();
        header.copy_from_slice(&scale.to_le_bytes());
        for (bytes, words) in quants.as_chunks_mut().0.iter_mut().zip(&words) {
            *bytes = words[lane].to_bits().to_le_bytes();
        }
    }
    fits
}

/// The index of the nearest level, or of one that is all but as near: the levels lie close to a curve, and this is its
/// inverse.
#[inline(always)]
fn nearest<V: Vector>(x: V) -> V {
    let steps = x * x.abs().mul_add(V::splat(-0.0032), V::splat(0.347));
    (steps.at_least(V::splat(-8.0)).at_most(V::splat(7.0)) + V::splat(ROUNDER + 8.0)).bit_field(0, 15)
}

#[inline(always)]
fn level<V: Vector>(index: V) -> V {
    // The other bytes of a lane find the first entry, which is 0.
    let mut raised = [0; 16];
    for (raised, level) in raised.iter_mut().zip(LEVELS) {
        *raised = (level - LEVELS[0]) as u8;
    }
    index.look_up(raised).int_add(V::splat_int(LEVELS[0].into())).int_to_float()
}
