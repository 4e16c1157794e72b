//! Control flow. Each body runs once, into a region of its own.

use std::marker::PhantomData;

use tegula_core::Code;

use super::staged::{Kind, Staged, assign_registers, unit};
use crate::builder::{self, Value, declare, define, effect, push, refuse, region};
use crate::ir::{Label, Location, Op, Reg, Region, Register, Text};
use crate::types::operands::Operand;

/// Calls are inlined, so this many open at once means recursion.
const MAX_DEPTH: usize = 64;

/// The end of a scope whose value is a `T`.
pub struct Exit<T>(Label, PhantomData<fn(T)>);

impl<T> Clone for Exit<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Exit<T> {}

/// Says that what follows comes from the caller's line.
#[track_caller]
pub fn here() {
    let location = Location::caller();
    builder::with(|builder| builder.location = location);
}

/// The value of code that control never leaves.
pub fn never<T: Kind>() -> Staged<T> {
    Staged::holding(T::registers().into_iter().map(|register| define(Op::Zero, &[], register)).collect())
}

/// Registers for a value that several paths deliver. They are defined once it is clear that they are needed.
fn meeting_place(types: Vec<Register>) -> Vec<Reg> {
    types.into_iter().map(|register| declare(Register { mutable: true, ..register })).collect()
}

fn define_all(registers: &[Reg]) {
    registers.iter().for_each(|&reg| push(Op::Zero, &[], vec![], &[reg]));
}

pub fn branch<T: Kind>(
    condition: Staged<bool>,
    then: impl FnOnce() -> Staged<T>,
    otherwise: impl FnOnce() -> Staged<T>,
) -> Staged<T> {
    let arms = [region(|| then().by_value()), region(|| otherwise().by_value())];
    Staged::holding(join_arms(condition.register(), arms, T::registers()))
}

fn join_arms(condition: Reg, [then, otherwise]: [(Region, Vec<Reg>); 2], types: Vec<Register>) -> Vec<Reg> {
    if let Some(condition) = builder::known(condition) {
        let (taken, value) = if condition.to() { then } else { otherwise };
        builder::extend(taken.instructions);
        return value;
    }
    let results = meeting_place(types);
    let regions = [then, otherwise].map(|arm| deliver(arm, &results));
    define_all(&results);
    push(Op::If, &[condition], regions.into(), &[]);
    results
}

/// The same region, which now ends by assigning its value to `results`.
fn deliver((body, value): (Region, Vec<Reg>), results: &[Reg]) -> Region {
    let (delivering, ()) = region(|| {
        builder::extend(body.instructions);
        assign_registers(results, &value);
    });
    delivering
}

/// Runs `body`, inside a scope only if it exits one.
fn scope<T>(body: impl FnOnce(Exit<T>) -> Staged<T>) -> Staged<T> {
    let label = builder::label();
    let (body, value) = region(|| body(Exit(label, PhantomData)));
    let Some(results) = builder::with(|builder| builder.exits[label.0].take()) else {
        builder::extend(body.instructions);
        return value;
    };
    define_all(&results);
    push(Op::Scope(label), &[], vec![deliver((body, value.by_value()), &results)], &[]);
    Staged::holding(results)
}

pub fn exit<T: Kind, Never: Kind>(Exit(label, _): Exit<T>, value: Staged<T>) -> Staged<Never> {
    leave(label, &value.by_value(), T::registers());
    never()
}

fn leave(label: Label, value: &[Reg], types: Vec<Register>) {
    let results = builder::with(|builder| builder.exits[label.0].take()).unwrap_or_else(|| meeting_place(types));
    assign_registers(&results, value);
    builder::with(|builder| builder.exits[label.0] = Some(results));
    effect(Op::Exit(label), &[]);
}

/// The body of a function or a closure, which `return` exits.
pub fn function<T: Kind>(body: impl FnOnce(Exit<T>) -> Staged<T>) -> Staged<T> {
    let Some(caller) = enter() else { return never() };
    let value = scope(body);
    builder::with(|builder| (builder.depth, builder.location) = (builder.depth - 1, caller));
    value
}

fn enter() -> Option<Location> {
    if builder::with(|builder| builder.depth) == MAX_DEPTH {
        refuse("a kernel's helpers cannot be recursive");
    }
    builder::with(|builder| {
        builder.depth += usize::from(builder.error.is_none());
        builder.error.is_none().then(|| builder.location.clone())
    })
}

/// `body` takes the exits of `break` and of `continue`.
pub fn repeat(body: impl FnOnce(Exit<()>, Exit<()>) -> Staged<()>) -> Staged<()> {
    scope(|done| {
        let (trip, _) = region(|| scope(|next| body(done, next)));
        push(Op::Loop { counted: false }, &[], vec![trip], &[]);
        unit()
    })
}

pub fn repeat_while(
    condition: impl FnOnce() -> Staged<bool>,
    body: impl FnOnce(Exit<()>, Exit<()>) -> Staged<()>,
) -> Staged<()> {
    repeat(|done, next| {
        exit_unless(condition().register(), done);
        body(done, next)
    })
}

pub fn count(
    start: Staged<i32>,
    end: Staged<i32>,
    body: impl FnOnce(Staged<i32>, Exit<()>, Exit<()>) -> Staged<()>,
) -> Staged<()> {
    scope(|done| {
        let trip = |counter: Value| _ = scope(|next| body(Staged::holding(vec![counter.0]), done, next));
        builder::for_range(Value(start.register()), Value(end.register()), 1, trip);
        unit()
    })
}

fn exit_unless(condition: Reg, done: Exit<()>) {
    branch(Staged::holding(vec![condition]), unit, || exit(done, unit()));
}

pub fn shown<A: Operand>(value: &Staged<A>) -> Vec<Reg> {
    value.registers().into_iter().map(builder::snapshot).collect()
}

fn text(pieces: &[&str], values: &[Vec<Reg>]) -> Text {
    Text::new(pieces, values.iter().map(Vec::len).collect())
}

pub fn print(pieces: &[&str], values: &[Vec<Reg>]) -> Staged<()> {
    let mut line = text(pieces, values);
    line.pieces.last_mut().into_iter().for_each(|last| last.push('\n'));
    effect(Op::Print(line), &values.concat());
    unit()
}

pub fn fail<Never: Kind>(pieces: &[&str], values: &[Vec<Reg>]) -> Staged<Never> {
    fail_with(Code::InvalidArgument, pieces, values)
}

pub(crate) fn fail_with<Never: Kind>(code: Code, pieces: &[&str], values: &[Vec<Reg>]) -> Staged<Never> {
    effect(Op::Fail(code, text(pieces, values)), &values.concat());
    never()
}
