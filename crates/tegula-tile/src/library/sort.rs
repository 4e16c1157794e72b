//! Sorting.

use super::prelude::*;

/// A tile is sorted as one row-major sequence, ascending and stably. The two zeros are equal, and NaN comes last.
#[library]
impl<T: Number, S: TileShape> Tile<T, S> {
    /// The row-major positions of the elements, in sorted order.
    pub fn argsort(&self) -> Tile<i32, S> {
        on_cpu!(return cpu::sort::argsort(self));
        // A bitonic network in the form whose comparators all ascend. Those that reach beyond the end can then be
        // left out, so no length needs padding with a key that real data might hold.
        let mut order = tile::iota(self.shape());
        let mut run = 1;
        while run < S::LEN {
            let (mut reach, mut partner) = (run, 2 * run - 1);
            while reach > 0 {
                order = tile::generate(self.shape(), |i| {
                    let (own, other) = (order.flat(i), order.flat(i ^ partner));
                    let exchange = (i ^ partner) < S::LEN && self.precedes(other, own) == (i < (i ^ partner));
                    if exchange { other } else { own }
                });
                reach /= 2;
                partner = reach;
            }
            run *= 2;
        }
        order
    }

    fn precedes(&self, i: i32, j: i32) -> bool {
        let (a, b) = (self.flat(i), self.flat(j));
        if a == b || (a.is_nan() && b.is_nan()) { i < j } else { a < b || b.is_nan() }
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
