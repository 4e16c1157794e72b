//! Each fusion fires on the spellings that exporters use, and on nothing that only looks like them.

use fastrand::Rng;
use tegula::ops::{self, Window};
use tegula::{DType, Device, Result, Tensor, TensorSpec, shape};

use crate::support::{Function, check_all_ways, device, random, tensor};

/// The ops, views aside, that a function of `f32[batch, len, 16]` compiles to. Its results are checked too.
#[track_caller]
fn fused(function: impl Fn(&Tensor, &mut Rng) -> Result<Tensor>) -> String {
    let spec = TensorSpec::new("x", DType::F32, shape!["batch", "len", 16]);
    let runs = [[1, 1], [2, 19]].map(|[batch, len]| vec![random(&mut Rng::with_seed(1), &[batch, len, 16])]);
    let model = check_all_ways(&[spec], &runs, &|inputs| Ok(vec![function(&inputs[0], &mut Rng::with_seed(2))?]));
    let kernels = model
        .graph()
        .op_counts()
        .into_iter()
        .filter(|(op, _)| !["reshape", "permute", "broadcast", "slice"].contains(&&op[..]));
    kernels.flat_map(|(op, count)| vec![op; count]).collect::<Vec<_>>().join(" ")
}

#[test]
fn activations() {
    let gate = |x: &Tensor, root: f64| ops::erf(&(x / root)?)? + 1;
    assert_eq!(fused(|x, _| (x * gate(x, 2_f64.sqrt())?)? * 0.5), "gelu");
    assert_eq!(fused(|x, _| (x * 0.5)? * gate(x, 2_f64.sqrt())?), "gelu");
    assert_eq!(fused(|x, _| (x * 0.5)? * gate(x, 2_f64.sqrt() - 1e-5)?), "fused_elementwise");
    let curve = |x: &Tensor| ((x + (ops::pow(x, 3)? * 0.044715)?)? * 0.797_884_560_8)?.tanh();
    assert_eq!(fused(|x, _| (x * 0.5)? * (curve(x)? + 1)?), "gelu_tanh");
    assert_eq!(fused(|x, _| x.sigmoid()? * x), "silu");
    let gate = |x: &Tensor, shift: f64| ops::clamp(&(x + shift)?, 0, 6);
    assert_eq!(fused(|x, _| (x * gate(x, 3.0)?)? / 6), "hardswish");
    assert_eq!(fused(|x, _| x * ops::clamp(&((x * (1.0 / 6.0))? + 0.5)?, 0, 1)?), "hardswish");
    assert_eq!(fused(|x, _| (x * gate(x, 2.0)?)? / 6), "fused_elementwise");
    assert_eq!(fused(|x, _| (x * gate(x, 3.0)?)? / 5), "fused_elementwise");
    assert_eq!(fused(|x, _| ops::clamp(x, 0, 0.5)), "clamp");
    assert_eq!(fused(|x, _| ops::clamp(x, 0.5, 0)), "fused_elementwise");
}

#[test]
fn norms() {
    let over_root = |d: &Tensor, axis: i64| d / (ops::pow(d, 2)?.mean(axis, true)? + 1e-3)?.sqrt()?;
    let layer_norm = |x: &Tensor, rng: &mut Rng| {
        (over_root(&(x - x.mean(-1, true)?)?, -1)? * random(rng, &[16]))? + random(rng, &[16])
    };
    assert_eq!(fused(layer_norm), "layer_norm");
    assert_eq!(
        fused(|x, rng| random(rng, &[16]) * (x * ops::rsqrt(&((x * x)?.mean(-1, true)? + 1e-3)?)?)?),
        "rms_norm"
    );
    assert!(!fused(|x, _| over_root(x, 1)).contains("norm"));
}

