//! A row has the same bits alone on one thread as among any others on several.

use fastrand::Rng;
use tegula_simd::attention::{Attention, Heads, NanPolicy, attention};
use tegula_simd::conv::{self, Extents};
use tegula_simd::matmul::{self, Rhs};
use tegula_simd::mixed_gemm::{self, Activations, BlockQuantized, Blocks, Format, Gguf, Packed};
use tegula_simd::{Cpu, Epilogue, Matrix, ThreadPool, bf16};

use crate::conv::{layer, volume};
use crate::gguf;
use crate::support::*;

type Multiply<'a> = dyn Fn(Cpu, Matrix<f32>, Epilogue, &mut [f32]) + 'a;

/// `compute` gives the rows in a range.
#[track_caller]
fn check(cpu: Cpu, rows: usize, case: impl std::fmt::Debug, compute: impl Fn(Cpu, std::ops::Range<usize>) -> Vec<f32>) {
    let bits = |values: Vec<f32>| Vec::from_iter(values.into_iter().map(f32::to_bits));
    let (all, alone) = (bits(compute(cpu, 0..rows)), Cpu { pool: &ThreadPool::new(1), ..cpu });
    let parts = [0..1, 1..3, 3..6, 6..19, rows - 1..rows].into_iter().filter(|part| part.end <= rows);
    for part in parts {
        let (len, own) = (all.len() / rows, bits(compute(alone, part.clone())));
        assert!(own == all[part.start * len..part.end * len], "rows {part:?} of {case:?} on {cpu:?}");
    }
}

#[test]
fn products() {
    let (rng, rows) = (&mut Rng::with_seed(1), 53);
    for (depth, cols) in [(32, 1), (64, 3), (608, 2), (1120, 67), (96, 130), (544, 24), (544, 290)] {
        let (a, b, epilogue) =
            (random(rng, rows * depth), random(rng, depth * cols), OwnedEpilogue::random(rng, rows, cols));
        let (b, halves) = (
            Matrix::row_major(&b, cols, depth).transposed(),
            Vec::from_iter(b.iter().map(|x| (x.to_bits() >> 16) as u16)),
        );
        let (quants, scales) =
            (Vec::from_iter((0..depth * cols / 2).map(|_| rng.u8(..))), random(rng, cols * depth / 32));
        let quants = BlockQuantized { quants: &quants, scales: &scales, zero_points: None };
        for_each_variant(|cpu| {
            let check = |kind: &str, multiply: &Multiply| {
                check(cpu, rows, (kind, depth, cols), |cpu, rows| {
                    let (mut out, all) = (unwritten(rows.len() * cols), epilogue.view());
                    let epilogue =
                        Epilogue { residual: all.residual.map(|residual| &residual[rows.start * cols..]), ..all };
                    multiply(cpu, Matrix::row_major(&a[rows.start * depth..], rows.len(), depth), epilogue, &mut out);
                    out
                });
            };
            let mut data = unwritten(matmul::packed_len(cpu.isa, depth, cols));
            matmul::pack(cpu, b, &mut data);
            for (kind, b) in [("plain", Rhs::Plain(b)), ("packed", Rhs::Packed { data: &data, rows: depth, cols })] {
                check(kind, &|cpu, a, epilogue, out| matmul::matmul(cpu, a, b, epilogue, out));
            }
            if bf16::is_quicker(cpu.isa, depth, cols) {
                bf16::pack(cpu, b, &mut data);
                check("rounded", &|cpu, a, epilogue, out| bf16::matmul(cpu, a, &data, cols, epilogue, out));
            }
            let int4 = Format::Int4(Blocks::exact(32, &quants));
            for (format, activations) in
                [(Format::BF16, Activations::F32), (int4, Activations::F32), (int4, Activations::Int8)]
            {
                let mut data = vec![0; mixed_gemm::packed_len(cpu.isa, format, depth, cols)];
                match format {
                    Format::BF16 => mixed_gemm::pack_halves(cpu, Matrix::row_major(&halves, depth, cols), &mut data),
                    _ => mixed_gemm::pack_quantized(cpu, format, depth, cols, quants, &mut data),
                }
                let b = Packed { format, data: &data, rows: depth, cols };
                check("mixed", &|cpu, a, epilogue, out| mixed_gemm::matmul(cpu, a, b, activations, epilogue, out));
            }
        });
    }
}

