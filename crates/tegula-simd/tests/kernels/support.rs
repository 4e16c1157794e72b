//! What the tests of all kernels share.

use fastrand::Rng;
use tegula_simd::{Activation, Cpu, Epilogue, Isa, Matrix, ThreadPool};

/// Calls `f` for each instruction set, with one thread and with three.
pub fn for_each_cpu(mut f: impl FnMut(Cpu)) {
    thread_local! {
        static POOLS: [ThreadPool; 2] = [ThreadPool::new(1), ThreadPool::new(3)];
    }
    POOLS.with(|pools| {
        for isa in Isa::available() {
            pools.iter().for_each(|pool| f(Cpu { isa, pool }));
        }
    });
}

/// As [`for_each_cpu`], and with each choice of instructions for bytes and for `bf16`. The lesser ones get three threads.
pub fn for_each_variant(mut f: impl FnMut(Cpu)) {
    for_each_cpu(|cpu| {
        cpu.isa
            .variants()
            .take(if cpu.pool.threads() > 1 { usize::MAX } else { 1 })
            .for_each(|isa| f(Cpu { isa, ..cpu }))
    });
}

/// Uniform between -1 and 1.
pub fn random(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// An output that shows what was not written.
pub fn unwritten(len: usize) -> Vec<f32> {
    vec![f32::NAN; len]
}

/// Each value must be within `tolerance` of the exact one, relatively where that exceeds 1, or be the same non-number.
#[track_caller]
pub fn assert_close(actual: &[f32], exact: &[f64], tolerance: f64, case: impl std::fmt::Debug) {
    assert_eq!(actual.len(), exact.len(), "{case:?}");
    for (index, (&actual, &exact)) in actual.iter().zip(exact).enumerate() {
        let actual = f64::from(actual);
        let is_close = exact.is_finite() && (actual - exact).abs() <= tolerance * exact.abs().max(1.0);
        assert!(
            is_close || actual == exact || (actual.is_nan() && exact.is_nan()),
            "[{index}] is {actual}, not {exact}: {case:?}"
        );
    }
}

/// What rounding may add to a sum of `terms` products of values under 1: a few times its standard deviation.
pub fn sum_tolerance(terms: usize) -> f64 {
    1e-6 + 6e-8 * terms as f64
}

/// A matrix that owns its data, which ends with its last element.
pub struct Owned<T> {
    pub data: Vec<T>,
    pub shape: [usize; 4],
}

impl<T: Copy> Owned<T> {
    /// Dense or spaced, by rows or by columns, or broadcast.
    pub fn random(rng: &mut Rng, rows: usize, cols: usize, mut value: impl FnMut(&mut Rng) -> T) -> Self {
        let layouts =
            [(cols, 1), (cols, 1), (cols + 3, 1), (1, rows), (1, rows + 2), (2 * cols + 1, 2), (0, 1), (1, 0)];
        let (row_stride, col_stride) = pick(rng, &layouts);
        let len = if rows * cols == 0 { 0 } else { (rows - 1) * row_stride + (cols - 1) * col_stride + 1 };
        Owned { data: (0..len).map(|_| value(rng)).collect(), shape: [rows, cols, row_stride, col_stride] }
    }

    pub fn view(&self) -> Matrix<'_, T> {
        let [rows, cols, row_stride, col_stride] = self.shape;
        Matrix { data: &self.data, rows, cols, row_stride, col_stride }
    }

    pub fn at(&self, row: usize, col: usize) -> T {
        self.data[row * self.shape[2] + col * self.shape[3]]
    }
}

pub fn random_matrix(rng: &mut Rng, rows: usize, cols: usize) -> Owned<f32> {
    Owned::random(rng, rows, cols, |rng| rng.f32() * 2.0 - 1.0)
}

/// The exact product, row by row.
pub fn product(a: &Owned<f32>, cols: usize, b: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let [rows, depth, ..] = a.shape;
    let mut out = vec![0.0; rows * cols];
    for k in 0..depth {
        let b: Vec<f64> = (0..cols).map(|col| b(k, col)).collect();
        for row in 0..rows {
            let (a, out) = (f64::from(a.at(row, k)), &mut out[row * cols..][..cols]);
            let mut col = 0;
            // Tests are not optimised, and iterators would take most of their time.
            while col < cols {
                out[col] += a * b[col];
                col += 1;
            }
        }
    }
    out
}

/// An epilogue that owns its data.
pub struct OwnedEpilogue {
    bias: Option<Vec<f32>>,
    residual: Option<Vec<f32>>,
    pub activation: Activation,
}

impl OwnedEpilogue {
    pub fn random(rng: &mut Rng, rows: usize, cols: usize) -> Self {
        use Activation::*;
        let activations = [
            Identity,
            Identity,
            Relu,
            LeakyRelu(0.1),
            Clamp(-0.5, 2.0),
            Gelu,
            GeluTanh,
            Silu,
            HardSwish,
            Sigmoid,
            Tanh,
        ];
        OwnedEpilogue {
            bias: rng.bool().then(|| random(rng, cols)),
            residual: rng.bool().then(|| random(rng, rows * cols)),
            activation: pick(rng, &activations),
        }
    }

    pub fn view(&self) -> Epilogue<'_> {
        Epilogue { bias: self.bias.as_deref(), residual: self.residual.as_deref(), activation: self.activation }
    }

    pub fn apply(&self, mut products: Vec<f64>) -> Vec<f64> {
        for (index, value) in products.iter_mut().enumerate() {
            let [bias, residual] = [&self.bias, &self.residual]
                .map(|addend| addend.as_ref().map_or(0.0, |addend| f64::from(addend[index % addend.len()])));
            *value = activate(self.activation, *value + bias + residual);
        }
        products
    }
}

fn activate(activation: Activation, x: f64) -> f64 {
    use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
    match activation {
        Activation::Identity => x,
        Activation::Relu => x.clamp(0.0, f64::INFINITY),
        Activation::LeakyRelu(slope) => x * if x < 0.0 { slope.into() } else { 1.0 },
        Activation::Clamp(low, high) => x.clamp(low.into(), high.into()),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
        Activation::GeluTanh => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Activation::Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
    }
}
