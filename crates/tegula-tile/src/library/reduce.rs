//! Reductions and scans.

use super::prelude::*;
use super::vector::dot_components;
use crate::ir::Op;
use crate::ir::operator::Addition;
use crate::types::value::Components;

/// `combine` must be associative and, but for scans, commutative: the order of its calls depends on the device.
/// Reducing an axis removes it, or leaves one element if it was the only axis.
#[library]
impl<T: Value, S: TileShape> Tile<T, S> {
    /// All elements combined into one.
    pub fn reduce(&self, combine: impl Fn(T, T) -> T) -> T {
        primitive!(
            cpu: cpu::reduce::all(self.as_slice(), &combine),
            ir: stage::tiles::combine(Op::Reduce { extent: S::LEN, inner: 1 }, self, &[], combine),
        )
    }

    /// The elements along an axis combined.
    pub fn reduce_axis<const AXIS: usize>(&self, _axis: Axis<AXIS>, combine: impl Fn(T, T) -> T) -> Tile<T, S::Removed>
    where
        S: HasAxis<AXIS>,
    {
        primitive!(
            cpu: cpu::reduce::axis(self, &combine),
            ir: {
                let op = Op::Reduce { extent: S::EXTENT, inner: S::STRIDE };
                stage::tiles::combine(op, self, S::Removed::EXTENTS, combine)
            },
        )
    }

    /// Each element combined with all that come before it in row-major order.
    pub fn scan(&self, combine: impl Fn(T, T) -> T) -> Self {
        primitive!(
            cpu: cpu::reduce::scan(self, &combine),
            ir: stage::tiles::combine(Op::Scan, self, S::EXTENTS, combine),
        )
    }
}

/// Sums are in the element type. Those of structs are field by field, and keep some element's `bool` fields.
#[library]
impl<T: Value<Class: Supports<Addition>>, S: TileShape> Tile<T, S> {
    /// The sum of all elements.
    pub fn sum(&self) -> T {
        self.reduce(|a, b| a + b)
    }

    /// The sums along an axis.
    pub fn sum_axis<const AXIS: usize>(&self, _axis: Axis<AXIS>) -> Tile<T, S::Removed>
    where
        S: HasAxis<AXIS>,
    {
        self.reduce_axis(AXIS, |a, b| a + b)
    }

    /// The running sum, in row-major order.
    pub fn cumsum(&self) -> Self {
        self.scan(|a, b| a + b)
    }

    /// For each element, the sum of those before it.
    pub fn cumsum_exclusive(&self) -> Self {
        let inclusive = self.cumsum();
        tile::generate(self.shape(), |position| inclusive.flat(position - 1))
    }
}

#[library]
impl<T: Components<Component: Number>, S: TileShape> Tile<T, S> {
    /// The sum of the products of all elements and all their components.
    pub fn dot(&self, other: Self) -> T::Component {
        tile::map((*self, other), |(a, b)| dot_components(a, b)).sum()
    }
}

macro_rules! extremes {
    ($($word:literal: $all:ident, $axis:ident, $position:ident, $running:ident;)*) => {$(
        /// NaN is skipped, unless there is nothing else.
        #[library]
        impl<T: Number, S: TileShape> Tile<T, S> {
            #[doc = concat!("The ", $word, " element. With an argument, it works on each element instead.")]
            pub fn $all(&self) -> T {
                self.reduce(|a, b| a.$all(b))
            }

            #[doc = concat!("The ", $word, " elements along an axis.")]
            pub fn $axis<const AXIS: usize>(&self, _axis: Axis<AXIS>) -> Tile<T, S::Removed>
            where
                S: HasAxis<AXIS>,
            {
                self.reduce_axis(AXIS, |a, b| a.$all(b))
            }

            #[doc = concat!("The row-major position of the first ", $word, " element, or 0 if all are NaN.")]
            pub fn $position(&self) -> i32 {
                (*self == self.$all()).select(tile::iota(self.shape()), S::LEN).min() % S::LEN
            }

            #[doc = concat!("The ", $word, " element so far, in row-major order.")]
            pub fn $running(&self) -> Self {
                self.scan(|a, b| a.$all(b))
            }
        }
    )*};
}

extremes! {
    "least": min, min_axis, argmin, cummin;
    "greatest": max, max_axis, argmax, cummax;
}

#[library]
impl<S: TileShape> Tile<bool, S> {
    /// Whether some element is true.
    pub fn any(&self) -> bool {
        self.reduce(|a, b| a | b)
    }

    /// Whether every element is true.
    pub fn all(&self) -> bool {
        self.reduce(|a, b| a & b)
    }
}
