//! Reversing one region: forward over its instructions to have their values, and then back with their rules.
//!
//! Both go in SSA form. A register of the program stands for a value that never changes, and an assignment only makes
//! it stand for another, which the way back undoes. The adjoint of a register is that of its present value.

use rustc_hash::FxHashMap;
use tegula_core::DType;

use super::activity::Activity;
use super::replay::{self, Names};
use super::{Gradients, derivatives};
use crate::builder::{self, Tile, Value, variable_from};
use crate::ir::{Class, Instruction, Op, Reg, Region, Register};

pub struct Sweep<'a> {
    pub activity: &'a Activity,
    pub gradients: Gradients<'a>,
    pub values: Names,
    /// A register that is not here has an adjoint of zero.
    pub adjoints: FxHashMap<Reg, Sum>,
    /// Whether the code at hand runs once for each element of a map, and so shares any tile with the other elements.
    pub is_per_element: bool,
}

#[derive(Clone, Copy)]
pub struct Sum {
    pub reg: Reg,
    /// Whether it is a variable that nothing else stands for, and so may change in place.
    pub is_own: bool,
}

/// The type of a register's adjoint. Sums in half precision would soon lose their small terms.
pub fn adjoint_type(reg: Reg) -> Register {
    let own = builder::register(reg);
    Register::new(if own.dtype == DType::F64 { DType::F64 } else { DType::F32 }, &own.extents)
}

/// The registers from outside that it changes.
pub fn assigned(instruction: &Instruction) -> Vec<Reg> {
    let mut changed = Vec::from_iter(instruction.operands.first().copied().filter(|_| instruction.op.mutates()));
    for region in &instruction.regions {
        region.for_each(&mut |inner| changed.extend(inner.operands.first().filter(|_| inner.op.mutates())));
    }
    if changed.is_empty() {
        changed
    } else {
        instruction.free().into_iter().filter(|reg| changed.contains(reg)).collect()
    }
}

fn is_next_field(a: &Op, b: &Op) -> bool {
    match (a, b) {
        (Op::Read(a), Op::Read(b)) | (Op::Write(a), Op::Write(b)) => a.parameter == b.parameter && a.field < b.field,
        _ => false,
    }
}

impl<'a> Sweep<'a> {
    pub fn new(activity: &'a Activity, gradients: Gradients<'a>) -> Self {
        Self { activity, gradients, values: Names::default(), adjoints: FxHashMap::default(), is_per_element: false }
    }

    pub fn region(&mut self, region: &Region) {
        self.region_with(region, |_| {});
    }

    /// `at_end` sees the values as the region leaves them. Afterwards they are those that it began with.
    pub fn region_with<R>(&mut self, region: &Region, at_end: impl FnOnce(&mut Self) -> R) -> R {
        let replaced = Vec::from_iter(region.instructions.iter().map(|instruction| self.forward(instruction)));
        let result = at_end(self);
        // The fields of one element keep their order, in which back ends take them together.
        let steps = Vec::from_iter(region.instructions.iter().zip(replaced));
        for (instruction, earlier) in steps.chunk_by(|a, b| is_next_field(&a.0.op, &b.0.op)).rev().flatten() {
            self.values.extend(earlier.iter().copied());
            builder::locate(&instruction.location);
            self.backward(instruction);
        }
        result
    }

    /// Gives the earlier values of the registers that it changes.
    fn forward(&mut self, instruction @ Instruction { op, operands, results, .. }: &Instruction) -> Vec<(Reg, Reg)> {
        let earlier = Vec::from_iter(assigned(instruction).into_iter().map(|reg| (reg, self.values[&reg])));
        let keeps_shape = || builder::register(operands[0]).extents == builder::register(results[0]).extents;
        match op {
            Op::Assign => _ = self.values.insert(operands[0], self.values[&operands[1]]),
            Op::Copy if keeps_shape() => _ = self.values.insert(results[0], self.values[&operands[0]]),
            _ => {
                self.values.extend(earlier.iter().map(|&(reg, value)| (reg, variable_from(value))));
                replay::instruction(instruction, &mut self.values);
            }
        }
        earlier
    }

