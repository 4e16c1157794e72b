//! Branches and loops. Where lanes may part, a mask says which are running, and code that none runs is skipped.

use tegula_core::Code;

use super::memory::goes_on;
use super::printer::{Home, Printer};
use super::text::{BIT, Block, Kind, Type, Value, int};
use crate::cpu::file::Slot;
use crate::ir::{Instruction, Location, Op, Reg, Region, Text};

/// An arm of this many instructions, none of which touches memory, costs less than a jump that may be mispredicted.
const SHORT_ARM: usize = 12;

#[derive(Clone)]
pub enum Scope {
    /// All lanes leave it together.
    Uniform(Join),
    /// The variable that gathers the lanes which have left it.
    Divergent(Value),
}

/// A place where paths meet.
#[derive(Clone)]
pub struct Join {
    block: Block,
    brought: Brought,
}

/// The mask that paths bring to a [`Join`].
#[derive(Clone)]
enum Brought {
    /// Each has its own, which it leaves in this variable.
    Own(Value),
    /// All have this one, from before they parted.
    Same(Option<Value>),
}

impl Printer<'_> {
    fn mask_type(&self) -> Type {
        BIT.times(self.lanes.width)
    }

    pub fn mask(&self) -> Value {
        self.lanes.mask.clone().unwrap_or_else(|| self.mask_type().int(1))
    }

    /// The running lanes in which a condition holds.
    pub fn among(&mut self, condition: &Value) -> Value {
        match &self.lanes.mask {
            Some(mask) => self.code.select(mask, condition, &BIT.times(1).int(0)),
            None => self.code.spread(condition, self.lanes.width),
        }
    }

    fn join(&mut self, loses_lanes: bool) -> Join {
        let brought = match loses_lanes {
            true => Brought::Own(self.code.variable(self.mask_type())),
            false => Brought::Same(self.lanes.mask.clone()),
        };
        Join { block: self.code.block(), brought }
    }

    fn bring_mask(&mut self, join: &Join) {
        if let Brought::Own(variable) = &join.brought {
            self.code.store(variable, &self.mask());
        }
    }

    fn jump(&mut self, join: &Join) {
        self.bring_mask(join);
        self.code.jump(join.block);
    }

    fn jump_unless(&mut self, condition: &Value, join: &Join) {
        self.bring_mask(join);
        self.code.jump_unless(condition, join.block);
    }

    fn jump_if_idle(&mut self, join: &Join) {
        let is_busy = self.code.any(&self.mask());
        self.jump_unless(&is_busy, join);
    }

    fn land(&mut self, join: &Join) {
        self.bring_mask(join);
        self.code.land(join.block);
        self.lanes.mask = match &join.brought {
            Brought::Own(variable) => Some(self.code.load(self.mask_type(), variable)),
            Brought::Same(before) => before.clone(),
        };
    }

    pub fn when(&mut self, condition: &Value, then: impl FnOnce(&mut Self)) {
        let end = self.code.block();
        self.code.jump_unless(condition, end);
        then(self);
        self.code.land(end);
    }

    /// Writes `arm` twice: for when the condition holds, and for when it does not.
    pub fn either(&mut self, condition: &Value, mut arm: impl FnMut(&mut Self, bool)) {
        let end = self.code.block();
        self.when(condition, |printer| {
            arm(printer, true);
            printer.code.jump(end);
        });
        arm(self, false);
        self.code.land(end);
    }

    pub fn region(&mut self, region: &Region) {
        let (room, checked, mut end) = (self.room.end, self.checked.len(), None);
        let program = self.program;
        let mut groups = region.instructions.chunk_by(|earlier, later| goes_on(program, earlier, later)).peekable();
        while let Some(group) = groups.next() {
            self.instructions(group);
            if groups.peek().is_some() && self.lanes.uniformity.loses_lanes(&group[0]) {
                let end = end.get_or_insert_with(|| self.join(true));
                self.jump_if_idle(end);
            }
        }
        end.inspect(|end| self.land(end));
        self.checked.truncate(checked);
        self.room.end = room;
    }

    pub fn control(&mut self, instruction: &Instruction) {
        let Instruction { op, operands, regions, location, .. } = instruction;
        let (loses_lanes, before) = (self.lanes.uniformity.loses_lanes(instruction), self.lanes.mask.clone());
        match *op {
            Op::If if self.lanes.uniformity.varies(operands[0]) => self.diverge(operands[0], regions),
            Op::If => {
                let (condition, end) = (self.value(operands[0]), self.join(loses_lanes));
                self.when(&condition, |printer| {
                    printer.region(&regions[0]);
                    printer.jump(&end);
                });
                self.lanes.mask = before.clone();
                self.region(&regions[1]);
                self.land(&end);
            }
            Op::Scope(label) if self.lanes.uniformity.diverges(label) => {
                let left = self.code.variable(self.mask_type());
                self.code.store(&left, &self.mask_type().zero());
                self.scopes.insert(label, Scope::Divergent(left.clone()));
                self.region(&regions[0]);
                let left = self.code.load(self.mask_type(), &left);
                self.lanes.mask = Some(self.code.binary("or", &left, &self.mask()));
            }
            Op::Scope(label) => {
                let end = self.join(loses_lanes);
                self.scopes.insert(label, Scope::Uniform(end.clone()));
                self.region(&regions[0]);
                self.land(&end);
            }
            Op::Exit(label) => match self.scopes[&label].clone() {
                Scope::Uniform(end) => self.jump(&end),
                Scope::Divergent(left) => {
                    let earlier = self.code.load(self.mask_type(), &left);
                    let all = self.code.binary("or", &earlier, &self.mask());
                    self.code.store(&left, &all);
                    self.lanes.mask = Some(self.mask_type().zero());
                }
            },
            Op::Loop { .. } | Op::For { .. } => self.repeat(instruction, loses_lanes),
            Op::CheckIndex => self.check_index(operands, location),
            Op::Fail(code, ref text) => self.fail(code, text, operands, location),
            _ => unreachable!("{op:?} is not control flow"),
        }
        if !loses_lanes {
            self.lanes.mask = before;
        }
    }

    fn diverge(&mut self, condition: Reg, arms: &[Region]) {
        let holds = self.value(condition);
        let fails = self.code.not(&holds);
        let mut survivors = self.mask_type().zero();
        for (arm, mask) in arms.iter().zip([&holds, &fails].map(|condition| self.among(condition))) {
            self.lanes.mask = Some(mask);
            let is_plain = |Instruction { op, .. }: &Instruction| {
                op.is_arithmetic() || op.is_given() || matches!(op, Op::Copy | Op::Assign | Op::Exit(_))
            };
            if arm.instructions.len() <= SHORT_ARM && arm.instructions.iter().all(is_plain) {
                self.region(arm);
            } else {
                let end = self.join(true);
                self.jump_if_idle(&end);
                self.region(arm);
                self.land(&end);
            }
            survivors = self.code.binary("or", &survivors, &self.mask());
        }
        self.lanes.mask = Some(survivors);
    }

    fn repeat(&mut self, Instruction { op, operands, regions, .. }: &Instruction, loses_lanes: bool) {
        let (head, end, body) = (self.join(loses_lanes), self.join(loses_lanes), &regions[0]);
        let bounds = Vec::from_iter(operands.iter().map(|&reg| self.value(reg)));
        let counter = bounds.first().map(|start| {
            let counter = self.code.variable(start.ty);
            self.code.store(&counter, start);
            counter
        });
        self.land(&head);
        if let (Some(counter), &Op::For { step }) = (counter, op) {
            let (number, is_signed) =
                (self.code.load(bounds[0].ty, &counter), self.program[operands[0]].dtype.is_signed());
            let goes_on = self.code.compare(if is_signed { "icmp slt" } else { "icmp ult" }, &number, &bounds[1]);
            self.jump_unless(&goes_on, &end);
            let next = self.code.binary("add", &number, &number.ty.int(step.into()));
            self.code.store(&counter, &next);
            self.define(body.parameters[0], Home::Value(number));
        }
        self.region(body);
        if loses_lanes {
            self.jump_if_idle(&end);
        }
        self.jump(&head);
        self.land(&end);
    }

    fn check_index(&mut self, operands: &[Reg], location: &Location) {
        let (index, extents) = operands.split_at(operands.len() / 2);
        let mut is_outside = BIT.times(1).int(0);
        for (&at, &extent) in index.iter().zip(extents) {
            let (coordinate, extent) = (self.value(at), self.value(extent));
            if !self.is_checked(at, &extent) {
                let beyond = self.code.compare("icmp uge", &coordinate, &extent);
                is_outside = self.code.binary("or", &is_outside, &beyond);
                self.checked.extend((!self.program[at].mutable).then_some((at, extent)));
            }
        }
        if is_outside.is_vector() {
            self.lanes.mask = Some(self.among(&is_outside));
            is_outside = self.code.any(&self.mask());
        }
        let text = Text::out_of_range(index.len());
        self.when(&is_outside, |printer| printer.fail(Code::IndexOutOfRange, &text, operands, location));
    }

    pub fn is_checked(&self, coordinate: Reg, extent: &Value) -> bool {
        self.checked.iter().any(|(reg, bound)| *reg == coordinate && bound.name == extent.name)
    }

    /// The address of a slot.
    pub fn address(&mut self, slot: Slot) -> Value {
        self.code.offset(&Kind::Pointer.times(1).named("%file"), &int(slot.start))
    }
}
