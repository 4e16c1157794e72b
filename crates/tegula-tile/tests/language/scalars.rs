//! The functions of single values: numbers, vectors, matrices, rotations, random values and noise.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, PI};

use tegula_core::bf16;

use crate::host::assert_close;
use crate::prelude::*;

#[test]
fn floats_give_and_take_their_bits() {
    #[kernel]
    fn run(x: &Array<f32, 1>, out: &mut Array<u64, 1>) {
        let (one, bits) = (x[0], x.load(4, 0).to_bits());
        out.store(bits.cast::<u64>(), 0);
        out.store(((bits + 1).map(f32::from_bits) > x.load(4, 0)).cast::<u64>(), 4);
        out[8] = (-one as f64).to_bits();
        out[9] = f64::from_bits((one as f64).to_bits() + (3 << 52)) as u64;
        out[10] = (one as f16).to_bits() as u64;
        out[11] = (-one as bf16).to_bits() as u64;
        out[12] = (f16::from_bits(0x4500) as f32 + bf16::from_bits(0x4040) as f32) as u64;
        out[13] = (f32::from_bits(0x7f80_0000) > f32::MAX) as u64;
        out[14] = 0.5.to_bits() as u64;
    }

    let (x, mut out) = (Tensor::of(&[1.0_f32, -2.5, 3e38, -1e-30]), Tensor::blank(DType::U64, &[15]));
    run(&x, &mut out).blocks(&[1]);
    let out = out.to_vec::<u64>();
    assert_eq!(out[..4], Vec::from_iter(x.to_vec::<f32>().iter().map(|x| u64::from(x.to_bits()))));
    assert_eq!(out[4..], [1, 0, 1, 0, 0xbff << 52, 8, 0x3c00, 0xbf80, 8, 1, 0x3f00_0000]);
}

#[test]
fn numbers_and_vectors_blend() {
    #[kernel]
    fn run(t: f32, out: &mut Array<Vec3, 1>) {
        let v = Vec3::new(-1.75, t, 2.5);
        out[0] = Vec3::new(tile::lerp(2.0, 6.0, t), tile::lerp(1e9, 1.0, 4.0 * t), tile::lerp(0.0, 8.0, 0.5).sqrt());
        out[1] =
            Vec3::new(tile::smoothstep(0.0, 1.0, t), tile::smoothstep(1.0, 2.0, t), tile::smoothstep(-1.0, 0.0, t));
        out[2] = v.lerp(-v, t);
        out[3] = v.fract();
        out[4] = Vec3::new((t - 3.0).fract(), tile::full(2, 1.0 + t).fract()[1], 0.0);
        out[5] = Mat3::identity().lerp(v.outer(v), t)[0];
    }

    let mut out = Tensor::blank(DType::F32, &[6, 3]);
    run(0.25, &mut out).blocks(&[1]);
    let expected = [
        [3.0, 1.0, 2.0],
        [0.15625, 0.0, 1.0],
        [-0.875, 0.125, 1.25],
        [-0.75, 0.25, 0.5],
        [-0.75, 0.25, 0.0],
        [1.515625, -0.109375, -1.09375],
    ];
    assert_eq!(out.to_vec::<f64>(), expected.concat());
}

#[test]
fn a_zero_takes_the_type_that_it_meets_or_else_f32() {
    #[func]
    fn zeros(wide: Vec3<f64>) -> (impl Value, f64, f32) {
        let (mut sum, unit) = (Vec3::ZERO, Vec2::ZERO + 1.0);
        sum += wide;
        (Vec2::ZERO.x, sum.x, (2.0 * unit).dot(unit))
    }

    let (alone, met, product) = zeros(Vec3::new(0.1, 0.0, 0.0));
    assert_eq!((std::any::type_name_of_val(&alone), met, product), ("f32", 0.1, 4.0));
}

/// By expansion along the first row.
fn determinant(rows: &[Vec<f64>]) -> f64 {
    let minor = |j| Vec::from_iter(rows[1..].iter().map(|row| [&row[..j], &row[j + 1..]].concat()));
    let term = |j: usize| [1.0, -1.0][j % 2] * rows[0][j] * determinant(&minor(j));
    if rows.is_empty() { 1.0 } else { (0..rows.len()).map(term).sum() }
}

