//! Sorting on one thread, where a comparison sort beats the network that lanes share.

use tegula_core::Scalar;

use crate::types::number::Number;
use crate::types::shape::TileShape;
use crate::types::tile::Tile;

/// Each key is joined with its position into one integer, which makes an unstable sort stable.
#[inline(always)]
pub fn argsort<T: Number, S: TileShape>(keys: &Tile<T, S>) -> Tile<i32, S> {
    let keys = keys.as_slice();
    if const { size_of::<T>() <= 4 } {
        let mut ranked = Tile::<u64, S>::generate(
            #[inline(always)]
            |i| u64::from(narrow_rank(keys[i].to_scalar())) << 32 | i as u64,
        );
        sort_narrow(ranked.as_mut_slice());
        return Tile::generate(
            #[inline(always)]
            |i| ranked.as_slice()[i] as i32,
        );
    }
    let mut ranked = Tile::<[u64; 2], S>::generate(|i| [wide_rank(keys[i].to_scalar()), i as u64]);
    sort_wide(ranked.as_mut_slice());
    Tile::generate(|i| ranked.as_slice()[i][1] as i32)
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
