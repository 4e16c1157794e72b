//! Work that is done off the network's thread.
//!
//! It gets a thread that ends with it. The tokenizer keeps a cache for each thread, and kernels keep scratch memory, so
//! a pool with a thread for each request in the queue would keep growing.

use std::panic::{self, AssertUnwindSafe};
use std::thread;

use tokio::sync::oneshot;

use crate::error::{Error, Result};

/// Schemas and templates are compiled by recursion. A stack takes memory only as far as it is used.
pub const STACK_BYTES: usize = 8 << 20;

/// The limits on connections and queues bound the number of these threads.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name("tegula-request".into()).stack_size(STACK_BYTES).spawn(work);
    thread.map(drop).map_err(|cause| Error::busy(format_args!("the server cannot start a thread: {cause}")))
}

/// Runs `work` on another thread, and waits for its result.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, result) = oneshot::channel();
    spawn(move || _ = sender.send(contained(work)))?;
    result.await.map_err(|_| Error::panicked())?
}

/// A panic in `work` fails only its own request.
pub fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::panicked()))
}

/// Calls a function when it is dropped. A request's future is dropped as soon as its client leaves.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(runtime.block_on(blocking::<()>(|| panic!())).unwrap_err().status, 500);
        assert_eq!(runtime.block_on(blocking(|| Ok(1))).unwrap(), 1);
    }
}
