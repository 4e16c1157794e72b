//! ONNX Runtime's C API, implemented on Tegula. `docs/onnxruntime-library.md` is the guide.
//!
//! `table` names the function behind each entry. Those are safe functions, in a module for each subject, and `ffi`
//! converts their arguments and results.

mod binding;
mod devices;
mod element;
mod env;
mod ffi;
mod logging;
mod memory;
mod metadata;
mod ort_format;
mod pairs;
mod profile;
mod providers;
mod run;
mod run_async;
mod run_options;
mod saved_model;
mod session;
mod session_options;
mod status;
mod switch;
mod table;
mod types;
mod value;

pub use ort_sys as sys;
pub use table::{PROVIDER_FUNCTIONS, ProviderFunctions, absent_provider, api_base};
