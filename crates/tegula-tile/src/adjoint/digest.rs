//! Telling whether the arrays that an adjoint needs still hold what the program read.
//!
//! Which elements a kernel reads is known only when it runs, and a simulation that keeps all its steps in one array
//! writes to that without harm. So a *digest* hashes the values that each needed read finds, and two are compared.

use std::mem::take;

use tegula_core::{DType, Result};

use super::normal_form::{give_zeros_for_failure, is_only_a_report};
use super::{Gradients, Need, is_extreme};
use crate::builder::{self, Scalars, Tile, Value, Variable, constant, position};
use crate::ir::{Access, Binary, Class, Instruction, Op, Program, Reg, Region, Register};
use crate::kernel::MAX_GRID_RANK;

/// The odd number nearest to 2³² over the golden ratio.
const MULTIPLIER: u64 = 0x9e37_79b9;

impl Program {
    /// The program that adds a hash of each of its adjoint's `needs` to that element of a `u32` array. This takes the
    /// place of the gradients, which must be the last parameters.
    ///
    /// With `runs`, it also does all that this one does, and so hashes what was really read. Without, it only reads,
    /// as the adjoint does.
    pub fn digest(&self, gradients: Gradients<'_>, needs: &[Need], runs: bool) -> Result<Program> {
        let is_needed = |own: &Instruction| Need::of(own).is_some_and(|need| needs.contains(&need));
        let is_unknowable = |own: &Instruction| is_extreme(&own.op) && is_needed(own) && runs || can_spin(own, needs);
        if let Some(own) = self.body.find(&is_unknowable) {
            let need = Need::of(own).or_else(|| own.regions[0].find(&is_needed).and_then(Need::of));
            return Err(need.expect("it holds a need").error(self, "as it was while the kernel was writing to it"));
        }
        let mut program = self.clone();
        program.parameters.truncate(self.parameters.len() - gradients.0.len());
        let body = take(&mut program.body);
        let mut program = builder::record_body(program, body.labels(), || {
            let sums = builder::scalars("digest", DType::U32, 1, Access::Write);
            let mut hasher = Hasher { gradients, needs, sums, hashes: vec![], runs, is_in_open_loop: false };
            hasher.with_own_hashes(body.instructions, Value::index(0));
        })?;
        program.prune(&|op| op.has_side_effect() || runs && matches!(op, Op::Fail(..) | Op::CheckIndex));
        Ok(program)
    }
}

/// Whether it is a loop that waits for a needed element to be written by itself, as a replay never would.
fn can_spin(instruction: &Instruction, needs: &[Need]) -> bool {
    let Op::Loop { counted: false } = instruction.op else { return false };
    let trip = &instruction.regions[0];
    let deciding = super::prune::deciding_exits(trip);
    let is_written = |field| trip.find(&|own| own.op.class() == Class::Write(field)).is_some();
    let decides = |own: &Instruction| own.results.iter().any(|reg| deciding.contains(reg));
    trip.find(&|own| decides(own) && Need::of(own).is_some_and(|need| needs.contains(&need) && is_written(need.field)))
        .is_some()
}

struct Hasher<'a> {
    gradients: Gradients<'a>,
    needs: &'a [Need],
    sums: Scalars,
    /// The hash so far of each need, in the block's own code or in the element at hand.
    hashes: Vec<Variable>,
    runs: bool,
    is_in_open_loop: bool,
}

