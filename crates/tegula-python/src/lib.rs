//! `tegula._native`, which only the package in `python/tegula` calls. Signatures and documentation are there.
#![cfg(feature = "extension")]

mod call;
mod convert;
mod custom_op;
mod depth;
mod detect;
mod devices;
mod dim;
mod dlpack;
mod embed;
mod generate;
mod kernels;
mod maps;
mod models;
mod ops;
mod profile;
mod session;
mod spans;
mod strings;
mod tensor;
mod trace;
mod transcribe;
mod values;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::call::after_fork;
    #[pymodule_export]
    use crate::depth::DepthEstimator;
    #[pymodule_export]
    use crate::detect::Detector;
    #[pymodule_export]
    use crate::devices::{
        Event, Stream, counters, default_device, devices, set_cpu_fallback, set_default_device, set_memory_limit,
        set_threads, synchronize, threads, trim,
    };
    #[pymodule_export]
    use crate::dim::PyDim;
    #[pymodule_export]
    use crate::dlpack::{detached, from_capsule, is_read_only, location, to_capsule};
    #[pymodule_export]
    use crate::embed::Embedder;
    #[pymodule_export]
    use crate::generate::{Generation, Generator};
    #[pymodule_export]
    use crate::kernels::{Builder, Derivative, HostArray, Kernel, Region, Tree};
    #[pymodule_export]
    use crate::models::Classifier;
    #[pymodule_export]
    use crate::ops::{apply, apply_in_place, apply_many};
    #[pymodule_export]
    use crate::profile::Profile;
    #[pymodule_export]
    use crate::session::{Cancellation, Session};
    #[pymodule_export]
    use crate::spans::{Answerer, Tagger};
    #[pymodule_export]
    use crate::tensor::TensorBase;
    #[pymodule_export]
    use crate::trace::{Graph, Model, trace};
    #[pymodule_export]
    use crate::transcribe::{Transcriber, Transcription};

    /// Runs the `tegula` command, and gives its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tegula_cli::main(arguments))
    }

    /// Where this platform keeps a user's caches.
    #[pyfunction]
    fn cache_folder() -> Option<PathBuf> {
        dirs::cache_dir()
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::call::answer_signals();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
