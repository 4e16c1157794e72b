//! Lends and borrows CPU memory through DLPack. The structs are those of `dlpack.h`, version 1.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tegula::{DType, Result, Tensor, ops};
use tegula_core::{Layout, MAX_RANK, Sizes};
use tegula_device::{Array, SharedBytes};

use crate::call::{Call, compute, exception};
use crate::tensor::{TensorBase, wrap};

pub const CPU: i32 = 1;
const PINNED_CPU: i32 = 3;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// A producer with nothing to free may leave it null.
type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

#[repr(C)]
#[derive(Clone, Copy)]
struct Description {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: Deleter,
    flags: u64,
    description: Description,
}

/// What peers from before version 1 exchange.
#[repr(C)]
struct Legacy {
    description: Description,
    context: *mut c_void,
    deleter: Deleter,
}

trait Header {
    /// The name of a capsule that holds one.
    const NAME: &CStr;
    /// The name that a consumer gives the capsule as it takes over the deleting.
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

fn type_code(dtype: DType) -> u8 {
    match dtype {
        DType::Bool => 6,
        DType::BF16 => 4,
        _ if dtype.is_float() => 2,
        _ => u8::from(!dtype.is_signed()),
    }
}

/// A header, first so that its address is ours, and all that it points to.
#[repr(C)]
struct Loan<H> {
    header: H,
    shape_and_strides: Vec<i64>,
    array: Array,
}

unsafe extern "C" fn end_loan<H>(header: *mut c_void) {
    // SAFETY: `lend` leaked this box, and the protocol calls a deleter once.
    drop(unsafe { Box::from_raw(header.cast::<Loan<H>>()) });
}

/// The destructor of a capsule, which owns its header unless a consumer has renamed it.
unsafe extern "C" fn delete<H: Header>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes a capsule of `lend` or `consume`, once, and the name promises the header.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, H::NAME.as_ptr()) != 0 {
            let header = ffi::PyCapsule_GetPointer(capsule, H::NAME.as_ptr());
            if let (_, Some(deleter)) = (*header.cast::<H>()).parts() {
                // A deleter may run Python code, which must not meet an exception that is on its way.
                let [mut kind, mut value, mut traceback] = [ptr::null_mut(); 3];
                ffi::PyErr_Fetch(&mut kind, &mut value, &mut traceback);
                deleter(header);
                ffi::PyErr_Restore(kind, value, traceback);
            }
        }
    }
}

fn lend<H: Header>(
    py: Python<'_>,
    array: Array,
    header: impl FnOnce(Description) -> H,
) -> PyResult<Bound<'_, PyCapsule>> {
    let (layout, dtype) = (array.layout(), array.dtype());
    let shape_and_strides: Vec<i64> = layout.sizes.iter().chain(&layout.strides).map(|&count| count as i64).collect();
    let data = if array.numel() == 0 { ptr::null() } else { array.bytes()[layout.offset * dtype.size()..].as_ptr() };
    let header = header(Description {
        data: data.cast_mut().cast(),
        device_type: CPU,
        device_id: 0,
        rank: layout.rank() as i32,
        type_code: type_code(dtype),
        bits: 8 * dtype.size() as u8,
        lanes: 1,
        shape: shape_and_strides.as_ptr(),
        strides: shape_and_strides[layout.rank()..].as_ptr(),
        byte_offset: 0,
    });
    let loan = NonNull::from(Box::leak(Box::new(Loan { header, shape_and_strides, array }))).cast();
    // SAFETY: the loan lives until the destructor or the consumer ends it, which any thread may do.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, loan, H::NAME, Some(delete::<H>)) }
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
    if !copy && !versioned {
        return refuse("before version 1, DLPack cannot mark memory as read-only: pass max_version, or take a copy");
    }
    let tensor = tensor.tensor(py);
    let array = compute(py, || if copy { exclusive(tensor) } else { tensor.into_array() })?;
    match versioned {
        true => lend_versioned(py, array, if copy { IS_COPIED } else { READ_ONLY }),
        false => lend(py, array, |description| Legacy {
            description,
            context: ptr::null_mut(),
            deleter: Some(end_loan::<Legacy>),
        }),
    }
}

