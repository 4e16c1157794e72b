//! Random graphs give the same optimised as unoptimised, with NaN, infinity or huge values in their padding.
//!
//! `TEGULA_SEEDS=0..100000` makes it a long run.

mod attention;
mod layers;
mod program;

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use tegula::{CompileOptions, DType, Device, Dim, Model, Tensor, TensorSpec, shape, trace};

use self::program::{Program, WIDTH};
use crate::support::{device, rounds, tensor, values};

const NAN: f32 = f32::NAN;
const INFINITY: f32 = f32::INFINITY;
/// What padding may hold: each element is one of a list, or else ordinary.
const POISONS: [&[f32]; 8] =
    [&[NAN], &[INFINITY], &[-INFINITY], &[0.0], &[1e30, -1e30], &[1e10, -3e9], &[1e30], &[NAN, INFINITY, -1e30]];
/// Nearly any sum of these overflows in some order and not in another, so they are tried only where they are hidden.
const EXTREMES: &[f32] = &[f32::MAX, f32::MIN];

const TOLERANCE: f64 = 1e-4;
/// How many runs with other rounding errors may be tried to explain a difference.
const TRIALS: u64 = 2000;

/// Kernels that only a rewrite makes in these graphs, as result type, name and number of inputs.
const FUSIONS: &str = "f32 attention 3, f32 attention 4, f32 attention 5, f32 clamp 1, f32 conv 3, f32 conv 4, \
    f32 fused_elementwise 2, f32 gelu 1, f32 gelu_tanh 1, f32 layer_norm 1, f32 layer_norm 3, f32 matmul 3, \
    f32 matmul 4, f32 matmul_integer 6, f32 rms_norm 2, f32 silu 1";
const CPU_FUSIONS: &str = "f32 dequantize_linear 1, u8 quantize_linear 1, u8 conv 4, u8 matmul_integer 7";

#[test]
fn optimizing_changes_no_result_and_padding_stays_hidden() {
    let usual = rounds(400);
    let seeds = std::env::var("TEGULA_SEEDS").map_or(usual, |range| {
        let (start, end) = range.split_once("..").expect("TEGULA_SEEDS is a range, such as 0..1000");
        Range { start: start.parse().unwrap(), end: end.parse().unwrap() }
    });
    let mut tally = Tally::default();
    seeds.clone().for_each(|seed| check(seed as u64, &mut tally));
    println!("{tally:?}");

    // The test must not pass for want of anything to compare.
    if seeds.len() >= 400 {
        let on_cpu = CPU_FUSIONS.split(", ").filter(|_| device() == Device::Cpu);
        let missing = Vec::from_iter(FUSIONS.split(", ").chain(on_cpu).filter(|&made| !tally.made.contains(made)));
        assert!(missing.is_empty(), "no rewrite made {missing:?}");
        assert!(tally.finite * 2 > tally.elements && tally.sensitive * 500 < tally.elements);
        assert!(tally.sealed * 5 > tally.elements);
    }
}

#[derive(Debug, Default)]
struct Tally {
    /// The kernels that were in an optimised graph, and not in its original.
    made: BTreeSet<String>,
    elements: usize,
    finite: usize,
    /// Those that differed, but by no more than rounding can cause.
    sensitive: usize,
    /// Those that had to be the same whatever the padding held.
    sealed: usize,
}

fn check(seed: u64, tally: &mut Tally) {
    let rng = &mut Rng::with_seed(!seed);
    let random_sizes = |rng: &mut Rng| [rng.choice([0, 1, 1, 1, 2, 2, 2, 3]), rng.choice([1, 2, 5, 5, 9, 19, 35, 140])];
    let mut sizes = [(); 3].map(|()| random_sizes(rng).map(Option::unwrap));
    let [batch, len] = if rng.u8(..4) == 0 {
        sizes = [sizes[0]; 3];
        sizes[0].map(Dim::from)
    } else {
        ["batch", "len"].map(Dim::from)
    };
    let tokens = |name| TensorSpec::new(name, DType::F32, shape![&batch, &len, WIDTH]);
    let specs = [tokens("x"), tokens("y"), TensorSpec::new("is_real", DType::Bool, shape![&batch, &len])];
    let mut sealed = vec![];
    let graph = trace(&specs, |inputs| {
        let outputs;
        (outputs, sealed) = Program::run(seed, None, inputs)?.into_iter().map(|x| (x.tensor, x.is_sealed)).unzip();
        Ok(outputs)
    });
    let graph = graph.unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    let plain = graph.compile(CompileOptions::new(device()).optimize(false).threads(1)).unwrap();
    let optimized = graph.compile(CompileOptions::new(device()).threads(1 + seed as usize % 2)).unwrap();
    tally.made.extend(kernels(&optimized).difference(&kernels(&plain)).cloned());

    for sizes in sizes {
        let (batch, poison) = (Batch::random(rng, sizes), rng.choice(POISONS).unwrap());
        let case =
            || format!("seed {seed}, {sizes:?}, padded with {poison:?}:\n{graph}\nbecame\n{}", optimized.graph());
        let run = |model: &Model, inputs: &[Tensor]| {
            let outputs = model.run(inputs).unwrap_or_else(|error| panic!("{error}, for {}", case()));
            Vec::from_iter(outputs.iter().flat_map(values))
        };
        let inputs = batch.padded_with(rng, poison);
        let (expected, actual) = (run(&plain, &inputs), run(&optimized, &inputs));
        if let Some(at) = first_difference(seed, &inputs, &actual, &expected, tally) {
            panic!("element {at} is {:e}, not {:e}, for {}", actual[at], expected[at], case());
        }

        if sealed.contains(&true) {
            let [clean, extreme] = [&[], EXTREMES].map(|poison| run(&optimized, &batch.padded_with(rng, poison)));
            let is_real = |sealed| batch.is_real.iter().flat_map(move |&real| [real && sealed; WIDTH]);
            for (at, _) in sealed.iter().copied().flat_map(is_real).enumerate().filter(|(_, is_real)| *is_real) {
                let found = [actual[at], extreme[at]];
                let is_hidden = found.iter().all(|&found| is_same(found, clean[at]));
                assert!(is_hidden, "padding turns element {at} from {:e} to {found:?}, for {}", clean[at], case());
                tally.sealed += 1;
            }
        }
    }
}

