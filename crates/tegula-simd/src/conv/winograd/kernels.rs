//! Applies the input, filter and output transforms to memory. Transformed values are stored in one plane for each
//! interpolation point.
#![allow(unsafe_code)]

use super::transform;
use crate::Epilogue;
use crate::vector::functions::each_vector;
use crate::vector::{Vector, compiled_for};
use crate::window::Window;

/// Transforms `N` pixels, each of which is a combination of `K` pixels above one another. Row `i` of `out` is the
/// plane of point `i`, and its columns fill at least a vector.
#[inline(always)]
pub(super) fn input<V: Vector, const N: usize, const K: usize>(
    pixels: &[[&[f32]; N]; K],
    factors: &[f32],
    out: Window,
) {
    transform_all(pixels, factors, out, transform::input::<V, N>);
}

/// Likewise for `R` taps, each a combination of `K`.
pub(super) fn filter<V: Vector, const N: usize, const R: usize, const K: usize>(
    taps: &[[&[f32]; R]; K],
    factors: &[f32],
    out: Window,
) {
    compiled_for!(V, transform_all(taps, factors, out, transform::filter::<V, N, R>));
}

/// If `K` is 1 the factor is taken to be 1.
#[inline(always)]
fn transform_all<V: Vector, const IN: usize, const OUT: usize, const K: usize>(
    from: &[[&[f32]; IN]; K],
    factors: &[f32],
    mut out: Window,
    transform: impl Fn([V; IN]) -> [V; OUT],
) {
    let (len, plane, factors) = (out.cols(), out.stride(), &factors[..K]);
    assert!(out.rows() == OUT && len >= V::LANES && from.as_flattened().iter().all(|values| values.len() >= len));
    // A last vector that would be short overlaps the one before it.
    for at in (0..len).step_by(V::LANES).map(|at| at.min(len - V::LANES)) {
        let mut values = [V::zero(); IN];
        for (i, value) in values.iter_mut().enumerate() {
            for k in 0..K {
                // SAFETY: each slice has `len` values.
                let part = unsafe { V::read(from[k][i].as_ptr().add(at)) };
                *value = match k {
                    _ if K == 1 => part,
                    0 => part * V::splat(factors[k]),
                    _ => part.mul_add(V::splat(factors[k]), *value),
                };
            }
        }
        for (point, value) in transform(values).iter().enumerate() {
            // SAFETY: the window has `OUT` rows of `len`.
            unsafe { value.write(out.as_mut_ptr().add(point * plane + at)) };
        }
    }
}

/// A line of a tile's outputs, and what to do with it.
pub(super) struct Line<'a> {
    /// A row for each of up to `M` pixels.
    pub out: Window<'a>,
    pub factor: f32,
    /// The addends, and the activation if it is a clamp. For lines that accumulate onto the output, only the
    /// activation.
    pub epilogue: Epilogue<'a>,
    pub accumulate: bool,
}

/// Transforms one tile's products back, whose planes are `plane` apart, and adds them to each of `lines`. Returns a
/// vector that is all zeros if the products were all finite.
#[inline(always)]
pub(super) fn output<V: Vector, const N: usize, const M: usize>(
    products: &[f32],
    plane: usize,
    cols: usize,
    lines: &mut [Option<Line>],
) -> V {
    assert!(plane.saturating_mul(N - 1).saturating_add(cols.next_multiple_of(V::LANES)) <= products.len());
    for Line { out, epilogue, .. } in lines.iter().flatten() {
        assert!(out.cols() == cols);
        epilogue.check(out);
    }
    let mut check = V::zero();
    each_vector!(V, (at, len) in cols, {
        let mut values = [V::zero(); N];
        for (point, value) in values.iter_mut().enumerate() {
            // SAFETY: the planes were checked above.
            *value = unsafe { V::read(products.as_ptr().add(point * plane + at)) };
        }
        let values = transform::output::<V, N, M>(values);
        // Every product contributes to one of these two outputs, so they are enough to detect a NaN or an infinity.
        check = (values[0] + values[M - 1]).mul_add(V::zero(), check);
        for Line { out, factor, epilogue, accumulate } in lines.iter_mut().flatten() {
            let (start, limits) = (out.as_mut_ptr(), epilogue.activation.limits());
            let addend = if *accumulate { Some(start.cast_const()) } else { epilogue.residual.map(<[f32]>::as_ptr) };
            let bias = if let Some(bias) = epilogue.bias { V::load_or(&bias[at..][..len], 0.0) } else { V::zero() };
            for (pixel, value) in values.iter().enumerate() {
                if pixel < out.rows() {
                    let (offset, mut value) = (pixel * out.stride() + at, value.mul_add(V::splat(*factor), bias));
                    if let Some(addend) = addend {
                        // SAFETY: the addend is laid out as the window, in which this vector lies.
                        value = value + unsafe { V::load_or(std::slice::from_raw_parts(addend.add(offset), len), 0.0) };
                    }
                    if let Some((low, high)) = limits {
                        value = value.at_least(V::splat(low)).at_most(V::splat(high));
                    }
                    // SAFETY: as above.
                    value.store_some(unsafe { std::slice::from_raw_parts_mut(start.add(offset), len) });
                }
            }
        }
    });
    check
}
