//! The ops. Each runs at once on real tensors, is queued for tensors on a stream, and is recorded for traced ones.
//!
//! Names and meanings follow PyTorch's. A negative axis or index counts from the end. Operands broadcast by NumPy's
//! rules, and meet in one type by PyTorch's. `docs/tensors.md` lists where the meanings differ.

mod attention;
mod axes;
mod conv;
mod creation;
mod einsum;
mod elementwise;
mod indexing;
mod linalg;
mod nn;
mod quantized;
mod reduce;
mod resize;
mod shaping;
mod window;

pub use attention::*;
pub use axes::Axes;
pub use conv::*;
pub use creation::*;
pub use einsum::einsum;
pub use elementwise::*;
pub use indexing::*;
pub use linalg::*;
pub use nn::*;
pub use quantized::*;
pub use reduce::*;
pub use resize::*;
pub use shaping::*;
pub use tegula_graph::op::Reduction;
pub use window::Window;
