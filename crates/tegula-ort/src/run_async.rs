//! `RunAsync`, and the threads that its runs take place on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::ffi::{Address, Array, Len, OutputArray, RunCallback};
use crate::run::{Few, named_views};
use crate::run_options::{RunOptions, RunSettings};
use crate::session::Session;
use crate::status::{Result, status};
use crate::value::Value;

/// How long a thread waits for another run before it ends.
const LINGER: Duration = Duration::from_millis(100);
/// As a main thread's, since callbacks are the caller's code.
const STACK_BYTES: usize = 8 << 20;

#[expect(clippy::too_many_arguments, reason = "they are the header's")]
pub fn run_async(
    session: Arc<Session>,
    options: Option<&RunOptions>,
    input_names: Array<&str>,
    inputs: Array<Arc<Value>>,
    input_count: Len,
    output_names: Array<&str>,
    output_count: Len,
    outputs: OutputArray,
    callback: RunCallback,
    state: Address,
) -> Result<()> {
    let owned = |names: Few<&str>| Few::from_iter(names.into_iter().map(str::to_owned));
    let (input_names, inputs) = (owned(input_names.read(input_count)?), inputs.read(input_count)?);
    let output_names = owned(output_names.read(output_count)?);
    let (settings, outputs) = (RunSettings::from(options), outputs.with_len(output_count)?);
    submit(Box::new(move || {
        callback.after(state, outputs, move |outputs| {
            let inputs = named_views(input_names.iter().zip(&inputs).map(|(name, value)| (&**name, &**value)))?;
            session.run_into(&inputs, &Few::from_iter(output_names.iter().map(String::as_str)), settings, outputs)
        });
    }))
}

type Job = Box<dyn FnOnce() + Send>;

struct Queue {
    jobs: VecDeque<Job>,
    threads: usize,
    idle: usize,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { jobs: VecDeque::new(), threads: 0, idle: 0 });
static SUBMITTED: Condvar = Condvar::new();

fn submit(job: Job) -> Result<()> {
    let mut queue = QUEUE.lock();
    // Two at least, so that a callback can wait for another run.
    if queue.idle <= queue.jobs.len() && queue.threads < tegula::threads().max(2) {
        let thread = std::thread::Builder::new().name("tegula-run".into()).stack_size(STACK_BYTES);
        thread.spawn(work).map_err(|cause| status!(ORT_FAIL, "no thread could be started for the run: {cause}"))?;
        queue.threads += 1;
    }
    queue.jobs.push_back(job);
    SUBMITTED.notify_one();
    Ok(())
}

fn work() {
    let mut queue = QUEUE.lock();
    loop {
        while let Some(job) = queue.jobs.pop_front() {
            MutexGuard::unlocked(&mut queue, job);
        }
        queue.idle += 1;
        SUBMITTED.wait_for(&mut queue, LINGER);
        queue.idle -= 1;
        if queue.jobs.is_empty() {
            queue.threads -= 1;
            return;
        }
    }
}
