//! Constants and operators. On tiles, each operator is a map.

use tegula_core::{DType, Scalar};

use super::staged::Staged;
use super::tiles::{by_element, by_field, elementwise};
use crate::builder::{self, refuse, register};
use crate::cpu::support as cpu;
use crate::ir::operator::Operator;
use crate::ir::{Binary, Compare, Op, Reg, Unary};
use crate::types::literal::{Constant, FloatLiteral, IntegerLiteral};
use crate::types::number::Primitive;
use crate::types::operands::{Component, Counts, Operand, Zip, Zipped};
use crate::types::shape::{Axis, TileShape};
use crate::types::value::{fields, to_scalars};

pub fn constant<C: Constant>(constant: C) -> Staged<C::Value> {
    if let Some(exact) = constant.exact() {
        check_range(exact, DType::I32);
    }
    Staged::holding(constants(fields::<C::Value>(), to_scalars(constant.value())))
}

fn constants(fields: Vec<(usize, DType)>, values: Vec<Scalar>) -> Vec<Reg> {
    fields.into_iter().zip(values).map(|((_, dtype), value)| builder::literal(dtype, value)).collect()
}

/// rustc would have said this, had it known the literal's type.
fn check_range(value: i128, dtype: DType) {
    let bits = 8 * dtype.size() as u32;
    let lowest = if dtype.is_signed() { -1 << (bits - 1) } else { 0 };
    if dtype.is_integer() && !(lowest..lowest + (1 << bits)).contains(&value) {
        refuse(format!("{value} does not fit in `{dtype}`"));
    }
}

pub fn float<T: Primitive, Key: FloatLiteral<T>>(value: f64, key: Key) -> Staged<T> {
    constant(cpu::float::<T, _>(value, key))
}

pub fn integer<T: Primitive, Key: IntegerLiteral<T>>(value: i128, key: Key) -> Staged<T> {
    check_range(value, T::DTYPE);
    constant(cpu::integer::<T, _>(value, key))
}

pub fn wide_integer(value: i128) -> Staged<i64> {
    check_range(value, DType::I64);
    constant(cpu::wide_integer(value))
}

pub fn typed<T>(value: Staged<T>) -> Staged<T> {
    value
}

pub fn like<A: Operand>(_: &Staged<A>, number: Staged<Component<A>>) -> Staged<Component<A>> {
    number
}

pub fn shape<S: TileShape>() -> Staged<S> {
    Staged::numbered(0)
}

pub fn axis<const AXIS: usize>() -> Staged<Axis<AXIS>> {
    Staged::numbered(0)
}

pub fn unary<O: Operator<Unary>, A: Operand>(_: O, a: &Staged<A>) -> Staged<A::Of<A::Element>> {
    Staged::holding(apply_unary(O::OP, a.registers()))
}

fn apply_unary(op: Unary, a: Vec<Reg>) -> Vec<Reg> {
    elementwise([a], &|[x]| match (register(x).dtype, builder::known(x)) {
        // So that the check of a constant subscript leaves no trace.
        (dtype, Some(known)) if op == Unary::Not => builder::literal(dtype, op.evaluate(dtype, known)),
        (dtype, _) if op.admits(dtype) => builder::scalar(Op::Unary(op), &[x], dtype),
        _ => builder::snapshot(x),
    })
}

pub fn binary<O: Operator<Binary>, A: Zip<B>, B>(
    _: O,
    a: &Staged<A>,
    b: &Staged<B>,
) -> Staged<Zipped<A, B, A::Common>> {
    let apply =
        |[a, b]: [Reg; 2]| if O::GIVES_RIGHT_OPERAND { builder::snapshot(b) } else { builder::binary(O::OP, a, b) };
    Staged::holding(elementwise([a.registers(), b.registers()], &apply))
}

pub fn shift<O: Operator<Binary>, A: Operand + Zip<Counts<A, B>>, B: Operand>(
    operator: O,
    a: &Staged<A>,
    b: &Staged<B>,
) -> Staged<Zipped<A, Counts<A, B>, A::Common>> {
    binary(operator, a, &cast::<Component<A>, B>(b))
}

pub fn compare<O: Operator<Compare>, A: Zip<B>, B>(_: O, a: &Staged<A>, b: &Staged<B>) -> Staged<Zipped<A, B, bool>> {
    Staged::holding(by_element([a.registers(), b.registers()], &|values| vec![compare_values(O::OP, values)]))
}

fn compare_values(op: Compare, values: &[Vec<Reg>; 2]) -> Reg {
    let (answers, (join, of_none)) = (by_field(values, &|[a, b]| builder::compare(op, a, b)), op.over_fields());
    let joined = answers.into_iter().reduce(|a, b| builder::binary(join, a, b));
    joined.unwrap_or_else(|| builder::literal(DType::Bool, of_none.into()))
}

pub fn each<A: Operand, B>(
    a: &Staged<A>,
    argument: Staged<B>,
    f: impl Fn(Staged<A::Element>, Staged<B>) -> Staged<A::Element>,
) -> Staged<A::Of<A::Element>> {
    Staged::holding(by_element([a.registers()], &|[value]| f(Staged::holding(value.clone()), argument).registers()))
}

pub fn cast<U: Primitive, A: Operand>(a: &Staged<A>) -> Staged<A::Of<U>> {
    Staged::holding(elementwise([a.registers()], &|[x]| builder::cast(x, U::DTYPE)))
}
