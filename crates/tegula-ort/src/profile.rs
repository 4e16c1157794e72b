//! The file that `EnableProfiling` asks for: a trace for Chrome or Perfetto, with a row for each thread.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use tegula::{Device, StepTime};

use crate::providers;
use crate::status::{Result, status};

/// Bounds the memory of a session that is profiled for good.
const MAX_EVENTS: usize = 1_000_000;

pub struct Profiler {
    path: PathBuf,
    /// The working directory may change before the file is written.
    absolute_path: PathBuf,
    start: Instant,
    pub start_time_ns: u64,
    /// `None` once they have been written.
    events: Mutex<Option<Vec<Json>>>,
}

impl Profiler {
    pub fn new(prefix: &Path) -> Self {
        let (now, mut path) = (chrono::Local::now(), prefix.as_os_str().to_owned());
        path.push(now.format("_%Y-%m-%d_%H-%M-%S_%6f.json").to_string());
        Self {
            absolute_path: std::path::absolute(&path).unwrap_or_else(|_| path.clone().into()),
            path: path.into(),
            start: Instant::now(),
            start_time_ns: now.timestamp_nanos_opt().unwrap_or(0) as u64,
            events: Mutex::new(Some(vec![])),
        }
    }

    pub fn is_active(&self) -> bool {
        self.events.lock().is_some()
    }

    /// Adds a call of the session that ends now, and the ops that it ran.
    pub fn record(&self, call: &str, start: Instant, steps: &[StepTime], device: Device) {
        let provider = format!("{}ExecutionProvider", providers::name_of(device));
        let nodes = steps.iter().map(|step| {
            let name = format!("{}_kernel_time", step.origin.as_ref().unwrap_or(&step.op));
            let details = json!({ "op_name": step.op, "provider": provider, "inputs": step.inputs });
            self.event("Node", &name, step.start, step.duration, details)
        });
        let call = self.event("Session", call, start, start.elapsed(), json!({}));
        if let Some(events) = &mut *self.events.lock() {
            events.extend(nodes.chain([call]).take(MAX_EVENTS - events.len()));
        }
    }

    fn event(&self, category: &str, name: &str, start: Instant, duration: Duration, details: Json) -> Json {
        static THREADS: AtomicUsize = AtomicUsize::new(1);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        json!({
            "cat": category, "name": name, "ph": "X", "args": details,
            "pid": std::process::id(), "tid": THREAD.with(|thread| *thread),
            "ts": (start - self.start).as_micros() as u64, "dur": duration.as_micros() as u64,
        })
    }

    /// Writes the file and gives its path, the first time.
    pub fn finish(&self) -> Result<Option<&Path>> {
        let Some(events) = self.events.lock().take() else { return Ok(None) };
        let write = || -> io::Result<()> {
            let mut file = BufWriter::new(File::create(&self.absolute_path)?);
            serde_json::to_writer(&mut file, &events)?;
            file.flush()
        };
        write().map_err(|cause| status!(ORT_FAIL, "the profile {} cannot be written: {cause}", self.path.display()))?;
        Ok(Some(&self.path))
    }
}
