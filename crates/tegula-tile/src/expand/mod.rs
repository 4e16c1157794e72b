//! Rewrites [compound](Op::is_compound) operations into the others, for a back end that has no way of its own. Scalar
//! functions that GPUs lack, such as GELU, count as compound too.
//!
//! The program is recorded again, so an expansion is ordinary code for the builder. It may itself use compound
//! operations, which are then expanded in turn if they are wanted.

mod control;
mod factor;
mod fft;
mod functions;
mod memory;
mod sort;
mod view;

use std::mem::take;

use crate::builder::{self, Tile, Value};
use crate::ir::{Instruction, Op, Program, Reg, Region};

type Wanted<'a> = dyn Fn(&Program, &Instruction) -> bool + 'a;
type Expansion = fn(Instruction) -> Vec<Reg>;

impl Program {
    /// The same program without the compound operations for which `wanted` is true. It must have been verified.
    ///
    /// `wanted` is given the program for the types of its registers only.
    pub fn expand(self, wanted: impl Fn(&Program, &Instruction) -> bool) -> Program {
        self.expand_by(&wanted, expansion)
    }

    /// As [`expand`](Self::expand), for a back end that has [`Op::IsContended`].
    pub(crate) fn expand_for_cpu(self, wanted: impl Fn(&Program, &Instruction) -> bool) -> Program {
        self.expand_by(&wanted, |instruction| match instruction.op {
            Op::Accumulate(field) | Op::Drain(field) => memory::plainly_if_alone(&instruction, field),
            _ => expansion(instruction),
        })
    }

    fn expand_by(mut self, wanted: &Wanted<'_>, expansion: Expansion) -> Program {
        let body = take(&mut self.body);
        let expanded = builder::record_body(self, body.labels(), || rewrite(body.instructions, wanted, expansion));
        let expanded = expanded.expect("the program was verified");
        debug_assert_eq!(expanded.verify().map_err(|error| error.to_string()), Ok(()));
        expanded
    }
}

/// Records the instructions, with those that are wanted expanded.
pub(crate) fn rewrite(instructions: Vec<Instruction>, wanted: &Wanted<'_>, expansion: Expansion) {
    let is_wanted = |instruction: &Instruction| {
        let has_formula = |&reg: &Reg| functions::formula(&instruction.op, builder::register(reg).dtype).is_some();
        (instruction.op.is_compound() || instruction.operands.first().is_some_and(has_formula))
            && builder::with(|builder| wanted(&builder.program, instruction))
    };
    for mut instruction in instructions {
        if let Some((done, counted)) = control::loop_in_scope(&mut instruction, is_wanted) {
            rewrite(replace(counted, |counted| control::counted_loop(counted, done)), wanted, expansion);
        } else if is_wanted(&instruction) {
            rewrite(replace(instruction, expansion), wanted, expansion);
        } else {
            for region in &mut instruction.regions {
                region.instructions =
                    builder::region(|| rewrite(take(&mut region.instructions), wanted, expansion)).0.instructions;
            }
            builder::extend([instruction]);
        }
    }
}

/// What `record` records, made to define the instruction's own results from the registers that it gives.
fn replace(instruction: Instruction, record: impl FnOnce(Instruction) -> Vec<Reg>) -> Vec<Instruction> {
    let (results, location) = (instruction.results.clone(), instruction.location.clone());
    builder::locate(&location);
    let (Region { mut instructions, .. }, values) = builder::region(|| record(instruction));
    match instructions.last_mut() {
        Some(last) if last.results == values => last.results = results,
        _ => instructions.extend(values.into_iter().zip(results).map(|(value, result)| Instruction {
            op: Op::Copy,
            operands: vec![value],
            regions: vec![],
            results: vec![result],
            location: location.clone(),
        })),
    }
    instructions
}

/// Records what a compound operation does, and gives the values of its results.
pub(crate) fn expansion(instruction: Instruction) -> Vec<Reg> {
    let Instruction { op, operands, results, .. } = &instruction;
    let (first, extents) = (Tile(operands[0]), || builder::register(results[0]).extents);
    match *op {
        Op::For { .. } => control::counted_loop(instruction, builder::label()),
        Op::CheckIndex => control::check_index(operands),
        Op::Unary(_) | Op::Binary(_) => vec![functions::expand(&instruction)],
        Op::View => vec![view::view(first, &extents(), Value(operands[1]), &operands[2..]).0],
        Op::ReduceBy { .. } | Op::ScanBy(_) => builder::combine_in_region(op, operands, &extents()),
        Op::Argsort => vec![sort::argsort(first).0],
        Op::Fft { inverse } => fft::fft([first, Tile(operands[1])], inverse).map(|part| part.0).into(),
        Op::Cholesky => vec![factor::cholesky(first).0],
        Op::Solve { triangle, transposed } => vec![factor::solve(first, Tile(operands[1]), triangle, transposed).0],
        Op::Accumulate(_) | Op::Drain(_) => memory::atomically(&instruction),
        Op::Lu => factor::lu(first),
        Op::Ldlt => factor::ldlt(first),
        _ => unreachable!("{op:?} is not compound"),
    }
}
