//! Kernels that are made at run time: the builder, the IR, and launches on memory that the caller owns.

pub use tegula_core::{Code, Layout};
pub use tegula_runtime::run_on_cpu;
pub use tegula_tile::{Argument, Binding, Call, Kernel, Module, View, adjoint, builder, ir, queries, table};
