//! Removes the branches that constants rule out. Most are checks, such as the bounds check in `shape()[1]`. This
//! matters because a stream must wait for every kernel that can still fail.

use tegula_core::Scalar;
use tegula_tile::ir::{Instruction, Op, Program, Region, Register};

pub fn prune(program: &mut Program) {
    walk(&mut program.body, &program.registers, &mut vec![None; program.registers.len()]);
}

fn walk(region: &mut Region, registers: &[Register], known: &mut [Option<Scalar>]) {
    for instruction in &mut region.instructions {
        if instruction.op == Op::If
            && let Some(Scalar::Bool(holds)) = known[instruction.operands[0].0]
        {
            instruction.regions[usize::from(holds)] = Region::default();
        }
        instruction.regions.iter_mut().for_each(|inner| walk(inner, registers, known));
        if let [result] = instruction.results[..] {
            let register = registers[result.0];
            if !(register.mutable || register.is_tile() || register.dtype.is_float()) {
                known[result.0] = fold(instruction, registers, known).map(|value| value.cast(register.dtype));
            }
        }
    }
}

fn fold(
    Instruction { op, operands, .. }: &Instruction,
    registers: &[Register],
    known: &[Option<Scalar>],
) -> Option<Scalar> {
    let (value, dtype) = (|position: usize| known[operands[position].0], || registers[operands[0].0].dtype);
    match *op {
        Op::Constant(constant) => Some(constant.0),
        Op::Copy | Op::Cast => value(0),
        Op::Unary(op) => Some(op.evaluate(dtype(), value(0)?)),
        Op::Binary(op) => Some(op.evaluate(dtype(), value(0)?, value(1)?)),
        Op::Compare(op) => Some(op.evaluate(dtype(), value(0)?, value(1)?).into()),
        _ => None,
    }
}
