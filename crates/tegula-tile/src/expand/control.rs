//! Counted loops and bounds checks.

use tegula_core::Code;

use crate::builder::{self, Value, Variable};
use crate::ir::{Instruction, Label, Op, Reg, Text, Unary};

/// Takes the loop out of a scope that holds nothing else, as the one that `break` leaves does. The loop can then end by
/// that scope, and a GPU needs no flag to leave two.
pub fn loop_in_scope(scope: &mut Instruction, wanted: impl Fn(&Instruction) -> bool) -> Option<(Label, Instruction)> {
    let Op::Scope(label) = scope.op else { return None };
    let inside = &mut scope.regions[0].instructions;
    let is_loop = matches!(&inside[..], [only] if matches!(only.op, Op::For { .. }) && wanted(only));
    is_loop.then(|| (label, inside.remove(0)))
}

/// A `Loop` in the scope `done`.
pub fn counted_loop(Instruction { op, operands, mut regions, .. }: Instruction, done: Label) -> Vec<Reg> {
    let (Op::For { step }, body) = (op, regions.remove(0)) else { unreachable!("only a `For` is counted") };
    let (next, end) = (Variable::new(Value(operands[0])), Value(builder::snapshot(operands[1])));
    let counter = Value(body.parameters[0]);
    let goes_on = || {
        builder::push(Op::Copy, &[next.0], vec![], &[counter.0]);
        counter.lt(end)
    };
    builder::repeat_in(done, goes_on, || {
        next.set(counter + step);
        builder::extend(body.instructions);
    });
    vec![]
}

pub fn check_index(operands: &[Reg]) -> Vec<Reg> {
    let (index, extents) = operands.split_at(operands.len() / 2);
    let fail = Op::Fail(Code::IndexOutOfRange, Text::out_of_range(index.len()));
    builder::when(Value(builder::is_inside(index, extents)).unary(Unary::Not), || builder::effect(fail, operands));
    vec![]
}
