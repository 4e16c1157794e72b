//! The operators that ONNX Runtime's optimisers and quantizers write. Its CPU kernels define what they mean.

pub mod attention;
pub mod block_quantized;
pub mod distance;
pub mod fused;
pub mod grouped_attention;
pub mod norms;
pub mod quantized;

use tegula_core::{Result, ensure};
use tegula_runtime::{Tensor, ops};

use super::Call;

pub const MICROSOFT: &str = "com.microsoft";

/// `x` plus the optional input at `index`.
fn plus_optional(call: &Call, x: &Tensor, index: usize) -> Result<Tensor> {
    call.optional(index)?.map_or(Ok(x.clone()), |term| ops::add(x, term.cast(x.dtype())?))
}

/// Refuses a node that sets any of these attributes, or has any of these inputs.
fn refuse(call: &Call, flags: &[&str], inputs: &[(usize, &str)]) -> Result<()> {
    for flag in flags {
        ensure!(!call.flag_or(flag, false)?, Unsupported, "the attribute {flag:?} is not supported");
    }
    for (index, name) in inputs {
        ensure!(call.optional_value(*index).is_none(), Unsupported, "the input {name:?} is not supported");
    }
    Ok(())
}

/// The factor on attention scores, for which 0 means the default.
fn attention_scale(call: &Call) -> Result<Option<f32>> {
    Ok(call.float("scale")?.filter(|&scale| scale != 0.0))
}
