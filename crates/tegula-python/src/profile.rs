//! Collects the op timings for `SessionOptions.enable_profiling`.

use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// Collects the time of each op in the runs that were given it. Times are microseconds since it was made.
#[pyclass(frozen, module = "tegula._native")]
pub struct Profile {
    pub steps: tegula::Profile,
    start: Instant,
}

/// The op, the node that it came from, its inputs' types, its start and its duration.
type Step = (String, Option<String>, String, u64, u64);

fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}

#[pymethods]
impl Profile {
    #[new]
    fn new() -> Self {
        Self { steps: tegula::Profile::default(), start: Instant::now() }
    }

    fn now(&self) -> u64 {
        micros(self.start.elapsed())
    }

    /// Removes and returns what has been collected.
    fn take(&self) -> Vec<Step> {
        let steps = self.steps.take().into_iter();
        steps.map(|it| (it.op, it.origin, it.inputs, micros(it.start - self.start), micros(it.duration))).collect()
    }
}
