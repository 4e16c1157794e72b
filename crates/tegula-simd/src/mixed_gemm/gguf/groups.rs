//! One group of a panel's weights, packed or unpacked, and its product with some rows.

use std::marker::PhantomData;

use super::form::{Form, Planes, SPAN, form};
use super::rows::{HEADER, SCALE, START, SUM};
use crate::gemm::tiles::MAX_VECTORS;
use crate::int8::dot::ByteDot;
use crate::vector::Vector;

/// A vector for each part of a panel's width.
pub(super) type Vectors<V> = [V; MAX_VECTORS];

/// Evaluates `$body` for each `$index` below `$len`, which is at most 8. The compiler would not always unroll a loop, and
/// only then are the shifts constants.
macro_rules! unrolled {
    ($index:ident < $len:expr, $body:expr) => {
        unrolled!($index < $len, $body, 0 1 2 3 4 5 6 7)
    };
    ($index:ident < $len:expr, $body:expr, $($value:literal)*) => {$({
        let $index: usize = $value;
        if const { $value < $len } {
            $body
        }
    })*};
}
pub(super) use unrolled;

pub(super) trait Group<V> {
    /// The bytes of a quad, in each column of one vector.
    fn quants(&self, quad: usize, vector: usize) -> V;
    /// The scales if `half` is 0, and the offsets if it is 1.
    fn scales(&self, half: usize, vector: usize) -> V;
}

/// Adds one group's products to the totals of `R` rows. Every product goes through this, and so has the same bits.
#[inline(always)]
pub(super) fn add_group<D: ByteDot, const F: usize, const R: usize>(
    records: [&[f32]; R],
    group: &impl Group<D::V>,
    totals: &mut [Vectors<D::V>; R],
) {
    let (form, vectors) = (const { form::<F>() }, D::V::TILE_VECTORS);
    let mut sums = [[D::V::zero(); MAX_VECTORS]; R];
    if form.center() != D::mixed_center(form.bits()).into() {
        for r in 0..R {
            sums[r] = [D::V::splat(records[r][START]); MAX_VECTORS];
        }
    }
    unrolled!(quad < self::form::<F>().group / 4, {
        let mut quants = [D::V::zero(); MAX_VECTORS];
        for (c, quants) in quants[..vectors].iter_mut().enumerate() {
            *quants = group.quants(quad, c);
        }
        for r in 0..R {
            let values = D::V::splat(records[r][HEADER + quad]);
            for c in 0..vectors {
                sums[r][c] = D::mixed(form.bits(), quants[c], values, sums[r][c]);
            }
        }
    });
    for r in 0..R {
        for c in 0..vectors {
            let (sum, scales) = (D::mixed_total(form.bits(), sums[r][c]).int_to_float(), group.scales(0, c));
            let mut total = sum.mul_add(scales * D::V::splat(records[r][SCALE]), totals[r][c]);
            if form.has_offsets {
                total = group.scales(1, c).mul_add(D::V::splat(records[r][SUM]), total);
            }
            totals[r][c] = total;
        }
    }
}

/// A group within its packed block.
pub(super) struct PackedGroup<'a, D, const F: usize> {
    block: &'a [u8],
    span: &'a [u8],
    /// Its place in the span, and in the block.
    part: usize,
    pub index: usize,
    /// What [`decode_scales`] wrote.
    scales: &'a [f32],
    dot: PhantomData<D>,
}

impl<'a, D: ByteDot, const F: usize> PackedGroup<'a, D, F> {
    /// The groups of a span.
    pub(super) const PARTS: usize = SPAN / form::<F>().group;

    #[inline(always)]
    pub(super) fn new(block: &'a [u8], span: usize, part: usize, scales: &'a [f32]) -> Self {
        let (form, width) = (const { form::<F>() }, width::<D::V>());
        let words = &block[form.span_start(span) * width..][..SPAN * form.quants.bits() / 8 * width];
        PackedGroup { block, span: words, part, index: span * Self::PARTS + part, scales, dot: PhantomData }
    }

    #[inline(always)]
    fn stored_scales(&self, half: usize, vector: usize) -> D::V {
        let form = const { form::<F>() };
        match form.factor_count() {
            0 => read_halves(self.block, half, vector),
            _ => read_row(self.scales, half * form.groups() + self.index, vector),
        }
    }
}

