//! The discrete Fourier transform.

use std::f64::consts::TAU;

use super::prelude::*;
use crate::types::tile::downcast_mut;

/// A `Vec2` is a complex number. The last axis is transformed, and may have any length `N`; the time grows with `N`
/// times the sum of its prime factors. Neither direction is scaled, so both together multiply by `N`.
#[library]
impl<T: Float, S: TileShape> Tile<Vec2<T>, S> {
    /// `X[k] = Σ x[j]·exp(-2πi·jk/N)`.
    pub fn fft(&self) -> Self {
        self.transform(false)
    }

    /// `x[j] = Σ X[k]·exp(2πi·jk/N)`.
    pub fn ifft(&self) -> Self {
        self.transform(true)
    }

    /// Stockham's algorithm, one prime factor at a time.
    fn transform(&self, inverse: bool) -> Self {
        let (mut x, n) = (*self, S::Row::LEN);
        on_cpu!(if let (true, Some(rows)) = (S::Row::LEN.is_power_of_two() && n > 1, downcast_mut(x.as_mut_slice())) {
            cpu::fft::transform(rows, S::Row::LEN, inverse);
            return x;
        });
        let turn = if inverse { TAU as T } else { -(TAU as T) };
        let roots = tile::generate(shape_of::<S::Row>(), |k| {
            let angle = turn * ((if 2 * k > n { k - n } else { k }) as T / n as T);
            Vec2::new(angle.cos(), angle.sin())
        });
        let (mut done, mut radix) = (1, 2);
        while done < n {
            while n / done % radix != 0 {
                radix += 1;
            }
            x = tile::generate(self.shape(), |position| {
                let (row, k) = (position - position % n, position % n);
                let (within_run, residue, group) = (k % done, k / done % radix, k / (done * radix));
                let (mut sum, mut root) = (Vec2::<T>::ZERO, done * group * residue);
                for term in 0..radix {
                    let (a, b) = (x.flat(row + within_run + done * group + term * (n / radix)), roots.flat(root));
                    sum += Vec2::new(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
                    root = (root + residue * (n / radix)) % n;
                }
                sum
            });
            done *= radix;
        }
        x
    }
}
