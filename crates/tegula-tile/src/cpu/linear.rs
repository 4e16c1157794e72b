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

#[inline(always)]
pub fn in_f64(c: &mut [f64], a: &[f64], b: &[f64], k: usize, n: usize) {
    for i in 0..a.len() / k {
        for step in 0..k {
            let (sums, factor, row) = (&mut c[i * n..][..n], a[i * k + step], &b[step * n..][..n]);
            for j in 0..n {
                sums[j] += factor * row[j];
            }
        }
    }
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
