//! One register of `f32`s on each instruction set, so that a kernel is written once.
//!
//! The vector types are named by [`dispatch!`] alone, which takes an [`Isa`](crate::Isa) as proof that the processor
//! has them. That is why their methods are safe.
#![allow(unsafe_code)]

use std::ops::{Add, Div, Mul, Sub};

/// Defines the arithmetic operators of a vector type by its intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ident: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(proven!($intrinsic(self.0, other.0)))
            }
        }
    )*};
}

/// Calls intrinsics that touch no memory.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! proven {
    ($call:expr) => {{
        // SAFETY: `dispatch!` names a vector type only on a processor that has its instructions.
        unsafe { $call }
    }};
}

/// Defines [`Dot::enter`](crate::gemm::tiles::Dot::enter).
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! enter_with {
    ($features:literal) => {
        #[inline(always)]
        fn enter<R>(f: impl FnOnce() -> R) -> R {
            #[target_feature(enable = $features)]
            fn with<R>(f: impl FnOnce() -> R) -> R {
                f()
            }
            proven!(with(f))
        }
    };
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
pub(crate) mod functions;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;

/// Evaluates `$body` with `$V` naming the vector type of `$isa`.
macro_rules! dispatch {
    ($isa:expr, $V:ident => $body:expr) => {
        match $isa.level() {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx512 => {
                type $V = $crate::vector::avx512::Avx512;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Level::Avx2 => {
                type $V = $crate::vector::avx2::Avx2;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Level::Neon => {
                type $V = $crate::vector::neon::Neon;
                $body
            }
            $crate::isa::Level::Portable => {
                type $V = $crate::vector::portable::Portable;
                $body
            }
        }
    };
}

/// Evaluates `$body` in a function of its own, compiled for the instructions of `$V`. Whatever it calls with vectors
/// must be `#[inline(always)]`, closures too.
macro_rules! compiled_for {
    ($V:ty, $body:expr) => {
        <$V>::enter(
            #[inline(always)]
            move || $body,
        )
    };
}

/// [`dispatch!`], then [`compiled_for!`].
macro_rules! vectorized {
    ($isa:expr, $V:ident => $body:expr) => {
        $crate::vector::dispatch!($isa, $V => $crate::vector::compiled_for!($V, $body))
    };
}

pub(crate) use {compiled_for, dispatch, vectorized};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use {enter_with, proven};

/// The most lanes that any vector has.
pub(crate) const MAX_LANES: usize = 16;

pub(crate) trait Vector:
    Copy + 'static + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    /// The width of a register tile in vectors: six rows of it, and one to multiply by, must fit the registers.
    const TILE_VECTORS: usize;

    /// Whether [`load_masked`](Self::load_masked) and its twin cost no more than whole loads and stores.
    const HAS_MASKS: bool = false;

    /// Calls `f` out of line, with these instructions enabled.
    fn enter<R>(f: impl FnOnce() -> R) -> R;

    fn splat(x: f32) -> Self;
    /// `self * factor + addend`, fused where the processor can.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn sqrt(self) -> Self;
    /// The greater of the two, or `self` if that is NaN.
    fn at_least(self, low: Self) -> Self;
    /// The lesser of the two, or `self` if that is NaN.
    fn at_most(self, high: Self) -> Self;
    /// `if self < limit { then } else { otherwise }` in each lane.
    fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self;
    /// A bit for each lane in which `self < other`, from the lowest up.
    fn less_bits(self, other: Self) -> u32;
    fn less_or_equal_bits(self, other: Self) -> u32;
    /// The same for lanes that hold the bits of `i32`s.
    fn int_less_bits(self, other: Self) -> u32;
    /// Shifts the lowest bits to where the exponent is.
    fn to_exponent(self) -> Self;
    /// Alternates the lanes of the two: their first halves, then their second halves.
    fn interleave(self, other: Self) -> (Self, Self);
    fn first(self) -> f32;
    /// The greater of the two, or NaN if either is.
    fn max_or_nan(self, other: Self) -> Self;

    /// The wrapping sum of lanes that hold the bits of `i32`s.
    fn int_add(self, other: Self) -> Self;
    /// Their wrapping product.
    fn int_mul(self, other: Self) -> Self;
    fn int_to_float(self) -> Self;
    /// `(self >> shift) & mask`, with zeros shifted in.
    fn bit_field(self, shift: u32, mask: u32) -> Self;
    /// `self ^ mask`.
    fn flip_bits(self, mask: u32) -> Self;
    /// Replaces each byte, which is under 16, by that entry of `table`.
    fn look_up(self, table: [u8; 16]) -> Self;

    /// Widens `LANES` half floats, which are `bf16` if `IS_BF16` and otherwise `f16`.
    ///
    /// # Safety
    /// They must be readable at `from`, which need not be aligned.
    unsafe fn read_halves<const IS_BF16: bool>(from: *const u8) -> Self;

    /// # Safety
    /// `LANES` values must be readable at `from`, which need not be aligned.
    #[inline(always)]
    unsafe fn read(from: *const f32) -> Self {
        // SAFETY: by the caller's promise; a vector is `LANES` floats and nothing else.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    /// # Safety
    /// `LANES` values must be writable at `to`, which need not be aligned.
    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: as for `read`.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    /// The first `LANES` values.
    #[inline(always)]
    fn load(from: &[f32]) -> Self {
        // SAFETY: slicing checked the length.
        unsafe { Self::read(from[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn store(self, to: &mut [f32]) {
        // SAFETY: slicing checked the length.
        unsafe { self.write(to[..Self::LANES].as_mut_ptr()) }
    }

    /// The first `LANES` values of bytes that need not be aligned.
    #[inline(always)]
    fn load_bytes(from: &[u8]) -> Self {
        // SAFETY: slicing checked the length.
        unsafe { Self::read(from[..size_of::<Self>()].as_ptr().cast()) }
    }

    #[inline(always)]
    fn load_halves<const IS_BF16: bool>(from: &[u8]) -> Self {
        // SAFETY: slicing checked the length.
        unsafe { Self::read_halves::<IS_BF16>(from[..2 * Self::LANES].as_ptr()) }
    }

    /// As many values as there are, up to `LANES`, and then `fill`.
    #[inline(always)]
    fn load_or(from: &[f32], fill: f32) -> Self {
        if from.len() >= Self::LANES { Self::load(from) } else { Self::load(&padded(from, fill)) }
    }

    /// Stores as many lanes as fit.
    #[inline(always)]
    fn store_some(self, to: &mut [f32]) {
        if to.len() >= Self::LANES {
            return self.store(to);
        }
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        to.copy_from_slice(&lanes[..to.len()]);
    }

    /// As [`load_or`](Self::load_or) with zeros, but with no branch if it can.
    #[inline(always)]
    fn load_masked(from: &[f32]) -> Self {
        Self::load_or(from, 0.0)
    }

    #[inline(always)]
    fn store_masked(self, to: &mut [f32]) {
        self.store_some(to);
    }

    /// The first `LANES` bytes, as integers.
    #[inline(always)]
    fn widen_bytes(from: &[u8]) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        for (lane, &byte) in lanes.iter_mut().zip(&from[..Self::LANES]) {
            *lane = f32::from_bits(byte.into());
        }
        Self::load(&lanes)
    }

    /// Stores the lowest byte of each lane's bits.
    #[inline(always)]
    fn store_low_bytes(self, to: &mut [u8]) {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes);
        for (byte, lane) in to[..Self::LANES].iter_mut().zip(lanes) {
            *byte = lane.to_bits() as u8;
        }
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn splat_int(x: i32) -> Self {
        Self::splat(f32::from_bits(x as u32))
    }

    /// Itself, but computed by this point in the program: the compiler may not move its instructions any later.
    #[inline(always)]
    fn pinned(self) -> Self {
        self
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self.bit_field(0, i32::MAX as u32)
    }

    /// Combines all lanes, pairwise.
    #[inline(always)]
    fn reduce(mut self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        for _ in 0..Self::LANES.ilog2() {
            let (low, high) = self.interleave(self);
            self = combine(low, high);
        }
        self.first()
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        self.reduce(Self::add)
    }

    /// Transposes the square that the first `LANES` vectors form.
    #[inline(always)]
    fn transpose(square: [Self; MAX_LANES]) -> [Self; MAX_LANES] {
        // Written out, so that the square stays in registers at any optimisation level.
        let square = shuffle(shuffle(square));
        let square = if Self::LANES >= 8 { shuffle(square) } else { square };
        if Self::LANES >= 16 { shuffle(square) } else { square }
    }
}

/// A perfect shuffle: it rotates the bits of each element's index by one.
#[inline(always)]
fn shuffle<V: Vector>(square: [V; MAX_LANES]) -> [V; MAX_LANES] {
    let mut shuffled = square;
    for i in 0..V::LANES / 2 {
        (shuffled[2 * i], shuffled[2 * i + 1]) = square[i].interleave(square[i + V::LANES / 2]);
    }
    shuffled
}

#[inline(never)]
fn padded(values: &[f32], fill: f32) -> [f32; MAX_LANES] {
    let mut lanes = [fill; MAX_LANES];
    lanes[..values.len()].copy_from_slice(values);
    lanes
}
