//! Times fills, pinned copies and products on the default device, and prints each median in milliseconds.
//! `benchmarks/gpu.py` puts them beside PyTorch's, and gives the sizes: `FILL_BYTES COPY_BYTES MATRIX_SIDE`.

use std::time::Instant;

use tegula::tile::{self, Array};
use tegula::{DType, Device, Result, Tensor, f16, ops};

const ROUNDS: usize = 11;
/// Calls that are queued before each wait, so that the time is the device's and not a round trip's.
const CALLS: u32 = 10;
const SIDE: usize = 128;

#[tegula::kernel]
fn multiply(a: &Array<f16, 2>, b: &Array<f16, 2>, c: &mut Array<f16, 2>) {
    let [i, j] = tile::position();
    let mut sum = tile::zeros::<f32>([128, 128]);
    for step in 0..(a.shape()[1] + 63) / 64 {
        let k = step * 64;
        sum.add_matmul(a.load([128, 64], [i * 128, k]), b.load([64, 128], [k, j * 128]));
    }
    c.store(sum.cast::<f16>(), [i * 128, j * 128]);
}

fn time(name: &str, device: Device, mut call: impl FnMut() -> Result<()>) -> Result<()> {
    let mut round = |_| {
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| call())?;
        tegula::synchronize(device).map(|()| start.elapsed() / CALLS)
    };
    round(0)?;
    let mut times = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    times.sort();
    println!("{name}\t{}", times[ROUNDS / 2].as_secs_f64() * 1e3);
    Ok(())
}

fn main() -> Result<()> {
    let sizes: Vec<usize> = std::env::args().filter_map(|argument| argument.parse().ok()).collect();
    let (&[fill_bytes, copy_bytes, side], device) = (&sizes[..], tegula::default_device()?) else {
        println!("skipped: benchmarks/gpu.py runs this");
        return Ok(());
    };
    time("full", device, || ops::full([fill_bytes / 4], 1.5, DType::F32).map(drop))?;

    let mut host = ops::zeros([copy_bytes], DType::U8.on(Device::Cpu).pinned_for(device))?;
    time("pinned upload", device, || host.to(device).map(drop))?;
    let there = ops::ones([copy_bytes], DType::U8)?;
    time("pinned download", device, || ops::fill_(&mut host, &there))?;

    let [a, b] = [1, 2].map(|seed| ops::randn([side, side], Some(seed), DType::F16));
    let (a, b, mut c) = (a?, b?, ops::empty([side, side], DType::F16)?);
    time("tile matmul", device, || multiply(&a, &b, &mut c).launch_tiled([side.div_ceil(SIDE); 2], 256))?;
    time("built-in matmul", device, || a.matmul(&b).map(drop))?;

    let largest = |x: &Tensor| ops::amax(&x.abs()?, .., false)?.item::<f32>();
    let error = largest(&(a.matmul(&b)? - &c)?)? / largest(&c)?;
    assert!(error < 2e-3, "the tile kernel is off by {error} of the largest value");
    Ok(())
}
