//! The products. A rounded row is a record for each group of weights: a header, and then the values as bytes.

use std::marker::PhantomData;
use std::ops::Range;

use super::form::{Form, Gguf, MAX_LEN, Planes, SPAN, with_format};
use super::packing::Panels;
use crate::cache::{LINE, prefetch_far};
use crate::gemm::tiles::MAX_VECTORS;
use crate::int8::dot::{ByteDot, dispatch_bytes};
use crate::math::ROUNDER;
use crate::matrix::{blocks, even_block};
use crate::mixed_gemm::Packed;
use crate::mixed_gemm::rounded::{Rounding, TILE_ROWS, factor_for};
use crate::mixed_gemm::streams::{self, STREAMS};
use crate::vector::{Vector, compiled_for};
use crate::window::Window;
use crate::{Cpu, Epilogue, Matrix, scratch};

/// The words of a record's header: what the integer sums start from, the scale of the values, and their scaled sum.
const START: usize = 0;
const SCALE: usize = 1;
const SUM: usize = 2;
const HEADER: usize = 3;
/// So many weights are unpacked at a time. With their scales and a tile's rows, they fit the first-level cache.
const UNPACKED_WEIGHTS: usize = 16 << 10;

/// A vector for each part of a panel's width.
type Vectors<V> = [V; MAX_VECTORS];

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

const fn form<const F: usize>() -> Form {
    Gguf::ALL[F].form()
}

impl Form {
    /// What is taken from each quant, within the integer sums. With AVX2, those have 16 bits, and wrap. Each gets half a
    /// group's products, and these fit only if quants of over 4 bits count from their middle.
    #[inline(always)]
    const fn center(self) -> i32 {
        if self.has_offsets && self.bits() <= 4 { 0 } else { 1 << (self.bits() - 1) }
    }

    /// The words in a record of a rounded row.
    #[inline(always)]
    const fn record(self) -> usize {
        HEADER + self.group / 4
    }

    /// The words that an unpacked group has for each column: its scale, any offset, and its quants.
    #[inline(always)]
    const fn unpacked(self) -> usize {
        self.halves() + self.group / 4
    }
}

type Few = fn(Matrix<f32>, &[u8], &mut [f32], Window);

/// The kernels of one format, for one instruction set.
struct Kernels {
    round: fn(i32, &[f32], &mut [f32]),
    /// For one row, and for two.
    few: [Few; 2],
    unpack: fn(&[u8], &mut [f32], &mut [f32]),
    tiles: fn(Tiles, Window),
}

impl Kernels {
    fn new<D: ByteDot>(format: Gguf) -> Kernels {
        macro_rules! like {
            ($format:ident) => {
                (round::<D, { Gguf::$format as usize }> as _, tiles::<D, { Gguf::$format as usize }> as _)
            };
        }
        // Once they are unpacked, these differ in nothing but their center.
        let (round, tiles) = match format {
            Gguf::Q4_0 | Gguf::Q5_0 => like!(Q4_0),
            Gguf::Q4_1 | Gguf::Q4_K => like!(Q4_1),
            Gguf::Q5_1 | Gguf::Q5_K => like!(Q5_1),
            Gguf::Q8_0 | Gguf::IQ4_NL => like!(Q8_0),
            Gguf::Q3_K | Gguf::Q6_K | Gguf::Levels => like!(Q6_K),
            Gguf::Q2_K => like!(Q2_K),
        };
        with_format!(format, F => Kernels { round, few: [few::<D, F, 1>, few::<D, F, 2>], unpack: unpack::<D, F>, tiles })
    }
}

pub(in crate::mixed_gemm) fn matmul(
    cpu: Cpu,
    a: Matrix<f32>,
    format: Gguf,
    b: Packed,
    epilogue: Epilogue,
    out: &mut [f32],
) {
    let (panels, form) = (Panels::new(cpu.isa, format, b.rows), format.form());
    let (kernels, data) = (dispatch_bytes!(cpu.isa, D => Kernels::new::<D>(format)), &b.data[..panels.len(b.cols)]);
    let round = |values: &[f32], out: &mut [f32]| (kernels.round)(form.center(), values, out);
    let rounding = Rounding { len: b.rows, words: b.rows / form.group * form.record(), round: &round };
    rounding.multiply(cpu, a, (panels.width, data.len()), epilogue, out, &|a, cols, out| {
        let data = &data[panels.len(cols.start)..];
        if let Some(few) = kernels.few.get(a.rows - 1) {
            let scales = STREAMS * form.factor_count() * panels.width;
            scratch::with([scales], |[scales]| few(a, data, scales, out));
        } else {
            multiply_unpacked(&kernels, panels, a, data, out);
        }
    });
}

