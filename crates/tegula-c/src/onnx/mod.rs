//! ONNX models.

mod info;
mod model;
mod options;
mod value;
