//! `OrtSessionOptions`. The settings that only tune ONNX Runtime are in the table's list of entries with no effect.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::path::PathBuf;
use std::sync::Arc;

use ort_sys::{ExecutionMode, GraphOptimizationLevel};
use tegula::onnx::LoadOptions;

use crate::env::Env;
use crate::ffi::{Address, Array, Bytes, InOut, Len, LogFunction, OutArray, ThreadFunction};
use crate::logging::Logger;
use crate::pairs::Pairs;
use crate::providers::Choice;
use crate::status::{Result, ensure, status};
use crate::switch::Switch;
use crate::value::Value;

#[derive(Clone, Default)]
pub struct SessionOptions {
    pub provider: Choice,
    pub profile_prefix: Option<PathBuf>,
    pub optimized_model_path: Option<PathBuf>,
    pub has_thread_function: bool,
    /// The free dimensions' sizes, and the files of external data.
    loading: LoadOptions,
    has_data_files: bool,
    /// They are read when a session is made.
    initializers: BTreeMap<String, Initializer>,
    entries: Pairs,
    threads: usize,
    uses_global_threads: bool,
    cancellation: Switch,
    log_id: Option<CString>,
    log_level: Option<c_int>,
    log_sink: Option<(LogFunction, Address)>,
    /// These two are only read back.
    is_parallel: bool,
    lacks_memory_pattern: bool,
}

#[derive(Clone)]
struct Initializer {
    value: Arc<Value>,
    /// The model must have an external one. The others are offered to each model that shares the options.
    is_external: bool,
}

/// What a session is made from.
impl SessionOptions {
    pub fn load_options(&self) -> Result<LoadOptions> {
        let mut options = self.loading.clone().interrupted_by(self.cancellation.run_options());
        for (name, Initializer { value, is_external }) in &self.initializers {
            let add = if *is_external { LoadOptions::required_initializer } else { LoadOptions::initializer };
            options = add(options, name, value.snapshot()?);
        }
        let folder =
            self.entry(c"session.model_external_initializers_file_folder_path").filter(|path| !path.is_empty());
        if let Some(folder) = folder {
            options = options.data_folder(folder.to_string_lossy().into_owned());
        }
        Ok(options)
    }

    pub fn threads(&self, env: &Env) -> usize {
        if self.uses_global_threads { env.threads } else { self.threads }
    }

    pub fn logger(&self, env: &Env) -> Logger {
        let Logger { id, level, sink } = env.logger.lock().clone();
        Logger {
            id: self.log_id.clone().unwrap_or(id),
            level: self.log_level.unwrap_or(level),
            sink: self.log_sink.or(sink),
        }
    }

    /// Whether the CPU may run what the chosen provider lacks.
    pub fn allows_cpu_fallback(&self) -> bool {
        !matches!(self.provider, Choice::Default) && !self.is_set(c"session.disable_cpu_ep_fallback")
    }

    pub fn supplies_weights(&self) -> bool {
        self.has_data_files || !self.initializers.is_empty()
    }

    pub fn is_set(&self, key: &CStr) -> bool {
        self.entry(key) == Some(c"1")
    }

    fn entry(&self, key: &CStr) -> Option<&CStr> {
        self.entries.get(key)
    }

    fn insert_initializer(&mut self, name: &str, initializer: Initializer) -> Result<()> {
        initializer.value.header()?;
        ensure!(!self.initializers.contains_key(name), "the initializer {name:?} has been added already");
        self.initializers.insert(name.to_owned(), initializer);
        Ok(())
    }

    fn change_loading(&mut self, change: impl FnOnce(LoadOptions) -> LoadOptions) {
        self.loading = change(std::mem::take(&mut self.loading));
    }
}

/// The entries.
impl SessionOptions {
    pub fn set_threads(&mut self, threads: c_int) {
        self.threads = threads.try_into().unwrap_or(0);
    }

    pub fn use_global_threads(&mut self) {
        self.uses_global_threads = true;
    }

    pub fn set_thread_function(&mut self, function: Option<ThreadFunction>) {
        self.has_thread_function = function.is_some();
    }

    /// Tegula always optimises, and no level changes a result beyond rounding.
    pub fn set_optimization_level(&mut self, _: GraphOptimizationLevel) {}

