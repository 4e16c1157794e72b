//! Rotary position embedding.

use tegula_core::{DType, Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::attention::{merge_heads, split_heads};
use super::microsoft::MICROSOFT;
use super::{Call, Operator, as_scalar, known, one};

pub const OPERATORS: &[Operator] =
    &[one("RotaryEmbedding", 23, standard), one("RotaryEmbedding", 1, microsoft).in_domain(MICROSOFT)];

/// The cosines and sines of the rotation, as `[batch, positions, pairs]`. The batch may be 1.
pub struct Angles([Tensor; 2]);

impl Angles {
    /// The rows of the two tables that `positions`, which are `[batch, positions]`, name.
    pub fn at(positions: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Self> {
        Ok(Self([ops::embedding(positions, cos)?, ops::embedding(positions, sin)?]))
    }

    /// Rotates the first pairs of `[batch, heads, positions, width]`.
    pub fn rotate(&self, x: &Tensor, interleaved: bool) -> Result<Tensor> {
        let fits = self.0[0].rank() == 3 && x.rank() == 4;
        ensure!(fits, ShapeMismatch, "the angles {} do not suit {}", self.0[0].shape(), x.shape());
        ops::rotary_embedding(x, &self.0[0].unsqueeze(1)?, &self.0[1].unsqueeze(1)?, interleaved)
    }
}

/// Rotates the node's first input, which has `heads()` heads if they are packed in its last axis.
fn embed(call: &Call, angles: &Angles, heads: impl FnOnce() -> Result<usize>) -> Result<Tensor> {
    let (x, interleaved) = (call.input(0)?, call.flag_or("interleaved", false)?);
    let unpacked = if x.rank() == 3 { split_heads(x, heads()?)? } else { x.clone() };
    let turning = match call.int_or("rotary_embedding_dim", 0)? {
        0 => unpacked.dim(3)?,
        stated => stated.into(),
    };
    let pairs = angles.0[0].dim(-1)?;
    ensure!(turning.may_equal(&(&pairs * 2)), ShapeMismatch, "{pairs} angles cannot turn {turning} elements");
    let turned = angles.rotate(&unpacked, interleaved)?;
    if x.rank() == 3 { merge_heads(&turned) } else { Ok(turned) }
}

fn standard(call: &Call) -> Result<Tensor> {
    let (cos, sin) = (call.input(1)?, call.input(2)?);
    let angles = match call.optional(3)? {
        Some(positions) => Angles::at(positions, cos, sin)?,
        None => Angles([cos.clone(), sin.clone()]),
    };
    embed(call, &angles, || call.positive("num_heads", None))
}

fn microsoft(call: &Call) -> Result<Tensor> {
    ensure!(!call.flag_or("is_packed_batching", false)?, Unsupported, "is_packed_batching is not supported");
    let (x, mut positions, cos) = (call.input(0)?, call.indices(1)?, call.input(2)?);
    if positions.rank() < 2 {
        // One number is the position of the first token.
        positions = ops::add(ops::arange(0, x.dim(-2)?, 1, DType::I64)?, as_scalar(&positions)?)?.unsqueeze(0)?;
    }
    embed(call, &Angles::at(&positions, cos, call.input(3)?)?, || match call.int_or("num_heads", 0)? {
        0 => Ok(known(&(x.dim(2)? / (cos.dim(1)? * 2)))?.max(1)),
        _ => call.positive("num_heads", None),
    })
}
