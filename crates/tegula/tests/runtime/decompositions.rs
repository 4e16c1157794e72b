//! Each fused op, as the device runs it, against its decomposition into primitives on the CPU.

use fastrand::Rng;
use tegula::{DType, Device, Result, Tensor, ops, shape};
use tegula_graph::Op;
use tegula_graph::op::{
    Attention, Binary, Conv, Dequantizer, Epilogue, Exact, Instruction, NanPolicy, Norm, Padding, Patches, Quantizer,
    Requantize, Unary, Window,
};
use tegula_runtime::apply;

use crate::support::{assert_close, device, random, rounds, tensor, vector};

/// A float type and its tolerance. `f64` has no fused kernels, so it tests how a back end runs a decomposition. Shaders
/// have no `f64` maths.
fn float(round: usize) -> (DType, f64) {
    let all = [(DType::F32, 1e-5), (DType::F16, 4e-3), (DType::BF16, 3e-2), (DType::F64, 1e-12)];
    all[round % if matches!(device(), Device::Cpu | Device::Cuda(_)) { 4 } else { 3 }]
}

/// Runs an op with no fused kernel at any depth.
fn decomposed(op: &Op, inputs: &[&Tensor]) -> Result<Tensor> {
    let types = Vec::from_iter(inputs.iter().map(|x| tegula::TensorType::new(x.dtype(), x.shape())));
    let Some(graph) = op.decomposition(&types)? else { return apply(op.clone(), inputs) };
    let mut values: Vec<Tensor> = vec![];
    for node in &graph.nodes {
        values.push(match &node.op {
            Op::Input(index) => inputs[*index].clone(),
            Op::Constant(constant) => constant.0.clone().into(),
            op => decomposed(op, &Vec::from_iter(node.inputs.iter().map(|&input| &values[input])))?,
        });
    }
    Ok(values.swap_remove(graph.outputs[0]))
}

#[track_caller]
fn check(op: Op, inputs: &[Tensor], tolerance: f64) {
    let on_cpu = Vec::from_iter(inputs.iter().map(|x| x.to(Device::Cpu).unwrap()));
    let expected = decomposed(&op, &Vec::from_iter(&on_cpu)).unwrap();
    let actual = apply(op.clone(), &Vec::from_iter(inputs)).unwrap();
    assert_eq!(actual.dtype(), expected.dtype(), "{op:?}");
    assert_close(&actual, &expected, tolerance, (op, inputs));
}

/// Whole numbers from `-limit` to `limit`, whose sums are exact in any order.
fn whole(rng: &mut Rng, sizes: &[usize], limit: i32) -> Result<Tensor> {
    ops::round(&(random(rng, sizes) * limit)?)
}

fn bytes(rng: &mut Rng, sizes: &[usize]) -> Result<Tensor> {
    whole(rng, sizes, 255)?.abs()?.cast(DType::U8)
}

/// About one element in `odds` is `value`.
fn sprinkle(rng: &mut Rng, x: &Tensor, odds: f64, value: f64) -> Result<Tensor> {
    ops::where_(&ops::lt(random(rng, &x.sizes()?).abs()?, odds.recip())?, value, x)
}

/// Its scale is a power of two, so that a GPU divides by it exactly.
fn quantizer(rng: &mut Rng) -> Quantizer {
    Quantizer { scale: Exact(4.0), zero: rng.i16(0..100), dtype: if rng.bool() { DType::U8 } else { DType::I8 } }
}

#[test]
fn softmax_and_norms() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    for round in rounds(36) {
        let ((dtype, tolerance), width) = (float(round), rng.usize(2..70));
        let x = (random(rng, &[2, 3, width]) * 4)?.cast(dtype)?;
        check(Op::Softmax { log: rng.bool() }, &[sprinkle(rng, &x, 4.0, f64::NEG_INFINITY)?], tolerance);

        let norm = Norm { epsilon: Exact(1e-2), centered: rng.bool(), scale: rng.bool(), bias: rng.bool() };
        let mut inputs = vec![x];
        for _ in 0..u8::from(norm.scale) + u8::from(norm.bias) {
            inputs.push(random(rng, &[width]).cast(dtype)?);
        }
        check(Op::Norm(norm), &inputs, tolerance);
    }
    Ok(())
}

