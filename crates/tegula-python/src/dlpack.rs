//! DLPack capsules, in which Python libraries pass each other a *header*: a `DLManagedTensor` or its versioned form.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr::{self, NonNull};

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tegula::Tensor;
use tegula::bindings::dlpack::{self, Deleter, Description, Export, Import, Legacy, READ_ONLY, Versioned};

use crate::call::{Call, compute};
use crate::tensor::{TensorBase, wrap};

trait Header {
    /// The name of a capsule that holds one.
    const NAME: &CStr;
    /// The name that a consumer gives the capsule when it takes ownership.
    const USED_NAME: &CStr;

    fn parts(&self) -> (Description, Deleter);
}

impl Header for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn parts(&self) -> (Description, Deleter) {
        (self.description, self.deleter)
    }
}

impl Header for Legacy {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn parts(&self) -> (Description, Deleter) {
        (self.description, self.deleter)
    }
}

/// The destructor of a capsule, which owns its header unless a consumer has renamed it.
unsafe extern "C" fn delete<H: Header>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a capsule of `encapsulate`, once, and the name promises the header.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, H::NAME.as_ptr()) != 0 {
            let header = ffi::PyCapsule_GetPointer(capsule, H::NAME.as_ptr());
            if let (_, Some(deleter)) = (*header.cast::<H>()).parts() {
                // A deleter may run Python code, so set any pending exception aside first.
                let [mut kind, mut value, mut traceback] = [ptr::null_mut(); 3];
                ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
                deleter(header);
                ffi::PyErr_Restore(kind, value, traceback);
            }
        }
    }
}

/// A capsule that owns the header.
///
/// # Safety
///
/// The header must be valid, and nothing else may call its deleter.
unsafe fn encapsulate<H: Header>(py: Python<'_>, header: NonNull<H>) -> PyResult<Bound<'_, PyCapsule>> {
    // SAFETY: the header lives until the destructor or a consumer deletes it, which any thread may do.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, header.cast(), H::NAME, Some(delete::<H>)) }
}

pub fn lend(py: Python<'_>, export: Export) -> PyResult<Bound<'_, PyCapsule>> {
    // SAFETY: the header is new.
    unsafe { encapsulate(py, export.into_versioned()) }
}

/// A copy of a tensor in a capsule or, without `copy`, its own memory marked as read-only.
///
/// Only a copy is safe as a default: clones and compiled models share the memory, and PyTorch ignores the mark.
#[pyfunction]
pub fn to_capsule<'py>(
    py: Python<'py>,
    tensor: &TensorBase,
    versioned: bool,
    copy: bool,
) -> PyResult<Bound<'py, PyCapsule>> {
    let tensor = tensor.tensor(py);
    let export = compute(py, || if copy { Export::exclusive(tensor) } else { Export::shared(tensor) })?;
    if versioned {
        return lend(py, export);
    }
    let header = export.into_legacy().ok_or_else(|| {
        refusal("before version 1, DLPack cannot mark memory as read-only: pass max_version, or take a copy")
    })?;
    // SAFETY: the header is new.
    unsafe { encapsulate(py, header) }
}

/// The same values, in a tensor that later writes cannot change. Only memory shared with another library needs a copy.
#[pyfunction]
pub fn detached<'py>(py: Python<'py>, tensor: &TensorBase) -> PyResult<Bound<'py, PyAny>> {
    let mut tensor = tensor.tensor(py);
    match dlpack::borrowed(&mut tensor) {
        Some(import) => wrap(py, compute(py, || import.copy())?),
        None => wrap(py, tensor),
    }
}

/// The address of a tensor's first element on the CPU, and its strides in bytes, for a NumPy from before DLPack 1.
#[pyfunction]
pub fn location(py: Python<'_>, tensor: &TensorBase) -> PyResult<(usize, Vec<usize>)> {
    let array = tensor.tensor(py).into_array().map_err(refusal)?;
    let (layout, width) = (array.layout(), array.dtype().size());
    let address = array.bytes().as_ptr().expose_provenance() + layout.offset * width;
    Ok((address, layout.strides.iter().map(|stride| stride * width).collect()))
}

fn refusal(reason: impl ToString) -> PyErr {
    PyBufferError::new_err(reason.to_string())
}

/// Takes ownership of a capsule's header, by moving it to a capsule of our own. When we drop that, Python calls the
/// deleter. We do not call it ourselves: it may need the GIL, which a runtime thread must never wait for.
fn consume<H: Header>(capsule: &Bound<'_, PyCapsule>) -> PyResult<Import> {
    let header = capsule.pointer_checked(Some(H::NAME))?.cast::<H>();
    // SAFETY: the name promises this struct, and the new name is static. Renamed, the capsule no longer deletes the
    // header, which leaves that to the new one alone.
    unsafe {
        if ffi::PyCapsule_SetName(capsule.as_ptr(), H::USED_NAME.as_ptr()) != 0 {
            return Err(PyErr::fetch(capsule.py()));
        }
        let owner = encapsulate(capsule.py(), header)?;
        Import::new(header.as_ref().parts().0, owner.unbind()).map_err(refusal)
    }
}

/// Whether a capsule that has yet to be consumed forbids writing. Those from before version 1 cannot.
#[pyfunction]
pub fn is_read_only(capsule: Bound<'_, PyCapsule>) -> bool {
    capsule.is_valid_checked(Some(Versioned::NAME))
        && capsule.pointer_checked(Some(Versioned::NAME)).is_ok_and(|header| {
            // SAFETY: the name promises a header, which has this form if it begins with the number 1.
            unsafe { header.cast::<u32>().read() != 1 || header.cast::<Versioned>().as_ref().flags & READ_ONLY != 0 }
        })
}

/// Fails with `BufferError` for what we cannot view.
fn import(capsule: &Bound<'_, PyCapsule>) -> PyResult<Import> {
    if capsule.is_valid_checked(Some(Versioned::NAME)) {
        // SAFETY: the name promises a header, of which every version begins with its number.
        if unsafe { capsule.pointer_checked(Some(Versioned::NAME))?.cast::<u32>().read() } != 1 {
            return Err(refusal("only version 1 of DLPack is supported"));
        }
        consume::<Versioned>(capsule)
    } else if capsule.is_valid_checked(Some(Legacy::NAME)) {
        consume::<Legacy>(capsule)
    } else {
        Err(refusal("this is not a DLPack capsule, or it has been used already"))
    }
}

/// A tensor that shares the capsule's memory.
pub fn share(capsule: &Bound<'_, PyCapsule>) -> PyResult<Tensor> {
    import(capsule)?.share().map_err(refusal)
}

/// A tensor that copies or shares the capsule's memory.
#[pyfunction]
pub fn from_capsule(capsule: Bound<'_, PyCapsule>, copy: bool) -> PyResult<Bound<'_, PyAny>> {
    let (py, _call) = (capsule.py(), Call::begin()?);
    if !copy {
        return wrap(py, share(&capsule)?);
    }
    let import = import(&capsule)?;
    wrap(py, compute(py, || import.copy())?)
}
