//! Quantizes results to 8 bits while they are in registers, or in the first-level cache.

use crate::cache::prefetch_to_write;
use crate::gemm::tiles::{Correction, MAX_PANEL, TILE_ROWS};
use crate::math::ROUNDER;
use crate::vector::functions::{CHAINS, vectors};
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::window::Window;
use crate::{Epilogue, Isa};

/// Each byte `q` stands for `(q - zero) * scale`.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedSlice<'a> {
    pub data: &'a [u8],
    pub scale: f32,
    pub zero: u8,
}

impl QuantizedSlice<'_> {
    /// Dequantizes the first `V::LANES` bytes.
    #[inline(always)]
    pub(crate) fn dequantize<V: Vector>(&self, bytes: &[u8]) -> V {
        (V::widen_bytes(bytes).int_to_float() - V::splat(self.zero.into())) * V::splat(self.scale)
    }
}

/// `round(y * factor / scale) + zero`, with ties to even and NaN as 0. The result saturates to
/// `lowest..=lowest + 255`, and is stored less `lowest`: as `u8`, even if it is signed.
#[derive(Clone, Copy, Debug)]
pub struct Requantizer<'a> {
    /// One, or one for each column.
    pub factors: &'a [f32],
    pub scale: f32,
    pub zero: i16,
    pub lowest: i16,
}

impl Requantizer<'_> {
    /// Quantizes values that all have the same factor.
    pub fn quantize(&self, isa: Isa, x: &[f32], out: &mut [u8]) {
        assert!(self.factors.len() == 1 && x.len() == out.len());
        vectorized!(isa, V => {
            let (requantizer, factor) = (self.in_registers::<V>(), self.factors_at(0));
            let len = CHAINS * V::LANES;
            for (x, out) in x.chunks_exact(len).zip(out.chunks_exact_mut(len)) {
                let y = vectors!(i < CHAINS => V::load(&x[i * V::LANES..]));
                for (i, bytes) in requantizer.apply(y, factor).iter().enumerate() {
                    bytes.store_low_bytes(&mut out[i * V::LANES..]);
                }
            }
            let done = x.len() - x.len() % len;
            for (x, out) in x[done..].chunks(V::LANES).zip(out[done..].chunks_mut(V::LANES)) {
                store_some_bytes(requantizer.apply([V::load_or(x, 0.0)], factor)[0], out);
            }
        });
    }

    /// The factors of the columns from `col` on.
    #[inline(always)]
    pub(crate) fn factors_at<V: Vector>(&self, col: usize) -> V {
        if let &[factor] = self.factors { V::splat(factor) } else { V::load_or(&self.factors[col..], 0.0) }
    }

    /// Takes the raw sums of an integer product through their correction and a bias and a clamp, to bytes. They are for
    /// the columns from `first_col` on, and have whole tiles of rows.
    pub(crate) fn finish(
        &self,
        isa: Isa,
        sums: &[[f32; MAX_PANEL]],
        (correction, epilogue): (Correction, Epilogue),
        first_col: usize,
        mut out: Window<u8>,
    ) {
        let (rows, cols, ahead) = (out.rows(), out.cols(), out.rows() * out.stride());
        let tiles = &sums.as_chunks::<TILE_ROWS>().0[..rows.div_ceil(TILE_ROWS)];
        vectorized!(isa, V => {
            let requantizer = self.in_registers::<V>();
            for row in 0..rows {
                prefetch_to_write(out.row(row).as_ptr().wrapping_add(ahead));
            }
            for col in (0..cols.min(MAX_PANEL)).step_by(V::LANES) {
                let (factors, correction) = (self.factors_at::<V>(first_col + col), correction.of_columns::<V>(col));
                let bias = V::load_or(epilogue.bias.map_or(&[], |bias| &bias[col..]), 0.0);
                for (first, sums) in (0..).step_by(TILE_ROWS).zip(tiles) {
                    let y = correction.apply(vectors!(r < TILE_ROWS => V::load(&sums[r][col..])), first);
                    let y = epilogue.activation.clamp(vectors!(r < TILE_ROWS => y[r] + bias));
                    let mut out = out.part(first..rows.min(first + TILE_ROWS), col..cols.min(col + V::LANES));
                    store_rows(requantizer.apply(y, factors), &mut out);
                }
            }
        });
    }

    #[inline(always)]
    pub(crate) fn in_registers<V: Vector>(&self) -> VectorRequantizer<V> {
        let (zero, lowest) = (f32::from(self.zero), f32::from(self.lowest));
        VectorRequantizer {
            scale: (self.scale != 1.0).then_some(V::splat(self.scale)),
            limits: [V::splat(lowest - zero), V::splat(lowest + 255.0 - zero)],
            for_nan: (self.lowest != 0).then_some(V::splat(-zero)),
            offset: V::splat_int(i32::from(self.zero) - i32::from(self.lowest)),
        }
    }
}

/// A [`Requantizer`]'s constants, broadcast to vectors.
#[derive(Clone, Copy)]
pub(crate) struct VectorRequantizer<V> {
    scale: Option<V>,
    limits: [V; 2],
    /// What NaN becomes, unless that is the lower limit.
    for_nan: Option<V>,
    offset: V,
}

impl<V: Vector> VectorRequantizer<V> {
    /// The lowest byte of each lane is a result. Several vectors at once hide each other's latency.
    #[inline(always)]
    pub fn apply<const N: usize>(&self, y: [V; N], factors: V) -> [V; N] {
        let mut steps = vectors!(i < N => y[i] * factors);
        if let Some(scale) = self.scale {
            steps = vectors!(i < N => steps[i] / scale);
        }
        let [low, high] = self.limits;
        steps = vectors!(i < N => steps[i].at_most(high));
        if let Some(for_nan) = self.for_nan {
            steps = vectors!(i < N => steps[i].if_below(V::splat(f32::INFINITY), steps[i], for_nan));
        }
        steps = vectors!(i < N => low.if_below(steps[i], steps[i], low));
        vectors!(i < N => (steps[i] + V::splat(ROUNDER)).int_add(self.offset))
    }
}

/// Stores the lowest bytes of a vector in each row that `out` has.
#[inline(always)]
pub(crate) fn store_rows<V: Vector, const N: usize>(rows: [V; N], out: &mut Window<u8>) {
    if (out.rows(), out.cols()) == (N, V::LANES) {
        return rows.iter().enumerate().for_each(
            #[inline(always)]
            |(row, lanes)| lanes.store_low_bytes(out.row(row)),
        );
    }
    for (row, &lanes) in rows.iter().enumerate() {
        if row < out.rows() {
            store_some_bytes(lanes, out.row(row));
        }
    }
}

/// Stores the lowest byte of as many lanes as fit.
#[inline(always)]
pub(crate) fn store_some_bytes<V: Vector>(lanes: V, out: &mut [u8]) {
    let mut bytes = [0; MAX_LANES];
    lanes.store_low_bytes(&mut bytes);
    // A length that is known needs no call, and half a vector is the usual rest.
    match out.len() {
        len if len == V::LANES => out.copy_from_slice(&bytes[..V::LANES]),
        len if len == V::LANES / 2 => out.copy_from_slice(&bytes[..V::LANES / 2]),
        len => out.copy_from_slice(&bytes[..len]),
    }
}
