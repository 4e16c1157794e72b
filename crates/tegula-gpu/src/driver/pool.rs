//! Pooled memory that remembers which streams have used it.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tegula_core::{Result, Status, ensure, error};

use super::Gpu;
use super::api::{Handle, Span};
use super::stream::{Stream, Use};

const SMALLEST_BLOCK: usize = 512;
/// So rounding a size up wastes at most a sixteenth of it.
const SIZES_PER_DOUBLING: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Bytes that live buffers hold.
    pub in_use: usize,
    /// Bytes that are kept for reuse.
    pub cached: usize,
}

#[derive(Default)]
pub(super) struct Pool(Mutex<Shelves>);

#[derive(Default)]
struct Shelves {
    free: FxHashMap<usize, Vec<Block>>,
    usage: Usage,
    cap: Option<usize>,
}

#[derive(Clone)]
struct Block {
    memory: Handle,
    /// Of host memory only.
    address: usize,
    size: usize,
    uses: Arc<Mutex<Uses>>,
}

/// The last write, and each stream's last read since then.
#[derive(Clone, Default)]
pub(super) struct Uses {
    pub write: Option<Use>,
    pub reads: Vec<Use>,
}

impl Uses {
    pub fn all(&self) -> impl Iterator<Item = &Use> {
        self.write.iter().chain(&self.reads)
    }
}

/// Device memory. A clone is the same memory. It may be used on any stream of its device, and dropped while work
/// is queued.
#[derive(Clone)]
pub struct Buffer(Arc<Lease>);

struct Lease {
    gpu: &'static Gpu,
    pool: &'static Pool,
    block: Block,
    len: usize,
}

impl Buffer {
    pub fn len(&self) -> usize {
        self.0.len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.0.gpu
    }

    pub fn same_as(&self, other: &Buffer) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn uses(&self) -> &Mutex<Uses> {
        &self.0.block.uses
    }

    pub(super) fn address(&self) -> usize {
        self.0.block.address
    }

    pub(super) fn span(&self, offset: usize, len: usize) -> Result<Span> {
        let inside = offset.checked_add(len).is_some_and(|end| end <= self.len());
        ensure!(inside, IndexOutOfRange, "{len} bytes at offset {offset} do not fit a buffer of {}", self.len());
        Ok(Span { memory: self.0.block.memory.clone(), offset, len })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut shelves = self.pool.0.lock();
        shelves.usage.in_use -= self.block.size;
        shelves.usage.cached += self.block.size;
        shelves.free.entry(self.block.size).or_default().push(self.block.clone());
    }
}

impl Pool {
    /// Reuses a block that is idle, or that only `stream` is still working on.
    pub fn take(
        &'static self,
        gpu: &'static Gpu,
        len: usize,
        stream: Option<&Stream>,
        allocate: &dyn Fn(usize) -> Result<(Handle, usize)>,
    ) -> Result<Buffer> {
        let size = rounded(len).ok_or_else(|| error!(OutOfMemory, "{len} bytes are more than any device has"))?;
        let block = match self.reuse(size, stream) {
            Some(block) => block,
            None => self.grow(size, allocate).map_err(|error| {
                let (device, in_use) = (gpu.info().device, self.usage().in_use);
                error.context(format_args!("allocating {len} bytes for {device}, beside {in_use} in use"))
            })?,
        };
        Ok(Buffer(Arc::new(Lease { gpu, pool: self, block, len })))
    }

    fn reuse(&self, size: usize, stream: Option<&Stream>) -> Option<Block> {
        let mut shelves = self.0.lock();
        let in_order = |used: &Use| stream.is_some_and(|stream| used.is_on(stream));
        let shelf = shelves.free.get_mut(&size)?;
        let ready =
            shelf.iter().rposition(|block| block.uses.lock().all().all(|used| in_order(used) || used.is_done()))?;
        let block = shelf.remove(ready);
        shelves.usage.cached -= size;
        shelves.usage.in_use += size;
        let mut uses = block.uses.lock();
        *uses = Uses { write: None, reads: uses.all().filter(|used| in_order(used)).cloned().collect() };
        drop(uses);
        Some(block)
    }

    fn grow(&self, size: usize, allocate: &dyn Fn(usize) -> Result<(Handle, usize)>) -> Result<Block> {
        let mut shelves = self.0.lock();
        let cap = shelves.cap.unwrap_or(usize::MAX);
        ensure!(
            size <= cap.saturating_sub(shelves.usage.in_use),
            OutOfMemory,
            "that would pass the cap of {cap} bytes"
        );
        shelves.usage.in_use += size;
        let over_cap = shelves.usage.cached > cap - shelves.usage.in_use;
        drop(shelves);
        if over_cap {
            self.trim();
        }
        let allocated = allocate(size).or_else(|error| match error.status() {
            Status::OutOfMemory => {
                self.trim();
                allocate(size)
            }
            _ => Err(error),
        });
        let (memory, address) = allocated.inspect_err(|_| self.0.lock().usage.in_use -= size)?;
        Ok(Block { memory, address, size, uses: Arc::default() })
    }

    pub fn trim(&self) {
        let mut shelves = self.0.lock();
        shelves.usage.cached = 0;
        let free = std::mem::take(&mut shelves.free);
        drop(shelves);
        for block in free.into_values().flatten() {
            // A lost device runs nothing more, and its streams report the loss.
            block.uses.lock().all().for_each(|used| _ = used.wait());
        }
    }

    pub fn set_cap(&self, cap: Option<usize>) {
        self.0.lock().cap = cap;
        let Usage { in_use, cached } = self.usage();
        if cap.is_some_and(|cap| in_use + cached > cap) {
            self.trim();
        }
    }

    pub fn usage(&self) -> Usage {
        self.0.lock().usage
    }
}

fn rounded(len: usize) -> Option<usize> {
    let step = (1 << len.max(1).ilog2()) / SIZES_PER_DOUBLING;
    len.max(1).checked_next_multiple_of(SMALLEST_BLOCK.max(step)).filter(|&size| isize::try_from(size).is_ok())
}
