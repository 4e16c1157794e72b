//! What `tegula.warp` records its kernels with, and launches them by.

mod builder;
mod derivative;
mod host;
mod kernel;
mod ops;
mod tree;

pub use builder::{Builder, Region};
pub use derivative::Derivative;
pub use host::HostArray;
pub use kernel::Kernel;
pub use tree::Tree;
