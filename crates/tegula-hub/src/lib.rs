//! Downloads files from the Hugging Face hub, into the cache that Python's `huggingface_hub` uses too.
//!
//! `repository` decides between the `cache` and the `server`, which speaks the hub's protocol over `http`. `download`
//! moves the bytes, and all waiting goes through `wait`, so that it can be interrupted.
#![warn(missing_docs)]

mod cache;
mod download;
mod environment;
mod http;
mod inventory;
mod listing;
mod onnx;
mod repository;
mod server;
mod wait;

pub use download::Download;
#[doc(hidden)]
pub use environment::hides_progress;
pub use inventory::{CachedModel, cached_models};
pub use repository::Repository;

/// Whether this is a SHA-1 or a SHA-256, which name both commits and contents.
fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Whether a commit hash or an ETag from the hub is safe to use as a file name.
fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}
