//! Products and transposes on one thread, through the kernels of the built-in ops.

use tegula_core::DType;
use tegula_simd::{Matrix, matmul, rows};

use super::execute::isa;
use super::support::cast;
use crate::types::number::Float;
use crate::types::tile::{Tile2, downcast, downcast_mut};
use crate::types::value::Value;

/// Adds `a·b` to `c`.
#[inline(always)]
pub fn accumulate<C: Float, A: Float, B: Float, const M: usize, const K: usize, const N: usize>(
    c: &mut Tile2<C, M, N>,
    a: &Tile2<A, M, K>,
    b: &Tile2<B, K, N>,
) {
    if const { matches!(C::DTYPE, DType::F64) } {
        let mut sum = cast::<f64, _>(c);
        in_f64(sum.as_mut_slice(), cast::<f64, _>(a).as_slice(), cast::<f64, _>(b).as_slice(), K, N);
        *c = cast::<C, _>(&sum);
    } else if const { matches!((C::DTYPE, A::DTYPE, B::DTYPE), (DType::F32, DType::F32, DType::F32)) } {
        if let (Some(c), Some(a), Some(b)) =
            (downcast_mut(c.as_mut_slice()), downcast(a.as_slice()), downcast(b.as_slice()))
        {
            in_f32(c, a, b, K, N);
        }
    } else {
        let mut sum = cast::<f32, _>(c);
        in_f32(sum.as_mut_slice(), cast::<f32, _>(a).as_slice(), cast::<f32, _>(b).as_slice(), K, N);
        *c = cast::<C, _>(&sum);
    }
}

#[inline(always)]
pub fn in_f32(c: &mut [f32], a: &[f32], b: &[f32], k: usize, n: usize) {
    matmul::tile(isa(), Matrix::row_major(a, a.len() / k, k), Matrix::row_major(b, k, n), c, true);
}

pub fn in_f64(c: &mut [f64], a: &[f64], b: &[f64], k: usize, n: usize) {
    isa().vectorize(
        #[inline(always)]
        || {
            for (sums, factors) in c.chunks_exact_mut(n).zip(a.chunks_exact(k)) {
                let rest = add_strips::<32>(sums, factors, b, n);
                let rest = add_strips::<4>(rest, factors, b, n);
                add_strips::<1>(rest, factors, b, n);
            }
        },
    );
}

/// For the last sums of a row, of which `WIDTH` at a time stay in registers. It gives those that are left over.
#[inline(always)]
fn add_strips<'a, const WIDTH: usize>(sums: &'a mut [f64], factors: &[f64], b: &[f64], n: usize) -> &'a mut [f64] {
    let (first, (strips, rest)) = (n - sums.len(), sums.as_chunks_mut::<WIDTH>());
    for (number, strip) in strips.iter_mut().enumerate() {
        let mut held = *strip;
        for (step, factor) in factors.iter().enumerate() {
            let terms = &b[step * n + first + number * WIDTH..][..WIDTH];
            for j in 0..WIDTH {
                held[j] += factor * terms[j];
            }
        }
        *strip = held;
    }
    rest
}

#[inline(always)]
pub fn transpose<T: Value>(from: &[T], to: &mut [T], rows: usize, cols: usize) {
    transpose_rows((from, cols), (to, rows), rows, cols);
}

/// Each matrix comes with the distance between its rows.
#[inline(always)]
pub fn transpose_rows<T: Value>(
    (from, row_stride): (&[T], usize),
    (to, stride): (&mut [T], usize),
    rows: usize,
    cols: usize,
) {
    if let (true, Some(from), Some(to)) = (rows >= 8 && cols >= 8, downcast::<_, f32>(from), downcast_mut::<_, f32>(to))
    {
        let from = Matrix { data: bytemuck::cast_slice(from), rows, cols, row_stride, col_stride: 1 };
        return rows::transpose_into(isa(), from, bytemuck::cast_slice_mut(to), stride);
    }
    for col in 0..cols {
        for row in 0..rows {
            to[col * stride + row] = from[row * row_stride + col];
        }
    }
}
