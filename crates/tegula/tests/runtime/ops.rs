//! The meaning of each op, on values worked out by hand.

use tegula::ops::{self, AttentionOptions, Interpolation, PadMode, Reduction, Window};
use tegula::{DType, Result, ScalarOrTensor, Tensor, shape};

use crate::support::{assert_close, code, read, tensor, values, vector};

#[track_caller]
fn is<const N: usize>(result: Result<Tensor>, sizes: &[usize], expected: [impl Into<f64>; N]) {
    let expected: Vec<f64> = expected.map(Into::into).into();
    assert_close(&result.unwrap(), &tensor(&expected, sizes), 1e-6, "");
}

fn counting(sizes: &[usize]) -> Tensor {
    ops::arange(0, sizes.iter().product::<usize>() as i64, 1, DType::F32).unwrap().reshape(sizes).unwrap()
}

#[test]
fn creation() {
    is(ops::arange(5, -1, -2, DType::I32), &[3], [5, 3, 1]);
    is(ops::arange(0, 1.0, 0.4, DType::F32), &[3], [0.0, 0.4, 0.8]);
    is(ops::arange(3, 1, 1, DType::I64), &[0], [0; 0]);
    is(ops::linspace(1.0, 2.0, 3, DType::F32), &[3], [1.0, 1.5, 2.0]);
    is(ops::eye(2, 3, DType::U8), &[2, 3], [1, 0, 0, 0, 1, 0]);
    is(ops::full_like(&vector(&[1, 2]), 2.9), &[2], [2, 2]);
    is(ops::zeros_like(&vector(&[7])), &[1], [0]);
    is(ops::ones_like(&vector(&[7])), &[1], [1]);
    assert_eq!(ops::empty_like(&vector(&[7_u8])).unwrap().tensor_type().to_string(), "u8[1]");
    is(ops::one_hot(&vector(&[2, 0]), 3), &[2, 3], [0, 0, 1, 1, 0, 0]);
    is(Tensor::full(shape![], 2, DType::U8), &[], [2]);
    assert_eq!(code(Tensor::full(shape![Tensor::scalar(2)], 0, DType::U8)), "INVALID_ARGUMENT");
    assert_eq!(code(ops::arange(0, 1, 0, DType::I64)), "INVALID_ARGUMENT");
}

#[test]
fn random_values_follow_their_seed_and_their_distribution() {
    let normal = ops::randn([20_001], Some(1), DType::F32).unwrap();
    assert_eq!(values(&normal), values(&ops::randn([20_001], Some(1), DType::F32).unwrap()));
    assert_close(&normal.mean(.., false).unwrap(), &Tensor::scalar(0), 0.03, "mean");
    assert_close(&ops::var(&normal, .., 1, false).unwrap(), &Tensor::scalar(1), 0.03, "variance");
    let uniform = || values(&ops::rand([5000], None, DType::BF16).unwrap());
    assert!(uniform().iter().all(|value| (0.0..1.0).contains(value)) && uniform() != uniform());
}

#[test]
fn operands_meet_in_one_type() {
    let dtype = |result: Result<Tensor>| result.unwrap().dtype();
    let (bytes, halves) = (vector(&[200_u8]), vector(&[1.0]).cast(DType::F16).unwrap());
    assert_eq!(
        [&bytes + 1, &bytes + 0.5, &bytes + vector(&[1_i8]), &bytes / 2].map(dtype),
        [DType::U8, DType::F32, DType::I16, DType::F32]
    );
    assert_eq!([2.0 * &halves, &halves + &bytes, vector(&[true]) + 1].map(dtype), [DType::F16, DType::F16, DType::I64]);
    is(ops::lt(&bytes, 300), &[1], [1]);
    is(ops::eq(&bytes, -56), &[1], [0]);
    assert_eq!(code(vector(&[1_u64]) + vector(&[1_i8])), "DTYPE_MISMATCH");
    assert_eq!((vector(&[i64::MAX - 1]) + 1).unwrap().to_vec::<i64>().unwrap(), [i64::MAX]);
}

