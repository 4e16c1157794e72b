//! The cost of one eager op. Prints a name and the median nanoseconds per call on each line.

use std::hint::black_box;
use std::time::Instant;

use tegula::{DType, Result, Tensor, ops};

const ROUNDS: usize = 21;

fn measure(name: &str, calls: usize, op: impl Fn() -> Result<Tensor>) -> Result<()> {
    let mut times = vec![];
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for _ in 0..calls {
            black_box(op()?);
        }
        times.push(start.elapsed().as_secs_f64() * 1e9 / calls as f64);
    }
    times.sort_by(f64::total_cmp);
    println!("{name}\t{:.0}", times[ROUNDS / 2]);
    Ok(())
}

fn main() -> Result<()> {
    let x = ops::randn([4, 4], Some(0), DType::F32)?;
    let x = black_box(&x);
    measure("full", 10_000, || ops::full(black_box([4, 4]), 1.5, DType::F32))?;
    measure("empty", 10_000, || ops::empty(black_box([4, 4]), DType::F32))?;
    measure("add", 10_000, || x + x)?;
    measure("multiply by a scalar", 10_000, || x * 2.0)?;
    measure("exp", 10_000, || x.exp())?;
    measure("reshape", 10_000, || x.reshape([16]))?;
    measure("sum", 10_000, || x.sum(.., false))?;
    measure("softmax", 10_000, || x.softmax(-1))?;
    measure("matmul", 10_000, || x.matmul(x))?;
    measure("full of 256 MiB", 1, || ops::full([64 << 20], 1.5, DType::F32))
}
