//! The compound operations, against their definitions, at sizes on both sides of each fast path.

use std::f64::consts::TAU;

use crate::host::assert_close;
use crate::prelude::*;

#[kernel]
fn argsort<T: Number, const N: usize>(keys: &Array<T, 1>, order: &mut Array<i32, 1>) {
    order.store(keys.load(N, 0).argsort(), 0);
}

fn check_sort<T: Number, const N: usize>(special: &[T]) {
    let mut rng = fastrand::Rng::with_seed(N as u64);
    for _ in 0..4 {
        let mut key =
            || if rng.u8(..4) == 0 { *rng.choice(special).unwrap() } else { T::from_scalar(rng.i64(-40..40).into()) };
        let keys: Vec<T> = (0..N).map(|_| key()).collect();
        let mut expected: Vec<_> = (0..N as i32).collect();
        let is_nan = |key: T| key.partial_cmp(&key).is_none();
        expected.sort_by(|&i, &j| {
            let (a, b) = (keys[i as usize], keys[j as usize]);
            a.partial_cmp(&b).unwrap_or(is_nan(a).cmp(&is_nan(b)))
        });
        let mut order = Tensor::blank(DType::I32, &[N]);
        argsort::<T, N>(&Tensor::of(&keys), &mut order).blocks(&[1]);
        assert_eq!(order.to_vec::<i32>(), expected, "{keys:?}");
    }
}

#[test]
fn sorting_is_stable_and_keeps_extreme_keys() {
    let floats = [f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::NAN, -f32::NAN, 0.0, -0.0, 1e-45];
    check_sort::<f32, 1>(&floats);
    check_sort::<f32, 13>(&floats);
    check_sort::<f32, 256>(&floats);
    check_sort::<f64, 70>(&[f64::NAN, f64::INFINITY, -0.0, 0.0, 1e-300, -1e300]);
    check_sort::<i8, 100>(&[i8::MIN, i8::MAX]);
    check_sort::<u32, 33>(&[u32::MAX, 0]);
    check_sort::<i64, 9>(&[i64::MIN, i64::MAX, i64::MAX - 1]);
}

#[test]
fn the_sorting_network_orders_keys_that_differ_in_their_last_bit() {
    // Beside the extremes, such neighbours look alike to the network.
    let (one, least) = (1.0_f32, -3.0_f32);
    let floats = [one, one.next_up(), one.next_down(), least.next_up(), f32::NEG_INFINITY, f32::NAN, -f32::NAN, -0.0];
    check_sort::<f32, 23>(&floats);
    check_sort::<f32, 24>(&floats);
    check_sort::<f32, 100>(&floats);
    check_sort::<f32, 1024>(&floats);
    check_sort::<f32, 4096>(&floats);
    check_sort::<f32, 4097>(&floats);
    check_sort::<i32, 64>(&[i32::MIN, i32::MAX - 1, i32::MAX]);
    // An entry has room for keys that are 18 bits apart, and no more.
    check_sort::<i32, 4096>(&[(1 << 18) - 41, (1 << 18) - 42]);
    check_sort::<i32, 4096>(&[(1 << 18) - 40, (1 << 18) - 41]);
}

#[kernel]
fn fourier<T: Float, const N: usize>(x: &Array<Vec2<T>, 2>, out: &mut Array<Vec2<T>, 3>) {
    out.store(x.load([2, N], [0, 0]).fft(), [0, 0, 0]);
    out.store(x.load([2, N], [0, 0]).ifft(), [1, 0, 0]);
}

fn check_fourier<T: Float, const N: usize>() {
    let (x, mut out) = (Tensor::random(T::DTYPE, &[2, N, 2], 5), Tensor::blank(T::DTYPE, &[2, 2, N, 2]));
    fourier::<T, N>(&x, &mut out).blocks(&[1]);
    let mut expected = vec![];
    for sign in [-1.0, 1.0] {
        for row in x.to_vec::<f64>().chunks(2 * N) {
            expected.extend((0..N).flat_map(|k| {
                row.chunks(2).enumerate().fold([0.0; 2], |[real, imaginary], (j, x)| {
                    let (sin, cos) = (sign * TAU * (j * k % N) as f64 / N as f64).sin_cos();
                    [real + x[0] * cos - x[1] * sin, imaginary + x[0] * sin + x[1] * cos]
                })
            }));
        }
    }
    assert_close(&out.to_vec(), &expected, 16.0 * T::EPSILON.to_scalar().to::<f64>() * (N as f64).sqrt(), 0.0);
}

