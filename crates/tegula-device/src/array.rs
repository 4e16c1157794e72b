//! `Array`: a dtype and a strided layout over shared storage.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytemuck::Pod;
use tegula_core::{DType, Element, Layout, Result, Scalar, TensorType, ensure, error, with_element};

use crate::pool::Block;
use crate::storage::{PinnedBytes, Storage};
use crate::{FilePart, SharedBytes, WatchedFile};

/// Smaller arrays are read at once, since leaving them in the file would save little.
const MIN_BYTES_IN_FILE: usize = 64 << 10;

/// A strided view of elements in memory: what a tensor holds once it has been computed.
#[derive(Clone)]
pub struct Array {
    storage: Arc<Storage>,
    dtype: DType,
    layout: Layout,
}

/// An [`Array`] that does not keep its elements alive.
pub struct WeakArray {
    storage: Weak<Storage>,
    dtype: DType,
    layout: Layout,
}

impl WeakArray {
    pub fn upgrade(&self) -> Option<Array> {
        Some(Array { storage: self.storage.upgrade()?, dtype: self.dtype, layout: self.layout.clone() })
    }
}

/// The bytes that a dense array takes, if they can be addressed.
#[inline]
fn byte_count(dtype: DType, sizes: &[usize]) -> Result<usize> {
    // Sizes of 0 count as 1 here, so that no stride or partial product of an empty array overflows either.
    let span = sizes.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
    match span.filter(|&bytes| isize::try_from(bytes).is_ok()) {
        Some(bytes) => Ok(if sizes.contains(&0) { 0 } else { bytes }),
        None => Err(error!(SizeOverflow, "the size of {dtype}{sizes:?} in bytes overflows")),
    }
}

/// Fails unless `range` lies within `available` bytes, and is exactly as long as such an array.
fn check_range(range: &Range<usize>, available: usize, dtype: DType, sizes: &[usize]) -> Result<()> {
    let (wanted, inside) = (byte_count(dtype, sizes)?, range.start <= range.end && range.end <= available);
    ensure!(inside, InvalidData, "bytes {range:?} lie outside the {available} that there are");
    ensure!(range.len() == wanted, InvalidData, "{dtype}{sizes:?} takes {wanted} bytes, not {}", range.len());
    Ok(())
}

impl Array {
    /// A contiguous array with arbitrary contents.
    #[inline]
    pub fn empty(dtype: DType, sizes: &[usize]) -> Result<Array> {
        Array::dense(dtype, Layout::contiguous(sizes))
    }

    /// An array with arbitrary contents, in a layout that has no gaps and no offset.
    #[inline]
    pub fn dense(dtype: DType, layout: Layout) -> Result<Array> {
        Array::written(dtype, layout, |_| Ok(()))
    }