#[test]
fn a_literal_beyond_the_type_keeps_its_value_until_the_result() {
    let bytes = vector(&[0_u8, 200]);
    is(ops::clamp(&bytes, -1, 256), &[2], [0, 200]);
    is(&bytes % 256, &[2], [0, 200]);
    is(ops::floor_divide(&bytes, 300), &[2], [0, 0]);
    is(ops::shift_right(&bytes, 256), &[2], [0, 0]);
    is(&bytes + 300, &[2], [44, 244]);
    assert_eq!(code(ops::maximum(vector(&[1_u64]), -1)), "INVALID_ARGUMENT");
    let half = vector(&[1024.0_f32]).cast(DType::F16).unwrap();
    is(&half / 131_072, &[1], [1.0 / 128.0]);
    assert_eq!([(&bytes % 256).unwrap().dtype(), (&half * 1e-7).unwrap().dtype()], [DType::U8, DType::F16]);
}

#[test]
fn compositions_do_not_wrap_or_overflow_on_the_way() {
    let halves = |values: &[f32]| vector(values).cast(DType::F16).unwrap();
    is(ops::var(&halves(&[256.0, -256.0, 0.0, 0.0]), 0, 0, false), &[], [32_768]);
    is(ops::vector_norm(&halves(&[300.0, 400.0]), 2.0, 0, false), &[], [500]);
    is(ops::logsumexp(&vector(&[1_u8, 2]), 0, false), &[], [2.3132617]);
    for large in [halves(&[60_000.0; 2]), vector(&[200_u8; 2])] {
        let mean = ops::avg_pool(&large.reshape([1, 1, 2]).unwrap(), [2], &Window::default(), true);
        is(mean, &[1, 1, 1], [values(&large)[0]]);
    }
}

#[test]
fn composed_functions() {
    let x = vector(&[-4.0_f32, -1.0, 2.0]);
    is(ops::elu(&x, 2.0), &[3], [-1.9633687, -1.2642411, 2.0]);
    is(ops::hardswish(&x), &[3], [0.0, -1.0 / 3.0, 5.0 / 3.0]);
    is(ops::std(&x, .., 1, false), &[], [3]);
    for (order, expected) in [(1.0, 7.0), (3.0, 73_f64.cbrt()), (f64::INFINITY, 4.0)] {
        is(ops::vector_norm(&x, order, 0, true), &[1], [expected]);
    }
    is(ops::normalize(&tensor(&[3.0_f32, 0.0, 4.0, 0.0], &[2, 2]), 0), &[2, 2], [0.6, 0.0, 0.8, 0.0]);
    let powers = vector(&Vec::from_iter((0..100).map(|power| 2_f32.powi(power))));
    assert_eq!(values(&ops::log2(&powers).unwrap()), Vec::from_iter((0..100).map(f64::from)));
    is(ops::log10(&vector(&[1000, 2, 0, -1])), &[4], [3.0, 2_f64.log10(), f64::NEG_INFINITY, f64::NAN]);
    let odd = vector(&[f32::NAN, f32::NEG_INFINITY, 1.0]);
    is(ops::isfinite(&odd), &[3], [0, 0, 1]);
    is(ops::isinf(&vector(&[true])), &[1], [0]);
    is(ops::nan_to_num(&odd, 7.0), &[3], [7.0, f32::MIN, 1.0]);
}

