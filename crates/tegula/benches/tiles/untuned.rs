//! Five kernels as a user first writes them: one point of the grid for each result, and no tiles.

use tegula::tile::{self, Array, Launch, Value, Vec3};
use tegula::{DType, Result, Tensor, ops};

use crate::{check, noise, time};

const SIDE: usize = 2048;
const BODIES: usize = 4096;
const PIXELS: usize = 1024;
const MOST_STEPS: i32 = 256;
const SAMPLES: usize = 1 << 22;
const BINS: usize = 256;

#[tegula::kernel]
fn stencil(x: &Array<f32, 2>, out: &mut Array<f32, 2>) {
    let [i, j] = tile::position();
    if i > 0 && j > 0 && i < x.shape()[0] - 1 && j < x.shape()[1] - 1 {
        out[[i, j]] = x[[i - 1, j]] + x[[i + 1, j]] + x[[i, j - 1]] + x[[i, j + 1]] - 4.0 * x[[i, j]];
    }
}

#[tegula::kernel]
fn n_body(places: &Array<Vec3, 1>, pulls: &mut Array<Vec3, 1>) {
    let [i] = tile::position();
    let (own, mut pull) = (places[[i]], Vec3::<f32>::ZERO);
    for j in 0..places.shape()[0] {
        let gap = places[[j]] - own;
        let squared = gap.length_squared() + 0.01;
        pull += gap * (1.0 / (squared * squared.sqrt()));
    }
    pulls[[i]] = pull;
}

#[tegula::kernel]
fn mandelbrot(most: i32, counts: &mut Array<i32, 2>) {
    let [i, j] = tile::position();
    let (real, imaginary) = (j as f32 * (3.0 / 1024.0) - 2.0, i as f32 * (3.0 / 1024.0) - 1.5);
    let (mut x, mut y, mut count) = (0.0, 0.0, 0);
    while count < most && x * x + y * y <= 4.0 {
        let next = x * x - y * y + real;
        y = 2.0 * x * y + imaginary;
        x = next;
        count += 1;
    }
    counts[[i, j]] = count;
}

/// An RMS norm of each row, times the SiLU of a gate.
#[tegula::kernel]
fn gated_norm(x: &Array<f32, 2>, gate: &Array<f32, 2>, out: &mut Array<f32, 2>) {
    let ([i], width) = (tile::position(), x.shape()[1]);
    let mut squares = 0.0;
    for j in 0..width {
        squares += x[[i, j]] * x[[i, j]];
    }
    let scale = 1.0 / (squares / width as f32 + 1e-6).sqrt();
    for j in 0..width {
        let gate = gate[[i, j]];
        out[[i, j]] = x[[i, j]] * scale * gate / (1.0 + (-gate).exp());
    }
}

#[tegula::kernel]
fn histogram(x: &Array<f32, 1>, counts: &mut Array<i32, 1>) {
    let [i] = tile::position();
    counts.atomic_add(((x[[i]] + 1.0) * 128.0) as i32, 1);
}

/// Chooses what runs a launch.
type Engine = fn(Launch) -> Result<Launch>;

/// Times a launch as users get it, which may hand points to the copy that rustc compiled, and then on the executor alone.
/// Checks what each leaves in `out`.
fn time_both(
    name: &str,
    mut out: Tensor,
    expected: &[f64],
    tolerance: f64,
    run: impl Fn(&mut Tensor, Engine) -> Result<()>,
) -> Result<()> {
    let engines: [(_, Engine); 2] = [("", |launch| Ok(launch)), (" on the executor", |launch| launch.on_executor())];
    for (suffix, engine) in engines {
        time(&format!("{name}{suffix}"), || run(&mut out, engine))?;
        ops::fill_(&mut out, 0)?;
        run(&mut out, engine)?;
        check(name, &out.cast(DType::F32)?, expected.iter().copied(), tolerance)?;
    }
    Ok(())
}

