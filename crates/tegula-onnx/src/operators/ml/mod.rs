//! The operators of classical machine learning. Where their specification is silent, they follow ONNX Runtime.

mod scores;
pub mod trees;

use super::Call;

pub const ML: &str = "ai.onnx.ml";
