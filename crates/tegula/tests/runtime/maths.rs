//! Functions outside their domains, and at zeros, infinities and extremes. The expected values are NumPy's.

use std::f64::consts::{FRAC_PI_2, PI};

use tegula::tile::{self, Array};
use tegula::{DType, Device, Result, Tensor, TensorSpec, kernel, ops, shape, trace};

use crate::support::{device, values, vector};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

/// Zeros must have the right sign. Other numbers need only be near, as the narrowest type has 8 bits.
#[track_caller]
fn assert_same(actual: &[f64], expected: &[f64], case: impl std::fmt::Debug) {
    let same =
        |(a, e): (&f64, &f64)| a.to_bits() == e.to_bits() || a.is_nan() && e.is_nan() || (a / e - 1.0).abs() < 0.01;
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(same),
        "{case:?}: {actual:?}, not {expected:?}"
    );
}

fn floats(values: &[f64], dtype: DType) -> Result<Tensor> {
    Tensor::from_slice(values, [values.len()])?.cast(dtype)?.to(device())
}

#[test]
fn functions_of_one_float_at_their_edges() -> Result<()> {
    macro_rules! table {
        ($($function:ident $expected:expr,)*) => {
            [$((stringify!($function), ops::$function as fn(&Tensor) -> Result<Tensor>, $expected)),*]
        };
    }
    let edges = [-INF, -30000.0, -1.0, -0.0, 1.0, INF, NAN];
    let table = table! {
        sqrt [NAN, NAN, NAN, -0.0, 1.0, INF, NAN],
        rsqrt [NAN, NAN, NAN, -INF, 1.0, 0.0, NAN],
        exp [0.0, 0.0, 0.368, 1.0, 2.72, INF, NAN],
        expm1 [-1.0, -1.0, -0.632, -0.0, 1.72, INF, NAN],
        log [NAN, NAN, NAN, -INF, 0.0, INF, NAN],
        log10 [NAN, NAN, NAN, -INF, 0.0, INF, NAN],
        log1p [NAN, NAN, -INF, -0.0, 0.69, INF, NAN],
        asin [NAN, NAN, -FRAC_PI_2, -0.0, FRAC_PI_2, NAN, NAN],
        acos [NAN, NAN, PI, FRAC_PI_2, 0.0, NAN, NAN],
        sinh [-INF, -INF, -1.175, -0.0, 1.175, INF, NAN],
        tanh [-1.0, -1.0, -0.762, -0.0, 0.762, 1.0, NAN],
        asinh [-INF, -11.0, -0.881, -0.0, 0.881, INF, NAN],
        acosh [NAN, NAN, NAN, NAN, 0.0, INF, NAN],
        atanh [NAN, NAN, -INF, -0.0, INF, NAN, NAN],
        sign [-1.0, -1.0, -1.0, 0.0, 1.0, 1.0, NAN],
        sigmoid [0.0, 0.0, 0.269, 0.5, 0.731, 1.0, NAN],
        softplus [0.0, 0.0, 0.313, 0.69, 1.313, INF, NAN],
        silu [NAN, -0.0, -0.269, -0.0, 0.731, INF, NAN],
        gelu [NAN, -0.0, -0.159, -0.0, 0.841, INF, NAN],
        gelu_tanh [NAN, -0.0, -0.159, -0.0, 0.841, INF, NAN],
    };
    for dtype in FLOATS {
        // Long enough for whole vectors and a rest.
        let x = floats(&edges.repeat(5), dtype)?;
        for (name, function, expected) in table {
            assert_same(&values(&function(&x)?), &expected.repeat(5), (name, dtype));
            if device() == Device::Cpu {
                let fused =
                    trace(&[TensorSpec::new("x", dtype, shape!["n"])], |x| Ok(vec![function(&ops::neg(&x[0])?)?]))?;
                let y = fused.compile(device())?.run(&[ops::neg(&x)?])?;
                assert_same(&values(&y[0]), &expected.repeat(5), (name, dtype, "fused"));
            }
        }
    }
    Ok(())
}

