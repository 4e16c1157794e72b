//! Work that is done off the network's thread.

use crate::error::{Error, Result};

/// Runs `work` on another thread, where a panic fails only its own request.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(Error::panicked()))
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
