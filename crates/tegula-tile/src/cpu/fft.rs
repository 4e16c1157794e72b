//! The FFT of `f32` rows whose length is a power of two.
//!
//! It is Pease's: every stage reads the two halves of a row and interleaves its results, so each is the same vector
//! loop. The output is then in bit-reversed order.

use std::cell::RefCell;
use std::f64::consts::TAU;

use super::execute::isa;
use crate::types::composite::Vec2;

/// What transforms of one length need.
struct Plan {
    /// For each stage, the real parts of its twiddle factors, then the imaginary parts.
    twiddles: Vec<f32>,
    bit_reversed: Vec<u32>,
    /// Two rows, each its real parts and then its imaginary parts.
    scratch: Vec<f32>,
}

thread_local! {
    /// By the logarithm of the length.
    static PLANS: RefCell<[Option<Plan>; 32]> = const { RefCell::new([const { None }; 32]) };
}

impl Plan {
    fn new(len: usize) -> Self {
        let stages = len.ilog2();
        let angles = |stage: u32| (0..len / 2).map(move |j| -TAU * (j >> stage << stage) as f64 / len as f64);
        let twiddles = (0..stages).flat_map(|stage| angles(stage).map(f64::cos).chain(angles(stage).map(f64::sin)));
        Self {
            twiddles: twiddles.map(|part| part as f32).collect(),
            bit_reversed: (0..len as u32).map(|i| i.reverse_bits() >> (32 - stages)).collect(),
            scratch: vec![0.0; 4 * len],
        }
    }

    /// `sign` is -1 for the inverse, which is the forward transform between two conjugations.
    #[inline(always)]
    fn transform(&mut self, row: &mut [Vec2], sign: f32) {
        let len = row.len();
        let (mut from, mut to) = self.scratch.split_at_mut(2 * len);
        let (real, imaginary) = from.split_at_mut(len);
        for ((real, imaginary), x) in real.iter_mut().zip(imaginary).zip(&*row) {
            (*real, *imaginary) = (x.x, sign * x.y);
        }
        for twiddles in self.twiddles.chunks_exact(len) {
            let (real, imaginary) = to.split_at_mut(len);
            butterflies(real.as_chunks_mut().0, imaginary.as_chunks_mut().0, from, twiddles);
            std::mem::swap(&mut from, &mut to);
        }
        for (x, &source) in row.iter_mut().zip(&self.bit_reversed) {
            x.0 = [from[source as usize], sign * from[len + source as usize]];
        }
    }
}

#[inline(always)]
fn butterflies(real: &mut [[f32; 2]], imaginary: &mut [[f32; 2]], from: &[f32], twiddles: &[f32]) {
    let half = real.len();
    let part = |index: usize| &from[index * half..][..half];
    let (a_real, b_real, a_imaginary, b_imaginary) = (part(0), part(1), part(2), part(3));
    let (cos, sin, imaginary) = (&twiddles[..half], &twiddles[half..][..half], &mut imaginary[..half]);
    for j in 0..half {
        let (x, y) = (a_real[j] - b_real[j], a_imaginary[j] - b_imaginary[j]);
        real[j] = [a_real[j] + b_real[j], x * cos[j] - y * sin[j]];
        imaginary[j] = [a_imaginary[j] + b_imaginary[j], x * sin[j] + y * cos[j]];
    }
}

/// Transforms each run of `len` elements in place. `len` is a power of two, and at least 2.
pub fn transform(rows: &mut [Vec2], len: usize, inverse: bool) {
    PLANS.with_borrow_mut(|plans| {
        let plan = plans[len.ilog2() as usize].get_or_insert_with(|| Plan::new(len));
        isa().vectorize(
            #[inline(always)]
            || {
                for row in rows.chunks_exact_mut(len) {
                    plan.transform(row, if inverse { -1.0 } else { 1.0 });
                }
            },
        );
    });
}
