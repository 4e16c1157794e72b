//! Sorting on one thread, where a comparison sort beats the network that lanes share.

use tegula_core::{Element, Scalar};

use crate::types::number::Number;
use crate::types::shape::TileShape;
use crate::types::tile::Tile;

#[inline(always)]
pub fn argsort<T: Number, S: TileShape>(keys: &Tile<T, S>) -> Tile<i32, S> {
    let keys = keys.as_slice();
    if const { size_of::<T>() <= 4 } {
        let mut ranked = Tile::<u64, S>::generate(
            #[inline(always)]
            |i| narrow_entry(keys[i], i),
        );
        sort_narrow(ranked.as_mut_slice());
        return Tile::generate(
            #[inline(always)]
            |i| ranked.as_slice()[i] as i32,
        );
    }
    let mut ranked = Tile::<[u64; 2], S>::generate(|i| wide_entry(keys[i], i));
    sort_wide(ranked.as_mut_slice());
    Tile::generate(|i| ranked.as_slice()[i][1] as i32)
}

/// The same for a length that is not a constant, with the entries on the heap.
pub fn argsort_slice<T: Element>(keys: &[T::Stored], order: &mut [i32]) {
    let keys = keys.iter().map(|&key| T::load(key)).enumerate();
    if const { size_of::<T>() <= 4 } {
        let mut ranked = Vec::from_iter(keys.map(|(i, key)| narrow_entry(key, i)));
        sort_narrow(&mut ranked);
        order.iter_mut().zip(ranked).for_each(|(position, entry)| *position = entry as i32);
    } else {
        let mut ranked = Vec::from_iter(keys.map(|(i, key)| wide_entry(key, i)));
        sort_wide(&mut ranked);
        order.iter_mut().zip(ranked).for_each(|(position, entry)| *position = entry[1] as i32);
    }
}

/// A key is joined with its position into one integer, which makes an unstable sort stable.
#[inline(always)]
fn narrow_entry(key: impl Element, position: usize) -> u64 {
    u64::from(narrow_rank(key.to_scalar())) << 32 | position as u64
}

#[inline(always)]
fn wide_entry(key: impl Element, position: usize) -> [u64; 2] {
    [wide_rank(key.to_scalar()), position as u64]
}

fn sort_narrow(ranked: &mut [u64]) {
    ranked.sort_unstable();
}

fn sort_wide(ranked: &mut [[u64; 2]]) {
    ranked.sort_unstable_by_key(|&[rank, position]| u128::from(rank) << 64 | u128::from(position));
}

macro_rules! ranks {
    ($($name:ident: $rank:ty, $float:ty;)*) => {$(
        /// An unsigned integer that is ordered as the key is. The two zeros are equal, and NaN comes last.
        #[inline(always)]
        fn $name(key: Scalar) -> $rank {
            const SIGN: $rank = 1 << (<$rank>::BITS - 1);
            match key {
                Scalar::Float(key) if key.is_nan() => <$rank>::MAX,
                Scalar::Float(key) if key < 0.0 => !(key as $float).to_bits(),
                Scalar::Float(key) => (key as $float).to_bits() | SIGN,
                Scalar::Int(key) => key as $rank ^ SIGN,
                key => key.to(),
            }
        }
    )*};
}

ranks! {
    narrow_rank: u32, f32;
    wide_rank: u64, f64;
}
