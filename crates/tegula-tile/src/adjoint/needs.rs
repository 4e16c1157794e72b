//! The reads that an adjoint makes again, and those that it cannot.

use rustc_hash::FxHashSet;
use tegula_core::{Code, Error, Result};

use super::{Gradients, prune};
use crate::ir::{Binary, Class, Field, Instruction, Location, Op, Program, Region};

/// A read of the program's that its adjoint makes again.
#[derive(Clone, Debug)]
pub struct Need {
    pub field: Field,
    pub location: Location,
    /// Whether it is for what a minimum or a maximum leaves in an array, and so is read only after the launch.
    pub is_of_extreme: bool,
}

pub fn is_extreme(op: &Op) -> bool {
    matches!(op, Op::Update(Binary::Min | Binary::Max | Binary::Minimum | Binary::Maximum, _))
}

impl Program {
    /// An instruction's location follows it through all passes, so this lets an adjoint say which reads it has kept.
    pub(super) fn with_numbered_accesses(&self) -> Program {
        fn number(region: &mut Region, count: &mut u32) {
            for Instruction { op, regions, location, .. } in &mut region.instructions {
                if op.accessed().is_some() {
                    *count += 1;
                    location.access = *count;
                }
                regions.iter_mut().for_each(|inner| number(inner, count));
            }
        }
        let mut numbered = self.clone();
        number(&mut numbered.body, &mut 0);
        numbered
    }
}

impl Need {
    /// It fails if a replay, which writes nothing, would find other values than the program did.
    pub(super) fn all(program: &Program, adjoint: &Program, gradients: Gradients<'_>) -> Result<Vec<Need>> {
        let mut kept = FxHashSet::default();
        adjoint.body.for_each(&mut |own| {
            let reads = matches!(own.op.class(), Class::Read(field) if !gradients.holds(field.parameter));
            kept.extend(reads.then_some(own.location.access));
        });
        let mut needed = vec![];
        program.body.for_each(&mut |own| needed.extend(kept.contains(&own.location.access).then(|| own.clone())));
        let need = |own: &Instruction| {
            let field = own.op.accessed().expect("only an access has a number");
            let need = Need { field, location: own.location.clone(), is_of_extreme: is_extreme(&own.op) };
            let is_other_write =
                |other: &Instruction| other.op.class() == Class::Write(field) && !is_extreme(&other.op);
            let why = match own.op {
                Op::Atomic(..) => "as this atomic operation found it, which cannot be known again",
                _ if need.is_of_extreme && program.body.find(&is_other_write).is_some() => {
                    "as this atomic operation left it, but the kernel also writes to it in another way"
                }
                _ if program.body.find(&|open| waits_for(open, own, field)).is_some() => {
                    "as it was while this loop was writing to it"
                }
                _ => return Ok(need),
            };
            Err(need.error(program, why))
        };
        needed.iter().map(need).collect()
    }

    pub(super) fn is_for(&self, instruction: &Instruction) -> bool {
        instruction.op.accessed().is_some() && self.location.access == instruction.location.access
    }

    /// The error for an array that no longer holds what was read.
    pub fn overwritten(&self, program: &Program) -> Error {
        let used = if self.is_of_extreme { "left" } else { "read" };
        let why = format!("as this line {used} it, but it has been overwritten since: write to another array instead");
        self.error(program, &why)
    }

    pub(super) fn error(&self, program: &Program, why: &str) -> Error {
        let array = &program.parameters[self.field.parameter].name;
        let error = Error::new(Code::InvalidArgument, format!("the gradient needs the array `{array}` {why}"));
        error.context(&self.location).context(&program.name)
    }
}

/// Whether it is a loop that may go on until its own writes change what `read` finds, as those of a replay never would.
fn waits_for(Instruction { op, regions, .. }: &Instruction, read: &Instruction, field: Field) -> bool {
    *op == Op::Loop { counted: false }
        && regions[0].find(&|own| own == read).is_some()
        && regions[0].find(&|own| own.op.class() == Class::Write(field)).is_some()
        && read.results.iter().any(|reg| prune::deciding_exits(&regions[0]).contains(reg))
}
