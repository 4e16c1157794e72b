//! The distinct elements or slices of a tensor.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, StringUse, many};

pub const OPERATORS: &[Operator] = &[many("Unique", 11, unique).on_strings(StringUse::Compares(&[0]))];

fn unique(call: &Call) -> Result<Vec<Tensor>> {
    let found = ops::unique(call.input(0)?, call.int("axis")?, call.flag_or("sorted", true)?)?;
    Ok(vec![found.values, found.indices, found.inverse.flatten(0, -1)?, found.counts])
}
