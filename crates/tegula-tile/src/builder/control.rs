//! Branches, loops, and the variables that they carry.

use crate::builder;
use crate::ir::{Label, Op, Reg, Region, Register};

use super::Value;

#[derive(Clone, Copy)]
pub struct Variable(pub Reg);

impl Variable {
    pub fn new(first: Value) -> Variable {
        Variable(builder::define(Op::Copy, &[first.0], Register { mutable: true, ..Register::scalar(first.dtype()) }))
    }

    pub fn get(self) -> Value {
        Value(builder::snapshot(self.0))
    }

    pub fn set(self, value: Value) {
        builder::effect(Op::Assign, &[self.0, value.0]);
    }
}

fn region(body: impl FnOnce()) -> Region {
    builder::region(body).0
}

pub fn when(condition: Value, then: impl FnOnce()) {
    branch(condition, then, || {});
}

pub fn branch(condition: Value, then: impl FnOnce(), otherwise: impl FnOnce()) {
    builder::push(Op::If, &[condition.0], vec![region(then), region(otherwise)], &[]);
}

/// A label that no scope has yet.
pub fn label() -> Label {
    builder::with(|builder| {
        builder.exits.push(None);
        Label(builder.exits.len() - 1)
    })
}

/// Code that [`exit`] can leave. A scope around a loop serves `break`, and one around its body serves `continue`.
pub fn scope(body: impl FnOnce(Label)) {
    let label = label();
    builder::push(Op::Scope(label), &[], vec![region(|| body(label))], &[]);
}

pub fn exit(scope: Label) {
    builder::effect(Op::Exit(scope), &[]);
}

/// Each trip must bring the end nearer: the loop counts as one that ends, so nothing guards it.
pub fn repeat_while(condition: impl FnOnce() -> Value, body: impl FnOnce()) {
    repeat_in(label(), condition, body);
}

/// As [`repeat_while`], as the scope `done`. GPU lowering looks for exactly this form when it pipelines a loop.
pub fn repeat_in(done: Label, condition: impl FnOnce() -> Value, body: impl FnOnce()) {
    let trip = region(|| {
        branch(condition(), || {}, || exit(done));
        body();
    });
    let trips = region(|| builder::push(Op::Loop { counted: true }, &[], vec![trip], &[]));
    builder::push(Op::Scope(done), &[], vec![trips], &[]);
}

/// See [`Op::For`].
pub fn for_range(start: Value, end: Value, step: i32, body: impl FnOnce(Value)) {
    builder::require(step > 0, format_args!("a counted loop needs a positive step, not {step}"));
    let counter = builder::declare(Register::scalar(start.dtype()));
    let trip = Region { parameters: vec![counter], ..region(|| body(Value(counter))) };
    builder::push(Op::For { step }, &[start.0, end.0], vec![trip], &[]);
}