#[test]
fn quotients_and_remainders_have_the_right_zeros() -> Result<()> {
    for dtype in FLOATS {
        let a = floats(&[-0.0, -1.0, 4.0, -4.0, 1.0, INF, 1.0], dtype)?;
        let b = floats(&[2.0, -2.0, -2.0, 2.0, -INF, 2.0, 0.0], dtype)?;
        assert_same(&values(&ops::floor_divide(&a, &b)?), &[-0.0, 0.0, -2.0, -2.0, -1.0, NAN, INF], dtype);
        assert_same(&values(&ops::remainder(&a, &b)?), &[0.0, -1.0, -0.0, 0.0, -INF, NAN, NAN], dtype);
        assert_same(&values(&ops::fmod(&a, &b)?), &[-0.0, -1.0, 0.0, -0.0, 1.0, NAN, NAN], dtype);
    }
    Ok(())
}

#[test]
fn huge_angles_and_subnormal_numbers_keep_their_digits() -> Result<()> {
    let angles = [2e6, -1e15, 1e22, 1e200, -f64::MAX];
    for (sine, angle) in values(&ops::sin(&vector(&angles))?).into_iter().zip(angles) {
        assert!((sine - angle.sin()).abs() < 1e-15, "the sine of {angle} is not {sine}");
    }
    let logarithm = ops::log10(&Tensor::scalar(f32::from_bits(1)))?.item::<f32>()?;
    assert!((logarithm + 44.853).abs() < 1e-3, "{logarithm}");
    Ok(())
}

#[test]
fn a_fused_gelu_vanishes_far_below_zero() -> Result<()> {
    let weights = ops::ones([16, 16], DType::F32.on(device()))?;
    let graph = trace(&[TensorSpec::new("x", DType::F32, [3, 16])], |x| Ok(vec![x[0].matmul(&weights)?.gelu()?]))?;
    let outputs = graph.compile(device())?.run(&[ops::full([3, 16], -9, DType::F32)?])?;
    assert_eq!(values(&outputs[0]), [0.0; 48]);
    Ok(())
}

#[test]
fn a_cast_to_i32_truncates_and_saturates() -> Result<()> {
    let edges = [-0.9, 1.9, 2e9, 2_147_483_648.0, -3e9, f32::INFINITY, f32::NEG_INFINITY, f32::NAN].repeat(5);
    assert_eq!(vector(&edges).cast(DType::I32)?.to_vec::<i32>()?, Vec::from_iter(edges.iter().map(|&x| x as i32)));
    Ok(())
}

/// A kernel that applies each method, and a test of it against `f64`'s own.
macro_rules! kernel_methods {
    ($($row:literal $method:ident($($argument:expr)?),)*) => {
        #[kernel]
        fn apply_methods(x: &Array<f32, 1>, out: &mut Array<f32, 2>) {
            let [i] = tile::position();
            $(out[[$row, i]] = x[i].$method($($argument)?) as f32;)*
        }

        #[test]
        fn a_kernels_methods_at_their_edges() -> Result<()> {
            let edges = [0.0, 0.5, 1.0, 2.5, 200.0, 1e30, f32::MAX, f32::INFINITY, f32::NAN];
            let edges = [edges, edges.map(|x| -x)].concat();
            let mut out = ops::zeros([[$($row),*].len(), edges.len()], DType::F32)?;
            apply_methods(&vector(&edges), &mut out).launch([edges.len()])?;
            $(
                let expected = edges.iter().map(|&x| f64::from(f64::from(f64::from(x).$method($($argument)?)) as f32));
                assert_same(&values(&out.i($row)?), &Vec::from_iter(expected), stringify!($method));
            )*
            Ok(())
        }
    };
}

kernel_methods! {
    0 sqrt(), 1 exp(), 2 exp2(), 3 ln(), 4 log2(), 5 log10(), 6 sin(), 7 cos(), 8 tan(), 9 asin(), 10 acos(), 11 atan(),
    12 sinh(), 13 cosh(), 14 tanh(), 15 round(), 16 signum(), 17 is_nan(), 18 is_finite(), 19 is_infinite(),
    20 powf(0.5), 21 powi(3), 22 atan2(-1.0), 23 rem_euclid(2.0),
}
