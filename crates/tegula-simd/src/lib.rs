//! The CPU kernels of Tegula: slices in, slices out.
//!
//! An [`Isa`] picks the instruction set at run time, a [`ThreadPool`] spreads the work, and a [`Cpu`] is the pair that
//! every kernel takes. The whole interface is safe: a kernel panics if a slice is too short for its shape.

pub mod attention;
pub mod bf16;
pub mod butterflies;
mod cache;
pub mod conv;
mod epilogue;
pub mod formula;
mod gemm;
pub mod int8;
mod isa;
pub mod mask;
pub mod math;
pub mod matmul;
mod matrix;
pub mod mixed_gemm;
pub mod paged;
pub mod pool;
mod requantize;
pub mod rows;
mod scratch;
mod threads;
mod vector;
mod window;

pub use cache::{fetch_for_later, fetch_to_write, fill_past_caches};
pub use epilogue::{Activation, Epilogue};
pub use isa::{Compiled, Isa, SliceLoop};
pub use matrix::Matrix;
pub use requantize::{QuantizedSlice, Requantizer};
pub use threads::ThreadPool;

/// Where a kernel runs. Kernels decide for themselves when work is too small to split.
#[derive(Clone, Copy, Debug)]
pub struct Cpu<'a> {
    pub isa: Isa,
    pub pool: &'a ThreadPool,
}