/// `data` starts at the first panel of `out`.
fn multiply_unpacked(kernels: &Kernels, panels: Panels, a: Matrix<f32>, mut data: &[u8], mut out: Window) {
    let (Panels { count, width, .. }, form) = (panels, panels.format.form());
    let step = even_block(count, (UNPACKED_WEIGHTS / width).max(MAX_LEN) / form.len);
    let [row_words, unpacked_words] = [form.record(), form.unpacked() * width].map(|words| words * form.groups());
    scratch::with([step * unpacked_words, form.factor_count() * width], |[unpacked, scales]| {
        for cols in blocks(0..out.cols(), width) {
            for part in blocks(0..count, step) {
                let packed = data.split_off(..part.len() * width * form.bytes()).expect("the panel exists");
                let b = &mut unpacked[..part.len() * unpacked_words];
                (kernels.unpack)(packed, scales, b);
                let a = a.part(0..a.rows, part.start * row_words..part.end * row_words);
                let upcoming = &data[..packed.len().min(data.len())];
                (kernels.tiles)(Tiles { a, b, goes_on: part.start > 0, upcoming }, out.part(0..a.rows, cols.clone()));
            }
        }
    });
}

fn round<D: ByteDot, const F: usize>(center: i32, values: &[f32], out: &mut [f32]) {
    compiled_for!(D, {
        let (form, lanes) = (const { form::<F>() }, D::V::LANES);
        // In passes, since a processor can overlap few groups if each is one long chain.
        for (values, record) in values.chunks_exact(form.group).zip(out.chunks_exact_mut(form.record())) {
            let mut magnitudes = [0.0; SPAN];
            for at in 0..form.group / lanes {
                D::V::load(&values[at * lanes..]).abs().pinned().store(&mut magnitudes[at * lanes..]);
            }
            // As integers, magnitudes keep their order, and NaN is the greatest.
            let mut peak = 0;
            for magnitude in &magnitudes[..form.group] {
                peak = magnitude.to_bits().max(peak);
            }
            record[SCALE] = f32::from_bits(peak);
        }
        for (values, record) in values.chunks_exact(form.group).zip(out.chunks_exact_mut(form.record())) {
            let factor = D::V::splat(factor_for(record[SCALE]));
            for at in 0..form.group / lanes {
                let rounded = D::V::load(&values[at * lanes..]).mul_add(factor, D::V::splat(ROUNDER));
                rounded.store_low_bytes(&mut bytemuck::cast_slice_mut(&mut record[HEADER..])[at * lanes..]);
            }
        }
        let left = center - i32::from(D::mixed_center(form.bits()));
        for record in out.chunks_exact_mut(form.record()) {
            let (header, words) = record.split_at_mut(HEADER);
            let [first, second] = sum_pairs(words);
            let start = D::mixed_start(form.bits(), [-left * first, -left * second]);
            (header[START], header[SCALE]) = (f32::from_bits(start as u32), header[SCALE] * (1.0 / 127.0));
            header[SUM] = (first + second) as f32 * header[SCALE];
        }
    });
}

/// The sum of the two low signed bytes of all the words, and that of the two high ones.
#[inline(always)]
fn sum_pairs(words: &[f32]) -> [i32; 2] {
    const EVEN: u64 = 0x00ff_00ff_00ff_00ff;
    let mut sums = 0;
    for [low, high] in words.as_chunks().0 {
        // With 128 added, no byte borrows from its neighbour.
        let bytes = (u64::from(high.to_bits()) << 32 | u64::from(low.to_bits())) ^ 0x8080_8080_8080_8080;
        sums += (bytes & EVEN) + (bytes >> 8 & EVEN);
    }
    let (sums, added) = (sums + (sums >> 32), 2 * 128 * words.len() as i32);
    [i32::from(sums as u16) - added, i32::from((sums >> 16) as u16) - added]
}

