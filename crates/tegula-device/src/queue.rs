//! Work that runs in order on a thread of its own, and promises of its results.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tegula_core::{Error, Result, error};

use crate::counters::Count;

/// Tile kernels keep their tiles on the stack.
const STACK_BYTES: usize = 8 << 20;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// A result that a [`Queue`] will produce.
pub struct Promise<T>(Arc<OnceLock<Result<T>>>);

impl<T> Promise<T> {
    /// Blocks until the result is there.
    pub fn wait(&self) -> Result<&T> {
        if !IS_WORKER.get() {
            Count::HostWait.record();
        }
        self.0.wait().as_ref().map_err(Error::clone)
    }

    /// As [`Promise::wait`], but moves the result out if nobody else can ask for it.
    pub fn take(self) -> Result<T>
    where
        T: Clone,
    {
        self.wait()?;
        Arc::unwrap_or_clone(self.0).into_inner().expect("the wait has ended")
    }

    /// The result, if it is there already.
    pub fn peek(&self) -> Option<&Result<T>> {
        self.0.get()
    }
}

impl<T> Clone for Promise<T> {
    fn clone(&self) -> Self {
        Promise(Arc::clone(&self.0))
    }
}

/// Runs jobs in the order given. Its thread ends once the queue is dropped and the last job is done.
pub struct Queue {
    jobs: Sender<Box<dyn FnOnce() + Send>>,
    first_error: Arc<Mutex<Option<Error>>>,
}

impl Queue {
    pub fn new() -> Result<Queue> {
        let (jobs, incoming) = channel::<Box<dyn FnOnce() + Send>>();
        let work = move || {
            IS_WORKER.set(true);
            incoming.into_iter().for_each(|job| job());
        };
        std::thread::Builder::new().name("tegula-stream".into()).stack_size(STACK_BYTES).spawn(work)?;
        Ok(Queue { jobs, first_error: Arc::default() })
    }

    /// Queues `job`. It may wait for any promise that exists already, so no cycle of waits can form.
    pub fn submit<T: Send + Sync + 'static>(&self, job: impl FnOnce() -> Result<T> + Send + 'static) -> Promise<T> {
        let promise = Promise(Arc::default());
        let (slot, first_error) = (Arc::clone(&promise.0), Arc::clone(&self.first_error));
        let fulfil = move || {
            let result = catch_unwind(AssertUnwindSafe(job));
            let result = result.unwrap_or_else(|_| Err(error!(Internal, "work on a stream panicked")));
            if let Err(error) = &result {
                first_error.lock().get_or_insert_with(|| error.clone());
            }
            slot.get_or_init(|| result);
        };
        self.jobs.send(Box::new(fulfil)).expect("the worker outlives the queue");
        promise
    }

    /// Waits for all jobs so far, and reports the first that failed since the last call.
    pub fn synchronize(&self) -> Result<()> {
        self.submit(|| Ok(())).wait()?;
        self.first_error.lock().take().map_or(Ok(()), Err)
    }
}
