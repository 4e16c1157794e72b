//! Every kernel against a plain reference. One binary, since linking costs more than running.

mod attention;
mod bf16;
mod conv;
mod formula;
mod gguf;
mod int8;
mod invariance;
mod math;
mod matmul;
mod mixed_gemm;
mod paged;
mod requantize;
mod rows;
mod support;
mod threads;
