//! Networks whose every pass pairs the two halves of a row, and interleaves what comes of them: an FFT, and a sort.
//!
//! Neither gives other bits on another instruction set.

use crate::Isa;
use crate::vector::{MAX_LANES, Vector, vectorized};

/// The shortest row that these take, which fills two of the widest vectors. Its length must be a power of two.
pub const SHORTEST_ROW: usize = 2 * MAX_LANES;

fn check_length(len: usize) {
    assert!(len >= SHORTEST_ROW && len.is_power_of_two(), "a row of {len} does not suit a network");
}

/// Stockham's FFT, in place, of a row's real and imaginary parts. `scratch` is twice as long as each.
///
/// For each stage, `twiddles` has a row: the cosines for its butterflies, and then the sines.
pub fn fft(isa: Isa, [real, imaginary]: [&mut [f32]; 2], twiddles: &[f32], scratch: &mut [f32]) {
    let len = real.len();
    check_length(len);
    assert!(imaginary.len() == len && twiddles.len() == len * len.ilog2() as usize);
    let (mut from, mut to) = ([real, imaginary], <[_; 2]>::from(scratch[..2 * len].split_at_mut(len)));
    vectorized!(isa, V => {
        for (stage, twiddles) in twiddles.chunks_exact(len).enumerate() {
            let (source, [real, imaginary]) = ([&*from[0], &*from[1]], &mut to);
            match 1 << stage {
                run if run >= V::LANES => fft_stage::<V, MAX_LANES>(source, real, imaginary, twiddles, run),
                1 => fft_stage::<V, 1>(source, real, imaginary, twiddles, V::LANES),
                2 => fft_stage::<V, 2>(source, real, imaginary, twiddles, V::LANES),
                4 => fft_stage::<V, 4>(source, real, imaginary, twiddles, V::LANES),
                _ => fft_stage::<V, 8>(source, real, imaginary, twiddles, V::LANES),
            }
            std::mem::swap(&mut from, &mut to);
        }
        if len.ilog2() % 2 == 1 {
            to.iter_mut().zip(from).for_each(|(row, scratch)| row.copy_from_slice(scratch));
        }
    })
}

/// Sums and differences alternate in runs. Those are `RUN` long if that is less than a vector, and otherwise `gap`.
#[inline(always)]
fn fft_stage<V: Vector, const RUN: usize>(
    from: [&[f32]; 2],
    real: &mut [f32],
    imaginary: &mut [f32],
    twiddles: &[f32],
    gap: usize,
) {
    let half = twiddles.len() / 2;
    let ((a_real, b_real), (a_imaginary, b_imaginary)) =
        (from[0][..2 * half].split_at(half), from[1][..2 * half].split_at(half));
    let ((cos, sin), imaginary) = (twiddles[..2 * half].split_at(half), &mut imaginary[..real.len()]);
    for step in 0..half / V::LANES {
        let start = step * V::LANES;
        let (p, q) = (V::load(&a_real[start..]), V::load(&a_imaginary[start..]));
        let (r, s) = (V::load(&b_real[start..]), V::load(&b_imaginary[start..]));
        let (x, y, cos, sin) = (p - r, q - s, V::load(&cos[start..]), V::load(&sin[start..]));
        let first = 2 * start - (start & (gap - 1));
        let (low, high) = interleave_runs::<V, RUN>(p + r, x * cos - y * sin);
        low.store(&mut real[first..]);
        high.store(&mut real[first + gap..]);
        let (low, high) = interleave_runs::<V, RUN>(q + s, x * sin + y * cos);
        low.store(&mut imaginary[first..]);
        high.store(&mut imaginary[first + gap..]);
    }
}

