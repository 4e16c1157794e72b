//! Makes one step of a loop that only does arithmetic until a test ends it, as an iteration to a fixed point does.
//!
//! The lanes then run in groups of 64 or 128, and each group stops as soon as its own lanes have left the loop. The code
//! that a lane runs as it leaves is put off until all have left.

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_core::DType;
use tegula_math::CHUNK;
use tegula_simd::formula::{Comparison, MAX_VALUES, Operation, Operator, Recurrence, Run, Test};

use super::allocation::is_copy;
use super::fallback::FORMULA_CHUNK;
use super::lanes::Words;
use super::planner::Planner;
use super::scalars::Register;
use super::{Machine, Step, formulas};
use crate::ir::{Binary, Compare, Instruction, Op, Reg, Region, Unary};

/// A trip, as a function of the values with which it starts. Until their count is known, inputs are numbered from
/// `MAX_VALUES` on, and results from 0.
#[derive(Default)]
struct Trip<'a> {
    inputs: Vec<Reg>,
    operations: Vec<Operation>,
    /// What each home holds by now.
    values: FxHashMap<Reg, usize>,
    /// For each `bool`, the tests that all pass if it is true.
    conditions: FxHashMap<Reg, Vec<Test>>,
    variables: FxHashSet<Reg>,
    exits: Vec<Exit<'a>>,
}

/// A branch whose arm leaves the loop.
struct Exit<'a> {
    tests: Vec<Test>,
    arm: &'a Region,
    /// What the arm reads that the loop computes.
    reads: Vec<(Reg, usize)>,
}

impl<'a> Trip<'a> {
    /// `None` if the body does anything else, or if one of its variables is needed after the loop.
    fn of(planner: &Planner, body: &'a Region) -> Option<Trip<'a>> {
        let assigns = |instruction: &&Instruction| instruction.op == Op::Assign;
        let variables = body.instructions.iter().filter(assigns).map(|assign| assign.operands[0]).collect();
        let mut trip = Trip { variables, ..Trip::default() };
        for instruction in body.instructions.iter().filter(|instruction| planner.is_needed(instruction)) {
            match (&instruction.op, &instruction.operands[..], &instruction.regions[..]) {
                (Op::Assign, ..) if planner.allocation.assignment(instruction).is_masked => return None,
                (Op::Assign, &[variable, source], _) => {
                    let value = trip.value(planner, source)?;
                    trip.values.insert(variable, value);
                }
                (Op::If, &[condition], [then, otherwise]) => {
                    let tests = trip.conditions.get(&planner.home(condition))?.clone();
                    let (tests, arm) = match (then.instructions.is_empty(), otherwise.instructions.is_empty()) {
                        (true, false) => (tests, otherwise),
                        (false, true) => (negated(&tests)?, then),
                        _ => return None,
                    };
                    // Not `Fail`, which must stop the later lanes at once, since they might never leave.
                    arm.instructions.last().filter(|last| matches!(last.op, Op::Exit(_)))?;
                    let reads = trip.reads(planner, arm)?;
                    trip.exits.push(Exit { tests, arm, reads });
                }
                _ => trip.compute(planner, instruction)?,
            }
            (trip.inputs.len() + trip.operations.len() <= MAX_VALUES).then_some(())?;
        }
        Some(trip).filter(|trip| !trip.exits.is_empty())
    }

    fn value(&mut self, planner: &Planner, reg: Reg) -> Option<usize> {
        let (home, register) = (planner.home(reg), planner.program[reg]);
        (register.dtype.size() == 4 && !register.is_tile()).then(|| {
            *self.values.entry(home).or_insert_with(|| {
                self.inputs.push(home);
                MAX_VALUES + self.inputs.len() - 1
            })
        })
    }

    fn compute(&mut self, planner: &Planner, instruction: &Instruction) -> Option<()> {
        let Instruction { op, operands, results, .. } = instruction;
        let (&result, &a, &b) = (results.first()?, operands.first()?, operands.last()?);
        let dtype = planner.program[a].dtype;
        if dtype == DType::Bool {
            let [a, b] = [a, b].map(|reg| self.conditions.get(&planner.home(reg)).map(Vec::as_slice));
            let tests = match op {
                Op::Binary(Binary::And) => Some([a?, b?].concat()).filter(|tests| tests.len() <= MAX_VALUES)?,
                Op::Unary(Unary::Not) => negated(a?)?,
                _ => return None,
            };
            self.conditions.insert(result, tests);
            return Some(());
        }
        let values = [self.value(planner, a)?, self.value(planner, b)?];
        if let Op::Compare(compare) = *op {
            let (operation, goes_on) = comparison(compare, dtype, values)?;
            self.conditions.insert(result, vec![Test { comparison: self.operations.len(), goes_on }]);
            self.operations.push(operation);
        } else if is_copy(planner.program, instruction) {
            self.values.insert(result, values[0]);
        } else {
            let operator = match op {
                Op::Binary(Binary::Add) if dtype.is_integer() => Operator::IntAdd,
                Op::Binary(Binary::Mul) if dtype.is_integer() => Operator::IntMul,
                _ => formulas::operator(&planner.program.registers, instruction)?,
            };
            self.values.insert(result, self.operations.len());
            self.operations.push((operator, values));
        }
        Some(())
    }

    fn reads(&mut self, planner: &Planner, arm: &Region) -> Option<Vec<(Reg, usize)>> {
        let mut homes = FxHashSet::default();
        arm.for_each(&mut |instruction @ Instruction { operands, regions, .. }| {
            // The operands of one that never runs may be dead, and their registers taken by others.
            if planner.is_needed(instruction) {
                let results = regions.iter().flat_map(|inner| &inner.results);
                homes.extend(operands.iter().chain(results).map(|&reg| planner.home(reg)));
            }
        });
        homes.retain(|home| {
            let is_computed = self.values.contains_key(home) && !self.inputs.contains(home);
            is_computed || self.variables.contains(home) || self.conditions.contains_key(home)
        });
        homes.into_iter().map(|home| Some((home, self.value(planner, home)?))).collect()
    }
}

/// An operation, and what it gives where the comparison is true.
fn comparison(compare: Compare, dtype: DType, values: [usize; 2]) -> Option<(Operation, bool)> {
    let (function, [a, b]) = compare.as_function(values);
    let (comparison, operands, truth) = match (function, dtype) {
        (Binary::Less, DType::F32) => (Comparison::Less, [a, b], true),
        (Binary::LessOrEqual, DType::F32) => (Comparison::LessOrEqual, [a, b], true),
        (Binary::Less, DType::I32) => (Comparison::IntLess, [a, b], true),
        (Binary::LessOrEqual, DType::I32) => (Comparison::IntLess, [b, a], false),
        _ => return None,
    };
    Some(((Operator::Compare(comparison), operands), truth))
}

fn negated(tests: &[Test]) -> Option<Vec<Test>> {
    let &[only] = tests else { return None };
    Some(vec![Test { goes_on: !only.goes_on, ..only }])
}

/// An [`Exit`], as the machine runs it.
struct Arm {
    tests: usize,
    /// These get the recurrence's outputs, in order.
    reads: Vec<Register>,
    steps: Vec<Step>,
}

impl Planner<'_> {
    /// Plans a loop with this body as a recurrence, and says so, if it is one.
    pub fn recurrence(&mut self, body: &Region) -> bool {
        let Some(Trip { inputs, operations, values, variables, exits, .. }) = Trip::of(self, body) else {
            return false;
        };
        let number = |value: usize| value.checked_sub(MAX_VALUES).unwrap_or(inputs.len() + value);
        let operations = Vec::from_iter(operations.into_iter().map(|(operator, pair)| (operator, pair.map(number))));
        let tests = exits.iter().flat_map(|exit| &exit.tests);
        let tests = Vec::from_iter(tests.map(|&test| Test { comparison: number(test.comparison), ..test }));
        let carried = inputs.iter().enumerate().filter(|(_, home)| variables.contains(home));
        let carried = carried.map(|(input, home)| [input, number(values[home])]).collect();
        let outputs = exits.iter().flat_map(|exit| &exit.reads).map(|&(_, value)| number(value)).collect();
        let cost = operations.len();
        let Some(recurrence) = Recurrence::new(inputs.len(), operations, tests, carried, outputs) else { return false };

        let arms = Vec::from_iter(exits.into_iter().map(|Exit { tests, arm, reads }| {
            let reads = reads.iter().map(|&(home, _)| self.register(home)).collect();
            Arm { tests: tests.len(), reads, steps: self.region(arm) }
        }));
        let inputs = self.registers(&inputs);
        self.push(move |machine| run(machine, &recurrence, &inputs, &arms, cost));
        true
    }
}

