//! Makes one step of a run of `f32` arithmetic, so that its intermediate values stay out of the registers' memory.

use tegula_core::DType;
use tegula_simd::formula::{Formula, MAX_VALUES, Operation, Operator};

use super::Machine;
use super::fallback::FORMULA_CHUNK;
use super::planner::Planner;
use super::scalars::Register;
use crate::ir::{self, Binary, Instruction, Op, Reg, Unary};

/// A formula, and where its values come from and go to.
pub struct Wired {
    pub formula: Formula,
    pub inputs: Vec<Register>,
    /// Each comes with a bit for each input that it depends on. The last input has the lowest.
    pub outputs: Vec<(Register, u32)>,
}

pub fn operator(registers: &[ir::Register], Instruction { op, results, .. }: &Instruction) -> Option<Operator> {
    let operator = match op {
        Op::Binary(Binary::Add) => Operator::Add,
        Op::Binary(Binary::Sub) => Operator::Sub,
        Op::Binary(Binary::Mul) => Operator::Mul,
        Op::Binary(Binary::Div) => Operator::Div,
        Op::Unary(Unary::Neg) => Operator::Neg,
        Op::Unary(Unary::Abs) => Operator::Abs,
        Op::Unary(Unary::Sqrt) => Operator::Sqrt,
        _ => return None,
    };
    (registers[results[0].0].dtype == DType::F32).then_some(operator)
}

impl Planner<'_> {
    /// Plans as many of the first instructions as make a formula, and says how many that were.
    pub fn formula(&mut self, instructions: &[&Instruction]) -> Option<usize> {
        let (mut inputs, mut results, mut operations) = (Vec::<Reg>::new(), vec![], vec![]);
        for instruction in instructions {
            let has_room = inputs.len() + results.len() + 3 <= MAX_VALUES;
            let Some(operator) = operator(&self.program.registers, instruction).filter(|_| has_room) else { break };
            let operands = [0, instruction.operands.len() - 1].map(|index| instruction.operands[index]);
            for operand in operands {
                if !inputs.iter().chain(&results).any(|&known| self.home(known) == self.home(operand)) {
                    inputs.push(operand);
                }
            }
            operations.push((operator, operands));
            results.push(instruction.results[0]);
        }
        let &[_, .., last] = &results[..] else { return None };

        let number = |reg: Reg| inputs.iter().chain(&results).position(|&known| self.home(known) == self.home(reg));
        let numbered =
            |(operator, operands): (_, [Reg; 2])| (operator, operands.map(|reg| number(reg).expect("listed")));
        let operations: Vec<Operation> = operations.into_iter().map(numbered).collect();
        let mut sources = Vec::from_iter((0..inputs.len()).rev().map(|place| 1 << place));
        operations.iter().for_each(|&(_, [a, b])| sources.push(sources[a] | sources[b]));
        let kept = (inputs.len()..).zip(&results).filter(|&(_, &reg)| self.is_used_after(reg, last));
        let (wanted, outputs): (Vec<_>, _) =
            kept.map(|(value, &reg)| (value, (self.register(reg), sources[value]))).unzip();

        let formula = Formula::new(inputs.len(), &operations, &wanted);
        let (wired, count) = (Wired { formula, inputs: self.registers(&inputs), outputs }, results.len());
        self.push(move |Machine { isa, scalars, active, cost, prefetcher, .. }| {
            cost.add_chunks(active.chunks().len(), count * FORMULA_CHUNK);
            cost.add_compiled(count - 1, active.count);
            prefetcher.advance();
            scalars.evaluate_formula(*isa, &wired, active);
        });
        Some(count)
    }
}
