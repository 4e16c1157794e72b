//! `OrtSession`: loading a model, and the end of its profile.

use std::ffi::c_char;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};
use tegula::onnx::{LoadOptions, Model, ValueInfo};
use tegula::{Device, Precision};

use crate::env::{Env, OWN_THREADS};
use crate::ffi::{Allocated, Allocator, Bytes, Len};
use crate::logging::Logger;
use crate::ort_format::identity_as_onnx;
use crate::profile::Profiler;
use crate::providers::Provider;
use crate::saved_model::save_copy;
use crate::session_options::SessionOptions;
use crate::status::{self, Result, status};

pub struct Session {
    pub model: Model,
    pub overridable: Vec<ValueInfo>,
    /// Language models have hundreds of inputs and outputs, which are named again for each token.
    pub input_names: FxHashSet<String>,
    pub output_positions: FxHashMap<String, usize>,
    pub device: Device,
    pub threads: usize,
    pub logger: Logger,
    pub profiler: Option<Profiler>,
}

/// `OrtPrepackedWeightsContainer`. Models in one process share their packed weights anyway, so it keeps nothing.
#[derive(Default)]
pub struct PrepackedWeights;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a Path),
    Bytes(&'a [u8]),
}

impl Source<'_> {
    fn load(self, options: &LoadOptions) -> tegula::Result<Model> {
        match self {
            Self::File(path) => Model::load(path, options),
            Self::Bytes(bytes) => Model::from_bytes(identity_as_onnx(bytes).unwrap_or_else(|| bytes.to_vec()), options),
        }
    }
}

impl Session {
    fn new(env: &Env, source: Source, options: Option<&SessionOptions>) -> Result<Arc<Self>> {
        let defaults = SessionOptions::default();
        let options = options.unwrap_or(&defaults);
        let (logger, threads) = (options.logger(env), options.threads(env));
        let (profiler, start) = (options.profile_prefix.as_deref().map(Profiler::new), Instant::now());
        let (model, device) = load(source, options, threads, &logger)?;
        logger.info(&format!("Tegula {} runs the model on {device}", env!("CARGO_PKG_VERSION")));

        if let Some(path) = &options.optimized_model_path {
            logger.warn(&save_copy(source, path, options.supplies_weights())?);
        }
        if options.is_set(c"ep.context_enable") {
            logger.warn("ep.context_enable writes no model: Tegula compiles at each load");
        }
        if options.has_thread_function {
            logger.warn(OWN_THREADS);
        }
        if options.is_set(c"session.use_env_allocators") && env.has_own_allocator() {
            logger.warn("the registered allocator is not called by runs: they take memory from Tegula's pool");
        }
        profiler.iter().for_each(|profiler| profiler.record("session_initialization", start, &[], device));
        // Before version 4 of the format, every initializer had to be listed as an input.
        let overridable = model.overridable_inputs().filter(|_| model.metadata().ir_version >= 4).cloned().collect();
        let inputs = model.inputs().iter().chain(model.overridable_inputs());
        let input_names = inputs.map(|input| input.name.clone()).collect();
        let output_positions = model.outputs().iter().map(|output| output.name.clone()).zip(0..).collect();
        Ok(Arc::new(Self { model, overridable, input_names, output_positions, device, threads, logger, profiler }))
    }

    /// Gives the path of the profile, or an empty text if there is none.
    pub fn end_profiling(&self, allocator: Allocator) -> Result<Allocated<c_char>> {
        let path = self.profiler.as_ref().map_or(Ok(None), Profiler::finish)?;
        allocator.text(&path.map(Path::to_string_lossy).unwrap_or_default())
    }

    pub fn profiling_start_time_ns(&self) -> u64 {
        self.profiler.as_ref().map_or(0, |profiler| profiler.start_time_ns)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.profiler.as_ref().map(Profiler::finish) {
            self.logger.warn(&status::message(Some(&error)).to_string_lossy());
        }
    }
}

/// If the GPU cannot hold the model's weights and the options allow it, the CPU takes the model, with a warning.
fn load(source: Source, options: &SessionOptions, threads: usize, logger: &Logger) -> Result<(Model, Device)> {
    let (Provider { mut device, precision }, may_fall_back) =
        (options.provider.resolve()?, options.allows_cpu_fallback());
    let loading = options.load_options()?.threads(threads).cpu_fallback(may_fall_back);
    let mut model = source.load(&loading.clone().device(device).precision(precision));
    if let Err(lack) = &model
        && lack.status() == tegula::Status::Unsupported
        && device != Device::Cpu
        && may_fall_back
    {
        let warning = format!("{device} cannot load the model, so the CPU runs it: {lack}");
        device = Device::Cpu;
        model = source.load(&loading.device(device).precision(Precision::F32)).inspect(|_| logger.warn(&warning));
    }
    match model {
        Ok(model) => Ok((model, device)),
        Err(error) if error.status() == tegula::Status::Interrupted => {
            Err(status!(ORT_MODEL_LOAD_CANCELED, "the load was cancelled"))
        }
        Err(error) => Err(error.into()),
    }
}

pub fn from_file(env: &Env, path: PathBuf, options: Option<&SessionOptions>) -> Result<Arc<Session>> {
    Session::new(env, Source::File(&path), options)
}

pub fn from_bytes(env: &Env, bytes: Bytes, len: Len, options: Option<&SessionOptions>) -> Result<Arc<Session>> {
    Session::new(env, Source::Bytes(bytes.read(len)?), options)
}

pub fn from_file_sharing(
    env: &Env,
    path: PathBuf,
    options: Option<&SessionOptions>,
    _: Option<&PrepackedWeights>,
) -> Result<Arc<Session>> {
    from_file(env, path, options)
}

pub fn from_bytes_sharing(
    env: &Env,
    bytes: Bytes,
    len: Len,
    options: Option<&SessionOptions>,
    _: Option<&PrepackedWeights>,
) -> Result<Arc<Session>> {
    from_bytes(env, bytes, len, options)
}
