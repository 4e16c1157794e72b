use std::f64::consts::{FRAC_1_SQRT_2, PI};

use tegula_simd::{Isa, math};

struct Function {
    name: &'static str,
    fast: fn(Isa, &mut [f32]),
    exact: fn(f64) -> f64,
    ulps: f64,
    /// The absolute error allowed instead, for negative arguments.
    slack: f64,
}

macro_rules! function {
    ($name:ident, $exact:expr, $ulps:expr, $slack:expr) => {
        Function {
            name: stringify!($name),
            fast: |isa, values| {
                isa.vectorize(
                    #[inline(always)]
                    || {
                        for x in values {
                            *x = math::$name(*x);
                        }
                    },
                )
            },
            exact: $exact,
            ulps: $ulps,
            slack: $slack,
        }
    };
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn silu(x: f64) -> f64 {
    x * sigmoid(x)
}

pub fn gelu(x: f64) -> f64 {
    x * 0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

pub fn gelu_tanh(x: f64) -> f64 {
    x * sigmoid(2.0 * (2.0 / PI).sqrt() * (x + 0.044715 * x * x * x))
}

const FUNCTIONS: [Function; 13] = [
    function!(exp, f64::exp, 1.0, 0.0),
    function!(ln, f64::ln, 1.0, 0.0),
    function!(tanh, f64::tanh, 3.0, 0.0),
    function!(erf, libm::erf, 2.0, 0.0),
    function!(sigmoid, sigmoid, 3.0, 0.0),
    function!(silu, silu, 4.0, 1e-43),
    function!(gelu, gelu, 8.0, 2e-7),
    function!(gelu_tanh, gelu_tanh, 4.0, 1e-7),
    function!(ln_1p, f64::ln_1p, 3.0, 0.0),
    function!(exp_m1, f64::exp_m1, 3.0, 0.0),
    function!(softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p(), 4.0, 0.0),
    function!(sin, f64::sin, 1.0, 0.0),
    function!(cos, f64::cos, 1.0, 0.0),
];

fn check(isa: Isa, inputs: &[f32]) {
    for Function { name, fast, exact, ulps, slack } in FUNCTIONS {
        let mut outputs = inputs.to_vec();
        fast(isa, &mut outputs);
        for (&x, y) in inputs.iter().zip(outputs) {
            let exact = exact(x.into());
            let nearest = exact as f32;
            if y.to_bits() == nearest.to_bits() || (y.is_nan() && nearest.is_nan()) {
                continue;
            }
            let ulp = f64::from(nearest.abs().next_up() - nearest.abs());
            let allowed = (ulps * ulp).max(if x < 0.0 { slack } else { 0.0 });
            let close = (f64::from(y) - exact).abs() <= allowed && y.is_sign_negative() == exact.is_sign_negative();
            assert!(close, "{name}({x:e}) is {exact:e}, not {y:e}, on {}", isa.name());
        }
    }
}

#[test]
fn sampled_errors_are_within_the_stated_bounds() {
    let mut rng = fastrand::Rng::with_seed(1);
    let edges =
        [0.0, 1e-45, f32::MIN_POSITIVE, 1.0, 88.72, 88.73, 103.9, 104.1, 1e4, f32::MAX, f32::INFINITY, f32::NAN];
    let mut inputs: Vec<f32> = edges.iter().flat_map(|&x| [x, -x]).collect();
    inputs.extend((0..20_000).map(|_| f32::from_bits(rng.u32(..))));
    for reach in [2.0, 12.0, 110.0] {
        inputs.extend((0..20_000).map(|_| (rng.f32() * 2.0 - 1.0) * reach));
    }
    for isa in Isa::available() {
        check(isa, &inputs);
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_error_is_within_the_stated_bounds() {
    for high in 0..=u32::from(u16::MAX) {
        let inputs: Vec<f32> = (0..=u32::from(u16::MAX)).map(|low| f32::from_bits(high << 16 | low)).collect();
        check(Isa::best(), &inputs);
    }
}
