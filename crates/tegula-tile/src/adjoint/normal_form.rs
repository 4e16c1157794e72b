//! Rewrites a program into the few forms that have rules.
//!
//! - There are no scopes or exits. An exit clears a flag, and the code that it skipped is in a branch on that flag.
//! - A `For` makes all of its trips. Any other loop is a `Loop` with one operand, and repeats while that is true. Only
//!   this pass knows that form: [`replay`](super::replay) gives it back as ordinary IR.
//! - Checks and prints are gone, since the program has made them.
//! - An active operation that has no rule is said with others that have.

use std::mem::take;

use tegula_core::{DType, Result};

use super::activity::Activity;
use crate::builder::{self, Tile, Value, Variable, constant};
use crate::ir::{Binary, Instruction, Label, Op, Program, Reg, Region};

pub fn of(program: Program, activity: &Activity) -> Result<Program> {
    let mut program = program.expand(|_, instruction| {
        let has_rule = match instruction.op {
            Op::ReduceBy { op, .. } => op != Binary::Mul,
            Op::ScanBy(op) => op == Binary::Add,
            Op::Lu | Op::Ldlt => false,
            _ => true,
        };
        !has_rule && activity.concerns(instruction)
    });
    let body = take(&mut program.body);
    let mut rewriter = Rewriter { activity, open: vec![], is_in_open_loop: false };
    builder::record_body(program, 0, || rewriter.instructions(body.instructions))
}

struct Rewriter<'a> {
    activity: &'a Activity,
    /// The scopes and loops around the instruction at hand, each with the flag that says it has not been left.
    open: Vec<(Option<Label>, Variable)>,
    is_in_open_loop: bool,
}

/// Whether a replay leaves it out. A failure may be all that ends a loop.
pub fn is_only_a_report(op: &Op, is_in_open_loop: bool) -> bool {
    matches!(op, Op::Print(_) | Op::CheckIndex) || matches!(op, Op::Fail(..)) && !is_in_open_loop
}

/// Lets a region that always fails give its results, as it must once the failure is dropped.
pub fn give_zeros_for_failure(region: &mut Region) {
    if region.instructions.pop_if(|last| matches!(last.op, Op::Fail(..))).is_some() {
        let zero = |result: &mut Reg| *result = constant(0, Value(*result).dtype()).0;
        region.instructions.extend(builder::region(|| region.results.iter_mut().for_each(zero)).0.instructions);
    }
}

