//! Random programs give the same eagerly, traced and optimised.

use fastrand::Rng;
use tegula::ops::{self, PadMode, Window};
use tegula::{DType, Result, Tensor, TensorSpec, shape};

use crate::support::{check_all_ways, random, rounds};

const WIDTH: usize = 8;

/// One more value of shape `[batch, len, WIDTH]` from two others. Each choice is continuous and keeps values near 1, so
/// that rounding stays small.
fn step(rng: &mut Rng, x: &Tensor, y: &Tensor) -> Result<Tensor> {
    let [batch, len, _] = x.dims()?;
    let weights = |rng: &mut Rng, sizes: &[usize]| random(rng, sizes) * 0.4;
    let heads = |x: &Tensor| x.reshape(shape![&batch, &len, 2, WIDTH / 2])?.transpose(1, 2);
    match rng.u8(..24) {
        0 | 1 => x + y,
        2 => x.tanh()? * y,
        3 => x * rng.choice([1.0, 0.5, -1.0]).unwrap(),
        4 | 5 => x + random(rng, &[WIDTH]),
        6 => x * random(rng, &[1, 1, WIDTH]),
        7 => rng.choice([ops::relu, ops::gelu, ops::sigmoid, ops::silu, ops::neg]).unwrap()(x),
        8 => ops::clamp(x, -0.5, 0.5),
        9 => x * x.sigmoid()?,
        10 | 11 => x.matmul(&weights(rng, &[WIDTH, WIDTH])?),
        12 => ops::linear(&x.flatten(0, 1)?, &weights(rng, &[WIDTH, WIDTH])?, Some(&random(rng, &[WIDTH])))?
            .reshape(x.shape()),
        13 => x.softmax(rng.i64(1..3)),
        14 => {
            let deviation = (x - x.mean(rng.i64(1..3), true)?)?;
            &deviation / (ops::pow(&deviation, 2)?.mean(-1, true)? + 0.1)?.sqrt()?
        }
        15 => ops::layer_norm(x, -1, None, None, 0.1),
        16 => {
            let scores = (heads(x)?.matmul(&heads(y)?.transpose(2, 3)?)? / 4)?;
            let masked = match rng.u8(..3) {
                0 => scores + y.i((.., .., 0))?.reshape(shape![&batch, 1, 1, &len])?,
                1 => ops::where_(&ops::tril(&ops::ones(shape![&len, &len], DType::Bool)?, 0)?, scores, f32::MIN),
                _ => Ok(scores),
            };
            masked?.softmax(-1)?.matmul(&heads(y)?)?.transpose(1, 2)?.flatten(2, 3)
        }
        17 => {
            let (kernel, window) = (weights(rng, &[WIDTH, WIDTH / 2, 3])?, Window::default().padding([1]));
            let convolved = ops::conv(&x.transpose(1, 2)?, &kernel, None, &window, 2)?;
            ((convolved * random(rng, &[WIDTH, 1]))? + y.transpose(1, 2)?)?.relu()?.transpose(1, 2)
        }
        18 => ops::cat(&[x.i((.., 1..))?, y.i((.., ..1))?], 1),
        19 => ops::pad(&x.i((.., ..-1))?, [1, 0], [0, 0], PadMode::Constant(0.5.into())),
        20 => ops::flip(x, rng.i64(..).rem_euclid(3)),
        21 => ops::cumsum(x, 1)? / ops::arange(1, len + 1, 1, DType::F32)?.unsqueeze(1)?,
        22 => {
            let mut written = x.clone();
            ops::slice_assign_(&mut written, [0, -1, 2], &y.i((.., ..1, ..3))?)?;
            Ok(written)
        }
        _ => ops::where_(&ops::lt(x, y)?, x, y),
    }
}

#[test]
fn eager_traced_and_optimized_agree() {
    let specs = ["x", "y"].map(|name| TensorSpec::new(name, DType::F32, shape!["batch", "len", WIDTH]));
    for seed in rounds(300).map(|round| round as u64) {
        let program = |inputs: &[Tensor]| {
            let (mut rng, mut values) = (Rng::with_seed(seed), inputs.to_vec());
            for _ in 0..rng.usize(1..12) {
                // Mostly the latest value, so that there are chains to fuse.
                let first = if rng.u8(..4) == 0 { rng.usize(..values.len()) } else { values.len() - 1 };
                let second = rng.usize(..values.len());
                values.push(step(&mut rng, &values[first], &values[second])?);
            }
            // Any value may be an output too, which a fusion must not lose.
            Ok(vec![values[values.len() - 1].clone(), values[rng.usize(..values.len())].clone()])
        };
        let mut rng = Rng::with_seed(seed);
        let runs = [[1, 1], [2, 5], [0, 3], [3, 18]]
            .map(|[batch, len]| [(); 2].map(|()| random(&mut rng, &[batch, len, WIDTH])).into());
        check_all_ways(&specs, &runs, &program);
    }
}

#[test]
fn arithmetic_on_sizes_agrees_with_arithmetic_on_tensors() {
    let specs = [TensorSpec::new("x", DType::F32, shape!["a", "b"])];
    let runs = [[0, 3], [1, 1], [7, 2], [4, 9]].map(|sizes| vec![ops::zeros(sizes, DType::F32).unwrap()]);
    for seed in rounds(300).map(|round| round as u64) {
        check_all_ways(&specs, &runs, &|inputs| {
            let (mut rng, shape) = (Rng::with_seed(seed), inputs[0].shape());
            let mut values = vec![ops::from_dims(&shape, [2])?, Tensor::from_slice(&[rng.i64(-3..4), 2], [2])?];
            for _ in 0..6 {
                let (a, b) = (&values[values.len() - 1], &values[rng.usize(..values.len())]);
                let next = match rng.u8(..12) {
                    0 => a + b,
                    1 => b - a,
                    2 => a * b,
                    3 => ops::trunc_divide(b, a),
                    4 => ops::floor_divide(b, a),
                    5 => b % a,
                    6 => ops::maximum(a, b)?.abs(),
                    7 => ops::where_(&ops::eq(a, b)?, 1, a),
                    8 => (ops::lt(a, b)? | b.cast(DType::Bool)?)?.cast(DType::I64),
                    9 => ops::cat(&[a.i(1..)?, b.i(..1)?], 0),
                    10 => ops::flip(b, 0),
                    _ => ops::prod(b, 0, true)?.broadcast_to([2]),
                };
                values.push(next?);
            }
            Ok(values)
        });
    }
}
