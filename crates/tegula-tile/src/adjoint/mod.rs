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
mod needs;
mod normal_form;
mod prune;
mod replay;
mod sweep;
mod tiles;

use std::mem::take;

use tegula_core::{Result, ensure};

use self::activity::Activity;
pub use self::digest::Hashes;
pub use self::needs::Need;
use self::sweep::Sweep;
use crate::builder;
use crate::ir::{Access, Field, Parameter, Program};

pub struct Adjoint {
    /// It has the parameters of the program, and writes only to gradients.
    pub program: Program,
    pub needs: Vec<Need>,
}

/// For each array that has a gradient, the parameter that holds it. An array may have a second: what a write takes out
/// of the first is then added to that.
#[derive(Clone, Copy)]
pub struct Gradients<'a>(pub &'a [(usize, usize)]);

impl Gradients<'_> {
    /// The same field of each of the array's gradients.
    fn of(self, Field { parameter, field }: Field) -> impl Iterator<Item = Field> {
        self.0.iter().filter(move |pair| pair.0 == parameter).map(move |pair| Field { parameter: pair.1, field })
    }

    fn holds(self, parameter: usize) -> bool {
        self.0.iter().any(|pair| pair.1 == parameter)
    }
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
        let given = self.with_numbered_accesses();
        let mut program = given.clone().reversed(gradients).map_err(|error| error.context(&self.name))?;
        program.prune(&|op| op.has_side_effect());
        Ok(Adjoint { needs: Need::all(&given, &program, gradients)?, program })
    }

    fn reversed(mut self, gradients: Gradients<'_>) -> Result<Program> {
        gradients.0.iter().for_each(|pair| self.parameters[pair.1].access = Access::Write);
        let (before, labels) = (Activity::of(&self, gradients)?, self.body.labels());
        let mut program = normal_form::of(self, &before)?;
        let activity = Activity::of(&program, gradients)?;
        let body = take(&mut program.body);
        builder::record_body(program, labels, || Sweep::new(&activity, gradients).region(&body))
    }
}
