//! A tensor as a kernel on the CPU sees it. Every address is formed here, from coordinates that were checked here.
#![allow(unsafe_code)]

mod field;

use std::any::TypeId;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use tegula_core::{DType, Layout, Result, Scalar, Sizes, TensorType, ensure};

pub use self::field::{FieldArray, Line};
use super::racy;
use crate::ir::{Atomic, Binary, Parameter};
use crate::kernel::View;
use crate::types::number::Primitive;
use crate::types::shape::TileShape;
use crate::types::tile::Tile;
use crate::types::value::{FieldVisitor, Value};

/// A tensor that was passed to a kernel: `RANK` axes of elements of type `T`, with any strides.
///
/// All blocks share it. `a[[i, j]]` reads or writes one element, and fails the launch if there is none such. Tiles
/// are loaded and stored at any offset, and may hang over the edges. Blocks run in no promised order, so where two
/// write the same place, each scalar there gets the value of one of them. `a[i] += x` and the like lose no update.
pub struct Array<'a, T, const RANK: usize> {
    first: *mut u8,
    pub(crate) extents: [i32; RANK],
    /// In bytes.
    strides: [usize; RANK],
    /// A writable array is racy, and is touched only through that module. Nothing writes to any other.
    writable: bool,
    is_contended: bool,
    storage: PhantomData<&'a [T]>,
}

/// An array whose every element is aligned and lies within its storage.
pub struct RawArray<'a> {
    first: *mut u8,
    element: TypeId,
    /// The size and the alignment of an element, in bytes.
    element_bytes: [usize; 2],
    extents: Sizes,
    strides: Sizes,
    writable: bool,
    /// Whether two threads may write to one element. If not, an update is a read and then a write, which is quicker.
    pub is_contended: bool,
    /// The whole storage if it is read-only, and otherwise nothing.
    constant: &'a [u8],
}

// SAFETY: the storage is either not written, or borrowed exclusively and accessed atomically.
unsafe impl Sync for RawArray<'_> {}

impl<'a> RawArray<'a> {
    pub fn read_only(parameter: &Parameter, view: &'a View<'_, &[u8]>) -> Result<Self> {
        check(parameter, view.dtype, view.layout, view.storage)?;
        Ok(Self {
            constant: view.storage,
            ..Self::new(parameter, view.layout, view.storage.as_ptr().cast_mut(), false)
        })
    }

    pub fn writable(parameter: &Parameter, view: &'a mut View<'_, &mut [u8]>) -> Result<Self> {
        check(parameter, view.dtype, view.layout, view.storage)?;
        Ok(Self::new(parameter, view.layout, view.storage.as_mut_ptr(), true))
    }

    fn new(parameter: &Parameter, layout: &Layout, storage: *mut u8, writable: bool) -> Self {
        // Only a stride that is never followed can wrap.
        let bytes = |scalars: &usize| scalars.wrapping_mul(parameter.element.dtype.size());
        Self {
            first: storage.wrapping_add(bytes(&layout.offset)),
            element: parameter.element.id,
            element_bytes: [bytes(&parameter.element.axes.iter().product()), parameter.element.align],
            extents: layout.sizes[..parameter.rank].into(),
            strides: layout.strides[..parameter.rank].iter().map(bytes).collect(),
            writable,
            is_contended: true,
            constant: &[],
        }
    }

    pub fn extents(&self) -> &[usize] {
        &self.extents
    }

    /// In bytes.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// That of the first element.
    pub fn address(&self) -> *mut u8 {
        self.first
    }

    /// `writable` is repeated so that it is a constant in the kernel.
    #[inline(always)]
    pub fn typed<T: Value, const RANK: usize>(&self, writable: bool) -> Array<'a, T, RANK> {
        assert!(self.element == TypeId::of::<T>() && self.extents.len() == RANK && self.writable == writable);
        let extents = std::array::from_fn(|axis| self.extents[axis] as i32);
        let strides = std::array::from_fn(|axis| self.strides[axis]);
        Array { first: self.first, extents, strides, writable, is_contended: self.is_contended, storage: PhantomData }
    }
}

fn check(parameter: &Parameter, dtype: DType, layout: &Layout, storage: &[u8]) -> Result<()> {
    let name = &parameter.name;
    let countable = layout.sizes.iter().all(|&size| i32::try_from(size).is_ok());
    ensure!(countable, SizeOverflow, "`{name}` has sizes {:?}, and kernels count with `i32`", layout.sizes);
    parameter.check(&TensorType::new(dtype, &layout.sizes[..]))?;
    if layout.sizes.contains(&0) {
        return Ok(());
    }
    let last =
        layout.axes().try_fold(layout.offset, |sum, (size, stride)| stride.checked_mul(size - 1)?.checked_add(sum));
    let inside = layout.strides.len() == layout.rank() && last.is_some_and(|last| last < storage.len() / dtype.size());
    ensure!(inside, Internal, "`{name}` reaches beyond its storage");
    ensure!(parameter.can_address(storage, layout), Internal, "the elements of `{name}` are scattered or misaligned");
    Ok(())
}

