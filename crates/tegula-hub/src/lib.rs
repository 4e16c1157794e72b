//! Downloads files from the Hugging Face hub, into the cache that Python's `huggingface_hub` uses too.
#![warn(missing_docs)]

mod cache;
mod download;
mod repository;
mod server;

pub use download::Download;
pub use repository::Repository;

/// The value of an environment variable, unless it is unset or empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