#[test]
fn integer_arithmetic_never_traps() {
    let (a, b) = (vector(&[7, -7, 7, i32::MIN, 5]), vector(&[2, 2, -2, -1, 0]));
    is(ops::trunc_divide(&a, &b), &[5], [3, -3, -3, i32::MIN, 0]);
    is(ops::floor_divide(&a, &b), &[5], [3, -4, -4, i32::MIN, 0]);
    is(ops::fmod(&a, &b), &[5], [1, -1, 1, 0, 0]);
    is(&a % &b, &[5], [1, 1, -1, 0, 0]);
    is(ops::pow(vector(&[2, 2, -1, 3, 0]), vector(&[31, -1, -3, 4, 0])), &[5], [i32::MIN, 0, -1, 81, 1]);
    is(ops::shift_left(vector(&[1_u8; 2]), vector(&[7_u8, 8])), &[2], [128, 0]);
    is(ops::shift_right(vector(&[-8, -8, 8]), vector(&[1, 99, -1])), &[3], [-4, -1, 0]);
    is(ops::abs(&vector(&[i8::MIN, -3])), &[2], [i8::MIN, 3]);
    is(!vector(&[1_u8]), &[1], [254]);
}

#[test]
fn floats_round_divide_and_propagate_nan() {
    is(ops::round(&vector(&[0.5_f32, 1.5, -2.5])), &[3], [0, 2, -2]);
    is(ops::floor_divide(vector(&[1.0, -7.0]), vector(&[0.1, 2.0])), &[2], [9, -4]);
    is(vector(&[-7.0_f32, 7.0]) % vector(&[2.0_f32, -2.0]), &[2], [1, -1]);
    is(ops::softplus(&vector(&[-200.0_f32, 0.0, 200.0])), &[3], [0.0, 2_f64.ln(), 200.0]);
    let x = vector(&[f32::NAN, -1.0, 3.0]);
    is(ops::clamp(&x, 0, 2), &[3], [f64::NAN, 0.0, 2.0]);
    is(ops::clamp(&x, ScalarOrTensor::Absent, 2), &[3], [f64::NAN, -1.0, 2.0]);
    is(x.relu(), &[3], [f64::NAN, 0.0, 3.0]);
    is(ops::amin(&x, 0, false), &[], [f64::NAN]);
    is(ops::sign(&x), &[3], [f64::NAN, -1.0, 1.0]);
}

#[test]
fn indexing_and_slicing() {
    let x = counting(&[3, 4]);
    is(x.i((1.., -1)), &[2], [7, 11]);
    is(x.i((&vector(&[2, -3]), ..2)), &[2, 2], [8, 9, 0, 1]);
    is(ops::slice(&x.i(0).unwrap(), 0, -1, i64::MIN, -2), &[2], [3, 1]);
    is(ops::slice(&x.i(0).unwrap(), 0, 1, 99, i64::MAX), &[1], [1]);
    is(ops::gather(&x, 1, &tensor(&[3, 0], &[2, 1])), &[2, 1], [3, 4]);
    is(ops::index(&x, &[&vector(&[0, 2]), &vector(&[-1])]), &[2], [3, 11]);
    is(ops::masked_select(&x, &ops::gt(&x, 9).unwrap()), &[2], [10, 11]);
    is(ops::nonzero(&tensor(&[0.0, f64::NAN, 2.0, 0.0], &[2, 2])), &[2, 2], [0, 1, 1, 0]);
    is(ops::triu(&counting(&[2, 3]), 1), &[2, 3], [0, 1, 2, 0, 0, 5]);
    is(ops::tril(&counting(&[2, 3]), 0), &[2, 3], [0, 0, 0, 3, 4, 0]);
    for wrong in [x.i(3), x.i(-4), ops::index(&x, &[&vector(&[0]), &vector(&[4])]), x.i(&vector(&[u64::MAX]))] {
        assert_eq!(code(read(wrong)), "INDEX_OUT_OF_RANGE");
    }
}

