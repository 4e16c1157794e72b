//! Rows that nothing reads are not computed.

use fastrand::Rng;
use tegula::ops::{self, AttentionOptions};
use tegula::{DType, Device, Result, Tensor, TensorSpec, shape};

use crate::support::{check_all_ways, device, random, tensor, vector};

/// A transformer layer on `[batch, len, 16]`, which has three products after its attention.
pub fn layer(x: &Tensor, options: &AttentionOptions) -> Result<Tensor> {
    let (rng, [batch, len, _]) = (&mut Rng::with_seed(2), x.dims()?);
    let mut linear = |x: &Tensor, width| {
        // Scaled as a real layer's are, so that values stay near 1.
        let depth = x.dim(-1)?.as_i64().unwrap() as usize;
        let weights = (random(rng, &[width, depth]) / (depth as f64).sqrt())?;
        ops::linear(x, &weights, Some(&random(rng, &[width])))
    };
    let [query, key, value] = [(); 3].map(|()| linear(x, 16)?.reshape(shape![&batch, &len, 2, 8])?.transpose(1, 2));
    let attended = ops::attention(&query?, &key?, &value?, options)?.transpose(1, 2)?.flatten(2, 3)?;
    let x = ops::layer_norm(&(linear(&attended, 16)? + x)?, -1, None, None, 1e-5)?;
    // As exporters write a linear layer.
    let wide = linear(&x.flatten(0, 1)?, 40)?.gelu()?;
    linear(&wide, 16)?.reshape(x.shape())? + x
}

/// Checks a function's results, and on the CPU how many of its products take the whole length.
#[track_caller]
fn assert_whole(count: usize, function: impl Fn(&Tensor) -> Result<Vec<Tensor>>) {
    let spec = TensorSpec::new("x", DType::F32, shape!["batch", "len", 16]);
    let runs = [[1, 3], [3, 19]].map(|[batch, len]| vec![random(&mut Rng::with_seed(1), &[batch, len, 16])]);
    let graph = check_all_ways(&[spec], &runs, &|inputs| function(&inputs[0])).graph().to_string();
    let whole = graph.lines().filter(|line| line.contains("matmul") && line.contains("len")).count();
    assert!(device() != Device::Cpu || whole == count, "{whole} in\n{graph}");
}

#[test]
fn only_keys_and_values_need_the_other_rows() {
    let plain = &AttentionOptions::default();
    assert_whole(2, |x| Ok(vec![ops::select(&layer(x, plain)?, 1, 0)?]));
    assert_whole(2, |x| Ok(vec![ops::index_select(&layer(x, plain)?, 1, &tensor(&[-1_i64], &[]))?]));
    assert_whole(2, |x| Ok(vec![ops::narrow(&layer(x, &plain.clone().causal(0))?, 1, x.dim(1)? - 2, 2)?]));
    // The third is one row of the mask.
    assert_whole(3, |x| {
        let mask = x.matmul(&x.transpose(1, 2)?)?.unsqueeze(1)?;
        let y = ops::select(&layer(x, &plain.clone().mask(&mask.tanh()?.mean(0, true)?))?, 1, 1)?;
        Ok(vec![y])
    });
}

#[test]
fn rows_that_are_needed_stay() {
    let plain = &AttentionOptions::default();
    assert_whole(6, |x| layer(x, plain).and_then(|y| Ok(vec![ops::select(&y, 1, 0)?, y])));
    assert_whole(6, |x| layer(x, plain).and_then(|y| Ok(vec![ops::select(&y, 1, 0)?, ops::select(&y, 1, 1)?])));
    assert_whole(6, |x| Ok(vec![ops::select(&ops::cumsum(&layer(x, plain)?, 1)?, 1, 2)?]));
    assert_whole(6, |x| Ok(vec![ops::select(&layer(x, plain)?, 2, 2)?]));
    // A gather could reorder the queries, which causal attention counts by their position.
    assert_whole(3, |x| Ok(vec![ops::index_select(&layer(x, &plain.clone().causal(0))?, 1, &vector(&[1_i64]))?]));
}
