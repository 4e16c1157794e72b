//! Pinned memory as the storage of a host array.
#![allow(unsafe_code)]

use std::any::Any;

use tegula_core::Result;
use tegula_device::{Array, Device, PinnedBytes};

use crate::driver::{Gpu, Pinned};

/// Its only handle. A copy into it is queued through an exclusive borrow of its array, and one out of it only reads.
struct HostMemory(Pinned);

pub fn allocate(gpu: &'static Gpu, bytes: usize) -> Result<Box<dyn PinnedBytes>> {
    Ok(Box::new(HostMemory(gpu.pinned(bytes)?)))
}

/// The memory behind `x`, if `gpu` can reach it directly.
pub fn pinned_on<'a>(gpu: &Gpu, x: &'a Array) -> Option<&'a Pinned> {
    let HostMemory(pinned) = (x.pinning()? as &dyn Any).downcast_ref()?;
    std::ptr::eq(pinned.gpu(), gpu).then_some(pinned)
}

impl HostMemory {
    fn wait(&self) {
        // Checks were settled before the copy was queued, so this fails only on a lost device, which copies no more.
        _ = self.0.wait();
    }
}

impl PinnedBytes for HostMemory {
    fn peer(&self) -> Device {
        self.0.gpu().info().device
    }

    fn bytes(&self) -> &[u8] {
        self.wait();
        // SAFETY: the block has `len` initialised bytes, no copy into it is pending, and the borrow keeps out new ones.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), self.0.len()) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.wait();
        // SAFETY: as above, and no copy out of it is pending or can be queued either.
        unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr(), self.0.len()) }
    }

    fn another(&self, bytes: usize) -> Result<Box<dyn PinnedBytes>> {
        allocate(self.0.gpu(), bytes)
    }
}
