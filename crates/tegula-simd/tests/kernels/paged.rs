use fastrand::Rng;
use half::f16;
use tegula_simd::Cpu;
use tegula_simd::attention::Heads;
use tegula_simd::paged::{self, Layout, PAGE, PagedAttention, Token};

use crate::support::{assert_close, for_each_cpu, pick, random, unwritten};

/// Sequences in shuffled pages, of which the last few tokens are the queries.
#[derive(Debug)]
struct Case {
    layout: Layout,
    group: usize,
    window: usize,
    soft_cap: Option<f32>,
    bias: Vec<f32>,
    /// The length of each sequence, and its queries.
    lens: Vec<(usize, usize)>,
}

struct Sequence {
    pages: Vec<usize>,
    /// Each is `[tokens, heads, width]`.
    keys: Vec<f32>,
    values: Vec<f32>,
}

fn heads(data: &[f32], heads: usize, width: usize) -> Heads<'_> {
    Heads { data, shape: [1, heads, data.len() / (heads * width), width], strides: [0, width, heads * width, 1] }
}

impl Case {
    fn random(rng: &mut Rng) -> Case {
        let lens = Vec::from_iter((0..pick(rng, &[1, 1, 3])).map(|_| {
            let len = pick(rng, &[1_usize, 31, 32, 33, 100, 256, 257, 530]);
            (len, pick(rng, &[1, 1, 2, 5, 19]).min(len))
        }));
        let pages = lens.iter().map(|(len, _)| len.div_ceil(PAGE)).sum::<usize>() + 1;
        let (heads, group, distances) = (rng.usize(1..3), pick(rng, &[1, 2, 3, 7]), pick(rng, &[0, 0, 1, 40]));
        Case {
            bias: random(rng, heads * group * distances),
            layout: Layout { heads, pages, width: pick(rng, &[2, 8, 32, 40]), is_half: rng.bool() },
            group,
            window: pick(rng, &[1, 3, 270, usize::MAX, usize::MAX]),
            soft_cap: (rng.usize(..4) == 0).then_some(1.5),
            lens,
        }
    }

    fn sequences(&self, rng: &mut Rng) -> Vec<Sequence> {
        let mut free = Vec::from_iter(0..self.layout.pages);
        rng.shuffle(&mut free);
        let mut halves = |len: usize| {
            let values = random(rng, len * self.layout.heads * self.layout.width);
            Vec::from_iter(values.into_iter().map(|value| f16::from_f32(value).to_f32()))
        };
        let sequence = |&(len, _): &(usize, usize)| Sequence {
            pages: free.split_off(free.len() - len.div_ceil(PAGE)),
            keys: halves(len),
            values: halves(len),
        };
        self.lens.iter().map(sequence).collect()
    }

    /// Slots that no token has hold NaN.
    fn cache(&self, cpu: Cpu, sequences: &[Sequence]) -> Vec<u8> {
        let Layout { heads: count, pages, width, is_half } = self.layout;
        let mut cache = vec![0xff; count * pages * PAGE * paged::slot_len(width) * if is_half { 2 } else { 4 }];
        for (Sequence { pages, keys, values }, &(len, _)) in sequences.iter().zip(&self.lens) {
            let slots = Vec::from_iter((0..len).map(|position| pages[position / PAGE] * PAGE + position % PAGE));
            paged::store(cpu, self.layout, &mut cache, &slots, [keys, values].map(|x| heads(x, count, width)));
        }
        cache
    }

