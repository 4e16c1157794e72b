//! Steering the caches: fetching memory before it is needed, and writing past them.
#![allow(unsafe_code)]

/// The size of a cache line in bytes.
pub(crate) const LINE: usize = 64;
/// How many bytes ahead a stream is fetched: about what a core can read from memory while it waits for one line.
pub(crate) const FETCH_DISTANCE: usize = 4096;

/// Asks for a line to be brought to the first-level cache. Any address will do.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// As [`prefetch`], but to the second-level cache, for data that is wanted later.
#[inline(always)]
pub(crate) fn prefetch_far<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// As [`prefetch`], for a line that will be written: other cores give up their copies now.
#[inline(always)]
pub(crate) fn prefetch_to_write<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`. Processors from before this instruction take it as doing nothing.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
    let _ = address;
}

/// Calls `fetch` for each line of `len` values.
#[inline(always)]
pub(crate) fn fetch_lines<T>(start: *const T, len: usize, fetch: impl Fn(*const T)) {
    for line in 0..(len * size_of::<T>()).div_ceil(LINE) {
        fetch(start.wrapping_byte_add(line * LINE));
    }
}

/// Prefetches what a stream of weights will hold a little after `now`.
#[inline(always)]
pub(crate) fn fetch_ahead(now: &[u8]) {
    fetch_lines(now.as_ptr().wrapping_add(FETCH_DISTANCE), now.len(), prefetch_far);
}

/// Prefetches memory that is about to be written. Stores alone wait for too few lines at a time.
#[inline]
pub fn fetch_to_write(bytes: &[u8]) {
    fetch_lines(bytes.as_ptr(), bytes.len(), prefetch_to_write);
}

/// Prefetches some bytes to the second-level cache. Any address will do.
#[inline(always)]
pub fn fetch_for_later(address: usize, bytes: usize) {
    fetch_lines(std::ptr::without_provenance::<u8>(address), bytes, prefetch_far);
}

/// Fills `words` without reading their lines first, which halves the traffic if no cache could hold them anyway.
pub fn fill_past_caches(words: &mut [u64], word: u64) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};
        let (head, vectors, tail) = bytemuck::pod_align_to_mut::<u64, __m128i>(words);
        head.iter_mut().chain(tail).for_each(|out| *out = word);
        // SAFETY: each store is to an aligned vector that we hold, and the fence ends them before any other access.
        unsafe {
            vectors.iter_mut().for_each(|out| _mm_stream_si128(out, bytemuck::cast([word; 2])));
            _mm_sfence();
        }
    }
    // Arm's cores do so by themselves once they see whole lines being written.
    #[cfg(not(target_arch = "x86_64"))]
    words.fill(word);
}
