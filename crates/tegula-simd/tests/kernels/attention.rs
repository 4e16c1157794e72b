use fastrand::Rng;
use tegula_simd::Cpu;
use tegula_simd::attention::{Attention, Heads, NanPolicy, attention};

use crate::support::*;

const WILD: [f32; 5] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, -1e30];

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

pub fn reference(a: &Attention) -> Vec<f64> {
    let ([batch, heads, queries, _], width) = (a.query.shape, a.value.shape[3]);
    let mut out = vec![0.0; batch * queries * heads * width];
    for (image, head) in (0..batch * heads).map(|index| (index / heads, index % heads)) {
        let [query, key, value] = [a.query, a.key, a.value].map(|x| rows(x, image, head, heads));
        let [mask, replacements] = [a.mask, a.replacements].map(|x| x.map(|x| rows(x, image, head, heads)));
        for i in 0..queries {
            let added = |j: usize| mask.as_ref().map_or(0.0, |mask| mask[i][j]);
            let is_seen = |&j: &usize| {
                let is_late = a.causal.is_some_and(|causal| j as isize > causal.saturating_add(i as isize));
                let is_apart = a.starts.is_some_and(|starts| starts.iter().any(|&start| (start <= i) != (start <= j)));
                a.nan_policy != NanPolicy::SkipMasked || !is_late && !is_apart && added(j) != f64::NEG_INFINITY
            };
            let score = |j: usize| {
                let dot: f64 = query[i].iter().zip(&key[j]).map(|(q, k)| q * k).sum();
                let replacement = replacements.as_ref().map(|all| all[i][j]).filter(|&by| by < f64::INFINITY);
                (j, replacement.unwrap_or(dot * f64::from(a.scale) + added(j)))
            };
            let scores: Vec<(usize, f64)> = (0..key.len()).filter(is_seen).map(score).collect();
            let peak = scores.iter().map(|(_, score)| *score).fold(f64::NEG_INFINITY, f64::max);
            let sum: f64 = scores.iter().map(|(_, score)| (score - peak).exp()).sum();
            let out = &mut out[((image * queries + i) * heads + head) * width..][..width];
            for (j, score) in scores {
                let weight = (score - peak).exp() / sum;
                let weight = if weight.is_nan() && a.nan_policy == NanPolicy::ZeroWeights { 0.0 } else { weight };
                out.iter_mut().zip(&value[j]).for_each(|(out, value)| *out += weight * value);
            }
        }
    }
    out
}

fn check(rng: &mut Rng, queries: usize, keys: usize, [width, value_width]: [usize; 2]) {
    let (batch, heads, key_heads) = pick(rng, &[(1, 1, 1), (1, 4, 2), (2, 2, 2), (1, 3, 1)]);
    let mut query = Tensor::random(rng, [batch, heads, queries, width], 20);
    let mut key = Tensor::random(rng, [batch, key_heads, keys, width], 20);
    let mut value = Tensor::random(rng, [batch, key_heads, keys, value_width], 20);
    for x in [&mut query, &mut key, &mut value] {
        if !x.data.is_empty() && rng.u8(..6) == 0 {
            let at = rng.usize(..x.data.len());
            x.data[at] = f32::NAN;
        }
    }
    let mut mask = Tensor::random(rng, [batch, heads, queries, keys], 3);
    let (hidden, odds) = (pick(rng, &[f32::NEG_INFINITY, f32::MIN]), pick(rng, &[0.0, 0.5, 0.97]));
    mask.data.iter_mut().filter(|_| rng.f32() < odds).for_each(|value| *value = hidden);
    let mut replacements = Tensor::random(rng, [batch, heads, queries, keys], 3);
    replacements
        .data
        .iter_mut()
        .for_each(|by| *by = if rng.f32() < odds { hidden } else { pick(rng, &[*by, f32::INFINITY]) });
    let nan_policy =
        pick(rng, &[NanPolicy::Propagate, NanPolicy::ZeroWeights, NanPolicy::SkipMasked, NanPolicy::SkipMasked]);
    let offset = keys as isize - queries as isize;
    let cuts = (queries == keys && nan_policy == NanPolicy::SkipMasked).then(|| [(); 2].map(|()| rng.usize(..=keys)));
    let starts = cuts.map(|[a, b]| vec![0, a.min(b), a.max(b), keys]);
    let problem = Attention {
        query: query.view(),
        key: key.view(),
        value: value.view(),
        mask: rng.bool().then(|| mask.view()),
        scale: pick(rng, &[0.125, 1.0, -0.5]),
        replacements: (nan_policy != NanPolicy::SkipMasked && rng.bool()).then(|| replacements.view()),
        causal: pick(rng, &[None, Some(0), Some(offset), Some(offset), Some(-2), Some(isize::MAX)])
            .filter(|_| nan_policy == NanPolicy::SkipMasked),
        nan_policy,
        starts: starts.as_deref(),
        allows_bf16: false,
    };
    let exact = reference(&problem);
    for_each_cpu(|cpu| {
        let mut out = vec![7.0; exact.len()];
        attention(cpu, &problem, &mut out);
        let layouts = [&query, &key, &value, &mask].map(|x| (x.shape, x.strides));
        assert_close(&out, &exact, 1e-5, (cpu, layouts, problem.mask.is_some(), problem.causal, nan_policy));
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
    for (queries, keys) in [(1, 600), (2, 513), (65, 300), (270, 140), (20, 20), (150, 150)] {
        for _ in 0..6 {
            check(rng, queries, keys, [8, 6]);
        }
    }
}

pub fn dense(data: &[f32], rows: usize) -> Heads<'_> {
    let cols = data.len() / rows;
    Heads { data, shape: [1, 1, rows, cols], strides: [0, 0, cols, 1] }
}

pub fn unmasked<'a>(query: Heads<'a>, key: Heads<'a>, value: Heads<'a>, nan_policy: NanPolicy) -> Attention<'a> {
    Attention {
        query,
        key,
        value,
        mask: None,
        replacements: None,
        scale: 0.25,
        causal: None,
        nan_policy,
        starts: None,
        allows_bf16: false,
    }
}