    fn tokens<'a>(&self, sequences: &'a [Sequence]) -> Vec<(&'a Sequence, Token<'a>)> {
        let of_sequence = |(sequence, &(len, queries)): (&'a Sequence, &(usize, usize))| {
            let seen = (len - queries + 1..=len).map(|end| end.saturating_sub(self.window)..end);
            seen.map(move |sees| (sequence, Token { pages: &sequence.pages, sees }))
        };
        sequences.iter().zip(&self.lens).flat_map(of_sequence).collect()
    }

    fn query_len(&self) -> usize {
        self.layout.heads * self.group * self.layout.width
    }

    fn attend(&self, cpu: Cpu, cache: &[u8], tokens: &[Token], query: &[f32]) -> Vec<f32> {
        let (mut out, layout) = (unwritten(query.len()), self.layout);
        let query = heads(query, layout.heads * self.group, layout.width);
        let attention =
            PagedAttention { query, tokens, layout, cache, scale: 2.0, soft_cap: self.soft_cap, bias: &self.bias };
        paged::attend(cpu, &attention, &mut out);
        out
    }

    fn exact(&self, (sequence, token): &(&Sequence, Token), query: &[f32]) -> Vec<f64> {
        let Layout { heads, width, .. } = self.layout;
        let of_head = |(head, query): (usize, &[f32])| {
            let (mut sums, mut total) = (vec![0.0; width], 0.0);
            let bias = self.bias.chunks((self.bias.len() / (heads * self.group)).max(1)).nth(head).unwrap_or(&[0.0]);
            for key in token.sees.clone() {
                let (at, distance) = ((key * heads + head / self.group) * width, token.sees.end - 1 - key);
                let score = 2.0 * query.iter().zip(&sequence.keys[at..]).map(|(a, b)| f64::from(a * b)).sum::<f64>();
                let score = self.soft_cap.map(f64::from).map_or(score, |cap| cap * (score / cap).tanh());
                let weight = (score + f64::from(bias[distance.min(bias.len() - 1)])).exp();
                sums.iter_mut().zip(&sequence.values[at..]).for_each(|(sum, &value)| *sum += weight * f64::from(value));
                total += weight;
            }
            sums.into_iter().map(move |sum| sum / total)
        };
        query.chunks(width).enumerate().flat_map(of_head).collect()
    }
}

#[test]
fn each_token_gets_the_exact_result_with_the_bits_that_it_gets_alone() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::random(rng);
        let sequences = case.sequences(rng);
        let tokens = case.tokens(&sequences);
        let query = random(rng, tokens.len() * case.query_len());
        let exact =
            Vec::from_iter(tokens.iter().zip(query.chunks(case.query_len())).flat_map(|(t, q)| case.exact(t, q)));
        let (tokens, mut on_one_thread) = (Vec::from_iter(tokens.into_iter().map(|(_, token)| token)), vec![]);
        for_each_cpu(|cpu| {
            let cache = case.cache(cpu, &sequences);
            let together = case.attend(cpu, &cache, &tokens, &query);
            assert_close(&together, &exact, 1e-5, (cpu, &case));
            let alone = tokens.chunks(1).zip(query.chunks(case.query_len()));
            assert!(alone.flat_map(|(t, q)| case.attend(cpu, &cache, t, q)).eq(together.clone()), "{cpu:?} {case:?}");
            if cpu.pool.threads() == 1 {
                on_one_thread.clone_from(&together);
            }
            assert!(together == on_one_thread, "{cpu:?} {case:?}");
        });
    }
}

#[test]
fn a_token_that_is_not_a_number_spoils_only_those_that_see_it() {
    let layout = Layout { heads: 1, pages: 1, width: 8, is_half: true };
    let (case, rng) = (
        Case { layout, group: 1, window: 3, soft_cap: None, bias: vec![], lens: vec![(12, 12)] },
        &mut Rng::with_seed(1),
    );
    let (mut sequences, query) = (case.sequences(rng), random(rng, 12 * 8));
    (sequences[0].keys[4 * 8], sequences[0].values[4 * 8]) = (f32::NAN, f32::NAN);
    let tokens = Vec::from_iter(case.tokens(&sequences).into_iter().map(|(_, token)| token));
    for_each_cpu(|cpu| {
        let out = case.attend(cpu, &case.cache(cpu, &sequences), &tokens, &query);
        let spoiled = Vec::from_iter((0..12).filter(|token| out[token * 8..][..8].iter().any(|x| x.is_nan())));
        assert_eq!(spoiled, [4, 5, 6]);
    });
}
