//! Making tiles, and computing them element by element.

use tegula_core::Element;

use super::prelude::*;
use crate::builder;
use crate::stage::staged::Staged;
use crate::types::operands::{Operand, Spread, Tiles};
use crate::types::value::{Components, Fill, fields};

/// A tile whose elements are a function of their row-major position.
#[library]
pub fn generate<T: Value, S: TileShape>(_shape: S, element: impl FnMut(i32) -> T) -> Tile<T, S> {
    primitive!(
        cpu: {
            let mut element = element;
            Tile::generate(#[inline(always)] |position| element(position as i32))
        },
        ir: stage::tiles::generate::<S, _, _>(element),
    )
}

/// A tile whose elements are a function of their coordinates: `tile::from_fn([M, N], |[i, j]| ...)`.
///
/// The closure is what other languages call per-lane code. It may branch, loop, read any tile and use arrays, but not
/// work on whole tiles or assign to variables from outside. Its calls are made in no promised order.
#[library]
pub fn from_fn<T: Value, S: TileShape>(_shape: S, element: impl FnMut(S::Index) -> T) -> Tile<T, S> {
    primitive!(
        cpu: Tile::from_fn(element),
        ir: {
            let mut element = element;
            let index = |i: Staged<i32>| Staged::holding(builder::unflatten(S::EXTENTS, i.register()));
            stage::tiles::generate::<S, _, _>(|position| element(index(position)))
        },
    )
}

/// As [`from_fn`], for a closure that only has effects.
#[library]
pub fn for_each<S: TileShape>(shape: S, lane: impl FnMut(S::Index)) {
    tile::from_fn(shape, lane);
}

/// A tile with `value` in every element.
///
/// `tile::full(shape, value)` has the type of the value. `tile::full::<T>(shape, value)` converts a scalar to `T`, as
/// `as` does, or to each component of `T`; any other value must be a `T` already. The shape is `N` or `[M, N, ..]`,
/// fixed at compile time, while the value need not be. Add [`.shared()`](Tile::shared) for shared storage.
#[library]
pub fn full<T: Value, S: TileShape, V: Fill<T>>(shape: S, value: V) -> Tile<T, S> {
    full_of(shape, convert::<T, V>(value))
}

#[library]
pub fn full_of<T: Value, S: TileShape>(shape: S, value: T) -> Tile<T, S> {
    tile::generate(shape, |_| value)
}

#[library]
fn convert<T: Value, V: Fill<T>>(value: V) -> T {
    primitive!(
        cpu: value.convert(),
        ir: match V::COPIES {
            None => value.retype(),
            Some(copies) => {
                let (scalar, zero) = (builder::cast(value.register(), T::Component::DTYPE), T::Component::ZERO);
                let zero = stage::operators::constant(zero).register();
                let fields = (0..fields::<T>().len()).map(|field| if field < copies { scalar } else { zero });
                Staged::holding(fields.collect())
            }
        },
    )
}

/// A tile of zeros: `tile::zeros::<T>(shape)`. Without a type, and if its place gives it none, it is of `f32`.
#[library]
pub fn zeros<T: Value, S: TileShape>(shape: S) -> Tile<T, S> {
    full_of(shape, T::ZERO)
}

/// As [`zeros`], with 1 in every component. A quaternion is (1, 0, 0, 0).
#[library]
pub fn ones<T: Components, S: TileShape>(shape: S) -> Tile<T, S> {
    tile::full::<T>(shape, 1)
}

/// As [`zeros`], for a tile that will be overwritten.
#[library]
pub fn empty<T: Value, S: TileShape>(shape: S) -> Tile<T, S> {
    tile::zeros::<T>(shape)
}

/// 0, 1, 2, ... in row-major order.
#[library]
pub fn iota<S: TileShape>(shape: S) -> Tile<i32, S> {
    tile::generate(shape, |position| position)
}

/// `start`, `start + step`, ... in row-major order.
#[library]
pub fn arange<T: Number, S: TileShape>(shape: S, start: T, step: T) -> Tile<T, S> {
    tile::generate(shape, |position| start + position as T * step)
}

/// A function of 2 to 8 tiles, element by element: `tile::map((a, b, c), |(x, y, z)| ...)`. The closure is as for
/// [`from_fn`].
#[library]
pub fn map<A: Tiles, U: Value>(tiles: A, f: impl FnMut(A::Elements) -> U) -> Tile<U, A::Shape> {
    primitive!(
        cpu: {
            let mut f = f;
            Tile::generate(#[inline(always)] |position| f(tiles.elements(position)))
        },
        ir: stage::tiles::map::<A::Shape, _, _, _, _>(tiles, f),
    )
}

/// A tile as it is, or a tile full of a value.
#[library]
pub fn spread<T: Value, S: TileShape>(value: impl Spread<T, S>) -> Tile<T, S> {
    primitive!(
        cpu: Tile::generate(#[inline(always)] |position| value.element(position)),
        ir: match value.registers().first() {
            Some(&field) if builder::register(field).is_tile() => value.retype(),
            _ => stage::tiles::generate::<S, _, _>(|_| value),
        },
    )
}

impl<T: Value, S: TileShape> Tile<T, S> {
    /// The shape, to make another tile with: `tile::zeros::<f32>(t.shape())`.
    #[inline(always)]
    pub fn shape(&self) -> S {
        S::default()
    }
}

impl<T: Value, S: TileShape> Staged<Tile<T, S>> {
    pub fn shape(self) -> Staged<S> {
        stage::operators::shape()
    }
}

#[library]
impl<T: Value, S: TileShape> Tile<T, S> {
    /// A function of each element. The closure is as for [`from_fn`].
    pub fn map<U: Value>(&self, f: impl FnMut(T) -> U) -> Tile<U, S> {
        primitive!(
            cpu: {
                let mut f = f;
                Tile::generate(#[inline(always)] |position| f(self.element(position)))
            },
            ir: stage::tiles::map::<S, _, _, _, _>(self, f),
        )
    }

    /// The same tile in a GPU's shared memory, where any lane can reach it, instead of in registers. No value
    /// depends on storage, and a tile that must be shared becomes so by itself.
    pub fn shared(&self) -> Self {
        primitive!(cpu: *self, ir: stage::tiles::copy(self, S::EXTENTS, ir::Storage::Shared))
    }
}

#[library]
impl<T: Primitive, S: TileShape> Tile<T, S> {
    /// Each element converted as by `as`.
    pub fn cast<U: Primitive>(&self) -> Tile<U, S> {
        *self as U
    }
}

#[library]
impl<S: TileShape> Tile<bool, S> {
    /// `yes` where this mask is true and `no` elsewhere. Each is a tile or one value.
    pub fn select<T: Value>(&self, yes: impl Spread<T, S>, no: impl Spread<T, S>) -> Tile<T, S> {
        primitive!(
            cpu: Tile::generate(#[inline(always)] |i| {
                let (yes, no) = (yes.element(i), no.element(i));
                if self.element(i) { yes } else { no }
            }),
            ir: {
                let operands = [self.registers(), yes.registers(), no.registers()];
                Staged::holding(stage::tiles::elementwise(operands, &|[mask, yes, no]| builder::select(mask, yes, no)))
            },
        )
    }
}
