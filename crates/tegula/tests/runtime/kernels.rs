//! Each fast path of a back end against a plain one, on random sizes and layouts.
//!
//! The plain ones are loops written here, or the compositions that `f64` takes on the CPU.

use fastrand::Rng;
use tegula::ops::{self, AttentionOptions, QuantizedWeights, Window};
use tegula::{DType, Result, Tensor};

use crate::support::{assert_close, random, rounds, tensor, values, wide};

/// Mostly small, sometimes empty, and sometimes just off a vector, a block or a task.
fn sizes(rng: &mut Rng, rank: usize) -> Vec<usize> {
    let mut sizes: Vec<usize> = (0..rank).map(|_| if rng.u8(..20) == 0 { 0 } else { rng.usize(1..5) }).collect();
    if rank > 0 {
        sizes[rng.usize(..rank)] = rng.choice([1, 2, 15, 17, 33, 256, 511, 513, 2100]).unwrap();
    }
    sizes
}

/// The coordinates of each element, in row-major order.
fn coordinates(sizes: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let of = |index: usize| {
        (0..sizes.len()).map(|axis| index / sizes[axis + 1..].iter().product::<usize>() % sizes[axis]).collect()
    };
    (0..sizes.iter().product()).map(of)
}

/// The row-major position of an element, where an axis of extent 1 repeats.
fn position(at: &[usize], sizes: &[usize]) -> usize {
    at.iter().zip(sizes).fold(0, |position, (index, size)| position * size + index % size)
}

#[test]
fn a_permuted_copy_moves_each_element_to_its_place() {
    let mut rng = Rng::with_seed(1);
    for dtype in [DType::I16, DType::I32, DType::I64].repeat(25) {
        let sizes = sizes(&mut rng, 4);
        let x = ops::arange(0, sizes.iter().product::<usize>() as i64, 1, dtype).unwrap().reshape(&sizes).unwrap();
        let mut order = vec![0, 1, 2, 3];
        rng.shuffle(&mut order);
        let (all, moved) = (values(&x), x.permute(&order).unwrap().contiguous().unwrap());
        let source = |at: Vec<usize>| [0, 1, 2, 3].map(|axis| at[order.iter().position(|&from| from == axis).unwrap()]);
        let expected: Vec<f64> =
            coordinates(&moved.sizes().unwrap()).map(|at| all[position(&source(at), &sizes)]).collect();
        assert_eq!(values(&moved), expected, "{sizes:?} by {order:?}");
    }
}

#[test]
fn broadcasting_pairs_the_right_elements() {
    let mut rng = Rng::with_seed(2);
    let short_rows = [2, 3, 4, 8, 16, 24].map(|row| vec![2, 450, row]);
    for round in rounds(240) {
        let sizes = if round < 120 { sizes(&mut rng, round % 4) } else { short_rows[round % 6].clone() };
        let [a_sizes, b_sizes] =
            [(); 2].map(|()| sizes.iter().map(|&size| if rng.u8(..3) == 0 { 1 } else { size }).collect::<Vec<_>>());
        let (a, b) = (random(&mut rng, &a_sizes), random(&mut rng, &b_sizes));
        let (actual, a, b) = ((a.broadcast_to(&sizes).unwrap() - &b).unwrap(), values(&a), values(&b));
        let expected: Vec<f64> =
            coordinates(&sizes).map(|at| a[position(&at, &a_sizes)] - b[position(&at, &b_sizes)]).collect();
        assert_close(&actual, &tensor(&expected, &sizes), 1e-7, (a_sizes, b_sizes));
    }
}

#[test]
fn a_sum_and_a_gather_take_the_right_elements() {
    let mut rng = Rng::with_seed(3);
    for _ in rounds(80) {
        let sizes = sizes(&mut rng, 4);
        let (x, axes) = (random(&mut rng, &sizes), (0..4).filter(|_| rng.bool()).collect::<Vec<i64>>());
        let (sum, all) = (x.sum(&axes, true).unwrap(), values(&x));
        let (kept, mut expected) = (sum.sizes().unwrap(), values(&ops::full_like(&sum, 0).unwrap()));
        coordinates(&sizes).zip(&all).for_each(|(at, value)| expected[position(&at, &kept)] += value);
        assert_close(&sum, &tensor(&expected, &kept), 1e-6, (&sizes, axes));

        let axis = rng.usize(..4);
        let indices: Vec<i64> = (0..sizes[axis].min(1) * 7).map(|_| rng.i64(0..sizes[axis] as i64)).collect();
        let picked = ops::index_select(&x, axis as i64, &tensor(&indices, &[indices.len()])).unwrap();
        let pick = |mut at: Vec<usize>| {
            at[axis] = indices[at[axis]] as usize;
            all[position(&at, &sizes)]
        };
        assert_eq!(values(&picked), coordinates(&picked.sizes().unwrap()).map(pick).collect::<Vec<_>>());
    }
}

