//! Loads and runs ONNX models.
//!
//! `file` parses, `graph` checks and orders, `operators` says what each node means in terms of `ops::*`, and `exec`
//! traces the nodes into compiled segments and runs them.

mod exec;
mod file;
mod graph;
mod inferred;
mod inputs;
mod inspect;
mod map;
mod metadata;
mod model;
mod operators;
mod options;
mod overrides;
mod sequence;
mod strings;
mod types;
mod value;

#[doc(hidden)]
pub use file::{pack as pack_codes, unpack as unpack_codes};
pub use graph::{Attribute, Attributes};
pub use inspect::{Summary, inspect, inspect_bytes};
pub use map::Map;
pub use metadata::Metadata;
pub use model::Model;
pub use options::{CustomOpResult, LoadOptions};
pub use sequence::Sequence;
pub use strings::Strings;
pub use types::{DeclaredDim, ElementType, ValueInfo, ValueType};
pub use value::Value;
