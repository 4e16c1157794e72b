//! Replaces a feature by its place among the thresholds that the trees compare it with.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;

use crate::{Ensemble, Split, Test};

/// The bin of NaN. Numbers have theirs from 1 up.
pub const MISSING: u32 = 0;

/// How many values are searched for together.
pub const SEARCHES: usize = 8;

/// An unsigned integer that can hold any bin of a forest. The narrower it is, the more rows a vector holds.
pub trait Bin: Copy + Default + Ord + Into<u32> + Send + Sync + 'static {
    const MAX: Self;

    /// The low bits of `number`.
    fn of(number: u32) -> Self;
    fn wrapping_sub(self, other: Self) -> Self;
    /// Whether `self < other` if both are read as signed, which is the one comparison that AVX2 has.
    fn is_less_as_signed(self, other: Self) -> bool;
}

macro_rules! bins {
    ($($bin:ty),*) => {$(
        impl Bin for $bin {
            const MAX: Self = <$bin>::MAX;

            #[inline(always)]
            fn of(number: u32) -> Self {
                number as Self
            }

            #[inline(always)]
            fn wrapping_sub(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            #[inline(always)]
            fn is_less_as_signed(self, other: Self) -> bool {
                self.cast_signed() < other.cast_signed()
            }
        }
    )*};
}

bins!(u8, u16, u32);

/// A feature that some split reads.
pub struct Column {
    pub feature: usize,
    /// The upper ends of all its bins but the last, ascending.
    cuts: Vec<f64>,
}

impl Column {
    /// The columns of an ensemble, in the order of their features.
    pub fn all(ensemble: &Ensemble) -> Vec<Column> {
        let mut features = BTreeMap::<usize, Vec<f64>>::new();
        for split in ensemble.splits() {
            let cuts = features.entry(split.feature).or_default();
            match &split.test {
                Test::AtMost(limit) => cuts.push(*limit),
                Test::Below(limit) => cuts.push(limit.next_down()),
                Test::OneOf(values) => cuts.extend(values.iter().flat_map(|value| [value.next_down(), *value])),
            }
        }
        let column = |(feature, mut cuts): (usize, Vec<f64>)| {
            cuts.retain(|cut| !cut.is_nan());
            cuts.sort_unstable_by(f64::total_cmp);
            cuts.dedup();
            cuts.shrink_to_fit();
            Column { feature, cuts }
        };
        features.into_iter().map(column).collect()
    }

    pub fn last_bin(&self) -> usize {
        self.cuts.len() + 1
    }

    #[inline(always)]
    pub fn bin(&self, value: f64) -> u32 {
        let bin = self.cuts.partition_point(|&cut| cut < value) as u32 + 1;
        select_unpredictable(value.is_nan(), MISSING, bin)
    }

    /// As [`Column::bin`], with the searches in step, so that none waits for its own comparisons.
    #[inline(never)]
    pub fn bins<B: Bin>(&self, values: [f64; SEARCHES]) -> [B; SEARCHES] {
        let (cuts, mut below) = (&self.cuts[..], [0; SEARCHES]);
        // Each answer is one of so many, from `below` on.
        let mut count = cuts.len() + 1;
        while count > 1 {
            let half = count / 2;
            for (below, value) in below.iter_mut().zip(values) {
                *below = select_unpredictable(cuts[*below + half - 1] < value, *below + half, *below);
            }
            count -= half;
        }
        std::array::from_fn(|at| B::of(select_unpredictable(values[at].is_nan(), MISSING, below[at] as u32 + 1)))
    }

    /// The bins that pass a split of this column.
    pub fn passing(&self, split: &Split) -> Passing {
        let first = if split.missing_passes { MISSING } else { MISSING + 1 };
        match split.test {
            Test::AtMost(limit) => Passing::Range(first, self.bin(limit)),
            Test::Below(f64::NEG_INFINITY) => Passing::Range(first, MISSING),
            Test::Below(limit) => Passing::Range(first, self.bin(limit.next_down())),
            Test::OneOf(ref values) => {
                let mut bins =
                    Vec::from_iter(values.iter().map(|&value| self.bin(value)).filter(|&bin| bin != MISSING));
                bins.extend(split.missing_passes.then_some(MISSING));
                bins.sort_unstable();
                Passing::Each(bins)
            }
        }
    }
}

pub enum Passing {
    /// The first and the last, or none if the first is the greater.
    Range(u32, u32),
    /// Ascending.
    Each(Vec<u32>),
}