pub fn results(cpu: Cpu, problem: &Attention) -> Vec<f32> {
    let mut out = vec![7.0; problem.query.shape[2] * problem.value.shape[3]];
    attention(cpu, problem, &mut out);
    out
}

#[test]
fn what_a_query_does_not_see_changes_no_bit_of_its_result() {
    let (rng, keys, width) = (&mut Rng::with_seed(3), 300, 20);
    let mask = Vec::from_iter((0..keys).map(|key| if key % 3 == 1 { f32::NEG_INFINITY } else { 0.0 }));
    for (queries, poison) in [2, 70].into_iter().flat_map(|count| WILD.map(|poison| (count, poison))) {
        let [query, key, value] = [queries, keys, keys].map(|rows| random(rng, rows * width));
        // Only the last query sees the last key.
        let is_hidden = |key: usize| key % 3 == 1 || key == keys - 1;
        let [wild_key, wild_value] = [&key, &value].map(|x| {
            Vec::from_iter(x.iter().enumerate().map(|(at, &x)| if is_hidden(at / width) { poison } else { x }))
        });
        let [clean, wild] = [(&key, &value), (&wild_key, &wild_value)].map(|(key, value)| Attention {
            mask: Some(Heads { data: &mask, shape: [1, 1, queries, keys], strides: [0, 0, 0, 1] }),
            causal: Some((keys - queries) as isize),
            ..unmasked(dense(&query, queries), dense(key, keys), dense(value, keys), NanPolicy::SkipMasked)
        });
        for_each_cpu(|cpu| {
            let (clean, wild, last) = (results(cpu, &clean), results(cpu, &wild), (queries - 1) * width);
            assert_eq!(clean[..last], wild[..last], "{poison} for {queries} queries on {cpu:?}");
            assert!(!poison.is_nan() || wild[last..].iter().all(|x| x.is_nan()));
        });
    }
}

#[test]
fn an_infinite_query_does_not_disturb_the_others() {
    let (queries, keys) = (64, 400);
    // Only the last query's peak rises from block to block.
    let key = Vec::from_iter((1..=keys).map(|key| key as f32));
    let value = random(&mut Rng::with_seed(4), keys);
    for infinite in 0..queries - 1 {
        let mut query = vec![0.0; queries];
        (query[infinite], query[queries - 1]) = (f32::INFINITY, 0.25);
        let problem = unmasked(dense(&query, queries), dense(&key, keys), dense(&value, keys), NanPolicy::Propagate);
        let exact = reference(&problem);
        for_each_cpu(|cpu| assert_close(&results(cpu, &problem), &exact, 1e-5, (cpu, infinite)));
    }
}

#[test]
fn nothing_overflows_on_the_way_to_a_finite_result() {
    for queries in [1, 20] {
        let (query, key, value) = (vec![1.0; queries * 2], [3e38; 10], [3e38; 5]);
        let problem = unmasked(dense(&query, queries), dense(&key, 5), dense(&value, 5), NanPolicy::Propagate);
        for_each_cpu(|cpu| assert_close(&results(cpu, &problem), &vec![3e38; queries], 1e-6, cpu));
    }
}
