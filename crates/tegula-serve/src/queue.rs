//! The bound on the requests that a model has taken on.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Error, Result};

pub struct Queue {
    places: Semaphore,
    length: usize,
}

/// Room in a [`Queue`], until it is dropped.
pub type Places = SemaphorePermit<'static>;

impl Queue {
    pub fn new(length: usize) -> Queue {
        Queue { places: Semaphore::new(length), length }
    }

    /// Never waits: a client that is told at once can try another server.
    pub fn enter(&'static self, count: usize) -> Result<Places> {
        let length = self.length;
        let count = u32::try_from(count).ok().filter(|_| count <= length).ok_or_else(|| {
            Error::bad_request(format_args!("the request asks for {count} choices, and the queue holds only {length}"))
        })?;
        let full = |_| Error::busy(format_args!("the model's queue of {length} is full")).code("queue_full");
        self.places.try_acquire_many(count).map_err(full)
    }

    pub fn taken(&self) -> usize {
        self.length - self.places.available_permits()
    }
}
