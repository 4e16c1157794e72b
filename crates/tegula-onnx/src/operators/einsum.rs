//! Einstein summation.

use tegula_core::Result;
use tegula_runtime::{Tensor, ops};

use super::{Call, Operator, one};
use crate::Attributes;

pub const OPERATORS: &[Operator] = &[one("Einsum", 12, einsum)];

fn einsum(call: &Call) -> Result<Tensor> {
    let operands = call.values()?;
    let operands = operands.iter().map(|operand| operand.tensor()).collect::<Result<Vec<_>>>()?;
    ops::einsum(call.required("equation", Attributes::text)?, &operands)
}
