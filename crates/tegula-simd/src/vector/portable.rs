//! Four lanes in plain Rust, for the compiler to make of them what it can.

use std::ops::{Add, Div, Mul, Sub};

use super::Vector;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Portable(pub(super) [f32; 4]);

impl Portable {
    #[inline(always)]
    pub fn from_fn(lane: impl Fn(usize) -> f32) -> Self {
        Self([lane(0), lane(1), lane(2), lane(3)])
    }
}

macro_rules! lane_by_lane {
    ($($operator:ident $method:ident),*) => {$(
        impl $operator for Portable {
            type Output = Self;
            #[inline]
            fn $method(self, other: Self) -> Self {
                Self::from_fn(|i| self.0[i].$method(other.0[i]))
            }
        }
    )*};
}

lane_by_lane!(Add add, Sub sub, Mul mul, Div div);

impl Vector for Portable {
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 1;

    #[inline(always)]
    fn enter<R>(f: impl FnOnce() -> R) -> R {
        crate::isa::with_baseline(f)
    }

    #[inline]
    fn splat(x: f32) -> Self {
        Self([x; 4])
    }

    #[inline]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline]
    fn sqrt(self) -> Self {
        Self(self.0.map(f32::sqrt))
    }

    #[inline]
    fn at_least(self, low: Self) -> Self {
        self.if_below(low, low, self)
    }

    #[inline]
    fn at_most(self, high: Self) -> Self {
        high.if_below(self, high, self)
    }

    #[inline]
    fn if_below(self, limit: Self, then: Self, otherwise: Self) -> Self {
        Self::from_fn(|i| if self.0[i] < limit.0[i] { then.0[i] } else { otherwise.0[i] })
    }

    #[inline]
    fn less_bits(self, other: Self) -> u32 {
        (0..4).map(|i| u32::from(self.0[i] < other.0[i]) << i).sum()
    }

    #[inline]
    fn less_or_equal_bits(self, other: Self) -> u32 {
        (0..4).map(|i| u32::from(self.0[i] <= other.0[i]) << i).sum()
    }

    #[inline]
    fn int_less_bits(self, other: Self) -> u32 {
        (0..4).map(|i| u32::from((self.0[i].to_bits() as i32) < other.0[i].to_bits() as i32) << i).sum()
    }

    #[inline]
    fn to_exponent(self) -> Self {
        Self::from_fn(|i| f32::from_bits(self.0[i].to_bits() << 23))
    }

    #[inline]
    fn interleave(self, other: Self) -> (Self, Self) {
        let (a, b) = (self.0, other.0);
        (Self([a[0], b[0], a[1], b[1]]), Self([a[2], b[2], a[3], b[3]]))
    }

    #[inline]
    fn max_or_nan(self, other: Self) -> Self {
        Self::from_fn(|i| if self.0[i] > other.0[i] || self.0[i].is_nan() { self.0[i] } else { other.0[i] })
    }

    #[inline]
    fn int_add(self, other: Self) -> Self {
        Self::from_fn(|i| f32::from_bits(self.0[i].to_bits().wrapping_add(other.0[i].to_bits())))
    }

    #[inline]
    fn int_mul(self, other: Self) -> Self {
        Self::from_fn(|i| f32::from_bits(self.0[i].to_bits().wrapping_mul(other.0[i].to_bits())))
    }

    #[inline]
    fn int_to_float(self) -> Self {
        Self::from_fn(|i| self.0[i].to_bits() as i32 as f32)
    }

    #[inline]
    fn bit_field(self, shift: u32, mask: u32) -> Self {
        Self::from_fn(|i| f32::from_bits(self.0[i].to_bits() >> shift & mask))
    }

    #[inline]
    fn flip_bits(self, mask: u32) -> Self {
        Self::from_fn(|i| f32::from_bits(self.0[i].to_bits() ^ mask))
    }

    #[inline]
    fn look_up(self, table: [u8; 16]) -> Self {
        Self(bytemuck::cast(bytemuck::cast::<_, [u8; 16]>(self.0).map(|index| table[usize::from(index % 16)])))
    }

    #[inline]
    unsafe fn read_halves<const IS_BF16: bool>(from: *const u8) -> Self {
        // SAFETY: by the caller's promise.
        let halves = unsafe { from.cast::<[u16; 4]>().read_unaligned() };
        Self::from_fn(|i| {
            if IS_BF16 { f32::from_bits(u32::from(halves[i]) << 16) } else { half::f16::from_bits(halves[i]).to_f32() }
        })
    }

    #[inline]
    fn first(self) -> f32 {
        self.0[0]
    }
}
