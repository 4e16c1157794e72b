//! Makes runs of `f32` arithmetic longer, by moving it after the reads, checks and index arithmetic that interrupt it.
//!
//! No operator traps, so it does not matter that a check may stop lanes first.

use tegula_simd::formula::MAX_VALUES;

use super::formulas::operator;
use crate::ir::{self, Instruction, Op, Program, Region};

pub fn gather(mut program: Program) -> Program {
    gather_within(&mut program.body, &program.registers);
    program
}

fn gather_within(region: &mut Region, registers: &[ir::Register]) {
    let mut run = Vec::<Instruction>::new();
    for mut instruction in std::mem::take(&mut region.instructions) {
        instruction.regions.iter_mut().for_each(|inner| gather_within(inner, registers));
        let Instruction { op, operands, .. } = &instruction;
        let is_part = operator(registers, &instruction).is_some();
        let changes_nothing =
            op.is_arithmetic() || op.is_given() || matches!(op, Op::Read(_) | Op::CheckIndex | Op::Copy);
        let waits = || run.iter().any(|earlier| operands.contains(&earlier.results[0]));
        if run.len() == MAX_VALUES || !is_part && (!changes_nothing || waits()) {
            region.instructions.append(&mut run);
        }
        if is_part { &mut run } else { &mut region.instructions }.push(instruction);
    }
    region.instructions.append(&mut run);
}
