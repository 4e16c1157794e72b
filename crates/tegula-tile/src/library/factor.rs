//! Factorisations of square matrices. Each step of each updates the whole tile at once.

use super::prelude::*;

/// Bunch and Kaufman's threshold, (1 + √17) / 8, which bounds the growth of elements best.
const THRESHOLD: f64 = 0.6403882032022076;

#[library]
fn exchanged(i: i32, a: i32, b: i32) -> i32 {
    if i == a {
        b
    } else if i == b {
        a
    } else {
        i
    }
}

#[library]
impl<T: Float, const N: usize> Tile2<T, N, N> {
    /// The lower triangular `L` with `L·Lᵀ` equal to the symmetric matrix whose lower triangle this tile holds. If
    /// that is not positive definite, `L` has NaN in it.
    pub fn cholesky(&self) -> Self {
        // In the transpose, the column that a step needs is a row.
        let mut upper = self.transpose();
        on_cpu!({
            cpu::linear::cholesky_upper(&mut upper);
            return upper.transpose();
        });
        for k in 0..N {
            let root = upper.at([k, k]).sqrt();
            let row = tile::from_fn(N, |[j]| if j == k { root } else { upper.at([k, j]) / root });
            upper = tile::from_fn([N, N], |[i, j]| {
                let own = upper.at([i, j]);
                if i == k {
                    row.flat(j)
                } else if i > k {
                    own - row.flat(i) * row.flat(j)
                } else {
                    own
                }
            });
        }
        tile::from_fn([N, N], |[i, j]| if j <= i { upper.at([j, i]) } else { 0.0 })
    }

    /// `(lu, pivots, info)`, by row pivoting on the first largest magnitude.
    ///
    /// `lu` has `U` on and above the diagonal, and `L`, whose own diagonal is 1, below. Step `k` exchanged rows `k`
    /// and `pivots[k]`. `info` is 0, or 1 more than the index of the first pivot that is exactly zero.
    pub fn lu(&self) -> (Self, Tile1<i32, N>, i32) {
        let (mut lu, mut pivots, mut info) = (*self, tile::zeros::<i32>(N), 0);
        for k in 0..N {
            let p = tile::from_fn(N, |[i]| if i >= k { lu.at([i, k]).abs() } else { -1.0 }).argmax().max(k);
            let pivot = lu.at([p, k]);
            pivots[k] = p;
            if pivot == 0.0 && info == 0 {
                info = k + 1;
            }
            lu = tile::from_fn([N, N], |[i, j]| {
                let row = exchanged(i, k, p);
                let (own, factor) = (lu.at([row, j]), lu.at([row, k]) / pivot);
                if i <= k || j < k || pivot == 0.0 {
                    own
                } else if j == k {
                    factor
                } else {
                    own - factor * lu.at([p, j])
                }
            });
        }
        (lu, pivots, info)
    }

    /// `(ld, pivots, info)` with `P·A·Pᵀ = L·D·Lᵀ`, by Bunch and Kaufman's method, for the symmetric `A` whose lower
    /// triangle this tile holds.
    ///
    /// `ld` has `D`'s diagonal, the other element of each 2×2 block at `[k + 1, k]`, `L` elsewhere below, and zero
    /// above. `pivots[k] = p ≥ 0` is a 1×1 block, after exchanging `k` and `p`. `pivots[k] = pivots[k + 1] = -(p + 1)`
    /// is a 2×2 block, after exchanging `k + 1` and `p`. `info` is as for [`lu`](Self::lu).
    pub fn ldlt(&self) -> (Self, Tile1<i32, N>, i32) {
        let mut a = tile::from_fn([N, N], |[i, j]| self.at([i.max(j), i.min(j)]));
        let (mut pivots, mut info, mut k) = (tile::zeros::<i32>(N), 0, 0);
        while k < N {
            let (p, is_pair) = a.choose_pivot(k);
            let last = k + is_pair as i32;
            a = tile::from_fn([N, N], |[i, j]| a.at([exchanged(i, last, p), exchanged(j, last, p)]));
            pivots[k] = if is_pair { -(p + 1) } else { p };
            pivots[last] = pivots[k];
            if is_pair {
                a = a.eliminate_pair(k);
            } else if a.at([k, k]) != 0.0 {
                a = a.eliminate_one(k);
            } else if info == 0 {
                info = k + 1;
            }
            k = last + 1;
        }
        (tile::from_fn([N, N], |[i, j]| if j <= i { a.at([i, j]) } else { 0.0 }), pivots, info)
    }

    /// The row to bring forward at step `k`, and whether it makes a 2×2 block with row `k`.
    fn choose_pivot(&self, k: i32) -> (i32, bool) {
        let below = tile::from_fn(N, |[i]| if i > k { self.at([i, k]).abs() } else { 0.0 });
        let (diagonal, largest, r, threshold) = (self.at([k, k]).abs(), below.max(), below.argmax(), THRESHOLD as T);
        let across = tile::from_fn(N, |[j]| if j >= k && j != r { self.at([r, j]).abs() } else { 0.0 }).max();
        if diagonal < threshold * largest && diagonal < threshold * largest * (largest / across) {
            (r, self.at([r, r]).abs() < threshold * across)
        } else {
            (k, false)
        }
    }

    fn eliminate_one(&self, k: i32) -> Self {
        tile::from_fn([N, N], |[i, j]| {
            let (own, factor) = (self.at([i, j]), self.at([i, k]) / self.at([k, k]));
            if i <= k || j < k {
                own
            } else if j == k {
                factor
            } else {
                own - factor * self.at([j, k])
            }
        })
    }

    fn eliminate_pair(&self, k: i32) -> Self {
        // Scaled by the block's largest element, its determinant neither overflows nor vanishes.
        let scale = self.at([k + 1, k]);
        let (first, second) = (self.at([k, k]) / scale, self.at([k + 1, k + 1]) / scale);
        let divisor = (first * second - 1.0) * scale;
        tile::from_fn([N, N], |[i, j]| {
            let (own, x, y) = (self.at([i, j]), self.at([i, k]), self.at([i, k + 1]));
            let (left, right) = ((second * x - y) / divisor, (first * y - x) / divisor);
            if i <= k + 1 || j < k {
                own
            } else if j <= k + 1 {
                if j == k { left } else { right }
            } else {
                own - left * self.at([j, k]) - right * self.at([j, k + 1])
            }
        })
    }
}
