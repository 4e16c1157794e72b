//! Literals, arithmetic, composites and structs.

use std::any::type_name_of_val;

use tegula_core::bf16;

use crate::host::assert_close;
use crate::prelude::*;

#[test]
fn a_literal_takes_the_type_that_it_meets_or_else_32_bits() {
    #[func]
    fn same<T: Value>(x: T) -> T {
        x
    }

    #[func]
    fn literals(wide: f64) -> (impl Value, impl Value, impl Value, f64, f64) {
        let typed: Tile1<f64, 2> = tile::full(2, 0.1);
        (
            tile::full(2, 0.1)[0],
            tile::full(2, 1)[0],
            same(0.1),
            typed[0] * (1.0 / 3.0),
            wide + tile::full::<f64>(1, 0.1)[0],
        )
    }

    let (float, integer, passed, third, converted) = literals(0.0);
    assert_eq!(
        [type_name_of_val(&float), type_name_of_val(&integer), type_name_of_val(&passed)],
        ["f32", "i32", "f32"]
    );
    assert_eq!((third, converted), (0.1 * (1.0 / 3.0), 0.1));
}

#[test]
fn operands_may_be_references_and_made_of_literals() {
    #[func]
    fn rectified_trace(t: &Tile2<f32, 2, 2>) -> f32 {
        let identity = tile::from_fn([2, 2], |[i, j]| if i == j { 1.0 } else { 0.0 });
        (identity * t.max(0.0) + t.map(|_| 0.25)).sum().abs()
    }

    #[kernel]
    fn run(out: &mut Array<f32, 1>) {
        let mut t = tile::arange([2, 2], -1.0, 1.0);
        let alias = &mut t;
        *alias = alias * 2.0;
        out[0] = rectified_trace(&t);
    }

    let mut out = Tensor::of(&[0.0_f32]);
    run(&mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<f32>(), [5.0]);
}

#[test]
fn a_scalar_fills_a_tile_of_any_type() {
    #[kernel]
    fn run(out: &mut Array<f64, 1>) {
        out[0] = tile::full::<u32>(1, -1)[0] as f64;
        out[1] = tile::full::<u8>([1, 2], 300)[[0, 1]] as f64;
        out[2] = tile::full::<bool>(1, 0.5)[0] as f64;
        out[3] = tile::full::<Vec3<i8>>(2, -2.7)[1].z as f64;
        out[4] = tile::full::<bf16>(1, true)[0] as f64;
        out[5] = tile::full::<Quat>(1, Quat::new(1.0, 2.0, 3.0, 4.0))[0].w as f64;
    }

    let mut out = Tensor::blank(DType::F64, &[6]);
    run(&mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<f64>(), [4294967295.0, 44.0, 1.0, -2.0, 1.0, 4.0]);
}

#[test]
fn integers_never_trap() {
    #[kernel]
    fn run(zero: i32, out: &mut Array<i32, 1>) {
        let (min, nan) = (i32::MIN + zero, zero as f32 / 0.0);
        let results = [7 / zero, 7 % zero, min / -1, min % -1, -min, min.abs(), min - 1, (zero + 1) << 33, min >> -1];
        tile::for_each(9, |[i]| out[i] = results[i]);
        assert_eq!([7.div_ceil(zero), (-7).div_ceil(2), (-7).div_ceil(-2), 7.rem_euclid(zero)], [0, -3, 4, 0]);
        (out[9], out[10]) = (nan as i32, (zero as f32 + 1e20) as i32);
    }

    let mut out = Tensor::blank(DType::I32, &[11]);
    run(0, &mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<i32>(), [0, 0, i32::MIN, 0, i32::MIN, i32::MIN, i32::MAX, 2, -1, 0, i32::MAX]);
}

