//! Rotary position embedding, and the ways of stretching it over a longer context than it was trained on.

use std::f64::consts::TAU;

use serde_json::Value;
use tegula_core::{DType, Result};
use tegula_runtime::{Tensor, ops, shape};

use crate::files::Config;

const MAX_HEAD_WIDTH: usize = 1 << 16;

pub struct Rotary {
    pub context_length: usize,
    /// The radians per position of each pair of channels.
    frequencies: Vec<f32>,
    magnitude: f64,
}

impl Rotary {
    pub fn new(config: &Config, head_width: usize) -> Result<Rotary> {
        let scaling = config.section(if config.has("rope_scaling") { "rope_scaling" } else { "rope_parameters" });
        config.only("partial_rotary_factor", 1)?;
        scaling.only("partial_rotary_factor", 1)?;
        if !head_width.is_multiple_of(2) || head_width > MAX_HEAD_WIDTH {
            return Err(config.invalid(format_args!("heads of width {head_width} cannot be rotated")));
        }
        let base: f64 = scaling.or("rope_theta", config.or("rope_theta", 10_000.0)?)?;
        // In `f32`, as models are trained: far along a text, the rounding of a frequency shows.
        let frequency = |pair: usize| (base as f32).powf((2 * pair) as f32 / head_width as f32).recip();
        let mut rotary = Rotary {
            context_length: config.size_or("max_position_embeddings", 2048)?,
            frequencies: (0..head_width / 2).map(frequency).collect(),
            magnitude: 1.0,
        };
        let trained_length = scaling.size_or("original_max_position_embeddings", rotary.context_length)? as f64;
        let kind = if scaling.has("rope_type") { "rope_type" } else { "type" };
        match scaling.text(kind, "default")? {
            // Dynamic scaling only begins past the context length.
            "default" | "dynamic" => {}
            "linear" => rotary.slow_down(scaling.need("factor")?, |_, _| 1.0),
            "llama3" => {
                let (low, high): (f64, f64) = (scaling.need("low_freq_factor")?, scaling.need("high_freq_factor")?);
                let share = |_, frequency| (high - frequency * trained_length / TAU) / (high - low);
                rotary.slow_down(scaling.need("factor")?, share);
            }
            "yarn" => rotary.yarn(&scaling, base, trained_length)?,
            _ => return Err(scaling.unsupported(kind)),
        }
        Ok(rotary)
    }

    /// Divides a share, from 0 to 1, of each pair's frequency by `factor`.
    fn slow_down(&mut self, factor: f64, share: impl Fn(f64, f64) -> f64) {
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let share = share(pair as f64, f64::from(*frequency)).clamp(0.0, 1.0);
            *frequency = (f64::from(*frequency) * (1.0 - share + share / factor)) as f32;
        }
    }

    fn yarn(&mut self, scaling: &Config, base: f64, trained_length: f64) -> Result<()> {
        scaling.only("mscale_all_dim", Value::Null)?;
        scaling.only("truncate", true)?;
        let (factor, pairs): (f64, _) = (scaling.need("factor")?, self.frequencies.len() as f64);
        let pair_that_turns = |times: f64| pairs * (trained_length / (times * TAU)).ln() / base.ln();
        let first = pair_that_turns(scaling.or("beta_fast", 32.0)?).floor().max(0.0);
        let last = pair_that_turns(scaling.or("beta_slow", 1.0)?).ceil().min(2.0 * pairs - 1.0);
        self.slow_down(factor, |pair, _| (pair - first) / (last - first).max(0.001));
        self.magnitude = scaling.or("attention_factor", 1.0 + 0.1 * factor.max(1.0).ln())?;
        self.context_length = self.context_length.max((trained_length * factor) as usize);
        Ok(())
    }

    /// The rotation for each of `i64[count]` positions.
    pub fn at(&self, positions: &Tensor) -> Result<Rotation> {
        let frequencies = Tensor::from_slice(&self.frequencies, [self.frequencies.len()])?;
        let angles = (positions.cast(DType::F32)?.unsqueeze(1)? * frequencies)?;
        let (cos, sin) = ((ops::cos(&angles)? * self.magnitude)?, (ops::sin(&angles)? * self.magnitude)?);
        Ok(Rotation { of_first: ops::stack(&[&cos, &sin], 1)?, of_second: ops::stack(&[&(-&sin)?, &cos], 1)? })
    }
}

/// The columns of each pair's 2 by 2 matrix, as `[count, 2, pairs]`. A channel in the first half of a head is paired
/// with the same one in the second.
pub struct Rotation {
    of_first: Tensor,
    of_second: Tensor,
}

impl Rotation {
    /// Rotates `[batch, heads, count, width]`, in a single elementwise pass.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let [batch, heads, count, width] = x.dims()?;
        let halves = ops::chunk(&x.reshape(shape![batch, heads, count, 2, width / 2])?, 3, 2)?;
        ((&halves[0] * &self.of_first)? + (&halves[1] * &self.of_second)?)?.flatten(3, 4)
    }
}
