//! `OrtAllocator`, a struct of functions: the caller's own, or ours.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{self, NonNull};

use ort_sys::{OrtAllocator, OrtKeyValuePairs, OrtMemoryInfo, OrtStatusPtr};

use super::arg::{Address, Arg, Fault, NULL};
use super::callback::check;
use super::handle::Owned;
use super::output::Output;
use crate::memory::{self, MemoryInfo};
use crate::pairs::Pairs;
use crate::status::{Result, ensure, status};

/// As ONNX Runtime's, since callers may count on it for their vectors.
const ALIGNMENT: usize = 64;

static DEFAULT: OrtAllocator = OrtAllocator {
    version: crate::table::API_VERSION,
    Alloc: Some(allocate),
    Free: Some(free),
    Info: Some(info),
    Reserve: Some(reserve),
    GetStats: Some(stats),
    AllocOnStream: None,
    Shrink: None,
};

extern "system" fn allocate(this: *mut OrtAllocator, size: usize) -> *mut c_void {
    reserve(this, size)
}

extern "system" fn reserve(_: *const OrtAllocator, size: usize) -> *mut c_void {
    if size == 0 {
        return ptr::null_mut();
    }
    // SAFETY: the alignment is a power of two, and a multiple of a pointer's size.
    unsafe {
        #[cfg(windows)]
        return libc::aligned_malloc(size, ALIGNMENT);
        #[cfg(unix)]
        {
            let mut memory = ptr::null_mut();
            if libc::posix_memalign(&mut memory, ALIGNMENT, size) == 0 { memory } else { ptr::null_mut() }
        }
    }
}

unsafe extern "system" fn free(_: *mut OrtAllocator, memory: *mut c_void) {
    // SAFETY: by the contract, it is null or came from `reserve`.
    unsafe {
        #[cfg(windows)]
        libc::aligned_free(memory);
        #[cfg(unix)]
        libc::free(memory);
    }
}

extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
    ptr::from_ref(&memory::CPU).cast()
}

unsafe extern "system" fn stats(_: *const OrtAllocator, out: *mut *mut OrtKeyValuePairs) -> OrtStatusPtr {
    // SAFETY: by the contract, `out` can be written.
    unsafe { out.write(Box::into_raw(Box::<Pairs>::default()).cast()) };
    OrtStatusPtr::default()
}

/// By the contract, an allocator outlives all that it allocates, and any thread may call it.
#[derive(Clone, Copy, PartialEq)]
pub struct Allocator(NonNull<OrtAllocator>);

// SAFETY: as above.
unsafe impl Send for Allocator {}
// SAFETY: as above.
unsafe impl Sync for Allocator {}

/// Reads one field. The struct has grown over the versions, so a reference to the whole may reach past the caller's.
macro_rules! field {
    ($allocator:expr, $field:ident) => {
        // SAFETY: the allocator is alive, and its version has this field.
        unsafe { (*$allocator.0.as_ptr()).$field }
    };
}

impl Allocator {
    /// Ours, which is never freed.
    pub fn host() -> Self {
        Self(NonNull::from(&DEFAULT))
    }

    pub fn allocate(self, size: usize) -> Result<Address> {
        let function =
            field!(self, Alloc).ok_or_else(|| status!(ORT_INVALID_ARGUMENT, "the allocator has no Alloc"))?;
        // SAFETY: it gets its own struct.
        let memory = unsafe { function(self.0.as_ptr(), size) };
        if memory.is_null() && size > 0 {
            return Err(status!(ORT_FAIL, "the allocator could not give {size} bytes"));
        }
        Ok(Address(memory))
    }

    /// For `AllocatorFree`, whose caller vouches for the address, and for this module.
    pub fn free(self, memory: Address) {
        if let Some(function) = field!(self, Free).filter(|_| !memory.is_null()) {
            // SAFETY: the memory came from this allocator.
            unsafe { function(self.0.as_ptr(), memory.0) }
        }
    }

    pub fn info<'a>(self) -> Result<&'a MemoryInfo> {
        // SAFETY: it gets its own struct, and gives a handle that lives as long.
        let info = field!(self, Info).and_then(|function| unsafe { Arg::read(function(self.0.as_ptr())) }.ok());
        info.ok_or_else(|| status!(ORT_INVALID_ARGUMENT, "the allocator gives no memory info"))
    }

    pub fn stats(self) -> Result<Pairs> {
        const FIRST_VERSION_WITH_STATS: u32 = 23;
        let function = if field!(self, version) >= FIRST_VERSION_WITH_STATS { field!(self, GetStats) } else { None };
        let Some(function) = function else { return Ok(Pairs::default()) };
        let mut pairs = ptr::null_mut();
        // SAFETY: it gets its own struct, and gives up both a status and the pairs.
        unsafe {
            check(function(self.0.as_ptr(), &mut pairs))?;
            Ok(Owned::<Box<Pairs>>::read(pairs).map_or_else(|_| Pairs::default(), |pairs| *pairs.0))
        }
    }

    /// The values, in memory for the caller to free. It is null if there are none.
    pub fn array<T: Output>(self, values: impl ExactSizeIterator<Item = T>) -> Result<Allocated<T::Raw>> {
        let count = values.len();
        if count == 0 {
            return Ok(Allocated { start: ptr::null_mut(), allocator: self });
        }
        ensure!(self.info().ok().is_none_or(MemoryInfo::is_on_host), "the allocator's memory is not the host's");
        let start = self.allocate(count * size_of::<T::Raw>())?.0.cast::<T::Raw>();
        let array = Allocated { start, allocator: self };
        for (index, value) in values.take(count).enumerate() {
            let raw = value.into_raw()?;
            // SAFETY: the index is within what was allocated.
            unsafe { start.add(index).write_unaligned(raw) };
        }
        Ok(array)
    }

    /// The text with a zero after it, in memory for the caller to free.
    pub fn text(self, text: &str) -> Result<Allocated<c_char>> {
        let bytes = text.as_bytes();
        self.array((0..bytes.len() + 1).map(|index| bytes.get(index).map_or(0, |&byte| byte as c_char)))
    }
}

/// Frees what `GetAvailableProviders` gave.
pub struct AllocatedTexts(NonNull<*mut c_char>);

impl AllocatedTexts {
    pub fn free(self, count: c_int) {
        for index in 0..count.max(0) as usize {
            // SAFETY: by the contract, the count is the array's.
            Allocator::host().free(Address(unsafe { self.0.add(index).read() }.cast()));
        }
        Allocator::host().free(Address(self.0.as_ptr().cast()));
    }
}

impl Arg for AllocatedTexts {
    type Wire = *mut *mut c_char;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        NonNull::new(wire).map(Self).ok_or(NULL)
    }
}

/// An array that is freed again unless it reaches the caller.
pub struct Allocated<T> {
    start: *mut T,
    allocator: Allocator,
}

impl<T> Output for Allocated<T> {
    type Raw = *mut T;

    fn into_raw(mut self) -> Result<*mut T> {
        Ok(std::mem::replace(&mut self.start, ptr::null_mut()))
    }
}

impl<T> Drop for Allocated<T> {
    fn drop(&mut self) {
        self.allocator.free(Address(self.start.cast()));
    }
}

impl Arg for Allocator {
    type Wire = *const OrtAllocator;

    unsafe fn read(wire: Self::Wire) -> Result<Self, Fault> {
        NonNull::new(wire.cast_mut()).map(Self).ok_or(NULL)
    }
}

impl Output for Allocator {
    type Raw = *mut OrtAllocator;

    fn into_raw(self) -> Result<Self::Raw> {
        Ok(self.0.as_ptr())
    }
}
