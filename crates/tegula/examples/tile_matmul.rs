//! A matrix product that is generic over its element type and tile size, made into an op, and traced.

use tegula::tile::{self, Array, Float};
use tegula::{DType, Device, Result, Tensor, TensorSpec, ops, shape, trace};

/// Each block owns one tile of `c`. Loads are padded with zeros and stores clipped, so any size works.
#[tegula::kernel]
fn multiply<T: Float, const TILE: usize>(a: &Array<T, 2>, b: &Array<T, 2>, c: &mut Array<T, 2>) {
    let [i, j] = tile::position();
    let (row, column) = (i * TILE, j * TILE);
    let depth = a.shape()[1];
    assert!(depth == b.shape()[0], "the inner sizes differ: {} by {}", a.shape(), b.shape());
    let mut sum = tile::zeros::<f32>([TILE, TILE]);
    for k in (0..depth).step_by(TILE) {
        sum.add_matmul(a.load([TILE, TILE], [row, k]), b.load([TILE, TILE], [k, column]));
    }
    c.store(sum.cast::<T>(), [row, column]);
}

/// The shape rule. It uses sizes only as `Dim`s, so it holds in a trace too.
fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (rows, columns) = (a.dim(0)?, b.dim(1)?);
    let mut c = ops::empty([&rows, &columns], a.dtype())?;
    let kernel = if a.dtype() == DType::F16 { multiply::<tegula::f16, 32> } else { multiply::<f32, 32> };
    kernel(a, b, &mut c).launch_tiled([rows.div_ceil(32), columns.div_ceil(32)], 128)?;
    Ok(c)
}

fn main() -> Result<()> {
    let weight = ops::randn([50, 70], Some(1), DType::F32)?;
    let input = TensorSpec::new("x", DType::F32, shape!["batch", 50]);
    let model = trace(&[input], |inputs| Ok(vec![matmul(&inputs[0], &weight)?]))?.compile(Device::Cpu)?;

    for batch in [1, 45] {
        let x = ops::randn([batch, 50], Some(2), DType::F32)?;
        let expected = ops::matmul(&x, &weight)?.to_vec::<f32>()?;
        for got in [matmul(&x, &weight)?, model.run(&[x])?.remove(0)] {
            assert_eq!(got.sizes()?, [batch, 70]);
            assert!(got.to_vec::<f32>()?.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < 1e-4));
        }
    }
    println!("the tile kernel agrees with the built-in matmul, eagerly and traced");
    Ok(())
}
