//! Kernels on the CPU. Any program runs on the `executor`, and most can be printed for `llvm` instead. Both keep tiles
//! in a `file`, and share its `routines`. The rest is for the copy of a `#[kernel]` function that rustc compiles: how
//! it is run, and what it calls.
//!
//! There, a block is one thread's work, and its tiles lie on that thread's stack. The whole kernel is inlined into one
//! function for each instruction set, where the loops over tiles become vector code. The larger operations stay out
//! of line, and choose their instruction set themselves.

pub mod array;
pub mod contention;
pub mod execute;
pub mod executor;
pub mod factor;
pub mod fft;
mod file;
pub mod linear;
pub mod llvm;
mod racy;
pub mod reduce;
mod routines;
pub mod sort;
pub mod support;
