//! Exports and imports CPU tensors through DLPack. The structs are those of `dlpack.h`, version 1, and *header* means
//! either kind of managed tensor.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use tegula_core::{Layout, MAX_RANK, Sizes, bail, ensure};
use tegula_device::{Array, SharedBytes};

use crate::{DType, Result, Tensor, ops};

/// The device type `kDLCPU`.
pub const CPU: i32 = 1;
const PINNED_CPU: i32 = 3;
/// The flag of memory that a consumer must not write to.
pub const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// Frees a header, and the memory that it describes. A producer with nothing to free may leave it null.
pub type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Description {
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

/// `DLManagedTensorVersioned`.
#[repr(C)]
#[allow(missing_docs)]
pub struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    pub deleter: Deleter,
    pub flags: u64,
    pub description: Description,
}

/// `DLManagedTensor`, for libraries that predate DLPack 1.
#[repr(C)]
#[allow(missing_docs)]
pub struct Legacy {
    pub description: Description,
    context: *mut c_void,
    pub deleter: Deleter,
}

fn type_code(dtype: DType) -> u8 {
    match dtype {
        DType::Bool => 6,
        DType::BF16 => 4,
        _ if dtype.is_float() => 2,
        _ => u8::from(!dtype.is_signed()),
    }
}

/// A tensor's values on the CPU, ready for another library. The headers that it makes are freed by their deleters.
pub struct Export {
    array: Array,
    flags: u64,
}

/// An exported header and everything that it points to. The header comes first, so the deleter can cast its pointer.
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

impl Export {
    /// Exports memory that no other tensor shares, copying the values only if necessary.
    pub fn exclusive(tensor: Tensor) -> Result<Self> {
        let mut array = tensor.into_array()?;
        let array = if array.writable().is_some() { array } else { duplicate(array)?.into_array()? };
        Ok(Self { array, flags: IS_COPIED })
    }

    /// The tensor's own memory, marked as read-only.
    pub fn shared(tensor: Tensor) -> Result<Self> {
        Ok(Self { array: tensor.into_array()?, flags: READ_ONLY })
    }

    /// A header of version 1.
    pub fn into_versioned(self) -> NonNull<Versioned> {
        let (context, deleter, flags): (_, Deleter, _) = (ptr::null_mut(), Some(end_loan::<Versioned>), self.flags);
        self.lend(|description| Versioned { major: 1, minor: 0, context, deleter, flags, description })
    }

    /// A header from before version 1, or `None` for shared memory, since it could not be marked as read-only.
    pub fn into_legacy(self) -> Option<NonNull<Legacy>> {
        let (context, deleter): (_, Deleter) = (ptr::null_mut(), Some(end_loan::<Legacy>));
        (self.flags != READ_ONLY).then(|| self.lend(|description| Legacy { description, context, deleter }))
    }

    fn lend<H>(self, header: impl FnOnce(Description) -> H) -> NonNull<H> {
        let array = self.array;
        let (layout, dtype) = (array.layout(), array.dtype());
        let shape_and_strides = Vec::from_iter(layout.sizes.iter().chain(&layout.strides).map(|&count| count as i64));
        let start = layout.offset * dtype.size();
        let data = if array.numel() == 0 { ptr::null() } else { array.bytes()[start..].as_ptr() };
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
        NonNull::from(Box::leak(Box::new(Loan { header, shape_and_strides, array }))).cast()
    }
}

/// The other library's memory behind a tensor, if it was imported without a copy. Only such a tensor can be changed
/// from outside.
pub fn borrowed(tensor: &mut Tensor) -> Option<Import> {
    let array = tensor.array_mut().filter(|array| array.is_borrowed())?;
    Some(Import { array: array.clone(), reversed: vec![] })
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

/// Another library's memory, and what keeps it alive.
struct Borrowed<Owner> {
    bytes: NonNull<[u8]>,
    _owner: Owner,
}

// SAFETY: the bytes are only read, and the owner keeps them alive wherever it is.
unsafe impl<Owner: Send> Send for Borrowed<Owner> {}
// SAFETY: as for `Send`.
unsafe impl<Owner: Sync> Sync for Borrowed<Owner> {}

impl<Owner> AsRef<[u8]> for Borrowed<Owner> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the producer guarantees that the range is valid. It must also not write to it while an op reads it.
        // We cannot enforce that, so the manual states the rule.
        unsafe { self.bytes.as_ref() }
    }
}

/// A view of another library's array.
pub struct Import {
    array: Array,
    /// The axes that had negative strides. A `Layout` cannot have those, so the view has these axes flipped.
    reversed: Vec<i64>,
}