fn run(machine: &mut Machine<'_>, recurrence: &Recurrence, inputs: &[Register], arms: &[Arm], steps: usize) {
    let Machine { isa, scalars, active, cost, failure, .. } = machine;
    let (chunks, count) = (active.chunks(), |of: fn(&Arm) -> usize| arms.iter().map(of).sum::<usize>());
    let mut stopped = vec![Words::default(); count(|arm| arm.tests)];
    let mut outputs = vec![[0.0; CHUNK]; count(|arm| arm.reads.len()) * chunks.end];
    let (inputs, scratch) = scalars.as_inputs(*isa, inputs);
    let run = Run {
        chunks: chunks.clone(),
        inputs: &inputs,
        active: &active.words,
        stopped: stopped.iter_mut().map(|words| &mut words[..]).collect(),
        outputs: outputs.chunks_mut(chunks.end).collect(),
        report: &mut |chunk_trips, lane_trips| {
            cost.add_chunks(chunk_trips, steps * FORMULA_CHUNK);
            cost.add_compiled(steps, lane_trips);
            !cost.is_losing() || failure.is_some()
        },
    };
    if !recurrence.run(*isa, scratch, run) {
        return machine.abandon();
    }
    let (all, mut stopped, mut outputs) = (*active, stopped.iter(), outputs.chunks(chunks.end));
    for arm in arms {
        let mut leaving = Words::default();
        for words in stopped.by_ref().take(arm.tests) {
            leaving.iter_mut().zip(words).for_each(|(all, word)| *all |= word);
        }
        machine.active = all;
        machine.active.keep(machine.isa, &leaving);
        machine.active.truncate(machine.alive);
        for (&register, values) in arm.reads.iter().zip(outputs.by_ref()) {
            machine.scalars.vary(register, machine.active.count)[..chunks.end].copy_from_slice(values);
            machine.scalars.settle(register, &machine.active);
        }
        machine.run(&arm.steps);
    }
}
