//! Adjoints, held to finite differences in `f64`. Python's tests have the rules that its kernels can reach, and
//! generated kernels.

use tegula_core::{DType, Scalar};
use tegula_tile::adjoint::Gradients;
use tegula_tile::builder::{self, Value, position, scalars};
use tegula_tile::ir::{Access, Binary, Exact, Program, Unary};
use tegula_tile::{Argument, Call, Kernel, kernel};

use crate::host::{Launch, Tensor};
use crate::tile::{self, Array, Tile1, Tile2};

const STEP: f64 = 1e-6;

/// The program takes only arrays. Gives them as it leaves them.
fn run(program: &Program, grid: usize, mut arrays: Vec<Tensor>) -> Vec<Tensor> {
    let arguments = program.parameters.iter().zip(&mut arrays).map(|(parameter, array)| match parameter.access {
        Access::Write => Argument::Write(array),
        _ => Argument::Read(array),
    });
    let kernel = Kernel::from_program(program.clone()).unwrap();
    Launch::from(Call { kernel, arguments: arguments.collect() }).blocks(&[grid]);
    arrays
}

fn dot(a: &Tensor, b: &Tensor) -> f64 {
    a.to_vec::<f64>().into_iter().zip(b.to_vec::<f64>()).map(|(a, b)| a * b).sum()
}

/// The loss is a random sum of all that the arrays hold in the end. Each array moves along a random direction.
#[track_caller]
fn check(program: &Program, grid: usize, shapes: &[&[usize]], case: impl std::fmt::Debug) {
    let random =
        |seed: u64| Vec::from_iter((seed..).zip(shapes).map(|(seed, own)| Tensor::random(DType::F64, own, seed)));
    let (arrays, weights, directions) = (random(0), random(10), random(20));
    let loss = |moved: usize, step: f64| {
        let (mut given, direction) = (arrays.clone(), directions[moved].to_vec::<f64>());
        let values = arrays[moved].to_vec::<f64>().into_iter().zip(direction).map(|(x, d)| Scalar::Float(x + step * d));
        given[moved] = Tensor::from_scalars(DType::F64, shapes[moved], values);
        run(program, grid, given).iter().zip(&weights).map(|(array, weights)| dot(array, weights)).sum::<f64>()
    };
    let mut both = program.clone();
    both.tidy();
    let pairs = Vec::from_iter((0..shapes.len()).map(|array| (array, both.add_gradient(array).unwrap())));
    let adjoint = both.adjoint(Gradients(&pairs)).unwrap().program;
    let gradients = run(&adjoint, grid, [run(program, grid, arrays.clone()), weights.clone()].concat());
    for (array, gradient) in gradients[shapes.len()..].iter().enumerate() {
        let (found, expected) =
            (dot(gradient, &directions[array]), (loss(array, STEP) - loss(array, -STEP)) / STEP / 2.0);
        assert!((found - expected).abs() < 1e-6 * (1.0 + expected.abs()), "{case:?}, {array}: {found}, not {expected}");
    }
}

#[track_caller]
fn check_function(case: impl std::fmt::Debug, function: impl Fn(Value, Value) -> Value) {
    let record = || {
        let [a, b] = ["a", "b"].map(|name| scalars(name, DType::F64, 1, Access::Read).read(&[position(0)]));
        scalars("out", DType::F64, 1, Access::Write).write(&[position(0)], function(a, b));
    };
    check(&builder::record("function", &record).unwrap(), 24, &[&[24][..]; 3], case);
}

