//! A kernel for a node that ONNX does not define. In ONNX's text format, `soft_cap.onnx` is:
//!
//! ```text
//! <ir_version: 10, opset_import: ["": 21, "example": 1]>
//! soft_cap (float[batch, 3] x) => (float[batch, 3] y) {
//!     doubled = Add(x, x)
//!     capped = example.SoftCap<limit = 5.0>(doubled)
//!     y = Neg(capped)
//! }
//! ```

use tegula::onnx::{LoadOptions, Model};
use tegula::tile::{self, Array};
use tegula::{Result, Tensor, ops};

const BLOCK: usize = 1024;

#[tegula::kernel]
fn cap(x: &Array<f32, 1>, limit: f32, out: &mut Array<f32, 1>) {
    let [block] = tile::position();
    out.store((x.load(BLOCK, block * BLOCK) / limit).tanh() * limit, block * BLOCK);
}

fn soft_cap(x: &Tensor, limit: f32) -> Result<Tensor> {
    let len = x.shape().numel();
    let mut out = ops::empty([&len], x.dtype())?;
    cap(&x.reshape([&len])?, limit, &mut out).launch_tiled([len.div_ceil(BLOCK)], 256)?;
    out.reshape(x.shape())
}

fn main() -> Result<()> {
    let options = LoadOptions::default().custom_op("example", "SoftCap", |inputs, attributes| {
        Ok(vec![soft_cap(&inputs[0], attributes.float("limit")?.unwrap_or(1.0))?])
    });
    let model = Model::from_bytes(include_bytes!("soft_cap.onnx").to_vec(), &options)?;

    let x = [-100.0_f32, -1.0, 0.0, 0.5, 3.0, 100.0];
    let y = model.run(&[Tensor::from_slice(&x, [2, 3])?.into()])?[0].tensor()?.to_vec::<f32>()?;
    println!("{y:?}");
    assert!(y.len() == x.len() && x.iter().zip(&y).all(|(x, y)| (y + 5.0 * (2.0 * x / 5.0).tanh()).abs() < 1e-5));
    Ok(())
}
