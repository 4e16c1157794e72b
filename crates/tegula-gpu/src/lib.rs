//! The GPU back ends: `lower` turns tile IR into block code, `print` writes that as CUDA C++ or WGSL, and `driver`
//! runs it.

// Without a driver, nothing can reach the code that drivers share.
#![cfg_attr(not(all(feature = "cuda", feature = "wgpu")), allow(dead_code))]

pub mod driver;
mod lower;
pub mod ops;
mod print;
#[doc(hidden)]
pub mod testing;
