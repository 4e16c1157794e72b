//! What a kernel is given: its place in the grid, values and arrays.

use tegula_core::DType;

use super::control::branch;
use super::staged::{Kind, Staged, borrow, unit};
use crate::builder::{self, add_parameter, define, effect, scalar};
use crate::cpu::array::Array;
use crate::ir::{Access, Atomic, Binary, Compare, ElementLayout, Field, Op, Parameter, Reg, Register};
use crate::types::shape::TileShape;
use crate::types::tile::Tile;
use crate::types::value::Value;

pub fn position<const RANK: usize>() -> Staged<[i32; RANK]> {
    per_axis(Op::Position)
}

pub fn grid<const RANK: usize>() -> Staged<[i32; RANK]> {
    per_axis(Op::GridExtent)
}

fn per_axis<const RANK: usize>(op: impl Fn(usize) -> Op) -> Staged<[i32; RANK]> {
    Staged::holding((0..RANK).map(|axis| scalar(op(axis), &[], DType::I32)).collect())
}

fn fields_of<T: Value>(parameter: usize) -> impl Iterator<Item = (Field, DType)> {
    T::registers().into_iter().enumerate().map(move |(field, register)| (Field { parameter, field }, register.dtype))
}

pub fn value_parameter<T: Value>(name: &str) -> Staged<T> {
    let parameter = add_parameter(Parameter {
        name: name.into(),
        element: ElementLayout::of::<T>(),
        rank: 0,
        access: Access::Value,
    });
    Staged::holding(fields_of::<T>(parameter).map(|(field, dtype)| scalar(Op::Argument(field), &[], dtype)).collect())
}

pub fn array_parameter<'a, T: Value, const RANK: usize>(name: &str, writable: bool) -> Staged<Array<'a, T, RANK>> {
    let access = if writable { Access::Write } else { Access::Read };
    array(add_parameter(Parameter { name: name.into(), element: ElementLayout::of::<T>(), rank: RANK, access }), vec![])
}

fn array<'a, T, const RANK: usize>(parameter: usize, fixed: Vec<Reg>) -> Staged<Array<'a, T, RANK>> {
    borrow(Staged::numbered(builder::with(|builder| {
        builder.arrays.push((parameter, fixed));
        builder.arrays.len() - 1
    })))
}

impl<'a, T: Value, const RANK: usize> Staged<Array<'a, T, RANK>> {
    /// All of a parameter that has been added already.
    pub(crate) fn of_parameter(parameter: usize) -> Self {
        array(parameter, vec![])
    }

    /// The parameter, and the leading coordinates that make this a row of it.
    fn origin(self) -> (usize, Vec<Reg>) {
        builder::with(|builder| builder.arrays[self.start].clone())
    }

    /// Calls `record` for each field, with that field of each of `values` and then the index as its operands.
    fn each_field<R>(
        self,
        values: &[Vec<Reg>],
        index: Staged<[i32; RANK]>,
        record: impl Fn(Field, DType, &[Reg]) -> R,
    ) -> Vec<R> {
        let (parameter, fixed) = self.origin();
        let index = [fixed, index.registers()].concat();
        let operands = |field: Field| values.iter().map(move |value| value[field.field]).chain(index.clone());
        fields_of::<T>(parameter).map(|(field, dtype)| record(field, dtype, &Vec::from_iter(operands(field)))).collect()
    }

    pub(crate) fn ir_extents(self) -> Staged<[i32; RANK]> {
        let (parameter, fixed) = self.origin();
        per_axis(|axis| Op::ArrayExtent { parameter, axis: fixed.len() + axis })
    }

    pub(crate) fn ir_row<const REST: usize>(self, index: Staged<[i32; 1]>) -> Staged<Array<'a, T, REST>> {
        let (parameter, fixed) = self.origin();
        array(parameter, [fixed, index.registers()].concat())
    }

    pub(crate) fn ir_read(self, index: Staged<[i32; RANK]>) -> Staged<T> {
        Staged::holding(self.each_field(&[], index, |field, dtype, operands| scalar(Op::Read(field), operands, dtype)))
    }

    /// `Write` for a value, or `Store` for a tile.
    pub(crate) fn ir_write<V>(self, op: fn(Field) -> Op, index: Staged<[i32; RANK]>, value: Staged<V>) -> Staged<()> {
        self.each_field(&[value.registers()], index, |field, _, operands| effect(op(field), operands));
        unit()
    }

    /// Assigns each scalar of `operands`, but for those that are 0 there and 1 in `over_ones`.
    pub(crate) fn ir_assign(
        self,
        operator: Option<Binary>,
        index: Staged<[i32; RANK]>,
        operands: Staged<T>,
        over_ones: Staged<T>,
    ) -> Staged<()> {
        self.each_field(&[over_ones.registers(), operands.registers()], index, |field, dtype, registers| {
            assign_field(operator, field, dtype, registers[0], &registers[1..])
        });
        unit()
    }

    pub(crate) fn ir_atomic(
        self,
        atomic: Atomic,
        index: Staged<[i32; RANK]>,
        value: Staged<T>,
        expected: Staged<T>,
    ) -> Staged<T> {
        Staged::holding(self.each_field(&[value.registers(), expected.registers()], index, |field, dtype, operands| {
            match (atomic, dtype) {
                (Atomic::Add, DType::Bool) => scalar(Op::Read(field), &operands[2..], dtype),
                _ => scalar(Op::Atomic(atomic, field), operands, dtype),
            }
        }))
    }

    pub(crate) fn ir_load<S: TileShape>(self, offset: Staged<[i32; RANK]>, padding: Staged<T>) -> Staged<Tile<T, S>> {
        Staged::holding(self.each_field(&[padding.registers()], offset, |field, dtype, operands| {
            define(Op::Load(field), operands, Register::new(dtype, S::EXTENTS))
        }))
    }
}

/// `operands` are the value, and then the index.
fn assign_field(operator: Option<Binary>, field: Field, dtype: DType, over_ones: Reg, operands: &[Reg]) -> Staged<()> {
    let assign = || {
        match operator {
            None => effect(Op::Write(field), operands),
            Some(operator) if operator.admits(dtype) => effect(Op::Update(operator, field), operands),
            Some(_) => {}
        }
        unit()
    };
    if over_ones == operands[0] {
        return assign();
    }
    let is = |reg, value: i32| builder::compare(Compare::Eq, reg, builder::literal(dtype, value.into()));
    let is_left_alone = builder::binary(Binary::And, is(operands[0], 0), is(over_ones, 1));
    branch(Staged::holding(vec![is_left_alone]), unit, assign)
}
