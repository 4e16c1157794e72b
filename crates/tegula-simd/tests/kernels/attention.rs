use fastrand::Rng;
use tegula_simd::attention::{Attention, Heads, attention};

use crate::support::*;

struct Tensor {
    data: Vec<f32>,
    shape: [usize; 4],
    strides: [usize; 4],
}

impl Tensor {
    /// With its axes in one of the orders that models use, and some of them broadcast.
    fn random(rng: &mut Rng, shape: [usize; 4], broadcast_odds: u8) -> Tensor {
        let (mut strides, mut len) = ([0; 4], 1);
        for axis in pick(rng, &[[3, 2, 1, 0], [3, 1, 2, 0], [3, 1, 2, 0], [2, 3, 1, 0]]) {
            if rng.u8(..broadcast_odds) > 0 {
                strides[axis] = len;
                len *= shape[axis];
            }
        }
        Tensor { data: random(rng, len), shape, strides }
    }

    fn view(&self) -> Heads<'_> {
        Heads { data: &self.data, shape: self.shape, strides: self.strides }
    }
}

/// The rows of the matrix that serves `head` of `heads`.
fn rows(x: Heads, batch: usize, head: usize, heads: usize) -> Vec<Vec<f64>> {
    let start = batch * x.strides[0] + head * x.shape[1] / heads * x.strides[1];
    let row = |row: usize| {
        (0..x.shape[3]).map(|col| x.data[start + row * x.strides[2] + col * x.strides[3]].into()).collect()
    };
    (0..x.shape[2]).map(row).collect()
}

fn reference(a: &Attention) -> Vec<f64> {
    let ([batch, heads, queries, _], width) = (a.query.shape, a.value.shape[3]);
    let mut out = vec![0.0; batch * queries * heads * width];
    for (image, head) in (0..batch * heads).map(|index| (index / heads, index % heads)) {
        let [query, key, value] = [a.query, a.key, a.value].map(|x| rows(x, image, head, heads));
        let mask = a.mask.map(|mask| rows(mask, image, head, heads));
        for i in 0..queries {
            let score = |j: usize| {
                let dot: f64 = query[i].iter().zip(&key[j]).map(|(q, k)| q * k).sum();
                let is_hidden = a.causal.is_some_and(|causal| j as isize > causal.saturating_add(i as isize));
                if is_hidden {
                    f64::NEG_INFINITY
                } else {
                    dot * f64::from(a.scale) + mask.as_ref().map_or(0.0, |mask| mask[i][j])
                }
            };
            let scores: Vec<f64> = (0..key.len()).map(score).collect();
            if a.zero_masked_rows && scores.iter().all(|&score| score == f64::NEG_INFINITY) {
                continue;
            }
            let peak = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let sum: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
            let out = &mut out[((image * queries + i) * heads + head) * width..][..width];
            for (score, value) in scores.iter().zip(&value) {
                let weight = (score - peak).exp() / sum;
                out.iter_mut().zip(value).for_each(|(out, value)| *out += weight * value);
            }
        }
    }
    out
}

fn check(rng: &mut Rng, queries: usize, keys: usize, [width, value_width]: [usize; 2]) {
    let (batch, heads, key_heads) = pick(rng, &[(1, 1, 1), (1, 4, 2), (2, 2, 2), (1, 3, 1)]);
    let mut query = Tensor::random(rng, [batch, heads, queries, width], 20);
    if !query.data.is_empty() && rng.u8(..10) == 0 {
        query.data[0] = f32::NAN;
    }
    let key = Tensor::random(rng, [batch, key_heads, keys, width], 20);
    let value = Tensor::random(rng, [batch, key_heads, keys, value_width], 20);
    let mut mask = Tensor::random(rng, [batch, heads, queries, keys], 3);
    let (hidden, odds) = (pick(rng, &[f32::NEG_INFINITY, f32::MIN]), pick(rng, &[0.0, 0.5, 0.97]));
    mask.data.iter_mut().filter(|_| rng.f32() < odds).for_each(|value| *value = hidden);
    let offset = keys as isize - queries as isize;
    let problem = Attention {
        query: query.view(),
        key: key.view(),
        value: value.view(),
        mask: rng.bool().then(|| mask.view()),
        scale: pick(rng, &[0.125, 1.0, -0.5]),
        causal: pick(rng, &[None, None, None, Some(0), Some(offset), Some(offset), Some(-2), Some(isize::MAX)]),
        zero_masked_rows: rng.bool(),
    };
    let exact = reference(&problem);
    for_each_cpu(|cpu| {
        let mut out = vec![7.0; exact.len()];
        attention(cpu, &problem, &mut out);
        let layouts = [&query, &key, &value, &mask].map(|x| (x.shape, x.strides));
        assert_close(&out, &exact, 1e-5, (cpu, layouts, problem.mask.is_some(), problem.causal));
    });
}

#[test]
fn small_attention_matches_the_reference() {
    let rng = &mut Rng::with_seed(1);
    for _ in 0..300 {
        let (queries, keys) = (pick(rng, &[0, 1, 1, 2, 4, 8, 9, 16, 17, 40]), pick(rng, &[0, 1, 2, 7, 16, 33]));
        let widths = [(); 2].map(|()| pick(rng, &[0, 1, 5, 16, 16, 32, 65]));
        check(rng, queries, keys, widths);
    }
}

#[test]
fn attention_over_several_blocks_matches_the_reference() {
    let rng = &mut Rng::with_seed(2);
    for (queries, keys) in [(1, 600), (2, 513), (65, 300), (270, 140)] {
        for _ in 0..6 {
            check(rng, queries, keys, [8, 6]);
        }
    }
}