/// Reads, writes or updates each scalar of the element at `address`.
struct Visit {
    address: *mut u8,
    action: Action,
    is_contended: bool,
}

#[derive(Clone, Copy)]
pub enum Action {
    Read,
    RacyRead,
    Write,
    Update(Atomic),
    Combine(Binary),
    /// `=` or a compound assignment. It skips a scalar whose value is 0 and whose `expected` is 1.
    Assign(Option<Binary>),
}

impl Visit {
    #[inline(always)]
    fn new(address: *mut u8, action: Action, writable: bool, is_contended: bool) -> Visit {
        assert!(writable || matches!(action, Action::Read));
        Visit {
            address,
            action: if writable && matches!(action, Action::Read) { Action::RacyRead } else { action },
            is_contended,
        }
    }
}

impl FieldVisitor for Visit {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn visit<P: Primitive>(&mut self, offset: usize, value: P, expected: P) -> P {
        let address = self.address.wrapping_add(offset);
        // SAFETY: whoever made this vouches for the element, `Visit::new` for the action, and `Value` for the field.
        unsafe {
            match self.action {
                Action::Read => P::load(address.cast::<P::Stored>().read()),
                Action::RacyRead => racy::read(address),
                Action::Assign(_) if value == P::ZERO && expected == Scalar::Int(1).to() => value,
                Action::Write | Action::Assign(None) => {
                    racy::write(address, value);
                    value
                }
                Action::Assign(Some(op)) | Action::Combine(op) => racy::combine(address, op, value, self.is_contended),
                Action::Update(Atomic::CompareExchange) => racy::compare_exchange(address, expected, value),
                Action::Update(atomic) => match atomic.function() {
                    Some(op) => racy::combine(address, op, value, self.is_contended),
                    None => racy::exchange(address, value),
                },
            }
        }
    }
}

/// The part of a tile that lies within an array, as rows along the last axis.
struct Window {
    /// The positions in the tile that exist in the array, on four axes.
    inside: [Range<usize>; 4],
    extents: [usize; 4],
    strides: [usize; 4],
    /// The address of the tile's first element, which need not exist.
    origin: *mut u8,
}

impl Window {
    #[inline(always)]
    fn is_whole(&self) -> bool {
        let whole = |axis: usize| self.inside[axis].len() == self.extents[axis];
        whole(0) & whole(1) & whole(2) & whole(3)
    }

    /// Calls `f` with each row's positions in the tile, and the address of the first.
    #[inline(always)]
    fn for_each_row(&self, mut f: impl FnMut(Range<usize>, *mut u8)) {
        let ([a, b, c, row], [_, b_len, c_len, row_len]) = (self.inside.clone(), self.extents);
        if row.is_empty() {
            return;
        }
        for i in a {
            for j in b.clone() {
                for k in c.clone() {
                    let start = ((i * b_len + j) * c_len + k) * row_len + row.start;
                    let step = |axis: usize, steps: usize| steps.wrapping_mul(self.strides[axis]);
                    let outer = self.origin.wrapping_add(step(0, i)).wrapping_add(step(1, j));
                    f(start..start + row.len(), outer.wrapping_add(step(2, k)).wrapping_add(step(3, row.start)));
                }
            }
        }
    }
}

