//! What several networks share.

use tegula_core::{DType, Dim, Result};
use tegula_runtime::ops::{self, AttentionOptions};
use tegula_runtime::{Tensor, shape};

use crate::files::{Config, Weights};

pub type Activation = fn(&Tensor) -> Result<Tensor>;

pub fn activation(config: &Config, key: &str, default: &str) -> Result<Activation> {
    Ok(match config.text(key, default)? {
        "gelu" | "gelu_python" => ops::gelu,
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => ops::gelu_tanh,
        "quick_gelu" => |x| x * ops::sigmoid(&(x * 1.702)?)?,
        "relu" => ops::relu,
        "silu" | "swish" => ops::silu,
        "tanh" => ops::tanh,
        _ => return Err(config.unsupported(key)),
    })
}

#[derive(Clone, Copy)]
pub struct RmsNorm {
    pub epsilon: f64,
    /// Whether its weights are stored less 1, as Gemma's are.
    pub is_offset: bool,
}

impl RmsNorm {
    pub fn apply(self, w: &Weights, x: &Tensor) -> Result<Tensor> {
        match self.is_offset {
            true => ops::rms_norm(x, -1, Some(&(w.float("weight")? + 1.0)?), self.epsilon),
            false => w.rms_norm(x, self.epsilon),
        }
    }
}

/// `[batch, length, heads · width]` as `[batch, heads, length, width]`.
pub fn split_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, length, all] = x.dims()?;
    x.reshape(shape![batch, length, heads, all / heads])?.transpose(1, 2)
}

pub fn merge_heads(x: &Tensor) -> Result<Tensor> {
    x.transpose(1, 2)?.flatten(2, 3)
}

/// `i64[length, length]`: how far each query comes after each key.
pub fn distances(length: Dim) -> Result<Tensor> {
    let positions = ops::arange(0, length, 1, DType::I64)?;
    positions.unsqueeze(1)? - positions
}

/// Attention of a sequence to itself, through the query, key and value projections of these names.
pub fn self_attention(
    weights: &Weights,
    projections: [&str; 3],
    x: &Tensor,
    heads: usize,
    options: &AttentionOptions,
) -> Result<Tensor> {
    let [query, key, value] = projections.map(|name| split_heads(&weights.at(name).linear(x)?, heads));
    merge_heads(&ops::attention(&query?, &key?, &value?, options)?)
}
