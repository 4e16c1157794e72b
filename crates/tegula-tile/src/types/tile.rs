//! A tile as the CPU holds it.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::slice;

use super::shape::{Shape1, Shape2, Shape3, Shape4, TileShape};
use super::value::Value;

/// A small dense array that belongs to one block. Its element type and shape are fixed at compile time.
///
/// A tile is a value: assigning it, or taking a part of it, copies. In a kernel, the operators, comparisons and maths
/// methods of numbers (`exp`, `sqrt`, `max`, ...) work on each element, and `t[[i, j]]` reads or writes one.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Tile<T: Value, S: TileShape>(S::Storage<T>);

/// A tile with one axis.
pub type Tile1<T, const N: usize> = Tile<T, Shape1<N>>;
/// A tile with two axes.
pub type Tile2<T, const M: usize, const N: usize> = Tile<T, Shape2<M, N>>;
/// A tile with three axes.
pub type Tile3<T, const A: usize, const B: usize, const C: usize> = Tile<T, Shape3<A, B, C>>;
/// A tile with four axes.
pub type Tile4<T, const A: usize, const B: usize, const C: usize, const D: usize> = Tile<T, Shape4<A, B, C, D>>;

impl<T: Value, S: TileShape> Tile<T, S> {
    /// # Safety
    /// `write` initialises every element.
    #[inline(always)]
    pub(crate) unsafe fn initialise(write: impl FnOnce(&mut [MaybeUninit<T>])) -> Self {
        let mut tile = MaybeUninit::<Self>::uninit();
        // SAFETY: the storage of the sealed shapes is nested arrays of `LEN` elements in all.
        write(unsafe { slice::from_raw_parts_mut(tile.as_mut_ptr().cast(), S::LEN) });
        #[cfg(target_arch = "x86_64")]
        if const { S::LEN < 64 && S::LEN % 4 == 0 && size_of::<T>() == 4 } && same::<T, f32>() {
            // SAFETY: the caller's promise.
            return unsafe { tile.assume_init_ref() }.moved_as_vectors();
        }
        // SAFETY: the caller's promise.
        unsafe { tile.assume_init() }
    }

    /// A copy of a short tile of `f32`s.
    ///
    /// The compiler unrolls the loops over such a tile, splits it into scalars, and often fails to join them into vectors
    /// again. Moving it as vectors costs no instruction, and shows the compiler which scalars belong together.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn moved_as_vectors(&self) -> Self {
        use std::arch::x86_64::{__m128, __m256, __m512};
        let mut copy = MaybeUninit::<Self>::uninit();
        // Not a loop, which would become a copy of bytes.
        macro_rules! move_as {
            ($Vector:ty, at $first:expr, if $is_needed:expr) => {
                if $is_needed {
                    let (from, to) = (self.as_slice()[$first..].as_ptr(), copy.as_mut_ptr().cast::<f32>());
                    // SAFETY: the vector lies within both tiles, at a multiple of its size.
                    unsafe { to.add($first).cast::<$Vector>().write(from.cast::<$Vector>().read()) };
                }
            };
        }
        assert!(same::<T, f32>() && S::LEN < 64 && S::LEN % 4 == 0);
        move_as!(__m512, at 0, if S::LEN >= 16);
        move_as!(__m512, at 16, if S::LEN >= 32);
        move_as!(__m512, at 32, if S::LEN >= 48);
        move_as!(__m256, at S::LEN & !15, if S::LEN & 8 != 0);
        move_as!(__m128, at S::LEN & !7, if S::LEN & 4 != 0);
        // SAFETY: the vectors cover all elements.
        unsafe { copy.assume_init() }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "an iterator adapter might not be inlined into vector code")]
    pub(crate) fn generate(mut element: impl FnMut(usize) -> T) -> Self {
        // SAFETY: the loop covers all elements.
        unsafe {
            Self::initialise(
                #[inline(always)]
                |slots| {
                    for position in 0..S::LEN {
                        slots[position].write(element(position));
                    }
                },
            )
        }
    }

    #[inline(always)]
    pub(crate) fn from_fn(mut element: impl FnMut(S::Index) -> T) -> Self {
        // SAFETY: `for_each` of the sealed shapes covers all elements.
        unsafe {
            Self::initialise(
                #[inline(always)]
                |slots| {
                    S::for_each(
                        #[inline(always)]
                        |position, index| _ = slots[position].write(element(index)),
                    );
                },
            )
        }
    }

    #[inline(always)]
    pub(crate) fn as_slice(&self) -> &[T] {
        // SAFETY: as in `initialise`.
        unsafe { slice::from_raw_parts((&raw const self.0).cast(), S::LEN) }
    }

    #[inline(always)]
    pub(crate) fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: as in `initialise`.
        unsafe { slice::from_raw_parts_mut((&raw mut self.0).cast(), S::LEN) }
    }
}

/// The elements as `U`, if that is what they are: how generic code reaches a kernel for one type.
#[inline(always)]
pub(crate) fn downcast<T: 'static, U: 'static>(elements: &[T]) -> Option<&[U]> {
    // SAFETY: the types are the same.
    same::<T, U>().then(|| unsafe { slice::from_raw_parts(elements.as_ptr().cast(), elements.len()) })
}

#[inline(always)]
pub(crate) fn downcast_mut<T: 'static, U: 'static>(elements: &mut [T]) -> Option<&mut [U]> {
    // SAFETY: the types are the same.
    same::<T, U>().then(|| unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), elements.len()) })
}

#[inline(always)]
fn same<T: 'static, U: 'static>() -> bool {
    std::any::TypeId::of::<T>() == std::any::TypeId::of::<U>()
}