    /// As [`Array::dense`], with the bytes written before they are shared, which saves an atomic operation.
    #[inline]
    pub fn written(dtype: DType, layout: Layout, write: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Array> {
        let mut storage = Storage::new(byte_count(dtype, &layout.sizes)?)?;
        write(storage.bytes_mut().unwrap_or_default())?;
        Ok(Array { storage: Arc::new(storage), dtype, layout })
    }

    /// Weights prepacked in a back end's own layout. They keep their dtype and shape, but only the op that they were
    /// packed for can read them.
    pub fn packed(
        dtype: DType,
        sizes: &[usize],
        label: impl Any + Send + Sync,
        bytes: usize,
        write: impl FnOnce(&mut [u8]),
    ) -> Result<Array> {
        let mut block = Block::new(bytes)?;
        write(block.bytes_mut());
        let storage = Arc::new(Storage::Packed(block, Box::new(label)));
        Ok(Array { storage, dtype, layout: Layout::contiguous(&[]).broadcast(sizes) })
    }

    /// A contiguous array in the GPU memory that `allocate` gives for a number of bytes.
    pub fn resident<M: Any + Send + Sync>(
        dtype: DType,
        sizes: &[usize],
        allocate: impl FnOnce(usize) -> Result<M>,
    ) -> Result<Array> {
        let storage = Arc::new(Storage::Resident(Box::new(allocate(byte_count(dtype, sizes)?)?)));
        Ok(Array { storage, dtype, layout: Layout::contiguous(sizes) })
    }

    /// A contiguous array in the pinned memory that `allocate` gives for a number of bytes.
    pub fn pinned(
        dtype: DType,
        sizes: &[usize],
        allocate: impl FnOnce(usize) -> Result<Box<dyn PinnedBytes>>,
    ) -> Result<Array> {
        let storage = Arc::new(Storage::Pinned(allocate(byte_count(dtype, sizes)?)?));
        Ok(Array { storage, dtype, layout: Layout::contiguous(sizes) })
    }

    /// A contiguous host array of the same type, which is pinned if this one is.
    pub fn empty_like(&self) -> Result<Array> {
        match self.pinning() {
            Some(pinned) => Array::pinned(self.dtype, self.sizes(), |bytes| pinned.another(bytes)),
            None => Array::empty(self.dtype, self.sizes()),
        }
    }

    pub fn from_slice<T: Element>(values: &[T], sizes: &[usize]) -> Result<Array> {
        let wanted = byte_count(T::DTYPE, sizes)? / T::DTYPE.size();
        ensure!(values.len() == wanted, ShapeMismatch, "{} values do not fill the shape {sizes:?}", values.len());
        Array::written(T::DTYPE, Layout::contiguous(sizes), |bytes| {
            let stored = bytemuck::cast_slice_mut::<u8, T::Stored>(bytes);
            stored.iter_mut().zip(values).for_each(|(stored, value)| *stored = value.store());
            Ok(())
        })
    }

    /// A 0-D array of `value`, cast to `dtype`.
    #[inline]
    pub fn scalar(value: Scalar, dtype: DType) -> Array {
        let mut storage = Storage::Inline([0; _], dtype.size());
        let bytes = storage.bytes_mut().unwrap_or_default();
        with_element!(dtype, T => bytes.copy_from_slice(bytemuck::bytes_of(&value.to::<T>().store())));
        Array { storage: Arc::new(storage), dtype, layout: Layout::contiguous(&[]) }
    }

    /// Borrows contiguous elements, which need not be aligned.
    pub fn borrowed(bytes: &SharedBytes, range: Range<usize>, dtype: DType, sizes: &[usize]) -> Result<Array> {
        check_range(&range, bytes.as_ref().len(), dtype, sizes)?;
        if range.is_empty() {
            return Array::empty(dtype, sizes);
        }
        let storage = Arc::new(Storage::Borrowed(bytes.clone(), range));
        Ok(Array { storage, dtype, layout: Layout::contiguous(sizes) })
    }

    /// Contiguous elements of a file. A large array is not read until it is needed.
    pub fn in_file(file: &WatchedFile, range: Range<usize>, dtype: DType, sizes: &[usize]) -> Result<Array> {
        check_range(&range, file.size(), dtype, sizes)?;
        let layout = Layout::contiguous(sizes);
        if range.len() < MIN_BYTES_IN_FILE || !file.is_large() {
            return Array::written(dtype, layout, |out| file.read_with(|reader| reader.fill(range.start, out)));
        }
        let part = Box::new(FilePart::new(file.clone(), range));
        Ok(Array { storage: Arc::new(Storage::InFile(part)), dtype, layout })
    }

    pub fn downgrade(&self) -> WeakArray {
        WeakArray { storage: Arc::downgrade(&self.storage), dtype: self.dtype, layout: self.layout.clone() }
    }

    /// Another view of the same storage.
    #[inline]
    #[must_use]
    pub fn view(&self, layout: Layout) -> Array {
        Array { storage: Arc::clone(&self.storage), layout, ..*self }
    }

    /// As [`Array::view`], with each element repeated as broadcasting to `sizes` asks.
    pub fn broadcast(&self, sizes: &[usize]) -> Result<Array> {
        byte_count(self.dtype, sizes)?;
        Ok(self.view(self.layout.broadcast(sizes)))
    }

    /// A view of the same storage as elements of another type.
    #[must_use]
    pub fn reinterpret(&self, dtype: DType, layout: Layout) -> Array {
        Array { dtype, ..self.view(layout) }
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    #[inline]
    pub fn sizes(&self) -> &[usize] {
        &self.layout.sizes
    }

    #[inline]
    pub fn numel(&self) -> usize {
        self.layout.numel()
    }

    #[inline]
    pub fn tensor_type(&self) -> TensorType {
        TensorType::new(self.dtype, self.sizes())
    }

    #[inline]
    pub fn is_packed(&self) -> bool {
        matches!(*self.storage, Storage::Packed(..))
    }

    /// The label that a packed array was given, if it is a `T`.
    pub fn packing<T: Any>(&self) -> Option<&T> {
        if let Storage::Packed(_, label) = &*self.storage { label.downcast_ref() } else { None }
    }

    /// The array's place in its file, if it is file-backed. It must then be fetched before its elements are read.
    #[inline]
    pub fn file_part(&self) -> Option<&FilePart> {
        if let Storage::InFile(part) = &*self.storage { Some(part) } else { None }
    }

    /// Whether the host can read the elements.
    #[inline]
    pub fn is_on_host(&self) -> bool {
        !matches!(*self.storage, Storage::Resident(_))
    }

    /// The GPU memory behind the array, if it is an `M`.
    pub fn memory<M: Any>(&self) -> Option<&M> {
        if let Storage::Resident(memory) = &*self.storage { memory.downcast_ref() } else { None }
    }

    pub fn pinning(&self) -> Option<&dyn PinnedBytes> {
        if let Storage::Pinned(pinned) = &*self.storage { Some(&**pinned) } else { None }
    }

    /// Whether a write is safe: no other array shares the storage, and no axis is broadcast.
    pub fn is_exclusive(&mut self) -> bool {
        Arc::get_mut(&mut self.storage).is_some() && (!self.layout.repeats() || self.numel() == 0)
    }

    /// The offsets from the first element to just past the last.
    pub fn span(&self) -> Range<usize> {
        if self.numel() == 0 {
            return 0..0;
        }
        let Layout { offset, .. } = self.layout;
        offset..offset + 1 + self.layout.axes().map(|(size, stride)| (size - 1) * stride).sum::<usize>()
    }

    /// Whether the elements are aligned, so that kernels can read them in place. Borrowed bytes may need a copy first.
    #[inline]
    pub fn is_aligned(&self) -> bool {
        match *self.storage {
            Storage::Borrowed(..) => self.bytes().as_ptr().addr().is_multiple_of(self.dtype.size()),
            Storage::InFile(_) => false,
            _ => true,
        }
    }

    /// The whole storage, which the layout indexes.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// The whole storage as elements.
    ///
    /// # Panics
    /// Unless the array [is aligned](Array::is_aligned) for `T`.
    #[inline]
    pub fn elements<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self.bytes())
    }