#[test]
fn products_with_gguf_weights() {
    let (rng, rows, depth, cols) = (&mut Rng::with_seed(4), 23, 1280, 35);
    for format in Gguf::ALL {
        let (a, weights) = (random(rng, rows * depth), gguf::Weights::random(rng, format, depth, cols));
        for_each_variant(|cpu| {
            weights.packed(cpu, |b| {
                check(cpu, rows, format, |cpu, rows| {
                    let a = Matrix::row_major(&a[rows.start * depth..], rows.len(), depth);
                    let mut out = unwritten(rows.len() * cols);
                    mixed_gemm::matmul(cpu, a, b, Activations::Int8, Epilogue::default(), &mut out);
                    out
                });
            });
        });
    }
}

#[test]
fn convolutions() {
    let (rng, batch) = (&mut Rng::with_seed(2), 6);
    let layers = [
        ([32, 80, 1], [12, 12], [3, 3]),
        ([80, 16, 1], [7, 7], [3, 3]),
        ([16, 16, 1], [1, 300], [1, 5]),
        ([32, 2, 1], [2, 3], [3, 3]),
        ([20, 20, 20], [5, 9], [3, 3]),
    ];
    for (channels, size, kernel) in layers {
        let (filter, one) = layer(channels, size, kernel, 1, false);
        let (pixels, weights) =
            (volume(one.input), random(rng, channels[0] / channels[2] * channels[1] * volume(filter.kernel)));
        let mut x = random(rng, batch * pixels * channels[0]);
        // Such an image needs the direct method.
        x[4 * pixels * channels[0] + 5] = pick(rng, &[1e9, f32::INFINITY]);
        for_each_cpu(|cpu| {
            let mut packed = unwritten(conv::packed_len(cpu.isa, &filter));
            conv::pack(cpu, &filter, &weights, &mut packed);
            for batch in [3, batch] {
                check(cpu, batch, filter, |cpu, images| {
                    let (extents, mut out) =
                        (Extents { batch: images.len(), ..one }, unwritten(images.len() * pixels * channels[1]));
                    let x = &x[images.start * pixels * channels[0]..images.end * pixels * channels[0]];
                    conv::conv(cpu, &filter, &extents, x, &packed, Epilogue::default(), &mut out);
                    out.into_iter().map(|y| if y.is_nan() { f32::NAN } else { y }).collect()
                });
            }
        });
    }
}

#[test]
fn attention_in_chunks_and_with_padding() {
    let (rng, keys, heads, width) = (&mut Rng::with_seed(3), 300, 6, 20);
    let [query, key, value] =
        [heads, 2, 2].map(|heads| Vec::from_iter(random(rng, keys * heads * width).iter().map(|x| x * 3.0)));
    let attend = |cpu: Cpu, rows: std::ops::Range<usize>, keys: usize, mask: Option<&[f32]>, allows_bf16| {
        let view =
            |data, heads, len| Heads { data, shape: [1, heads, len, width], strides: [0, width, heads * width, 1] };
        let mut out = unwritten(rows.len() * heads * width);
        let problem = Attention {
            query: view(&query[rows.start * heads * width..], heads, rows.len()),
            key: view(&key, 2, keys),
            value: view(&value, 2, keys),
            mask: mask.map(|data| Heads { data, shape: [1, heads, rows.len(), keys], strides: [0, 0, 0, 1] }),
            replacements: None,
            scale: 0.3,
            causal: mask.is_none().then_some(rows.start as isize),
            nan_policy: if mask.is_none() { NanPolicy::SkipMasked } else { NanPolicy::Propagate },
            starts: None,
            allows_bf16,
        };
        attention(cpu, &problem, &mut out);
        out
    };
    let mask = Vec::from_iter((0..keys).map(|key| if key < 150 { 0.0 } else { f32::MIN }));
    for_each_cpu(|cpu| {
        let first = keys - 70;
        check(cpu, 70, "causal", |cpu, rows| {
            attend(cpu, first + rows.start..first + rows.end, first + rows.end, None, false)
        });
        for allows_bf16 in [false, true] {
            check(cpu, 40, "padded", |cpu, rows| {
                attend(cpu, rows.clone(), 150 + 3 * rows.len(), Some(&mask), allows_bf16)
            });
        }
    });
}
