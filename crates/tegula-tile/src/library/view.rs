//! Parts of tiles, and their elements in other arrangements.

use super::prelude::*;
use crate::builder;
use crate::ir::operator::{Add, Addition};
use crate::ir::{Op, Storage};
use crate::types::operands::{Operand, Spread};
use crate::types::shape::{broadcasts, fits};

#[library]
impl<T: Value, S: TileShape> Tile<T, S> {
    /// The element at a row-major position, or zero.
    pub(crate) fn flat(&self, position: i32) -> T {
        primitive!(
            cpu: if (position as u32 as usize) < S::LEN { self.element(position as u32 as usize) } else { T::ZERO },
            ir: stage::tiles::get(self, position),
        )
    }

    /// The element at coordinates that are known to be in range.
    pub(crate) fn at(&self, index: S::Index) -> T {
        self.flat(flatten::<S>(index))
    }

    fn set_flat(&mut self, position: i32, value: T) {
        primitive!(
            cpu: if let Some(element) = self.as_mut_slice().get_mut(position as u32 as usize) {
                *element = value;
            },
            ir: stage::tiles::put(Op::Set, self, position, value),
        )
    }

    /// Writes values at row-major positions, skipping those that are out of range.
    pub(crate) fn scatter_flat<V: TileShape>(&mut self, positions: Tile<i32, V>, values: Tile<T, V>) {
        primitive!(
            cpu: for i in 0..V::LEN {
                self.set_flat(positions.element(i), values.element(i));
            },
            ir: stage::tiles::put(Op::Scatter { add: false }, self, positions, values),
        )
    }

    /// The same elements in the same row-major order.
    pub fn reshape<V: TileShape>(&self, _shape: V) -> Tile<T, V> {
        const { assert!(V::LEN == S::LEN, "`reshape` must keep the number of elements") };
        primitive!(
            cpu: Tile::generate(#[inline(always)] |position| self.element(position)),
            ir: stage::tiles::copy(self, V::EXTENTS, Storage::Register),
        )
    }

    /// Repeats the axes of extent 1, and adds leading ones, to reach `shape`.
    pub fn broadcast<V: TileShape>(&self, _shape: V) -> Tile<T, V> {
        const {
            assert!(
                broadcasts(S::EXTENTS, V::EXTENTS),
                "`broadcast` only repeats axes of extent 1, matched from the right"
            )
        };
        primitive!(
            cpu: Tile::from_fn(#[inline(always)] |index: V::Index| self.flat(flatten::<S>(index))),
            ir: stage::tiles::each_field(self, |field| field.broadcast(V::EXTENTS)),
        )
    }

    /// The tile without an axis of extent 1.
    pub fn squeeze<const AXIS: usize>(&self, _axis: Axis<AXIS>) -> Tile<T, S::Removed>
    where
        S: HasAxis<AXIS>,
    {
        const {
            assert!(
                S::EXTENT == 1 && S::EXTENTS.len() > 1,
                "`squeeze` removes an axis of extent 1, and not the only one"
            )
        };
        self.reshape(shape_of::<S::Removed>())
    }

    /// Position `index` of an axis, which is removed: `t.pick(0, i)` is a row, and `t.pick(1, j)` a column. A
    /// negative index counts from the end.
    pub fn pick<const AXIS: usize>(&self, _axis: Axis<AXIS>, index: i32) -> Tile<T, S::Removed>
    where
        S: HasAxis<AXIS>,
    {
        let [index] = checked([index], [S::EXTENT]);
        primitive!(
            cpu: Tile::generate(#[inline(always)] |i| {
                self.element((i / S::STRIDE * S::EXTENT + index as usize) * S::STRIDE + i % S::STRIDE)
            }),
            ir: stage::tiles::each_field(self, |field| field.pick(AXIS, builder::Value(index.register()))),
        )
    }

    /// The positions of an axis that `indices` names, in that order. A negative index counts from the end.
    pub fn gather<const AXIS: usize, const K: usize>(
        &self,
        _axis: Axis<AXIS>,
        indices: Tile1<i32, K>,
    ) -> Tile<T, S::Resized<K>>
    where
        S: HasAxis<AXIS>,
    {
        checked([indices.min()], [S::EXTENT]);
        checked([indices.max()], [S::EXTENT]);
        let indices = (indices < 0).select(indices + S::EXTENT, indices);
        tile::generate(shape_of::<S::Resized<K>>(), |i| {
            self.flat((i / (K * S::STRIDE) * S::EXTENT + indices.flat(i / S::STRIDE % K)) * S::STRIDE + i % S::STRIDE)
        })
    }
}

/// Indices and offsets are `[i32; RANK]`, or a bare `i32` if `RANK` is 1, and a negative one counts from the end. An
/// element or a part that is not wholly inside the tile fails the launch.
#[library]
impl<T: Value, S: TileShape<Index = [i32; RANK]>, const RANK: usize> Tile<T, S> {
    #[doc(hidden)]
    pub fn subscript(&self, index: impl Coordinates<RANK>) -> T {
        self.at(checked(coordinates(index), S::SIZES))
    }

