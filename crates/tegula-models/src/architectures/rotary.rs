//! Rotary position embedding, and the ways of stretching it over a longer context than it was trained on.

use std::f64::consts::TAU;

use tegula_core::{DType, Result};
use tegula_runtime::{Tensor, ops};

use crate::files::Config;

const MAX_HEAD_WIDTH: usize = 1 << 16;
/// The share of each head that rotates.
pub const PARTIAL: &str = "partial_rotary_factor";
const TRAINED: &str = "original_max_position_embeddings";

pub struct Rotary {
    pub context_length: usize,
    /// The radians per position of each pair of channels.
    frequencies: Vec<f32>,
    magnitude: f64,
    /// The length of text up to which the frequencies hold.
    pub steady_length: usize,
    beyond: Beyond,
}

/// The frequencies for a text that is longer than the steady length.
enum Beyond {
    Same,
    /// Dynamic NTK scaling: the frequencies fall with each further token, at this rate.
    Dynamic(f64),
    Other(Vec<f32>),
}

impl Rotary {
    /// The settings of a model with one kind of rotation, from wherever its config has them.
    pub fn parameters(config: &Config) -> Result<Config> {
        let is_older = config.has("rope_scaling") && *config.raw("rope_scaling") != serde_json::json!({});
        let place = if is_older { "rope_scaling" } else { "rope_parameters" };
        let mut scaling = config.section(place);
        let is_flat =
            config.raw(place).is_object() && !scaling.has("full_attention") && !scaling.has("sliding_attention");
        if config.has(place) && !is_flat {
            return Err(config.unsupported(place));
        }
        for key in ["rope_theta", PARTIAL, TRAINED] {
            if config.has(key) && (key == TRAINED || !scaling.has(key)) {
                scaling.set(key, config.raw(key).clone());
            }
        }
        Ok(scaling)
    }

