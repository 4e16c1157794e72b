//! Reverse-mode differentiation, from a program to its *adjoint*, which any device runs as it runs the program.
//!
//! The adjoint has no record of the forward run. It computes the values that it needs again, from the same arrays, and
//! goes back over the instructions: a read adds to its array's gradient, and a write takes the gradient out and leaves
//! zero. So the arrays that it [needs](Adjoint::needs) must still hold what the program read, which `digest` checks.
//!
//! `normal_form` first leaves only branches and loops as control flow, and `activity` finds the values that have a
//! gradient. `sweep` then reverses one region at a time, by the rules of the modules beside it. It computes all that
//! a rule could want, and `prune` drops the rest.

mod activity;
mod checkpoints;
mod control;
mod derivatives;
mod digest;
mod maps;
mod memory;
mod normal_form;
mod prune;
mod replay;
mod sweep;
mod tiles;

use std::mem::take;

use tegula_core::{Code, Error, Result, ensure};

use self::activity::Activity;
use self::sweep::Sweep;
use crate::builder;
use crate::ir::{Access, Binary, Class, Field, Instruction, Location, Op, Parameter, Program};

const LOST: &str = "as this atomic operation found it, which cannot be known again";

pub struct Adjoint {
    /// It has the parameters of the program, and writes only to gradients.
    pub program: Program,
    pub needs: Vec<Need>,
}

/// A read of the program's that its adjoint makes again.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub field: Field,
    pub location: Location,
}

/// For each array that has a gradient, the parameter that holds it.
#[derive(Clone, Copy)]
pub struct Gradients<'a>(pub &'a [(usize, usize)]);

impl Gradients<'_> {
    /// The same field of the array's gradient.
    fn of(self, Field { parameter, field }: Field) -> Option<Field> {
        self.0.iter().find(|pair| pair.0 == parameter).map(|pair| Field { parameter: pair.1, field })
    }

    fn holds(self, parameter: usize) -> bool {
        self.0.iter().any(|pair| pair.1 == parameter)
    }
}

impl Need {
    fn of(instruction: &Instruction) -> Option<Need> {
        instruction.op.accessed().map(|field| Need { field, location: instruction.location.clone() })
    }

    /// Whether it is for what a minimum or a maximum leaves in an array, and so is read only after the launch.
    pub fn is_of_extreme(&self, program: &Program) -> bool {
        program.body.find(&|own| is_extreme(&own.op) && Need::of(own).as_ref() == Some(self)).is_some()
    }

    /// The error for an array that no longer holds what was read.
    pub fn overwritten(&self, program: &Program) -> Error {
        self.error(program, "as this line read it, but it has been overwritten since: write to another array instead")
    }

    fn error(&self, program: &Program, why: &str) -> Error {
        let array = &program.parameters[self.field.parameter].name;
        let error = Error::new(Code::InvalidArgument, format!("the gradient needs the array `{array}` {why}"));
        error.context(&self.location).context(&program.name)
    }
}

fn is_extreme(op: &Op) -> bool {
    matches!(op, Op::Update(Binary::Min | Binary::Max | Binary::Minimum | Binary::Maximum, _))
}

impl Program {
    /// Adds a parameter for the gradient of an array, and gives its position.
    pub fn add_gradient(&mut self, array: usize) -> Result<usize> {
        let own @ Parameter { name, element, access, .. } = &self.parameters[array];
        let has_floats = element.fields.iter().any(|field| field.1.is_float());
        ensure!(*access != Access::Value && has_floats, InvalidArgument, "`{name}` is not an array of floats");
        self.parameters.push(Parameter { name: format!("{name}.grad").into(), access: Access::Write, ..own.clone() });
        Ok(self.parameters.len() - 1)
    }

    /// The program that adds to the gradients of what this one reads, from those of what it writes. It runs on the
    /// same grid. This one must have been verified.
    pub fn adjoint(&self, gradients: Gradients<'_>) -> Result<Adjoint> {
        let mut program = self.reversed(gradients).map_err(|error| error.context(&self.name))?;
        program.prune(&|op| op.has_side_effect());
        let mut needs = vec![];
        program.body.for_each(&mut |instruction| {
            let need = Need::of(instruction).filter(|need| !gradients.holds(need.field.parameter));
            needs.extend(need.filter(|need| matches!(instruction.op.class(), Class::Read(_)) && !needs.contains(need)));
        });
        match self.body.find(&|own| Need::of(own).is_some_and(|need| needs.contains(&need)) && self.is_lost(own)) {
            Some(lost) => Err(Need::of(lost).expect("it is needed").error(self, LOST)),
            None => Ok(Adjoint { program, needs }),
        }
    }

    /// Whether a replay, which only reads the element, cannot tell what an atomic operation found there.
    fn is_lost(&self, Instruction { op, results, .. }: &Instruction) -> bool {
        let interferes = |other: &Instruction| other.op.class() == op.class() && other.op != *op;
        matches!(op, Op::Atomic(..)) && !results.is_empty() || is_extreme(op) && self.body.find(&interferes).is_some()
    }

    fn reversed(&self, gradients: Gradients<'_>) -> Result<Program> {
        let mut program = self.clone();
        gradients.0.iter().for_each(|pair| program.parameters[pair.1].access = Access::Write);
        let before = Activity::of(&program, gradients)?;
        let mut program = normal_form::of(program, &before)?;
        let activity = Activity::of(&program, gradients)?;
        let body = take(&mut program.body);
        builder::record_body(program, self.body.labels(), || Sweep::new(&activity, gradients).region(&body))
    }
}
