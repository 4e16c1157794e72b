//! Products in `bf16`, against the same products of rounded operands. They are skipped where there are no instructions.

use fastrand::Rng;
use tegula_simd::attention::{Attention, NanPolicy};
use tegula_simd::{Matrix, bf16, conv};

use crate::attention::{dense, reference, results, unmasked};
use crate::conv::{meetings, random_shapes, volume};
use crate::support::*;

fn rounded(x: f32) -> f32 {
    half::bf16::from_f32(x).to_f32()
}

#[test]
fn products_round_both_operands_and_nothing_else() {
    let rng = &mut Rng::with_seed(1);
    let mut small =
        || [pick(rng, &[0, 1, 5, 16, 17, 33, 50]), pick(rng, &[32, 33, 64, 95]), pick(rng, &[5, 16, 47, 64, 70])];
    let shapes = Vec::from_iter((0..60).map(|_| small()).chain([[3, 2100, 80], [140, 1030, 20]]));
    for [rows, depth, cols] in shapes {
        let (mut a, b) = (random_matrix(rng, rows, depth), random_matrix(rng, depth, cols));
        if rows > 1 && rng.u8(..4) == 0 {
            a.data[0] = f32::from_bits(u32::MAX);
        }
        let (epilogue, narrow) =
            (OwnedEpilogue::random(rng, rows, cols), a.data.iter().copied().map(rounded).collect());
        let exact = product(&Owned { data: narrow, shape: a.shape }, cols, |k, col| rounded(b.at(k, col)).into());
        let exact = epilogue.apply(exact);
        for_each_variant(|cpu| {
            if bf16::is_quicker(cpu.isa, depth, cols) {
                let (mut packed, mut out) = (unwritten(bf16::packed_len(cpu.isa, depth, cols)), unwritten(rows * cols));
                bf16::pack(cpu, b.view(), &mut packed);
                bf16::matmul(cpu, a.view(), &packed, cols, epilogue.view(), &mut out);
                assert_close(&out, &exact, sum_tolerance(depth), (cpu, a.shape, b.shape));
            }
        });
    }
}

#[test]
fn convolutions_do_too() {
    let rng = &mut Rng::with_seed(2);
    for case in 0..60 {
        let [inputs, cols] = if case < 3 { [800, 17] } else { [[32, 8], [64, 17], [32, 70]][case % 3] };
        let (filter, extents) = random_shapes(rng, [inputs, cols, 1]);
        let (depth, rows) = (volume(filter.kernel) * inputs, extents.batch * volume(extents.output));
        let (x, weights) = (random(rng, extents.batch * volume(extents.input) * inputs), random(rng, depth * cols));
        let mut patches = Owned { data: vec![0.0; rows * depth], shape: [rows, depth, depth, 1] };
        for [from, to, tap] in meetings(&filter, &extents, false) {
            let patch = &mut patches.data[to * depth + tap * inputs..][..inputs];
            patch.iter_mut().zip(&x[from * inputs..]).for_each(|(value, &x)| *value = rounded(x));
        }
        let epilogue = OwnedEpilogue::random(rng, rows, cols);
        let exact = epilogue.apply(product(&patches, cols, |k, col| rounded(weights[k * cols + col]).into()));
        for_each_variant(|cpu| {
            if bf16::is_quicker(cpu.isa, depth, cols) {
                let (mut packed, mut out) = (unwritten(bf16::packed_len(cpu.isa, depth, cols)), unwritten(rows * cols));
                bf16::pack(cpu, Matrix::row_major(&weights, depth, cols), &mut packed);
                conv::conv_bf16(cpu, &filter, &extents, &x, &packed, epilogue.view(), &mut out);
                assert_close(&out, &exact, sum_tolerance(depth), (cpu, filter, extents));
            }
        });
    }
}

#[test]
fn attention_is_off_by_no_more_than_rounding_its_weights() {
    let rng = &mut Rng::with_seed(3);
    for (queries, keys, width, value_width) in [(1, 1, 1, 1), (3, 131, 20, 7), (70, 300, 32, 64), (17, 40, 65, 33)] {
        let [query, key, value] = [queries * width, keys * width, keys * value_width]
            .map(|len| Vec::from_iter(random(rng, len).into_iter().map(rounded)));
        let plain = unmasked(dense(&query, queries), dense(&key, keys), dense(&value, keys), NanPolicy::SkipMasked);
        let problem = Attention { causal: rng.bool().then_some(5), allows_bf16: true, ..plain };
        let exact = reference(&problem);
        // A weight is off by at most 2⁻⁸ of itself, and no value exceeds 1.
        for_each_variant(|cpu| assert_close(&results(cpu, &problem), &exact, 1.0 / 256.0, (cpu, queries, keys)));
    }
}