#[test]
fn the_fft_takes_any_length() {
    check_fourier::<f32, 1>();
    check_fourier::<f32, 2>();
    check_fourier::<f32, 16>();
    check_fourier::<f32, 32>();
    check_fourier::<f32, 64>();
    check_fourier::<f32, 128>();
    check_fourier::<f32, 1024>();
    check_fourier::<f32, 60>();
    check_fourier::<f64, 17>();
    check_fourier::<f64, 32>();
}

/// `a·b`, where `a` has `rows` rows.
fn product(a: &[f64], b: &[f64], rows: usize) -> Vec<f64> {
    let (depth, columns) = (a.len() / rows, b.len() * rows / a.len());
    (0..rows * columns)
        .map(|at| (0..depth).map(|k| a[at / columns * depth + k] * b[k * columns + at % columns]).sum())
        .collect()
}

fn square<const N: usize>(element: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    (0..N * N).map(|at| element(at / N, at % N)).collect()
}

#[test]
fn matmul_takes_any_size_and_mix_of_types() {
    #[kernel]
    fn run<A: Float, C: Float, const M: usize, const K: usize, const N: usize>(
        a: &Array<A, 2>,
        b: &Array<f32, 2>,
        c: &mut Array<C, 2>,
    ) {
        let mut sum = tile::ones::<C>([M, N]);
        sum.add_matmul(a.load([M, K], [0, 0]), b.load([K, N], [0, 0]));
        c.store(sum - 1.0, [0, 0]);
    }

    fn check<A: Float, C: Float, const M: usize, const K: usize, const N: usize>(tolerance: f64) {
        let (a, b) = (Tensor::random(A::DTYPE, &[M, K], 1), Tensor::random(DType::F32, &[K, N], 2));
        let mut c = Tensor::blank(C::DTYPE, &[M, N]);
        run::<A, C, M, K, N>(&a, &b, &mut c).blocks(&[1]);
        assert_close(&c.to_vec(), &product(&a.to_vec(), &b.to_vec(), M), tolerance, 0.0);
    }

    check::<f32, f32, 32, 32, 32>(1e-5);
    check::<f32, f32, 13, 5, 67>(1e-5);
    check::<tegula_core::bf16, f32, 3, 40, 16>(1e-5);
    check::<f64, f64, 5, 7, 9>(1e-14);
}

#[test]
fn cholesky_solves_a_system_from_one_triangle() {
    #[kernel]
    fn run<T: Float, const N: usize>(a: &Array<T, 2>, y: &Array<T, 2>, x: &mut Array<T, 2>) {
        let (lower, y) = (a.load([N, N], [0, 0]).cholesky(), y.load([N, 3], [0, 0]));
        x.store(lower.cholesky_solve(y.view([N, 2], [0, 0])), [0, 0]);
        x.store(lower.cholesky_solve(y.pick(1, 2)).reshape([N, 1]), [0, 2]);
    }

    fn check<T: Float, const N: usize>(tolerance: f64) {
        let noise = Tensor::random(T::DTYPE, &[N, N], 7).to_vec::<f64>();
        let symmetric = square::<N>(|i, j| if i == j { N as f64 } else { noise[i.max(j) * N + i.min(j)] });
        let lower = square::<N>(|i, j| if j <= i { symmetric[i * N + j] } else { f64::NAN });
        let (y, mut x) = (Tensor::random(T::DTYPE, &[N, 3], 8), Tensor::blank(T::DTYPE, &[N, 3]));
        run::<T, N>(&Tensor::from_scalars(T::DTYPE, &[N, N], lower.into_iter().map(Into::into)), &y, &mut x)
            .blocks(&[1]);
        assert_close(&product(&symmetric, &x.to_vec(), N), &y.to_vec(), tolerance, 0.0);
    }

    check::<f32, 1>(1e-6);
    check::<f32, 16>(1e-6);
    check::<f64, 21>(1e-14);
}

const N: usize = 7;

#[kernel]
fn factorise<T: Float>(a: &Array<T, 2>, symmetric: bool, factors: &mut Array<T, 2>, pivots: &mut Array<i32, 1>) {
    let a = a.load([N, N], [0, 0]);
    let (packed, exchanges, info) = if symmetric { a.ldlt() } else { a.lu() };
    factors.store(packed, [0, 0]);
    pivots.store(exchanges, 0);
    pivots[N] = info;
}

