//! Reductions, in an order that vectorises. It depends on the tile's shape alone.

use std::marker::PhantomData;

use super::support::ApplyBinary;
use crate::ir::Binary;
use crate::ir::operator::Operator;
use crate::types::shape::HasAxis;
use crate::types::tile::Tile;
use crate::types::value::Value;

/// Combines two values field by field.
#[inline(always)]
pub fn by<O: Operator<Binary>, T: Value>() -> impl Fn(T, T) -> T {
    #[inline(always)]
    |a, b| a.zip_fields(b, 0, &mut ApplyBinary::<O>(PhantomData))
}

/// How many running totals a row of this length gets.
#[inline(always)]
pub fn lanes_for(len: usize) -> usize {
    match len {
        // Four vectors at a time hide the latency of each step.
        256.. => 64,
        16.. => 16,
        _ => 1,
    }
}

/// Where the length is a constant to the caller, only one of the arms remains.
#[inline(always)]
pub fn all<T: Value>(elements: &[T], combine: &impl Fn(T, T) -> T) -> T {
    match lanes_for(elements.len()) {
        64 => in_lanes::<T, 64>(elements, combine),
        16 => in_lanes::<T, 16>(elements, combine),
        _ => in_lanes::<T, 1>(elements, combine),
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn in_lanes<T: Value, const LANES: usize>(elements: &[T], combine: &impl Fn(T, T) -> T) -> T {
    let (chunks, rest) = elements.as_chunks::<LANES>();
    let mut lanes = chunks[0];
    for chunk in &chunks[1..] {
        merge(&mut lanes, chunk, combine);
    }
    merge(&mut lanes[..rest.len()], rest, combine);
    macro_rules! halve {
        ($($half:literal)*) => {$(
            if LANES > $half {
                let (low, high) = lanes.split_at_mut($half);
                merge(low, high, combine);
            }
        )*};
    }
    halve!(32 16 8 4 2 1);
    lanes[0]
}

#[inline(always)]
fn merge<T: Value>(into: &mut [T], from: &[T], combine: &impl Fn(T, T) -> T) {
    for i in 0..into.len() {
        into[i] = combine(into[i], from[i]);
    }
}

#[inline(always)]
pub fn axis<T: Value, S: HasAxis<AXIS>, const AXIS: usize>(
    tile: &Tile<T, S>,
    combine: &impl Fn(T, T) -> T,
) -> Tile<T, S::Removed> {
    let (elements, slab) = (tile.as_slice(), S::EXTENT * S::STRIDE);
    if const { S::STRIDE == 1 } {
        return Tile::generate(
            #[inline(always)]
            |row| all(&elements[row * slab..][..slab], combine),
        );
    }
    let mut result = Tile::generate(
        #[inline(always)]
        |_| T::ZERO,
    );
    columns(elements, result.as_mut_slice(), [S::EXTENT, S::STRIDE], combine);
    result
}

/// From `[outer, extent, inner]` to `[outer, inner]`.
#[inline(always)]
pub fn columns<T: Value>(elements: &[T], result: &mut [T], [extent, inner]: [usize; 2], combine: &impl Fn(T, T) -> T) {
    for outer in 0..result.len() / inner {
        let (into, slab) = (&mut result[outer * inner..][..inner], &elements[outer * extent * inner..]);
        into.copy_from_slice(&slab[..inner]);
        for step in 1..extent {
            merge(into, &slab[step * inner..][..inner], combine);
        }
    }
}

#[inline(always)]
pub fn scan<T: Value>(elements: &mut [T], combine: &impl Fn(T, T) -> T) {
    for i in 1..elements.len() {
        elements[i] = combine(elements[i - 1], elements[i]);
    }
}
