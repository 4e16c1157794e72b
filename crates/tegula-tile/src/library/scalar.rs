//! What the macro turns some scalar code into.

use super::prelude::*;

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

#[library]
pub fn powi<T: Float>(mut base: T, power: i32) -> T {
    let mut product: T = 1.0;
    let mut bits = power.abs() as u32;
    while bits != 0 {
        if bits & 1 == 1 {
            product *= base;
        }
        base *= base;
        bits >>= 1;
    }
    if power < 0 { 1.0 / product } else { product }
}
