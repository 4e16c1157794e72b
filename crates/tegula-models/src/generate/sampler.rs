//! Chooses each token from the model's logits.

use serde_json::Value;
use tegula_core::{Result, bail, ensure};

use crate::files::Config;

/// Tokens this far below the best, in natural logarithms, are left out of sampling: even a million of them weigh
/// less than the rounding of its own weight.
const NEGLIGIBLE: f32 = 32.0;

/// How to generate. What is not set comes from the model's `generation_config.json`.
#[derive(Clone, Debug, Default)]
pub struct GenerateOptions {
    pub(super) max_tokens: Option<usize>,
    temperature: Option<f32>,
    top_p: Option<f32>,
    seed: Option<u64>,
}

impl GenerateOptions {
    /// The most new tokens. By default the text goes on to a stop token or the end of the context.
    #[must_use]
    pub fn max_tokens(self, count: usize) -> Self {
        Self { max_tokens: Some(count), ..self }
    }

    /// Divides the logits before sampling. 0 always takes the likeliest token.
    #[must_use]
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Samples among the fewest likeliest tokens whose probabilities add up to this.
    #[must_use]
    pub fn top_p(self, mass: f32) -> Self {
        Self { top_p: Some(mass), ..self }
    }

    /// Makes sampling repeatable.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Sampling {
    samples: bool,
    temperature: f32,
    /// 0 for no limit.
    top_k: usize,
    top_p: f32,
    min_p: f32,
    repetition_penalty: f32,
}

impl Sampling {
    pub fn read(config: &Config) -> Result<Sampling> {
        for key in ["num_beams", "typical_p"] {
            config.only(key, 1)?;
        }
        for key in ["no_repeat_ngram_size", "min_length", "min_new_tokens", "epsilon_cutoff", "eta_cutoff"] {
            config.only(key, 0)?;
        }
        for key in ["bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "stop_strings"] {
            config.only(key, Value::Array(vec![]))?;
        }
        for key in ["forced_bos_token_id", "forced_eos_token_id", "penalty_alpha"] {
            config.only(key, Value::Null)?;
        }
        Ok(Sampling {
            samples: config.or("do_sample", false)?,
            temperature: config.or("temperature", 1.0)?,
            top_k: config.or::<i64>("top_k", 0)?.try_into().unwrap_or(0),
            top_p: config.or("top_p", 1.0)?,
            min_p: config.or("min_p", 0.0)?,
            repetition_penalty: config.or("repetition_penalty", 1.0)?,
        })
    }
}

pub struct Sampler {
    settings: Sampling,
    random: fastrand::Rng,
}

impl Sampler {
    pub fn new(model: Sampling, options: &GenerateOptions) -> Result<Sampler> {
        let (temperature, top_p) =
            (options.temperature.unwrap_or(model.temperature), options.top_p.unwrap_or(model.top_p));
        let is_usable = temperature.is_finite() && temperature >= 0.0;
        ensure!(is_usable, InvalidArgument, "the temperature must be 0 or more, not {temperature}");
        ensure!((0.0..=1.0).contains(&top_p), InvalidArgument, "top-p must be from 0 to 1, not {top_p}");
        let samples = temperature > 0.0 && (model.samples || options.temperature.or(options.top_p).is_some());
        Ok(Sampler {
            settings: Sampling { samples, temperature, top_p, ..model },
            random: options.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
        })
    }

    pub fn choose(&mut self, mut logits: Vec<f32>, so_far: &[u32]) -> Result<u32> {
        if self.settings.repetition_penalty != 1.0 {
            penalize(&mut logits, so_far, self.settings.repetition_penalty);
        }
        let best = greatest(&logits);
        let token = logits.iter().position(|&logit| logit == best).filter(|_| best.is_finite());
        let Some(token) = token else { bail!(InvalidData, "the model's logits are not finite numbers") };
        Ok(if self.settings.samples { self.sample(&logits, best) } else { token as u32 })
    }

