//! Lends and borrows CPU memory through DLPack. The structs are those of `dlpack.h`, version 1.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tegula::{DType, Device, Result, Tensor, ops};
use tegula_core::{Layout, Sizes};
use tegula_device::{Array, SharedBytes};

use crate::call::{Call, compute, exception};
use crate::tensor::{TensorBase, wrap};

pub const CPU: i32 = 1;
const PINNED_CPU: i32 = 3;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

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
    deleter: unsafe extern "C" fn(*mut c_void),
    flags: u64,
    description: Description,
}

/// What peers from before version 1 exchange.
#[repr(C)]
struct Legacy {
    description: Description,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut c_void),
}

trait Header {
    /// The name of a capsule that holds one. A consumer that takes over the deleting changes it.
    const NAME: &CStr;
}

impl Header for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

impl Header for Legacy {
    const NAME: &CStr = c"dltensor";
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

unsafe extern "C" fn end_unclaimed_loan<H: Header>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule that `lend` made, which still owns the loan if it still has its name.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, H::NAME.as_ptr()) != 0 {
            end_loan::<H>(ffi::PyCapsule_GetPointer(capsule, H::NAME.as_ptr()));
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
    let start = if array.numel() == 0 { 0 } else { layout.offset * dtype.size() };
    let header = header(Description {
        data: array.bytes()[start..].as_ptr().cast_mut().cast(),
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
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, loan, H::NAME, Some(end_unclaimed_loan::<H>)) }
}

/// A tensor's memory in a capsule. Unless `copy` says otherwise, it is copied if any other tensor can see it.
#[pyfunction]
pub fn to_capsule<'py>(
    py: Python<'py>,
    tensor: &TensorBase,
    versioned: bool,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let (is_unique, tensor) = {
        let mut tensor = tensor.lock(py);
        let is_on_cpu = tensor.device() == Device::Cpu;
        (is_on_cpu && tensor.array_mut().and_then(Array::writable).is_some(), tensor.clone())
    };
    let must_copy = copy.unwrap_or(!is_unique);
    let array = match is_unique && !must_copy {
        true => tensor.into_array().map_err(exception)?,
        false => compute(py, || {
            let array = tensor.to(Device::Cpu)?.into_array()?;
            if must_copy { duplicate(array)?.into_array() } else { Ok(array) }
        })?,
    };
    let flags = if must_copy { IS_COPIED } else { u64::from(!is_unique) * READ_ONLY };
    let context = ptr::null_mut();
    if versioned {
        let deleter = end_loan::<Versioned>;
        lend(py, array, |description| Versioned { major: 1, minor: 0, context, deleter, flags, description })
    } else {
        lend(py, array, |description| Legacy { description, context, deleter: end_loan::<Legacy> })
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

/// Another library's memory. The capsule keeps its name, so that Python calls the deleter when we drop it: a thread
/// of the runtime must never wait for the GIL, as a deleter may.
struct Borrowed {
    bytes: NonNull<[u8]>,
    _capsule: Py<PyCapsule>,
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

/// A view of the memory in a capsule that nothing else will read. Fails with `BufferError` for what we cannot view.
pub fn borrow(capsule: Bound<'_, PyCapsule>) -> PyResult<Array> {
    let description = if capsule.is_valid_checked(Some(Versioned::NAME)) {
        let header = capsule.pointer_checked(Some(Versioned::NAME))?.cast::<Versioned>().as_ptr();
        // SAFETY: the name promises this struct, of which every version begins with its number.
        if unsafe { (*header).major } != 1 {
            return refuse("only version 1 of DLPack is supported");
        }
        // SAFETY: as above, and the version is the one that we declare.
        unsafe { (*header).description }
    } else {
        // SAFETY: the name promises this struct.
        unsafe { (*capsule.pointer_checked(Some(Legacy::NAME))?.cast::<Legacy>().as_ptr()).description }
    };
    let Description { data, device_type, rank, bits, lanes, shape, strides, byte_offset, .. } = description;
    if ![CPU, PINNED_CPU].contains(&device_type) {
        return refuse("only arrays on the CPU can be exchanged: move this one there first");
    }
    let fits =
        |dtype: &&DType| (type_code(**dtype), 8 * dtype.size(), 1) == (description.type_code, bits.into(), lanes);
    let Some(&dtype) = DType::ALL.iter().find(fits) else { return refuse("Tegula has no such element type") };
    let per_axis = |values: *const i64| -> Option<Sizes> {
        // SAFETY: the producer vouches for one value for each axis.
        (0..rank as usize).map(|axis| usize::try_from(unsafe { *values.add(axis) }).ok()).collect()
    };
    let Some(sizes) = per_axis(shape) else { return refuse("the array has a negative extent") };
    if sizes.len() > tegula_core::MAX_RANK {
        return refuse("the array has too many axes");
    }
    if sizes.contains(&0) {
        return Array::empty(dtype, &sizes).map_err(exception);
    }
    let mut layout = Layout::contiguous(&sizes);
    if !strides.is_null() {
        let Some(strides) = per_axis(strides) else { return refuse("an array with a negative stride must be copied") };
        layout.strides = strides;
    }
    let span = 1 + layout.axes().map(|(size, stride)| (size - 1) * stride).sum::<usize>();
    let bytes =
        ptr::slice_from_raw_parts_mut(data.cast::<u8>().wrapping_add(byte_offset as usize), span * dtype.size());
    let Some(bytes) = NonNull::new(bytes) else { return refuse("the array has no memory") };
    let shared = SharedBytes::owned_by(Borrowed { bytes, _capsule: capsule.unbind() });
    Ok(Array::borrowed(&shared, 0..bytes.len(), dtype, &[span]).map_err(exception)?.view(layout))
}

/// A tensor with the contents of a capsule, or with its very memory.
#[pyfunction]
pub fn from_capsule(capsule: Bound<'_, PyCapsule>, copy: bool) -> PyResult<Bound<'_, PyAny>> {
    let (py, _call) = (capsule.py(), Call::begin()?);
    let array = borrow(capsule)?;
    wrap(py, if copy { compute(py, || duplicate(array))? } else { array.into() })
}
