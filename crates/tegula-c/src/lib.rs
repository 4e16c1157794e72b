//! `libtegula`: Tegula's C API, and ONNX Runtime's.
//!
//! `include/tegula/tegula.h` is generated from the entries here, so their docs speak to C programmers, and types have
//! the names that they have in C. `cbindgen.toml` holds the conventions that all entries keep.
//!
//! An entry's body is one call of `attempt`, `put` or `give`, which let no panic out. It takes handles as `Option<&T>`,
//! strings as `CText` and enums as integers, so that null and unknown values are errors. Only an entry that takes a
//! pointer with a count is `unsafe`.

// Exporting a function counts as unsafe code.
#![allow(unsafe_code)]

mod argument;
mod boundary;
mod device;
mod dim;
mod dlpack;
mod dtype;
mod error;
mod model;
mod onnx;
/// cbindgen:ignore
mod onnxruntime;
mod ops;
mod run_options;
mod settings;
mod stream;
mod string;
#[cfg(feature = "models")]
mod tasks;
mod tensor;
mod tensor_list;
mod trace;