#[test]
fn each_scalar_function_has_its_slope() {
    use Unary::*;
    let anywhere = [
        Neg,
        Abs,
        Sign,
        Signum,
        Relu,
        Floor,
        Ceil,
        Round,
        RoundTiesEven,
        Trunc,
        Cbrt,
        Reciprocal,
        Exp,
        Exp2,
        Expm1,
        Log1p,
        Sin,
        Cos,
        Tan,
        Asin,
        Acos,
        Atan,
        Sinh,
        Cosh,
        Tanh,
        Asinh,
        Atanh,
        Erf,
        Sigmoid,
        Softplus,
        HardSwish,
        Gelu,
        GeluTanh,
        Silu,
    ];
    for function in anywhere.into_iter().chain([LeakyRelu(Exact(0.1)), Clamp(Exact(-0.3), Exact(0.4))]) {
        check_function(function, |a, b| (a * 0.9).unary(function) * b);
    }
    for function in [Sqrt, Rsqrt, Ln, Log2, Log10, Acosh] {
        check_function(function, |a, b| (a + 2.1).unary(function) * b);
    }
    use Binary::*;
    for function in [Add, Sub, Mul, Div, FloorDiv, Rem, Remainder, Max, Min, Maximum, Minimum, Atan2] {
        check_function(function, |a, b| (a * 3).binary(function, b));
    }
    check_function(Pow, |a, b| (a + 1.5).binary(Pow, b * 3));
}

#[kernel]
fn padded_and_masked(x: &Array<f64, 1>, w: &Array<f64, 1>, out: &mut Array<f64, 1>) {
    let [i] = tile::position();
    let t: Tile1<f64, 8> = x.load_or(8, [i * 8 - 3], w[0] * w[1]);
    out.store_masked(t * t * x.get_or([i * 9], w[2]), [i * 8], t > 0.1);
}

#[kernel]
fn combined(x: &Array<f64, 1>, w: &Array<f64, 1>, out: &mut Array<f64, 1>) {
    let [i] = tile::position();
    let (t, scale) = (x.load(7, [i * 7]), w[i]);
    // Composing the maps `y * a + b` is associative, but not commutative.
    let steps = tile::map((t, w.load(7, [0])), |(a, b)| [a, b]).scan(|p, q| [p[0] * q[0], p[1] * q[0] + q[1]]);
    let all = t.reduce(|a, b| a + b + scale * a * b);
    out.store(steps.map(|own| own[1] * all) + t.cummax(), [i * 7]);
}

#[kernel]
fn scattered(x: &Array<f64, 1>, w: &Array<f64, 1>, out: &mut Array<f64, 1>) {
    let [i] = tile::position();
    let (mut t, values) = (x.load(6, [i * 6]), w.load(6, [i]));
    let places = tile::iota(6).map(|own| own * own % 4);
    t.scatter(places, values * t, true);
    t.scatter_add(places, t * t, values > -0.5);
    let square: Tile2<f64, 2, 3> = t.sort().reshape([2, 3]);
    out.store(square.transpose().reshape(6) * values.gather(0, places), [i * 6]);
}

#[kernel]
fn updated(x: &Array<f64, 1>, w: &Array<f64, 1>, out: &mut Array<f64, 1>) {
    let [i] = tile::position();
    let mut carried = x[i];
    'outer: for k in (0..40).rev().step_by(3) {
        for _ in 0..k {
            carried = (carried * w[k % 7]).sin() + 0.4;
            if carried > 0.9 {
                continue 'outer;
            } else if k < i {
                break 'outer;
            }
            carried += 1.0;
            if k % 2 == 0 || carried > 1.0 {
                break;
            }
        }
        out[i] -= carried * w[i];
        out[i] *= 0.7;
    }
    out.atomic_exchange([i + 3], carried);
}

#[test]
fn rusts_own_operations_have_gradients() {
    let [x, w, mut out] = [(); 3].map(|()| Tensor::of(&[0.0]));
    let programs = [
        padded_and_masked(&x, &w, &mut out).program(),
        combined(&x, &w, &mut out).program(),
        scattered(&x, &w, &mut out).program(),
        updated(&x, &w, &mut out).program(),
    ];
    programs.iter().for_each(|program| check(program, 3, &[&[20], &[9], &[22]], &program.name));
}
