//! Sorting on one thread.
//!
//! Keys of up to 32 bits go through a bitonic network on vectors. Each entry there is a key's leading bits and its
//! position, so a few keys that only their last bits tell apart are put in order afterwards. The rest take a comparison
//! sort.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use bytemuck::cast_slice_mut;
use tegula_core::{Element, Scalar};
use tegula_simd::butterflies;

use super::execute::isa;
use crate::types::number::Number;
use crate::types::shape::TileShape;
use crate::types::tile::Tile;

/// Fewer keys do not fill vectors, and more leave too few bits of an entry for the key.
const FOR_NETWORK: RangeInclusive<usize> = 24..=4096;

/// The network compares floats. With this added, the bits of any number below `2^ENTRY_BITS` are those of a normal one.
const BIAS: u32 = 1 << 29;
const ENTRY_BITS: u32 = 30;

thread_local! {
    static SCRATCH: RefCell<Vec<u32>> = const { RefCell::new(vec![]) };
}

#[inline(always)]
pub fn argsort<T: Number, S: TileShape>(keys: &Tile<T, S>) -> Tile<i32, S> {
    let mut order = Tile::generate(
        #[inline(always)]
        |_| 0,
    );
    argsort_slice(keys.as_slice().iter().copied(), order.as_mut_slice());
    order
}

#[inline(always)]
pub fn argsort_slice<T: Element>(keys: impl Iterator<Item = T>, order: &mut [i32]) {
    if const { size_of::<T>() > 4 } {
        let mut ranked = Vec::from_iter(keys.enumerate().map(|(i, key)| [wide_rank(key.to_scalar()), i as u64]));
        sort_wide(&mut ranked);
        return order.iter_mut().zip(ranked).for_each(|(position, entry)| *position = entry[1] as i32);
    }
    isa().vectorize_into(
        order,
        #[inline(always)]
        |order| order.iter_mut().zip(keys).for_each(|(rank, key)| *rank = narrow_rank(key.to_scalar()) as i32),
    );
    sort_ranks(cast_slice_mut(order));
}

/// Replaces ranks by their positions in stable order.
fn sort_ranks(order: &mut [u32]) {
    SCRATCH.with_borrow_mut(|scratch| {
        let (len, padded) = (order.len(), order.len().next_power_of_two());
        scratch.resize(len + 2 * padded, 0);
        let (ranks, entries) = scratch.split_at_mut(len);
        ranks.copy_from_slice(order);
        let settle =
            |run: &mut [u32]| run.sort_unstable_by_key(|&at| u64::from(ranks[at as usize]) << 32 | u64::from(at));
        if !FOR_NETWORK.contains(&len) {
            order.iter_mut().zip(0..).for_each(|(entry, position)| *entry = position);
            return settle(order);
        }
        let (entries, spare) = entries.split_at_mut(padded);
        let is_exact = isa().vectorize(
            #[inline(always)]
            || {
                let is_exact = abbreviate(ranks, entries);
                butterflies::sort(isa(), cast_slice_mut(entries), cast_slice_mut(spare));
                order.iter_mut().zip(&*entries).for_each(|(position, entry)| *position = entry & (padded as u32 - 1));
                is_exact
                    || entries.iter().zip(&entries[1..len]).fold(u32::MAX, |least, (a, b)| least.min(a ^ b))
                        >= padded as u32
            },
        );
        let mut rest = if is_exact { &mut [] } else { order };
        for run in entries[..rest.len()].chunk_by(|a, b| a ^ b < padded as u32) {
            rest.split_off_mut(..run.len()).into_iter().filter(|own| own.len() > 1).for_each(settle);
        }
    });
}

/// Fills a power of two of entries, and says whether they hold all the bits in which the ranks differ.
#[inline(always)]
fn abbreviate(ranks: &[u32], entries: &mut [u32]) -> bool {
    let (least, most) = ranks.iter().fold((u32::MAX, 0), |(least, most), &rank| (least.min(rank), most.max(rank)));
    let position_bits = entries.len().ilog2();
    let dropped = (position_bits + u32::BITS - ENTRY_BITS).saturating_sub((most - least).leading_zeros());
    entries[ranks.len()..].fill(BIAS + (1 << ENTRY_BITS));
    for (position, (entry, rank)) in entries.iter_mut().zip(ranks).enumerate() {
        *entry = BIAS + ((rank - least) >> dropped << position_bits | position as u32);
    }
    dropped == 0
}

/// Each key is joined with its position, which makes an unstable sort stable.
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