impl<D: ByteDot, const F: usize> Group<D::V> for PackedGroup<'_, D, F> {
    #[inline(always)]
    fn quants(&self, quad: usize, vector: usize) -> D::V {
        let form = const { form::<F>() };
        let quants = read_quad::<D::V>(form.quants, self.span, SPAN, self.part * form.group / 4 + quad, vector);
        match const { self::form::<F>().unsigned_levels() } {
            Some(mut levels) => {
                for level in &mut levels {
                    *level = level.wrapping_sub(D::mixed_center(form.bits()));
                }
                quants.look_up(levels)
            }
            None => D::centered(form.bits(), quants),
        }
    }

    #[inline(always)]
    fn scales(&self, half: usize, vector: usize) -> D::V {
        let (center, own) = (const { form::<F>().center() }, self.stored_scales(half, vector));
        // What the sums took from each quant goes back in through the offset.
        if half == 1 && center != 0 {
            self.stored_scales(0, vector).mul_add(D::V::splat(center as f32), own)
        } else {
            own
        }
    }
}

#[inline(always)]
pub(super) const fn width<V: Vector>() -> usize {
    V::TILE_VECTORS * V::LANES
}

/// A vector of a row of floats, each row of which is as wide as a panel.
#[inline(always)]
fn read_row<V: Vector>(rows: &[f32], row: usize, vector: usize) -> V {
    V::load(&rows[row * width::<V>() + vector * V::LANES..])
}

#[inline(always)]
fn write_row<V: Vector>(value: V, rows: &mut [f32], row: usize, vector: usize) {
    value.store(&mut rows[row * width::<V>() + vector * V::LANES..]);
}

#[inline(always)]
fn read_halves<V: Vector>(block: &[u8], row: usize, vector: usize) -> V {
    V::load_halves::<false>(&block[2 * (row * width::<V>() + vector * V::LANES)..])
}

/// A quad of `count` integers, in each column of one vector.
#[inline(always)]
fn read_quad<V: Vector>(planes: Planes, words: &[u8], count: usize, quad: usize, vector: usize) -> V {
    let [low, high] = planes.fields(count, quad);
    let quad =
        V::load_bytes(&words[(low.word * V::TILE_VECTORS + vector) * size_of::<V>()..]).bit_field(low.shift, low.mask);
    if planes.high == 0 {
        return quad;
    }
    let word = V::load_bytes(&words[(high.word * V::TILE_VECTORS + vector) * size_of::<V>()..]);
    // One shift, up or down, brings the high bits to their place.
    let (place, mask) = (planes.low as u32, high.mask << planes.low);
    quad.int_add(match high.shift.checked_sub(place) {
        Some(down) => word.bit_field(down, mask),
        None => word.int_mul(V::splat_int(1 << (place - high.shift))).bit_field(0, mask),
    })
}

/// If a block has factors, this writes a row of scales for each of its groups, and then any rows of offsets.
#[inline(always)]
pub(super) fn decode_scales<V: Vector, const F: usize>(block: &[u8], out: &mut [f32]) {
    let form = const { form::<F>() };
    let (words, zero) = (&block[form.factors_start() * width::<V>()..], form.zero(form.factors.bits() as u32));
    unrolled!(quad < self::form::<F>().factor_count() / 4, {
        for c in 0..V::TILE_VECTORS {
            let factors = read_quad::<V>(form.factors, words, form.factor_count(), quad, c);
            let halves = read_halves::<V>(block, 4 * quad / form.groups(), c);
            for byte in 0..4 {
                let factor = factors.bit_field(8 * byte as u32, 0xff).int_add(V::splat_int(-zero)).int_to_float();
                write_row(factor * halves, out, 4 * quad + byte, c);
            }
        }
    });
}

/// A row of scales, perhaps a row of offsets, and a row for each quad.
pub(super) struct UnpackedGroup<'a, const F: usize>(pub &'a [f32]);

impl<const F: usize> UnpackedGroup<'_, F> {
    #[inline(always)]
    pub(super) fn write<V: Vector>(group: &impl Group<V>, out: &mut [f32]) {
        let halves = const { form::<F>().halves() };
        for half in 0..halves {
            for c in 0..V::TILE_VECTORS {
                write_row(group.scales(half, c), out, half, c);
            }
        }
        unrolled!(quad < form::<F>().group / 4, {
            for c in 0..V::TILE_VECTORS {
                write_row(group.quants(quad, c), out, halves + quad, c);
            }
        });
    }
}

impl<V: Vector, const F: usize> Group<V> for UnpackedGroup<'_, F> {
    #[inline(always)]
    fn quants(&self, quad: usize, vector: usize) -> V {
        read_row(self.0, const { form::<F>().halves() } + quad, vector)
    }

    #[inline(always)]
    fn scales(&self, half: usize, vector: usize) -> V {
        read_row(self.0, half, vector)
    }
}

impl Form {
    /// The rows of an [`UnpackedGroup`].
    #[inline(always)]
    pub const fn unpacked(self) -> usize {
        self.halves() + self.group / 4
    }
}
