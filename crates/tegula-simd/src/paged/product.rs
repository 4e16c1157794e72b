//! A few rows of `f32` times panels of a page, which are widened in registers. Both of attention's products are this.

use super::PAGE;
use crate::Isa;
use crate::cache::{LINE, prefetch};
use crate::vector::{Vector, compiled_for, dispatch};

/// The most rows in a tile.
pub const TILE_ROWS: usize = 6;

/// Some rows of a panel.
#[derive(Clone, Copy, Default)]
pub struct Segment<'a> {
    pub rows: &'a [u8],
    /// As much of this is prefetched on the way.
    pub upcoming: &'a [u8],
}

/// `a` times the segments' rows, one after another. The result has [`PAGE`] columns.
pub struct Product<'a> {
    pub a: &'a [f32],
    pub a_stride: usize,
    pub segments: &'a [Segment<'a>],
    pub out: &'a mut [f32],
    pub out_stride: usize,
    /// Whether the sums go on from what `out` holds.
    pub accumulates: bool,
}

/// The rows of the next tile, when `left` are left. Tiles of one row are the least efficient, and five has no kernel.
pub fn tile_rows(left: usize) -> usize {
    match left {
        5 => 3,
        7 | 8 => 4,
        _ => left.min(TILE_ROWS),
    }
}

/// The kernel for a number of rows that [`tile_rows`] gave.
pub fn kernel(isa: Isa, is_half: bool, rows: usize) -> fn(Product) {
    dispatch!(isa, V => if is_half { for_rows::<V, 2>(rows) } else { for_rows::<V, 4>(rows) })
}

fn for_rows<V: Vector, const BYTES: usize>(rows: usize) -> fn(Product) {
    match rows {
        1 => multiply::<V, BYTES, 1>,
        2 => multiply::<V, BYTES, 2>,
        3 => multiply::<V, BYTES, 3>,
        4 => multiply::<V, BYTES, 4>,
        _ => multiply::<V, BYTES, TILE_ROWS>,
    }
}

fn multiply<V: Vector, const BYTES: usize, const R: usize>(product: Product) {
    let Product { a, a_stride, segments, out, out_stride, accumulates } = product;
    compiled_for!(V, {
        // At most twelve sums, which leaves four registers for the factors.
        let vectors = const { if R <= 3 && 4 * V::LANES <= PAGE { 4 } else { 2 } };
        for col in (0..PAGE).step_by(vectors * V::LANES) {
            let mut sums = [[V::zero(); 4]; R];
            if accumulates {
                for (r, sums) in sums.iter_mut().enumerate() {
                    for (c, sum) in sums[..vectors].iter_mut().enumerate() {
                        *sum = V::load(&out[r * out_stride + col + c * V::LANES..]);
                    }
                }
            }
            let mut start = 0;
            for segment in segments {
                let (depth, mut factors) = (segment.rows.len() / (PAGE * BYTES), [&[][..]; R]);
                for (r, factors) in factors.iter_mut().enumerate() {
                    *factors = &a[r * a_stride + start..][..depth];
                }
                for (k, row) in (0..depth).zip(segment.rows.chunks_exact(PAGE * BYTES)) {
                    for line in 0..PAGE * BYTES / LINE {
                        prefetch(segment.upcoming.as_ptr().wrapping_add(k * PAGE * BYTES + line * LINE));
                    }
                    let row = &row[col * BYTES..][..vectors * V::LANES * BYTES];
                    // The shorter side stays in registers, while the longer one goes by.
                    if R > vectors {
                        let b = [widen::<V, BYTES>(row, 0), widen::<V, BYTES>(row, 1)];
                        for (sums, factors) in sums.iter_mut().zip(factors) {
                            let factor = V::splat(factors[k]);
                            [sums[0], sums[1]] = [factor.mul_add(b[0], sums[0]), factor.mul_add(b[1], sums[1])];
                        }
                    } else {
                        for c in 0..vectors {
                            let b = widen::<V, BYTES>(row, c);
                            for (sums, factors) in sums.iter_mut().zip(factors) {
                                sums[c] = V::splat(factors[k]).mul_add(b, sums[c]).pinned();
                            }
                        }
                    }
                }
                start += depth;
            }
            for (r, sums) in sums.iter().enumerate() {
                for (c, sum) in sums[..vectors].iter().enumerate() {
                    sum.store(&mut out[r * out_stride + col + c * V::LANES..]);
                }
            }
        }
    });
}

#[inline(always)]
fn widen<V: Vector, const BYTES: usize>(row: &[u8], vector: usize) -> V {
    let bytes = &row[vector * V::LANES * BYTES..];
    if BYTES == 2 { V::load_halves::<false>(bytes) } else { V::load_bytes(bytes) }
}