    fn backward(&mut self, instruction @ Instruction { op, operands, results, .. }: &Instruction) {
        match (op, op.class()) {
            (Op::Assign, _) => self.pass(operands[0], operands[1]),
            (Op::Copy | Op::Cast | Op::Bitcast, _) => self.pass(results[0], operands[0]),
            (Op::If, _) => self.branch(instruction),
            (Op::For { .. } | Op::Loop { .. }, _) => self.trips(instruction),
            (Op::CustomGradient, _) => self.custom(instruction),
            (&Op::Map { elements }, _) => self.map(instruction, elements),
            (_, Class::Read(field) | Class::Write(field)) => self.access(instruction, field),
            (_, Class::Arithmetic) => self.arithmetic(instruction),
            (_, Class::Mutation) => self.mutation(instruction),
            _ => self.tile_operation(instruction),
        }
        results.iter().for_each(|reg| _ = self.adjoints.remove(reg));
    }

    fn arithmetic(&mut self, Instruction { op, operands, results, .. }: &Instruction) {
        let Some(adjoint) = self.take(results[0]).map(Value) else { return };
        let widened = |reg: &Reg| match Value(self.values[reg]) {
            value if value.dtype().is_float() && value.dtype() != adjoint.dtype() => value.cast(adjoint.dtype()),
            value => value,
        };
        let (given, result) = (Vec::from_iter(operands.iter().map(widened)), widened(&results[0]));
        let is_square = operands.len() == 2 && self.values[&operands[0]] == self.values[&operands[1]];
        for (position, &operand) in operands.iter().enumerate() {
            if self.activity.has(operand)
                && let Some(term) = derivatives::term(op, position, &given, result, adjoint, is_square)
            {
                self.add(operand, term.0);
            }
        }
    }

    pub fn value(&self, reg: Reg) -> Value {
        Value(self.values[&reg])
    }

    pub fn tile(&self, reg: Reg) -> Tile {
        Tile(self.values[&reg])
    }

    /// The adjoint, for use at once.
    pub fn peek(&self, reg: Reg) -> Option<Reg> {
        self.adjoints.get(&reg).map(|sum| sum.reg)
    }

    /// The adjoint, which becomes zero.
    pub fn take(&mut self, reg: Reg) -> Option<Reg> {
        self.adjoints.remove(&reg).map(|sum| sum.reg)
    }

    fn pass(&mut self, from: Reg, to: Reg) {
        match self.adjoints.remove(&from) {
            Some(sum) if self.activity.has(to) && self.peek(to).is_none() && adjoint_type(from) == adjoint_type(to) => {
                self.adjoints.insert(to, sum);
            }
            Some(sum) => self.add(to, sum.reg),
            None => {}
        }
    }

    /// The term has as many elements as the register, and will not change.
    pub fn add(&mut self, reg: Reg, term: Reg) {
        if !self.activity.has(reg) {
            return;
        }
        let (term, is_tile) = (convert(term, adjoint_type(reg)), builder::register(reg).is_tile());
        let sum = match self.peek(reg) {
            None => term,
            Some(sum) if is_tile => builder::map([Tile(sum), Tile(term)], |_, [sum, term]| sum + term).0,
            Some(sum) => (Value(sum) + Value(term)).0,
        };
        self.adjoints.insert(reg, Sum { reg: sum, is_own: false });
    }

    /// The adjoint of an active register, to be changed in place.
    pub fn variable(&mut self, reg: Reg) -> Reg {
        let own = match self.adjoints.get(&reg) {
            Some(sum) if sum.is_own => sum.reg,
            Some(sum) => variable_from(sum.reg),
            None => builder::define(Op::Zero, &[], Register { mutable: true, ..adjoint_type(reg) }),
        };
        self.adjoints.insert(reg, Sum { reg: own, is_own: true });
        own
    }

    pub fn adjoint_or_zero(&mut self, reg: Reg) -> Reg {
        self.take(reg).unwrap_or_else(|| builder::define(Op::Zero, &[], adjoint_type(reg)))
    }
}

/// The same elements, in another type or shape.
pub fn convert(reg: Reg, Register { dtype, extents, .. }: Register) -> Reg {
    match builder::register(reg) {
        own if own.dtype == dtype && own.extents == extents => reg,
        own if !own.is_tile() => Value(reg).cast(dtype).0,
        own if own.dtype == dtype => Tile(reg).reshape(&extents).0,
        _ => builder::map_registers(&extents, &[reg], &mut |taken| vec![Value(taken[1]).cast(dtype).0])[0],
    }
}
