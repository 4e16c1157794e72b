//! Counted loops whose bounds are the same for the whole launch, and which no lane leaves early.
//!
//! Such a loop needs no test in each lane. If its trips are independent, they can also be the lanes themselves, for one
//! point after another. That is a *sweep*. It suits a kernel for each row of a matrix, where neighbouring trips touch
//! neighbouring elements and neighbouring points do not.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tegula_core::DType;
use tegula_math::CHUNK;

use super::lanes::Lanes;
use super::planner::Planner;
use super::scalars::{Linear, Register};
use super::trends::{Trend, Trends};
use super::{Machine, Step, position};
use crate::ir::{Class, Field, Instruction, Op, Program, Reg, Region};
use crate::kernel::MAX_GRID_RANK;

/// The counters of the loops that this module runs. The others are to be expanded.
pub fn regular_loops(program: &Program) -> FxHashSet<Reg> {
    let (mut fixed, mut counters) = (FxHashSet::default(), FxHashSet::default());
    program.body.for_each(&mut |Instruction { op, operands, regions, results, .. }| {
        if !operands.iter().all(|reg| fixed.contains(reg)) {
            return;
        }
        if matches!(op, Op::For { .. }) && program[operands[0]].dtype == DType::I32 && !is_left_early(&regions[0]) {
            counters.insert(regions[0].parameters[0]);
        } else if (op.is_given() || op.is_arithmetic()) && !program[results[0]].mutable {
            fixed.insert(results[0]);
        }
    });
    counters
}

fn is_left_early(body: &Region) -> bool {
    let (mut scopes, mut is_left) = (FxHashSet::default(), false);
    body.for_each(&mut |Instruction { op, .. }| {
        if let Op::Scope(label) = *op {
            scopes.insert(label);
        }
        is_left |= matches!(op, Op::Exit(label) if !scopes.contains(label));
    });
    is_left
}

/// Whether the trips may run at once. A lone access may meet one element in many trips, since lanes take it in order.
fn has_independent_trips(program: &Program, body: &Region) -> bool {
    let (mut own, mut accesses) = (FxHashSet::<Reg>::default(), FxHashMap::<Field, Vec<Option<Reg>>>::default());
    let (mut written, mut carries, mut has_loop) = (FxHashSet::default(), false, false);
    body.for_each(&mut |instruction @ Instruction { op, operands, results, .. }| {
        own.extend(results);
        carries |= op.mutates() && !own.contains(&operands[0]) || op.class() == Class::Print;
        has_loop |= op.is_loop();
        if let Some(field) = op.accessed() {
            accesses.entry(field).or_default().push(program.coordinates(instruction).last().copied());
        }
        if let Class::Write(field) = op.class() {
            written.insert(field);
        }
    });
    let stays_apart = |columns: &Vec<Option<Reg>>| {
        columns.len() == 1 && !has_loop || columns.iter().all(|&column| column == Some(body.parameters[0]))
    };
    !carries && written.iter().all(|field| stays_apart(&accesses[field]))
}

/// Whether a sweep would leave fewer of a loop's accesses scattered. Its step must be 1.
fn suits_sweep(program: &Program, body: &Region, lanes: &Trends) -> bool {
    let (trips, mut votes) = (Trends::across_trips(body), 0);
    body.for_each(&mut |instruction| {
        let [by_points, by_sweep] = [lanes, &trips].map(|trends| trends.of_access(program, instruction));
        votes += i32::from(by_points == Trend::Other) - i32::from(by_sweep == Trend::Other);
    });
    votes > 0
}

struct Counted {
    body: Vec<Step>,
    counter: Register,
    step: usize,
}

struct Sweep {
    /// What the body reads of a point's own values.
    inputs: Vec<Register>,
    width: usize,
    /// Whether it pays even where there are enough points to fill the lanes.
    is_preferred: bool,
}

impl Planner<'_> {
    pub fn counted(&mut self, step: i32, operands: &[Reg], region: &Region) {
        let ([start, end], counter) = ([0, 1].map(|bound| self.register(operands[bound])), region.parameters[0]);
        let may_sweep = step == 1 && self.sweep_width > 1 && has_independent_trips(self.program, region);
        let sweep = may_sweep.then(|| Sweep {
            inputs: self.inputs(region),
            width: self.sweep_width,
            is_preferred: suits_sweep(self.program, region, &self.trends),
        });
        let counted = Counted { body: self.loop_body(region), counter: self.register(counter), step: step as usize };
        self.push(move |machine| {
            let [start, end] =
                [start, end].map(|bound| machine.scalars.scalar(bound, machine.active.start).to::<i32>());
            let pays =
                |sweep: &&Sweep| (start..end).len() >= CHUNK && (sweep.is_preferred || machine.active.count < CHUNK);
            match sweep.as_ref().filter(pays) {
                Some(sweep) => counted.sweep(machine, start..end, sweep),
                None => counted.run(machine, start..end),
            }
        });
    }

    /// The registers from outside a loop that its body may read.
    fn inputs(&self, body: &Region) -> Vec<Register> {
        let (counter, mut outer) = (body.parameters[0], FxHashSet::default());
        body.for_each(&mut |Instruction { operands, .. }| {
            outer.extend(operands.iter().map(|&reg| self.home(reg)).filter(|&home| self.lives_across(home, counter)));
        });
        outer.into_iter().map(|home| self.register(home)).chain((0..MAX_GRID_RANK).map(position)).collect()
    }
}

impl Counted {
    fn run(&self, machine: &mut Machine<'_>, numbers: Range<i32>) {
        for number in numbers.step_by(self.step) {
            machine.scalars.set(self.counter, Linear::ramp(number, 0), machine.active.count);
            machine.run_trip(&self.body);
            if machine.active.count == 0 {
                return;
            }
        }
    }

    fn sweep(&self, machine: &mut Machine<'_>, numbers: Range<i32>, Sweep { inputs, width, .. }: &Sweep) {
        let (points, chunks, alive) = (machine.active, machine.scalars.chunks, machine.alive);
        let saved = machine.scalars.set_aside(inputs);
        machine.alive = usize::MAX;
        let stopped = points.iter().find(|&point| {
            machine.scalars.pick(&saved, point);
            numbers.clone().step_by(*width).any(|first| {
                let count = (first..numbers.end).len().min(*width);
                machine.scalars.set(self.counter, Linear::ramp(first, 1), count);
                (machine.active, machine.scalars.chunks) = (Lanes::first(count), count.div_ceil(CHUNK));
                machine.run_trip(&self.body);
                machine.alive != usize::MAX
            })
        });
        machine.scalars.restore(saved);
        // A point that stops with no failure has abandoned the whole batch.
        machine.alive = stopped.map_or(alive, |point| if machine.failure.is_some() { point } else { 0 });
        (machine.active, machine.scalars.chunks) = (points, chunks);
        machine.active.truncate(machine.alive);
    }
}
