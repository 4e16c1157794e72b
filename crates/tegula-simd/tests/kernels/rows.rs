use fastrand::Rng;
use tegula_simd::rows::{Norm, log_softmax, normalize, softmax, transpose};

use crate::support::*;

const SHAPES: [(usize, usize); 10] =
    [(0, 5), (3, 0), (4, 1), (3, 7), (2, 16), (3, 17), (5, 63), (2, 128), (70, 385), (2, 9001)];

fn by_row(x: &[f32], width: usize, f: impl Fn(Vec<f64>) -> Vec<f64>) -> Vec<f64> {
    x.chunks(width.max(1)).flat_map(|row| f(row.iter().map(|&x| x.into()).collect())).collect()
}

fn check_softmax(x: &[f32], width: usize) {
    let logs = by_row(x, width, |row| {
        let peak = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let log_sum = row.iter().map(|x| (x - peak).exp()).sum::<f64>().ln();
        row.iter().map(|x| x - peak - log_sum).collect()
    });
    let shares: Vec<f64> = logs.iter().map(|log| log.exp()).collect();
    for_each_cpu(|cpu| {
        let mut out = unwritten(x.len());
        softmax(cpu, x, width, &mut out);
        assert_close(&out, &shares, 3e-7, (cpu, width));
        for (&share, &exact) in out.iter().zip(&shares).filter(|(_, exact)| !exact.is_nan()) {
            assert!((f64::from(share) - exact).abs() <= 3e-6 * exact, "{share} is not {exact}: {cpu:?}");
        }
        log_softmax(cpu, x, width, &mut out);
        assert_close(&out, &logs, 5e-7, (cpu, width));
    });
}

#[test]
fn softmax_matches_the_reference() {
    let rng = &mut Rng::with_seed(1);
    for (rows, width) in SHAPES {
        check_softmax(&random(rng, rows * width).iter().map(|x| 1000.0 + 20.0 * x).collect::<Vec<_>>(), width);
    }
}

#[test]
fn softmax_of_masks_and_non_numbers_follows_the_formula() {
    let (inf, min) = (f32::INFINITY, f32::MIN);
    let rows = [[0.0, -inf, 1.0], [min, min, min], [min, 2.0, 1.0], [-inf; 3], [1.0, f32::NAN, 0.0], [1.0, inf, 0.0]];
    for repeats in [1, 7] {
        check_softmax(&rows.map(|row| row.repeat(repeats)).concat(), 3 * repeats);
    }
}

#[test]
fn norms_match_the_reference_even_far_from_zero() {
    let rng = &mut Rng::with_seed(2);
    for (rows, width) in SHAPES {
        for (centered, offset, tolerance) in [(true, 0.0, 1e-6), (false, 0.5, 1e-6), (true, 1000.0, 2e-6)] {
            let x: Vec<f32> = random(rng, rows * width).iter().map(|x| x + offset).collect();
            let [scale, bias] = [(); 2].map(|()| rng.bool().then(|| random(rng, width)));
            let exact = by_row(&x, width, |row| {
                let mean = if centered { row.iter().sum::<f64>() / width as f64 } else { 0.0 };
                let deviation = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64 + 1e-5).sqrt();
                let at =
                    |values: &Option<Vec<f32>>, i: usize, or| values.as_ref().map_or(or, |values| f64::from(values[i]));
                (0..width).map(|i| (row[i] - mean) / deviation * at(&scale, i, 1.0) + at(&bias, i, 0.0)).collect()
            });
            for_each_cpu(|cpu| {
                let mut out = unwritten(x.len());
                let norm = Norm { epsilon: 1e-5, centered, scale: scale.as_deref(), bias: bias.as_deref() };
                normalize(cpu, &x, width, norm, &mut out);
                assert_close(&out, &exact, tolerance, (cpu, width, centered, offset));
            });
        }
    }
}

#[test]
fn the_norm_of_equal_values_is_zero() {
    for width in [3, 384, 768, 5000] {
        let x = [0.1, 3.3, -114.7, 9999.9, 1e15].map(|value| vec![value; width]).concat();
        for_each_cpu(|cpu| {
            let mut out = unwritten(x.len());
            normalize(cpu, &x, width, Norm { epsilon: 1e-12, centered: true, scale: None, bias: None }, &mut out);
            assert!(out.iter().all(|&y| y == 0.0), "{cpu:?} {width}");
        });
    }
}

#[test]
fn transposing_keeps_every_bit() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..150 {
        let [rows, cols] = [(); 2].map(|()| pick(rng, &[0, 1, 3, 8, 16, 17, 47, 64, 200]));
        let x = Owned::random(rng, rows, cols, |rng| rng.u32(..) | pick(rng, &[0, 0x7f80_0000]));
        let exact: Vec<u32> = (0..rows * cols).map(|i| x.at(i / cols, i % cols)).collect();
        for_each_cpu(|cpu| {
            let mut out = vec![7; rows * cols];
            transpose(cpu, x.view(), &mut out);
            assert!(out == exact, "{cpu:?} {:?}", x.shape);
        });
    }
}
