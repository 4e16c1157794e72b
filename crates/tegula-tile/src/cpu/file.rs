//! The memory that holds a block's tiles.

use bytemuck::{Pod, Zeroable};
use tegula_core::{DType, Element, Scalar, with_element};

/// Where a tile lies.
#[derive(Clone, Copy)]
pub struct Slot {
    /// In bytes.
    pub start: usize,
    pub dtype: DType,
    pub len: usize,
}

impl Slot {
    pub fn bytes(self) -> usize {
        self.len * self.dtype.size()
    }

    /// Some of its values.
    pub fn part(self, first: usize, len: usize) -> Slot {
        Slot { start: self.start + first * self.dtype.size(), len, ..self }
    }
}

pub const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct CacheLine([u8; LINE_BYTES]);

/// Hands out slots, in the order of a stack.
#[derive(Default)]
pub struct Slots {
    /// The first free byte. Setting it back frees the slots after it.
    pub end: usize,
    /// How large the file must be.
    pub most: usize,
}

impl Slots {
    pub fn allocate(&mut self, dtype: DType, len: usize) -> Slot {
        let start = self.end.next_multiple_of(if len == 1 { dtype.size() } else { LINE_BYTES });
        let slot = Slot { start, dtype, len };
        self.end = start + slot.bytes();
        self.most = self.most.max(self.end);
        slot
    }
}

#[derive(Default)]
pub struct File(Vec<CacheLine>);

impl File {
    pub fn with_room(mut self, bytes: usize) -> File {
        self.0.resize(self.0.len().max(bytes.div_ceil(LINE_BYTES)), CacheLine::zeroed());
        self
    }

    #[inline(always)]
    pub fn bytes(&self, slot: Slot) -> &[u8] {
        &bytemuck::cast_slice(&self.0)[slot.start..][..slot.bytes()]
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self, slot: Slot) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[slot.start..][..slot.bytes()]
    }

    #[inline(always)]
    pub fn values<T: Pod>(&self, slot: Slot) -> &[T] {
        &bytemuck::cast_slice(&self.0)[slot.start / size_of::<T>()..][..slot.len]
    }

    #[inline(always)]
    pub fn values_mut<T: Pod>(&mut self, slot: Slot) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.0)[slot.start / size_of::<T>()..][..slot.len]
    }

    #[inline(always)]
    pub fn get<T: Element>(&self, slot: Slot, position: usize) -> T {
        T::load(self.values(slot)[position])
    }

    pub fn scalar(&self, slot: Slot, position: usize) -> Scalar {
        with_element!(slot.dtype, T => self.get::<T>(slot, position).to_scalar())
    }

    pub fn scalars(&self, slot: Slot) -> Vec<Scalar> {
        (0..slot.len).map(|position| self.scalar(slot, position)).collect()
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    /// Sets all of its values.
    pub fn fill(&mut self, slot: Slot, value: Scalar) {
        with_element!(slot.dtype, T => self.values_mut(slot).fill(value.to::<T>().store()));
    }

    /// Copies as many values as `from` has.
    #[inline]
    pub fn copy(&mut self, to: Slot, from: Slot) {
        bytemuck::cast_slice_mut::<_, u8>(&mut self.0).copy_within(from.start..from.start + from.bytes(), to.start);
    }
}

/// Evaluates `$body` with `$T` the unsigned integer that is as wide as `$dtype`. That does for all that only moves
/// values.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype.size() {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}
pub(super) use with_bits;