#[test]
fn maths_functions_work_on_tiles_of_each_float_type() {
    #[kernel]
    fn run<T: Float>(x: &Array<T, 1>, out: &mut Array<T, 2>) {
        let t = x.load(3, 0);
        out.store(t.exp() + t.exp2() + t.ln() + t.log2() + t.log10(), [0, 0]);
        out.store(t.sin() + 2.0 * t.cos() + t.tan() + t.asin() + 2.0 * t.acos() + t.atan(), [1, 0]);
        out.store(t.sinh() + 2.0 * t.cosh() + t.tanh() + t.sigmoid() + t.atan2(2.0), [2, 0]);
        out.store(t.sqrt() + t.rsqrt() + t.powf(1.5) + t.recip() + t.map(|x| x.powi(-2)) + t % 0.375, [3, 0]);
        let u = t * -10.0;
        out.store(u.floor() + 2.0 * u.ceil() + 3.0 * u.round() + 4.0 * u.round_ties_even() + u.trunc(), [4, 0]);
        out.store(u.cbrt() + t.exp_m1() + 2.0 * t.ln_1p() - u.asinh() + (-u).acosh() + 3.0 * t.atanh(), [5, 0]);
    }

    let x = [0.25_f64, 0.5, 0.75];
    let rows: [fn(f64) -> f64; 6] = [
        |t| t.exp() + t.exp2() + t.ln() + t.log2() + t.log10(),
        |t| t.sin() + 2.0 * t.cos() + t.tan() + t.asin() + 2.0 * t.acos() + t.atan(),
        |t| t.sinh() + 2.0 * t.cosh() + t.tanh() + 1.0 / (1.0 + (-t).exp()) + t.atan2(2.0),
        |t| t.sqrt() + 1.0 / t.sqrt() + t.powf(1.5) + t.recip() + t.powi(-2) + t % 0.375,
        |t| {
            [f64::floor, f64::ceil, f64::round, f64::round_ties_even, f64::trunc]
                .iter()
                .zip([1.0, 2.0, 3.0, 4.0, 1.0])
                .map(|(f, k)| k * f(t * -10.0))
                .sum()
        },
        |t| {
            (t * -10.0).cbrt()
                + t.exp_m1()
                + 2.0 * t.ln_1p()
                + (t * 10.0).asinh()
                + (t * 10.0).acosh()
                + 3.0 * t.atanh()
        },
    ];
    let expected: Vec<_> = rows.iter().flat_map(|row| x.map(row)).collect();
    type Run = for<'a> fn(&'a Tensor, &'a mut Tensor) -> Launch<'a>;
    let kernels: [(Run, _, _); 3] =
        [(run::<f64>, DType::F64, 1e-14), (run::<f32>, DType::F32, 1e-6), (run::<f16>, DType::F16, 4e-3)];
    for (run, dtype, tolerance) in kernels {
        let mut out = Tensor::blank(dtype, &[6, 3]);
        run(&Tensor::from_scalars(dtype, &[3], x.map(Into::into)), &mut out).blocks(&[1]);
        assert_close(&out.to_vec(), &expected, tolerance, tolerance);
    }
}

#[test]
fn comparisons_make_masks_and_nan_is_skipped_or_kept() {
    #[kernel]
    fn run(x: &Array<f32, 1>, out: &mut Array<f32, 2>) {
        let t = x.load(4, 0);
        out.store(t.max(0.0), [0, 0]);
        out.store(t.maximum(0.0), [1, 0]);
        out.store(((t > 0.0) & t.is_finite()).select(t, -9.0), [2, 0]);
        out.store(t.is_nan().select(1.0, t.is_infinite().select(2.0, 0.0)), [3, 0]);
        assert!((t < 0.0).any() && !(t == t).all() && t.argmax() == 3);
    }

    let (nan, infinity) = (f64::NAN, f64::INFINITY);
    let mut out = Tensor::blank(DType::F32, &[4, 4]);
    run(&Tensor::of(&[f32::NAN, -1.0, 2.0, f32::INFINITY]), &mut out).blocks(&[1]);
    let expected =
        [[0.0, 0.0, 2.0, infinity], [nan, 0.0, 2.0, infinity], [-9.0, -9.0, 2.0, -9.0], [1.0, 0.0, 0.0, 2.0]];
    assert_close(&out.to_vec(), expected.as_flattened(), 0.0, 0.0);
}

