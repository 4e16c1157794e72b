use fastrand::Rng;
use tegula_simd::int8::{Left, Product, matmul, matmul_scaled, pack, packed_len, quantize, range};

use crate::conv::{meetings, random_shapes, volume};
use crate::support::*;

fn check(rng: &mut Rng, rows: usize, depth: usize, cols: usize) {
    // The extremes are what saturating instructions get wrong.
    let byte = |rng: &mut Rng| if rng.bool() { rng.u8(..) } else { pick(rng, &[255, 255, 127, 128]) };
    let (signed, a_zero, is_symmetric) = (rng.bool(), rng.u8(..), rng.bool());
    // Real weights have few extremes, which AVX2 then takes apart from the rest.
    let odds = pick(rng, &[0.0, 0.004, 0.02, 1.0]);
    let weight = |rng: &mut Rng| {
        if rng.f32() < odds { byte(rng) } else { rng.i8(-64..=64) as u8 ^ if signed { 0 } else { 128 } }
    };
    let (a, b) = (Owned::random(rng, rows, depth, byte), Owned::random(rng, depth, cols, weight));
    let value = |byte: u8| if signed { i32::from(byte as i8) } else { i32::from(byte) };
    let b_zero: Vec<i32> =
        (0..pick(rng, &[1, cols])).map(|_| if is_symmetric { 0 } else { value(rng.u8(..)) }).collect();
    let scale: Vec<f32> = (0..pick(rng, &[1, cols])).map(|_| rng.f32() * 1e-5).collect();
    let centered = Owned { data: a.data.iter().map(|&a| f32::from(a) - f32::from(a_zero)).collect(), shape: a.shape };
    let exact = product(&centered, cols, |k, col| (value(b.at(k, col)) - b_zero[col % b_zero.len()]).into());
    let epilogue = OwnedEpilogue::random(rng, rows, cols);
    let scaled =
        epilogue.apply(exact.iter().zip(scale.iter().cycle()).map(|(sum, &scale)| sum * f64::from(scale)).collect());
    let exact: Vec<i32> = exact.iter().map(|&sum| sum as i32).collect();
    for_each_variant(|cpu| {
        let mut packed = vec![0xa5; 1 + packed_len(cpu.isa, depth, cols)];
        pack(cpu, b.view(), signed, &mut packed[1..]);
        let product = Product { a: Left::Matrix(a.view()), a_zero, packed: &packed[1..], cols, b_zero: &b_zero };
        let (mut sums, mut out) = (vec![7; rows * cols], unwritten(rows * cols));
        matmul(cpu, &product, &mut sums);
        assert!(sums == exact, "{cpu:?} {:?} {:?} signed: {signed}", a.shape, b.shape);
        matmul_scaled(cpu, &product, &scale, epilogue.view(), &mut out);
        assert_close(&out, &scaled, 1e-6, (cpu, a.shape, b.shape));
    });
}

#[test]
fn products_are_exact() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..300 {
        let rows = pick(rng, &[0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 35]);
        let (depth, cols) = (pick(rng, &[0, 1, 3, 4, 6, 32, 64, 65]), pick(rng, &[0, 1, 15, 16, 32, 47, 64, 65, 130]));
        check(rng, rows, depth, cols);
    }
    for (rows, depth, cols) in [(300, 64, 70), (16, 1200, 200), (1, 2000, 330)] {
        check(rng, rows, depth, cols);
    }
}

#[test]
fn convolutions_are_exact() {
    let rng = &mut Rng::with_seed(3);
    for case in 0..240 {
        let [inputs, cols] = [[0, 3], [1, 17], [3, 32], [4, 8], [8, 70], [34, 5], [36, 16], [64, 33]][case % 8];
        let (filter, extents) = random_shapes(rng, [inputs, cols, 1]);
        let (depth, rows) = (volume(filter.kernel) * inputs, extents.batch * volume(extents.output));
        let x = Vec::from_iter((0..1 + extents.batch * volume(extents.input) * inputs).map(|_| rng.u8(..)));
        let x = &x[rng.usize(..2)..];
        let weight = |rng: &mut Rng| if rng.u8(..50) == 0 { 127 } else { rng.i8(-64..64) as u8 };
        let (b, a_zero, b_zero) = (Owned::random(rng, depth, cols, weight), rng.u8(..), pick(rng, &[0, 0, -7]));
        let mut patches = Owned { data: vec![0.0; rows * depth], shape: [rows, depth, depth, 1] };
        for [from, to, tap] in meetings(&filter, &extents, false) {
            for (value, &byte) in
                patches.data[to * depth + tap * inputs..][..inputs].iter_mut().zip(&x[from * inputs..])
            {
                *value = f32::from(byte) - f32::from(a_zero);
            }
        }
        let exact = product(&patches, cols, |k, col| (i32::from(b.at(k, col) as i8) - b_zero).into());
        let exact = Vec::from_iter(exact.iter().map(|&sum| sum as i32));
        for_each_variant(|cpu| {
            let (mut packed, mut sums) = (vec![0xa5; packed_len(cpu.isa, depth, cols)], vec![7; rows * cols]);
            pack(cpu, b.view(), true, &mut packed);
            let a = Left::Patches(x, &filter, &extents);
            matmul(cpu, &Product { a, a_zero, packed: &packed, cols, b_zero: &[b_zero] }, &mut sums);
            assert!(sums == exact, "{cpu:?} {filter:?} {extents:?}");
        });
    }
}

#[test]
fn the_range_is_found_wherever_it_lies() {
    let rng = &mut Rng::with_seed(2);
    for len in [0, 1, 15, 16, 65, 4097, 50_001] {
        let mut x: Vec<f32> = random(rng, len).iter().map(|x| x + 3.0).collect();
        x.iter_mut().skip(7).step_by(1000).for_each(|x| *x = f32::NAN);
        let exact = x.iter().fold((f32::INFINITY, f32::NEG_INFINITY), |(low, high), &x| (low.min(x), high.max(x)));
        for_each_cpu(|cpu| assert_eq!(range(cpu, &x), exact, "{cpu:?}"));
    }
}

#[test]
fn quantizing_rounds_ties_to_even_and_saturates() {
    for (scale, zero) in [(1.0, 0), (0.1, 127), (0.37, 128), (3e-3, 255), (0.0, 9)] {
        let ties = (-600..600).map(|half| half as f32 * 0.5 * scale);
        let near = ties.flat_map(|x| [x.next_down().next_down(), x.next_down(), x, x.next_up()]);
        let x: Vec<f32> = near.chain([f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 1e30, -1e30]).collect();
        let exact: Vec<u8> = x.iter().map(|x| ((x / scale).round_ties_even() + f32::from(zero)) as u8).collect();
        for_each_cpu(|cpu| {
            let mut out = vec![7; x.len()];
            quantize(cpu, &x, scale, zero, &mut out);
            assert!(out == exact, "{cpu:?} {scale} {zero}");
        });
    }
}
