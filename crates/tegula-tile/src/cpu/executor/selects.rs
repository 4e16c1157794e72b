//! Turns short branches that only compute values into selects, as `a && b` and `if a { x } else { y }` usually are.
//!
//! Computing both arms costs less than parting the lanes and joining them again, and no operator traps.

use tegula_core::{DType, Scalar};

use crate::ir::{Binary, Exact, Instruction, Op, Program, Reg, Region, Register};

/// The most operations that both arms together may have.
const MOST_OPERATIONS: usize = 8;

pub fn convert(mut program: Program) -> Program {
    let mut assignments = vec![0; program.registers.len()];
    program.body.for_each(&mut |Instruction { op, operands, .. }| {
        if op.mutates() {
            assignments[operands[0].0] += 1;
        }
    });
    convert_within(&mut program.body, &mut program.registers, &assignments);
    program
}

fn convert_within(region: &mut Region, registers: &mut [Register], assignments: &[usize]) {
    for mut instruction in std::mem::take(&mut region.instructions) {
        instruction.regions.iter_mut().for_each(|inner| convert_within(inner, registers, assignments));
        let Some(results) = results_of(&instruction, &region.instructions, registers, assignments) else {
            region.instructions.push(instruction);
            continue;
        };
        region.instructions.truncate(region.instructions.len() - results);
        let [then, otherwise] = [0, 1].map(|arm| {
            let mut instructions = std::mem::take(&mut instruction.regions[arm].instructions);
            let assigns = instructions.split_off(instructions.len() - results);
            region.instructions.extend(instructions);
            assigns
        });
        for (then, otherwise) in then.into_iter().zip(otherwise) {
            let (condition, result, yes, no) =
                (instruction.operands[0], then.operands[0], then.operands[1], otherwise.operands[1]);
            let is = |reg: Reg, truth: bool| {
                let mut nearby = region.instructions.iter().rev().take(4 * MOST_OPERATIONS);
                registers[reg.0] == Register::scalar(DType::Bool)
                    && nearby.any(|earlier| {
                        earlier.results == [reg] && earlier.op == Op::Constant(Exact(Scalar::Bool(truth)))
                    })
            };
            let (op, operands) = match (is(yes, true), is(no, false)) {
                (_, true) => (Op::Binary(Binary::And), vec![condition, yes]),
                (true, _) => (Op::Binary(Binary::Or), vec![condition, no]),
                _ => (Op::Select, vec![condition, yes, no]),
            };
            registers[result.0].mutable = false;
            region.instructions.push(Instruction { op, operands, results: vec![result], ..then });
        }
    }
}

/// If it is a branch that can be converted, how many values it delivers. They are the variables that `before` ends by
/// defining, to which each arm ends by assigning, and which nothing else changes.
fn results_of(
    branch: &Instruction,
    before: &[Instruction],
    registers: &[Register],
    assignments: &[usize],
) -> Option<usize> {
    let (Op::If, [then, otherwise]) = (&branch.op, &branch.regions[..]) else { return None };
    let results = then.instructions.iter().rev().take_while(|instruction| instruction.op == Op::Assign).count();
    let (_, zeros) = before.split_at_checked(before.len().checked_sub(results)?)?;
    let is_result = |reg: &Reg| zeros.iter().any(|zero| zero.results == [*reg]);
    let mut operations = 0;
    for arm in [then, otherwise] {
        let (computing, assigns) = arm.instructions.split_at(arm.instructions.len().checked_sub(results)?);
        let delivers = |(zero, assign): (&Instruction, &Instruction)| match (&zero.op, &assign.op, &assign.operands[..])
        {
            (Op::Zero, Op::Assign, &[target, source]) => {
                zero.results == [target]
                    && assignments[target.0] == 2
                    && !registers[target.0].is_tile()
                    && !is_result(&source)
            }
            _ => false,
        };
        let only_computes = |Instruction { op, operands, results, .. }: &Instruction| {
            let is_scalar_copy = *op == Op::Copy && !registers[results[0].0].is_tile();
            (op.is_arithmetic() || op.is_given() || is_scalar_copy) && !operands.iter().any(is_result)
        };
        operations += computing.iter().filter(|instruction| instruction.op.is_arithmetic()).count();
        if !zeros.iter().zip(assigns).all(delivers) || !computing.iter().all(only_computes) {
            return None;
        }
    }
    (operations <= MOST_OPERATIONS && !is_result(&branch.operands[0])).then_some(results)
}