/// The factors, and the pivots followed by `info`.
fn factors<T: Float>(a: &[f64], symmetric: bool) -> (Vec<f64>, Vec<i32>) {
    let (mut factors, mut pivots) = (Tensor::blank(T::DTYPE, &[N, N]), Tensor::blank(DType::I32, &[N + 1]));
    let a = Tensor::from_scalars(T::DTYPE, &[N, N], a.iter().map(|&x| x.into()));
    factorise::<T>(&a, symmetric, &mut factors, &mut pivots).blocks(&[1]);
    (factors.to_vec(), pivots.to_vec())
}

#[test]
fn lu_multiplies_back() {
    let a = Tensor::random(DType::F64, &[N, N], 9).to_vec();
    let ((lu, pivots), mut rows) = (factors::<f64>(&a, false), Vec::from_iter(0..N));
    (0..N).for_each(|k| rows.swap(k, pivots[k] as usize));
    let lower = square::<N>(|i, j| if j < i { lu[i * N + j] } else { f64::from(i == j) });
    let upper = square::<N>(|i, j| if j < i { 0.0 } else { lu[i * N + j] });
    assert_close(&product(&lower, &upper, N), &square::<N>(|i, j| a[rows[i] * N + j]), 1e-14, 0.0);
    assert!(lower.iter().all(|x| x.abs() <= 1.0) && pivots[N] == 0);
}

/// What [`Tile::ldlt`] gives, as whole matrices.
struct Ldlt {
    permuted: Vec<f64>,
    lower: Vec<f64>,
    blocks: Vec<f64>,
    pairs: usize,
    info: i32,
}

impl Ldlt {
    fn of<T: Float>(a: &[f64]) -> Ldlt {
        let ((ld, pivots), mut order) = (factors::<T>(a, true), Vec::from_iter(0..N));
        let (mut pairs, mut k) = (vec![], 0);
        while k < N {
            let is_pair = pivots[k] < 0;
            pairs.extend(is_pair.then_some((k + 1, k)));
            k += usize::from(is_pair);
            order.swap(k, if is_pair { -pivots[k] - 1 } else { pivots[k] } as usize);
            k += 1;
        }
        let in_block = |i: usize, j: usize| i == j || pairs.contains(&(i.max(j), i.min(j)));
        Ldlt {
            permuted: square::<N>(|i, j| a[order[i].max(order[j]) * N + order[i].min(order[j])]),
            lower: square::<N>(|i, j| if in_block(i, j) { f64::from(i == j) } else { ld[i * N + j] }),
            blocks: square::<N>(|i, j| if in_block(i, j) { ld[i.max(j) * N + i.min(j)] } else { 0.0 }),
            pairs: pairs.len(),
            info: pivots[N],
        }
    }

    /// `L·D·Lᵀ`, with `each` applied to the factors' elements.
    fn multiplied(&self, each: fn(f64) -> f64) -> Vec<f64> {
        let [lower, blocks] = [&self.lower, &self.blocks].map(|factor| square::<N>(|i, j| each(factor[i * N + j])));
        product(&product(&lower, &blocks, N), &square::<N>(|i, j| lower[j * N + i]), N)
    }

    /// Holds each element to the size of its own terms, so that a huge one excuses no error in a tiny one.
    fn assert_multiplies_back_in_f32(&self) {
        let (back, sizes) = (self.multiplied(|x| x), self.multiplied(f64::abs));
        for ((got, size), &expected) in back.into_iter().zip(sizes).zip(&self.permuted) {
            assert!(size.is_finite());
            assert_close(&[got], &[expected], N as f64 * f64::from(f32::EPSILON) * size, 0.0);
        }
    }
}

#[test]
fn ldlt_multiplies_back_with_blocks_of_both_sizes() {
    let mut pairs_seen = 0;
    for seed in 0..12 {
        let ldlt = Ldlt::of::<f64>(&Tensor::random(DType::F64, &[N, N], seed).to_vec());
        assert_close(&ldlt.multiplied(|x| x), &ldlt.permuted, 1e-13, 0.0);
        pairs_seen += ldlt.pairs;
    }
    assert!((4..30).contains(&pairs_seen));
}

#[test]
fn ldlt_takes_pivots_of_very_different_scales() {
    for seed in 0..12 {
        let noise: Vec<f64> = Tensor::random(DType::F32, &[N, N], seed).to_vec();
        let scale = |i: usize| if (i + seed as usize).is_multiple_of(3) { 1e15 } else { 1e-15 };
        let ldlt = Ldlt::of::<f32>(&square::<N>(|i, j| scale(i) * noise[i * N + j] * scale(j)));
        ldlt.assert_multiplies_back_in_f32();
        assert_eq!(ldlt.info, 0);
    }
}

