//! Factorisations and triangular systems on one thread. They go a row at a time, so that each step is a vector loop.
//!
//! A matrix is a slice of its rows. Each routine is inlined, so a caller whose sizes are constants gets it unrolled.

use std::cmp::Ordering;

use tegula_core::Scalar;

use crate::ir::{Binary, Unary};
use crate::types::number::Float;
use crate::types::shape::TileShape;
use crate::types::tile::{Tile, Tile1, Tile2};

/// Bunch and Kaufman's threshold, (1 + √17) / 8, which bounds the growth of elements best.
pub const PIVOT_THRESHOLD: f64 = 0.6403882032022076;

#[inline(always)]
fn minus<T: Float>(a: T, b: T) -> T {
    a.binary(Binary::Sub, b)
}

#[inline(always)]
fn times<T: Float>(a: T, b: T) -> T {
    a.binary(Binary::Mul, b)
}

#[inline(always)]
fn over<T: Float>(a: T, b: T) -> T {
    a.binary(Binary::Div, b)
}

#[inline(always)]
fn subtract_multiple<T: Float>(row: &mut [T], factor: T, other: &[T]) {
    let other = &other[..row.len()];
    for j in 0..row.len() {
        row[j] = minus(row[j], times(factor, other[j]));
    }
}

#[inline(always)]
fn divide<T: Float>(row: &mut [T], divisor: T) {
    for x in row {
        *x = over(*x, divisor);
    }
}

/// Turns the upper triangle of a symmetric matrix into `U` with `Uᵀ·U` equal to it, and the rest into zeros. The
/// other two are scratch space, for a matrix and for one row.
#[inline(always)]
pub fn cholesky_upper<T: Float>(matrix: &mut [T], multipliers: &mut [T], row: &mut [T]) {
    let n = row.len();
    // Elimination without roots comes first, because each step waits for the one before, and the roots need not.
    for k in 0..n {
        row.copy_from_slice(&matrix[k * n..][..n]);
        for done in 0..k {
            subtract_multiple(row, matrix[done * n + k], &multipliers[done * n..]);
        }
        matrix[k * n..][..n].copy_from_slice(row);
        divide(row, matrix[k * n + k]);
        multipliers[k * n..][..n].copy_from_slice(row);
    }
    for k in 0..n {
        let row = &mut matrix[k * n..][..n];
        let root = row[k].unary(Unary::Sqrt);
        divide(row, root);
        row[..k].fill(T::ZERO);
    }
}

/// As [`cholesky_upper`], for a matrix of `n` rows in the corner of a larger one, with the result in `upper`. Each row
/// stays in registers meanwhile.
#[inline(always)]
pub fn cholesky_in_corner<T: Float, const N: usize>([matrix, multipliers, upper]: [&mut [[T; N]]; 3], n: usize) {
    let (matrix, multipliers, upper) = (&mut matrix[..n.min(N)], &mut multipliers[..n.min(N)], &mut upper[..n.min(N)]);
    for k in 0..matrix.len() {
        let mut row = matrix[k];
        for done in 0..k {
            subtract_multiple(&mut row, matrix[done][k], &multipliers[done]);
        }
        matrix[k] = row;
        let (pivot, mut scaled) = (matrix[k][k], row);
        divide(&mut scaled, pivot);
        multipliers[k] = scaled;
        divide(&mut row, pivot.unary(Unary::Sqrt));
        upper[k] = row;
    }
    for (k, row) in (0_u32..).zip(upper) {
        *row = std::array::from_fn(|j| if (j as u32) < k { T::ZERO } else { row[j] });
    }
}

/// As [`substitute`], with the same bits, for one right-hand side. A small system has too little work for vectors.
/// `strides` lead from an element of the system to the one below it, and to the one beside it.
#[inline(always)]
pub fn substitute_by_rows<T: Float>(system: &[T], [down, across]: [usize; 2], x: &mut [T], forward: bool) {
    let n = x.len();
    for step in 0..n {
        let place = |step: usize| if forward { step } else { n - 1 - step };
        let (k, row) = (place(step), &system[place(step) * down..]);
        let rest = (0..step).map(place).fold(x[k], |rest, j| minus(rest, times(x[j], row[j * across])));
        x[k] = over(rest, row[k * across]);
    }
}

#[inline(always)]
pub fn solve<T: Float, S: TileShape, const N: usize>(
    columns: &Tile2<T, N, N>,
    y: &Tile<T, S>,
    forward: bool,
) -> Tile<T, S> {
    let (mut x, mut rest) = (*y, *y);
    substitute(columns.as_slice(), rest.as_mut_slice(), x.as_mut_slice(), N, forward);
    x
}

/// Solves a triangular system of `n` equations, given its transpose, since each step needs a column. It is lower
/// triangular if the steps go `forward`. `rest` starts as the right-hand side, and is used up.
#[inline(always)]
pub fn substitute<T: Float>(columns: &[T], rest: &mut [T], x: &mut [T], n: usize, forward: bool) {
    let width = x.len() / n;
    for step in 0..n {
        let k = if forward { step } else { n - 1 - step };
        let (column, solved) = (&columns[k * n..][..n], &mut x[k * width..][..width]);
        if width == 1 {
            solved[0] = over(rest[k], column[k]);
            // The other triangle reaches only those elements of `rest` that are no longer needed.
            subtract_multiple(rest, solved[0], column);
            continue;
        }
        solved.copy_from_slice(&rest[k * width..][..width]);
        divide(solved, column[k]);
        for i in if forward { k + 1..n } else { 0..k } {
            subtract_multiple(&mut rest[i * width..][..width], column[i], solved);
        }
    }
}

