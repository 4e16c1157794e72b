//! The gradients of launches, on the default device. `tegula-tile` holds their rules to finite differences.

use fastrand::Rng;
use tegula::tile::{self, Array};
use tegula::{DType, Result, Tensor, TensorSpec, ops, shape, trace};

use crate::support::{assert_close, code, device, random, vector};

#[tegula::kernel]
fn layer(x: &Array<f32, 2>, w: &Array<f32, 2>, scale: f32, y: &mut Array<f32, 2>) {
    let [i, j] = tile::position();
    let mut sum = tile::zeros::<f32>([8, 8]);
    for k in 0..x.shape()[1].div_ceil(8) {
        sum.add_matmul(x.load([8, 8], [i * 8, k * 8]), w.load([8, 8], [k * 8, j * 8]));
    }
    y.store(sum.tanh() * scale, [i * 8, j * 8]);
}

fn zeros_like(x: &Tensor) -> Result<Tensor> {
    ops::zeros(x.shape(), x.dtype())?.to(device())
}

#[test]
fn a_product_and_its_activation_have_gradients_though_the_tensors_change() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let [x, mut w, mut y, mut dy] = [[13, 21], [21, 10], [13, 10], [13, 10]].map(|sizes| random(&mut rng, &sizes));
    let backward = layer(&x, &w, 2.0, &mut y).differentiate(&["x", "w", "y"]).launch_tiled([2, 2], 32)?;
    let inner = ops::mul(&dy, &ops::add(&ops::mul(&ops::mul(&y, &y)?, -0.5)?, 2.0)?)?;
    let expected = [inner.matmul(&w.transpose(0, 1)?)?, x.transpose(0, 1)?.matmul(&inner)?];
    layer(&x.transpose(0, 1)?, &y, 1.0, &mut w).launch_tiled([3, 2], 32)?;

    let (mut dx, mut dw) = (zeros_like(&x)?, zeros_like(&w)?);
    backward.run([&mut dx, &mut dw, &mut dy])?;
    assert_close(&dx, &expected[0], 1e-4, "x");
    assert_close(&dw, &expected[1], 1e-4, "w");
    assert_close(&dy, &zeros_like(&y)?, 0.0, "y");

    assert_eq!(code(backward.run([&mut dx, &mut dw])), "INVALID_ARGUMENT");
    assert_eq!(code(backward.run([&mut dw, &mut dx, &mut dy])), "SHAPE_MISMATCH");
    for names in [["x", "z"], ["x", "x"], ["x", "scale"]] {
        assert!(layer(&x, &w, 2.0, &mut y).differentiate(&names).launch_tiled([2, 2], 32).is_err());
    }
    Ok(())
}

/// Element `i + stride` becomes the square of element `i`, so many times.
#[tegula::kernel]
fn square(x: &mut Array<f32, 1>, stride: i32, times: i32) {
    let [i] = tile::position();
    for k in 0..times {
        x[i + (k + 1) * stride] = x[i + k * stride] * x[i + k * stride];
    }
}

#[test]
fn a_kernel_may_write_to_what_it_reads_unless_a_value_is_lost() -> Result<()> {
    let gradient = |stride: i32, times: i32| {
        let (mut x, mut dx) = (vector(&[3.0_f32, 0.0, 0.0]), vector(&[1.0_f32; 3]));
        square(&mut x, stride, times).differentiate(&["x"]).launch([1])?.run([&mut dx])?;
        Ok::<_, tegula::Error>([x.to_vec::<f32>()?, dx.to_vec()?])
    };
    assert_eq!(gradient(0, 1)?, [[9.0, 0.0, 0.0], [6.0, 1.0, 1.0]]);
    assert_eq!(gradient(1, 2)?, [[3.0, 9.0, 81.0], [115.0, 0.0, 0.0]]);
    let message = gradient(0, 2).unwrap_err().to_string();
    assert!(["square", "gradients.rs:", "`x`", "overwritten"].iter().all(|part| message.contains(part)), "{message}");
    Ok(())
}

#[tegula::kernel]
fn cube(x: &Array<f32, 1>, y: &mut Array<f32, 1>) {
    let [i] = tile::position();
    y[i] = x[i] * x[i] * x[i];
}

#[test]
fn a_trace_records_the_way_back() -> Result<()> {
    let graph = trace(&[TensorSpec::new("x", DType::F32, shape!["n"])], |inputs| {
        let x = &inputs[0];
        let [mut y, mut dx, mut dy] = [ops::zeros_like(x)?, ops::zeros_like(x)?, ops::ones_like(x)?];
        cube(x, &mut y).differentiate(&["x", "y"]).launch(x.shape())?.run([&mut dx, &mut dy])?;
        Ok(vec![dx])
    })?;
    let slopes = graph.compile(device())?.run(&[vector(&[1.0_f32, -2.0])])?;
    assert_eq!(slopes[0].to_vec::<f32>()?, [3.0, 12.0]);
    Ok(())
}
