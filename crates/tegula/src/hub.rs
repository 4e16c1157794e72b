//! Files from the Hugging Face hub, kept in the cache that Python uses too.
//!
//! ```no_run
//! use tegula::hub::Repository;
//!
//! let repository = Repository::new("Xenova/all-MiniLM-L6-v2")?.on_progress(|it| eprintln!("{}", it.done));
//! let path = repository.onnx_file(None)?;
//! # Ok::<(), tegula::Error>(())
//! ```

#[doc(hidden)]
pub use tegula_hub::hides_progress;
pub use tegula_hub::{CachedModel, Download, Repository, cached_models};