#[test]
fn scattering() {
    let mut x = counting(&[2, 2]);
    ops::scatter_(&mut x, 1, &tensor(&[1, 1], &[1, 2]), vector(&[10, 20]), Some(Reduction::Sum)).unwrap();
    is(Ok(x.clone()), &[2, 2], [0, 31, 2, 3]);
    ops::index_put_(&mut x, &[&vector(&[1, 1]), &vector(&[0, 0])], vector(&[8, 9]), None).unwrap();
    ops::index_put_(&mut x, &[&vector(&[0])], 5, Some(Reduction::Max)).unwrap();
    is(Ok(x), &[2, 2], [5, 31, 9, 3]);
}

#[test]
fn shaping() {
    let (x, row) = (counting(&[2, 3]), counting(&[3]));
    is(x.transpose(0, 1).unwrap().reshape([-1]), &[6], [0, 3, 1, 4, 2, 5]);
    is(ops::cat(&[&row, &vector(&[7_u8])], 0), &[4], [0, 1, 2, 7]);
    is(ops::stack(&[&row, &row], -1), &[3, 2], [0, 0, 1, 1, 2, 2]);
    is(ops::tile(&counting(&[1, 2]), [2, 2]), &[2, 4], [0, 1, 0, 1, 0, 1, 0, 1]);
    is(ops::repeat_interleave(&row, -1, 2), &[6], [0, 0, 1, 1, 2, 2]);
    is(row.broadcast_to([2, -1]), &[2, 3], [0, 1, 2, 0, 1, 2]);
    assert_eq!([ops::tile(&row, [-1]), ops::repeat_interleave(&row, 0, -1)].map(code), ["NEGATIVE_EXTENT"; 2]);
    is(ops::flip(&x, ..), &[2, 3], [5, 4, 3, 2, 1, 0]);
    is(ops::roll(&row, 0, 1), &[3], [2, 0, 1]);
    is(Ok(ops::split(&x, 1, [1, 2]).unwrap().remove(1)), &[2, 2], [1, 2, 4, 5]);
    is(Ok(ops::chunk(&row, 0, 2).unwrap().remove(1)), &[1], [2]);
    is(ops::pad(&x, [1, -1], [0, 1], PadMode::Constant(9.into())), &[3, 3], [9, 9, 9, 1, 2, 9, 4, 5, 9]);
    is(ops::pad(&row, [3], [2], PadMode::Reflect), &[8], [1, 2, 1, 0, 1, 2, 1, 0]);
    is(ops::pad(&row, [1], [1], PadMode::Replicate), &[5], [0, 0, 1, 2, 2]);
    is(ops::pad(&row, [1], [1], PadMode::Circular), &[5], [2, 0, 1, 2, 0]);
    let wrong = [x.reshape([4]), x.reshape([-1, 4]), x.squeeze(0), x.broadcast_to([3, 3]), &x + counting(&[2])];
    assert_eq!(wrong.map(code), ["SHAPE_MISMATCH"; 5]);
    assert_eq!([x.sum(2, true), x.unsqueeze(3)].map(code), ["AXIS_OUT_OF_RANGE"; 2]);
}

#[test]
fn reducing_scanning_and_sorting() {
    let x = tensor(&[3, 1, 3, 0, 5, 2], &[2, 3]);
    is(x.sum(0, true), &[1, 3], [3, 6, 5]);
    is(vector(&[200_u8, 200]).sum(0, false), &[], [400]);
    is(ops::prod(&x, -1, false), &[2], [9, 0]);
    is(ops::var(&x, 1, 1, false), &[2], [4.0 / 3.0, 19.0 / 3.0]);
    is(ops::all(&x, 1, false), &[2], [1, 0]);
    is(x.argmax(1, false), &[2], [0, 1]);
    is(ops::argmin(&vector(&[1.0, f32::NAN, 0.0]), 0, true), &[1], [1]);
    let ((greatest, _), (_, least_at)) = (ops::max(&x, 1, false).unwrap(), ops::min(&x, 1, true).unwrap());
    is(Ok(greatest), &[2], [3, 5]);
    is(Ok(least_at), &[2, 1], [1, 0]);
    is(ops::argsort(&x, 0, false), &[2, 3], [1, 0, 1, 0, 1, 0]);
    is(ops::cumsum(&x, 0), &[2, 3], [3, 1, 3, 3, 6, 5]);
    is(ops::logsumexp(&vector(&[1000.0, 1000.0]), 0, false), &[], [1000.0 + 2_f64.ln()]);
    is(Ok(ops::sort(&x, 1, true).unwrap().1), &[2, 3], [0, 2, 1, 1, 2, 0]);
    is(Ok(ops::topk(&vector(&[2.0, f32::NAN, 1.0]), 2, 0, false).unwrap().0), &[2], [1, 2]);
    is(ops::full([1 << 20], 0.1, DType::F32).unwrap().mean(0, false), &[], [0.1]);
}

