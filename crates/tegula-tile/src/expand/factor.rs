//! Factorisations and triangular systems. Each step of each updates the whole tile at once.

use tegula_core::DType;

use crate::builder::{Tile, Value, Variable, branch, for_range, from_fn, generate, repeat_while};
use crate::cpu::factor::PIVOT_THRESHOLD;
use crate::ir::{Binary, Reg, Triangle};

/// The number of rows.
fn order(matrix: Tile) -> usize {
    matrix.extents()[0]
}

fn for_each_step(matrix: Tile, step: impl FnOnce(Value)) {
    for_range(Value::index(0), Value::index(order(matrix)), 1, step);
}

fn square(like: Tile, element: impl Fn(Value, Value) -> Value) -> Tile {
    from_fn([order(like); 2], |[i, j]| element(i, j))
}

pub fn cholesky(matrix: Tile) -> Tile {
    // In the transpose, the column that a step needs is a row.
    let upper = matrix.transpose().to_variable();
    for_each_step(matrix, |k| {
        let root = upper.get([k, k]).sqrt();
        let row = from_fn([order(matrix)], |[j]| j.eq(k).choose(root, upper.get([k, j]) / root));
        upper.set(square(matrix, |i, j| {
            let (own, in_row) = (upper.get([i, j]), row.at(j));
            i.eq(k).choose(in_row, i.gt(k).choose(own - row.at(i) * in_row, own))
        }));
    });
    square(matrix, |i, j| j.le(i).choose(upper.get([j, i]), 0))
}

pub fn solve(matrix: Tile, y: Tile, triangle: Triangle, transposed: bool) -> Tile {
    // Each step needs a column of the system, and reads that as a row.
    let (columns, x) = (if transposed { matrix } else { matrix.transpose() }, y.to_variable());
    let (forward, width) = ((triangle == Triangle::Lower) != transposed, (y.register().elements() / order(y)) as i32);
    for_each_step(matrix, |step| {
        let k = if forward { step } else { Value::index(order(matrix) - 1) - step };
        let diagonal = columns.get([k, k]);
        let [next] = generate(&y.extents(), |number| {
            let (i, own, solved) = (number / width, x.at(number), x.at(k * width + number % width) / diagonal);
            let is_later = if forward { i.gt(k) } else { i.lt(k) };
            [i.eq(k).choose(solved, is_later.choose(own - columns.get([k, i]) * solved, own))]
        });
        x.set(next);
    });
    x
}

fn exchanged(i: Value, a: Value, b: Value) -> Value {
    i.eq(a).choose(b, i.eq(b).choose(a, i))
}

/// The largest of some magnitudes, and its first position.
fn largest(magnitudes: Tile) -> (Value, Value) {
    let largest = magnitudes.reduce_by(Binary::Max);
    (largest, magnitudes.position_of(largest))
}

pub fn lu(matrix: Tile) -> Vec<Reg> {
    let (lu, pivots) = (matrix.to_variable(), Tile::variable(DType::I32, &[order(matrix)]));
    let info = Variable::new(Value::index(0));
    for_each_step(matrix, |k| {
        let p = largest(from_fn([order(matrix)], |[i]| i.ge(k).choose(lu.get([i, k]).abs(), -1))).1.max(k);
        let pivot = lu.get([p, k]);
        pivots.set_at(k, p);
        info.set((pivot.eq(0) & info.get().eq(0)).choose(k + 1, info.get()));
        lu.set(square(matrix, |i, j| {
            let row = exchanged(i, k, p);
            let (own, factor) = (lu.get([row, j]), lu.get([row, k]) / pivot);
            (i.le(k) | j.lt(k) | pivot.eq(0)).choose(own, j.eq(k).choose(factor, own - factor * lu.get([p, j])))
        }));
    });
    vec![lu.0, pivots.0, info.0]
}

pub fn ldlt(matrix: Tile) -> Vec<Reg> {
    let a = square(matrix, |i, j| matrix.get([i.max(j), i.min(j)])).to_variable();
    let pivots = Tile::variable(DType::I32, &[order(matrix)]);
    let [next, info] = [(); 2].map(|()| Variable::new(Value::index(0)));
    let step = || {
        let k = next.get();
        let (p, is_pair) = choose_pivot(a, k);
        let (last, entry) = (k + is_pair.cast(DType::I32), is_pair.choose(-(p + 1), p));
        a.set(square(a, |i, j| a.get([exchanged(i, last, p), exchanged(j, last, p)])));
        pivots.set_at(k, entry);
        pivots.set_at(last, entry);
        let note_zero = || info.set(info.get().eq(0).choose(k + 1, info.get()));
        let single = || branch(a.get([k, k]).ne(0), || a.set(eliminate_one(a, k)), note_zero);
        branch(is_pair, || a.set(eliminate_pair(a, k)), single);
        next.set(last + 1);
    };
    repeat_while(|| next.get().lt(order(matrix) as i32), step);
    vec![square(a, |i, j| j.le(i).choose(a.get([i, j]), 0)).0, pivots.0, info.0]
}

/// The row to bring forward at step `k`, and whether it makes a 2×2 block with row `k`.
fn choose_pivot(a: Tile, k: Value) -> (Value, Value) {
    let (below, r) = largest(from_fn([order(a)], |[i]| i.gt(k).choose(a.get([i, k]).abs(), 0)));
    let across = from_fn([order(a)], |[j]| (j.ge(k) & j.ne(r)).choose(a.get([r, j]).abs(), 0)).reduce_by(Binary::Max);
    let (diagonal, enough) = (a.get([k, k]).abs(), below * PIVOT_THRESHOLD);
    let is_too_small = diagonal.lt(enough) & (diagonal.lt(enough * (below / across)) | diagonal.eq(0));
    (is_too_small.choose(r, k), is_too_small & a.get([r, r]).abs().lt(across * PIVOT_THRESHOLD))
}

fn eliminate_one(a: Tile, k: Value) -> Tile {
    square(a, |i, j| {
        let (own, factor) = (a.get([i, j]), a.get([i, k]) / a.get([k, k]));
        (i.le(k) | j.lt(k)).choose(own, j.eq(k).choose(factor, own - factor * a.get([j, k])))
    })
}

fn eliminate_pair(a: Tile, k: Value) -> Tile {
    let last = k + 1;
    let (scale, second) = (a.get([last, k]), a.get([last, last]));
    let first = a.get([k, k]) / scale;
    let divisor = scale - first * second;
    square(a, |i, j| {
        let (own, x, y) = (a.get([i, j]), a.get([i, k]), a.get([i, last]));
        let right = (x - first * y) / divisor;
        let left = (y - second * right) / scale;
        let reduced = own - left * a.get([j, k]) - right * a.get([j, last]);
        (i.le(last) | j.lt(k)).choose(own, j.eq(k).choose(left, j.eq(last).choose(right, reduced)))
    })
}