    /// The key that names the way of stretching.
    pub fn kind_key(scaling: &Config) -> &'static str {
        if scaling.has("rope_type") { "rope_type" } else { "type" }
    }

    /// Rotates the first `head_width` channels of each head. `scaling` is as from [`Rotary::parameters`].
    pub fn new(config: &Config, scaling: &Config, head_width: usize) -> Result<Rotary> {
        if !head_width.is_multiple_of(2) || head_width > MAX_HEAD_WIDTH {
            return Err(config.invalid(format_args!("heads of width {head_width} cannot be rotated")));
        }
        let base: f64 = scaling.or("rope_theta", 10_000.0)?;
        // In `f32`, as in training, since the rounding of a frequency matters at large positions.
        let frequency = |pair: usize| (base as f32).powf((2 * pair) as f32 / head_width as f32).recip();
        let mut rotary = Rotary {
            context_length: config.size("max_position_embeddings")?,
            frequencies: (0..head_width / 2).map(frequency).collect(),
            magnitude: 1.0,
            steady_length: usize::MAX,
            beyond: Beyond::Same,
        };
        let trained_length = scaling.size_or(TRAINED, rotary.context_length)?;
        let kind_key = Rotary::kind_key(scaling);
        let kind = scaling.text(kind_key, "default")?;
        // In `transformers`, most architectures ignore it when they are not scaled, and fail with it when they are.
        if !matches!(kind, "default" | "proportional") {
            scaling.only(PARTIAL, 1)?;
        }
        match kind {
            "default" => {}
            "linear" => rotary.slow_down(scaling.need("factor")?, |_, _| 1.0),
            "proportional" => rotary.proportional(scaling, scaling.or(PARTIAL, 1.0)?)?,
            "dynamic" => rotary.dynamic(scaling.need("factor")?),
            "llama3" => rotary.llama3(scaling, trained_length as f64)?,
            "yarn" => rotary.yarn(scaling, base, trained_length as f64)?,
            "longrope" => rotary.longrope(scaling, trained_length)?,
            _ => return Err(scaling.unsupported(kind_key)),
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

    fn lengthen(&mut self, trained_length: f64, factor: f64) {
        self.context_length = self.context_length.max((trained_length * factor) as u32 as usize);
    }

    /// Only a fraction of the pairs rotate.
    fn proportional(&mut self, scaling: &Config, share: f64) -> Result<()> {
        let turning = (share * self.frequencies.len() as f64) as usize;
        self.frequencies.iter_mut().skip(turning).for_each(|frequency| *frequency = 0.0);
        self.slow_down(scaling.or("factor", 1.0)?, |_, _| 1.0);
        Ok(())
    }

    fn dynamic(&mut self, factor: f64) {
        (self.steady_length, self.beyond) = (self.context_length, Beyond::Dynamic(factor / self.context_length as f64));
        self.lengthen(self.context_length as f64, factor);
    }

    fn llama3(&mut self, scaling: &Config, trained_length: f64) -> Result<()> {
        let (low, high): (f64, f64) = (scaling.need("low_freq_factor")?, scaling.need("high_freq_factor")?);
        self.slow_down(scaling.need("factor")?, |_, frequency| match frequency * trained_length / TAU {
            turns if turns < low => 1.0,
            turns if turns >= high => 0.0,
            turns => (high - turns) / (high - low),
        });
        Ok(())
    }

    fn yarn(&mut self, scaling: &Config, base: f64, trained_length: f64) -> Result<()> {
        let nonzero = |key| scaling.get::<f64>(key).map(|value| value.filter(|&value| value != 0.0));
        let factor = scaling.or("factor", self.context_length as f64 / trained_length)?;
        let pairs = self.frequencies.len() as f64;
        let pair_that_turns = |times: f64| pairs * (trained_length / (times * TAU)).ln() / base.ln();
        let first = pair_that_turns(nonzero("beta_fast")?.unwrap_or(32.0));
        let last = pair_that_turns(nonzero("beta_slow")?.unwrap_or(1.0));
        let truncates = scaling.or("truncate", !scaling.is_null("truncate"))?;
        let (first, last) = if truncates { (first.floor(), last.ceil()) } else { (first, last) };
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
        self.slow_down(factor, |pair, _| (pair - first) / if first == last { 0.001 } else { last - first });

        let magnitude = |scale: f64| 1.0 + 0.1 * scale * factor.max(1.0).ln();
        let scales = nonzero("mscale")?.zip(nonzero("mscale_all_dim")?);
        let usual = scales.map_or(magnitude(1.0), |(own, all)| magnitude(own) / magnitude(all));
        self.magnitude = scaling.or("attention_factor", usual)?;
        self.lengthen(trained_length, factor);
        Ok(())
    }

    fn longrope(&mut self, scaling: &Config, trained_length: usize) -> Result<()> {
        let pairs = self.frequencies.len();
        let [short, long] = ["short_factor", "long_factor"].map(|key| match scaling.need::<Vec<f32>>(key)? {
            factors if factors.len() == pairs => Ok(self.frequencies.iter().zip(factors).map(|(a, b)| a / b).collect()),
            _ => Err(scaling.invalid(format_args!("{key} must have {pairs} numbers"))),
        });
        (self.frequencies, self.steady_length, self.beyond) = (short?, trained_length, Beyond::Other(long?));
        let trained_length = trained_length as f64;
        let factor = scaling.or("factor", self.context_length as f64 / trained_length)?;
        self.magnitude = scaling.or("attention_factor", (1.0 + factor.max(1.0).ln() / trained_length.ln()).sqrt())?;
        self.lengthen(trained_length, factor);
        Ok(())
    }

    /// What broadcasts to `f32[count, pairs]`, for texts whose lengths are `i64[count, 1]`.
    fn frequencies(&self, length: &Tensor) -> Result<Tensor> {
        let pairs = self.frequencies.len();
        let steady = Tensor::from_slice(&self.frequencies, [pairs])?;
        let excess = || ops::maximum((length - self.steady_length as i64)?, 0);
        match &self.beyond {
            Beyond::Same => Ok(steady),
            Beyond::Other(other) => {
                ops::where_(&ops::gt(&excess()?, 0)?, &Tensor::from_slice(other, [pairs])?, &steady)
            }
            Beyond::Dynamic(rate) => {
                // Dynamic NTK scaling: the lowest frequency is scaled in full, and the highest not at all.
                let stretch = ((excess()?.cast(DType::F32)? * *rate)? + 1.0)?;
                let shares = Vec::from_iter((0..pairs).map(|pair| pair as f32 / (pairs - 1).max(1) as f32));
                steady / ops::pow(&stretch, &Tensor::from_slice(&shares, [pairs])?)?
            }
        }
    }

    /// The rotation for each of `i64[count]` positions, each in a text of its own length.
    pub fn at(&self, positions: &Tensor, lengths: &Tensor) -> Result<Rotation> {
        let angles = (positions.cast(DType::F32)?.unsqueeze(1)? * self.frequencies(&lengths.unsqueeze(1)?)?)?;
        let (cos, sin) = ((ops::cos(&angles)? * self.magnitude)?, (ops::sin(&angles)? * self.magnitude)?);
        Ok(Rotation { cos, sin })
    }
}

/// The tables for `ops::rotary_embedding`, as `[count, pairs]`.
pub struct Rotation {
    pub cos: Tensor,
    pub sin: Tensor,
}
