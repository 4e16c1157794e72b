//! Joins chains of elementwise ops, so that the values between them never leave the cache.

use smallvec::SmallVec;

use super::{Pass, Rewriter};
use crate::op::Instruction;
use crate::{NodeId, Op};

pub const ELEMENTWISE: Pass = &[join_with_operands];

/// Keeps a program's blocks within the first-level cache, and the work of this rule bounded.
const MAX_INSTRUCTIONS: usize = 12;

#[derive(Clone, Copy)]
enum Value {
    Input(usize),
    Result(usize),
}

#[derive(Default)]
struct Program {
    inputs: Vec<NodeId>,
    instructions: Vec<(Instruction, SmallVec<[Value; 3]>)>,
}

impl Program {
    fn input(&mut self, id: NodeId) -> Value {
        Value::Input(self.inputs.iter().position(|&input| input == id).unwrap_or_else(|| {
            self.inputs.push(id);
            self.inputs.len() - 1
        }))
    }

    /// Appends a node's instructions, with `values` for its inputs, and gives its result.
    fn append(&mut self, r: &Rewriter, id: NodeId, mut values: Vec<Value>) -> Value {
        let single =
            [Instruction { op: r[id].op.clone(), operands: (0..values.len()).collect(), dtype: r[id].ty.dtype }];
        for instruction in if let Op::Map(program) = &r[id].op { &program[..] } else { &single } {
            let operands = instruction.operands.iter().map(|&operand| values[operand]).collect();
            values.push(Value::Result(self.instructions.len()));
            self.instructions.push((instruction.clone(), operands));
        }
        values[values.len() - 1]
    }

    fn finish(self, r: &mut Rewriter) -> Option<NodeId> {
        let position = |value| match value {
            Value::Input(index) => index,
            Value::Result(index) => self.inputs.len() + index,
        };
        let instructions = self.instructions.into_iter().map(|(instruction, operands)| Instruction {
            operands: operands.into_iter().map(position).collect(),
            ..instruction
        });
        r.add(Op::Map(instructions.collect()), &self.inputs)
    }
}

fn length(r: &Rewriter, id: NodeId) -> usize {
    if let Op::Map(program) = &r[id].op { program.len() } else { 1 }
}

fn join_with_operands(r: &mut Rewriter, id: NodeId) -> Option<NodeId> {
    // An operand that is broadcast would be computed once for every repeat.
    let joins = |&operand: &NodeId| {
        r[operand].op.is_elementwise()
            && r.is_used_once(operand)
            && r[operand].ty.shape == r[id].ty.shape
            && length(r, operand) + length(r, id) <= MAX_INSTRUCTIONS
            && !r[operand].is_constant
    };
    let joined = r[id].op.is_elementwise().then(|| r[id].inputs.iter().copied().find(joins))??;
    let mut program = Program::default();
    let values = r[joined].inputs.iter().map(|&input| program.input(input)).collect();
    let result = program.append(r, joined, values);
    let values =
        r[id].inputs.iter().map(|&input| if input == joined { result } else { program.input(input) }).collect();
    program.append(r, id, values);
    program.finish(r)
}