    pub fn set_optimized_model_path(&mut self, path: PathBuf) {
        self.optimized_model_path = Some(path).filter(|path| !path.as_os_str().is_empty());
    }

    pub fn set_execution_mode(&mut self, mode: ExecutionMode) {
        self.is_parallel = mode == ExecutionMode::ORT_PARALLEL;
    }

    pub fn execution_mode(&self) -> ExecutionMode {
        if self.is_parallel { ExecutionMode::ORT_PARALLEL } else { ExecutionMode::ORT_SEQUENTIAL }
    }

    pub fn set_memory_pattern<const IS_ON: bool>(&mut self) {
        self.lacks_memory_pattern = !IS_ON;
    }

    pub fn has_memory_pattern(&self) -> c_int {
        (!self.lacks_memory_pattern).into()
    }

    pub fn enable_profiling(&mut self, prefix: PathBuf) {
        self.profile_prefix = Some(prefix);
    }

    pub fn disable_profiling(&mut self) {
        self.profile_prefix = None;
    }

    pub fn set_log_id(&mut self, id: &CStr) {
        self.log_id = Some(id.into());
    }

    /// -1 takes the environment's.
    pub fn set_log_level(&mut self, level: c_int) {
        self.log_level = (level >= 0).then_some(level);
    }

    pub fn set_log_function(&mut self, function: Option<LogFunction>, state: Address) {
        self.log_sink = function.map(|function| (function, state));
    }

    /// Another thread calls this while a session loads.
    pub fn cancel_loading(&self, cancel: bool) {
        self.cancellation.set(cancel);
    }

    pub fn fix_named_dimension(&mut self, name: &str, size: i64) -> Result<()> {
        extent(name, size).map(|size| self.change_loading(|options| options.dimension(name, size)))
    }

    pub fn fix_denoted_dimension(&mut self, denotation: &str, size: i64) -> Result<()> {
        extent(denotation, size).map(|size| self.change_loading(|options| options.denoted_dimension(denotation, size)))
    }

    pub fn add_initializer(&mut self, name: &str, value: Arc<Value>) -> Result<()> {
        self.insert_initializer(name, Initializer { value, is_external: false })
    }

    pub fn add_external_initializers(
        &mut self,
        names: Array<&str>,
        values: Array<Arc<Value>>,
        count: Len,
    ) -> Result<()> {
        let mut pairs = names.read(count)?.into_iter().zip(values.read(count)?);
        pairs.try_for_each(|(name, value)| self.insert_initializer(name, Initializer { value, is_external: true }))
    }

    pub fn add_data_files(
        &mut self,
        names: Array<PathBuf>,
        files: Array<Bytes>,
        sizes: Array<Len>,
        count: Len,
    ) -> Result<()> {
        for ((name, file), size) in names.read(count)?.into_iter().zip(files.read(count)?).zip(sizes.read(count)?) {
            let contents = file.read(size)?.to_vec();
            self.change_loading(|options| options.data_file(name, contents));
            self.has_data_files = true;
        }
        Ok(())
    }

    pub fn add_entry(&mut self, key: &CStr, value: &CStr) -> Result<()> {
        self.entries.insert(key, value)
    }

    pub fn has_entry(&self, key: &CStr) -> c_int {
        self.entry(key).is_some().into()
    }

    pub fn entries(&self) -> Pairs {
        self.entries.clone()
    }

    /// With a null buffer, it gives only the size.
    pub fn copy_entry(&self, key: &CStr, buffer: OutArray<c_char>, size: InOut) -> Result<()> {
        let value =
            self.entry(key).ok_or_else(|| status!(ORT_INVALID_ARGUMENT, "the options have no entry {key:?}"))?;
        let (bytes, room) = (value.to_bytes_with_nul(), (!buffer.is_null()).then(|| size.room()));
        size.set(bytes.len());
        let Some(room) = room else { return Ok(()) };
        ensure!(room.get() >= bytes.len(), "the buffer has {} bytes, but {} are needed", room.get(), bytes.len());
        buffer.fill(room, bytes.iter().map(|&byte| byte as c_char))
    }
}

fn extent(name: &str, size: i64) -> Result<usize> {
    size.try_into().map_err(|_| status!(ORT_INVALID_ARGUMENT, "the dimension {name:?} cannot have the size {size}"))
}