#[test]
fn attention() -> Result<()> {
    let rng = &mut Rng::with_seed(2);
    for round in rounds(72) {
        let nan_policy = [NanPolicy::Propagate, NanPolicy::ZeroWeights, NanPolicy::SkipMasked][round % 3];
        let ((dtype, tolerance), skips) = (float(round / 3), nan_policy == NanPolicy::SkipMasked);
        let (queries, keys, shared_heads) = (rng.usize(1..12), rng.usize(1..8), 1 << rng.usize(0..3));
        let is_packed = skips && round % 2 == 0;
        let queries = if is_packed { keys } else { queries };
        let causal = (skips && rng.bool()).then(|| rng.i64(-2..4).into());
        let op = Attention { causal, replaces: !skips && rng.bool(), is_packed, ..Attention::new(0.3, nan_policy) };
        let mut inputs = vec![];
        for sizes in [[2, 4, queries, 16], [2, shared_heads, keys, 16], [2, shared_heads, keys, 16]] {
            let x = random(rng, &sizes);
            inputs.push(sprinkle(rng, &x, 500.0, f64::NAN)?.cast(dtype)?);
        }
        // Half of the keys are masked, and half of the scores are replaced.
        for value in rng.bool().then_some(f64::NEG_INFINITY).into_iter().chain(op.replaces.then_some(f64::INFINITY)) {
            let per_score = random(rng, &[2, 1, queries, keys]);
            inputs.push(sprinkle(rng, &per_score, 2.0, value)?.cast(if dtype == DType::F64 {
                dtype
            } else {
                DType::F32
            })?);
        }
        inputs.extend(is_packed.then(|| vector(&[0, rng.i64(0..=keys as i64), keys as i64])));
        check(Op::Attention(op), &inputs, tolerance);
    }
    Ok(())
}

#[test]
fn epilogues() -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    for round in rounds(96) {
        let (requantizes, channels) = (round / 3 % 2 == 1, if rng.bool() { 4 } else { 20 });
        let input = (round % 3 == 2).then_some(Dequantizer { scale: Exact(0.5), zero: Exact(120.0) });
        let clamp = Unary::Clamp(Exact(-9.0), Exact(50.0));
        let activations = [None, Some(Unary::Relu), Some(clamp), Some(Unary::LeakyRelu(Exact(0.5)))];
        let epilogue = Epilogue {
            bias: rng.bool(),
            residual: rng.u8(..3) == 0,
            activation: rng.choice(activations).unwrap(),
            requantize: requantizes.then(|| Requantize { input, output: quantizer(rng) }),
            allows_tf32: false,
        };
        let (op, mut inputs, result) = match round % 3 {
            0 => {
                let inputs = vec![whole(rng, &[2, 5, 9], 9)?, whole(rng, &[9, channels], 9)?];
                (Op::MatMul(epilogue), inputs, vec![2, 5, channels])
            }
            1 => {
                let (weights, zeros) = (whole(rng, &[9, channels], 3)?, whole(rng, &[channels], 2)?);
                let (x, zero) = (bytes(rng, &[2, 5, 9])?, tensor(&[120_u8], &[]));
                let inputs = vec![x, weights.cast(DType::I8)?, zero, zeros.cast(DType::I32)?, vector(&[0.25_f32])];
                (Op::MatMulInteger(Some(epilogue)), inputs, vec![2, 5, channels])
            }
            _ => {
                let window = Window { stride: [1, 1][..].into(), dilation: [1, 1][..].into() };
                let padding = Padding { before: [1, 0].into(), after: [1, 0].into() };
                let conv = Box::new((Conv { window, groups: channels, transposed: false }, padding));
                let x = bytes(rng, &[2, channels, 4, 7])?.cast(if requantizes { DType::U8 } else { DType::F32 })?;
                (Op::Conv(conv, epilogue), vec![x, whole(rng, &[channels, 1, 3, 3], 2)?], vec![2, channels, 4, 5])
            }
        };
        for (is_present, sizes) in
            [(requantizes, &[channels][..]), (epilogue.bias, &[channels]), (epilogue.residual, &result)]
        {
            inputs.extend(is_present.then(|| whole(rng, sizes, 3)).transpose()?);
        }
        check(op, &inputs, 0.0);
    }
    Ok(())
}

