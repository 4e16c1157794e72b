//! Drops all that no effect depends on. Unlike [`Program::tidy`], it drops variables, branches and loops too.

use rustc_hash::FxHashSet;

use crate::ir::{Instruction, Label, Op, Program, Reg, Region};

/// Says which operations matter in themselves.
type IsRoot<'a> = &'a dyn Fn(&Op) -> bool;

impl Program {
    pub(super) fn prune(&mut self, is_root: IsRoot<'_>) {
        Live::of(&self.body, is_root, &[]).sweep(&mut self.body, false);
        self.tidy();
        self.renumber();
    }

    /// Forgets the registers that nothing defines.
    fn renumber(&mut self) {
        fn visit(region: &mut Region, rename: &mut impl FnMut(&mut Reg)) {
            region.parameters.iter_mut().for_each(&mut *rename);
            for Instruction { operands, regions, results, .. } in &mut region.instructions {
                operands.iter_mut().chain(results).for_each(&mut *rename);
                regions.iter_mut().for_each(|inner| visit(inner, rename));
            }
            region.results.iter_mut().for_each(rename);
        }
        let (old, registers) = (std::mem::take(&mut self.registers), &mut self.registers);
        let mut names = vec![None; old.len()];
        visit(&mut self.body, &mut |reg| {
            *reg = *names[reg.0].get_or_insert_with(|| {
                registers.push(old[reg.0]);
                Reg(registers.len() - 1)
            });
        });
    }
}

/// The registers on which a region's effects depend, and the values that it leaves in `outputs`.
pub fn inputs(region: &Region, outputs: &[Reg]) -> FxHashSet<Reg> {
    Live::of(region, &Op::has_side_effect, outputs).registers
}

/// The registers on which one depends, by its value or by whether it is computed.
pub fn deciding(region: &Region, reg: Reg) -> FxHashSet<Reg> {
    Live::of(region, &|_| false, &[reg]).registers
}

/// The registers that decide which exits a region takes.
pub fn deciding_exits(region: &Region) -> FxHashSet<Reg> {
    Live::of(region, &Op::ends_region, &[]).registers
}

struct Live<'a> {
    is_root: IsRoot<'a>,
    registers: FxHashSet<Reg>,
    /// The scopes that hold something live, which their exits may skip.
    scopes: FxHashSet<Label>,
}

impl<'a> Live<'a> {
    fn of(region: &Region, is_root: IsRoot<'a>, outputs: &[Reg]) -> Self {
        let mut live = Live { is_root, registers: outputs.iter().copied().collect(), scopes: FxHashSet::default() };
        loop {
            let before = live.registers.len() + live.scopes.len();
            live.mark(region, false);
            if live.registers.len() + live.scopes.len() == before {
                return live;
            }
        }
    }

    /// Whether it is live, apart from what it holds. A failure is if it may end a loop that is.
    fn matters(&self, Instruction { op, operands, results, .. }: &Instruction, is_in_live_scope: bool) -> bool {
        match op {
            _ if (self.is_root)(op) => true,
            Op::Exit(label) => self.scopes.contains(label),
            Op::Fail(..) => is_in_live_scope,
            _ if op.mutates() => self.registers.contains(&operands[0]),
            _ => results.iter().any(|reg| self.registers.contains(reg)),
        }
    }

    /// Says whether any instruction is live.
    fn mark(&mut self, region: &Region, is_in_live_scope: bool) -> bool {
        let mut has_live = false;
        for instruction @ Instruction { op, operands, regions, results, .. } in region.instructions.iter().rev() {
            let mut is_live = self.matters(instruction, is_in_live_scope);
            for inner in regions {
                let is_wanted = |result: &Reg| self.registers.contains(result) || is_live && !is_map(op);
                let given = inner.results.iter().zip(results).filter(|(_, result)| is_wanted(result));
                self.registers.extend(Vec::from_iter(given.map(|(&own, _)| own)));
                is_live |= self.mark(inner, self.is_live_within(op, is_in_live_scope));
            }
            if is_live {
                has_live = true;
                self.scopes.extend(if let Op::Scope(label) = *op { Some(label) } else { None });
                let is_used =
                    |position: usize| !is_map(op) || self.registers.contains(&regions[0].parameters[1 + position]);
                let used = Vec::from_iter((0..operands.len()).filter(|&position| is_used(position)));
                self.registers.extend(used.into_iter().map(|position| operands[position]));
            }
        }
        has_live
    }

    fn is_live_within(&self, op: &Op, is_in_live_scope: bool) -> bool {
        is_in_live_scope || matches!(op, Op::Scope(label) if self.scopes.contains(label))
    }

    fn sweep(&self, region: &mut Region, is_in_live_scope: bool) {
        region.instructions.retain_mut(|instruction| {
            let matters = self.matters(instruction, is_in_live_scope);
            let Instruction { op, operands, regions, results, .. } = instruction;
            regions.iter_mut().for_each(|inner| self.sweep(inner, self.is_live_within(op, is_in_live_scope)));
            if let (true, [body]) = (is_map(op), &mut regions[..]) {
                let is_live = |reg: &Reg| self.registers.contains(reg);
                let taken = body.parameters.split_off(1).into_iter().zip(operands.drain(..));
                let (parameters, tiles): (Vec<_>, _) = taken.filter(|(own, _)| is_live(own)).unzip();
                (*results, body.results) = results.iter().zip(&body.results).filter(|(own, _)| is_live(own)).unzip();
                body.parameters.extend(parameters);
                *operands = tiles;
            }
            matters || regions.iter().any(|inner| !inner.instructions.is_empty())
        });
    }
}

fn is_map(op: &Op) -> bool {
    matches!(op, Op::Map { .. })
}