impl Hasher<'_> {
    /// Threads start from different hashes, so that it shows if two exchange their values.
    fn with_own_hashes(&mut self, instructions: Vec<Instruction>, element: Value) {
        let place = (0..MAX_GRID_RANK).map(position).chain([element]);
        let seed = place.fold(constant(1, DType::U32), |hash, coordinate| mix(hash, coordinate.cast(DType::U32)));
        let outer = std::mem::replace(&mut self.hashes, self.needs.iter().map(|_| Variable::new(seed)).collect());
        let (body, ()) = builder::region(|| instructions.into_iter().for_each(|own| self.instruction(own)));
        let hashes = std::mem::replace(&mut self.hashes, outer).into_iter().enumerate();
        let is_used = |hash: Variable| body.find(&|own| own.op == Op::Assign && own.operands[0] == hash.0).is_some();
        let used = Vec::from_iter(hashes.filter(|&(_, hash)| is_used(hash)));
        builder::extend(body.instructions);
        for (slot, hash) in used {
            builder::effect(Op::Update(Binary::Add, self.sums.field), &[(hash.get() - seed).0, builder::index(slot)]);
        }
    }

    fn instruction(&mut self, mut instruction: Instruction) {
        builder::locate(&instruction.location);
        let Instruction { op, operands, regions, results, .. } = &mut instruction;
        let is_of_gradient = match *op {
            Op::ArrayExtent { parameter, .. } => self.gradients.holds(parameter),
            _ => op.accessed().is_some_and(|field| self.gradients.holds(field.parameter)),
        };
        match *op {
            _ if is_of_gradient => return results.iter().for_each(|&own| builder::push(Op::Zero, &[], vec![], &[own])),
            _ if !self.runs && is_only_a_report(op, self.is_in_open_loop) => return,
            Op::CustomGradient => return self.custom(instruction),
            Op::Atomic(_, field) if !self.runs => (*op, *operands) = (Op::Read(field), operands.split_off(2)),
            Op::Update(_, field) if !self.runs && is_extreme(op) => {
                *results = vec![builder::declare(Register::scalar(Value(operands[0]).dtype()))];
                (*op, *operands) = (Op::Read(field), operands.split_off(1));
            }
            _ if !self.runs && op.has_side_effect() => return,
            _ => regions.iter_mut().for_each(|region| self.region(op, region)),
        }
        let need = Need::of(&instruction).filter(|_| !instruction.op.has_side_effect());
        let (slot, read) = (self.needs.iter().position(|own| Some(own) == need.as_ref()), instruction.results.clone());
        builder::extend([instruction]);
        if let Some(slot) = slot {
            let Some(hash) = self.hashes.get(slot) else {
                return builder::refuse("the function of a reduction reads an array, which may have been overwritten");
            };
            hash.set(mix(hash.get(), word(read[0])));
        }
    }

    fn region(&mut self, op: &Op, region: &mut Region) {
        let outer = self.is_in_open_loop;
        self.is_in_open_loop |= *op == Op::Loop { counted: false };
        if !self.runs && !region.results.is_empty() {
            give_zeros_for_failure(region);
        }
        let instructions = take(&mut region.instructions);
        let record = || match op {
            Op::Map { .. } => self.with_own_hashes(instructions, Value(region.parameters[0])),
            _ => {
                let hashes = if op.is_per_element() { take(&mut self.hashes) } else { self.hashes.clone() };
                instructions.into_iter().for_each(|own| self.instruction(own));
                self.hashes = hashes;
            }
        };
        region.instructions = builder::region(record).0.instructions;
        self.is_in_open_loop = outer;
    }

    /// The gradient's own code has needs too, so it is run for its reads, with adjoints of one.
    fn custom(&mut self, Instruction { regions, results, .. }: Instruction) {
        let [forward, backward]: [Region; 2] = regions.try_into().expect("the program was verified");
        forward.instructions.into_iter().for_each(|own| self.instruction(own));
        for ((&given, result), adjoint) in forward.results.iter().zip(results).zip(backward.parameters) {
            builder::push(Op::Copy, &[given], vec![], &[result]);
            let own = builder::register(adjoint);
            let one = || constant(1, own.dtype);
            let ones = if own.is_tile() { builder::generate(&own.extents, |_| [one()])[0].0 } else { one().0 };
            builder::push(Op::Copy, &[ones], vec![], &[adjoint]);
        }
        let runs = std::mem::replace(&mut self.runs, false);
        backward.instructions.into_iter().for_each(|own| self.instruction(own));
        self.runs = runs;
    }
}

/// For any hash, no two words give the same result.
fn mix(hash: Value, word: Value) -> Value {
    let product = (hash ^ word) * MULTIPLIER;
    product ^ (product >> 15)
}

/// A `u32` that changes with any bit of a scalar or a tile.
fn word(reg: Reg) -> Value {
    let own = builder::register(reg);
    let bits = |value: Value, dtype| Value(builder::scalar(Op::Bitcast, &[value.0], dtype));
    match own.dtype {
        _ if own.is_tile() => {
            let hash = |number: Value, [element]: [Value; 1]| {
                let key = number.cast(DType::U32) * MULTIPLIER;
                mix(mix(key, word(element.0)), key)
            };
            builder::map([Tile(reg)], hash).reduce_by(Binary::Add)
        }
        wide if wide.size() == 8 => {
            let bits = bits(Value(reg), DType::U64);
            (bits >> 32).cast(DType::U32) * MULTIPLIER + bits.cast(DType::U32)
        }
        float if float.is_float() => bits(Value(reg).cast(DType::F32), DType::U32),
        _ => Value(reg).cast(DType::U32),
    }
}