fn time_stencil() -> Result<()> {
    let values = noise(8, SIDE * SIDE);
    let is_inner = |at: usize| [at / SIDE, at % SIDE].iter().all(|index| (1..SIDE - 1).contains(index));
    let laplacian =
        |at: usize| [at - SIDE, at + SIDE, at - 1, at + 1].map(|near| values[near] - values[at]).iter().sum::<f32>();
    let expected = Vec::from_iter((0..SIDE * SIDE).map(|at| if is_inner(at) { laplacian(at).into() } else { 0.0 }));
    let (x, out) = (Tensor::from_slice(&values, [SIDE; 2])?, ops::zeros([SIDE; 2], DType::F32)?);
    time_both("stencil", out, &expected, 1e-5, |out, engine| engine(stencil(&x, out))?.launch([SIDE; 2]))
}

fn time_n_body() -> Result<()> {
    let values = noise(9, 3 * BODIES);
    let pull = |own: &[f32; 3]| {
        values.as_chunks::<3>().0.iter().fold([0.0; 3], |pull, other| {
            let gap = [0, 1, 2].map(|axis| f64::from(other[axis] - own[axis]));
            let squared = gap.iter().map(|part| part * part).sum::<f64>() + 0.01;
            [0, 1, 2].map(|axis| pull[axis] + gap[axis] / squared.powf(1.5))
        })
    };
    let expected = Vec::from_iter(values.as_chunks().0.iter().flat_map(pull));
    let (places, out) = (Tensor::from_slice(&values, [BODIES, 3])?, ops::zeros([BODIES, 3], DType::F32)?);
    time_both("n_body", out, &expected, 0.1, |out, engine| engine(n_body(&places, out))?.launch([BODIES]))
}

fn time_mandelbrot() -> Result<()> {
    let count = |at: usize| {
        let [real, imaginary] =
            [(at % PIXELS, 2.0), (at / PIXELS, 1.5)].map(|(at, edge)| at as f32 * (3.0 / 1024.0) - edge);
        let next = |&(x, y): &(f32, f32)| Some((x * x - y * y + real, 2.0 * x * y + imaginary));
        let orbit = std::iter::successors(Some((0.0, 0.0)), next).take(MOST_STEPS as usize);
        orbit.take_while(|(x, y)| x * x + y * y <= 4.0).count() as f64
    };
    let (expected, out) = (Vec::from_iter((0..PIXELS * PIXELS).map(count)), ops::zeros([PIXELS; 2], DType::I32)?);
    time_both("mandelbrot", out, &expected, 0.0, |out, engine| engine(mandelbrot(MOST_STEPS, out))?.launch([PIXELS; 2]))
}

fn time_gated_norm() -> Result<()> {
    let ([values, gates], width) = ([10, 11].map(|seed| noise(seed, SIDE * PIXELS)), PIXELS);
    let expected = Vec::from_iter(values.chunks(width).zip(gates.chunks(width)).flat_map(|(row, gates)| {
        let root = (row.iter().map(|&x| f64::from(x * x)).sum::<f64>() / width as f64 + 1e-6).sqrt();
        row.iter().zip(gates).map(move |(&x, &gate)| f64::from(x * gate) / root / (1.0 + f64::from(-gate).exp()))
    }));
    let (x, gate) = (Tensor::from_slice(&values, [SIDE, width])?, Tensor::from_slice(&gates, [SIDE, width])?);
    let out = ops::zeros([SIDE, width], DType::F32)?;
    time_both("gated_norm", out, &expected, 1e-5, |out, engine| engine(gated_norm(&x, &gate, out))?.launch([SIDE]))
}

fn time_histogram() -> Result<()> {
    let (values, mut expected) = (noise(12, SAMPLES), vec![0.0; BINS]);
    values.iter().for_each(|x| expected[((x + 1.0) * 128.0) as usize] += 1.0);
    let (x, out) = (Tensor::from_slice(&values, [SAMPLES])?, ops::zeros([BINS], DType::I32)?);
    time_both("histogram", out, &expected, 0.0, |out, engine| engine(histogram(&x, out))?.launch([SAMPLES]))
}

pub fn time_all() -> Result<()> {
    [time_stencil, time_n_body, time_mandelbrot, time_gated_norm, time_histogram].iter().try_for_each(|time| time())
}