/// Hands over an array that is [`exclusive`].
pub fn give(py: Python<'_>, array: Array) -> PyResult<Bound<'_, PyCapsule>> {
    lend_versioned(py, array, 0)
}

fn lend_versioned(py: Python<'_>, array: Array, flags: u64) -> PyResult<Bound<'_, PyCapsule>> {
    let (context, deleter): (_, Deleter) = (ptr::null_mut(), Some(end_loan::<Versioned>));
    lend(py, array, |description| Versioned { major: 1, minor: 0, context, deleter, flags, description })
}

/// The tensor's values on the CPU, in memory that nothing else holds. They are copied only if need be.
pub fn exclusive(tensor: Tensor) -> Result<Array> {
    let mut array = tensor.into_array()?;
    if array.writable().is_some() { Ok(array) } else { duplicate(array)?.into_array() }
}

/// The same values, in a tensor that no write reaches. Only another library's memory must be copied for that.
#[pyfunction]
pub fn detached<'py>(py: Python<'py>, tensor: &TensorBase) -> PyResult<Bound<'py, PyAny>> {
    let mut tensor = tensor.tensor(py);
    match tensor.array_mut().filter(|array| array.is_borrowed()).cloned() {
        Some(array) => wrap(py, compute(py, || duplicate(array))?),
        None => wrap(py, tensor),
    }
}

/// The same values, row-major in new memory.
fn duplicate(array: Array) -> Result<Tensor> {
    if !array.layout().is_contiguous() {
        return ops::contiguous(&array.into());
    }
    let width = array.dtype().size();
    let start = if array.numel() == 0 { 0 } else { array.layout().offset * width };
    Tensor::from_bytes(&array.bytes()[start..][..array.numel() * width], array.sizes(), array.dtype())
}

/// Another library's memory. A capsule of our own calls its deleter, so that Python does when we drop it: a thread of
/// the runtime must never wait for the GIL, as a deleter may.
struct Borrowed {
    bytes: NonNull<[u8]>,
    _owner: Py<PyCapsule>,
}

// SAFETY: the bytes are only read, and the capsule keeps them alive wherever it is.
unsafe impl Send for Borrowed {}
// SAFETY: as for `Send`.
unsafe impl Sync for Borrowed {}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the producer vouches for the span. Whoever shares an array must not write to it while an op reads
        // it; no program can ensure that, and the manual states the rule.
        unsafe { self.bytes.as_ref() }
    }
}

fn refuse<T>(reason: &'static str) -> PyResult<T> {
    Err(PyBufferError::new_err(reason))
}

