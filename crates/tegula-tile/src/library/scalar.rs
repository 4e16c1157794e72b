//! Functions of numbers, and what the macro turns some scalar code into.

use super::prelude::*;
use crate::ir::operator::{Addition, FloatMaths};

/// The `count` integers from `first` on, `step` apart: a range with adapters.
#[derive(Clone, Copy, Value)]
#[repr(C)]
pub struct Steps {
    pub first: i32,
    pub step: i32,
    pub count: i32,
}

#[library]
pub fn steps(start: i32, end: i32, inclusive: bool) -> Steps {
    let count = if end < start { 0 } else { end - start + inclusive as i32 };
    assert!(end < start || (end - start >= 0 && count >= 0), "the range from {start} to {end} is too long to count");
    Steps { first: start, step: 1, count }
}

#[library]
impl Steps {
    pub fn rev(&self) -> Steps {
        Steps { first: self.first + (self.count - 1) * self.step, step: -self.step, count: self.count }
    }

    pub fn step_by(&self, step: i32) -> Steps {
        assert!(step > 0, "`step_by` needs a positive step, not {step}");
        let count = if self.count == 0 { 0 } else { (self.count - 1) / step + 1 };
        Steps { first: self.first, step: self.step * step, count }
    }
}

/// `!bits`, in a form that lets a literal take its type from the result.
#[library]
pub fn complement<T: Integer>(bits: T) -> T {
    !bits
}

#[library]
pub fn pow<T: Number>(mut base: T, mut power: u32) -> T {
    let mut product: T = 1;
    while power != 0 {
        if power & 1 == 1 {
            product *= base;
        }
        base *= base;
        power >>= 1;
    }
    product
}

#[library]
pub fn powi<T: Float>(base: T, power: i32) -> T {
    let product = pow(base, power.abs() as u32);
    if power < 0 { 1.0 / product } else { product }
}

#[library]
pub fn div_ceil<T: Integer>(dividend: T, divisor: T) -> T {
    let rest = dividend % divisor;
    dividend / divisor + ((rest != 0) & ((rest < 0) == (divisor < 0))) as T
}

#[library]
pub fn rem_euclid<T: Number>(dividend: T, divisor: T) -> T {
    let rest = dividend % divisor;
    if rest < 0 { rest + divisor.abs() } else { rest }
}

#[library]
pub fn rotate_left<T: Integer, Count: Integer>(bits: T, count: Count) -> T {
    // The mask drops the copies of a sign bit.
    (bits << count) | ((bits >> -count) & (((1 as T) << count) - 1))
}

#[library]
pub fn rotate_right<T: Integer, Count: Integer>(bits: T, count: Count) -> T {
    rotate_left(bits, -count)
}

#[library]
pub fn fract<T: Value<Class: Supports<FloatMaths> + Supports<Addition>>>(x: T) -> T {
    x - x.trunc()
}

/// `start` where `t` is 0, `end` where it is 1, and on the line through them elsewhere.
#[library]
pub fn lerp<T: Float>(start: T, end: T, t: T) -> T {
    (1.0 - t) * start + t * end
}

/// 0 up to `start`, 1 from `end` on, and between them a cubic that is level at both.
#[library]
pub fn smoothstep<T: Float>(start: T, end: T, x: T) -> T {
    let t = ((x - start) / (end - start)).clamp(0.0, 1.0);
    t * t * (3.0 - 2.0 * t)
}
