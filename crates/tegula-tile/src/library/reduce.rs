//! Reductions and scans.

use super::prelude::*;
use super::vector::dot_components;
use crate::ir::operator::{Add, Addition, And, Max, Min, Operator, Or};
use crate::ir::{Binary, Op};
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
            cpu: {
                let mut scanned = *self;
                cpu::reduce::scan(scanned.as_mut_slice(), &combine);
                scanned
            },
            ir: stage::tiles::combine(Op::Scan, self, S::EXTENTS, combine),
        )
    }

    // The same three by an operator, which the IR then knows by name.

    fn reduce_by<O: Operator<Binary>>(&self) -> T {
        primitive!(
            cpu: self.reduce(cpu::reduce::by::<O, T>()),
            ir: stage::tiles::combine_by(Op::ReduceBy { op: O::OP, extent: S::LEN, inner: 1 }, self, &[]),
        )
    }

    fn reduce_axis_by<O: Operator<Binary>, const AXIS: usize>(&self) -> Tile<T, S::Removed>
    where
        S: HasAxis<AXIS>,
    {
        primitive!(
            cpu: cpu::reduce::axis::<T, S, AXIS>(self, &cpu::reduce::by::<O, T>()),
            ir: {
                let op = Op::ReduceBy { op: O::OP, extent: S::EXTENT, inner: S::STRIDE };
                stage::tiles::combine_by(op, self, S::Removed::EXTENTS)
            },
        )
    }

    fn scan_by<O: Operator<Binary>>(&self) -> Self {
        primitive!(
            cpu: self.scan(cpu::reduce::by::<O, T>()),
            ir: stage::tiles::combine_by(Op::ScanBy(O::OP), self, S::EXTENTS),
        )
    }
}

/// Sums are in the element type. Those of structs are field by field, and keep some element's `bool` fields.
#[library]
impl<T: Value<Class: Supports<Addition>>, S: TileShape> Tile<T, S> {
    /// The sum of all elements.
    pub fn sum(&self) -> T {
        self.reduce_by::<Add>()
    }

    /// The sums along an axis.
    pub fn sum_axis<const AXIS: usize>(&self, _axis: Axis<AXIS>) -> Tile<T, S::Removed>
    where
        S: HasAxis<AXIS>,
    {
        self.reduce_axis_by::<Add, AXIS>()
    }

    /// The running sum, in row-major order.
    pub fn cumsum(&self) -> Self {
        self.scan_by::<Add>()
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
    ($($word:literal, $op:ident: $all:ident, $axis:ident, $position:ident, $running:ident;)*) => {$(
        /// NaN is skipped, unless there is nothing else.
        #[library]
        impl<T: Number, S: TileShape> Tile<T, S> {
            #[doc = concat!("The ", $word, " element. With an argument, it works on each element instead.")]
            pub fn $all(&self) -> T {
                self.reduce_by::<$op>()
            }

            #[doc = concat!("The ", $word, " elements along an axis.")]
            pub fn $axis<const AXIS: usize>(&self, _axis: Axis<AXIS>) -> Tile<T, S::Removed>
            where
                S: HasAxis<AXIS>,
            {
                self.reduce_axis_by::<$op, AXIS>()
            }

            #[doc = concat!("The row-major position of the first ", $word, " element, or 0 if all are NaN.")]
            pub fn $position(&self) -> i32 {
                (*self == self.$all()).select(tile::iota(self.shape()), S::LEN).min() % S::LEN
            }

            #[doc = concat!("The ", $word, " element so far, in row-major order.")]
            pub fn $running(&self) -> Self {
                self.scan_by::<$op>()
            }
        }
    )*};
}

extremes! {
    "least", Min: min, min_axis, argmin, cummin;
    "greatest", Max: max, max_axis, argmax, cummax;
}

#[library]
impl<S: TileShape> Tile<bool, S> {
    /// Whether some element is true.
    pub fn any(&self) -> bool {
        self.reduce_by::<Or>()
    }

    /// Whether every element is true.
    pub fn all(&self) -> bool {
        self.reduce_by::<And>()
    }
}