#[test]
fn products_windows_and_norms() {
    let (x, image) = (counting(&[2, 3]), counting(&[1, 1, 3, 3]));
    is(x.matmul(&counting(&[3])), &[2], [5, 14]);
    is(ops::linear(&counting(&[3]), &x, Some(&vector(&[1, 2]))), &[2], [6, 16]);
    is(vector(&[i64::MAX / 2]).matmul(&vector(&[2_i64])).and_then(|x| x - (i64::MAX - 1)), &[], [0]);
    let (kernel, window) = (counting(&[1, 1, 2, 2]), Window::default());
    for dtype in [DType::F32, DType::F64, DType::F16] {
        let [image, kernel] = [&image, &kernel].map(|x| x.cast(dtype).unwrap());
        is(ops::conv(&image, &kernel, None, &window, 1), &[1, 1, 2, 2], [19, 25, 37, 43]);
        is(ops::conv_transpose(&kernel, &kernel, None, &window, 1), &[1, 1, 3, 3], [0, 0, 1, 0, 4, 6, 4, 12, 9]);
        is(ops::max_pool(&image, [2, 2], &window.clone().ceil_mode(true)), &[1, 1, 2, 2], [4, 5, 7, 8]);
        is(ops::avg_pool(&image, [2, 2], &window.clone().padding([1]), false), &[1, 1, 2, 2], [0.0, 1.5, 4.5, 6.0]);
        is(ops::avg_pool(&image, [2, 2], &window.clone().padding([1]), true), &[1, 1, 2, 2], [0.0, 0.75, 2.25, 6.0]);
        is(ops::avg_pool(&image, [1, 3], &window.clone().padding([1, 0]), false), &[1, 1, 5, 1], [0, 1, 4, 7, 0]);
    }
    let pair = tensor(&[1.0_f32, 3.0], &[1, 2]);
    is(pair.softmax(0), &[1, 2], [1, 1]);
    is(
        ops::layer_norm(&pair, -1, Some(&vector(&[2.0_f32])), Some(&vector(&[0.5_f32, 0.0])), 0.0),
        &[1, 2],
        [-1.5, 2.0],
    );
    is(ops::rms_norm(&pair, 0, None, 4.0), &[1, 2], [1.0 / 3.0, 1.0]);
    is(ops::group_norm(&pair, 1, None, Some(&vector(&[1.0_f32, 2.0])), 0.0), &[1, 2], [0, 3]);
    is(ops::batch_norm(&pair, &vector(&[1.0_f32, 1.0]), &vector(&[1.0_f32, 4.0]), None, None, 0.0), &[1, 2], [0, 1]);
    let (zeros, options) = (ops::zeros([2, 3], DType::F32).unwrap(), AttentionOptions::default());
    is(ops::attention(&zeros, &x, &x, &options.clone().causal(0)), &[2, 3], [0.0, 1.0, 2.0, 1.5, 2.5, 3.5]);
    let mask = tensor(&[false, false, false, true], &[2, 2]);
    is(ops::attention(&zeros, &x, &x, &options.mask(&mask)), &[2, 3], [0, 0, 0, 3, 4, 5]);
}

