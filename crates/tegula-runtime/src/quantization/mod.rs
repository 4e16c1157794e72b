//! The quantization formats, each with its reference dequantization in plain ops. Front ends only translate to these.
//!
//! A *quant* is the integer that is stored for one weight, as in llama.cpp.

pub mod affine;
pub mod blockwise;
pub mod conv;
pub mod gguf;
pub mod layers;
