//! Sorting.

use super::prelude::*;
use crate::builder;

/// A tile is sorted as one row-major sequence, ascending and stably. The two zeros are equal, and NaN comes last.
#[library]
impl<T: Number, S: TileShape> Tile<T, S> {
    /// The row-major positions of the elements, in sorted order.
    pub fn argsort(&self) -> Tile<i32, S> {
        primitive!(cpu: cpu::sort::argsort(self), ir: stage::tiles::each_field(self, builder::Tile::argsort))
    }

    /// The elements in order.
    pub fn sort(&self) -> Self {
        self.argsort().map(|position| self.flat(position))
    }

    /// The elements in order, and `values` rearranged with them.
    pub fn sort_with<V: Value>(&self, values: Tile<V, S>) -> (Self, Tile<V, S>) {
        let order = self.argsort();
        (order.map(|position| self.flat(position)), order.map(|position| values.flat(position)))
    }
}
