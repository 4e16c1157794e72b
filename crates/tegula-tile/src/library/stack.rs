//! A block's stack.

use super::prelude::*;
use crate::types::operands::Spread;

/// Up to a fixed number of values, which come and go a tile at a time. Make one with [`stack`].
#[derive(Clone, Copy)]
pub struct Stack<T: Value, S: TileShape>(Tile<T, S>, i32);

/// An empty stack: `let mut s = tile::stack::<T>(CAPACITY)`.
#[library]
pub fn stack<T: Value, S: TileShape>(capacity: S) -> Stack<T, S> {
    let parts = (tile::zeros::<T>(capacity).shared(), 0);
    primitive!(cpu: Stack(parts.0, parts.1), ir: parts.retype())
}

#[library]
impl<T: Value, S: TileShape> Stack<T, S> {
    /// Pushes the values that `mask` (a tile, or just `true`) allows, in row-major order. Returns the slot that each
    /// took, or -1 where it was masked or found no room.
    pub fn push<V: TileShape>(&mut self, values: Tile<T, V>, mask: impl Spread<bool, V>) -> Tile<i32, V> {
        let mask = tile::spread::<bool, V>(mask);
        let ends = mask.cast::<i32>().cumsum() + self.1;
        let slots = (mask & (ends <= S::LEN)).select(ends - 1, -1);
        self.0.scatter_flat(slots, values);
        self.1 = ends.flat(V::LEN - 1).min(S::LEN);
        slots
    }

    /// Pops up to a tile of values, the top one first. Returns them and their slots, with zero and -1 where the stack
    /// ran out.
    pub fn pop<V: TileShape>(&mut self, shape: V) -> (Tile<T, V>, Tile<i32, V>) {
        let slots = tile::arange(shape, self.1 - 1, -1).max(-1);
        self.1 = (self.1 - V::LEN).max(0);
        (slots.map(|slot| self.0.flat(slot)), slots)
    }

    /// Removes all values.
    pub fn clear(&mut self) {
        self.1 = 0;
    }

    /// The number of values.
    pub fn len(&self) -> i32 {
        self.1
    }

    /// Whether there are no values.
    pub fn is_empty(&self) -> bool {
        self.1 == 0
    }
}
