//! Loads and runs ONNX models. `docs/onnx.md` is the guide.

pub use tegula_onnx::{
    Attribute, Attributes, CustomOpResult, DeclaredDim, ElementType, LoadOptions, Map, Metadata, Model, Sequence,
    Strings, Summary, Value, ValueInfo, ValueType, inspect, inspect_bytes,
};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/onnx.md")]
mod manual {}
