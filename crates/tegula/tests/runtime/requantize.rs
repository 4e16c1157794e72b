//! Quantize and dequantize ops are fused into the layers beside them, where that changes no result.

use fastrand::Rng;
use tegula::ops::{self, Window};
use tegula::{DType, Device, Result, Tensor, TensorSpec, shape};

use crate::support::{check_all_ways, device, random};

/// Checks a layer of `dtype[batch, channels, height, 9]`, and on the CPU which kernels it takes.
#[track_caller]
fn assert_takes(kernels: &str, dtype: DType, channels: usize, layer: impl Fn(&Tensor, &mut Rng) -> Result<Tensor>) {
    let spec = TensorSpec::new("x", dtype, shape!["batch", channels, "height", 9]);
    let quantized = |sizes: &[usize]| (random(&mut Rng::with_seed(1), sizes).abs()? * 127)?.cast(dtype);
    let runs = [[1, 1], [2, 19]].map(|[batch, height]| vec![quantized(&[batch, channels, height, 9]).unwrap()]);
    let model = check_all_ways(&[spec], &runs, &|inputs| Ok(vec![layer(&inputs[0], &mut Rng::with_seed(2))?]));
    if device() == Device::Cpu {
        let ops = model.graph().op_counts().into_keys().filter(|op| !["permute", "bitcast"].contains(&&op[..]));
        assert_eq!(Vec::from_iter(ops).join(" "), kernels);
    }
}

/// Whole numbers, whose sums are exact in any order.
fn whole(rng: &mut Rng, sizes: &[usize]) -> Result<Tensor> {
    ops::round(&(random(rng, sizes) * 4)?)
}

fn quantize(y: &Tensor, dtype: DType) -> Result<Tensor> {
    (ops::round(&(y / 4)?)? + 21)?.cast(dtype)
}

fn depthwise(x: &Tensor, rng: &mut Rng, scale: f32, dilation: usize) -> Result<Tensor> {
    let channels = x.dim(1)?.as_i64().unwrap() as usize;
    let window = Window::default().padding([dilation, dilation]).dilation([dilation; 2]).stride([2, 1]);
    let floats = ((x.cast(DType::F32)? - 60)? * scale)?;
    ops::conv(&floats, &whole(rng, &[channels, 1, 3, 3])?, Some(&whole(rng, &[channels])?), &window, channels)
}

#[test]
fn an_integer_product_writes_bytes() {
    let layer = |x: &Tensor, rng: &mut Rng| {
        let weights = whole(rng, &[16, 9])?.cast(DType::I8)?;
        let sums = ops::matmul_integer(&x.permute([0, 2, 3, 1])?, &weights, None, None)?;
        ((sums.cast(DType::F32)? * 0.25)? + whole(rng, &[9])?)?.permute([0, 3, 1, 2])
    };
    let takes = |kernels, ending: &dyn Fn(Tensor, &mut Rng) -> Result<Tensor>| {
        assert_takes(kernels, DType::U8, 16, |x, rng| ending(layer(x, rng)?, rng));
    };
    takes("matmul_integer", &|y, _| quantize(&y, DType::U8));
    takes("matmul_integer xor", &|y, _| quantize(&y.relu()?, DType::I8));
    takes("matmul_integer", &|y, rng| quantize(&(y * whole(rng, &[9, 1, 1])?)?, DType::U8));
    // The factors are as many as the channels, but lie along another axis.
    takes("fused_elementwise matmul_integer", &|y, rng| quantize(&(y * whole(rng, &[9])?)?, DType::U8));
    takes("fused_elementwise matmul_integer", &|y, _| quantize(&y, DType::U8)?.cast(DType::F32)? + y);
}

#[test]
fn a_depthwise_convolution_reads_and_writes_bytes() {
    let layer =
        |scale, dilation| move |x: &Tensor, rng: &mut Rng| quantize(&depthwise(x, rng, scale, dilation)?, x.dtype());
    assert_takes("conv", DType::U8, 20, layer(0.5, 1));
    assert_takes("conv xor", DType::I8, 16, layer(0.5, 2));
    assert_takes("conv dequantize_linear quantize_linear", DType::U8, 15, layer(0.5, 1));
    assert_takes("conv dequantize_linear quantize_linear", DType::U8, 16, layer(0.5, 8));

    let rounded_first = |scale| {
        move |x: &Tensor, rng: &mut Rng| {
            quantize(&(ops::round(&depthwise(x, rng, scale, 1)?)? * whole(rng, &[16, 1, 1])?)?, DType::U8)
        }
    };
    assert_takes("conv", DType::U8, 16, rounded_first(1.0));
    assert_takes("conv dequantize_linear fused_elementwise", DType::U8, 16, rounded_first(0.25));
}

#[test]
fn max_pooling_keeps_bytes_if_they_keep_their_meaning() {
    let pool = |x: &Tensor| ops::max_pool(x, [3, 3], &Window::default().padding([1, 1]).stride([2, 2]));
    let layer = |scale: f32, zero: i32| {
        move |x: &Tensor, _: &mut Rng| quantize(&pool(&((x.cast(DType::F32)? - zero)? * scale)?)?, x.dtype())
    };
    assert_takes("pool", DType::U8, 70, |x, _| pool(x));
    assert_takes("pool", DType::U8, 5, layer(4.0, 21));
    assert_takes("pool xor", DType::I8, 16, layer(4.0, 21));
    for other in [layer(2.0, 21), layer(4.0, 20)] {
        assert_takes("dequantize_linear pool quantize_linear", DType::U8, 16, other);
    }
}
