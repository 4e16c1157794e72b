//! The files of a model: where they are, and its settings, weights and tokenizer.

mod config;
mod folder;
mod gguf;
mod safetensors;
mod source;
mod stored;
mod tokenizer;
mod weights;

pub use config::{Config, read_text};
pub use folder::{Folder, SAFETENSORS_FILES, TIMM, WeightFiles};
pub use source::Source;
pub use tokenizer::{Pieces, Sequence, Tokenizer};
pub use weights::Weights;
