//! The files of a model: where they are, and its settings, weights and tokenizer.

mod config;
mod gguf;
mod safetensors;
mod source;
mod stored;
mod tokenizer;
mod weights;

pub use config::{Config, read_text};
pub use source::{Folder, Source, WeightFiles};
pub use tokenizer::{Sequence, Tokenizer};
pub use weights::Weights;