macro_rules! square_matrices {
    ($($name:ident: $size:literal),*) => {$(
        #[test]
        fn $name() {
            type Square = Matrix<f64, $size, $size>;

            #[kernel]
            fn run(a: &Array<Square, 1>, products: &mut Array<Square, 1>, numbers: &mut Array<Vec2<f64>, 1>) {
                let [i] = tile::position();
                products[i] = a[i].inverse().matmul(a[i]) - Square::identity();
                products[i] += a[i][0].outer(Vector([0.0; $size])).inverse() + Square::identity();
                numbers[i] = Vec2::new(a[i].determinant(), a[i].trace());
            }

            let a = Tensor::random(DType::F64, &[8, $size, $size], 1);
            let mut a = a.to_vec::<f64>();
            // A heavy diagonal keeps them well conditioned.
            a.chunks_mut($size * $size).for_each(|a| a.iter_mut().step_by($size + 1).for_each(|x| *x += 4.0));
            let mut products = Tensor::blank(DType::F64, &[8, $size, $size]);
            let mut numbers = Tensor::blank(DType::F64, &[8, 2]);
            run(&Tensor::new(&[8, $size, $size], a.clone()), &mut products, &mut numbers).elements(&[8]);
            let identity = Vec::from_iter((0..$size * $size).map(|at| f64::from(at % ($size + 1) == 0)));
            assert_close(&products.to_vec(), &identity.repeat(8), 1e-14, 0.0);
            let expected = a.chunks($size * $size).flat_map(|a| {
                [determinant(&Vec::from_iter(a.chunks($size).map(<[f64]>::to_vec))), a.iter().step_by($size + 1).sum()]
            });
            assert_close(&numbers.to_vec(), &Vec::from_iter(expected), 0.0, 1e-14);
        }
    )*};
}

square_matrices!(matrices_of_2_invert: 2, matrices_of_3_invert: 3, matrices_of_4_invert: 4);

/// What must hold of a decomposition: the product, two identities, and the two determinants in a row.
#[func]
fn svd_laws<T: Float>(a: Mat3<T>) -> [Mat3<T>; 4] {
    let (u, sigma, v) = a.svd();
    let product = u.matmul(Mat3::from_diagonal(sigma)).matmul(v.transpose());
    let rest = Matrix([sigma.0, [u.determinant(), v.determinant(), 0.0], [0.0, 0.0, 0.0]]);
    [product, u.transpose().matmul(u), v.transpose().matmul(v), rest]
}

/// Random matrices, and those of every rank, with repeated, negative and tiny singular values.
fn hard_matrices(random: usize) -> Vec<Mat3<f64>> {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut draw = || 2.0 * rng.f64() - 1.0;
    let mut all = Vec::from_iter((0..random).map(|_| Matrix([(); 3].map(|()| [draw(), draw(), draw()]))));
    let spectra =
        [[0.0; 3], [1.0; 3], [0.0, 0.0, -1.0], [0.0, 1.0, 1.0], [-1.0; 3], [1e-12, 1.0, 1e-11], [0.5, 1e-4, 1.0]];
    for diagonal in spectra.map(|sigma| Mat3::from_diagonal(Vector(sigma))) {
        let [u, v] = [(); 2].map(|()| Quat([draw(), draw(), draw(), draw()]).normalize().to_matrix());
        all.extend([diagonal, diagonal.matmul(v), u.matmul(diagonal).matmul(v)]);
    }
    all
}

#[track_caller]
fn check_svd(a: Mat3<f64>, laws: &[f64], scale: f64, epsilon: f64) {
    let (identity, sigma) = (Mat3::<f64>::identity().0.concat(), [27, 28, 29].map(|at| laws[at] / scale));
    let tolerance = 16.0 * epsilon;
    assert_close(&Vec::from_iter(laws[..9].iter().map(|x| x / scale)), &a.0.concat(), tolerance, 0.0);
    assert_close(&[&laws[9..27], &laws[30..32]].concat(), &[identity.repeat(2), vec![1.0; 2]].concat(), tolerance, 0.0);
    assert!(sigma[0] + tolerance >= sigma[1] && sigma[1] + tolerance >= sigma[2].abs(), "{sigma:?}");
}

#[test]
fn an_svd_is_two_rotations_and_ordered_values() {
    #[kernel]
    fn run(a: &Array<Mat3, 1>, out: &mut Array<[Mat3; 4], 1>) {
        let [i] = tile::position();
        out[i] = svd_laws(a[i]);
    }

    let all = hard_matrices(10);
    let a = Tensor::new(&[all.len(), 3, 3], all.iter().flat_map(|a| a.0.concat()).map(|x| x as f32));
    let mut out = Tensor::blank(DType::F32, &[all.len(), 4, 3, 3]);
    run(&a, &mut out).elements(&[all.len()]);
    all.iter().zip(out.to_vec().chunks(36)).for_each(|(&a, laws)| check_svd(a, laws, 1.0, f32::EPSILON.into()));

    for (a, scale) in hard_matrices(200).into_iter().flat_map(|a| [1e-200, 1.0, 1e200].map(|scale| (a, scale))) {
        let laws = svd_laws(Matrix(a.0.map(|row| row.map(|x| x * scale))));
        check_svd(a, &laws.map(|m| m.0.concat()).concat(), scale, f64::EPSILON);
    }
}