/// Checks `f32` against `f64`.
#[track_caller]
fn check_against_f64(inputs: &[Tensor], case: impl std::fmt::Debug, f: impl Fn(&[Tensor]) -> Result<Tensor>) {
    let expected = f(&inputs.iter().map(wide).collect::<Vec<_>>()).unwrap();
    assert_close(&f(inputs).unwrap(), &expected, 3e-5, (inputs, case));
}

#[test]
fn float_functions_agree_across_precisions() {
    let x = (random(&mut Rng::with_seed(4), &[700]) * 6).unwrap().cast(DType::F16).unwrap();
    let functions: [fn(&Tensor) -> Result<Tensor>; 25] = [
        ops::neg,
        ops::abs,
        ops::relu,
        ops::floor,
        ops::ceil,
        ops::round,
        ops::sqrt,
        ops::rsqrt,
        ops::reciprocal,
        ops::exp,
        ops::log,
        ops::tanh,
        ops::erf,
        ops::sigmoid,
        ops::gelu,
        ops::gelu_tanh,
        ops::silu,
        ops::sin,
        ops::cos,
        ops::log1p,
        ops::expm1,
        ops::softplus,
        |x| ops::leaky_relu(x, 0.25),
        |x| ops::le(x, 0.5),
        |x| ops::pow(x.abs()?, ops::minimum(x, 1)?),
    ];
    for (index, function) in functions.into_iter().enumerate() {
        let expected = function(&wide(&x)).unwrap();
        assert_close(&function(&x.cast(DType::F32).unwrap()).unwrap(), &expected, 1e-6, index);
        assert_close(&function(&x).unwrap(), &expected, 1e-3, index);
    }
}

#[test]
fn a_fill_larger_than_the_caches_reaches_every_element() {
    let len = (16 << 20) + 3;
    let filled = ops::full([len], 0x1234, DType::U16).unwrap().to_bytes().unwrap();
    assert!(filled == 0x1234_u16.to_ne_bytes().repeat(len));
}

#[test]
fn huge_angles_keep_their_sines() {
    let angles = tensor(&[0.5_f32, 9e8, 3e9, -1e30], &[4]);
    check_against_f64(std::slice::from_ref(&angles), "sin", |x| ops::sin(&x[0]));
    check_against_f64(&[angles], "cos", |x| ops::cos(&x[0]));
}

#[test]
fn casts_between_floats_and_bytes_agree_with_rust() {
    let mut floats = vec![f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e9, -3e9, -0.0];
    floats.extend((-1200..1200).map(|quarters| quarters as f32 / 4.0));
    let x = tensor(&floats, &[floats.len()]);
    for (dtype, cast) in [(DType::U8, (|x| (x as u8).into()) as fn(f32) -> f64), (DType::I8, |x| (x as i8).into())] {
        let there_and_back = x.cast(dtype).unwrap().cast(DType::F32).unwrap();
        assert_eq!(values(&there_and_back), floats.iter().copied().map(cast).collect::<Vec<_>>());
    }
}

#[test]
fn a_window_far_larger_than_its_input_pools_all_of_it() {
    let x = random(&mut Rng::with_seed(11), &[1, 3, 7, 5]);
    let window = Window::default().stride([100_000; 2]).ceil_mode(true);
    let pooled = ops::max_pool(&x, [100_000; 2], &window).unwrap();
    assert_close(&pooled, &ops::amax(&x, [2, 3], true).unwrap(), 0.0, "max");
}

