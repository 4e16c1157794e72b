//! The public API, as a user calls it.

mod contract;
mod fusion;
mod kernels;
mod ops;
mod programs;
mod streams;
mod support;
mod tracing;
