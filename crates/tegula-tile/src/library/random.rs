//! Random tiles. An element depends on the state and its own position alone, and no call advances a state.

use super::prelude::*;

/// The PCG hash of Jarzynski and Olano, "Hash Functions for GPU Rendering" (2020).
#[library]
fn hash(state: u32) -> u32 {
    let stepped = state * 747_796_405 + 2_891_336_453;
    let mixed = (stepped ^ (stepped >> (4 + (stepped >> 28)))) * 277_803_737;
    mixed ^ (mixed >> 22)
}

/// The state for one of a seed's streams. Give each block, and each draw within a block, a `stream` of its own.
#[library]
pub fn seed(seed: u32, stream: i32) -> u32 {
    hash(seed + hash(stream as u32))
}

/// Random words. Equal states give equal tiles, on every device.
#[library]
pub fn random_bits<S: TileShape>(shape: S, state: u32) -> Tile<u32, S> {
    tile::generate(shape, |position| hash(hash(state + position as u32)))
}

/// Uniform in [0, 1).
#[library]
pub fn random<S: TileShape>(shape: S, state: u32) -> Tile<f32, S> {
    (tile::random_bits(shape, state) >> 8).cast::<f32>() / 16_777_216.0
}

/// `low + (high - low) * u`, for `u` uniform in [0, 1).
#[library]
pub fn random_range<S: TileShape>(shape: S, state: u32, low: f32, high: f32) -> Tile<f32, S> {
    low + (high - low) * tile::random(shape, state)
}

/// Integers from `low` up to, but not including, `high`.
#[library]
pub fn random_int<S: TileShape>(shape: S, state: u32, low: i32, high: i32) -> Tile<i32, S> {
    assert!(low < high, "there is no integer in {low}..{high} to draw");
    low + (tile::random_bits(shape, state) % (high - low) as u32).cast::<i32>()
}
