#![deny(warnings)]
#![forbid(unsafe_code)]

use tegula::tile::{self, Array, Value};

#[derive(Clone, Copy, Value)]
#[repr(C)]
struct Body {
    mass: f32,
    id: u8,
}

mod helpers {
    #[tegula::func]
    pub fn greater<T: tegula::tile::Number>(a: T, b: T) -> T {
        a.max(b)
    }
}

#[tegula::kernel]
fn clamp_below(x: &Array<f32, 1>, body: Body, out: &mut Array<f32, 1>) {
    let bodies = tile::full(2, body);
    let floor = bodies.sum().mass;
    println!("{bodies} weighs {floor}");
    out.store(x.load(4, 0).map(|x| helpers::greater(x, floor)), 0);
}

fn main() -> tegula::Result<()> {
    let x = tegula::Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [4])?;
    let mut out = tegula::ops::empty([4], tegula::DType::F32)?;
    clamp_below(&x, Body { mass: 1.0, id: 4 }, &mut out).launch_tiled([1], 2)?;
    println!("{:?}", out.to_vec::<f32>()?);
    Ok(())
}