    fn sample(&mut self, logits: &[f32], best: f32) -> u32 {
        let Sampling { temperature, top_k, top_p, min_p, .. } = self.settings;
        let relative = logits.iter().map(|logit| (logit - best) / temperature).zip(0..);
        let mut weights: Vec<(f32, u32)> = relative.filter(|(logit, _)| *logit > -NEGLIGIBLE).collect();
        let likeliest_first = |a: &(f32, u32), b: &(f32, u32)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        if (1..weights.len()).contains(&top_k) {
            weights.select_nth_unstable_by(top_k, likeliest_first);
            weights.truncate(top_k);
            weights.sort_unstable_by(likeliest_first);
        }
        weights.iter_mut().for_each(|(weight, _)| *weight = weight.exp());
        if top_p < 1.0 {
            let total = sum(&weights);
            // Those below this weigh less together than is cut off, so only the others need sorting.
            let least = total * f64::from(1.0 - top_p) / weights.len() as f64;
            weights.retain(|&(weight, _)| f64::from(weight) >= least.min(1.0));
            weights.sort_unstable_by(likeliest_first);
            weights.truncate(reaching(&weights, total * f64::from(top_p)) + 1);
        }
        weights.retain(|&(weight, _)| weight >= min_p.min(1.0));
        weights[reaching(&weights, self.random.f64() * sum(&weights))].1
    }
}

/// Makes each token that has appeared less likely, once however often it did.
fn penalize(logits: &mut [f32], so_far: &[u32], penalty: f32) {
    let before: Vec<_> = so_far.iter().filter_map(|&token| Some((token, *logits.get(token as usize)?))).collect();
    for (token, logit) in before {
        logits[token as usize] = if logit < 0.0 { logit * penalty } else { logit / penalty };
    }
}

/// Keeps several running maxima, which the compiler turns into one vector.
fn greatest(values: &[f32]) -> f32 {
    let greater = |a: f32, b: f32| if b > a { b } else { a };
    let (chunks, rest) = values.as_chunks::<16>();
    let lanes = chunks.iter().fold([f32::NEG_INFINITY; 16], |a, b| std::array::from_fn(|i| greater(a[i], b[i])));
    lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, greater)
}

fn sum(weights: &[(f32, u32)]) -> f64 {
    weights.iter().map(|&(weight, _)| f64::from(weight)).sum()
}

/// The position at which the running sum of the weights reaches `mass`, or else the last.
fn reaching(weights: &[(f32, u32)], mass: f64) -> usize {
    let mut so_far = 0.0;
    let reaches = |&(weight, _): &(f32, u32)| {
        so_far += f64::from(weight);
        so_far >= mass
    };
    weights.iter().position(reaches).unwrap_or(weights.len() - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Sampling =
        Sampling { samples: true, temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, repetition_penalty: 1.0 };

    #[test]
    fn tokens_are_drawn_as_often_as_their_settings_say() {
        let logits = [0.1_f32, 0.4, 0.2, 0.3].map(f32::ln);
        let cases = [
            (PLAIN, [1.0, 4.0, 2.0, 3.0]),
            (Sampling { temperature: 0.5, ..PLAIN }, [1.0, 16.0, 4.0, 9.0]),
            (Sampling { temperature: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]),
            (Sampling { temperature: 1e-40, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]),
            (Sampling { samples: false, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]),
            (Sampling { top_p: 0.75, ..PLAIN }, [0.0, 4.0, 2.0, 3.0]),
            (Sampling { top_p: 0.0, ..PLAIN }, [0.0, 1.0, 0.0, 0.0]),
            (Sampling { top_k: 2, ..PLAIN }, [0.0, 4.0, 0.0, 3.0]),
            (Sampling { min_p: 0.4, ..PLAIN }, [0.0, 4.0, 2.0, 3.0]),
            (Sampling { repetition_penalty: 2.0, ..PLAIN }, [1.0, 1.6, 2.0, 3.0]),
        ];
        for (case, (settings, weights)) in cases.into_iter().enumerate() {
            let mut sampler = Sampler::new(settings, &GenerateOptions::default().seed(1)).unwrap();
            let mut shares = [0.0_f32; 4];
            (0..10_000).for_each(|_| shares[sampler.choose(logits.to_vec(), &[1, 1]).unwrap() as usize] += 1e-4);
            for (share, weight) in shares.into_iter().zip(weights) {
                let tolerance = if weight == 0.0 { 0.0 } else { 0.02 };
                assert!((share - weight / weights.iter().sum::<f32>()).abs() <= tolerance, "case {case}: {shares:?}");
            }
        }
    }

    #[test]
    fn logits_that_are_not_numbers_are_an_error() {
        let mut sampler = Sampler::new(PLAIN, &GenerateOptions::default()).unwrap();
        for logits in [vec![], vec![f32::NAN; 20], vec![0.0, f32::INFINITY]] {
            assert!(sampler.choose(logits, &[]).is_err());
        }
    }
}
