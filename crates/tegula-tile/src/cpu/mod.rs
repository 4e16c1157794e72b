//! Kernels on the CPU. Any program runs on the `executor`. The rest is for the copy of a `#[kernel]` function that rustc
//! compiles: how it is run, and what it calls.
//!
//! A block is one thread's work, and its tiles lie on that thread's stack. The whole kernel is inlined into one
//! function for each instruction set, where the loops over tiles become vector code. The larger operations stay out
//! of line, and choose their instruction set themselves.

pub mod array;
pub mod execute;
pub mod executor;
pub mod factor;
pub mod fft;
pub mod linear;
mod racy;
pub mod reduce;
pub mod sort;
pub mod support;
