//! Ensembles of decision trees.

use crate::operators::Operator;

pub const OPERATORS: &[Operator] = &[];