#[test]
fn reductions_of_a_few_elements() {
    let mut rng = Rng::with_seed(12);
    for _ in rounds(40) {
        let sizes = [(); 3].map(|()| rng.usize(1..6));
        let (x, axes) = ([random(&mut rng, &sizes)], (0..3).filter(|_| rng.bool()).collect::<Vec<i64>>());
        let kept: Vec<usize> = (0..3).filter(|axis| !axes.contains(axis)).map(|axis| sizes[axis as usize]).collect();
        for reduce in [ops::sum, ops::mean, ops::amax, ops::amin] {
            check_against_f64(&x, &axes, |x| reduce(&x[0], axes.clone(), true));
            let [with, without] = [true, false].map(|keep_axes| reduce(&x[0], axes.clone(), keep_axes).unwrap());
            assert_eq!((without.sizes().unwrap(), values(&without)), (kept.clone(), values(&with)));
        }
    }
}

#[test]
fn products_softmax_and_norms() {
    let mut rng = Rng::with_seed(5);
    let tall = [random(&mut rng, &[2, 300, 19]), random(&mut rng, &[1, 19, 21])];
    check_against_f64(&tall, "packed first", |x| x[0].matmul(&x[1]));
    for _ in rounds(60) {
        let [rows, inner, cols] = [(); 3].map(|()| rng.choice([0, 1, 2, 7, 17, 33]).unwrap());
        let [a_batch, b_batch] = [(); 2].map(|()| rng.choice([&[][..], &[1], &[3], &[2, 1], &[2, 3]]).unwrap());
        let a = random(&mut rng, &[a_batch, &[rows, inner]].concat());
        check_against_f64(&[a.clone(), random(&mut rng, &[b_batch, &[inner, cols]].concat())], "", |x| {
            x[0].matmul(&x[1])
        });
        let (inputs, axis) = ([a, random(&mut rng, &[inner])], rng.i64(-2..0));
        check_against_f64(&inputs, axis, |x| x[0].softmax(axis));
        check_against_f64(&inputs, axis, |x| ops::log_softmax(&x[0], axis));
        check_against_f64(&inputs, axis, |x| ops::layer_norm(&x[0], axis, None, Some(&x[1]), 1e-2));
        check_against_f64(&inputs, axis, |x| ops::rms_norm(&x[0], axis, Some(&x[1]), 1e-2));
    }
}

#[test]
fn convolutions_and_pools() {
    let mut rng = Rng::with_seed(6);
    for round in rounds(90) {
        let axes = 1 + round % 3;
        let mut each = |range: std::ops::Range<usize>| (0..axes).map(|_| rng.usize(range.clone())).collect::<Vec<_>>();
        let (extents, kernel, stride, dilation) = (each(7..10), each(1..4), each(1..4), each(1..3));
        let [before, after] =
            [each(0..4), each(0..4)].map(|counts| counts.iter().map(|&count| count as i64 - 1).collect::<Vec<_>>());
        let window = Window::default().stride(stride).dilation(dilation).uneven_padding(before, after);
        let [groups, inputs, outputs] = [rng.usize(1..4), rng.usize(1..4), rng.usize(1..4)];
        let x = random(&mut rng, &[&[2, groups * inputs], &extents[..]].concat());
        let mut weights = |channels: [usize; 2]| random(&mut rng, &[&channels[..], &kernel].concat());
        let all = [
            x,
            weights([groups * outputs, inputs]),
            weights([groups * inputs, outputs]),
            random(&mut rng, &[groups * outputs]),
        ];
        check_against_f64(&all, &window, |x| ops::conv(&x[0], &x[1], Some(&x[3]), &window, groups));
        check_against_f64(&all, &window, |x| ops::conv_transpose(&x[0], &x[2], Some(&x[3]), &window, groups));
        let window = window.ceil_mode(rng.bool());
        check_against_f64(&all, &window, |x| ops::max_pool(&x[0], &kernel, &window));
        check_against_f64(&all, &window, |x| ops::avg_pool(&x[0], &kernel, &window, round % 2 == 0));
    }
}

