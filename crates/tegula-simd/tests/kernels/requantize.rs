//! Layers that requantize their result, against the same layers in floats and a plain conversion. They agree to the bit.

use fastrand::Rng;
use tegula_simd::conv::{self, Extents, Filter};
use tegula_simd::int8::{self, Left, Product};
use tegula_simd::{Activation, Epilogue, QuantizedSlice, Requantizer};

use crate::support::*;

/// How a layer ends.
#[derive(Debug)]
struct Ending {
    bias: Option<Vec<f32>>,
    activation: Activation,
    factors: Vec<f32>,
    scale: f32,
    zero: i16,
    lowest: i16,
}

impl Ending {
    /// Halves make ties, and zeros and infinities make NaN.
    fn random(rng: &mut Rng, cols: usize) -> Self {
        let lowest = pick(rng, &[0, -128]);
        let factors = [0.5, 0.5, 1.0, -0.25, 0.013, 0.7, 0.0, f32::INFINITY];
        Ending {
            bias: rng.bool().then(|| (0..cols).map(|_| rng.i8(..).into()).collect()),
            activation: pick(rng, &[Activation::Identity, Activation::Relu, Activation::Clamp(-40.0, 90.0)]),
            factors: (0..pick(rng, &[1, cols])).map(|_| pick(rng, &factors)).collect(),
            scale: pick(rng, &[1.0, 2.0, 0.37, -3.0]),
            zero: lowest + pick(rng, &[0, 7, 128, 255]),
            lowest,
        }
    }

    fn epilogue(&self) -> Epilogue<'_> {
        Epilogue { bias: self.bias.as_deref(), residual: None, activation: self.activation }
    }

    fn requantizer(&self) -> Requantizer<'_> {
        Requantizer { factors: &self.factors, scale: self.scale, zero: self.zero, lowest: self.lowest }
    }

    fn quantize(&self, floats: &[f32]) -> Vec<u8> {
        let byte = |(y, factor): (&f32, &f32)| {
            let whole = (y * factor / self.scale).round_ties_even() + f32::from(self.zero);
            if self.lowest == 0 { whole as u8 } else { whole as i8 as u8 ^ 0x80 }
        };
        floats.iter().zip(self.factors.iter().cycle()).map(byte).collect()
    }
}

#[test]
fn integer_products() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..120 {
        let (rows, depth) = (pick(rng, &[0, 1, 5, 13, 300]), pick(rng, &[0, 3, 24, 64]));
        let cols = pick(rng, &[1, 7, 16, 24, 64, 70, 150]);
        let a = Owned::random(rng, rows, depth, |rng| rng.u8(..20));
        let b = Owned::random(rng, depth, cols, |rng| rng.i8(-5..5) as u8);
        let (scale, ending) = ([pick(rng, &[1.0, 0.3])], Ending::random(rng, cols));
        for_each_variant(|cpu| {
            let mut packed = vec![0; int8::packed_len(cpu.isa, depth, cols)];
            int8::pack(cpu, b.view(), true, &mut packed);
            let product =
                Product { a: Left::Matrix(a.view()), a_zero: 9, packed: &packed, cols, b_zero: &[cols as i32 % 3] };
            let (mut floats, mut bytes) = (unwritten(rows * cols), vec![77; rows * cols]);
            int8::matmul_scaled(cpu, &product, &scale, ending.epilogue(), &mut floats);
            int8::matmul_requantized(cpu, &product, &scale, ending.epilogue(), ending.requantizer(), &mut bytes);
            assert!(bytes == ending.quantize(&floats), "{cpu:?} {:?} {cols} {ending:?}", a.shape);
        });
    }
}

#[test]
fn depthwise_convolutions() {
    let rng = &mut Rng::with_seed(2);
    for _ in 0..200 {
        let (channels, batch) = (pick(rng, &[16, 19, 40]), pick(rng, &[0, 1, 1, 1, 3]));
        let mut plane = |first, choices: &[usize]| [first, pick(rng, choices), pick(rng, choices)];
        let (kernel, stride, dilation) = (plane(1, &[1, 3, 3, 5]), plane(1, &[1, 1, 2]), plane(1, &[1, 1, 3]));
        let (input, output) = (plane(1, &[0, 2, 7, 20, 41]), plane(1, &[1, 4, 7, 20, 60]));
        let extents = Extents { batch, input, output, pad_before: plane(0, &[0, 1, 1, 2, 21]) };
        let filter =
            Filter { in_channels: channels, out_channels: channels, groups: channels, kernel, stride, dilation };
        let data: Vec<u8> = (0..batch * input[1] * input[2] * channels).map(|_| rng.u8(100..140)).collect();
        let x = QuantizedSlice { data: &data, scale: pick(rng, &[1.0, 0.41]), zero: 121 };
        let dequantized: Vec<f32> = data.iter().map(|&byte| (f32::from(byte) - 121.0) * x.scale).collect();
        let weights: Vec<f32> = (0..channels * kernel[1] * kernel[2]).map(|_| rng.i8(-3..4).into()).collect();
        let (ending, len) = (Ending::random(rng, channels), batch * output[1] * output[2] * channels);
        for_each_cpu(|cpu| {
            let mut packed = unwritten(conv::packed_len(cpu.isa, &filter));
            conv::pack(cpu, &filter, &weights, &mut packed);
            let (mut floats, mut bytes) = (unwritten(len), vec![77; len]);
            conv::conv(cpu, &filter, &extents, &dequantized, &packed, ending.epilogue(), &mut floats);
            conv::conv_quantized(
                cpu,
                &filter,
                &extents,
                x,
                &packed,
                ending.epilogue(),
                ending.requantizer(),
                &mut bytes,
            );
            assert!(bytes == ending.quantize(&floats), "{cpu:?} {filter:?} {extents:?} {ending:?}");
        });
    }
}

#[test]
fn sums() {
    let rng = &mut Rng::with_seed(3);
    for len in [0, 1, 63, 64, 100, 40_000] {
        let data = [(); 2].map(|()| Vec::from_iter((0..len).map(|_| rng.u8(..))));
        let terms =
            data.each_ref().map(|data| QuantizedSlice { data, scale: pick(rng, &[0.5, 0.37]), zero: rng.u8(..) });
        let value = |term: &QuantizedSlice, at: usize| (f32::from(term.data[at]) - f32::from(term.zero)) * term.scale;
        let (floats, ending) =
            (Vec::from_iter((0..len).map(|at| value(&terms[0], at) + value(&terms[1], at))), Ending::random(rng, 1));
        for_each_cpu(|cpu| {
            let mut bytes = vec![77; len];
            int8::add(cpu, terms, ending.requantizer(), &mut bytes);
            assert!(bytes == ending.quantize(&floats), "{cpu:?} {len} {ending:?}");
        });
    }
}