    /// The layout and the whole storage, unless that is shared, read-only or broadcast.
    #[inline]
    pub fn writable(&mut self) -> Option<(&Layout, &mut [u8])> {
        let bytes = Arc::get_mut(&mut self.storage)?.bytes_mut()?;
        (!self.layout.repeats() || self.layout.numel() == 0).then_some((&self.layout, bytes))
    }

    /// Whether its memory belongs to someone else.
    pub fn is_borrowed(&self) -> bool {
        matches!(*self.storage, Storage::Borrowed(..))
    }

    /// Each element in row-major order: plain and slow, for small arrays.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        self.layout.offsets().map(|offset| self.scalar_at(offset))
    }

    /// The element at an offset into the storage.
    pub fn scalar_at(&self, offset: usize) -> Scalar {
        let bytes = &self.bytes()[offset * self.dtype.size()..][..self.dtype.size()];
        with_element!(self.dtype, T => T::load(bytemuck::pod_read_unaligned(bytes)).to_scalar())
    }

    /// Equal for two arrays exactly when they are the same view of the same storage.
    pub fn identity(&self) -> (usize, DType, &Layout) {
        (Arc::as_ptr(&self.storage).addr(), self.dtype, &self.layout)
    }

    /// Frees the in-memory copy of a file-backed array, if it was kept [until it was
    /// replaced](crate::Keep::UntilReplaced).
    pub fn evict(&self) {
        self.file_part().inspect(|part| part.evict());
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.tensor_type())
    }
}
