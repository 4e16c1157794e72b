//! Gives each register a slot, and turns each instruction into steps.

use rustc_hash::FxHashMap;
use tegula_core::{DType, Scalar};

use super::registers::{LANES, LINE_BYTES, Slot};
use super::{Executable, Machine, Step, arithmetic, uniformity};
use crate::cpu::execute::Bound;
use crate::ir::{Access, Exact, Field, Instruction, Op, Program, Reg, Region};

pub struct Planner<'a> {
    pub program: &'a Program,
    varies: Vec<bool>,
    slots: Vec<Option<Slot>>,
    /// The copies for all lanes that have been made of uniform values, by the start of each value.
    broadcasts: FxHashMap<usize, Slot>,
    /// The first free byte. The slots of a region are free again after it.
    end: usize,
    file_bytes: usize,
    steps: Vec<Step>,
    position: [Slot; 4],
    /// How many lanes run at once.
    pub width: usize,
    pub labels: usize,
}

/// A lane that spins on a lock would wait for ever for a lane that moves in step with it, and printed lines would mix.
fn needs_lanes_in_turn(program: &Program) -> bool {
    let is_written = |field: Field| program.parameters[field.parameter].access == Access::Write;
    let may_wait = |instruction: &Instruction| matches!(instruction.op, Op::Atomic(_, field) | Op::Read(field) if is_written(field));
    let is_serial = |Instruction { op, regions, .. }: &Instruction| match op {
        Op::Loop { counted: false } => regions[0].find(&may_wait).is_some(),
        _ => matches!(op, Op::Print(_)),
    };
    program.body.find(&is_serial).is_some()
}

/// Whether the op gives the same in every block of a launch.
fn is_fixed(op: &Op) -> bool {
    matches!(op, Op::Constant(_) | Op::Argument(_) | Op::GridExtent(_) | Op::ArrayExtent { .. })
}

