//! From the logits of a window to its best span.

use std::ops::Range;

use crate::files::Pieces;
use crate::windows::trimmed;

const MAX_ANSWER_TOKENS: usize = 15;
/// How many of the best spans are widened to whole words and compared. Both figures are those of `transformers`.
const CANDIDATES: usize = 12;

/// The logits of being an answer's first token, and its last.
pub struct WindowLogits<'a> {
    pub context: &'a [[f32; 2]],
    /// Those of the `[CLS]` token, which a model points at if there is no answer.
    pub none: Option<[f32; 2]>,
}

#[derive(Default)]
pub struct Span {
    pub bytes: Range<usize>,
    pub score: f32,
}

pub struct Context<'a> {
    text: &'a str,
    /// The bytes of each token's word.
    words: Vec<Range<usize>>,
}

impl<'a> Context<'a> {
    pub fn new(text: &'a str, pieces: &Pieces) -> Context<'a> {
        let mut words = Vec::with_capacity(pieces.ids.len());
        for word in pieces.words.chunk_by(|last, next| last.is_some() && last == next) {
            let end = words.len() + word.len();
            words.resize(end, pieces.bytes[words.len()].start..pieces.bytes[end - 1].end);
        }
        Context { text, words }
    }

    /// The best span among these tokens, and the probability that they hold no answer. Spans that come to the same
    /// words, whatever their case, count together.
    pub fn best_span(&self, tokens: Range<usize>, logits: &WindowLogits) -> (Span, f32) {
        let (words, count) = (&self.words[tokens], logits.context.len());
        let [starts, ends] = [0, 1].map(|side| softmax(logits.context.iter().chain(&logits.none).map(|it| it[side])));
        let spans = (0..count).flat_map(|first| (first..count).take(MAX_ANSWER_TOKENS).map(move |last| (first, last)));
        let mut spans = Vec::from_iter(spans.map(|(first, last)| (starts[first] * ends[last], first, last)));
        spans.sort_by(|a, b| b.0.total_cmp(&a.0));

        let mut distinct: Vec<Span> = vec![];
        for (score, first, last) in spans.into_iter().take(CANDIDATES) {
            let bytes = trimmed(self.text, words[first].start..words[last].end);
            match distinct.iter_mut().find(|span| self.reads_alike(&span.bytes, &bytes)) {
                Some(span) => span.score += score,
                None => distinct.push(Span { bytes, score }),
            }
        }
        let best = distinct.into_iter().reduce(|best, span| if span.score > best.score { span } else { best });
        (best.unwrap_or_default(), logits.none.map_or(0.0, |_| starts[count] * ends[count]))
    }

    fn reads_alike(&self, first: &Range<usize>, second: &Range<usize>) -> bool {
        let lowered = |bytes: &Range<usize>| self.text[bytes.clone()].chars().flat_map(char::to_lowercase);
        first == second || lowered(first).eq(lowered(second))
    }
}

fn softmax(logits: impl Iterator<Item = f32> + Clone) -> Vec<f32> {
    let greatest = logits.clone().fold(f32::MIN, f32::max);
    let powers = logits.map(|logit| (logit - greatest).exp());
    let sum: f32 = powers.clone().sum();
    powers.map(|power| power / sum).collect()
}