#[test]
fn epilogues() {
    let linear = |x: &Tensor, rng: &mut Rng| ops::linear(x, &random(rng, &[16, 16]), Some(&random(rng, &[16])));
    assert_eq!(fused(|x, rng| (linear(x, rng)? + x)?.gelu()), "matmul");
    assert_eq!(fused(|x, rng| x + linear(&x.flatten(0, 1)?, rng)?.reshape(x.shape())?), "matmul");
    assert_eq!(fused(|x, rng| linear(&x.i((.., ..1))?, rng)? + x), "matmul");
    assert_eq!(fused(|x, rng| linear(x, rng)?.relu()? + x), "add matmul");
    assert_eq!(fused(|x, rng| ops::linear(x, &random(rng, &[5, 16]).cast(DType::BF16)?, None)?.silu()), "matmul");
    assert_eq!(
        fused(|x, rng| ops::linear_quantized(x, &ops::quantize_blocks(&random(rng, &[16, 16]), 4, 8)?, None)? + x),
        "matmul"
    );
    let block = |x: &Tensor, rng: &mut Rng| {
        let [mean, variance, weight] = [(); 3].map(|()| random(rng, &[16]));
        let x = x.transpose(1, 2)?;
        let y = ops::conv(&x, &random(rng, &[16, 16, 3]), Some(&mean), &Window::default().padding([1]), 1)?;
        (ops::batch_norm(&y, &mean, &variance.exp()?, Some(&weight), None, 1e-5)? + x)?.relu()
    };
    assert_eq!(fused(block), "conv");
}

#[test]
fn an_integer_product_takes_its_scales_and_bias() {
    let layer = |x: &Tensor, rng: &mut Rng| {
        let (quantized, scale, zero) = ops::dynamic_quantize(x)?;
        let product =
            ops::matmul_integer(&quantized, &(random(rng, &[16, 7]) * 127)?.cast(DType::I8)?, Some(&zero), None)?;
        (product.cast(DType::F32)? * (scale * (random(rng, &[7]) / 100)?)?)? + random(rng, &[7])
    };
    assert_eq!(fused(layer), "cast matmul_integer mul quantization_range quantize");
}

fn heads(x: &Tensor) -> Result<Tensor> {
    x.reshape(x.shape().splice(2..3, &[2.into(), 8.into()]))?.transpose(1, 2)
}

#[test]
fn attention() {
    assert_eq!(fused(|x, _| (x.matmul(&x.transpose(1, 2)?)? * 0.3)?.softmax(-1)?.matmul(x)), "attention");
    assert!(!fused(|x, _| x.matmul(&x.transpose(1, 2)?)?.softmax(1)?.matmul(x)).contains("attention"));
    let with_mask = |x: &Tensor, _: &mut Rng| {
        let (x, [batch, len, _]) = (heads(x)?, x.dims()?);
        let keys = x.reshape(shape![-1, &len, 8])?.transpose(1, 2)?.reshape(shape![&batch, 2, 8, &len])?;
        ((&x * 0.6)?.matmul(&(keys * 0.6)?)? + x.i((.., ..1, .., ..1))?.transpose(2, 3)?)?.softmax(-1)?.matmul(&x)
    };
    assert_eq!(fused(with_mask), "attention");
    let scaled_first =
        |x: &Tensor| heads(&(x * 0.3)?)?.matmul(&heads(x)?.transpose(2, 3)?)?.softmax(-1)?.matmul(&heads(x)?);
    assert_eq!(fused(|x, _| scaled_first(x)), "attention");
}

#[test]
fn attention_agrees_with_its_parts_on_a_row_that_is_fully_masked() {
    for (low, cleaned) in [(f32::NEG_INFINITY, false), (f32::NEG_INFINITY, true), (f32::MIN, false)] {
        let ops = fused(|x, _| {
            let (x, len) = (heads(x)?, x.dim(1)?);
            let seen = ops::tril(&ops::ones(shape![&len, &len], DType::Bool)?, -1)?;
            let weights = ops::where_(&seen, x.matmul(&x.transpose(2, 3)?)?, low)?.softmax(-1)?;
            if cleaned { ops::where_(&ops::isnan(&weights)?, 0, &weights)? } else { weights }.matmul(&x)
        });
        assert!(ops.contains("attention") && !ops.contains("softmax"), "{ops}");
    }
}

#[test]
fn repeated_and_unused_work_is_dropped() {
    assert_eq!(fused(|x, _| (x.softmax(1)?, x.softmax(2)? + (x * 1)?.softmax(2)?).1), "add softmax");
}

