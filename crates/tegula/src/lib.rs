//! A tensor runtime for inference.
//!
//! Write tensor code with [`ops`], and run it eagerly or [`trace`] it once and run the compiled [`Model`] at any size.
//!
//! ```
//! use tegula::{DType, Device, Tensor, TensorSpec, ops, shape, trace};
//!
//! let weight = Tensor::from_slice(&[1.0_f32, -1.0, 2.0, 0.5], [2, 2])?;
//! let layer = |x: &Tensor| ops::linear(x, &weight, None)?.relu();
//!
//! let x = Tensor::from_slice(&[1.0_f32, 2.0], [1, 2])?;
//! assert_eq!(layer(&x)?.to_vec::<f32>()?, [0.0, 3.0]);
//!
//! let input = TensorSpec::new("x", DType::F32, shape!["batch", 2]);
//! let model = trace(&[input], |inputs| Ok(vec![layer(&inputs[0])?]))?.compile(Device::Cpu)?;
//! assert_eq!(model.run(&[x])?[0].to_vec::<f32>()?, [0.0, 3.0]);
//! # Ok::<(), tegula::Error>(())
//! ```
//!
//! What this documentation shows is the public API. Hidden items, and the `tegula-*` crates below this one, may change
//! in any release.
#![warn(missing_docs)]

/// The manual's examples are tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[doc = include_str!("../../../docs/tensors.md")]
    mod tensors {}
    #[doc = include_str!("../../../docs/adding-an-op.md")]
    mod adding_an_op {}
    #[cfg(feature = "models")]
    #[doc = include_str!("../../../docs/models.md")]
    mod models {}
    #[cfg(feature = "models")]
    #[doc = include_str!("../../../docs/generation.md")]
    mod generation {}
    #[cfg(feature = "models")]
    #[doc = include_str!("../../../docs/speech.md")]
    mod speech {}
    #[cfg(feature = "models")]
    #[doc = include_str!("../../../docs/vision.md")]
    mod vision {}
    #[doc = include_str!("../../../docs/gpu.md")]
    mod gpu {}
}

#[cfg(feature = "bindings")]
#[doc(hidden)]
pub mod bindings;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "models")]
pub mod models;
#[cfg(feature = "onnx")]
pub mod onnx;
pub mod tile;

pub use tegula_core::{DType, Dim, Element, Error, Placed, Result, Scalar, Shape, Status, TensorType, bf16, f16};
pub use tegula_runtime::{
    Cancellation, CompileOptions, Counters, Device, DeviceInfo, Event, Extent, Extents, Graph, Model, Placement,
    Precision, Profile, RunOptions, ScalarOrTensor, StepTime, Stream, Target, Tensor, TensorIndex, TensorSpec,
    cpu_fallbacks, default_device, devices, make_room, ops, set_cpu_fallback, set_default_device, set_memory_limit,
    set_threads, shape, synchronize, threads, trace, trim,
};
pub use tegula_tile::{func, kernel};