/// The factors, the pivots and `info`, by [`lu`] or [`ldlt`].
#[inline(always)]
pub fn on_copy<T: Float, const N: usize>(
    matrix: &Tile2<T, N, N>,
    factorise: impl FnOnce(&mut [T], &mut [i32]) -> i32,
) -> (Tile2<T, N, N>, Tile1<i32, N>, i32) {
    let (mut factors, mut pivots) = (*matrix, Tile::generate(|_| 0));
    let info = factorise(factors.as_mut_slice(), pivots.as_mut_slice());
    (factors, pivots, info)
}

/// Factorises in place, and gives `info`.
#[inline(always)]
pub fn lu<T: Float>(a: &mut [T], pivots: &mut [i32]) -> i32 {
    let (n, mut first_zero) = (pivots.len(), None);
    for k in 0..n {
        let p = largest((k..n).map(|i| (i, a[i * n + k]))).map_or(k, |(p, _)| p);
        pivots[k] = p as i32;
        (0..n).for_each(|j| a.swap(k * n + j, p * n + j));
        if a[k * n + k] == T::ZERO {
            first_zero.get_or_insert(k);
        } else {
            eliminate_one(a, n, k);
        }
    }
    first_zero.map_or(0, |k| k as i32 + 1)
}

/// Factorises in place, and gives `info`.
#[inline(always)]
pub fn ldlt<T: Float>(a: &mut [T], pivots: &mut [i32]) -> i32 {
    let (n, mut k, mut first_zero) = (pivots.len(), 0, None);
    let mirror_column = |a: &mut [T], j: usize| (j + 1..n).for_each(|i| a[j * n + i] = a[i * n + j]);
    (0..n).for_each(|j| mirror_column(a, j));
    while k < n {
        let (p, is_pair) = choose_pivot(a, n, k);
        let last = k + usize::from(is_pair);
        (0..n).for_each(|j| a.swap(last * n + j, p * n + j));
        (0..n).for_each(|i| a.swap(i * n + last, i * n + p));
        pivots[k..=last].fill(if is_pair { -(p as i32 + 1) } else { p as i32 });
        // Rounding parts the two triangles, and the lower is the one that counts.
        (k..=last).for_each(|j| mirror_column(a, j));
        if is_pair {
            eliminate_pair(a, n, k);
        } else if a[k * n + k] == T::ZERO {
            first_zero.get_or_insert(k);
        } else {
            eliminate_one(a, n, k);
        }
        k = last + 1;
    }
    (0..n).for_each(|i| a[i * n..][i + 1..n].fill(T::ZERO));
    first_zero.map_or(0, |k| k as i32 + 1)
}

/// The first of the largest magnitudes, with its position. NaN is skipped.
#[inline(always)]
fn largest<T: Float>(elements: impl Iterator<Item = (usize, T)>) -> Option<(usize, T)> {
    let magnitudes = elements.map(|(at, x)| (at, x.unary(Unary::Abs))).filter(|&(_, x)| x >= T::ZERO);
    magnitudes.min_by(|a, b| b.1.partial_cmp(&a.1).unwrap_or(Ordering::Equal))
}

/// The row to bring forward at step `k`, and whether it makes a 2×2 block with row `k`.
fn choose_pivot<T: Float>(a: &[T], n: usize, k: usize) -> (usize, bool) {
    let Some((r, below)) = largest((k + 1..n).map(|i| (i, a[i * n + k]))) else { return (k, false) };
    let across = largest((k..n).filter(|&j| j != r).map(|j| (j, a[r * n + j]))).map_or(T::ZERO, |(_, x)| x);
    let (diagonal, threshold) = (|i: usize| a[i * n + i].unary(Unary::Abs), Scalar::Float(PIVOT_THRESHOLD).to());
    let enough = times(below, threshold);
    // The second bound can underflow, and zero is below it all the same.
    let is_too_small =
        diagonal(k) < enough && (diagonal(k) < times(enough, over(below, across)) || diagonal(k) == T::ZERO);
    if is_too_small { (r, diagonal(r) < times(across, threshold)) } else { (k, false) }
}

/// Subtracts a multiple of row `k` from each row below it, and leaves the factor in column `k`.
#[inline(always)]
fn eliminate_one<T: Float>(a: &mut [T], n: usize, k: usize) {
    let (pivot_row, below) = a[k * n..].split_at_mut(n);
    for row in below.chunks_exact_mut(n) {
        let factor = over(row[k], pivot_row[k]);
        row[k] = factor;
        subtract_multiple(&mut row[k + 1..], factor, &pivot_row[k + 1..]);
    }
}

/// The same for rows `k` and `k + 1` together.
#[inline(always)]
fn eliminate_pair<T: Float>(a: &mut [T], n: usize, k: usize) {
    let (pair, below) = a[k * n..].split_at_mut(2 * n);
    // The block is solved by elimination on its off-diagonal element, which the choice of pivot keeps from overflowing.
    let (scale, second) = (pair[n + k], pair[n + k + 1]);
    let first = over(pair[k], scale);
    let divisor = minus(scale, times(first, second));
    for row in below.chunks_exact_mut(n) {
        let (x, y) = (row[k], row[k + 1]);
        let right = over(minus(x, times(first, y)), divisor);
        let left = over(minus(y, times(second, right)), scale);
        (row[k], row[k + 1]) = (left, right);
        subtract_multiple(&mut row[k + 2..], left, &pair[k + 2..]);
        subtract_multiple(&mut row[k + 2..], right, &pair[n + k + 2..]);
    }
}
