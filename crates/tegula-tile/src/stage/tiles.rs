//! The operations on tiles that the IR has of its own.

use tegula_core::DType;

use super::staged::{Staged, mutate, unit};
use crate::builder::{self, Tile, Value, map_registers, register};
use crate::ir::{Extents, Op, Reg, Register, Storage};
use crate::types::shape::TileShape;

/// Applies `scalar` to each field of some values. A scalar meets every field.
pub fn by_field<const N: usize>(values: &[Vec<Reg>; N], scalar: &dyn Fn([Reg; N]) -> Reg) -> Vec<Reg> {
    let fields = values.iter().map(Vec::len).max().unwrap_or(0);
    (0..fields).map(|field| scalar(values.each_ref().map(|value| value[field % value.len()]))).collect()
}

/// Applies `body` to each element of some tiles and values. A value meets every element.
pub fn by_element<const N: usize>(operands: [Vec<Reg>; N], body: &dyn Fn(&[Vec<Reg>; N]) -> Vec<Reg>) -> Vec<Reg> {
    let tiles: Vec<_> = operands.iter().flatten().copied().filter(|&reg| register(reg).is_tile()).collect();
    let Some(&first) = tiles.first() else { return body(&operands) };
    map_registers(&register(first).extents, &tiles, &mut |parameters| {
        let element = |reg: &Reg| tiles.iter().position(|tile| tile == reg).map_or(*reg, |i| parameters[1 + i]);
        body(&operands.each_ref().map(|operand| operand.iter().map(element).collect()))
    })
}

/// Applies `scalar` to each field of each element.
pub fn elementwise<const N: usize>(operands: [Vec<Reg>; N], scalar: &dyn Fn([Reg; N]) -> Reg) -> Vec<Reg> {
    by_element(operands, &|values| by_field(values, scalar))
}

pub fn generate<S: TileShape, T, Out>(mut element: impl FnMut(Staged<i32>) -> Staged<T>) -> Staged<Out> {
    Staged::holding(map_registers(S::EXTENTS, &[], &mut |position| {
        element(Staged::holding(position.to_vec())).by_value()
    }))
}

pub fn map<S: TileShape, In, T, U, Out>(tiles: Staged<In>, mut f: impl FnMut(Staged<T>) -> Staged<U>) -> Staged<Out> {
    let mut body = |parameters: &[Reg]| f(Staged::holding(parameters[1..].to_vec())).by_value();
    Staged::holding(map_registers(S::EXTENTS, &tiles.registers(), &mut body))
}

/// A reduction or a scan.
pub fn combine<In, T, Out>(
    op: Op,
    tile: Staged<In>,
    extents: &[usize],
    combine: impl Fn(Staged<T>, Staged<T>) -> Staged<T>,
) -> Staged<Out> {
    let tiles = tile.registers();
    Staged::holding(builder::combine(op, &tiles, extents, &mut |parameters| {
        let (a, b) = parameters.split_at(tiles.len());
        combine(Staged::holding(a.to_vec()), Staged::holding(b.to_vec())).by_value()
    }))
}

/// A reduction or a scan by an operator.
pub fn combine_by<In, Out>(op: Op, tile: Staged<In>, extents: &[usize]) -> Staged<Out> {
    Staged::holding(builder::combine_by(op, &tile.registers(), extents))
}

/// Applies `f` to the tile of each field.
pub fn each_field<In, Out>(tile: Staged<In>, f: impl Fn(Tile) -> Tile) -> Staged<Out> {
    Staged::holding(tile.registers().into_iter().map(|field| f(Tile(field)).0).collect())
}

/// The fields of a value, for the builder.
pub fn values<T>(value: Staged<T>) -> Vec<Value> {
    value.registers().into_iter().map(Value).collect()
}

pub fn copy<In, Out>(tile: Staged<In>, extents: &[usize], storage: Storage) -> Staged<Out> {
    let copy = |reg| {
        builder::define(
            Op::Copy,
            &[reg],
            Register { extents: Extents::new(extents), storage, mutable: false, ..register(reg) },
        )
    };
    Staged::holding(tile.registers().into_iter().map(copy).collect())
}

pub fn get<In, T>(tile: Staged<In>, position: Staged<i32>) -> Staged<T> {
    let get = |field| builder::scalar(Op::Get, &[field, position.register()], register(field).dtype);
    Staged::holding(tile.registers().into_iter().map(get).collect())
}

/// `Set` or `Scatter`. A sum leaves the `bool` fields of a struct as they are.
pub fn put<In, At, T>(op: Op, tile: Staged<In>, at: Staged<At>, values: Staged<T>) -> Staged<()> {
    for (field, value) in tile.registers().into_iter().zip(values.registers()) {
        if op != (Op::Scatter { add: true }) || register(field).dtype != DType::Bool {
            mutate(op.clone(), &[field, at.register(), value]);
        }
    }
    unit()
}
