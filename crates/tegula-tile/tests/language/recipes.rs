//! Everyday kernels, written the way that a Rust programmer would first try.

use crate::host::assert_close;
use crate::prelude::*;

#[test]
fn layer_norm() {
    #[kernel]
    fn run<T: Float, const N: usize>(x: &Array<T, 2>, weight: &Array<T, 1>, epsilon: f32, out: &mut Array<T, 2>) {
        assert_eq!(x.shape(), out.shape());
        let [row] = tile::position();
        let [.., width] = x.shape();
        let x = x.load(N, [row, 0]).cast::<f32>();
        let mean = x.sum() / width as f32;
        let centred = (tile::iota(N) < width).select(x - mean, 0.0);
        let variance = centred.powi(2).sum() / width as f32;
        out.store((centred * (variance + epsilon).rsqrt()).cast::<T>() * weight.load(N, 0), [row, 0]);
    }

    let (x, weight) = (Tensor::new(&[2, 2], [1.0_f32, 3.0, 9.0, 1.0]), Tensor::of(&[2.0_f32, 1.0]));
    let mut out = Tensor::blank(DType::F32, &[2, 2]);
    run::<f32, 3>(&x, &weight, 0.0, &mut out).blocks(&[2]);
    assert_close(&out.to_vec(), &[-2.0, 1.0, 2.0, -1.0], 1e-6, 0.0);
    let error = run::<f32, 3>(&x, &weight, 0.0, &mut Tensor::blank(DType::F32, &[2, 1])).error(&[2]);
    assert!(error.contains("assert_eq!(x.shape(), out.shape()) failed"), "{error}");
}

#[test]
fn histogram() {
    const BINS: usize = 4;

    #[kernel]
    fn tiled(x: &Array<f32, 1>, low: f32, high: f32, counts: &mut Array<u32, 1>) {
        let [block] = tile::position();
        let bins = ((x.load(8, 8 * block) - low) / (high - low) * BINS as f32).floor().cast::<i32>();
        let mut local = tile::zeros::<u32>(BINS).shared();
        local.scatter_add(bins.clamp(0, BINS - 1), tile::ones(8), tile::iota(8) + 8 * block < x.len());
        counts.atomic_add_tile(local, 0);
    }

    #[kernel]
    fn serial(x: &Array<f32, 1>, counts: &mut Array<u32, 1>) {
        let mut local = [0_u32; BINS];
        for i in 0..x.len() {
            local[(x[i] as i32).clamp(0, 3)] += 1;
        }
        for bin in 0..local.len() {
            counts[bin] += local[bin];
        }
    }

    let (x, mut counts) = (Tensor::new(&[11], (0..11).map(|i| i as f32 * 0.5 - 1.0)), Tensor::of(&[0_u32; BINS]));
    tiled(&x, 0.0, 4.0, &mut counts).blocks(&[2]);
    assert_eq!(counts.to_vec::<u32>(), [4, 2, 2, 3]);
    serial(&x, &mut counts).elements(&[1]);
    assert_eq!(counts.to_vec::<u32>(), [8, 4, 4, 6]);
}

#[test]
fn top_k() {
    #[kernel]
    fn run<const K: usize>(x: &Array<f32, 1>, values: &mut Array<f32, 2>, indices: &mut Array<i64, 2>) {
        let mut row = x.load_or(8, 0, f32::NEG_INFINITY);
        let order = (-row).argsort().view(K, 0);
        values.store(row.gather(0, order), [0, 0]);
        indices.store(order.cast(), [0, 0]);
        for k in 0..K {
            let best = row.argmax();
            (values[[1, k]], indices[[1, k]]) = (row.reduce(f32::max), i64::from(best));
            row[best] = -f32::INFINITY;
        }
    }

    let (mut values, mut indices) = (Tensor::blank(DType::F32, &[2, 3]), Tensor::blank(DType::I64, &[2, 3]));
    run::<3>(&Tensor::of(&[-4.0_f32, 7.0, -1.0, 7.0, -2.0]), &mut values, &mut indices).blocks(&[1]);
    assert_eq!(values.to_vec::<f32>(), [7.0, 7.0, -1.0].repeat(2));
    assert_eq!(indices.to_vec::<i64>(), [1, 3, 2].repeat(2));
}