    #[doc(hidden)]
    pub fn set_subscript(&mut self, index: impl Coordinates<RANK>, value: T) {
        self.set_flat(flatten::<S>(checked(coordinates(index), S::SIZES)), value);
    }

    /// The first corner of a part of shape `V`, once both corners are found to be inside.
    fn corner<V: TileShape<Index = [i32; RANK]>>(&self, start: [i32; RANK], step: [i32; RANK]) -> [i32; RANK] {
        let start = checked(start, S::SIZES);
        // A longer step leaves the tile just as surely, and could overflow.
        require(start + (V::SIZES - 1) * step.clamp(-S::SIZES, S::SIZES), S::SIZES);
        start
    }

    /// A copy of the box that starts at `offset`.
    pub fn view<V: TileShape<Index = [i32; RANK]>>(&self, shape: V, offset: impl Coordinates<RANK>) -> Tile<T, V> {
        const { assert!(fits(V::EXTENTS, S::EXTENTS), "a `view` cannot be larger than its tile") };
        self.slice(shape, offset, [1; RANK])
    }

    /// As [`view`](Self::view), `step` apart on each axis. A negative step runs backwards.
    pub fn slice<V: TileShape<Index = [i32; RANK]>>(
        &self,
        _shape: V,
        start: impl Coordinates<RANK>,
        step: impl Coordinates<RANK>,
    ) -> Tile<T, V> {
        let step = coordinates(step);
        let start = self.corner::<V>(coordinates(start), step);
        primitive!(
            cpu: Tile::from_fn(#[inline(always)] |mut index: [i32; RANK]| {
                for axis in 0..RANK {
                    index[axis] = start[axis] + index[axis] * step[axis];
                }
                self.at(index)
            }),
            ir: {
                let [start, step] = [start, step].map(stage::tiles::values);
                stage::tiles::each_field(self, |field| field.slice(V::EXTENTS, &start, &step))
            },
        )
    }

    /// Overwrites the box that [`view`](Self::view) would copy.
    pub fn assign<V: TileShape<Index = [i32; RANK]>>(&mut self, part: Tile<T, V>, offset: impl Coordinates<RANK>) {
        const { assert!(fits(V::EXTENTS, S::EXTENTS), "the part to `assign` cannot be larger than the tile") };
        self.assign_slice(part, offset, [1; RANK]);
    }

    /// Overwrites the elements that [`slice`](Self::slice) would copy.
    pub fn assign_slice<V: TileShape<Index = [i32; RANK]>>(
        &mut self,
        part: Tile<T, V>,
        start: impl Coordinates<RANK>,
        step: impl Coordinates<RANK>,
    ) {
        let step = coordinates(step);
        let start = self.corner::<V>(coordinates(start), step);
        self.scatter_flat(tile::from_fn(part.shape(), |index| flatten::<S>(start + index * step)), part);
    }

    fn positions<I: Coordinates<RANK>, V: TileShape>(
        &self,
        indices: Tile<I, V>,
        mask: impl Spread<bool, V>,
    ) -> Tile<i32, V> {
        tile::map((indices, tile::spread::<bool, V>(mask)), |(index, wanted)| {
            let index = coordinates(index);
            if wanted & within(index, S::SIZES) { flatten::<S>(index) } else { -1 }
        })
    }

    /// Writes each of `values` at its index, where `mask` (a tile, or just `true`) allows. An index that is negative
    /// or too large is skipped. Of repeated indices, the last wins.
    pub fn scatter<I: Coordinates<RANK>, V: TileShape>(
        &mut self,
        indices: Tile<I, V>,
        values: Tile<T, V>,
        mask: impl Spread<bool, V>,
    ) {
        self.scatter_flat(self.positions(indices, mask), values);
    }

    /// As [`scatter`](Self::scatter), but adds. Repeated indices accumulate.
    pub fn scatter_add<I: Coordinates<RANK>, V: TileShape>(
        &mut self,
        indices: Tile<I, V>,
        values: Tile<T, V>,
        mask: impl Spread<bool, V>,
    ) where
        T::Class: Supports<Addition>,
    {
        let positions = self.positions(indices, mask);
        primitive!(
            cpu: for i in 0..V::LEN {
                let sum = cpu::support::binary(Add, &self.flat(positions.element(i)), &values.element(i));
                self.set_flat(positions.element(i), sum);
            },
            ir: stage::tiles::put(Op::Scatter { add: true }, self, positions, values),
        )
    }
}

#[library]
impl<T: Value, const M: usize, const N: usize> Tile2<T, M, N> {
    /// Rows for columns.
    pub fn transpose(&self) -> Tile2<T, N, M> {
        primitive!(
            cpu: {
                let mut transposed = Tile::generate(#[inline(always)] |_| T::ZERO);
                cpu::linear::transpose(self.as_slice(), transposed.as_mut_slice(), M, N);
                transposed
            },
            ir: stage::tiles::each_field(self, builder::Tile::transpose),
        )
    }
}
