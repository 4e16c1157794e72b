//! Exchanges tensors on the CPU through DLPack.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use tegula::Result;
use tegula::bindings::dlpack::{Deleter, Description, Export, Import, Legacy, Versioned};
use tegula::bindings::error;

use crate::boundary::{attempt, give, required};
use crate::error::TegulaError;
use crate::tensor::{TegulaTensor, tensor_of};

/// Another library's managed tensor, whose deleter is called when this is dropped.
struct Managed {
    header: NonNull<c_void>,
    deleter: Deleter,
}

// SAFETY: nothing but the deleter uses the pointer, and the header says that any thread may call that.
unsafe impl Send for Managed {}
// SAFETY: as for `Send`.
unsafe impl Sync for Managed {}

impl Drop for Managed {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: the caller gave the managed tensor up, and this is the only call.
            unsafe { deleter(self.header.as_ptr()) }
        }
    }
}

/// # Safety
///
/// The description must be that of `owner`.
unsafe fn import(description: Description, owner: Managed, copy: bool) -> Result<TegulaTensor> {
    // SAFETY: a managed tensor is valid until its deleter is called.
    let import = unsafe { Import::new(description, owner) }?;
    if copy { import.copy() } else { import.share() }.map(TegulaTensor)
}

/// A tensor from DLPack 1. It takes ownership of `managed`, even if it fails, and any thread may call the deleter.
///
/// Without `copy` it shares the memory, which Tegula never writes to. Nor may you, while an op may be reading it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_tensor_from_dlpack(
    managed: *mut Versioned,
    copy: bool,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    // SAFETY: every version has its deleter in this place.
    let owner = NonNull::new(managed).map(|it| Managed { header: it.cast(), deleter: unsafe { (*managed).deleter } });
    give(out, || {
        let owner = required(owner, "managed")?;
        // SAFETY: every version begins with its major number, and version 1 has the rest as `Versioned` does.
        unsafe {
            match managed.cast::<u32>().read() {
                1 => import((*managed).description, owner, copy),
                major => Err(error!(Unsupported, "only version 1 of DLPack is supported, not {major}")),
            }
        }
    })
}

/// As `tegula_tensor_from_dlpack`, for libraries that predate DLPack 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tegula_tensor_from_dlpack_legacy(
    managed: *mut Legacy,
    copy: bool,
    out: Option<&mut *mut TegulaTensor>,
) -> Option<Box<TegulaError>> {
    // SAFETY: the header asks for a valid pointer.
    let owner = NonNull::new(managed).map(|it| Managed { header: it.cast(), deleter: unsafe { (*managed).deleter } });
    give(out, || {
        let owner = required(owner, "managed")?;
        // SAFETY: the pointer is valid, and it is the owner's.
        unsafe { import((*managed).description, owner, copy) }
    })
}

/// The values on the CPU, in DLPack 1. Call the result's deleter when you are done. Waits for a stream.
///
/// Without `copy` it is the tensor's own memory, marked as read-only. Clones and compiled models may share that.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_to_dlpack(
    tensor: Option<&TegulaTensor>,
    copy: bool,
    out: Option<&mut *mut Versioned>,
) -> Option<Box<TegulaError>> {
    lend(out, || {
        let tensor = tensor_of(tensor)?.clone();
        Ok(if copy { Export::exclusive(tensor) } else { Export::shared(tensor) }?.into_versioned())
    })
}

/// As `tegula_tensor_to_dlpack`, for libraries that predate DLPack 1. They know no read-only memory, so it copies.
#[unsafe(no_mangle)]
pub extern "C" fn tegula_tensor_to_dlpack_legacy(
    tensor: Option<&TegulaTensor>,
    out: Option<&mut *mut Legacy>,
) -> Option<Box<TegulaError>> {
    lend(out, || Ok(Export::exclusive(tensor_of(tensor)?.clone())?.into_legacy().expect("a copy is not read-only")))
}

/// As `give`, for a result that its own deleter frees.
fn lend<H>(out: Option<&mut *mut H>, body: impl FnOnce() -> Result<NonNull<H>>) -> Option<Box<TegulaError>> {
    attempt(|| {
        let out = required(out, "out")?;
        *out = ptr::null_mut();
        *out = body()?.as_ptr();
        Ok(())
    })
}