/// As [`Vector::interleave`], in runs of lanes. The compiler makes two shuffles of it.
#[inline(always)]
fn interleave_runs<V: Vector, const RUN: usize>(a: V, b: V) -> (V, V) {
    if RUN == 1 {
        return a.interleave(b);
    }
    if RUN >= V::LANES {
        return (a, b);
    }
    let (mut sources, mut mixed) = ([[0.0; MAX_LANES]; 2], [0.0; 2 * MAX_LANES]);
    a.store(&mut sources[0]);
    b.store(&mut sources[1]);
    for run in 0..2 * V::LANES / RUN {
        mixed[run * RUN..][..RUN].copy_from_slice(&sources[run % 2][run / 2 * RUN..][..RUN]);
    }
    (V::load(&mixed), V::load(&mixed[V::LANES..]))
}

/// Puts numbers that are not NaN in ascending order. `scratch` is as long.
///
/// It is Stone's form of the bitonic network. Each pass rotates the bits of an entry's index, so that each bit in turn
/// is the one in which a pair differs. Entries that are to descend are negated meanwhile.
pub fn sort(isa: Isa, entries: &mut [f32], scratch: &mut [f32]) {
    let (len, bits) = (entries.len(), entries.len().ilog2());
    check_length(len);
    let (mut from, mut to) = (entries, &mut scratch[..len]);
    vectorized!(isa, V => {
        let mut is_in_scratch = false;
        for stage in 1..bits + 1 {
            let both = 3 << (stage - 1);
            let flipped = if stage > 1 { both } else { 2 };
            let sign = |index: usize| [1.0, -1.0][usize::from(index & flipped != 0 && index & flipped != both)];
            let by_lane = V::load(&std::array::from_fn::<_, MAX_LANES, _>(sign));
            for (step, entries) in from.chunks_exact_mut(V::LANES).enumerate() {
                (V::load(entries) * by_lane * V::splat(sign(step * V::LANES))).store(entries);
            }
            let mut left = bits;
            while left > 0 {
                // Stores are what a pass waits for, so two passes share theirs.
                let passes = if left >= 2 && len >= 4 * V::LANES { 2 } else { 1 };
                let compares = [left - 1 < stage, left.wrapping_sub(2) < stage];
                if passes == 2 { two_passes::<V>(from, to, compares) } else { one_pass::<V>(from, to, compares[0]) }
                std::mem::swap(&mut from, &mut to);
                (left, is_in_scratch) = (left - passes, !is_in_scratch);
            }
        }
        if is_in_scratch {
            to.copy_from_slice(from);
        }
    })
}

#[inline(always)]
fn exchange<V: Vector>(a: V, b: V, compares: bool) -> (V, V) {
    if compares { a.at_most(b).interleave(a.at_least(b)) } else { a.interleave(b) }
}

#[inline(always)]
fn one_pass<V: Vector>(from: &[f32], to: &mut [f32], compares: bool) {
    let (low, high) = from.split_at(from.len() / 2);
    let pairs = low.chunks_exact(V::LANES).zip(high.chunks_exact(V::LANES));
    for ((a, b), out) in pairs.zip(to.chunks_exact_mut(2 * V::LANES)) {
        let (first, second) = exchange(V::load(a), V::load(b), compares);
        first.store(out);
        second.store(&mut out[V::LANES..]);
    }
}

#[inline(always)]
fn two_passes<V: Vector>(from: &[f32], to: &mut [f32], compares: [bool; 2]) {
    let quarter = |number: usize| from[number * from.len() / 4..].chunks_exact(V::LANES);
    let quads = quarter(0).zip(quarter(1)).zip(quarter(2).zip(quarter(3)));
    for (((a, b), (c, d)), out) in quads.zip(to.chunks_exact_mut(4 * V::LANES)) {
        let (early, late) =
            (exchange(V::load(a), V::load(c), compares[0]), exchange(V::load(b), V::load(d), compares[0]));
        let ((a, b), (c, d)) = (exchange(early.0, late.0, compares[1]), exchange(early.1, late.1, compares[1]));
        a.store(out);
        b.store(&mut out[V::LANES..]);
        c.store(&mut out[2 * V::LANES..]);
        d.store(&mut out[3 * V::LANES..]);
    }
}
