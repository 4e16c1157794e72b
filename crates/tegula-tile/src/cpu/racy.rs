//! Memory that other blocks may be writing. Every access is a relaxed atomic one, so a race is never undefined.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::cast;

use crate::ir::Binary;
use crate::types::number::Primitive;

/// Evaluates `$body` with `$cell` the atomic integer of the size of `$P` at `$address`.
macro_rules! with_cell {
    (signed $P:ty, $address:expr, |$cell:ident| $body:expr) => {
        with_cell!(@ $P, $address, $cell, $body; 1 AtomicI8, 2 AtomicI16, 4 AtomicI32, _ AtomicI64)
    };
    ($P:ty, $address:expr, |$cell:ident| $body:expr) => {
        with_cell!(@ $P, $address, $cell, $body; 1 AtomicU8, 2 AtomicU16, 4 AtomicU32, _ AtomicU64)
    };
    (@ $P:ty, $address:expr, $cell:ident, $body:expr; $($size:tt $atomic:ident),*) => {
        match const { size_of::<$P>() } {
            $($size => {
                // SAFETY: the promise of the function's caller.
                let $cell = unsafe { $atomic::from_ptr($address.cast()) };
                $body
            })*
        }
    };
}

/// # Safety
/// Here and below: `address` is aligned and valid for writes, and all others who use it do so through this module.
#[inline(always)]
pub unsafe fn read<P: Primitive>(address: *mut u8) -> P {
    P::load(with_cell!(P, address, |cell| cast(cell.load(Relaxed))))
}

/// # Safety
/// As for [`read`].
#[inline(always)]
pub unsafe fn write<P: Primitive>(address: *mut u8, value: P) {
    with_cell!(P, address, |cell| cell.store(cast(value.store()), Relaxed));
}

/// Replaces a scalar by `scalar op value`, and returns what it was. That is one step if it `is_contended`.
///
/// # Safety
/// As for [`read`].
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn combine<P: Primitive>(address: *mut u8, op: Binary, value: P, is_contended: bool) -> P {
    if !is_contended {
        // SAFETY: the promise of the caller.
        let old: P = unsafe { read(address) };
        // SAFETY: likewise.
        unsafe { write(address, old.binary(op, value)) };
        return old;
    }
    let (is_integer, operand) = (P::DTYPE.is_integer(), value.store());
    if is_integer && P::DTYPE.is_signed() && matches!(op, Binary::Min | Binary::Max) {
        return P::load(with_cell!(signed P, address, |cell| cast(match op {
            Binary::Min => cell.fetch_min(cast(operand), Relaxed),
            _ => cell.fetch_max(cast(operand), Relaxed),
        })));
    }
    P::load(with_cell!(P, address, |cell| cast(match op {
        Binary::Add if is_integer => cell.fetch_add(cast(operand), Relaxed),
        Binary::Sub if is_integer => cell.fetch_sub(cast(operand), Relaxed),
        Binary::And if is_integer => cell.fetch_and(cast(operand), Relaxed),
        Binary::Or if is_integer => cell.fetch_or(cast(operand), Relaxed),
        Binary::Xor if is_integer => cell.fetch_xor(cast(operand), Relaxed),
        Binary::Min if is_integer => cell.fetch_min(cast(operand), Relaxed),
        Binary::Max if is_integer => cell.fetch_max(cast(operand), Relaxed),
        _ => {
            let change = |old| Some(cast(P::load(cast(old)).binary(op, value).store()));
            cell.fetch_update(Relaxed, Relaxed, change).unwrap_or_else(|old| old)
        }
    })))
}

/// # Safety
/// As for [`read`].
#[inline(always)]
pub unsafe fn exchange<P: Primitive>(address: *mut u8, value: P) -> P {
    P::load(with_cell!(P, address, |cell| cast(cell.swap(cast(value.store()), Relaxed))))
}

/// Replaces an integer if it equals `expected`, and returns what it was.
///
/// # Safety
/// As for [`read`].
#[inline(always)]
pub unsafe fn compare_exchange<P: Primitive>(address: *mut u8, expected: P, value: P) -> P {
    P::load(with_cell!(P, address, |cell| {
        let found = cell.compare_exchange(cast(expected.store()), cast(value.store()), Relaxed, Relaxed);
        cast(found.unwrap_or_else(|old| old))
    }))
}

/// The shortest run of bytes that [`copy`] takes. Where there is no such instruction, no run is long enough.
pub const CHUNK: usize = if cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) { 16 } else { usize::MAX };

/// Copies a run of scalars with vector instructions, of which either side may be racy.
///
/// Rust has no vector atomics, and scalar ones are several times slower. But the compiler must treat assembly as
/// doing anything that Rust code could, and what this does is what relaxed atomic copies of the scalars would.
/// It stays out of line so that its SSE instructions do not mix with the caller's AVX ones.
///
/// # Safety
/// Both sides are valid for `bytes`, which is at least [`CHUNK`], and do not overlap.
#[inline(never)]
pub unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: each chunk starts at most `CHUNK` before the end.
    let chunk = |at: usize| unsafe { copy_chunk(to.add(at), from.add(at)) };
    let mut done = 0;
    while bytes - done >= 64 {
        [0, 16, 32, 48].into_iter().for_each(|step| chunk(done + step));
        done += 64;
    }
    while done < bytes {
        chunk(done.min(bytes - CHUNK));
        done += CHUNK;
    }
}

#[inline(always)]
unsafe fn copy_chunk(to: *mut u8, from: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller vouches for 16 bytes on each side, and every x86-64 processor has SSE.
    unsafe {
        std::arch::asm!(
            "movups {chunk}, [{from}]", "movups [{to}], {chunk}",
            from = in(reg) from, to = in(reg) to, chunk = out(xmm_reg) _, options(nostack, preserves_flags),
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the caller vouches for 16 bytes on each side.
    unsafe {
        std::arch::asm!(
            "ldr {chunk:q}, [{from}]", "str {chunk:q}, [{to}]",
            from = in(reg) from, to = in(reg) to, chunk = out(vreg) _, options(nostack, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    unreachable!("no run from {from:?} to {to:?} is as long as `CHUNK`");
}
