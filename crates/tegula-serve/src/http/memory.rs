//! The bound on the memory of all bodies together.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, Result};

/// An eighth of the memory is kept for holders of up to this share of it, so that large ones cannot shut them out.
const SMALL_SHARE: usize = 512;

pub struct Memory {
    capacity: usize,
    held: AtomicUsize,
}

/// A part of the [`Memory`], until it is dropped.
pub struct Reservation {
    memory: &'static Memory,
    bytes: usize,
}

impl Memory {
    pub fn new(capacity: usize) -> Memory {
        Memory { capacity, held: AtomicUsize::new(0) }
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn reservation(&'static self) -> Reservation {
        Reservation { memory: self, bytes: 0 }
    }
}

impl Reservation {
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.resize(self.bytes.saturating_add(bytes))
    }

    /// Hands on some of its bytes.
    pub fn split(&mut self, bytes: usize) -> Reservation {
        self.bytes -= bytes;
        Reservation { memory: self.memory, bytes }
    }

    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let Memory { capacity, held } = self.memory;
        let ceiling = if bytes <= capacity / SMALL_SHARE { *capacity } else { capacity - capacity / 8 };
        if bytes > ceiling {
            return Err(Error::too_large(format_args!(
                "the request and its answer would take {bytes} bytes of memory, and the limit is {ceiling}"
            )));
        }
        let resized = |held: usize| Some(held - self.bytes + bytes).filter(|&total| total <= ceiling.max(held));
        held.fetch_update(Relaxed, Relaxed, resized)
            .map_err(|_| Error::busy("the server's memory for bodies is full"))?;
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.held.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_holders_leave_room_for_small_ones() {
        let memory = Box::leak(Box::new(Memory::new(8192)));
        let [mut first, mut second] = [memory.reservation(), memory.reservation()];
        assert_eq!(first.resize(7169).unwrap_err().status, 413);
        first.resize(7168).unwrap();
        assert_eq!(second.resize(17).unwrap_err().status, 503);
        second.resize(16).unwrap();
        first.resize(7167).unwrap();
        drop(first);
        second.grow(1000).unwrap();
        assert_eq!(memory.held(), 1016);
    }
}
