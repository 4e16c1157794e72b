//! The files of a model: where they are, and its settings, weights and tokenizer.

mod config;
mod source;
mod tokenizer;
mod weights;

pub use config::Config;
pub use source::{Folder, Source, WeightFiles};
pub use tokenizer::Tokenizer;
pub use weights::Weights;