#[test]
fn integer_products_take_their_scales_and_bias() {
    let product = |x: &Tensor, rng: &mut Rng, sizes: &[usize]| {
        let [a, b] = [x, &random(rng, sizes)].map(|x| (x * 100)?.cast(DType::U8));
        ops::matmul_integer(&a?, &b?, None, None)?.cast(DType::F32)
    };
    for sizes in [&[16, 5][..], &[3, 1, 16, 5]] {
        let scaled = |x: &Tensor, rng: &mut Rng| (product(x, rng, sizes)? * random(rng, &[5]))? + random(rng, &[5]);
        assert_eq!(fused(scaled), "fused_elementwise matmul_integer");
        let biased = |x: &Tensor, rng: &mut Rng| (product(x, rng, sizes)? + random(rng, &[5]))? * 0.5;
        assert_eq!(fused(biased), "fused_elementwise matmul_integer mul");
    }
}

#[test]
fn quantize_and_dequantize() {
    let halves = (-600..600).map(|half| half as f32 / 2.0);
    let floats: Vec<f32> = halves.chain([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e38, -1e10, -0.0]).collect();
    let (specs, runs) = ([TensorSpec::new("x", DType::F32, shape!["len"])], [vec![tensor(&floats, &[floats.len()])]]);
    for (dtype, zero) in [(DType::U8, 0), (DType::U8, 131), (DType::I8, -128), (DType::I8, 5)] {
        for scale in [1.0, 0.7, -2.0] {
            let quantized = |x: &Tensor| (ops::round(&(x / scale)?)? + zero)?.cast(dtype);
            let back = |quantized: &Tensor| (quantized.cast(DType::F32)? - zero)? * scale;
            let ops_in = |function: Function| check_all_ways(&specs, &runs, function).graph().op_counts();
            let both = ops_in(&|x| Ok(vec![quantized(&x[0])?, back(&quantized(&x[0])?)?]));
            let round_trip = ops_in(&|x| Ok(vec![back(&quantized(&x[0])?)?]));
            if device() == Device::Cpu {
                assert_eq!([both["quantize_linear"], both["dequantize_linear"]], [1, 1], "{both:?}");
                assert_eq!(Vec::from_iter(round_trip.into_keys()), ["fused_elementwise"]);
            }
        }
    }
    // A zero point that is not whole makes the cast round again.
    assert_eq!(fused(|x, _| (ops::round(&(x * 9)?)? + 0.5)?.cast(DType::I8)), "fused_elementwise");
}

#[test]
fn a_narrow_upsampling_is_one_product() {
    let upsampled = |outputs: usize, stride: usize| {
        fused(|x, rng| {
            let (weights, bias) = (random(rng, &[4, outputs, 2, 3]), random(rng, &[outputs]));
            let image = x.reshape(shape![x.dim(0)?, x.dim(1)?, 4, 4])?.permute([0, 3, 1, 2])?;
            ops::conv_transpose(&image, &weights, Some(&bias), &Window::default().stride([2, stride]), 1)?.sigmoid()
        })
    };
    assert_eq!([upsampled(9, 3), upsampled(1, 2)], ["conv_transpose"; 2]);
    assert_eq!(
        [upsampled(1, 3), upsampled(3, 3)],
        [if device() == Device::Cpu { "conv" } else { "conv_transpose" }; 2]
    );
}

#[test]
fn a_convolution_drops_a_last_axis_of_one() {
    for (side_padding, rank) in [(0, 3), (1, 4)] {
        let spec = TensorSpec::new("x", DType::F32, shape!["batch", 16, "len", 1]);
        let runs = [[1, 3], [2, 200]].map(|[batch, len]| vec![random(&mut Rng::with_seed(1), &[batch, 16, len, 1])]);
        let model = check_all_ways(&[spec], &runs, &|inputs| {
            let (rng, window) = (&mut Rng::with_seed(2), Window::default().padding([2, side_padding]).stride([1, 3]));
            let weights = (random(rng, &[16, 16, 5, 1]) * 0.1)?;
            Ok(vec![ops::conv(&inputs[0], &weights, Some(&random(rng, &[16])), &window, 1)?.relu()?])
        });
        let graph = model.graph().to_string();
        let conv = graph.lines().find(|line| line.contains("= conv")).unwrap();
        assert!(device() != Device::Cpu || conv.contains(", 1] =") == (rank == 4), "{graph}");
    }
}