#[test]
fn convolution() {
    const SOBEL: [[f32; 3]; 3] = [[-1.0, 0.0, 1.0], [-2.0, 0.0, 2.0], [-1.0, 0.0, 1.0]];

    #[kernel]
    fn tiled(image: &Array<f32, 2>, out: &mut Array<f32, 2>) {
        let [i, j] = tile::position();
        let mut sum = tile::zeros([2, 4]);
        for dy in -1..=1 {
            for dx in -1..=1 {
                sum += SOBEL[dy + 1][dx + 1] * image.load([2, 4], [2 * i + dy, 4 * j + dx]);
            }
        }
        out.store(sum.map(f32::abs), [2 * i, 4 * j]);
    }

    #[kernel]
    fn plain(image: &Array<f32, 2>, out: &mut Array<f32, 2>) {
        let [y, x] = tile::position();
        let [height, width] = image.shape();
        let mut sum = 0.0;
        for tap in 0..9 {
            let (row, column) = (y + tap / 3 - 1, x + tap % 3 - 1);
            if row < 0 || row >= height || column < 0 || column >= width {
                continue;
            }
            sum += SOBEL[tap / 3][tap % 3] * image[[row, column]];
        }
        out[[y, x]] = f32::abs(sum);
    }

    let image = Tensor::new(&[3, 5], (0..15).map(|i| (i * i) as f32));
    let [mut by_tiles, mut by_elements] = [(); 2].map(|()| Tensor::blank(DType::F32, &[3, 5]));
    tiled(&image, &mut by_tiles).blocks(&[2, 2]);
    plain(&image, &mut by_elements).elements(&[3, 5]);
    assert_eq!(by_tiles.to_vec::<f32>(), by_elements.to_vec::<f32>());
    assert_eq!(by_tiles.to_vec::<f32>()[6], 4.0 + 2.0 * 24.0 + 44.0);
}

#[test]
fn mandelbrot() {
    #[kernel]
    fn run(points: &Array<Vec2<f64>, 1>, limit: &Array<i32, 0>, out: &mut Array<u8, 1>) {
        let escape = |c: Vec2<f64>| {
            let (mut z, mut steps) = (Vec2::<f64>::ZERO, 0);
            while steps < limit[[]] {
                z = Vec2::new(z.x.powi(2) - z.y.powi(2), 2.0 * z.x * z.y) + c;
                if z.length_squared() > 4.0 {
                    break;
                }
                steps += 1;
            }
            steps as u8
        };
        out.store(points.load(3, 0).map(escape), 0);
    }

    let (points, mut out) = (Tensor::new(&[3, 2], [0.0, 1.0, 1.0, 0.0, 3.0, 0.0]), Tensor::blank(DType::U8, &[3]));
    run(&points, &Tensor::new(&[], [50]), &mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<u8>(), [50, 2, 0]);
}

#[test]
fn binary_search() {
    #[func]
    #[inline]
    fn lower_bound<T: Number>(sorted: &Array<T, 1>, key: T) -> i32 {
        let [mut low, mut high] = [0, sorted.len()];
        loop {
            if low == high {
                return low;
            }
            let middle = (low + high) / 2;
            [low, high] = if sorted[middle] < key { [middle + 1, high] } else { [low, middle] };
        }
    }

    #[func]
    fn find<T: Number>(sorted: &Array<T, 1>, key: T) -> (bool, i32) {
        let at = lower_bound(sorted, key);
        (at < sorted.len() && sorted[at] == key, at)
    }

    #[kernel]
    fn run(sorted: &Array<i64, 1>, keys: &Array<i64, 1>, out: &mut Array<i32, 1>) {
        let [i] = tile::position();
        if i >= keys.len() {
            return;
        }
        let (mut found, at) = find(sorted, keys[i]);
        if !found {
            (found, _) = find(sorted, keys[i] + 1);
        }
        _ = out.atomic_exchange(i, if found { at } else { -1 });
    }

    let mut out = Tensor::blank(DType::I32, &[4]);
    run(&Tensor::of(&[2_i64, 5, 9]), &Tensor::of(&[5_i64, 8, 3, 10]), &mut out).elements(&[8]);
    assert_eq!(out.to_vec::<i32>(), [1, 2, -1, -1]);
}

#[test]
fn dropout() {
    #[kernel]
    fn run(x: &mut Array<f32, 1>, share: f32, seed: u32) {
        let [block] = tile::position();
        let kept = tile::random(256, tile::seed(seed, block)) >= share;
        x.store(kept.select(x.load(256, 256 * block) / (1.0 - share), 0.0), 256 * block);
    }

    let mut x = Tensor::of(&[3.0_f32; 1000]);
    run(&mut x, 0.25, 1).blocks(&[4]);
    let count = |wanted| x.to_vec::<f32>().into_iter().filter(|&value| value == wanted).count();
    assert!(count(0.0) + count(4.0) == 1000 && (200..300).contains(&count(0.0)));
}

