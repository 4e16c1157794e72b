//! The FFT on one thread.
//!
//! It is Stockham's algorithm, which needs no reordering. Rows of `f32` whose length is a power of two take a vector
//! form: each stage reads the two halves of a row, and interleaves runs of its results. All other rows are computed in
//! `f64`.

use std::cell::RefCell;
use std::f64::consts::TAU;

use tegula_core::Scalar;
use tegula_simd::butterflies::{self, SHORTEST_ROW};

use super::execute::isa;
use crate::types::composite::{Vec2, Vector};
use crate::types::number::Float;
use crate::types::shape::TileShape;
use crate::types::tile::{Tile, downcast_mut};

/// What transforms of one length need.
struct Plan {
    /// For each stage, the real parts of its twiddle factors, then the imaginary parts.
    twiddles: Vec<f32>,
    /// A row's real parts, and then its imaginary parts.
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
        Self { twiddles: twiddles.map(|part| part as f32).collect(), scratch: vec![0.0; 2 * len] }
    }

    fn transform(&mut self, real: &mut [f32], imaginary: &mut [f32]) {
        let (len, half) = (real.len(), real.len() / 2);
        if len >= SHORTEST_ROW {
            return butterflies::fft(isa(), [real, imaginary], &self.twiddles, &mut self.scratch);
        }
        for (stage, twiddles) in self.twiddles.chunks_exact(len).enumerate() {
            let (a, b) = self.scratch.split_at_mut(len);
            a.copy_from_slice(real);
            b.copy_from_slice(imaginary);
            for j in 0..half {
                let (x, y, cos, sin) = (a[j] - a[half + j], b[j] - b[half + j], twiddles[j], twiddles[half + j]);
                let (sum, run) = (j + (j >> stage << stage), 1 << stage);
                (real[sum], imaginary[sum]) = (a[j] + a[half + j], b[j] + b[half + j]);
                (real[sum + run], imaginary[sum + run]) = (x * cos - y * sin, x * sin + y * cos);
            }
        }
    }
}

#[inline(always)]
pub fn of_tile<T: Float, S: TileShape>(tile: &Tile<Vec2<T>, S>, inverse: bool) -> Tile<Vec2<T>, S> {
    let [mut real, mut imaginary] = [0, 1].map(
        #[inline(always)]
        |part| {
            Tile::<T, S>::generate(
                #[inline(always)]
                |i| tile.as_slice()[i].0[part],
            )
        },
    );
    transform_parts([real.as_mut_slice(), imaginary.as_mut_slice()], S::Row::LEN, inverse);
    Tile::generate(
        #[inline(always)]
        |i| Vector([real.as_slice()[i], imaginary.as_slice()[i]]),
    )
}

/// Transforms each run of `len` elements in place, given the real parts and the imaginary parts.
#[inline(always)]
pub fn transform_parts<T: Float>([real, imaginary]: [&mut [T]; 2], len: usize, inverse: bool) {
    if let (true, Some(real), Some(imaginary)) =
        (len.is_power_of_two() && len > 1, downcast_mut(real), downcast_mut(imaginary))
    {
        // The inverse is the forward transform with the two parts exchanged.
        return if inverse { in_vectors(imaginary, real, len) } else { in_vectors(real, imaginary, len) };
    }
    let wide = real.iter().zip(&*imaginary).map(|(x, y)| [x, y].map(|part| part.to_scalar().to())).collect();
    for ((x, y), wide) in real.iter_mut().zip(imaginary).zip(stockham(wide, len, inverse)) {
        [*x, *y] = wide.map(|part| Scalar::Float(part).to());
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
fn in_vectors(real: &mut [f32], imaginary: &mut [f32], len: usize) {
    PLANS.with_borrow_mut(|plans| {
        let plan = plans[len.ilog2() as usize].get_or_insert_with(|| Plan::new(len));
        let rows = real.chunks_exact_mut(len).zip(imaginary.chunks_exact_mut(len));
        rows.for_each(|(real, imaginary)| plan.transform(real, imaginary));
    });
}
