//! The distances that skl2onnx asks for in nearest neighbours and Gaussian processes.

use tegula_core::{Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::MICROSOFT;
use crate::operators::{Call, Operator, one};

pub const OPERATORS: &[Operator] = &[one("CDist", 1, distances).in_domain(MICROSOFT)];

/// From each row of one matrix to each of another.
fn distances(call: &Call) -> Result<Tensor> {
    let (a, b) = (call.input(0)?, call.input(1)?);
    ensure!(a.rank() == 2 && b.rank() == 2, ShapeMismatch, "it takes matrices, not {} and {}", a.shape(), b.shape());
    let takes_root = call.choice("metric", &[("sqeuclidean", false), ("euclidean", true)])?;
    let squares = |x: &Tensor, keep_axis| ops::sum(&ops::square(x)?, 1, keep_axis);
    let products = ops::linear(a, &ops::mul(b, -2)?, None)?;
    // Rounding may leave a distance of zero just below it.
    let squared = ops::abs(&ops::add(ops::add(products, squares(a, true)?)?, squares(b, false)?)?)?;
    if takes_root { ops::sqrt(&squared) } else { Ok(squared) }
}
