//! Factorisations of square matrices.

use super::prelude::*;
use crate::builder;
use crate::stage::staged::Staged;

#[library]
impl<T: Float, const N: usize> Tile2<T, N, N> {
    /// The lower triangular `L` with `L·Lᵀ` equal to the symmetric matrix whose lower triangle this tile holds. If
    /// that is not positive definite, `L` has NaN in it.
    pub fn cholesky(&self) -> Self {
        primitive!(
            cpu: {
                let (mut upper, mut multipliers) = (self.transpose(), [[T::ZERO; N]; N]);
                cpu::factor::cholesky_upper(upper.as_mut_slice(), multipliers.as_flattened_mut(), &mut [T::ZERO; N]);
                upper.transpose()
            },
            ir: stage::tiles::each_field(self, builder::Tile::cholesky),
        )
    }

    /// `(lu, pivots, info)`, by row pivoting on the first largest magnitude.
    ///
    /// `lu` has `U` on and above the diagonal, and `L`, whose own diagonal is 1, below. Step `k` exchanged rows `k`
    /// and `pivots[k]`. `info` is 0, or 1 more than the index of the first pivot that is exactly zero.
    pub fn lu(&self) -> (Self, Tile1<i32, N>, i32) {
        primitive!(
            cpu: cpu::factor::on_copy(self, cpu::factor::lu),
            ir: packed(builder::Tile(self.register()).lu()),
        )
    }

    /// `(ld, pivots, info)` with `P·A·Pᵀ = L·D·Lᵀ`, by Bunch and Kaufman's method, for the symmetric `A` whose lower
    /// triangle this tile holds.
    ///
    /// `ld` has `D`'s diagonal, the other element of each 2×2 block at `[k + 1, k]`, `L` elsewhere below, and zero
    /// above. `pivots[k] = p ≥ 0` is a 1×1 block, after exchanging `k` and `p`. `pivots[k] = pivots[k + 1] = -(p + 1)`
    /// is a 2×2 block, after exchanging `k + 1` and `p`. `info` is as for [`lu`](Self::lu).
    pub fn ldlt(&self) -> (Self, Tile1<i32, N>, i32) {
        primitive!(
            cpu: cpu::factor::on_copy(self, cpu::factor::ldlt),
            ir: packed(builder::Tile(self.register()).ldlt()),
        )
    }
}

fn packed<T>((factors, pivots, info): (builder::Tile, builder::Tile, builder::Value)) -> Staged<T> {
    Staged::holding(vec![factors.0, pivots.0, info.0])
}