#[test]
fn attention() {
    let mut rng = Rng::with_seed(7);
    for _ in rounds(40) {
        let [queries, keys, width, value_width] = [(); 4].map(|()| rng.choice([1, 3, 16, 19]).unwrap());
        let (batch, heads) = (rng.usize(1..3), rng.usize(1..3));
        let inputs = [[2, 2 * heads, queries, width], [batch, heads, keys, width], [batch, heads, keys, value_width]];
        let inputs = inputs.map(|sizes| random(&mut rng, &sizes));
        let mask = wide(&random(&mut rng, &[batch, 1, 1, keys]));
        let options = match rng.u8(..4) {
            0 => AttentionOptions::default().mask(&mask).scale(0.7),
            1 => AttentionOptions::default().mask(&ops::gt(mask, 0).unwrap()).causal(1),
            2 => AttentionOptions::default().causal(keys as i64 - queries as i64),
            _ => AttentionOptions::default(),
        };
        check_against_f64(&inputs, &options, |x| ops::attention(&x[0], &x[1], &x[2], &options));
    }
}

#[test]
fn integer_products_are_exact() {
    let mut rng = Rng::with_seed(8);
    for round in 0..24 {
        let mut bytes = |sizes: &[usize], signed: bool| {
            let whole = (random(&mut rng, sizes) * 5000).unwrap().cast(DType::I32).unwrap();
            whole.cast(if signed { DType::I8 } else { DType::U8 }).unwrap()
        };
        let (a_signed, b_signed, inner) = (round % 2 == 0, round % 4 < 2, round * 3);
        let (a, a_zero) = (bytes(&[2, 3, inner], a_signed), bytes(&[], a_signed));
        let b_batch = [&[][..], &[], &[1], &[2], &[4, 1]][round % 5];
        let b = bytes(&[b_batch, &[inner, 19]].concat(), b_signed);
        let b_zero = bytes(&[if round % 3 == 0 { 1 } else { 19 }], b_signed);
        let expected = (wide(&a) - wide(&a_zero)).unwrap().matmul(&(wide(&b) - wide(&b_zero)).unwrap()).unwrap();
        assert_close(&ops::matmul_integer(&a, &b, Some(&a_zero), Some(&b_zero)).unwrap(), &expected, 0.0, round);
    }
}

#[test]
fn dynamic_quantization_follows_its_formula() {
    let x = (random(&mut Rng::with_seed(9), &[9, 70]) + 0.5).unwrap();
    let (quants, scale, zero) = ops::dynamic_quantize(&x).unwrap();
    let (low, high) = (ops::amin(&x, .., false).unwrap(), ops::amax(&x, .., false).unwrap());
    assert_close(&scale, &((high - &low).unwrap() / 255).unwrap(), 0.0, "scale");
    assert_close(&zero, &ops::round(&((-low).unwrap() / &scale).unwrap()).unwrap(), 0.0, "zero point");
    let expected = (ops::round(&(x / scale).unwrap()).unwrap() + zero).unwrap().cast(DType::U8).unwrap();
    assert_close(&quants, &expected, 0.0, "quants");
}

#[test]
fn quantized_weights_are_within_a_step_and_quants_are_taken_exactly() {
    let mut rng = Rng::with_seed(10);
    let (weight, identity) = (random(&mut rng, &[21, 70]), ops::eye(70, 70, DType::F32).unwrap());
    // The code that mirrors the lowest is missing, so a weight may be a whole step away.
    for (bits, step) in [(8, 1.0 / 128.0), (4, 1.0 / 8.0)] {
        let read_back =
            ops::linear_quantized(&identity, &ops::quantize_blocks(&weight, bits, 32).unwrap(), None).unwrap();
        let errors = (read_back.transpose(0, 1).unwrap() - &weight).unwrap().abs().unwrap();
        assert!(
            values(&errors).iter().all(|&error| error <= step * 1.1)
                && errors.mean(.., false).unwrap().item::<f64>().unwrap() < step / 3.5
        );
    }
    let quants = tensor(&(0..21 * 3 * 32).map(|_| rng.u8(..)).collect::<Vec<_>>(), &[21, 3, 32]);
    let (scales, zeros) = (random(&mut rng, &[21, 3]), ops::full([21, 3], 100, DType::U8).unwrap());
    let weights = QuantizedWeights::from_quantized(&quants, &scales, Some(&zeros), 8, 70, false).unwrap();
    let expected = ((wide(&quants) - 100).unwrap() * scales.unsqueeze(2).unwrap())
        .unwrap()
        .flatten(1, 2)
        .unwrap()
        .i((.., ..70))
        .unwrap();
    assert_close(
        &ops::linear_quantized(&identity, &weights, None).unwrap(),
        &expected.transpose(0, 1).unwrap(),
        1e-5,
        "quants",
    );
}
