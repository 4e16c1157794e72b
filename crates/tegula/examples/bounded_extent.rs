//! A size that a GPU computes and then uses, which the host never learns.
//!
//! `cargo run --example bounded_extent --features cuda,wgpu -- vulkan`

use tegula::{Counters, DType, Device, Result, Tensor, ops, shape};

/// 2.5 for each positive element, the long way round. There are at most as many as `x` has elements, so that bound
/// sizes the memory, and the sum reads the true count where it lies.
pub fn weigh_positives(x: &Tensor) -> Result<Tensor> {
    let found = ops::nonzero(&ops::gt(x, 0)?)?;
    let count = ops::size(&found, 0)?;
    let weights = ops::full(shape![&count], 2.5, DType::F32.on(x.device()))?;
    weights.sum(0, false)
}

fn main() -> Result<()> {
    let device: Device = std::env::args().nth(1).map_or_else(tegula::default_device, |name| name.parse())?;
    let total = weigh_positives(&ops::randn([10_000], Some(1), DType::F32.on(device))?)?;
    let waits = Counters::read().host_waits;
    let total = total.item::<f32>()?;
    println!("{total} on {device}, after {waits} waits and {} read-backs", Counters::read().read_backs);
    Ok(())
}
