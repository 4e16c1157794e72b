use fastrand::Rng;
use tegula_simd::matmul::{Rhs, matmul, pack, packed_len, tile};
use tegula_simd::{Epilogue, Isa, Matrix};

use crate::support::*;

const ROWS: [usize; 12] = [0, 1, 1, 2, 3, 4, 5, 6, 7, 13, 16, 31];
const DEPTHS: [usize; 8] = [0, 1, 2, 7, 16, 33, 64, 67];
const COLS: [usize; 14] = [0, 1, 3, 8, 15, 16, 17, 32, 48, 50, 63, 64, 65, 144];

fn check(rng: &mut Rng, rows: usize, depth: usize, cols: usize) {
    let (mut a, b) = (random_matrix(rng, rows, depth), random_matrix(rng, depth, cols));
    if rows > 1 && depth > 0 && rng.u8(..4) == 0 {
        a.data[0] = f32::NAN;
    }
    let epilogue = OwnedEpilogue::random(rng, rows, cols);
    let exact = epilogue.apply(product(&a, cols, |k, col| b.at(k, col).into()));
    for_each_cpu(|cpu| {
        let mut packed = unwritten(packed_len(cpu.isa, depth, cols));
        pack(cpu, b.view(), &mut packed);
        assert!(packed.iter().all(|value| !value.is_nan()));
        for (kind, rhs) in
            [("plain", Rhs::Plain(b.view())), ("packed", Rhs::Packed { data: &packed, rows: depth, cols })]
        {
            let mut out = unwritten(rows * cols);
            matmul(cpu, a.view(), rhs, epilogue.view(), &mut out);
            assert_close(&out, &exact, sum_tolerance(depth), (cpu, kind, a.shape, b.shape, epilogue.activation));
        }
    });
}

#[test]
fn small_products_match_the_reference() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..400 {
        let (rows, depth, cols) = (pick(rng, &ROWS), pick(rng, &DEPTHS), pick(rng, &COLS));
        check(rng, rows, depth, cols);
    }
}

#[test]
fn products_of_several_blocks_match_the_reference() {
    let rng = &mut Rng::with_seed(2);
    for (rows, depth, cols) in
        [(1, 1100, 600), (3, 700, 130), (16, 530, 200), (601, 40, 70), (50, 1030, 80), (700, 600, 1)]
    {
        for _ in 0..3 {
            check(rng, rows, depth, cols);
        }
    }
}

#[test]
fn tiles_match_the_reference() {
    let rng = &mut Rng::with_seed(3);
    for case in 0..200 {
        let (rows, depth, cols) = (pick(rng, &ROWS), if case < 8 { 520 } else { pick(rng, &DEPTHS) }, pick(rng, &COLS));
        let (a, b) = (random_matrix(rng, rows, depth), random_matrix(rng, depth, cols));
        let (accumulate, before) = (rng.bool(), random(rng, rows * cols));
        let mut exact = product(&a, cols, |k, col| b.at(k, col).into());
        if accumulate {
            exact.iter_mut().zip(&before).for_each(|(exact, &before)| *exact += f64::from(before));
        }
        for isa in Isa::available() {
            let mut out = before.clone();
            tile(isa, a.view(), b.view(), &mut out, accumulate);
            assert_close(&out, &exact, sum_tolerance(depth), (isa, a.shape, b.shape, accumulate));
        }
    }
}

#[test]
fn a_slice_that_is_too_short_panics() {
    let values = [1.0; 256];
    for short in 0..4 {
        let [a, b, bias, residual] =
            std::array::from_fn(|i| &values[..[256, 256, 16, 256][i] - usize::from(i == short)]);
        for_each_cpu(|cpu| {
            let epilogue = Epilogue { bias: Some(bias), residual: Some(residual), ..Epilogue::default() };
            let (a, b) = (Matrix::row_major(a, 16, 16), Rhs::Plain(Matrix::row_major(b, 16, 16)));
            let run = std::panic::AssertUnwindSafe(|| matmul(cpu, a, b, epilogue, &mut [0.0; 256]));
            assert!(std::panic::catch_unwind(run).is_err());
        });
    }
}
