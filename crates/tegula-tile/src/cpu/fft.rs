//! The FFT on one thread.
//!
//! Rows of `f32` whose length is a power of two take Pease's algorithm: every stage reads the two halves of a row and
//! interleaves its results, so each is the same vector loop. The output is then in bit-reversed order. All other rows
//! take Stockham's, in `f64`.

use std::cell::RefCell;
use std::f64::consts::TAU;

use tegula_core::Scalar;

use super::execute::isa;
use crate::types::composite::{Vec2, Vector};
use crate::types::number::Float;
use crate::types::shape::TileShape;
use crate::types::tile::{Tile, downcast_mut};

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

#[inline(always)]
pub fn of_tile<T: Float, S: TileShape>(tile: &Tile<Vec2<T>, S>, inverse: bool) -> Tile<Vec2<T>, S> {
    let mut rows = *tile;
    transform(rows.as_mut_slice(), S::Row::LEN, inverse);
    rows
}

/// Transforms each run of `len` elements in place.
#[inline(always)]
pub fn transform<T: Float>(rows: &mut [Vec2<T>], len: usize, inverse: bool) {
    if let (true, Some(rows)) = (len.is_power_of_two() && len > 1, downcast_mut(rows)) {
        return pease(rows, len, inverse);
    }
    let wide = rows.iter().map(|x| x.0.map(|part| part.to_scalar().to())).collect();
    for (x, wide) in rows.iter_mut().zip(stockham(wide, len, inverse)) {
        *x = Vector(wide.map(|part| Scalar::Float(part).to()));
    }
}

/// One pass for each prime factor of `len`.
fn stockham(mut rows: Vec<[f64; 2]>, len: usize, inverse: bool) -> Vec<[f64; 2]> {
    let turn = if inverse { TAU } else { -TAU };
    let roots = Vec::from_iter((0..len).map(|k| (turn * k as f64 / len as f64).sin_cos()));
    let (mut next, mut done, mut radix) = (rows.clone(), 1, 2);
    while done < len {
        while !(len / done).is_multiple_of(radix) {
            radix += 1;
        }
        next.fill([0.0; 2]);
        for (row, next) in rows.chunks_exact(len).zip(next.chunks_exact_mut(len)) {
            for (run, sums) in next.chunks_exact_mut(done).enumerate() {
                for start in (run / radix * done..len).step_by(len / radix) {
                    let (sin, cos) = roots[start * (run % radix) % len];
                    for (sum, [x, y]) in sums.iter_mut().zip(&row[start..]) {
                        *sum = [sum[0] + (x * cos - y * sin), sum[1] + (x * sin + y * cos)];
                    }
                }
            }
        }
        (rows, next, done) = (next, rows, done * radix);
    }
    rows
}

/// `len` is a power of two, and at least 2.
fn pease(rows: &mut [Vec2], len: usize, inverse: bool) {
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
