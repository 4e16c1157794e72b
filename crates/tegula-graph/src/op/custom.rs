use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tegula_core::{Dim, Result, TensorType, bail};
use tegula_device::Array;
use tegula_simd::Cpu;

use crate::GpuStream;

/// An op from outside the closed set, such as a tile kernel.
pub trait CustomOp: Send + Sync {
    fn name(&self) -> &str;

    /// Whether it must run even if nothing uses its results, as one that prints or asserts must.
    fn has_effects(&self) -> bool {
        false
    }

    /// The shape rule. It sees symbolic sizes while tracing, and numbers again before each run.
    fn infer(&self, inputs: &[TensorType], dims: &[Dim]) -> Result<Vec<TensorType>>;

    /// Gives one array for each type that `infer` gave. The inputs are aligned, and may be strided.
    /// One that is [writable](Array::writable) may be changed and returned.
    fn run(&self, cpu: Cpu, inputs: Vec<Array>, dims: &[i64]) -> Result<Vec<Array>>;

    /// As [`run`](CustomOp::run), on a GPU. The inputs may lie on the host.
    fn run_on_gpu(&self, _gpu: &dyn GpuStream, _inputs: Vec<Array>, _dims: &[i64]) -> Result<Vec<Array>> {
        bail!(Unsupported, "it has no kernel for a GPU")
    }
}

/// One use of a custom op, with extents of its own, such as a grid.
#[derive(Clone)]
pub struct Custom {
    pub op: Arc<dyn CustomOp>,
    pub dims: Arc<[Dim]>,
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.op, &other.op) && self.dims == other.dims
    }
}

impl Eq for Custom {}

impl Hash for Custom {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.op.name(), &self.dims).hash(state);
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.op.name(), self.dims)
    }
}