/// The first element that differs by more than rounding can explain.
///
/// A tie between two quantized values, or huge terms that cancel, can make much of a small error. So the program is run again with
/// such errors put in, and an element may be off by a few times as much as they move it.
fn first_difference(
    seed: u64,
    inputs: &[Tensor],
    actual: &[f64],
    expected: &[f64],
    tally: &mut Tally,
) -> Option<usize> {
    assert_eq!(actual.len(), expected.len());
    let is_close = |a: f64, e: f64| is_same(a, e) || e.is_finite() && (a - e).abs() <= TOLERANCE * e.abs().max(1.0);
    let mut different = Vec::from_iter((0..actual.len()).filter(|&at| !is_close(actual[at], expected[at])));
    tally.elements += expected.len();
    tally.finite += expected.iter().filter(|x| x.is_finite()).count();
    tally.sensitive += different.len();
    for trial in 0..TRIALS {
        if different.is_empty() {
            break;
        }
        let outputs = Program::run(seed, Some(trial), inputs).unwrap();
        let other = Vec::from_iter(outputs.iter().flat_map(|output| values(&output.tensor)));
        different.retain(|&at| {
            let (error, moved) = ((actual[at] - expected[at]).abs(), (other[at] - expected[at]).abs());
            let changes_kind = !is_same(other[at], expected[at]) && !moved.is_finite();
            !if error.is_finite() { error <= 4.0 * moved } else { changes_kind }
        });
    }
    different.first().copied()
}

fn is_same(a: f64, b: f64) -> bool {
    a == b || a.is_nan() && b.is_nan()
}

/// Each step of a model, spelt as in [`FUSIONS`].
fn kernels(model: &Model) -> BTreeSet<String> {
    let kernel = |line: &str| {
        let (result, call) = line.split_once(": ")?.1.split_once(" = ")?;
        Some(format!("{} {} {}", result.split_once('[')?.0, call.split_once('(')?.0, call.matches('%').count()))
    };
    model.graph().to_string().lines().filter_map(kernel).collect()
}

/// Sequences of tokens, some of which are padding.
struct Batch {
    sizes: [usize; 2],
    tokens: [Vec<f32>; 2],
    is_real: Vec<bool>,
}

impl Batch {
    /// Each sequence is padded at the start, at the end, here and there, or throughout.
    fn random(rng: &mut Rng, sizes @ [batch, len]: [usize; 2]) -> Batch {
        let mut is_real = vec![];
        for _ in 0..batch {
            let (kind, edge) = (rng.u8(..8), rng.usize(..len));
            is_real.extend((0..len).map(|at| match kind {
                0..3 => at <= edge,
                3..5 => at >= edge,
                5..7 => rng.u8(..4) > 0,
                _ => false,
            }));
        }
        let tokens = [(); 2].map(|()| (0..batch * len * WIDTH).map(|_| rng.f32() * 2.0 - 1.0).collect());
        Batch { sizes, tokens, is_real }
    }

    fn padded_with(&self, rng: &mut Rng, poison: &[f32]) -> Vec<Tensor> {
        let ([batch, len], share) = (self.sizes, rng.choice([1.0, 1.0, 0.1]).unwrap());
        let padded = self.tokens.clone().map(|mut tokens| {
            for (at, x) in tokens.iter_mut().enumerate() {
                if !self.is_real[at / WIDTH] && rng.f32() < share {
                    *x = *rng.choice(poison).unwrap_or(x);
                }
            }
            tensor(&tokens, &[batch, len, WIDTH])
        });
        padded.into_iter().chain([tensor(&self.is_real, &self.sizes)]).collect()
    }
}
