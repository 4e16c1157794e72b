//! Documents in the order of their relevance to a query.

use std::cmp::Ordering;

use serde::Serialize;
use tegula_core::{Result, bail};

use super::{Classification, Classifier, Input};

/// A document's place in the result of [`Classifier::rerank`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Ranked {
    /// Its position among the documents, from 0.
    pub index: usize,
    /// Its relevance, as in [`Label::score`](super::Label::score). Higher is better.
    pub score: f32,
    /// The model's raw output.
    #[serde(skip)]
    pub logit: f32,
    /// Whether the query or the document was cut to the model's length.
    #[serde(skip)]
    pub truncated: bool,
}

impl Ranked {
    /// The order of a ranking, by which several can be merged. Logits decide where scores have rounded to the same.
    pub fn best_first(&self, other: &Ranked) -> Ordering {
        other.score.total_cmp(&self.score).then(other.logit.total_cmp(&self.logit))
    }
}

impl Classifier {
    /// Scores each document against the query with a cross-encoder, and gives the most relevant first.
    pub fn rerank(&self, query: &str, documents: &[impl AsRef<str>]) -> Result<Vec<Ranked>> {
        let pairs = Vec::from_iter(documents.iter().map(|document| Input::Pair(query, document.as_ref())));
        let ranked = |(index, Classification { labels, truncated, .. })| match &labels[..] {
            [only] => Ok(Ranked { index, score: only.score, logit: only.logit, truncated }),
            _ => bail!(Unsupported, "the model has {} labels, and a reranker gives one score", labels.len()),
        };
        let mut ranking = self.classify(&pairs)?.into_iter().enumerate().map(ranked).collect::<Result<Vec<_>>>()?;
        ranking.sort_by(Ranked::best_first);
        Ok(ranking)
    }
}
