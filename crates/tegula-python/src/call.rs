//! Wraps each call into the runtime: releases the GIL, handles Ctrl-C, turns errors into exceptions, and stops a forked
//! child from waiting for threads that it does not have.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tegula::bindings::{self, error};

/// Long enough that taking the GIL costs a run nothing, and short enough that Ctrl-C feels immediate.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// The calls in progress, on all threads.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static HAS_BACKGROUND_WORK: AtomicBool = AtomicBool::new(false);
static FORKED_WHILE_BUSY: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
enum NextLook {
    Never,
    /// Most calls finish before the runtime first polls for an interrupt, and so never read the clock.
    Unscheduled,
    At(Instant),
}

thread_local! {
    static NEXT_LOOK: Cell<NextLook> = const { Cell::new(NextLook::Never) };
    static RAISED_BY_SIGNAL: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `work` without the GIL.
pub fn compute<T: Send>(py: Python<'_>, work: impl FnOnce() -> tegula::Result<T> + Send) -> PyResult<T> {
    let _call = Call::begin()?;
    let result = py.detach(work);
    RAISED_BY_SIGNAL.take().map_or_else(|| result.map_err(exception), Err)
}

/// A call in progress on this thread.
pub struct Call {
    outer: NextLook,
}

impl Call {
    pub fn begin() -> PyResult<Call> {
        if FORKED_WHILE_BUSY.load(SeqCst) {
            return Err(exception(error!(
                Unavailable,
                "Tegula cannot run in this process, which was forked while a thread, a stream or a GPU was in use: \
                 start workers with multiprocessing's \"spawn\" or \"forkserver\""
            )));
        }
        CALLS.fetch_add(1, SeqCst);
        Ok(Call { outer: NEXT_LOOK.replace(NextLook::Unscheduled) })
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        NEXT_LOOK.set(self.outer);
        CALLS.fetch_sub(1, SeqCst);
    }
}

/// Notes that a stream or a GPU is in use. Their threads run between calls, and a forked child would wait for them
/// forever.
pub fn note_background_work() {
    HAS_BACKGROUND_WORK.store(true, SeqCst);
}

/// Called in the child of a fork, where a lock that another thread held would never be released.
#[pyfunction]
pub fn after_fork() {
    if !bindings::resume_after_fork() || CALLS.load(SeqCst) > 0 || HAS_BACKGROUND_WORK.load(SeqCst) {
        FORKED_WHILE_BUSY.store(true, SeqCst);
    }
}

pub fn answer_signals() {
    bindings::IS_INTERRUPTED.get_or_init(|| is_interrupted);
}

fn is_interrupted() -> bool {
    match NEXT_LOOK.get() {
        NextLook::Never => return false,
        NextLook::At(time) if Instant::now() < time => return false,
        NextLook::Unscheduled => {
            NEXT_LOOK.set(NextLook::At(Instant::now() + SIGNAL_PERIOD));
            return false;
        }
        NextLook::At(_) => {}
    }
    // Once a signal handler has raised, keep reporting an interrupt until the call has unwound.
    if RAISED_BY_SIGNAL.with_borrow(Option::is_some) {
        return true;
    }
    match Python::try_attach(handle_signals).unwrap_or(Ok(false)) {
        Ok(again) => NEXT_LOOK.set(if again { NextLook::Unscheduled } else { NextLook::Never }),
        Err(raised) => RAISED_BY_SIGNAL.set(Some(raised)),
    }
    RAISED_BY_SIGNAL.with_borrow(Option::is_some)
}

/// Gives whether this is the main thread, the only one on which Python handles signals.
fn handle_signals(py: Python<'_>) -> PyResult<bool> {
    py.check_signals()?;
    let threading = py.import("threading")?;
    threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)
}

/// The `tegula.Error` for an error of the runtime.
pub fn exception(error: tegula::Error) -> PyErr {
    Python::attach(|py| {
        let arguments = (error.to_string(), format!("{:?}", error.status()), error.code_name());
        let made = py.import("tegula._errors").and_then(|errors| errors.call_method1("from_runtime", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}
