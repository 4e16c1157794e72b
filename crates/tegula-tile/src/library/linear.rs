//! Matrix products and triangular systems.

use super::prelude::*;
use crate::builder;
use crate::ir::operator::Addition;
use crate::ir::{Op, Triangle};
use crate::stage::staged::Staged;
use crate::types::shape::RightHandSide;

#[library]
impl<T: Float, const M: usize, const N: usize> Tile2<T, M, N> {
    /// The matrix product.
    pub fn matmul<const K: usize>(&self, other: Tile2<T, N, K>) -> Tile2<T, M, K> {
        let mut product = tile::zeros::<T>([M, K]);
        product.add_matmul(*self, other);
        product
    }

    /// Adds the matrix product `a·b`. The three float types may differ, and the sum is at least as precise as this
    /// tile's type and as `f32`.
    pub fn add_matmul<A: Float, B: Float, const K: usize>(&mut self, a: Tile2<A, M, K>, b: Tile2<B, K, N>) {
        primitive!(
            cpu: cpu::linear::accumulate(self, &a, &b),
            ir: {
                stage::staged::mutate(Op::Matmul, &[self.register(), a.register(), b.register()]);
                stage::staged::unit()
            },
        )
    }

    /// Becomes `alpha·a·b + beta·self`. If `beta` is zero, not even a NaN in `self` has an effect.
    pub fn gemm<A: Float, B: Float, const K: usize>(
        &mut self,
        alpha: T,
        a: Tile2<A, M, K>,
        b: Tile2<B, K, N>,
        beta: T,
    ) {
        let mut product = tile::zeros::<T>([M, N]);
        product.add_matmul(a, b);
        *self = if beta == 0.0 { alpha * product } else { alpha * product + beta * *self };
    }
}

#[library]
impl<T: Value<Class: Supports<Addition>>, const N: usize> Tile2<T, N, N> {
    /// This matrix with `diagonal` added on its diagonal.
    pub fn add_diagonal(&self, diagonal: Tile1<T, N>) -> Self {
        tile::from_fn([N, N], |[i, j]| if i == j { self.at([i, j]) + diagonal.flat(i) } else { self.at([i, j]) })
    }
}

/// A right-hand side has shape `N` or `[N, K]`. Only the named triangle is read, with the diagonal. A zero there
/// gives infinities or NaN.
#[library]
impl<T: Float, const N: usize> Tile2<T, N, N> {
    /// The `x` with `L·x = y`, where `L` is this tile's lower triangle.
    pub fn solve_lower<S: RightHandSide<N>>(&self, y: Tile<T, S>) -> Tile<T, S> {
        primitive!(
            cpu: cpu::factor::solve(&self.transpose(), &y, true),
            ir: record_solve(self, y, Triangle::Lower, false),
        )
    }

    /// The `x` with `U·x = y`, where `U` is this tile's upper triangle.
    pub fn solve_upper<S: RightHandSide<N>>(&self, y: Tile<T, S>) -> Tile<T, S> {
        primitive!(
            cpu: cpu::factor::solve(&self.transpose(), &y, false),
            ir: record_solve(self, y, Triangle::Upper, false),
        )
    }

    /// The `x` with `L·Lᵀ·x = y`, where `L` is this tile's lower triangle: see [`cholesky`](Self::cholesky).
    pub fn cholesky_solve<S: RightHandSide<N>>(&self, y: Tile<T, S>) -> Tile<T, S> {
        let halfway = self.solve_lower(y);
        primitive!(
            cpu: cpu::factor::solve(self, &halfway, false),
            ir: record_solve(self, halfway, Triangle::Lower, true),
        )
    }
}

fn record_solve<A, Y>(matrix: Staged<A>, y: Staged<Y>, triangle: Triangle, transposed: bool) -> Staged<Y> {
    stage::tiles::each_field(y, |y| builder::Tile(matrix.register()).solve(y, triangle, transposed))
}