impl Rewriter<'_> {
    fn instructions(&mut self, instructions: Vec<Instruction>) {
        let mut rest = instructions.into_iter();
        while let Some(instruction) = rest.next() {
            let may_leave = instruction.leaves(&|_| true);
            self.instruction(instruction);
            if may_leave && rest.len() > 0 {
                // An exit clears the flags of all that it leaves, so the innermost tells.
                let (_, goes_on) = *self.open.last().expect("an exit is inside its scope");
                return builder::when(goes_on.get(), || self.instructions(rest.collect()));
            }
        }
    }

    fn region(&mut self, region: &mut Region) {
        if !region.results.is_empty() {
            give_zeros_for_failure(region);
        }
        region.instructions = builder::region(|| self.instructions(take(&mut region.instructions))).0.instructions;
    }

    fn within(&mut self, label: Option<Label>, body: impl FnOnce(&mut Self, Variable)) {
        let goes_on = Variable::new(constant(true, DType::Bool));
        self.open.push((label, goes_on));
        body(self, goes_on);
        self.open.pop();
    }

    fn instruction(&mut self, mut instruction: Instruction) {
        builder::locate(&instruction.location);
        match instruction.op {
            ref op if is_only_a_report(op, self.is_in_open_loop) => {}
            Op::Scope(label) => {
                self.within(Some(label), |this, _| this.instructions(instruction.regions.remove(0).instructions));
            }
            Op::Exit(label) => {
                let scope = self.open.iter().rposition(|open| open.0 == Some(label)).expect("it is inside its scope");
                self.open[scope..].iter().for_each(|(_, goes_on)| goes_on.set(constant(false, DType::Bool)));
            }
            Op::Loop { counted } => self.within(None, |this, goes_on| {
                let outer = this.is_in_open_loop;
                this.is_in_open_loop |= !counted;
                this.region(&mut instruction.regions[0]);
                this.is_in_open_loop = outer;
                builder::extend([Instruction { operands: vec![goes_on.0], ..instruction }]);
            }),
            Op::For { step } if instruction.leaves(&|_| true) => self.loop_with_exits(instruction, step),
            Op::Reduce { .. } | Op::Scan if self.activity.concerns(&instruction) => {
                self.region(&mut instruction.regions[0]);
                combine_by_doubling(instruction);
            }
            ref op => {
                // A custom gradient's own code is run, and not differentiated.
                let count = if *op == Op::CustomGradient { 1 } else { instruction.regions.len() };
                instruction.regions[..count].iter_mut().for_each(|region| self.region(region));
                builder::extend([instruction]);
            }
        }
    }

    fn loop_with_exits(&mut self, Instruction { operands, mut regions, .. }: Instruction, step: i32) {
        let (next, end) = (Variable::new(Value(operands[0])), Value(builder::snapshot(operands[1])));
        let Region { parameters, instructions, .. } = regions.remove(0);
        self.within(None, |this, goes_on| {
            goes_on.set(next.get().lt(end));
            let (trip, ()) = builder::region(|| {
                builder::push(Op::Copy, &[next.0], vec![], &parameters);
                next.set(Value(parameters[0]) + step);
                this.instructions(instructions);
                goes_on.set(goes_on.get() & next.get().lt(end));
            });
            builder::push(Op::Loop { counted: true }, &[goes_on.0], vec![trip], &[]);
        });
    }
}

/// Hillis and Steele's scan: in each round, an element joins the one that is twice as far back as in the last. A
/// reduction is its final element.
fn combine_by_doubling(Instruction { op, operands, mut regions, results, .. }: Instruction) {
    let (extents, elements) = (Tile(operands[0]).extents(), builder::register(operands[0]).elements());
    let (extent, inner) = if let Op::Reduce { extent, inner } = op { (extent, inner) } else { (elements, 1) };
    let sums = Vec::from_iter(operands.iter().map(|&tile| Tile(tile).to_variable()));
    let (mut join, rounds) = (regions.remove(0), extent.next_power_of_two().ilog2() as usize);
    builder::for_range(Value::index(0), Value::index(rounds), 1, |round| {
        let (distance, zero) = (Value::index(1) << round, Value::index(0));
        let earlier = sums.iter().map(|sum| sum.view(&[elements], zero - distance * inner as i32, &[zero + 1]).0);
        let tiles = Vec::from_iter(earlier.chain(sums.iter().map(|sum| sum.0)));
        let joined = builder::map_registers(&extents, &tiles, &mut |taken| {
            let own = Vec::from_iter(taken[1 + sums.len()..].iter().map(|&own| Variable::new(Value(own))));
            builder::when((Value(taken[0]) / inner as i32 % extent as i32).ge(distance), || {
                let given = taken[1..].iter().zip(&join.parameters);
                given.for_each(|(&value, &parameter)| builder::push(Op::Copy, &[value], vec![], &[parameter]));
                builder::extend(take(&mut join.instructions));
                own.iter().zip(&join.results).for_each(|(own, &result)| own.set(Value(result)));
            });
            own.iter().map(|own| own.get().0).collect()
        });
        sums.iter().zip(joined).for_each(|(sum, joined)| sum.set(Tile(joined)));
    });
    for (sum, result) in sums.into_iter().zip(results) {
        let [start, strides @ ..] = [(extent - 1) * inner, extent * inner, 1].map(Value::index);
        let value = match op {
            Op::Scan => sum.0,
            _ if builder::register(result).is_tile() => {
                sum.view(&[elements / extent / inner, inner], start, &strides).0
            }
            _ => sum.at(start).0,
        };
        builder::push(Op::Copy, &[value], vec![], &[result]);
    }
}