#[test]
fn ldlt_passes_over_a_zero_pivot_unless_the_matrix_is_singular() {
    // The bound that the first pivot must reach underflows to zero.
    let ldlt = Ldlt::of::<f32>(&square::<N>(|i, j| match (i, j) {
        (0, 0) | (1, 1) => 0.0,
        (1, 0) => 1e-30,
        (2, 1) => 1.0,
        (2, 2) => 1e30,
        _ => f64::from(i == j),
    }));
    ldlt.assert_multiplies_back_in_f32();
    assert_eq!((ldlt.pairs, ldlt.info), (1, 0));

    let singular = Ldlt::of::<f32>(&square::<N>(|i, j| if i == 2 || j == 2 { 0.0 } else { 1.0 + f64::from(i == j) }));
    singular.assert_multiplies_back_in_f32();
    assert_eq!(singular.info, 3);
    assert_eq!(Ldlt::of::<f64>(&square::<N>(|i, j| f64::from(i == j && i != 2))).info, 3);
}

#[test]
fn reductions_cover_every_element_on_every_axis() {
    #[kernel]
    fn run<const N: usize>(out: &mut Array<i32, 2>) {
        let t = tile::iota([2, 3, N]);
        out.store(t.sum_axis(2).reshape(6), [0, 0]);
        out.store(t.max_axis(1).pick(1, -1), [1, 0]);
        out.store(t.min_axis(0).sum_axis(0).view(2, 0), [1, 2]);
        (out[[1, 4]], out[[1, 5]]) = (t.sum(), (t % 5).argmax());
    }

    fn check<const N: usize>() {
        let (n, mut out) = (N as i32, Tensor::blank(DType::I32, &[2, 6]));
        run::<N>(&mut out).blocks(&[1]);
        let sums = (0..6).map(|row| (row * n..(row + 1) * n).sum());
        let expected: Vec<_> = sums.chain([3 * n - 1, 6 * n - 1, 3 * n, 3 * n + 3, (0..6 * n).sum(), 4]).collect();
        assert_eq!(out.to_vec::<i32>(), expected);
    }

    check::<2>();
    check::<17>();
    check::<300>();
}

#[test]
fn rearranging_copies_so_overlaps_and_transposes_mean_what_they_say() {
    #[kernel]
    fn run(out: &mut Array<i32, 2>) {
        let mut t = tile::iota([2, 3]).transpose().reshape(6);
        out.store(t, [0, 0]);
        t.assign(t.view(4, 0), 2);
        out.store(t, [1, 0]);
        t.assign_slice(tile::arange(3, 10, 1), -1, -2);
        out.store(t, [2, 0]);
        let mut grid = tile::zeros::<i32>([2, 3]);
        grid.scatter(tile::from_fn(6, |[i]| [i / 2 - 1, i / 2]), tile::arange(6, 1, 1), true);
        out.store(grid.gather(1, tile::arange(3, -1, -1)).reshape(6), [3, 0]);
    }

    let mut out = Tensor::blank(DType::I32, &[4, 6]);
    run(&mut out).blocks(&[1]);
    let expected = [[0, 3, 1, 4, 2, 5], [0, 3, 0, 3, 1, 4], [0, 12, 0, 11, 1, 10], [0, 4, 0, 6, 0, 0]];
    assert_eq!(out.to_vec::<i32>(), expected.as_flattened());
}

#[test]
fn a_stack_hands_out_slots_in_order() {
    #[kernel]
    fn run(out: &mut Array<i32, 2>) {
        let mut stack = tile::stack::<i32>(5);
        stack.push(tile::arange(3, 10, 1), true);
        out.store(stack.push(tile::arange(4, 20, 1), tile::iota(4) != 1), [0, 0]);
        let mut row = 1;
        while !stack.is_empty() {
            out.store(stack.pop(4).0, [row, 0]);
            row += 1;
        }
    }

    let mut out = Tensor::blank(DType::I32, &[3, 4]);
    run(&mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<i32>(), [3, -1, 4, -1, 22, 20, 12, 11, 10, 0, 0, 0]);
}

#[test]
fn random_tiles_fill_their_range() {
    #[kernel]
    fn run(out: &mut Array<f32, 1>) {
        let t = tile::random_range([40, 50], tile::seed(1, 2), -3.0, 5.0);
        (out[0], out[1], out[2]) = (t.min(), t.max(), (t.sum() / 200.0).round() / 10.0);
    }

    let mut out = Tensor::blank(DType::F32, &[3]);
    run(&mut out).blocks(&[1]);
    assert_close(&out.to_vec(), &[-2.95, 4.95, 1.0], 0.05, 0.06);
}
