//! The vocabulary that every other crate shares: element types, symbolic sizes, strided layouts and errors.

mod dim;
mod dtype;
mod element;
mod error;
mod layout;
mod placed;
mod scalar;
mod shape;

pub use dim::{Bindings, Deferred, Dim, Symbol};
pub use dtype::DType;
pub use element::Element;
pub use error::{Code, Error, Result, Status};
pub use half::{bf16, f16};
pub use layout::{Layout, Sizes};
pub use placed::Placed;
pub use scalar::{Literal, Scalar};
pub use shape::{MAX_RANK, Shape, TensorType};