#[test]
fn quantization() -> Result<()> {
    let rng = &mut Rng::with_seed(4);
    for round in rounds(16) {
        let x = (whole(rng, &[3, 37], 1500)? + [0, 2000, -2000][round % 3])?;
        let x = sprinkle(rng, &x, 20.0, f64::NAN)?;
        check(Op::Quantize(quantizer(rng)), std::slice::from_ref(&x), 0.0);
        check(Op::DynamicQuantize, &[x.clone(), vector(&[8_f32, 100.0])], 0.0);
        check(Op::DynamicQuantParams, &[x], 1e-6);
        check(Op::Dequantize(Dequantizer { scale: Exact(0.3), zero: Exact(7.0) }), &[bytes(rng, &[3, 37])?], 1e-6);
    }
    check(Op::DynamicQuantParams, &[tensor(&[0_f32; 4], &[4])], 0.0);
    let zeros = [tensor(&[7_u8], &[]), vector(&[3])];
    check(Op::MatMulInteger(None), &[[bytes(rng, &[5, 33])?, bytes(rng, &[33, 18])?], zeros].concat(), 0.0);
    Ok(())
}

#[test]
fn integer_convolutions() -> Result<()> {
    let rng = &mut Rng::with_seed(6);
    for round in rounds(24) {
        let (axes, channels) = (1 + round % 4, [3, 8][round / 4 % 2]);
        let mut each = |most: usize| Vec::from_iter((0..axes).map(|_| rng.usize(1..=most)));
        let (kernel, window) = (each(3), Window { stride: each(2)[..].into(), dilation: each(2)[..].into() });
        let [before, after] = [(); 2].map(|()| each(3).into_iter().map(|count| count as i64 - 2).collect());
        let weights = whole(rng, &[kernel.iter().product::<usize>() * channels, 5], 127)?.cast(DType::I8)?;
        let x = bytes(rng, &[&[2], &[7; 4][..axes], &[channels]].concat())?;
        let patches = Patches { kernel: kernel[..].into(), window, padding: Padding { before, after } };
        check(
            Op::ConvInteger(Box::new(patches), None),
            &[x, weights, tensor(&[9_u8], &[]), vector(&[rng.i32(0..2)])],
            0.0,
        );
    }
    Ok(())
}

#[test]
fn a_quantized_sum() -> Result<()> {
    let rng = &mut Rng::with_seed(7);
    let step = |op, operands: &[usize], dtype| Instruction { op, operands: operands.into(), dtype };
    let dequantize = |input, zero| {
        step(Op::Dequantize(Dequantizer { scale: Exact(input as f32 + 0.5), zero: Exact(zero) }), &[input], DType::F32)
    };
    for zero in [9.0, -3.5] {
        let sum = step(Op::Binary(Binary::Add), &[3, 2], DType::F32);
        let program =
            [dequantize(1, zero), dequantize(0, 100.0), sum, step(Op::Quantize(quantizer(rng)), &[4], DType::U8)];
        let [a, b] = [(); 2].map(|()| bytes(rng, &[37, 5])?.contiguous()?.transpose(0, 1));
        check(Op::Map(program.into()), &[a?, b?], 0.0);
    }
    Ok(())
}

#[test]
fn an_elementwise_chain() -> Result<()> {
    let rng = &mut Rng::with_seed(5);
    let step = |op, operands: &[usize], dtype| Instruction { op, operands: operands.into(), dtype };
    let program = [
        step(Op::Dequantize(Dequantizer { scale: Exact(2.0), zero: Exact(9.0) }), &[0], DType::F32),
        step(Op::Binary(Binary::Sub), &[1, 2], DType::F32),
        step(Op::Unary(Unary::Abs), &[3], DType::F32),
        step(Op::Quantize(quantizer(rng)), &[4], DType::U8),
    ];
    check(Op::Map(program.into()), &[bytes(rng, &[3, 37])?, whole(rng, &[3], 99)?.reshape(shape![3, 1])?], 0.0);
    Ok(())
}
