//! Loads and runs ONNX models.
//!
//! ```no_run
//! use tegula::onnx::{LoadOptions, Model};
//! use tegula::{RunOptions, Tensor};
//!
//! let model = Model::load("model.onnx", &LoadOptions::default())?;
//! let ids = Tensor::from_slice(&[101_i64, 7592, 102], [1, 3])?;
//! let outputs = model.run_named(&[("input_ids", ids.into())], &RunOptions::default())?;
//! println!("{}", outputs[0].tensor()?);
//! # Ok::<(), tegula::Error>(())
//! ```

pub use tegula_onnx::{
    Attribute, Attributes, CustomOpResult, DeclaredDim, ElementType, LoadOptions, Metadata, Model, Summary, Value,
    ValueInfo, ValueType, inspect,
};
