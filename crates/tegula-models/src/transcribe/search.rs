//! One try at a window: a beam search, or above a temperature of 0 the best of some samples.

use tegula_core::{Result, error};

use super::rules::Rules;
use crate::generate::Context;
use crate::generate::logits::{self, Logits};

pub struct Search<'a> {
    pub rules: &'a Rules,
    pub temperature: f32,
    /// The beams or the samples.
    pub width: usize,
    pub max_tokens: usize,
}

#[derive(Clone, Default)]
pub struct Hypothesis {
    /// Without the token that ends the text.
    pub tokens: Vec<u32>,
    /// The sum, with that token.
    pub logprob: f32,
    /// Whether the model ended it, before the tokens ran out.
    pub has_ended: bool,
}

struct Candidate {
    parent: usize,
    token: u32,
    logprob: f32,
}

impl Search<'_> {
    /// Goes on from a context, of which `first` are the last logits.
    pub fn run(&self, context: Context, first: Vec<f32>, random: &mut fastrand::Rng) -> Result<Hypothesis> {
        let (mut live, mut contexts, mut rows) = (vec![Hypothesis::default()], vec![context], vec![first]);
        let mut ended = vec![];
        loop {
            let mut candidates = vec![];
            for (parent, (hypothesis, row)) in live.iter().zip(&mut rows).enumerate() {
                self.rules.apply(&hypothesis.tokens, row);
                let offers = self.offers(row, hypothesis.tokens.is_empty(), random)?.into_iter();
                candidates.extend(offers.map(|(own, token)| Candidate {
                    parent,
                    token,
                    logprob: hypothesis.logprob + own,
                }));
            }
            candidates.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));

            let (mut next, mut chosen) = (vec![], vec![]);
            for Candidate { parent, token, logprob } in candidates {
                let tokens = &live[parent].tokens;
                if next.len() == self.width || ended.len() == self.width {
                    break;
                } else if token == self.rules.end {
                    ended.push(Hypothesis { tokens: tokens.clone(), logprob, has_ended: true });
                } else {
                    next.push(Hypothesis { tokens: [tokens, &[token][..]].concat(), logprob, has_ended: false });
                    chosen.push((parent, token));
                }
            }
            if ended.len() == self.width || next.first().is_none_or(|it| it.tokens.len() >= self.max_tokens) {
                let mean = |it: &Hypothesis| it.logprob / it.tokens.len().max(1) as f32;
                let best = ended.into_iter().chain(next).take(self.width).min_by(|a, b| mean(b).total_cmp(&mean(a)));
                return Ok(best.unwrap_or_default());
            }
            live = next;
            let (parents, tokens): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
            if self.width > 1 {
                while contexts.len() < live.len() {
                    contexts.push(contexts[0].fork());
                }
                Context::branch(&mut contexts, &parents);
                contexts.truncate(live.len());
            }
            let predictions = Context::advance_all(&mut contexts, &tokens)?;
            rows = predictions.iter().map(|prediction| prediction.logits.to_vec()).collect::<Result<_>>()?;
        }
    }

    /// The tokens that may go on from a hypothesis, with their log-probabilities.
    fn offers(&self, row: &[f32], is_first: bool, random: &mut fastrand::Rng) -> Result<Vec<(f32, u32)>> {
        let logits = Logits::new(row);
        logits.likeliest().ok_or_else(|| error!(InvalidData, "the model's logits are not finite numbers"))?;
        let offers = if self.temperature == 0.0 {
            // One of them may end the text, and the beams are still to be filled.
            let mut best = Vec::from_iter(logits.around_top(self.width + 1).filter(|it| it.0.is_finite()));
            best.sort_by(|a, b| b.0.total_cmp(&a.0));
            best.truncate(self.width + 1);
            best
        } else {
            let mut weights = row.to_vec();
            logits::into_weights(&mut weights, logits.greatest, self.temperature);
            let draws = (0..if is_first { self.width } else { 1 }).filter_map(|_| logits::draw(&weights, random.f64()));
            draws.map(|token| (row[token as usize], token)).collect()
        };
        let total = logits.log_total();
        Ok(offers.into_iter().map(|(logit, token)| (logit - total, token)).collect())
    }
}
