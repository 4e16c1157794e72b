//! On the CPU, a row's result has the same bits for any thread count, batch size and batch mates.

use fastrand::Rng;
use tegula::ops::{self, AttentionOptions, RnnOptions, RnnWeights, Window};
use tegula::{CompileOptions, DType, Device, Precision, Result, Tensor, TensorSpec, shape, trace};

use crate::rows::layer;
use crate::support::{device, random};

/// Runs a function of `[batch, 40, 16]` eagerly and compiled, on a batch and on its parts.
#[track_caller]
fn check(function: impl Fn(&Tensor, &mut Rng) -> Result<Tensor>) {
    if device() != Device::Cpu {
        return;
    }
    let function = |x: &Tensor| function(x, &mut Rng::with_seed(2));
    let graph =
        trace(&[TensorSpec::new("x", DType::F32, shape!["batch", 40, 16])], |x| Ok(vec![function(&x[0])?])).unwrap();
    let run = |precision: Option<Precision>, threads: usize, x: &Tensor| {
        let options = precision.map(|precision| CompileOptions::new(Device::Cpu).precision(precision).threads(threads));
        let y = options
            .map_or_else(|| function(x), |options| Ok(graph.compile(options)?.run(std::slice::from_ref(x))?.remove(0)));
        Vec::from_iter(y.unwrap().to_vec::<f32>().unwrap().into_iter().map(f32::to_bits))
    };
    let x = random(&mut Rng::with_seed(1), &[21, 40, 16]).contiguous().unwrap();
    for precision in [None, Some(Precision::F32), Some(Precision::Bf16)] {
        let all = run(precision, 3, &x);
        for (start, count, threads) in [(0, 1, 1), (20, 1, 4), (3, 2, 2), (5, 9, 1)] {
            let own = run(precision, threads, &ops::narrow(&x, 0, start, count).unwrap());
            assert!(own == all[start * all.len() / 21..][..own.len()], "{count} from {start} at {precision:?}");
        }
    }
}

#[test]
fn a_transformer() {
    let encode = |x: &Tensor| layer(&layer(x, &AttentionOptions::default())?, &AttentionOptions::default());
    check(|x, _| encode(x)?.softmax(-1));
    for labels in [1, 2, 66] {
        check(|x, rng| ops::linear(&ops::select(&encode(x)?, 1, 0)?, &random(rng, &[labels, 16]), None));
        check(|x, rng| ops::linear(&x.flatten(1, 2)?, &random(rng, &[labels, 640]), None)?.tanh());
    }
}

#[test]
fn a_convolutional_network() {
    check(|x, rng| {
        let mut x = x.unsqueeze(1)?;
        for (sizes, groups, stride) in
            [([32, 1, 3, 3], 1, 1), ([32, 32, 3, 3], 1, 1), ([32, 1, 5, 5], 32, 2), ([3, 32, 1, 1], 1, 1)]
        {
            let window = Window::default().padding([sizes[2] / 2; 2]).stride([stride; 2]);
            x = ops::conv(&x, &(random(rng, &sizes) * 0.3)?, None, &window, groups)?.silu()?;
        }
        x.mean([2, 3], false)
    });
}

#[test]
fn a_recurrent_network() {
    check(|x, rng| {
        let (weight_ih, weight_hh) = (&random(rng, &[80, 16]), &random(rng, &[80, 20]));
        let weights = [RnnWeights { weight_ih, weight_hh, bias_ih: None, bias_hh: None }; 2];
        Ok(ops::lstm(x, None, &weights, &RnnOptions::default().bidirectional(true).batch_first(true))?.0)
    });
}

#[test]
fn weights_that_are_kept_in_16_bits_give_the_bits_of_32() -> Result<()> {
    if device() != Device::Cpu {
        return Ok(());
    }
    for (half, rows) in [(DType::F16, 1), (DType::F16, 50), (DType::BF16, 5)] {
        let rng = &mut Rng::with_seed(3);
        let (x, exact) = (random(rng, &[rows, 400]), random(rng, &[400, 400]).cast(half)?.cast(DType::F32)?);
        // One more output, which no half holds, keeps them all in 32 bits.
        let wide = ops::cat(&[exact.clone(), ops::full([1, 400], 0.1, DType::F32)?], 0)?;
        let [narrow, wide] = [exact, wide].map(|weights| -> Result<Vec<f32>> {
            let inputs = [TensorSpec::new("x", DType::F32, shape![rows, 400])];
            let model = trace(&inputs, |x| Ok(vec![ops::linear(&x[0], &weights, None)?]))?.compile(Device::Cpu)?;
            ops::narrow(&model.run(std::slice::from_ref(&x))?[0], 1, 0, 400)?.to_vec()
        });
        assert_eq!(narrow?, wide?);
    }
    Ok(())
}