#[test]
fn vectors_matrices_and_quaternions_have_their_algebra() {
    #[kernel]
    fn run(turn: Quat, out: &mut Array<Vec3, 1>) {
        let v = Vec3::new(3.0, 0.0, 4.0);
        let mut m = Matrix([[0.0, -1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]);
        m[2][2] *= 2.0;
        out[0] = v.normalize() * v.length_squared() - 1.0;
        out[1] = v.cross(Vec3::new(0.0, 1.0, 0.0));
        out[2] = m.matmul(m + m.transpose()).apply(v);
        out[3] = turn.compose(turn).rotate(v);
        out[4] = turn.conjugate().rotate(v);
        out[5] = (tile::arange(3, 1.0, 1.0) * v).sum();
        out[5].y = 9.0;
    }

    let (quarter_turn, mut out) =
        (Quat::new(0.0, 0.0, 0.5_f32.sqrt(), 0.5_f32.sqrt()), Tensor::blank(DType::F32, &[6, 3]));
    run(quarter_turn, &mut out).blocks(&[1]);
    let expected =
        [[14.0, -1.0, 19.0], [-4.0, 0.0, 3.0], [0.0, 0.0, 32.0], [-3.0, 0.0, 4.0], [0.0, -3.0, 4.0], [18.0, 9.0, 24.0]];
    assert_close(&out.to_vec(), expected.as_flattened(), 1e-5, 0.0);
}

#[derive(Clone, Copy, Value)]
#[repr(C)]
struct Range<T: Number> {
    low: T,
    high: T,
}

/// 32 bytes: `alive` is at 0, `position` at 4, `ids` at 16.
#[derive(Clone, Copy, Value)]
#[repr(C)]
struct Particle {
    alive: bool,
    position: Vec3,
    ids: Range<i64>,
}

#[test]
fn a_struct_of_one_type_binds_a_tensor_of_that_type() {
    #[kernel]
    fn run(x: &Array<f32, 1>, out: &mut Array<Range<f32>, 1>) {
        let ranges = x.load(40, 0).map(|x| Range { low: x, high: x });
        out[0] = ranges.reduce(|a, b| Range { high: a.high.max(b.high), low: a.low.min(b.low) });
    }

    let mut out = Tensor::blank(DType::F32, &[1, 2]);
    run(&Tensor::new(&[40], (0..40).map(|i| (i * 7 % 40) as f32 - 5.0)), &mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<f32>(), [-5.0, 34.0]);
}

#[test]
fn a_mixed_struct_binds_its_bytes() {
    #[kernel]
    fn run(seed: Particle, all: &mut Array<Particle, 1>) {
        let mut t = tile::full(3, seed);
        t[1].ids.high += 5;
        t[2] = Particle { position: -seed.position, ..t[1] };
        all.store(tile::arange(3, 0, -1).sort_with(t).1, 0);
        all[3] = t.sum();
        all.atomic_add(3, seed);
    }

    let seed = Particle { alive: true, position: Vec3::new(1.0, 2.0, 3.0), ids: Range { low: 1 << 40, high: 1 } };
    let mut all = Tensor::blank(DType::U8, &[4, 32]);
    run(seed, &mut all).blocks(&[1]);
    let fields = [(DType::Bool, 0), (DType::F32, 12), (DType::I64, 16), (DType::I64, 24)];
    let read = |i: usize| fields.map(|(dtype, offset)| all.read(dtype, 32 * i + offset).to::<i64>());
    assert_eq!([read(0), read(2), read(3)], [[1, -3, 1 << 40, 6], [1, 3, 1 << 40, 1], [1, 6, 4 << 40, 14]]);
}

#[test]
fn a_struct_with_gaps_binds_its_bytes_even_if_its_scalars_share_a_type() {
    #[derive(Clone, Copy, Value)]
    #[repr(C)]
    struct Spaced {
        first: f32,
        aligner: [f64; 0],
        second: f32,
    }

    #[kernel]
    fn run(all: &mut Array<Spaced, 1>) {
        all[0].second = 1.0;
    }

    assert!(run(&mut Tensor::blank(DType::F32, &[1, 2])).error(&[1]).contains("takes u8[_, 16]"));
}