impl Planner<'_> {
    pub fn plan(program: &Program) -> Executable {
        let lanes_are_points = program.first_tile_operation().is_none();
        let mut planner = Planner {
            program,
            varies: uniformity::varying(program, lanes_are_points),
            slots: vec![None; program.registers.len()],
            broadcasts: FxHashMap::default(),
            end: 0,
            file_bytes: 0,
            steps: vec![],
            position: [Slot { start: 0, dtype: DType::I32, len: 0 }; _],
            width: if needs_lanes_in_turn(program) { 1 } else { LANES },
            labels: 0,
        };
        planner.position = [(); _].map(|()| planner.allocate(DType::I32, if lanes_are_points { LANES } else { 1 }));
        planner.hoist(&program.body, &mut FxHashMap::default());
        let (prologue, (body, ())) = (std::mem::take(&mut planner.steps), planner.region(&program.body, |_| ()));
        let Planner { position, width, file_bytes, labels, .. } = planner;
        Executable { prologue, body, position, points: if lanes_are_points { width } else { 1 }, file_bytes, labels }
    }

    pub fn allocate(&mut self, dtype: DType, len: usize) -> Slot {
        let start = self.end.next_multiple_of(if len == 1 { dtype.size() } else { LINE_BYTES });
        let slot = Slot { start, dtype, len };
        self.end = start + slot.bytes();
        self.file_bytes = self.file_bytes.max(self.end);
        slot
    }

    /// Makes room for a register.
    pub fn define(&mut self, reg: Reg) -> Slot {
        let register = self.program[reg];
        let slot = self.allocate(register.dtype, if self.varies[reg.0] { LANES } else { register.elements() });
        *self.slots[reg.0].insert(slot)
    }

    pub fn slot(&self, reg: Reg) -> Slot {
        self.slots[reg.0].expect("the program was verified")
    }

    pub fn slots(&self, registers: &[Reg]) -> Vec<Slot> {
        registers.iter().map(|&reg| self.slot(reg)).collect()
    }

    /// A scalar with `len` values: its own slot, or a copy for all lanes.
    pub fn widened(&mut self, reg: Reg, len: usize) -> Slot {
        let own = self.slot(reg);
        if own.len == len {
            return own;
        }
        let all = self.broadcasts.get(&own.start).copied().unwrap_or_else(|| self.broadcast(own));
        if !self.program[reg].mutable {
            self.broadcasts.insert(own.start, all);
        }
        Slot { dtype: own.dtype, ..all }
    }

    /// Slots for some scalars, each as wide as the result, and after them one for the result.
    pub fn lanewise(&mut self, operands: &[Reg], result: Reg) -> (Vec<Slot>, Slot) {
        let len = if self.varies[result.0] { LANES } else { 1 };
        (operands.iter().map(|&reg| self.widened(reg, len)).collect(), self.define(result))
    }

    fn broadcast(&mut self, own: Slot) -> Slot {
        let all = self.allocate(own.dtype, LANES);
        self.steps.push(arithmetic::copy(all, own));
        all
    }

    pub fn push(&mut self, step: impl Fn(&mut Machine<'_>) + Send + Sync + 'static) {
        self.steps.push(Box::new(step));
    }

    pub fn push_boxed(&mut self, step: Step) {
        self.steps.push(step);
    }

    /// Plans, once each, the values that no block changes.
    fn hoist(&mut self, region: &Region, known: &mut FxHashMap<(Op, DType), Slot>) {
        for Instruction { op, regions, results, .. } in &region.instructions {
            regions.iter().for_each(|inner| self.hoist(inner, known));
            let Some(&reg) = results.first().filter(|&&reg| is_fixed(op) && !self.program[reg].mutable) else {
                continue;
            };
            let slot = *known.entry((op.clone(), self.program[reg].dtype)).or_insert_with(|| self.fixed(op, reg));
            self.slots[reg.0] = Some(slot);
            self.widened(reg, LANES);
        }
    }

    fn fixed(&mut self, op: &Op, reg: Reg) -> Slot {
        let (op, slot) = (op.clone(), self.define(reg));
        self.push(move |Machine { task, file, .. }| {
            let value = match op {
                Op::Constant(Exact(value)) => value,
                Op::GridExtent(axis) => task.block(task.blocks.start).grid.get(axis).map_or(1, |&extent| extent).into(),
                Op::ArrayExtent { parameter, axis } => Scalar::UInt(task.raw_array(parameter).extents()[axis] as u64),
                Op::Argument(Field { parameter, field }) => match task.arguments[parameter] {
                    Bound::Value(fields) => fields[field],
                    Bound::Array(_) => unreachable!("checked against the signature"),
                },
                _ => unreachable!("{op:?} is not fixed"),
            };
            file.fill(slot, value);
        });
        slot
    }

    /// The steps of a region, and what `finish` gives while its registers still exist.
    pub fn region<R>(&mut self, region: &Region, finish: impl FnOnce(&mut Self) -> R) -> (Vec<Step>, R) {
        let (outer, end, broadcasts) = (std::mem::take(&mut self.steps), self.end, self.broadcasts.clone());
        region.parameters.iter().for_each(|&reg| _ = self.define(reg));
        region.instructions.iter().for_each(|instruction| self.instruction(instruction));
        let finished = finish(self);
        (self.end, self.broadcasts) = (end, broadcasts);
        (std::mem::replace(&mut self.steps, outer), finished)
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let Instruction { op, operands, results, .. } = instruction;
        match *op {
            Op::Constant(_) | Op::Argument(_) | Op::GridExtent(_) | Op::ArrayExtent { .. } => {
                _ = self.slots[results[0].0].unwrap_or_else(|| self.fixed(op, results[0]));
            }
            Op::Position(axis) if axis < self.position.len() => self.copy(results[0], self.position[axis], false),
            Op::Position(_) | Op::Zero => {
                let slot = self.define(results[0]);
                self.push(move |machine| machine.file.fill(slot, Scalar::Int(0)));
            }
            Op::Copy | Op::Bitcast => self.copy(results[0], self.slot(operands[0]), self.program[operands[0]].mutable),
            Op::Cast if arithmetic::keeps_bits(self.program[operands[0]].dtype, self.program[results[0]].dtype) => {
                self.copy(results[0], self.slot(operands[0]), self.program[operands[0]].mutable);
            }
            Op::Assign if self.program[operands[0]].is_tile() || self.slot(operands[0]).is_uniform() => {
                self.steps.push(arithmetic::copy(self.slot(operands[0]), self.slot(operands[1])));
            }
            Op::Assign => {
                let step = arithmetic::assign(self.slot(operands[0]), self.widened(operands[1], LANES));
                self.steps.push(step);
            }
            Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Cast | Op::Select => {
                let (inputs, result) = self.lanewise(operands, results[0]);
                self.steps.push(arithmetic::step(op, &inputs, result));
            }
            Op::Read(_) | Op::Write(_) | Op::Update(..) | Op::Atomic(..) | Op::Load(_) | Op::Store(_) => {
                self.access(instruction)
            }
            Op::Get => self.get(operands[0], operands[1], results[0]),
            Op::Set | Op::Scatter { .. } | Op::Map { .. } | Op::Reduce { .. } | Op::Scan | Op::Matmul => {
                self.tile_operation(instruction);
            }
            Op::View | Op::ReduceBy { .. } | Op::ScanBy(_) | Op::Argsort | Op::Fft { .. } => self.routine(instruction),
            Op::Cholesky | Op::Solve { .. } | Op::Lu | Op::Ldlt => self.routine(instruction),
            Op::For { .. } => unreachable!("counted loops were expanded"),
            Op::If | Op::Loop { .. } | Op::Scope(_) | Op::Exit(_) | Op::Print(_) | Op::Fail(..) => {
                self.control(instruction)
            }
        }
    }

    /// Values that never change share one slot.
    fn copy(&mut self, to: Reg, from: Slot, may_change: bool) {
        if may_change || self.program[to].mutable {
            let to = self.define(to);
            self.steps.push(arithmetic::copy(to, from));
        } else {
            self.slots[to.0] = Some(Slot { dtype: self.program[to].dtype, ..from });
        }
    }
}
