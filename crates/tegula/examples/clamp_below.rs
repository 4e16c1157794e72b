//! The smallest tile kernel: a tile of 2.0, and the greater of it and the input.

use tegula::tile::{self, Array};
use tegula::{DType, Tensor, ops};

#[tegula::kernel]
fn clamp_below(x: &Array<f32, 1>, out: &mut Array<f32, 1>) {
    let floor = tile::full(4, 2.0);
    out.store(x.load(4, 0).maximum(floor), 0);
}

fn main() -> tegula::Result<()> {
    let x = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [4])?;
    let mut out = ops::empty([4], DType::F32)?;
    clamp_below(&x, &mut out).launch_tiled([1], 2)?;

    let clamped = out.to_vec::<f32>()?;
    println!("{clamped:?}");
    assert_eq!(clamped, [2.0, 2.0, 3.0, 4.0]);
    Ok(())
}
