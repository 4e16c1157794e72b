//! Anonymous memory, handed out in disjoint spans. The spans are sound because of the bookkeeping in this module.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::{MmapOptions, MmapRaw};

/// The size of a huge page, and the unit in which memory goes back to the system.
pub const PAGE: usize = 2 << 20;
/// Spans start on a cache line, so that no vector load straddles two.
pub const ALIGNMENT: usize = 64;

/// Clearing a huge page takes about a tenth of this. It takes longer in a virtual machine whose host has taken free
/// memory back, and supplies it again in small pages. The guest's small pages then come about twice as quickly, since
/// many were never taken, and are as quick to use.
const SLOW_FAULT: Duration = Duration::from_millis(1);
/// After so many slow faults in a row, a mapping does without huge pages.
const MAX_SLOW_FAULTS: u32 = 2;

/// A run of pages, which cost nothing until they are written.
pub struct Mapping {
    map: Arc<MmapRaw>,
    /// Where the first whole page begins in `map`.
    start: usize,
    /// The ranges that no span covers: sorted, and never adjacent.
    free: Vec<Range<usize>>,
    pages: Vec<Page>,
    slow_faults: u32,
}

#[derive(Clone, Copy, Default)]
struct Page {
    spans: u32,
    resident: bool,
    recently_used: bool,
}

/// Sole access to some bytes of a [`Mapping`]. They hold zeros, or whatever was last written there.
pub struct Span {
    map: Arc<MmapRaw>,
    range: Range<usize>,
}

impl Mapping {
    pub fn new(bytes: usize) -> std::io::Result<Mapping> {
        let pages = bytes.div_ceil(PAGE);
        let map = MmapRaw::from(MmapOptions::new().len((pages + 1).saturating_mul(PAGE)).map_anon()?);
        // Only a hint: a kernel without huge pages refuses it.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let start = map.as_ptr().addr().wrapping_neg() % PAGE;
        let free = Vec::from_iter(Some(start..start + pages * PAGE));
        Ok(Mapping { map: Arc::new(map), start, free, pages: vec![Page::default(); pages], slow_faults: 0 })
    }

    /// Allocates at the lowest address that fits. That keeps the memory in use compact, and so in cache.
    pub fn take(&mut self, bytes: usize) -> Option<Span> {
        let bytes = bytes.max(1).checked_next_multiple_of(ALIGNMENT)?;
        let index = self.free.iter().position(|gap| gap.len() >= bytes)?;
        let range = self.free[index].start..self.free[index].start + bytes;
        self.free[index].start = range.end;
        if self.free[index].is_empty() {
            self.free.remove(index);
        }
        let mut span = Span { map: Arc::clone(&self.map), range };
        self.try_huge_pages(&mut span);
        for page in self.pages_under(&span.range) {
            *page = Page { spans: page.spans + 1, resident: true, recently_used: true };
        }
        Some(span)
    }

    /// Times the first faults of a new span, until one is quick.
    fn try_huge_pages(&mut self, span: &mut Span) {
        let (first, end) = (span.range.start - self.start, span.range.end - self.start);
        for page in (first / PAGE..end.div_ceil(PAGE)).filter(|&page| !self.pages[page].resident) {
            if self.slow_faults == MAX_SLOW_FAULTS {
                return;
            }
            let started = Instant::now();
            *std::hint::black_box(&mut span.bytes_mut()[(page * PAGE).saturating_sub(first)]) = 0;
            if started.elapsed() < SLOW_FAULT {
                self.slow_faults = 0;
                return;
            }
            self.slow_faults += 1;
            #[cfg(target_os = "linux")]
            if self.slow_faults == MAX_SLOW_FAULTS {
                let _ = self.map.advise(memmap2::Advice::NoHugePage);
            }
        }
    }

    pub fn owns(&self, span: &Span) -> bool {
        Arc::ptr_eq(&self.map, &span.map)
    }

    pub fn give_back(&mut self, span: Span) {
        assert!(self.owns(&span));
        let mut range = span.range;
        for page in self.pages_under(&range) {
            page.spans -= 1;
            page.recently_used = true;
        }
        let mut neighbours = {
            let next = self.free.partition_point(|gap| gap.start < range.start);
            next..next
        };
        if let Some(after) = self.free.get(neighbours.end).filter(|gap| gap.start == range.end) {
            (range.end, neighbours.end) = (after.end, neighbours.end + 1);
        }
        if let Some(before) = self.free[..neighbours.start].last().filter(|gap| gap.end == range.start) {
            (range.start, neighbours.start) = (before.start, neighbours.start - 1);
        }
        self.free.splice(neighbours, [range]);
    }

    /// Resident pages that no span touches.
    pub fn idle_pages(&self) -> usize {
        self.pages.iter().filter(|page| page.resident && page.spans == 0).count()
    }

    pub fn is_resident(&self) -> bool {
        self.pages.iter().any(|page| page.resident)
    }

    /// Returns up to `wanted` idle pages to the system, from the top down, and says how many.
    /// With `spare_recent`, a page that was used since the last such call stays.
    pub fn release(&mut self, wanted: usize, spare_recent: bool) -> usize {
        let mut released = 0;
        #[cfg_attr(not(unix), expect(unused_variables))]
        for (index, page) in self.pages.iter_mut().enumerate().rev() {
            let spared = spare_recent && std::mem::take(&mut page.recently_used);
            if released < wanted && page.resident && page.spans == 0 && !spared {
                // SAFETY: no span touches this page, so nothing sees its contents turn to zeros.
                #[cfg(unix)]
                let _ = unsafe {
                    self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, self.start + index * PAGE, PAGE)
                };
                page.resident = false;
                released += 1;
            }
        }
        released
    }

    fn pages_under(&mut self, range: &Range<usize>) -> &mut [Page] {
        &mut self.pages[(range.start - self.start) / PAGE..(range.end - self.start).div_ceil(PAGE)]
    }
}

impl Span {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the range lies in the map, which we keep alive; its bytes are initialised; no other span overlaps it.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(self.range.start), self.range.len()) }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.range.start), self.range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_never_overlap_and_all_memory_comes_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut mapping = Mapping::new(4 * PAGE).unwrap();
        let mut live: Vec<(Span, u8)> = vec![];
        for round in 0..600 {
            if let Some(mut span) = mapping.take(rng.usize(1..PAGE / 4)) {
                assert_eq!(span.bytes().as_ptr().addr() % ALIGNMENT, 0);
                span.bytes_mut().fill(round as u8);
                live.push((span, round as u8));
            }
            while live.len() > rng.usize(..60) || (round == 599 && !live.is_empty()) {
                let (span, mark) = live.swap_remove(rng.usize(..live.len()));
                assert!(span.bytes() == vec![mark; span.bytes().len()]);
                mapping.give_back(span);
                mapping.release(1, false);
            }
        }
        assert!(mapping.take(4 * PAGE).is_some());
    }

    #[test]
    fn a_page_decays_only_after_a_whole_period_of_disuse() {
        let mut mapping = Mapping::new(2 * PAGE).unwrap();
        let span = mapping.take(2 * PAGE).unwrap();
        mapping.give_back(span);
        assert_eq!(mapping.release(2, true), 0);
        let span = mapping.take(PAGE).unwrap();
        mapping.give_back(span);
        assert_eq!((mapping.release(2, true), mapping.idle_pages()), (1, 1));
    }
}