#[test]
fn a_generator_of_ones_own() {
    macro_rules! split_mix {
        ($(#[$attribute:meta])? $name:ident) => {
            $(#[$attribute])?
            #[allow(clippy::unnecessary_cast)]
            fn $name(state: &mut u64, turn: i32) -> u64 {
                *state = state.wrapping_add(0x9E37_79B9_7F4A_7C15 as u64);
                let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
                (mixed ^ (mixed >> turn)).rotate_left(17) & !0xFF
            }
        };
    }
    split_mix!(in_rust);
    split_mix!(
        #[func]
        next
    );

    #[kernel]
    fn run(mut state: u64, out: &mut Array<u64, 1>) {
        for i in 0..out.len() {
            out[i] = next(&mut state, 27 + i);
        }
    }

    let (mut state, mut out) = (7, Tensor::blank(DType::U64, &[3]));
    run(state, &mut out).elements(&[1]);
    assert_eq!(out.to_vec::<u64>(), [27, 28, 29].map(|turn| in_rust(&mut state, turn)));
}

#[test]
fn running_statistics() {
    #[derive(Clone, Copy, Value)]
    #[repr(C)]
    struct Moments {
        count: i32,
        mean: f32,
        squares: f32,
    }

    #[func]
    fn merge(a: Moments, b: Moments) -> Moments {
        let count = a.count + b.count;
        if count == 0 {
            return a;
        }
        let (gap, share) = (b.mean - a.mean, b.count as f32 / count as f32);
        Moments {
            count,
            mean: a.mean + gap * share,
            squares: a.squares + b.squares + gap * gap * a.count as f32 * share,
        }
    }

    #[func]
    fn observe<const N: usize>(all: &mut Tile1<Moments, N>, x: &Tile1<f32, N>) {
        let single = tile::map((*x, x.is_nan()), |(mean, absent)| {
            if absent { Moments::ZERO } else { Moments { count: 1, mean, ..Moments::ZERO } }
        });
        *all = tile::map((*all, single), |(a, b)| merge(a, b));
    }

    #[kernel]
    fn run(x: &Array<f32, 1>, out: &mut Array<f32, 1>) {
        let mut all = tile::full(4, Moments { count: 0, mean: 0.0, squares: 0.0 });
        for step in 0..x.len().div_ceil(4) {
            observe(&mut all, &x.load_or(4, 4 * step, f32::NAN));
        }
        assert!((all != Moments::ZERO).all());
        let total = all.reduce(merge);
        (out[0], out[1]) = (total.mean, total.squares / total.count as f32);
    }

    let mut out = Tensor::blank(DType::F32, &[2]);
    run(&Tensor::of(&[1.0_f32, 2.0, 3.0, 4.0, 5.0]), &mut out).blocks(&[1]);
    assert_close(&out.to_vec(), &[3.0, 2.0], 1e-5, 0.0);
}

#[test]
fn centre_of_mass() {
    #[kernel]
    fn run(positions: &Array<Vec3, 1>, masses: &Array<f32, 1>, distance: &mut Array<f32, 0>) {
        let (mut moment, mut total) = (Vec3::ZERO, 0.0);
        for i in 0..masses.len() {
            moment += masses[i] * positions[i];
            total += masses[i];
        }
        distance[[]] = (moment / total).length();
    }

    let (positions, mut distance) =
        (Tensor::new(&[2, 3], [12.0_f32, 0.0, 16.0, 0.0, 0.0, 0.0]), Tensor::blank(DType::F32, &[]));
    run(&positions, &Tensor::of(&[1.0_f32, 3.0]), &mut distance).elements(&[1]);
    assert_eq!(distance.to_vec::<f32>(), [5.0]);
}

#[test]
fn rotary_embedding() {
    #[kernel]
    fn run<const PAIRS: usize>(x: &mut Array<Vec2, 2>, base: f32) {
        let [position] = tile::position();
        let angles = position as f32 * base.powf(-tile::iota(PAIRS).cast::<f32>() / PAIRS as f32);
        let turned = tile::map((x.load(PAIRS, [position, 0]), angles), |(v, angle)| {
            let (sin, cos) = (angle.sin(), angle.cos());
            Vec2::new(v.x * cos - v.y * sin, v.x * sin + v.y * cos)
        });
        x.store(turned, [position, 0]);
    }

    let mut x = Tensor::new(&[2, 2, 2], [1.0_f32, 0.0].repeat(4));
    run::<2>(&mut x, 4.0).blocks(&[2]);
    let expected = [0.0, 0.0, 1.0, 0.5_f64].map(|angle| [angle.cos(), angle.sin()]);
    assert_close(&x.to_vec(), expected.as_flattened(), 1e-6, 0.0);
}

#[test]
fn unpacking_four_bit_weights() {
    #[kernel]
    fn run(packed: &Array<u32, 1>, scale: f16, out: &mut Array<f16, 2>) {
        let words = packed.load(2, 0).reshape([2, 1]).broadcast([2, 8]);
        let codes = (words >> (4 * tile::iota(8)).broadcast([2, 8])) & 0xF;
        out.store((codes.cast::<f16>() - 8.0) * scale, [0, 0]);
    }

    let mut out = Tensor::blank(DType::F16, &[2, 8]);
    run(&Tensor::of(&[0x7654_3210_u32, 0xFEDC_BA98]), f16::from_f32(0.5), &mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<f32>(), Vec::from_iter((-8..8).map(|code| code as f32 / 2.0)));
}

#[test]
fn compaction() {
    #[kernel]
    fn run(x: &Array<i32, 1>, out: &mut Array<i32, 1>) {
        let mut written = 0;
        for start in (0..x.len()).step_by(4) {
            let values = x.load(4, start);
            let wanted = (values.rem_euclid(3) == 1).cast::<i32>();
            let places = wanted.cumsum_exclusive() + written;
            tile::for_each(4, |[lane]| {
                if wanted[lane] == 1 {
                    out[places[lane]] = values[lane];
                }
            });
            written += wanted.sum();
        }
    }

    let mut out = Tensor::of(&[0; 5]);
    run(&Tensor::new(&[11], -5..6), &mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<i32>(), [-5, -2, 1, 4, 0]);
}
