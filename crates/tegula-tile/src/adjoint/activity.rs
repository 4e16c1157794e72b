//! Which registers are *active*: floats that follow from an array with a gradient, and flow into one.

use tegula_core::{Code, DType, Error, Result};

use super::Gradients;
use crate::ir::{Class, Instruction, Op, Program, Reg};

pub struct Activity(Vec<bool>);

/// Where values flow, in whatever order the instructions run.
struct Flow {
    onward: Vec<Vec<Reg>>,
    back: Vec<Vec<Reg>>,
    sources: Vec<Reg>,
    sinks: Vec<Reg>,
}

impl Activity {
    pub fn of(program: &Program, gradients: Gradients<'_>) -> Result<Activity> {
        let edges = vec![vec![]; program.registers.len()];
        let mut flow = Flow { onward: edges.clone(), back: edges, sources: vec![], sinks: vec![] };
        program.body.for_each(&mut |instruction| flow.add(instruction, gradients));
        let is_float = |reg: Reg| program[reg].dtype.is_float();
        let (varied, useful) = (reach(&flow.onward, flow.sources, is_float), reach(&flow.back, flow.sinks, is_float));

        let mut taken_apart = vec![];
        program.body.for_each(&mut |Instruction { op, operands, results, .. }| {
            taken_apart.extend(results.iter().filter(|_| *op == Op::Bitcast && varied[operands[0].0]));
        });
        let bits = reach(&flow.onward, taken_apart, |reg| !is_float(reg) && program[reg].dtype != DType::Bool);
        let rebuilds = |own: &Instruction| own.op == Op::Bitcast && bits[own.operands[0].0] && useful[own.results[0].0];
        if let Some(Instruction { location, .. }) = program.body.find(&rebuilds) {
            let message = "this float is made from the bits of another, and so has no gradient";
            return Err(Error::new(Code::InvalidArgument, message).context(location));
        }
        Ok(Activity(varied.into_iter().zip(useful).map(|(varied, useful)| varied && useful).collect()))
    }

    pub fn has(&self, reg: Reg) -> bool {
        self.0.get(reg.0) == Some(&true)
    }

    /// Whether it gives an active value.
    pub fn concerns(&self, instruction: &Instruction) -> bool {
        instruction.results.iter().any(|&reg| self.has(reg))
    }
}

impl Flow {
    fn link(&mut self, from: &[Reg], to: &[Reg]) {
        from.iter().for_each(|reg| self.onward[reg.0].extend(to));
        to.iter().for_each(|reg| self.back[reg.0].extend(from));
    }

    fn link_pairs(&mut self, from: &[Reg], to: &[Reg]) {
        from.iter().zip(to).for_each(|(&from, &to)| self.link(&[from], &[to]));
    }

    fn add(&mut self, Instruction { op, operands, regions, results, .. }: &Instruction, gradients: Gradients<'_>) {
        match (op, op.class()) {
            (Op::Map { .. }, _) => {
                self.link_pairs(operands, &regions[0].parameters[1..]);
                self.link_pairs(&regions[0].results, results);
            }
            (Op::Reduce { .. } | Op::Scan, _) => {
                for set in regions[0].parameters.chunks(operands.len()).chain([&results[..]]) {
                    self.link_pairs(operands, set);
                    self.link_pairs(&regions[0].results, set);
                }
            }
            (Op::ReduceBy { .. } | Op::ScanBy(_), _) => self.link_pairs(operands, results),
            // Its own code may reach any gradient.
            (Op::CustomGradient, _) => {
                self.sinks.extend(operands);
                self.sources.extend(results);
            }
            (_, Class::Mutation) => self.link(&operands[1..], &operands[..1]),
            (_, Class::Read(field) | Class::Write(field)) => {
                if gradients.of(field).next().is_some() {
                    self.sources.extend(results);
                    self.sinks.extend(operands.first().filter(|_| op.has_side_effect()));
                }
                if let Op::Load(_) = op {
                    self.link(&operands[..1], results);
                }
            }
            _ => self.link(operands, results),
        }
    }
}

/// For each register, whether a path of those that pass `admits` leads to it.
fn reach(edges: &[Vec<Reg>], mut open: Vec<Reg>, admits: impl Fn(Reg) -> bool) -> Vec<bool> {
    let mut is_reached = vec![false; edges.len()];
    while let Some(reg) = open.pop() {
        if admits(reg) && !std::mem::replace(&mut is_reached[reg.0], true) {
            open.extend(&edges[reg.0]);
        }
    }
    is_reached
}
