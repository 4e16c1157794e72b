//! Views.

use crate::builder::{self, Tile, Value, generate};
use crate::ir::Reg;

pub fn view(tile: Tile, extents: &[usize], start: Value, strides: &[Reg]) -> Tile {
    let moves =
        |&axis: &usize| extents[axis] > 1 && builder::known(strides[axis]).is_none_or(|stride| stride.to::<i32>() != 0);
    generate(extents, |number| {
        let index = builder::unflatten(extents, number.0);
        let steps = (0..extents.len()).filter(moves).map(|axis| Value(index[axis]) * Value(strides[axis]));
        [tile.at(steps.fold(start, |position, step| position + step))]
    })[0]
}
