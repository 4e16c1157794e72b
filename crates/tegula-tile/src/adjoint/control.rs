//! The rules of branches, loops and custom gradients.

use rustc_hash::FxHashMap;
use tegula_core::DType;

use super::checkpoints::in_reverse;
use super::replay::{self, Names, named};
use super::sweep::{Sum, Sweep, assigned, convert};
use crate::builder::{self, Value, Variable, variable_from};
use crate::ir::{Binary, Class, Instruction, Op, Reg, Region};

/// An active register from outside a branch or a loop.
struct Carried {
    reg: Reg,
    /// What holds its adjoint on the way in and on the way out.
    variable: Reg,
    before: Option<Sum>,
}

impl Sweep<'_> {
    fn carry(&mut self, instruction: &Instruction) -> Vec<Carried> {
        let active = instruction.free().into_iter().filter(|&reg| self.activity.has(reg));
        let carry = |reg| Carried { reg, before: self.adjoints.get(&reg).copied(), variable: self.variable(reg) };
        Vec::from_iter(active).into_iter().map(carry).collect()
    }

    /// Leaves each adjoint in its variable.
    fn hand_over(&mut self, carried: &[Carried]) {
        assign_all(carried.iter().map(|own| (own.variable, self.adjoint_or_zero(own.reg))).collect());
    }

    /// An adjoint that the regions leave as it was keeps its register, so that an outer loop can tell.
    fn settle(&mut self, carried: Vec<Carried>, regions: &[Region]) {
        for Carried { reg, variable, before } in carried {
            let after = regions.iter().any(|own| changes(own, variable)).then_some(Sum { reg: variable, is_own: true });
            self.adjoints.extend(after.or(before).map(|sum| (reg, sum)));
        }
    }

    pub fn branch(&mut self, instruction: &Instruction) {
        let carried = self.carry(instruction);
        let arms = Vec::from_iter(instruction.regions.iter().map(|arm| {
            self.adjoints.extend(carried.iter().map(|own| (own.reg, Sum { reg: own.variable, is_own: true })));
            let reverse = || {
                self.region(arm);
                self.hand_over(&carried);
            };
            builder::region(reverse).0
        }));
        self.settle(carried, &arms);
        builder::push(Op::If, &[self.values[&instruction.operands[0]]], arms, &[]);
    }

    pub fn trips(&mut self, instruction: &Instruction) {
        let (body, carried, state) = (&instruction.regions[0], self.carry(instruction), assigned(instruction));
        let trips = Trips { instruction, first: self.values.clone(), state };

        // One trip in reverse, from variables that hold the state in which the trip began.
        let variables = trips.fresh_state();
        let counter = Vec::from_iter(body.parameters.iter().map(|&reg| builder::declare(builder::register(reg))));
        let given = trips.state.iter().zip(&variables).chain(body.parameters.iter().zip(&counter));
        self.values.extend(given.map(|(&reg, &value)| (reg, value)));
        let (mut trip, next) = builder::region(|| {
            let next = self.region_with(body, |this| named(&trips.state, &this.values));
            self.hand_over(&carried);
            next
        });
        self.values.extend(trips.state.iter().map(|reg| (*reg, trips.first[reg])));

        let is_passed_on = carried.iter().any(|own| trips.state.contains(&own.reg) && changes(&trip, own.variable));
        let sums = Vec::from_iter(carried.iter().map(|own| own.variable));
        self.settle(carried, std::slice::from_ref(&trip));
        builder::locate(&instruction.location);
        if !is_passed_on && has_free_order(&trip) {
            // The loop only sums, so its trips can be reversed one by one as they come.
            let (advance, ()) = builder::region(|| assign_all(variables.iter().copied().zip(next).collect()));
            trip.instructions.extend(advance.instructions);
            return trips.run(&variables, Region { parameters: counter, ..trip });
        }

        let used = super::prune::inputs(&trip, &sums);
        let (count, needed) =
            (trips.count(), Vec::from_iter(variables.iter().copied().filter(|reg| used.contains(reg))));
        let reverse = |number: Value| {
            counter.iter().for_each(|&own| builder::push(Op::Copy, &[trips.counter(number).0], vec![], &[own]));
            builder::extend(trip.instructions);
        };
        if needed.is_empty() {
            return builder::for_range(count.like(0), count, 1, |done| reverse(count - 1 - done));
        }
        in_reverse(count, &variables, &needed, |number| trips.advance(&variables, Some(number)), reverse);
    }

    pub fn custom(&mut self, Instruction { operands, regions, results, .. }: &Instruction) {
        let own = &regions[1];
        for (&parameter, &result) in own.parameters.iter().zip(results) {
            let adjoint = self.adjoint_or_zero(result);
            self.values.insert(parameter, convert(adjoint, builder::register(parameter)));
        }
        for mut inner in own.instructions.iter().cloned() {
            inner.rename(&self.values);
            builder::extend([inner]);
        }
        for (&operand, term) in operands.iter().zip(&own.results) {
            self.add(operand, *self.values.get(term).unwrap_or(term));
        }
    }
}

