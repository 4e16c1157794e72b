//! The host's memory pool. It reuses memory, enforces the memory limit, and returns idle memory to the system.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tegula_core::{Error, Result, error};

use crate::arena::Arena;
pub use crate::mapping::PAGE;
use crate::mapping::Span;
use crate::system_memory::memory_for_tensors;
pub use crate::system_memory::total_memory;

/// Up to this size the system allocator is quicker than our lock, and zeroing takes a few nanoseconds.
const SMALL_BYTES: usize = 4096;
/// This much idle memory is never returned, so that a request after a pause pays for no page faults.
const KEPT_BYTES: usize = 32 << 20;
/// The rest goes back to the system after one to two periods of disuse.
const DECAY_PERIOD: Duration = Duration::from_secs(1);

struct Pool {
    arena: Arena,
    /// An upper bound on the bytes that are idle or in use, so that most allocations need not count pages.
    high_water: usize,
    decaying: bool,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { arena: Arena::new(), high_water: 0, decaying: false });
/// Set in a forked child if another thread held the pool's lock at the fork, so that it will never be released.
static ABANDONED: AtomicBool = AtomicBool::new(false);
static IN_USE: AtomicUsize = AtomicUsize::new(0);
static DEFAULT_LIMIT: LazyLock<usize> = LazyLock::new(memory_for_tensors);
static LIMIT: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(*DEFAULT_LIMIT));

/// Caps the bytes in use and cached together. `None` restores the default, which is most of [`total_memory`].
pub fn set_limit(bytes: Option<usize>) {
    LIMIT.store(bytes.unwrap_or_else(|| *DEFAULT_LIMIT), Relaxed);
    POOL.lock().keep_under_limit();
}

pub fn limit() -> usize {
    LIMIT.load(Relaxed)
}

/// Fails unless `bytes` more would fit under the limit. Call it before allocating outside the pool, when a file decides
/// the size.
pub fn make_room(bytes: usize) -> Result<()> {
    let in_use = bytes_in_use();
    let spare = limit().saturating_sub(in_use).checked_sub(bytes).ok_or_else(|| over_limit(bytes, in_use))?;
    if bytes_cached() > spare {
        trim();
    }
    Ok(())
}

/// Counts memory from outside the pool against the limit, until this is dropped. Call [`make_room`] first.
pub struct Charge(usize);

impl Charge {
    pub fn new(bytes: usize) -> Charge {
        IN_USE.fetch_add(bytes, Relaxed);
        Charge(bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.0, Relaxed);
    }
}

/// Returns all cached memory to the system.
pub fn trim() {
    POOL.lock().arena.release(usize::MAX, false);
}

/// Call this in a forked child, which has none of the parent's other threads. Returns `false` if one of those held the
/// pool's lock. Tensors can then still be dropped, but not allocated.
pub fn resume_after_fork() -> bool {
    let is_free = POOL.try_lock().map(|mut pool| pool.decaying = false).is_some();
    ABANDONED.store(!is_free, Relaxed);
    is_free
}

pub fn bytes_in_use() -> usize {
    IN_USE.load(Relaxed)
}

pub fn bytes_cached() -> usize {
    POOL.lock().arena.idle_bytes()
}

impl Pool {
    fn keep_under_limit(&mut self) {
        let excess = (bytes_in_use() + self.arena.idle_bytes()).saturating_sub(limit());
        if excess > 0 {
            self.arena.release(excess, false);
        }
    }

    fn take(&mut self, bytes: usize) -> Option<Span> {
        let span = self.arena.take(bytes)?;
        self.high_water = self.high_water.max(bytes_in_use());
        self.keep_under_limit();
        Some(span)
    }

    fn give_back(&mut self, span: Span) {
        self.arena.give_back(span);
        if !self.decaying && self.high_water.saturating_sub(bytes_in_use()) > KEPT_BYTES {
            self.decaying = std::thread::Builder::new().name("tegula-pool".into()).spawn(decay).is_ok();
        }
    }
}

/// The background thread that releases idle memory. It stops when little is left, so an idle process stays asleep.
fn decay() {
    loop {
        std::thread::sleep(DECAY_PERIOD);
        let mut pool = POOL.lock();
        let excess = pool.arena.idle_bytes().saturating_sub(KEPT_BYTES);
        if excess == 0 {
            (pool.decaying, pool.high_water) = (false, bytes_in_use());
            return;
        }
        pool.arena.release(excess, true);
    }
}

/// Memory from the pool, aligned for any element type. Its contents are arbitrary, but initialised.
pub(crate) struct Block {
    bytes: usize,
    memory: Memory,
}

enum Memory {
    Small(Vec<u64>),
    Large(Span),
}

impl Block {
    pub fn new(bytes: usize) -> Result<Block> {
        let within_limit = |in_use: usize| in_use.checked_add(bytes).filter(|&total| total <= limit());
        IN_USE.fetch_update(Relaxed, Relaxed, within_limit).map_err(|in_use| over_limit(bytes, in_use))?;
        let mut block = Block { bytes, memory: Memory::Small(Vec::new()) };
        block.memory = if bytes <= SMALL_BYTES {
            Memory::Small(vec![0; bytes.div_ceil(8)])
        } else {
            let span = POOL.lock().take(bytes);
            Memory::Large(span.ok_or_else(|| error!(OutOfMemory, "the system refused {bytes} bytes of memory"))?)
        };
        Ok(block)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.memory {
            Memory::Small(words) => &bytemuck::cast_slice(words)[..self.bytes],
            Memory::Large(span) => &span.bytes()[..self.bytes],
        }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Small(words) => &mut bytemuck::cast_slice_mut(words)[..self.bytes],
            Memory::Large(span) => &mut span.bytes_mut()[..self.bytes],
        }
    }
}

#[cold]
fn over_limit(bytes: usize, in_use: usize) -> Error {
    error!(OutOfMemory, "out of memory: {bytes} bytes are needed, with {in_use} in use under a limit of {}", limit())
}

impl Drop for Block {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.bytes, Relaxed);
        if let Memory::Large(span) = std::mem::replace(&mut self.memory, Memory::Small(Vec::new()))
            && !ABANDONED.load(Relaxed)
        {
            POOL.lock().give_back(span);
        }
    }
}
