//! `OrtEnv`, the one environment of a process, and `OrtThreadingOptions`.

use std::ffi::{CStr, c_int};
use std::sync::{Arc, Weak};

use ort_sys::OrtLoggingLevel;
use parking_lot::Mutex;

use crate::ffi::{Address, Allocator, EnvOptions, LogFunction, ThreadFunction};
use crate::logging::Logger;
use crate::status::{Result, ensure};

pub const OWN_THREADS: &str = "the function that creates threads is not called: Tegula starts its own";

pub struct Env {
    pub logger: Mutex<Logger>,
    /// The threads of the sessions that have none of their own. 0 leaves the choice to the runtime.
    pub threads: usize,
    /// The host's allocator that was registered for sharing.
    pub allocator: Mutex<Option<Allocator>>,
}

impl Env {
    /// Whether the registered allocator is the caller's.
    pub fn has_own_allocator(&self) -> bool {
        self.allocator.lock().is_some_and(|allocator| allocator != Allocator::host())
    }
}

#[derive(Default)]
pub struct ThreadingOptions {
    threads: usize,
    has_thread_function: bool,
}

/// While an environment lives, each call gives that one again, whatever its options.
pub fn create_with_options(options: EnvOptions) -> Arc<Env> {
    static CURRENT: Mutex<Weak<Env>> = Mutex::new(Weak::new());
    let mut current = CURRENT.lock();
    if let Some(env) = current.upgrade() {
        return env;
    }
    let EnvOptions { level, id, function, state, threading } = options;
    let logger = Logger { id: id.into(), level: level as i32, sink: function.map(|function| (function, state)) };
    let threads = threading.map_or(0, |threading| threading.threads);
    let env = Arc::new(Env { logger: Mutex::new(logger.clone()), threads, allocator: Mutex::new(None) });
    *current = Arc::downgrade(&env);
    drop(current);
    if threading.is_some_and(|threading| threading.has_thread_function) {
        logger.warn(OWN_THREADS);
    }
    env
}

pub fn create(level: OrtLoggingLevel, id: &CStr) -> Arc<Env> {
    create_with_logger(None, Address::NULL, level, id)
}

pub fn create_with_logger(
    function: Option<LogFunction>,
    state: Address,
    level: OrtLoggingLevel,
    id: &CStr,
) -> Arc<Env> {
    create_with_options(EnvOptions { level, id, function, state, threading: None })
}

pub fn create_with_threads(level: OrtLoggingLevel, id: &CStr, threading: &ThreadingOptions) -> Arc<Env> {
    create_with_logger_and_threads(None, Address::NULL, level, id, threading)
}

pub fn create_with_logger_and_threads(
    function: Option<LogFunction>,
    state: Address,
    level: OrtLoggingLevel,
    id: &CStr,
    threading: &ThreadingOptions,
) -> Arc<Env> {
    create_with_options(EnvOptions { level, id, function, state, threading: Some(threading) })
}

pub fn set_log_level(env: &Env, level: OrtLoggingLevel) {
    env.logger.lock().level = level as i32;
}

pub fn set_threads(options: &mut ThreadingOptions, threads: c_int) -> Result<()> {
    ensure!(threads >= 0, "there cannot be {threads} threads");
    options.threads = threads as usize;
    Ok(())
}

pub fn set_thread_function(options: &mut ThreadingOptions, function: Option<ThreadFunction>) {
    options.has_thread_function = function.is_some();
}