fn changes(region: &Region, variable: Reg) -> bool {
    region.find(&|inner| inner.op.mutates() && inner.operands[0] == variable).is_some()
}

/// Whether what it does to arrays is the same in whichever order it is repeated.
fn has_free_order(trip: &Region) -> bool {
    let (mut is_free, mut uses) = (true, FxHashMap::default());
    trip.for_each(&mut |Instruction { op, .. }| {
        if let Class::Read(field) | Class::Write(field) = op.class() {
            let writes = op.has_side_effect();
            is_free &= *uses.entry(field).or_insert(writes) == writes;
            is_free &= !writes || matches!(op, Op::Update(Binary::Add, _) | Op::Accumulate(_));
        }
    });
    is_free
}

/// Assigns to each variable at once, though a value may be another of them.
pub fn assign_all(mut moves: Vec<(Reg, Reg)>) {
    moves.retain(|(variable, value)| variable != value);
    let kept = |value: Reg| if moves.iter().any(|own| own.0 == value) { variable_from(value) } else { value };
    let moves = Vec::from_iter(moves.iter().map(|&(variable, value)| [variable, kept(value)]));
    moves.iter().for_each(|operands| builder::effect(Op::Assign, operands));
}

/// A loop of the program.
struct Trips<'a> {
    instruction: &'a Instruction,
    /// The values before it.
    first: Names,
    /// The registers that one trip hands to the next.
    state: Vec<Reg>,
}

impl Trips<'_> {
    fn fresh_state(&self) -> Vec<Reg> {
        self.state.iter().map(|reg| variable_from(self.first[reg])).collect()
    }

    fn names(&self, variables: &[Reg]) -> Names {
        let mut names = self.first.clone();
        names.extend(self.state.iter().copied().zip(variables.iter().copied()));
        names
    }

    /// The same loop over another trip, which keeps the state in `variables`.
    fn run(&self, variables: &[Reg], trip: Region) {
        let operands = named(&self.instruction.operands, &self.names(variables));
        match self.instruction.op {
            Op::Loop { counted } => replay::repeat(Value(operands[0]), counted, || builder::extend(trip.instructions)),
            ref op => builder::push(op.clone(), &operands, vec![trip], &[]),
        }
    }

    /// Makes one trip. A `For` needs its number.
    fn advance(&self, variables: &[Reg], number: Option<Value>) {
        let (body, mut names) = (&self.instruction.regions[0], self.names(variables));
        names.extend(body.parameters.iter().zip(number).map(|(&own, number)| (own, self.counter(number).0)));
        replay::instructions(body, &mut names);
    }

    fn bound(&self, position: usize) -> Value {
        Value(self.first[&self.instruction.operands[position]])
    }

    /// The counter of a `For`, in the trip of this number.
    fn counter(&self, number: Value) -> Value {
        let Op::For { step } = self.instruction.op else { unreachable!("only a `For` has a counter") };
        self.bound(0) + number.cast(self.bound(0).dtype()) * step
    }

    fn count(&self) -> Value {
        if let Op::For { step } = self.instruction.op {
            let [start, end] = [0, 1].map(|position| self.bound(position));
            let distance = end.cast(DType::I32) - start.cast(DType::I32);
            return start.lt(end).choose((distance - 1) / step + 1, 0);
        }
        let (variables, count) = (self.fresh_state(), Variable::new(Value::index(0)));
        let (trip, ()) = builder::region(|| {
            self.advance(&variables, None);
            count.set(count.get() + 1);
        });
        self.run(&variables, trip);
        count.get()
    }
}