/// One group of a panel's weights.
trait Group<V> {
    /// The bytes of a quad, in each column of one vector.
    fn quants(&self, quad: usize, vector: usize) -> V;
    /// The scales if `half` is 0, and the offsets if it is 1.
    fn scales(&self, half: usize, vector: usize) -> V;
}

/// Adds one group's products to the totals of `R` rows. Every product goes through this, and so has the same bits.
#[inline(always)]
fn add_group<D: ByteDot, const F: usize, const R: usize>(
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
        for c in 0..vectors {
            quants[c] = group.quants(quad, c);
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
struct PackedGroup<'a, D, const F: usize> {
    block: &'a [u8],
    span: &'a [u8],
    /// Its place in the span, and in the block.
    part: usize,
    index: usize,
    /// What [`decode_scales`] wrote.
    scales: &'a [f32],
    dot: PhantomData<D>,
}

impl<'a, D: ByteDot, const F: usize> PackedGroup<'a, D, F> {
    /// The groups of a span.
    const PARTS: usize = SPAN / form::<F>().group;

    #[inline(always)]
    fn new(block: &'a [u8], span: usize, part: usize, scales: &'a [f32]) -> Self {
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
const fn width<V: Vector>() -> usize {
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
fn decode_scales<V: Vector, const F: usize>(block: &[u8], out: &mut [f32]) {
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

/// Multiplies `R` rows by as many panels as `out` has columns for. `scales` is room for those of a block in each stream.
fn few<D: ByteDot, const F: usize, const R: usize>(a: Matrix<f32>, panels: &[u8], scales: &mut [f32], mut out: Window) {
    compiled_for!(D, {
        let (form, width) = (const { form::<F>() }, width::<D::V>());
        let (block_words, block_bytes) = (form.groups() * form.record(), width * form.bytes());
        let (count, scale_words) = (a.cols / block_words, form.factor_count() * width);
        for set in streams::sets(out.cols().div_ceil(width)) {
            let mut totals = [[[D::V::zero(); MAX_VECTORS]; R]; STREAMS];
            for at in 0..count {
                let mut rows = [&[][..]; R];
                for (r, row) in rows.iter_mut().enumerate() {
                    *row = &a.row(r)[at * block_words..][..block_words];
                }
                for span in 0..form.len / SPAN {
                    for (stream, totals) in totals[..set.len].iter_mut().enumerate() {
                        let block = &panels[(set.panel(stream) * count + at) * block_bytes..][..block_bytes];
                        let scales = &mut scales[stream * scale_words..][..scale_words];
                        if span == 0 {
                            decode_scales::<D::V, F>(block, scales);
                        }
                        let share = block_bytes / (form.len / SPAN);
                        streams::fetch_ahead(&block[span * share..][..share]);
                        unrolled!(part < PackedGroup::<D, F>::PARTS, {
                            let (group, mut records) = (PackedGroup::<D, F>::new(block, span, part, scales), rows);
                            for record in &mut records {
                                *record = &record[group.index * form.record()..][..form.record()];
                            }
                            add_group::<D, F, R>(records, &group, totals);
                        });
                    }
                }
            }
            for (stream, totals) in totals[..set.len].iter().enumerate() {
                for (r, totals) in totals.iter().enumerate() {
                    store_totals(totals, &mut out.row(r)[set.panel(stream) * width..]);
                }
            }
        }
    });
}

/// Writes each group of some blocks as [`UnpackedGroup`] reads it. `scales` is room for those of a block.
fn unpack<D: ByteDot, const F: usize>(blocks: &[u8], scales: &mut [f32], out: &mut [f32]) {
    compiled_for!(D, {
        let (form, width) = (const { form::<F>() }, width::<D::V>());
        let (scales, words) = (&mut scales[..form.factor_count() * width], form.unpacked() * width);
        for (block, out) in blocks.chunks_exact(width * form.bytes()).zip(out.chunks_exact_mut(form.groups() * words)) {
            decode_scales::<D::V, F>(block, scales);
            for span in 0..form.len / SPAN {
                unrolled!(part < PackedGroup::<D, F>::PARTS, {
                    let group = PackedGroup::<D, F>::new(block, span, part, scales);
                    UnpackedGroup::<F>::write(&group, &mut out[group.index * words..][..words]);
                });
            }
        }
    });
}

/// A row of scales, perhaps a row of offsets, and a row for each quad.
struct UnpackedGroup<'a, const F: usize>(&'a [f32]);

impl<const F: usize> UnpackedGroup<'_, F> {
    #[inline(always)]
    fn write<V: Vector>(group: &impl Group<V>, out: &mut [f32]) {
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

/// Rounded rows, and the unpacked groups that they multiply.
#[derive(Clone, Copy)]
struct Tiles<'a> {
    a: Matrix<'a, f32>,
    b: &'a [f32],
    /// Whether the output holds the totals of earlier groups.
    goes_on: bool,
    /// Memory to prefetch, a little with each group.
    upcoming: &'a [u8],
}

fn tiles<D: ByteDot, const F: usize>(job: Tiles, mut out: Window) {
    let rows = job.a.rows;
    let (tall, even) = (rows / TILE_ROWS * TILE_ROWS, rows / 2 * 2);
    tiles_of::<D, F, TILE_ROWS>(&job, 0..tall, &mut out);
    tiles_of::<D, F, 2>(&job, tall..even, &mut out);
    tiles_of::<D, F, 1>(&job, even..rows, &mut out);
}

#[allow(unsafe_code)]
fn tiles_of<D: ByteDot, const F: usize, const R: usize>(job: &Tiles, rows: Range<usize>, out: &mut Window) {
    if rows.is_empty() {
        return;
    }
    compiled_for!(D, {
        let (form, width) = (const { form::<F>() }, width::<D::V>());
        let count = job.b.len() / (form.unpacked() * width);
        let per_row = job.upcoming.len().div_ceil(job.a.rows * count);
        let mut upcoming = job.upcoming.as_ptr().wrapping_add(rows.start * count * per_row);
        let mut due = upcoming;
        for first in rows.step_by(R) {
            let (mut a, totals) = ([&[][..]; R], &mut [[D::V::zero(); MAX_VECTORS]; R]);
            // Left to itself the compiler spills the totals, and the sums too, to slots that straddle cache lines.
            let totals = if R > 2 { std::hint::black_box(totals) } else { totals };
            for r in 0..R {
                a[r] = &job.a.row(first + r)[..count * form.record()];
                if job.goes_on {
                    totals[r] = load_totals(out.row(first + r));
                }
            }
            for (index, group) in job.b.chunks_exact(form.unpacked() * width).enumerate() {
                due = due.wrapping_add(R * per_row);
                while upcoming < due {
                    prefetch_far(upcoming);
                    upcoming = upcoming.wrapping_add(LINE);
                }
                let mut records = a;
                for record in &mut records {
                    // SAFETY: each row was cut to `count` records, and there are that many groups.
                    *record = unsafe { record.get_unchecked(index * form.record()..(index + 1) * form.record()) };
                }
                add_group::<D, F, R>(records, &UnpackedGroup::<F>(group), totals);
            }
            for (r, totals) in totals.iter().enumerate() {
                store_totals(totals, out.row(first + r));
            }
        }
    });
}

/// As much of a panel's width as `from` has.
#[inline(always)]
fn load_totals<V: Vector>(from: &[f32]) -> Vectors<V> {
    let mut totals = [V::zero(); MAX_VECTORS];
    for (c, total) in totals[..V::TILE_VECTORS].iter_mut().enumerate() {
        *total = V::load_or(from.get(c * V::LANES..).unwrap_or_default(), 0.0);
    }
    totals
}

#[inline(always)]
fn store_totals<V: Vector>(totals: &Vectors<V>, to: &mut [f32]) {
    for (c, total) in totals[..V::TILE_VECTORS].iter().enumerate() {
        total.store_some(to.get_mut(c * V::LANES..).unwrap_or_default());
    }
}