#[test]
fn the_layer_norm_of_equal_values_is_zero() {
    for value in [0.1, 3.3, -9999.9] {
        let x = ops::full([384], value, DType::F32).unwrap();
        is(ops::layer_norm(&x, 0, None, None, 1e-12), &[384], [0; 384]);
    }
}

#[test]
fn einstein_summation() {
    let (x, square) = (counting(&[2, 3]), counting(&[2, 2]));
    is(ops::einsum("ij, kj -> ik", &[&x, &x]), &[2, 2], [5, 14, 14, 50]);
    is(ops::einsum("...ii", &[&square]), &[], [3]);
    let wrong =
        [ops::einsum("ii", &[&x]), ops::einsum("ij,jk", &[&x]), ops::einsum("i,i", &[counting(&[1]), vector(&[1])])];
    assert_eq!(wrong.map(code), ["SHAPE_MISMATCH", "INVALID_ARGUMENT", "DTYPE_MISMATCH"]);
}

#[test]
fn resizing() {
    let (row, image) = (vector(&[0.0_f32, 1.0, 4.0, 9.0, 16.0]), counting(&[1, 2, 3]));
    is(ops::interpolate(&row, [7], Interpolation::Nearest), &[7], [0, 0, 1, 4, 4, 9, 16]);
    is(ops::interpolate(&row, [3], Interpolation::Linear), &[3], [1.0 / 3.0, 4.0, 41.0 / 3.0]);
    is(ops::interpolate(&row, [3], Interpolation::LinearAlignCorners), &[3], [0, 4, 16]);
    is(ops::interpolate(&image, [3, 2], Interpolation::Linear), &[1, 3, 2], [0.25, 1.75, 1.75, 3.25, 3.25, 4.75]);
    is(ops::adaptive_avg_pool(&row, [3]), &[3], [0.5, 14.0 / 3.0, 12.5]);
    is(ops::adaptive_avg_pool(&row, [7]), &[7], [0.0, 0.5, 2.5, 4.0, 6.5, 12.5, 16.0]);
    is(ops::adaptive_avg_pool(&image, [1, 2]), &[1, 1, 2], [2, 3]);
    is(ops::adaptive_avg_pool(&row, [0]), &[0], [0; 0]);
    assert_eq!(code(ops::interpolate(&row, [-2], Interpolation::Linear)), "NEGATIVE_EXTENT");

    let spec = tegula::TensorSpec::new("x", DType::F32, shape!["n"]);
    crate::support::check_all_ways(&[spec], &[vec![row], vec![counting(&[1])]], &|x| {
        let doubled = ops::interpolate(&x[0], [x[0].dim(0)? * 2], Interpolation::Linear)?;
        Ok(vec![ops::adaptive_avg_pool(&doubled, [3])?, doubled])
    });
}

