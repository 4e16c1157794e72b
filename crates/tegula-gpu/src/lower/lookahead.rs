//! Finds the loads of a loop that can be prefetched some iterations early, and the scalar code that computes their
//! positions.

use tegula_tile::ir::{Access, Instruction, Label, Op, Program, Reg, Region};

use super::spread::flatten;

/// A loop that contains a tile matmul, and exits only by the test at the start of an iteration (a *trip*).
pub struct Lookahead<'a> {
    /// Computes `goes_on`, and changes nothing.
    pub test: &'a [Instruction],
    pub goes_on: Reg,
    /// The rest of an iteration.
    pub body: &'a [Instruction],
    /// The part of `body` that can run ahead of the rest: the early loads, and all that they and the test depend on.
    pub ahead: Vec<&'a Instruction>,
    /// The registers that this part reads.
    pub inputs: Vec<Reg>,
}

impl<'a> Lookahead<'a> {
    /// `trip` is repeated until it exits the scope `done`. Only the loads that are `wanted` are prefetched.
    pub fn of(program: &Program, trip: &'a Region, done: Label, wanted: impl Fn(&Instruction) -> bool) -> Option<Self> {
        let exit = trip.instructions.iter().position(|instruction| is_exit_unless(instruction, done))?;
        let (test, body) = (&trip.instructions[..exit], &trip.instructions[exit + 1..]);
        let inner: Vec<_> = body.iter().flat_map(within).collect();
        let has = |op: Op| inner.iter().any(|instruction| instruction.op == op);
        let leaves = |instruction: &&Instruction| match instruction.op {
            Op::Exit(label) => !has(Op::Scope(label)),
            Op::Fail(..) => true,
            _ => false,
        };
        let is_pure = test.iter().flat_map(within).all(|step| is_scalar(program, step) && !step.op.mutates());
        if !is_pure || !has(Op::Matmul) || inner.iter().any(leaves) {
            return None;
        }

        let goes_on = trip.instructions[exit].operands[0];
        let mut inputs: Vec<_> = test.iter().flat_map(within).flat_map(|step| &step.operands).copied().collect();
        inputs.push(goes_on);
        inputs = with_sources(program, body, inputs)?;
        let mut loads = vec![];
        for load in body {
            if matches!(load.op, Op::Load(field) if is_read_only(program, field.parameter))
                && !program[load.results[0]].mutable
                && wanted(load)
                && let Some(more) = with_sources(program, body, [&inputs[..], &load.operands].concat())
            {
                inputs = more;
                loads.push(load.results[0]);
            }
        }
        let ahead = body.iter().filter(|step| changes_any(step, &inputs) || changes_any(step, &loads)).collect();
        (!loads.is_empty()).then_some(Self { test, goes_on, body, ahead, inputs })
    }

    pub fn loads(&self) -> impl Iterator<Item = Reg> {
        self.ahead.iter().filter(|step| matches!(step.op, Op::Load(_))).map(|load| load.results[0])
    }
}

fn is_exit_unless(Instruction { op, regions, .. }: &Instruction, done: Label) -> bool {
    *op == Op::If
        && regions[0].instructions.is_empty()
        && matches!(&regions[1].instructions[..], [only] if only.op == Op::Exit(done))
}

/// The instruction and all inside it.
fn within(instruction: &Instruction) -> Vec<&Instruction> {
    let mut all = vec![instruction];
    instruction.regions.iter().for_each(|region| flatten(region, &mut all));
    all
}

fn is_read_only(program: &Program, parameter: usize) -> bool {
    program.parameters[parameter].access == Access::Read
}

/// Whether it works on scalars alone, and gives the same result whenever it runs with the same operands.
fn is_scalar(program: &Program, Instruction { op, operands, results, .. }: &Instruction) -> bool {
    let repeatable = match op {
        Op::Read(field) => is_read_only(program, field.parameter),
        Op::Constant(_) | Op::Argument(_) | Op::Position(_) | Op::GridExtent(_) | Op::ArrayExtent { .. } => true,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Cast | Op::Bitcast | Op::Select => true,
        Op::Zero | Op::Copy | Op::Assign | Op::If => true,
        _ => false,
    };
    repeatable && !operands.iter().chain(results).any(|&reg| program[reg].is_tile())
}

fn changes_any(instruction: &Instruction, registers: &[Reg]) -> bool {
    within(instruction).into_iter().any(|Instruction { op, operands, results, .. }| {
        results.iter().chain(operands.first().filter(|_| op.mutates())).any(|reg| registers.contains(reg))
    })
}

/// Adds the registers that these depend on in `body`. Returns `None` if that involves more than scalar code.
fn with_sources(program: &Program, body: &[Instruction], mut registers: Vec<Reg>) -> Option<Vec<Reg>> {
    loop {
        let known = registers.len();
        // Backwards, since a value's sources mostly come before it.
        for instruction in body.iter().rev() {
            if !changes_any(instruction, &registers) {
                continue;
            }
            for step in within(instruction) {
                is_scalar(program, step).then_some(())?;
                for &operand in &step.operands {
                    if !registers.contains(&operand) {
                        registers.push(operand);
                    }
                }
            }
        }
        if registers.len() == known {
            return Some(registers);
        }
    }
}
