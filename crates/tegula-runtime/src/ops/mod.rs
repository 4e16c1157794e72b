//! The ops. Each runs at once on real tensors, is queued for tensors on a stream, and is recorded for traced ones.
//!
//! Names and meanings follow PyTorch's. A negative axis or index counts from the end. Operands broadcast by NumPy's
//! rules, and meet in one type by PyTorch's. `docs/tensors.md` lists where the meanings differ.

mod adaptive_pool;
mod attention;
mod axes;
mod conv;
mod creation;
mod detection;
mod einsum;
mod elementwise;
mod filter;
mod indexing;
mod linalg;
mod multinomial;
mod nn;
mod pixel_shuffle;
mod recurrent;
mod reduce;
mod resize;
mod rotary;
mod sampling;
mod shaping;
mod signal;
mod unique;
mod window;

pub use adaptive_pool::*;
pub use attention::*;
pub use axes::Axes;
pub use conv::*;
pub use creation::*;
pub use detection::*;
pub use einsum::einsum;
pub use elementwise::*;
pub use indexing::*;
pub use linalg::*;
pub use multinomial::*;
pub use nn::*;
pub use pixel_shuffle::*;
pub use recurrent::*;
pub use reduce::*;
pub use resize::*;
pub use rotary::*;
pub use sampling::*;
pub use shaping::*;
pub use signal::*;
pub use tegula_graph::op::Reduction;
pub use unique::*;
pub use window::Window;

pub use crate::quantization::affine::*;
pub use crate::quantization::blockwise::{
    QuantizedWeights, embedding_quantized, linear_quantized, quantize_blocks, quantize_levels,
};
