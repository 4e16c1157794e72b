//! What bindings for other languages are built from: the table of ops, DLPack, kernels made at run time, and hooks for
//! the host's signals and forks. It may change in any release.

pub mod dlpack;
pub mod kernels;
mod op;
mod table;
mod value;

pub use op::{Op, Parameter, Returns};
pub use table::ops;
pub use tegula_core::error;
pub use tegula_device::pool::resume_after_fork;
pub use tegula_graph::IS_INTERRUPTED;
#[cfg(feature = "onnx")]
pub use tegula_onnx::{pack_codes, unpack_codes};
pub use tegula_runtime::{SharedBytes, check_device, with_threads};
pub use value::{DTYPES, Kind, Operand, Value};

use crate::{Dim, Result};

/// The value of a size, waiting for a stream that has yet to compute it. Fails for a symbolic size in a trace.
pub fn evaluate(dim: &Dim) -> Result<i64> {
    dim.evaluate(&tegula_core::Bindings::new()).map_err(|cause| match cause.code() {
        tegula_core::Code::UnboundSymbol => error!(NotConcrete, "the extent {dim} is not known until run time"),
        _ => cause,
    })
}