#[expect(clippy::needless_range_loop, reason = "`axis` indexes several arrays")]
impl<'a, T: Value, const RANK: usize> Array<'a, T, RANK> {
    /// It is empty if there is no such row.
    #[inline(always)]
    pub(crate) fn cpu_row<const REST: usize>(&self, [index]: [i32; 1]) -> Array<'a, T, REST> {
        const { assert!(REST > 0 && REST + 1 == RANK) };
        let exists = (index as u32) < self.extents[0] as u32;
        Array {
            first: self.first.wrapping_add((index as u32 as usize).wrapping_mul(self.strides[0])),
            extents: std::array::from_fn(|axis| if exists { self.extents[axis + 1] } else { 0 }),
            strides: std::array::from_fn(|axis| self.strides[axis + 1]),
            writable: self.writable,
            is_contended: self.is_contended,
            storage: PhantomData,
        }
    }

    #[inline(always)]
    fn address(&self, index: [i32; RANK]) -> Option<*mut u8> {
        let (mut address, mut inside) = (self.first, true);
        for axis in 0..RANK {
            inside &= (index[axis] as u32) < self.extents[axis] as u32;
            address = address.wrapping_add((index[axis] as u32 as usize).wrapping_mul(self.strides[axis]));
        }
        inside.then_some(address)
    }

    /// # Safety
    /// `address` is that of an element.
    #[inline(always)]
    unsafe fn visit(&self, address: *mut u8, action: Action, value: T, expected: T) -> T {
        value.zip_fields(expected, 0, &mut Visit::new(address, action, self.writable, self.is_contended))
    }

    #[inline(always)]
    fn visit_at(&self, index: [i32; RANK], action: Action, value: T, expected: T) -> T {
        match self.address(index) {
            // SAFETY: the index is in range.
            Some(address) => unsafe { self.visit(address, action, value, expected) },
            None => T::ZERO,
        }
    }

    #[inline(always)]
    pub(crate) fn cpu_read(&self, index: [i32; RANK]) -> T {
        self.visit_at(index, Action::Read, T::ZERO, T::ZERO)
    }

    #[inline(always)]
    pub(crate) fn cpu_write(&mut self, index: [i32; RANK], value: T) {
        self.visit_at(index, Action::Write, value, value);
    }

    #[inline(always)]
    pub(crate) fn cpu_atomic(&mut self, atomic: Atomic, index: [i32; RANK], value: T, expected: T) -> T {
        self.visit_at(index, Action::Update(atomic), value, expected)
    }

    #[inline(always)]
    pub(crate) fn cpu_assign(&mut self, operator: Option<Binary>, index: [i32; RANK], operands: T, over_ones: T) {
        self.visit_at(index, Action::Assign(operator), operands, over_ones);
    }

    /// Where a tile that spans the last axes lies, if its first element is at `offset`.
    #[inline(always)]
    fn window<S: TileShape>(&self, offset: [i32; RANK]) -> Window {
        assert!(S::EXTENTS.len() <= RANK);
        let mut window =
            Window { inside: [0..1, 0..1, 0..1, 0..1], extents: [1; 4], strides: [0; 4], origin: self.first };
        let mut exists = true;
        for axis in 0..RANK {
            let (start, size) = (i64::from(offset[axis]), i64::from(self.extents[axis]));
            window.origin = window.origin.wrapping_add((start as usize).wrapping_mul(self.strides[axis]));
            if let Some(own) = (axis + S::EXTENTS.len()).checked_sub(RANK) {
                let (padded, extent) = (axis + 4 - RANK, S::EXTENTS[own]);
                let clip = |position: i64| position.clamp(0, extent as i64) as usize;
                window.inside[padded] = clip(-start)..clip(size - start);
                (window.extents[padded], window.strides[padded]) = (extent, self.strides[axis]);
            } else {
                exists &= 0 <= start && start < size;
            }
        }
        if !exists {
            window.inside[3] = 0..0;
        }
        window
    }

    #[inline(always)]
    pub(crate) fn cpu_load<S: TileShape>(&self, offset: [i32; RANK], padding: T) -> Tile<T, S> {
        let mut window = self.window::<S>(offset);
        // SAFETY: a whole window covers the tile, and `load_ragged` pads any other.
        unsafe {
            Tile::initialise(
                #[inline(always)]
                |slots| {
                    if !(T::PLAIN && !self.writable && window.is_whole() && window.strides[3] == size_of::<T>()) {
                        return self.load_ragged(&window, padding, slots);
                    }
                    // The same ranges, but constant, so that each row is a few vector moves.
                    window.inside = window.extents.map(|extent| 0..extent);
                    window.for_each_row(
                        #[inline(always)]
                        |row, address| {
                            slots[row.clone()].as_mut_ptr().copy_from_nonoverlapping(address.cast(), row.len())
                        },
                    );
                },
            )
        }
    }

    #[inline(never)]
    fn load_ragged(&self, window: &Window, padding: T, slots: &mut [MaybeUninit<T>]) {
        if !window.is_whole() {
            slots.fill(MaybeUninit::new(padding));
        }
        window.for_each_row(|row, address| {
            let (row, stride) = (&mut slots[row], window.strides[3]);
            if is_one_run::<T>(row.len(), stride) {
                // SAFETY: the window's rows lie within the array, and any bytes make a `PLAIN` value.
                return unsafe { racy::copy(row.as_mut_ptr().cast(), address, size_of_val(row)) };
            }
            for (i, slot) in row.iter_mut().enumerate() {
                // SAFETY: the window's rows lie within the array.
                slot.write(unsafe { self.visit(address.wrapping_add(i * stride), Action::Read, padding, padding) });
            }
        });
    }

    #[inline(always)]
    pub(crate) fn cpu_store<S: TileShape>(&mut self, tile: &Tile<T, S>, offset: [i32; RANK]) {
        self.store_rows(&self.window::<S>(offset), tile.as_slice());
    }

    #[inline(never)]
    fn store_rows(&mut self, window: &Window, elements: &[T]) {
        assert!(self.writable);
        window.for_each_row(|row, address| {
            let (row, stride) = (&elements[row], window.strides[3]);
            if is_one_run::<T>(row.len(), stride) {
                // SAFETY: the window's rows lie within the array, and a `PLAIN` value has no padding.
                return unsafe { racy::copy(address, row.as_ptr().cast(), size_of_val(row)) };
            }
            for (i, &value) in row.iter().enumerate() {
                // SAFETY: the window's rows lie within the array.
                unsafe { self.visit(address.wrapping_add(i * stride), Action::Write, value, value) };
            }
        });
    }
}

/// Whether `racy::copy` can take a row of `len` elements, `stride` bytes apart.
#[inline(always)]
fn is_one_run<T: Value>(len: usize, stride: usize) -> bool {
    T::PLAIN && stride == size_of::<T>() && len * size_of::<T>() >= racy::CHUNK
}
