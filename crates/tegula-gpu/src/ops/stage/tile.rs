//! Tiles. Their elements are numbered in row-major order.

use tegula_core::DType;
use tegula_tile::builder;
use tegula_tile::ir::{Op, Reg, Register};

use super::Value;

#[derive(Clone, Copy)]
pub struct Tile(pub Reg);

fn per_element<const N: usize>(
    op: Op,
    tiles: &[Tile],
    parameters: &[DType],
    extents: &'static [usize],
    body: impl Fn(&[Reg]) -> [Value; N],
) -> [Tile; N] {
    let region = builder::per_element_region(parameters, &mut |taken| body(taken).map(|value| value.0).into());
    let result = |index: usize| builder::declare(Register::new(Value(region.results[index]).dtype(), extents));
    let results: [Reg; N] = std::array::from_fn(result);
    builder::push(op, &Vec::from_iter(tiles.iter().map(|tile| tile.0)), vec![region], &results);
    results.map(Tile)
}

fn values<const N: usize>(registers: &[Reg]) -> [Value; N] {
    std::array::from_fn(|index| Value(registers[index]))
}

/// Tiles whose elements follow from their number.
pub fn generate<const N: usize>(extents: &'static [usize], element: impl Fn(Value) -> [Value; N]) -> [Tile; N] {
    let op = Op::Map { elements: extents.iter().product() };
    per_element(op, &[], &[DType::I32], extents, |taken| element(Value(taken[0])))
}

/// A tile whose elements follow from their number and from those of other tiles.
pub fn map<const N: usize>(tiles: [Tile; N], element: impl Fn(Value, [Value; N]) -> Value) -> Tile {
    map_to(&tiles, |number, taken| [element(number, values(taken))])[0]
}

/// As [`map`], for any number of tiles but none.
pub fn map_all(tiles: &[Tile], element: impl Fn(Vec<Value>) -> Value) -> Tile {
    map_to(tiles, |_, taken| [element(taken.iter().copied().map(Value).collect())])[0]
}

pub fn for_each<const N: usize>(tiles: [Tile; N], visit: impl Fn(Value, [Value; N])) {
    map_to(&tiles, |number, taken| {
        visit(number, values(taken));
        []
    });
}

fn map_to<const M: usize>(tiles: &[Tile], element: impl Fn(Value, &[Reg]) -> [Value; M]) -> [Tile; M] {
    let parameters: Vec<_> = [DType::I32].into_iter().chain(tiles.iter().map(|tile| tile.dtype())).collect();
    let (op, extents) = (Op::Map { elements: tiles[0].register().elements() }, tiles[0].register().extents);
    per_element(op, tiles, &parameters, extents, |taken| element(Value(taken[0]), &taken[1..]))
}

/// Combines along the last axis, in any order. What is left of a vector is read with [`Tile::only`].
pub fn reduce<const N: usize>(tiles: [Tile; N], combine: impl Fn([Value; N], [Value; N]) -> [Value; N]) -> [Tile; N] {
    let (&extent, kept) = tiles[0].register().extents.split_last().expect("a tile has an axis");
    let (op, parameters) = (Op::Reduce { extent, inner: 1 }, tiles.map(Tile::dtype).repeat(2));
    per_element(op, &tiles, &parameters, kept, |taken| combine(values(taken), values(&taken[N..])))
}

impl Tile {
    /// Zeros, which [`Tile::set`] and [`Tile::add_product`] can change.
    pub fn variable(dtype: DType, extents: &'static [usize]) -> Tile {
        Tile(builder::define(Op::Zero, &[], Register { mutable: true, ..Register::new(dtype, extents) }))
    }

    fn register(self) -> Register {
        builder::register(self.0)
    }

    fn dtype(self) -> DType {
        self.register().dtype
    }

    pub fn only(self) -> Value {
        Value(self.0)
    }

    pub fn at(self, number: Value) -> Value {
        Value(builder::scalar(Op::Get, &[self.0, number.0], self.dtype()))
    }

    pub fn set(self, values: Tile) {
        builder::effect(Op::Assign, &[self.0, values.0]);
    }

    pub fn add_product(self, a: Tile, b: Tile) {
        builder::effect(Op::Matmul, &[self.0, a.0, b.0]);
    }

    /// As [`reduce`], for one tile.
    pub fn fold(self, combine: impl Fn(Value, Value) -> Value) -> Tile {
        reduce([self], |[a], [b]| [combine(a, b)])[0]
    }

    pub fn scan(self, combine: impl Fn(Value, Value) -> Value) -> Tile {
        let body = |taken: &[Reg]| [combine(Value(taken[0]), Value(taken[1]))];
        per_element(Op::Scan, &[self], &[self.dtype(); 2], self.register().extents, body)[0]
    }
}
