//! Clean-ups for a program whose front end could not look ahead as it recorded.

use super::{Access, Class, Instruction, Op, Program, Region};

impl Program {
    /// Drops what nothing uses, and makes read-only the arrays that nothing writes.
    pub fn tidy(&mut self) {
        sweep(&mut self.body, &mut vec![false; self.registers.len()]);
        let mut is_written = vec![false; self.parameters.len()];
        self.body.for_each(&mut |instruction| {
            if let Class::Write(field) = instruction.op.class() {
                is_written[field.parameter] = true;
            }
        });
        for (parameter, is_written) in self.parameters.iter_mut().zip(is_written) {
            if parameter.access == Access::Write && !is_written {
                parameter.access = Access::Read;
            }
        }
    }
}

/// It goes backwards, so it meets each use of a register before the definition.
fn sweep(region: &mut Region, is_used: &mut [bool]) {
    region.results.iter().for_each(|reg| is_used[reg.0] = true);
    for mut instruction in std::mem::take(&mut region.instructions).into_iter().rev() {
        if !instruction.results.iter().any(|reg| is_used[reg.0]) {
            if is_pure(&instruction) {
                continue;
            }
            forget_results(&mut instruction);
        }
        instruction.regions.iter_mut().for_each(|inner| sweep(inner, is_used));
        instruction.operands.iter().for_each(|reg| is_used[reg.0] = true);
        region.instructions.push(instruction);
    }
    region.instructions.reverse();
}

fn is_pure(Instruction { op, regions, .. }: &Instruction) -> bool {
    let matters = |inner: &Instruction| inner.op.has_side_effect() || matches!(inner.op, Op::Fail(..) | Op::CheckIndex);
    match op.class() {
        Class::Given | Class::Arithmetic | Class::Pure | Class::Read(_) => true,
        Class::PerElement => regions[0].find(&matters).is_none(),
        _ => false,
    }
}

/// An atomic operation whose earlier value nobody wants is an update, which back ends can batch.
fn forget_results(Instruction { op, operands, regions, results, .. }: &mut Instruction) {
    match *op {
        Op::Map { .. } => regions[0].results.clear(),
        Op::Atomic(atomic, field) => {
            let Some(function) = atomic.function() else { return };
            *op = Op::Update(function, field);
            operands.remove(1);
        }
        _ => return,
    }
    results.clear();
}
