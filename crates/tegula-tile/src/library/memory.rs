//! Arrays: their elements, loads, stores and atomics.

use super::prelude::*;
use crate::ir::operator::Addition;
use crate::ir::{Atomic, Op};
use crate::stage::staged::{Staged, array, elements};
use crate::types::operands::Spread;
use crate::types::shape::Within;

#[library]
impl<T: Value> Array<'_, T, 1> {
    /// The number of elements.
    pub fn len(&self) -> i32 {
        self.shape()[0]
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

// `#[library]` functions give only what fits in registers, so both copies are written out.
macro_rules! rows {
    ($($rank:literal => $rest:literal),*) => {$(
        impl<'a, T: Value> Array<'a, T, $rank> {
            /// A view of one position of the first axis, which must exist. A kernel gets it as an `&Array`.
            #[inline(always)]
            #[track_caller]
            pub fn row(&self, index: i32) -> Array<'a, T, $rest> {
                self.cpu_row(require([index], [self.extents[0]]))
            }

            /// As [`row`](Self::row), but a kernel gets it as an `&mut Array`.
            #[inline(always)]
            #[track_caller]
            pub fn row_mut(&mut self, index: i32) -> Array<'a, T, $rest> {
                self.row(index)
            }
        }

        impl<'a, T: Value> Staged<Array<'a, T, $rank>> {
            pub fn row(self, index: Staged<i32>) -> Staged<Array<'a, T, $rest>> {
                let [rows, ..] = elements(self.shape());
                self.ir_row(require::staged(array([index]), array([rows])))
            }

            pub fn row_mut(self, index: Staged<i32>) -> Staged<Array<'a, T, $rest>> {
                self.row(index)
            }
        }
    )*};
}

rows!(2 => 1, 3 => 2, 4 => 3);

/// Indices and offsets are `[i32; RANK]`, or a bare `i32` if `RANK` is 1. They count elements, and do not wrap.
#[library]
impl<T: Value, const RANK: usize> Array<'_, T, RANK> {
    /// The extent of each axis.
    pub fn shape(&self) -> [i32; RANK] {
        primitive!(cpu: self.extents, ir: self.ir_extents())
    }

    /// Whether there is an element at `index`.
    pub fn contains(&self, index: impl Coordinates<RANK>) -> bool {
        within(coordinates(index), self.shape())
    }

    /// The element at `index`, or `padding` if there is none.
    pub fn get_or(&self, index: impl Coordinates<RANK>, padding: T) -> T {
        if self.contains(index) { self.read(coordinates(index)) } else { padding }
    }

    #[doc(hidden)]
    pub fn subscript(&self, index: impl Coordinates<RANK>) -> T {
        self.read(self.existing(index))
    }

    #[doc(hidden)]
    pub fn set_subscript(&mut self, index: impl Coordinates<RANK>, value: T) {
        self.write(self.existing(index), value);
    }

    fn existing(&self, index: impl Coordinates<RANK>) -> [i32; RANK] {
        require(coordinates(index), self.shape())
    }

    fn read(&self, index: [i32; RANK]) -> T {
        primitive!(cpu: self.cpu_read(index), ir: self.ir_read(index))
    }

    fn write(&mut self, index: [i32; RANK], value: T) {
        primitive!(cpu: self.cpu_write(index, value), ir: self.ir_write(Op::Write, index, value))
    }

    fn add_at(&mut self, index: [i32; RANK], value: T) -> T {
        primitive!(
            cpu: self.cpu_atomic(Atomic::Add, index, value, value),
            ir: self.ir_atomic(Atomic::Add, index, value, value),
        )
    }

    /// The tile whose first element is at `offset`, with zeros where it lies outside the array, on either side.
    ///
    /// A tile with fewer axes than the array spans the last ones: `a.load(N, [row, 0])` is part of a row.
    pub fn load<S: Within<RANK>>(&self, shape: S, offset: impl Coordinates<RANK>) -> Tile<T, S> {
        self.load_or(shape, offset, T::ZERO)
    }

    /// As [`load`](Self::load), with `padding` in place of zero.
    pub fn load_or<S: Within<RANK>>(&self, _shape: S, offset: impl Coordinates<RANK>, padding: T) -> Tile<T, S> {
        let offset = coordinates(offset);
        primitive!(cpu: self.cpu_load(offset, padding), ir: self.ir_load(offset, padding))
    }

    /// As [`load_or`](Self::load_or), also with `padding` where `mask` is false.
    pub fn load_masked<S: Within<RANK>>(
        &self,
        shape: S,
        offset: impl Coordinates<RANK>,
        mask: Tile<bool, S>,
        padding: T,
    ) -> Tile<T, S> {
        mask.select(self.load_or(shape, offset, padding), padding)
    }

    /// Writes a tile with its first element at `offset`. What lies outside the array is dropped.
    pub fn store<S: Within<RANK>>(&mut self, tile: Tile<T, S>, offset: impl Coordinates<RANK>) {
        let offset = coordinates(offset);
        primitive!(cpu: self.cpu_store(&tile, offset), ir: self.ir_write(Op::Store, offset, tile))
    }

    /// As [`store`](Self::store), only where `mask` is true.
    pub fn store_masked<S: Within<RANK>>(
        &mut self,
        tile: Tile<T, S>,
        offset: impl Coordinates<RANK>,
        mask: impl Spread<bool, S>,
    ) {
        let (offset, mask) = (coordinates(offset), tile::spread::<bool, S>(mask));
        tile::for_each(tile.shape(), |index| {
            if mask.at(index) {
                self.write(displaced(offset, index), tile.at(index));
            }
        });
    }

    /// As [`load`](Self::load) for a tile of the array's rank, but position `k` of `axis` comes from
    /// `offset[axis] + indices[k]`.
    pub fn load_indexed<S: HasAxis<AXIS, Index = [i32; RANK]>, const AXIS: usize>(
        &self,
        shape: S,
        offset: impl Coordinates<RANK>,
        _axis: Axis<AXIS>,
        indices: Tile<i32, S::Alone>,
    ) -> Tile<T, S> {
        let offset = coordinates(offset);
        tile::from_fn(shape, |index| self.read(offset + redirected(index, AXIS, &indices)))
    }

    /// Stores to the places that [`load_indexed`](Self::load_indexed) reads. Of repeated indices, any one wins.
    pub fn store_indexed<S: HasAxis<AXIS, Index = [i32; RANK]>, const AXIS: usize>(
        &mut self,
        tile: Tile<T, S>,
        offset: impl Coordinates<RANK>,
        _axis: Axis<AXIS>,
        indices: Tile<i32, S::Alone>,
    ) {
        let offset = coordinates(offset);
        tile::for_each(tile.shape(), |index| self.write(offset + redirected(index, AXIS, &indices), tile.at(index)));
    }
}

