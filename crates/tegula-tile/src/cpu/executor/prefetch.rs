//! Fetching what the next batch of points will probably touch.
//!
//! A step that copies from memory waits for it, and the arithmetic steps then leave memory idle. Each of those therefore
//! asks for a few of the lines that follow what this batch has touched.

use std::collections::VecDeque;
use std::ops::Range;

use tegula_simd::fetch_for_later;

/// About as many cache lines as a core can wait for at once.
const BYTES_PER_STEP: usize = 1024;
const MOST_RANGES: usize = 8;

/// The ranges are of addresses, which need not exist.
#[derive(Default)]
pub struct Prefetcher {
    /// The one that is being fetched.
    current: Range<usize>,
    waiting: VecDeque<Range<usize>>,
    /// A batch usually ends with its writes, so what follows them is left to the next batch.
    written: Vec<Range<usize>>,
}

impl Prefetcher {
    /// Notes that these bytes were touched.
    pub fn follow(&mut self, address: usize, bytes: usize, is_write: bool) {
        let next = address.wrapping_add(bytes)..address.wrapping_add(2 * bytes);
        let is_known = |other: &Range<usize>| other.end.abs_diff(next.end) < BYTES_PER_STEP;
        let is_full = self.waiting.len() + self.written.len() >= MOST_RANGES;
        if bytes < BYTES_PER_STEP || is_full || is_known(&self.current) || self.waiting.iter().any(is_known) {
            return;
        }
        match (is_write, self.current.is_empty()) {
            (true, _) => self.written.push(next),
            (false, true) => self.current = next,
            (false, false) => self.waiting.push_back(next),
        }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        if !self.current.is_empty() {
            self.fetch();
        }
    }

    #[inline(never)]
    fn fetch(&mut self) {
        fetch_for_later(self.current.start, BYTES_PER_STEP);
        self.current.start = self.current.start.saturating_add(BYTES_PER_STEP);
        if self.current.is_empty() {
            self.current = self.waiting.pop_front().unwrap_or(self.current.clone());
        }
    }

    pub fn start_batch(&mut self) {
        self.waiting.clear();
        self.waiting.extend(self.written.drain(..));
        self.current = self.waiting.pop_front().unwrap_or_default();
    }
}
