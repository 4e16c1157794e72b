use fastrand::Rng;
use half::{bf16, f16};
use tegula_simd::Cpu;
use tegula_simd::mixed_gemm::{self, Activations, BlockQuantized, Blocks, Format, Packed};

use crate::support::*;

fn shapes(rng: &mut Rng) -> Vec<[usize; 3]> {
    let mut small = || {
        [pick(rng, &[0, 1, 1, 2, 3, 4, 5, 11]), pick(rng, &[0, 1, 8, 33, 64, 100]), pick(rng, &[0, 1, 16, 47, 64, 65])]
    };
    let large = [[1, 1100, 300], [40, 600, 70], [270, 50, 20], [7, 1030, 17]];
    (0..120).map(|_| small()).chain(large).chain(large).collect()
}

/// `weight` is exact, and `pack` packs the same.
fn check(
    rng: &mut Rng,
    (a, cols): (&Owned<f32>, usize),
    (format, activations): (Format, Activations),
    weight: impl Fn(usize, usize) -> f32,
    pack: impl Fn(Cpu, &mut [u8]),
) {
    let [rows, depth, ..] = a.shape;
    let epilogue = OwnedEpilogue::random(rng, rows, cols);
    let exact = epilogue.apply(product(a, cols, |k, col| weight(k, col).into()));
    for_each_cpu(|cpu| {
        let mut data = vec![0xff; 1 + mixed_gemm::packed_len(cpu.isa, format, depth, cols)];
        pack(cpu, &mut data[1..]);
        let (b, mut out) = (Packed { format, data: &data[1..], rows: depth, cols }, unwritten(rows * cols));
        mixed_gemm::matmul(cpu, a.view(), b, activations, epilogue.view(), &mut out);
        assert_close(&out, &exact, sum_tolerance(depth), (cpu, format, activations, a.shape, cols));
        for col in (0..cols).rev().step_by(23) {
            let mut column = unwritten(depth);
            mixed_gemm::column(cpu.isa, b, col, &mut column);
            assert!(column.into_iter().eq((0..depth).map(|k| weight(k, col))), "{cpu:?} {format:?} {col}");
        }
    });
}

#[test]
fn half_floats_match_the_reference() {
    let rng = &mut Rng::with_seed(1);
    for [rows, depth, cols] in shapes(rng) {
        let (a, format) = (random_matrix(rng, rows, depth), pick(rng, &[Format::F16, Format::BF16]));
        let is_bf16 = format == Format::BF16;
        let b = Owned::random(rng, depth, cols, |rng| {
            let value = (rng.f32() * 2.0 - 1.0).powi(3);
            if is_bf16 { bf16::from_f32(value).to_bits() } else { f16::from_f32(value).to_bits() }
        });
        let widen = |bits| if is_bf16 { bf16::from_bits(bits).to_f32() } else { f16::from_bits(bits).to_f32() };
        let pack = |cpu: Cpu, out: &mut [u8]| mixed_gemm::pack_halves(cpu, b.view(), out);
        check(rng, (&a, cols), (format, Activations::F32), |k, col| widen(b.at(k, col)), pack);
    }
}

fn check_quantized(rng: &mut Rng, a: &Owned<f32>, cols: usize, len: usize, activations: Activations) {
    let (depth, bits, is_half) = (a.shape[1], pick(rng, &[4, 8]), rng.bool());
    let (count, levels) = (depth.div_ceil(len), (1 << bits) as f32);
    let bytes: Vec<u8> = (0..cols * count * len * bits / 8).map(|_| rng.u8(..)).collect();
    let narrowed = |x: f32| if is_half { f16::from_f32(x).to_f32() } else { x };
    let scales: Vec<f32> = random(rng, cols * count).iter().map(|x| narrowed(x / levels)).collect();
    let zeros: Option<Vec<f32>> = rng.bool().then(|| scales.iter().map(|_| (rng.f32() * levels).floor()).collect());
    let quants = BlockQuantized { quants: &bytes, scales: &scales, zero_points: zeros.as_deref() };
    let blocks = Blocks::exact(len, &quants);
    assert!(blocks.half_scales || !is_half);
    let format = if bits == 8 { Format::Int8(blocks) } else { Format::Int4(blocks) };
    let weight = |k: usize, col: usize| {
        let (at, block) = (col * count * len + k, col * count + k / len);
        let quant = if bits == 8 { bytes[at] } else { bytes[at / 2] >> (at % 2 * 4) & 15 };
        (f32::from(quant) - zeros.as_ref().map_or(levels / 2.0, |zeros| zeros[block])) * scales[block]
    };
    check(rng, (a, cols), (format, activations), weight, |cpu, out| {
        mixed_gemm::pack_quantized(cpu, format, depth, cols, quants, out)
    });
}

#[test]
fn integer_blocks_match_the_reference() {
    let rng = &mut Rng::with_seed(2);
    for [rows, depth, cols] in shapes(rng) {
        let (a, len) = (random_matrix(rng, rows, depth), pick(rng, &[8, 16, 32, 32, 40, 128, 1024]));
        check_quantized(rng, &a, cols, len, Activations::F32);
    }
}

#[test]
fn rounding_loses_nothing_of_rows_that_already_have_255_levels() {
    let rng = &mut Rng::with_seed(3);
    for [rows, depth, cols] in shapes(rng).into_iter().chain([[470, 1100, 2]]) {
        let (len, mut data) = (pick(rng, &[8, 16, 32, 32, 40, 128]), vec![0.0; rows * depth]);
        for block in data.chunks_mut(depth.max(1)).flat_map(|row| row.chunks_mut(len)) {
            let step = pick(rng, &[0.0, 1e-3, 3e-3, -7e-3]);
            block.fill_with(|| f32::from(rng.i8(-127..)) * step);
            block[rng.usize(..block.len())] = 127.0 * step;
        }
        if rows > 1 && depth > 0 {
            data[rng.usize(..depth)] = f32::NAN;
        }
        check_quantized(rng, &Owned { data, shape: [rows, depth, depth, 1] }, cols, len, Activations::Int8);
    }
}