#[library]
fn redirected<S: TileShape, const RANK: usize>(
    mut index: [i32; RANK],
    axis: i32,
    indices: &Tile<i32, S>,
) -> [i32; RANK] {
    index[axis] = indices.flat(index[axis]);
    index
}

/// Each scalar is updated in one step, and its earlier value is returned. No other access is ordered by this.
#[library]
impl<T: Value<Class: Supports<Addition>>, const RANK: usize> Array<'_, T, RANK> {
    /// Adds to one element.
    pub fn atomic_add(&mut self, index: impl Coordinates<RANK>, value: T) -> T {
        self.add_at(self.existing(index), value)
    }

    /// Adds a tile where [`store`](Self::store) would write it. The result is zero where it lies outside.
    pub fn atomic_add_tile<S: Within<RANK>>(&mut self, tile: Tile<T, S>, offset: impl Coordinates<RANK>) -> Tile<T, S> {
        let offset = coordinates(offset);
        tile::from_fn(tile.shape(), |index| self.add_at(displaced(offset, index), tile.at(index)))
    }

    /// Adds a tile where [`store_indexed`](Self::store_indexed) would write it. Repeated indices accumulate.
    pub fn atomic_add_indexed<S: HasAxis<AXIS, Index = [i32; RANK]>, const AXIS: usize>(
        &mut self,
        tile: Tile<T, S>,
        offset: impl Coordinates<RANK>,
        _axis: Axis<AXIS>,
        indices: Tile<i32, S::Alone>,
    ) -> Tile<T, S> {
        let offset = coordinates(offset);
        tile::from_fn(tile.shape(), |index| self.add_at(offset + redirected(index, AXIS, &indices), tile.at(index)))
    }
}

macro_rules! atomics {
    ($($(#[$doc:meta])* $name:ident: $atomic:ident;)*) => {$(
        #[library]
        impl<T: Number, const RANK: usize> Array<'_, T, RANK> {
            $(#[$doc])*
            pub fn $name(&mut self, index: impl Coordinates<RANK>, value: T) -> T {
                let index = self.existing(index);
                primitive!(
                    cpu: self.cpu_atomic(Atomic::$atomic, index, value, value),
                    ir: self.ir_atomic(Atomic::$atomic, index, value, value),
                )
            }
        }
    )*};
}

atomics! {
    /// Lowers one element to `value`, and returns what it was.
    atomic_min: Min;
    /// Raises one element to `value`, and returns what it was.
    atomic_max: Max;
    /// Replaces one element, and returns what it was.
    atomic_exchange: Exchange;
}

#[library]
impl<T: Integer, const RANK: usize> Array<'_, T, RANK> {
    /// Replaces one element if it equals `expected`, and returns what it was.
    pub fn atomic_compare_exchange(&mut self, index: impl Coordinates<RANK>, expected: T, value: T) -> T {
        let index = self.existing(index);
        primitive!(
            cpu: self.cpu_atomic(Atomic::CompareExchange, index, value, expected),
            ir: self.ir_atomic(Atomic::CompareExchange, index, value, expected),
        )
    }
}
