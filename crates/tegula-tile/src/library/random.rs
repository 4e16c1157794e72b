//! Random values. Drawing a single one advances a state. A tile's elements depend on the state and their own positions
//! alone, and leave it as it is.

use std::f32::consts::TAU;

use super::prelude::*;

/// The distance between two uniform values: they have the 24 bits that an `f32` holds.
const SPACING: f32 = 1.0 / 16_777_216.0;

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

/// A random word.
#[library]
pub fn randu(state: &mut u32) -> u32 {
    *state = hash(*state);
    *state
}

/// Any `i32`.
#[library]
pub fn randi(state: &mut u32) -> i32 {
    randu(state) as i32
}

/// An integer from `low` up to, but not including, `high`.
#[library]
pub fn randi_range(state: &mut u32, low: i32, high: i32) -> i32 {
    low + (randu(state) % choices(low, high)) as i32
}

/// Uniform in [0, 1).
#[library]
pub fn randf(state: &mut u32) -> f32 {
    (randu(state) >> 8) as f32 * SPACING
}

/// `low + (high - low) * u`, for `u` uniform in [0, 1).
#[library]
pub fn randf_range(state: &mut u32, low: f32, high: f32) -> f32 {
    low + (high - low) * randf(state)
}

/// Normal, with mean 0 and variance 1, by the method of Box and Muller.
#[library]
pub fn randn(state: &mut u32) -> f32 {
    let radius = (-2.0 * (randf(state) + SPACING).ln()).sqrt();
    radius * (TAU * randf(state)).cos()
}

#[library]
fn choices(low: i32, high: i32) -> u32 {
    assert!(low < high, "there is no integer in {low}..{high} to draw");
    (high - low) as u32
}

/// Random words. Equal states give equal tiles, on every device.
#[library]
pub fn random_bits<S: TileShape>(shape: S, state: u32) -> Tile<u32, S> {
    tile::generate(shape, |position| hash(hash(state + position as u32)))
}

/// Uniform in [0, 1).
#[library]
pub fn random<S: TileShape>(shape: S, state: u32) -> Tile<f32, S> {
    (tile::random_bits(shape, state) >> 8).cast::<f32>() * SPACING
}

/// `low + (high - low) * u`, for `u` uniform in [0, 1).
#[library]
pub fn random_range<S: TileShape>(shape: S, state: u32, low: f32, high: f32) -> Tile<f32, S> {
    low + (high - low) * tile::random(shape, state)
}

/// Integers from `low` up to, but not including, `high`.
#[library]
pub fn random_int<S: TileShape>(shape: S, state: u32, low: i32, high: i32) -> Tile<i32, S> {
    low + (tile::random_bits(shape, state) % choices(low, high)).cast::<i32>()
}