/// Takes over the deleting of a capsule's header, which then lives as long as the capsule that is returned.
fn consume<H: Header>(capsule: &Bound<'_, PyCapsule>) -> PyResult<(Description, Py<PyCapsule>)> {
    let header = capsule.pointer_checked(Some(H::NAME))?;
    // SAFETY: the name promises this struct, and the new name is static. Renamed, the capsule no longer deletes the
    // header, which leaves that to the new one alone.
    unsafe {
        if ffi::PyCapsule_SetName(capsule.as_ptr(), H::USED_NAME.as_ptr()) != 0 {
            return Err(PyErr::fetch(capsule.py()));
        }
        let owner = PyCapsule::new_with_pointer_and_destructor(capsule.py(), header, H::NAME, Some(delete::<H>))?;
        Ok((header.cast::<H>().as_ref().parts().0, owner.unbind()))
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

/// A view of the memory in a capsule, and the axes that it has in reverse, since no layout has a negative stride.
fn borrow(capsule: &Bound<'_, PyCapsule>) -> PyResult<(Array, Vec<i64>)> {
    let (description, owner) = if capsule.is_valid_checked(Some(Versioned::NAME)) {
        // SAFETY: the name promises a header, of which every version begins with its number.
        if unsafe { capsule.pointer_checked(Some(Versioned::NAME))?.cast::<u32>().read() } != 1 {
            return refuse("only version 1 of DLPack is supported");
        }
        consume::<Versioned>(capsule)?
    } else if capsule.is_valid_checked(Some(Legacy::NAME)) {
        consume::<Legacy>(capsule)?
    } else {
        return refuse("this is not a DLPack capsule, or it has been used already");
    };
    let Description { data, device_type, bits, lanes, byte_offset, .. } = description;
    if ![CPU, PINNED_CPU].contains(&device_type) {
        return refuse("only arrays on the CPU can be exchanged: move this one there first");
    }
    let fits =
        |dtype: &&DType| (type_code(**dtype), 8 * dtype.size(), 1) == (description.type_code, bits.into(), lanes);
    let Some(&dtype) = DType::ALL.iter().find(fits) else { return refuse("Tegula has no such element type") };
    let (layout, reversed) = read_layout(&description)?;
    if layout.sizes.contains(&0) {
        return Ok((Array::empty(dtype, &layout.sizes).map_err(exception)?, vec![]));
    }
    let reach = |axis: usize| (layout.sizes[axis] - 1).checked_mul(layout.strides[axis]);
    let span = (0..layout.rank()).try_fold(1_usize, |span, axis| span.checked_add(reach(axis)?));
    let Some(span) = span.filter(|&span| is_addressable(span)) else { return refuse("the array's strides overflow") };
    let below: usize = reversed.iter().filter_map(|&axis| reach(axis as usize)).sum();
    let start = data.cast::<u8>().wrapping_add(byte_offset as usize).wrapping_sub(below * dtype.size());
    let bytes = NonNull::new(ptr::slice_from_raw_parts_mut(start, span * dtype.size())).filter(|_| !data.is_null());
    let Some(bytes) = bytes else { return refuse("the array has no memory") };
    let shared = SharedBytes::owned_by(Borrowed { bytes, _owner: owner });
    Ok((Array::borrowed(&shared, 0..bytes.len(), dtype, &[span]).map_err(exception)?.view(layout), reversed))
}

/// Whether a slice can hold this many elements of the widest type.
fn is_addressable(count: usize) -> bool {
    count <= isize::MAX as usize / size_of::<u64>()
}

/// The layout with its strides made positive, and the axes where they were not.
fn read_layout(&Description { rank, shape, strides, .. }: &Description) -> PyResult<(Layout, Vec<i64>)> {
    let Some(rank) = usize::try_from(rank).ok().filter(|&rank| rank <= MAX_RANK) else {
        return refuse("the array has too many axes, or a negative number of them");
    };
    if rank > 0 && shape.is_null() {
        return refuse("the array has no shape");
    }
    // SAFETY: the producer vouches for one value for each axis, behind a pointer that is not null.
    let per_axis = |values: *const i64| (0..rank).map(move |axis| unsafe { values.add(axis).read_unaligned() });
    let Some(sizes) = per_axis(shape).map(|size| usize::try_from(size).ok()).collect::<Option<Sizes>>() else {
        return refuse("the array has a negative extent");
    };
    if !sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.max(1))).is_some_and(is_addressable) {
        return refuse("the array's extents overflow");
    }
    let (mut layout, mut reversed) = (Layout::contiguous(&sizes), vec![]);
    if !strides.is_null() {
        // The stride of an axis with one position means nothing, and producers leave anything there.
        for (axis, stride) in per_axis(strides).enumerate().filter(|&(axis, _)| sizes[axis] > 1) {
            layout.strides[axis] = stride.unsigned_abs() as usize;
            reversed.extend((stride < 0).then_some(axis as i64));
        }
    }
    Ok((layout, reversed))
}

/// A tensor over the very memory in a capsule. Fails with `BufferError` for what we cannot view.
pub fn share(capsule: &Bound<'_, PyCapsule>) -> PyResult<Tensor> {
    let (array, reversed) = borrow(capsule)?;
    if reversed.is_empty() { Ok(array.into()) } else { refuse("an array with a negative stride must be copied") }
}

/// A tensor with the contents of a capsule, or with its very memory.
#[pyfunction]
pub fn from_capsule(capsule: Bound<'_, PyCapsule>, copy: bool) -> PyResult<Bound<'_, PyAny>> {
    let (py, _call) = (capsule.py(), Call::begin()?);
    if !copy {
        return wrap(py, share(&capsule)?);
    }
    let (array, reversed) = borrow(&capsule)?;
    let copied = || if reversed.is_empty() { duplicate(array) } else { ops::flip(&duplicate(array)?, reversed) };
    wrap(py, compute(py, copied)?)
}