#[test]
fn zero_extents_and_rank_zero_work() {
    for dtype in [DType::F32, DType::F64, DType::F16] {
        let empty = |sizes: &[usize]| ops::empty(sizes, dtype).unwrap();
        let (x, window) = (empty(&[2, 0]), Window::default().padding([1]));
        is(x.matmul(&empty(&[0, 1])), &[2, 1], [0, 0]);
        is(empty(&[2, 1, 0]).matmul(&empty(&[2, 0, 1])), &[2, 1, 1], [0, 0]);
        is(x.sum(1, false), &[2], [0, 0]);
        is(ops::amax(&x, .., false), &[], [f64::NEG_INFINITY]);
        is(ops::pad(&x, [1], [0], PadMode::Constant(4.into())), &[2, 1], [4, 4]);
        is(ops::conv(&empty(&[1, 0, 1]), &empty(&[1, 0, 3]), None, &window, 1), &[1, 1, 1], [0]);
        is(ops::conv(&empty(&[1, 1, 0]), &ops::ones([1, 1, 2], dtype).unwrap(), None, &window, 1), &[1, 1, 1], [0]);
        is(
            ops::attention(&ops::ones([1, 2], dtype).unwrap(), &empty(&[0, 2]), &empty(&[0, 1]), &Default::default()),
            &[1, 1],
            [0],
        );
        let same_shape = [
            x.exp(),
            &x * 2,
            x.softmax(1),
            ops::cumsum(&x, 1),
            ops::flip(&x, 1),
            ops::roll(&x, 1, 1),
            ops::cat(&[&x, &x], 1),
            ops::layer_norm(&x, 1, None, None, 0.0),
            ops::sort(&x, 1, true).map(|sorted| sorted.0),
            ops::tril(&x, 0),
            ops::index_select(&x, 0, &vector(&[1, 0])),
            x.transpose(0, 1).and_then(|x| x.reshape([2, 0])),
        ];
        same_shape.into_iter().for_each(|result| is(result, &[2, 0], [0; 0]));
        is(ops::max_pool(&empty(&[0, 2, 4]), [2], &window), &[0, 2, 3], [0; 0]);

        let scalar = ops::full(shape![], 3, dtype).unwrap();
        for result in
            [scalar.abs(), scalar.sum(.., true), scalar.mean(.., false), ops::flip(&scalar, ..), scalar.permute(..)]
        {
            is(result, &[], [3]);
        }
        is(ops::nonzero(&scalar), &[1, 0], [0; 0]);
        let (sorted, top) =
            (ops::sort(&scalar, 0, true).map(|it| it.0), ops::topk(&scalar, 1, -1, true).map(|it| it.0));
        for along_it in [scalar.sum(0, false), ops::cumsum(&scalar, -1), scalar.transpose(0, -1), sorted, top] {
            is(along_it, &[], [3]);
        }
        is(scalar.softmax(0), &[], [1]);
        is(scalar.argmax(-1, false), &[], [0]);
        assert_eq!(code(scalar.softmax(1)), "AXIS_OUT_OF_RANGE");
    }
}

#[test]
fn printing() {
    let x = tensor(&[1.0_f32, -2.5, 30.0, f32::NAN], &[2, 2]);
    assert_eq!(x.to_string(), "[[ 1.0000, -2.5000],\n [30.0000,     NaN]] f32[2, 2]");
    assert_eq!(format!("{:.1} {x:?}", x.i(0).unwrap()), "[ 1.0, -2.5] f32[2] Tensor(f32[2, 2])");
    let long = ops::arange(0, 2000, 1, DType::I64).unwrap();
    assert_eq!(long.to_string(), "[   0,    1,    2, ..., 1997, 1998, 1999] i64[2000]");
    assert_eq!(Tensor::scalar(2e-9).to_string(), "2.0000e-9 f64[]");
}

#[test]
fn a_scalar_can_be_indexed_and_rolled() -> Result<()> {
    let (mut x, first) = (tensor(&[7.0_f32], &[]), tensor(&[0_i64], &[]));
    for y in [ops::gather(&x, 0, &first), ops::index_select(&x, -1, &vector(&[0])), ops::roll(&x, 0, 3)] {
        assert_eq!(y.map(|y| (y.rank(), values(&y)))?, (0, vec![7.0]));
    }
    assert_eq!(values(&ops::gather(&x, 0, &vector(&[0, 0]))?), [7.0; 2]);
    assert_eq!(values(&ops::gather(&vector(&[5, 6]), 0, &first)?), [5.0]);
    ops::scatter_(&mut x, 0, &first, 2, None)?;
    assert_eq!((x.rank(), values(&x)), (0, vec![2.0]));
    Ok(())
}

#[test]
fn nearest_interpolation_lands_exactly_on_whole_positions() -> Result<()> {
    let x = ops::arange(0, 14, 1, DType::F32)?;
    assert_eq!(values(&ops::interpolate(&x, [4], Interpolation::Nearest)?), [0.0, 3.0, 7.0, 10.0]);
    Ok(())
}
