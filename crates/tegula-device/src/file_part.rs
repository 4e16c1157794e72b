//! Weights that are read from their file on demand. Most are read once, to be prepacked, and never stay in memory.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{Array, WatchedFile, pool};

/// The fixed cost of a read call, expressed as the bytes that could be read in the same time.
const READ_OVERHEAD: usize = 16 << 10;
/// A part is cached in memory once partial reads have cost this many times as much as reading it whole.
const READS_BEFORE_KEEPING: usize = 4;

/// How long a copy of a [`FilePart`] stays in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    ForGood,
    /// Until it has been packed or uploaded. If it is needed after that, it is read again.
    UntilReplaced,
}

/// The storage of an array that must be read from a file before it is used.
pub struct FilePart {
    pub file: WatchedFile,
    pub range: Range<usize>,
    copy: Mutex<Option<(Array, Keep)>>,
    /// What all reads so far have cost, in bytes.
    spent: AtomicUsize,
}

impl FilePart {
    pub(crate) fn new(file: WatchedFile, range: Range<usize>) -> FilePart {
        FilePart { file, range, copy: Mutex::new(None), spent: AtomicUsize::new(0) }
    }

    /// All its bytes, if they are kept in memory.
    pub fn copy(&self) -> Option<Array> {
        self.copy.lock().as_ref().map(|(bytes, _)| bytes.clone())
    }

    pub fn keep(&self, bytes: Array, keep: Keep) {
        *self.copy.lock() = Some((bytes, keep));
    }

    pub(crate) fn evict(&self) {
        self.copy.lock().take_if(|(_, keep)| *keep == Keep::UntilReplaced);
    }

    /// Records `reads` reads of `bytes` each, and returns whether the whole part should now be cached in memory.
    pub fn is_worth_keeping_after(&self, reads: usize, bytes: usize) -> bool {
        let cost = reads.saturating_mul(bytes + READ_OVERHEAD);
        let spent = self.spent.fetch_add(cost, Relaxed).saturating_add(cost);
        // Keep reading from the file if caching it would leave a run short of memory.
        spent / READS_BEFORE_KEEPING > self.range.len() && pool::make_room(2 * self.range.len()).is_ok()
    }
}