#[test]
fn rotations_and_transforms_move_points() {
    #[kernel]
    fn run(quarter: f64, moves: &Array<Transform<f64>, 1>, out: &mut Array<Vec3<f64>, 1>) {
        let (axes, none) = (Mat3::<f64>::identity(), Quat::<f64>::identity());
        let (x, z, point) = (axes[0], axes[2], Vec3::new(1.0_f64, 2.0, 3.0));
        let turn = Quat::from_axis_angle(z, quarter);
        out[0] = turn.rotate(point);
        out[1] = turn.to_matrix().apply(point);
        out[2] = none.slerp(turn, 0.5).rotate(x);
        out[3] = turn.slerp(-none, 0.5).rotate(x);
        out[4] = turn.slerp(turn, 0.3).rotate(x);
        let (axis, angle) = Quat::from_axis_angle(z, 3.0 * quarter).to_axis_angle();
        out[5] = angle * axis;

        let (first, second) = (moves[0], Transform::new(10.0 * x, (3.0 * turn).normalize()));
        out[6] = first.transform_point(point);
        out[7] = second.transform_vector(point);
        out[8] = second.compose(first).transform_point(point);
        out[9] = second.inverse().compose(Transform::identity()).transform_point(point);
    }

    // Half a turn about x, and then 5 along y.
    let moves = Tensor::new(&[1, 7], [0.0, 5.0, 0.0, 1.0, 0.0, 0.0, 0.0]);
    let mut out = Tensor::blank(DType::F64, &[10, 3]);
    run(FRAC_PI_2, &moves, &mut out).elements(&[1]);
    let (turned, between) = ([-2.0, 1.0, 3.0], [FRAC_1_SQRT_2, FRAC_1_SQRT_2, 0.0]);
    let rotations = [turned, turned, between, between, [0.0, 1.0, 0.0], [0.0, 0.0, -PI / 2.0]].concat();
    let transforms = [[1.0, 3.0, -3.0], turned, [7.0, 1.0, -3.0], [2.0, 9.0, 3.0]].concat();
    assert_close(&out.to_vec(), &[rotations, transforms].concat(), 1e-14, 0.0);
}

#[test]
fn noise_and_random_values_are_warps() {
    #[kernel]
    fn run(points: &Array<Vec4, 1>, out: &mut Array<f32, 2>) {
        let [i] = tile::position();
        let (mut state, v) = (tile::seed(42, i), points[i]);
        out[[i, 0]] = tile::noise(state, v.x);
        out[[i, 1]] = tile::noise(state, Vec2::new(v.x, v.y));
        out[[i, 2]] = tile::noise(state, Vec3::new(v.x, v.y, v.z));
        out[[i, 3]] = tile::noise(state, v);
        out[[i, 4]] = tile::randf(&mut state);
        out[[i, 5]] = tile::randf_range(&mut state, -2.0, 3.0);
        out[[i, 6]] = tile::randn(&mut state);
        out[[i, 7]] = tile::randi_range(&mut state, -5, 5) as f32;
        out[[i, 8]] = (tile::randi(&mut state) >> 29) as f32;
    }

    let points = [[0.25_f32, 1.5, 2.75, 3.125], [-7.625, 0.375, -0.125, 100.5], [1000.5, -2000.25, 3.0, -0.875]];
    let mut out = Tensor::blank(DType::F32, &[3, 9]);
    run(&Tensor::new(&[3, 4], points.concat()), &mut out).elements(&[3]);
    // What the same kernel gives in Warp 1.20.1.
    let expected = [
        [0.09549031, 0.3404859, -0.16039237, 0.11051572, 0.86597514, -1.0704265, 0.7695994, -4.0, -2.0],
        [0.08431376, -0.2239236, -0.11361385, 0.18441299, 0.013862193, 1.8873153, -0.056801345, -5.0, -2.0],
        [0.24736166, -0.17213961, -0.4046314, -0.22835962, 0.44214356, 2.7001905, -1.036295, 2.0, 2.0],
    ];
    assert_close(&out.to_vec(), &expected.concat(), 1e-6, 0.0);
}
