//! A random program over padded sequences, and the means to put rounding errors into it.

use fastrand::Rng;
use tegula::{DType, Result, Tensor, ops};

use crate::support::{device, random};

/// Enough channels for every fused kernel.
pub const WIDTH: usize = 16;
/// A few times the relative error of a step in `f32`.
const ROUNDING: f64 = 2e-6;

/// `f32[batch, len, WIDTH]`.
#[derive(Clone)]
pub struct Tokens {
    pub tensor: Tensor,
    /// Whether what the padding holds cannot reach the real positions.
    pub is_sealed: bool,
}

pub struct Program {
    pub rng: Rng,
    /// `bool[batch, len]`.
    pub is_real: Tensor,
    /// Whether the layer that is being made lets padding reach real positions.
    pub leaks: bool,
    /// The source of errors, in an eager run that is to have them.
    errors: Option<Rng>,
}

impl Program {
    /// The outputs of the program for `seed`. Each `trial` rounds differently.
    pub fn run(seed: u64, trial: Option<u64>, inputs: &[Tensor]) -> Result<Vec<Tokens>> {
        let (rng, errors) = (Rng::with_seed(seed), trial.map(Rng::with_seed));
        let mut program = Program { rng, is_real: inputs[2].clone(), leaks: false, errors };
        let mut values = Vec::from_iter(inputs[..2].iter().map(|x| Tokens { tensor: x.clone(), is_sealed: true }));
        for _ in 0..program.rng.usize(1..7) {
            // Mostly the latest value, so that there are chains to fuse.
            let x = if program.one_in(5) { program.pick(&values) } else { values[values.len() - 1].clone() };
            let y = program.pick(&values);
            program.leaks = false;
            let tensor = program.layer(&x.tensor, &y.tensor)?;
            let is_sealed = x.is_sealed && y.is_sealed && !program.leaks;
            values.push(Tokens { tensor: program.rounded(tensor)?, is_sealed });
        }
        // Any value may be an output too, which a fusion must not lose.
        Ok(vec![values[values.len() - 1].clone(), program.pick(&values[2..])])
    }

    pub fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.rng.choice(choices).unwrap().clone()
    }

    /// `usual`, or now and then `other`, which a rewrite must not take for it.
    pub fn nearly<T>(&mut self, usual: T, other: T) -> T {
        if self.one_in(12) { other } else { usual }
    }

    /// A commutative function, with its operands either way round.
    pub fn either(&mut self, a: &Tensor, b: &Tensor, f: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        if self.rng.bool() { f(a, b) } else { f(b, a) }
    }

    pub fn plus(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (a, b) = (self.rounded(a.clone())?, self.rounded(b.clone())?);
        self.either(&a, &b, |a, b| a + b)
    }

    pub fn times(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.either(a, b, |a, b| a * b)
    }

    pub fn weights(&mut self, sizes: &[usize]) -> Result<Tensor> {
        random(&mut self.rng, sizes) * 0.4
    }

    /// The tokens for a layer that mixes positions: mostly with `fill` in place of their padding.
    pub fn masked(&mut self, x: &Tensor, fill: f32) -> Result<Tensor> {
        let is_real = self.is_real.unsqueeze(2)?;
        let kind = self.rng.u8(..6);
        self.leaks |= kind < 2;
        match kind {
            0 => Ok(x.clone()),
            1 => x * is_real.cast(DType::F32)?,
            2 => ops::where_(&ops::not(&is_real)?, fill, x),
            _ => ops::where_(&is_real, x, fill),
        }
    }

    /// `x`, with a rounding error if this run has them.
    pub fn rounded(&mut self, x: Tensor) -> Result<Tensor> {
        match self.error(&x)? {
            Some(error) => ops::where_(&ops::lt(x.abs()?, 3e38)?, (&x * (error + 1)?)?, &x),
            None => Ok(x),
        }
    }

    /// A sum of products. In a run with errors, they are in proportion to its terms, and where those overflow, the
    /// result is any that some order of adding them could give, or the 0 of a wider sum in which they cancel.
    pub fn product(
        &mut self,
        a: &Tensor,
        b: &Tensor,
        f: impl Fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let result = f(a, b)?;
        let Some(error) = self.error(&result)? else { return Ok(result) };
        let size = |x: &Tensor| ops::where_(&ops::isfinite(x)?, x.abs()?, 0);
        let terms = f(&size(a)?, &size(b)?)?;
        let rng = self.errors.as_mut().unwrap();
        let [some, others] = [(); 2].map(|()| rng.choice([f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 0.0]).unwrap());
        // Equal keys overflow alike, so a row may have one fate.
        let lots = if rng.bool() { ops::narrow(&error, -1, 0, 1)? } else { error.clone() };
        let overflow = ops::where_(&ops::lt(lots, (rng.f64() * 2.0 - 1.0) * ROUNDING)?, some, others)?;
        ops::where_(&ops::isfinite(&terms)?, (result + (&terms * error)?)?, overflow)
    }

    pub fn matmul(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.product(a, b, ops::matmul)
    }

    fn error(&mut self, like: &Tensor) -> Result<Option<Tensor>> {
        let Some(rng) = &mut self.errors else { return Ok(None) };
        let uniform = ops::rand(like.shape(), Some(rng.u64(..)), DType::F32.on(device()))?;
        ((uniform - 0.5)? * (2.0 * ROUNDING)).map(Some)
    }
}
