//! Quantizes results to 8 bits, and dequantizes inputs, while they are in registers.

use crate::Isa;
use crate::gemm::tiles::{MAX_PANEL, MAX_VECTORS};
use crate::math::ROUNDER;
use crate::vector::functions::vectors;
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::window::Window;

/// Each byte `q` stands for `(q - zero) * scale`.
#[derive(Clone, Copy, Debug)]
pub struct QuantizedSlice<'a> {
    pub data: &'a [u8],
    pub scale: f32,
    pub zero: f32,
}

impl QuantizedSlice<'_> {
    /// Dequantizes the first `V::LANES` bytes.
    #[inline(always)]
    pub(crate) fn dequantize<V: Vector>(self, bytes: &[u8]) -> V {
        (V::widen_bytes(bytes).int_to_float() - V::splat(self.zero)) * V::splat(self.scale)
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
            for (x, out) in x.chunks_exact(V::LANES).zip(out.chunks_exact_mut(V::LANES)) {
                requantizer.store(V::load(x), factor, out);
            }
            let done = x.len() / V::LANES * V::LANES;
            if done < x.len() {
                requantizer.store_few(V::load_or(&x[done..], 0.0), factor, &mut out[done..]);
            }
        });
    }

    /// The factors of the columns from `col` on.
    #[inline(always)]
    pub(crate) fn factors_at<V: Vector>(&self, col: usize) -> V {
        if let &[factor] = self.factors { V::splat(factor) } else { V::load_or(&self.factors[col..], 0.0) }
    }

    /// Quantizes rows of up to a panel's columns, from `first_col` on. The rows of `floats` are [`MAX_PANEL`] apart.
    #[inline(always)]
    pub(crate) fn quantize_panel<V: Vector>(&self, floats: &[f32], first_col: usize, mut out: Window<u8>) {
        let (requantizer, cols) = (self.in_registers::<V>(), out.cols());
        let factors = vectors!(i < MAX_VECTORS => self.factors_at(first_col + cols.min(i * V::LANES)));
        let whole = cols / V::LANES;
        for (row, floats) in floats.as_chunks::<MAX_PANEL>().0.iter().enumerate() {
            let out = out.row(row);
            for (i, &factors) in factors.iter().enumerate().take(whole) {
                requantizer.store(V::load(&floats[i * V::LANES..]), factors, &mut out[i * V::LANES..]);
            }
            if whole * V::LANES < cols {
                requantizer.store_few(
                    V::load(&floats[whole * V::LANES..]),
                    factors[whole],
                    &mut out[whole * V::LANES..],
                );
            }
        }
    }

    #[inline(always)]
    pub(crate) fn in_registers<V: Vector>(&self) -> VectorRequantizer<V> {
        let (zero, lowest) = (f32::from(self.zero), f32::from(self.lowest));
        VectorRequantizer {
            scale: (self.scale != 1.0).then_some(V::splat(self.scale)),
            limits: [V::splat(lowest - zero), V::splat(lowest + 255.0 - zero)],
            for_nan: V::splat(-zero),
            offset: V::splat_int(i32::from(self.zero) - i32::from(self.lowest)),
        }
    }
}

/// A [`Requantizer`]'s constants, broadcast to vectors.
#[derive(Clone, Copy)]
pub(crate) struct VectorRequantizer<V> {
    scale: Option<V>,
    limits: [V; 2],
    for_nan: V,
    offset: V,
}

impl<V: Vector> VectorRequantizer<V> {
    /// Writes a byte for each lane.
    #[inline(always)]
    pub fn store(&self, y: V, factors: V, out: &mut [u8]) {
        let steps = if let Some(scale) = self.scale { y * factors / scale } else { y * factors };
        let steps = steps.at_least(self.limits[0]).at_most(self.limits[1]);
        let steps = steps.if_below(V::splat(f32::INFINITY), steps, self.for_nan);
        (steps + V::splat(ROUNDER)).int_add(self.offset).store_low_bytes(out);
    }

    /// As [`store`](Self::store), where `out` is shorter than a vector.
    #[inline(always)]
    fn store_few(&self, y: V, factors: V, out: &mut [u8]) {
        let mut bytes = [0; MAX_LANES];
        self.store(y, factors, &mut bytes);
        out.copy_from_slice(&bytes[..out.len()]);
    }
}