impl Import {
    /// Fails for an array that Tegula cannot view. Any thread may drop `owner`, with the last tensor over the memory.
    ///
    /// # Safety
    ///
    /// The description's pointers must be null or valid as DLPack defines, for as long as `owner` lives.
    pub unsafe fn new(description: Description, owner: impl Send + Sync + 'static) -> Result<Self> {
        let Description { data, device_type, bits, lanes, byte_offset, .. } = description;
        let is_on_cpu = [CPU, PINNED_CPU].contains(&device_type);
        ensure!(is_on_cpu, Unsupported, "only arrays on the CPU can be exchanged: move this one there first");
        let fits =
            |dtype: &&DType| (type_code(**dtype), 8 * dtype.size(), 1) == (description.type_code, bits.into(), lanes);
        let Some(&dtype) = DType::ALL.iter().find(fits) else { bail!(Unsupported, "Tegula has no such element type") };
        // SAFETY: as the caller promises.
        let (layout, reversed) = unsafe { read_layout(&description) }?;
        if layout.sizes.contains(&0) {
            return Ok(Self { array: Array::empty(dtype, &layout.sizes)?, reversed: vec![] });
        }
        let reach = |axis: usize| (layout.sizes[axis] - 1).checked_mul(layout.strides[axis]);
        let span = (0..layout.rank()).try_fold(1_usize, |span, axis| span.checked_add(reach(axis)?));
        let span = span.filter(|&span| is_addressable(span));
        let Some(span) = span else { bail!(InvalidArgument, "the array's strides overflow") };
        let below: usize = reversed.iter().filter_map(|&axis| reach(axis as usize)).sum();
        let start = data.cast::<u8>().wrapping_add(byte_offset as usize).wrapping_sub(below * dtype.size());
        let bytes = NonNull::new(ptr::slice_from_raw_parts_mut(start, span * dtype.size())).filter(|_| !data.is_null());
        let Some(bytes) = bytes else { bail!(InvalidArgument, "the array has no memory") };
        let shared = SharedBytes::owned_by(Borrowed { bytes, _owner: owner });
        Ok(Self { array: Array::borrowed(&shared, 0..bytes.len(), dtype, &[span])?.view(layout), reversed })
    }

    /// A tensor that shares the memory, with no copy.
    pub fn share(self) -> Result<Tensor> {
        ensure!(self.reversed.is_empty(), Unsupported, "an array with a negative stride must be copied");
        Ok(self.array.into())
    }

    /// A tensor with the same values, in memory of its own.
    pub fn copy(self) -> Result<Tensor> {
        let copy = duplicate(self.array)?;
        if self.reversed.is_empty() { Ok(copy) } else { ops::flip(&copy, self.reversed) }
    }
}

/// Whether a slice can hold this many elements of the widest type.
fn is_addressable(count: usize) -> bool {
    count <= isize::MAX as usize / size_of::<u64>()
}

/// The layout with its strides made positive, and the axes where they were not.
///
/// # Safety
///
/// `shape` and `strides` must each be null, or point to one value for each axis.
unsafe fn read_layout(&Description { rank, shape, strides, .. }: &Description) -> Result<(Layout, Vec<i64>)> {
    let Some(rank) = usize::try_from(rank).ok().filter(|&rank| rank <= MAX_RANK) else {
        bail!(InvalidArgument, "the array has too many axes, or a negative number of them");
    };
    ensure!(rank == 0 || !shape.is_null(), InvalidArgument, "the array has no shape");
    // SAFETY: the caller vouches for one value for each axis, behind a pointer that is not null.
    let per_axis = |values: *const i64| (0..rank).map(move |axis| unsafe { values.add(axis).read_unaligned() });
    let Some(sizes) = per_axis(shape).map(|size| usize::try_from(size).ok()).collect::<Option<Sizes>>() else {
        bail!(NegativeExtent, "the array has a negative extent");
    };
    let count = sizes.iter().try_fold(1_usize, |count, &size| count.checked_mul(size.max(1)));
    ensure!(count.is_some_and(is_addressable), SizeOverflow, "the array's extents overflow");
    let (mut layout, mut reversed) = (Layout::contiguous(&sizes), vec![]);
    if !strides.is_null() {
        // The stride of an axis of size 1 is never used, and producers put anything there.
        for (axis, stride) in per_axis(strides).enumerate().filter(|&(axis, _)| sizes[axis] > 1) {
            layout.strides[axis] = stride.unsigned_abs() as usize;
            reversed.extend((stride < 0).then_some(axis as i64));
        }
    }
    Ok((layout, reversed))
}
