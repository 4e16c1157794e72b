//! Lets an operator that only moves or compares elements take strings: it is given their indices into one table.

use tegula_core::{DType, Result, bail, ensure};
use tegula_runtime::Tensor;

use crate::strings::Table;
use crate::{Attributes, Strings, Value};

/// What an operator does with the elements of the inputs at these positions, if they are strings.
#[derive(Clone, Copy)]
pub enum StringUse {
    /// It only moves them to its outputs.
    Moves(&'static [usize]),
    /// As `Moves`, for every input.
    Joins,
    /// As `Moves`, but it also adds zeros, which become empty strings.
    Pads(&'static [usize]),
    /// It compares them. They may also go to its first output, unless that is boolean.
    Compares(&'static [usize]),
}

impl StringUse {
    fn covers(self, input: usize) -> bool {
        match self {
            Self::Moves(inputs) | Self::Pads(inputs) | Self::Compares(inputs) => inputs.contains(&input),
            Self::Joins => true,
        }
    }

    /// Replaces strings with their indices, and gives the table, if there are any.
    pub fn expose(self, inputs: &mut [Option<Value>], attributes: &Attributes) -> Result<Option<Table>> {
        if !inputs
            .iter()
            .enumerate()
            .any(|(index, input)| matches!(input, Some(Value::Strings(_))) && self.covers(index))
        {
            return Ok(None);
        }
        let reduction = attributes.text("reduction")?.unwrap_or("none");
        ensure!(reduction == "none", Unsupported, "strings cannot be reduced by {reduction:?}");
        let covered = inputs.iter_mut().enumerate().filter(|(index, _)| self.covers(*index));
        let mut covered = Vec::from_iter(covered.filter_map(|(_, input)| input.as_mut()));
        let strings = all_strings(covered.iter().map(|value| &**value))?;
        let (table, indices) = match self {
            Self::Moves(_) | Self::Joins => Strings::merged(&strings)?,
            Self::Pads(_) => Strings::merged(&[&[&Strings::new(&[], [""])?], &strings[..]].concat())?,
            Self::Compares(_) => Strings::ranked(&strings)?,
        };
        covered.iter_mut().rev().zip(indices.into_iter().rev()).for_each(|(input, indices)| **input = indices.into());
        Ok(Some(table))
    }

    /// Makes strings of the outputs that are indices into `table`.
    pub fn restore(self, table: &Table, outputs: &mut [Value]) {
        let count = if let Self::Compares(_) = self { 1 } else { outputs.len() };
        outputs.iter_mut().take(count).for_each(|output| *output = looked_up(table, output));
    }
}

fn looked_up(table: &Table, value: &Value) -> Value {
    match value {
        Value::Tensor(indices) if indices.dtype() == DType::I64 => table.at(indices.clone()).into(),
        Value::Sequence(parts) => Value::Sequence(parts.iter().map(|part| looked_up(table, part)).collect()),
        other => other.clone(),
    }
}

fn all_strings<'a>(values: impl Iterator<Item = &'a Value>) -> Result<Vec<&'a Strings>> {
    let strings = values.map(|value| match value {
        Value::Strings(strings) => Ok(strings),
        other => bail!(DTypeMismatch, "strings and {other} differ in type"),
    });
    strings.collect()
}

/// Applies `join`, which only moves elements, to some tensors of numbers or some tensors of strings.
pub fn join_values(values: &[&Value], join: impl FnOnce(&[&Tensor]) -> Result<Tensor>) -> Result<Value> {
    if !matches!(values.first(), Some(Value::Strings(_))) {
        return join(&values.iter().map(|value| value.tensor()).collect::<Result<Vec<_>>>()?).map(Value::from);
    }
    let (table, indices) = Strings::merged(&all_strings(values.iter().copied())?)?;
    Ok(table.at(join(&Vec::from_iter(&indices))?).into())
}
