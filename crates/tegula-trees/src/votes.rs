//! What the leaves of a tree add to the scores.

use std::ops::Add;

use crate::{Aggregate, Vote};

/// The type of the features and the scores.
pub trait Real: Copy + PartialOrd + Add<Output = Self> + Into<f64> + Send + Sync + 'static {
    fn of(number: f64) -> Self;
}

impl Real for f32 {
    #[inline(always)]
    fn of(number: f64) -> Self {
        number as f32
    }
}

impl Real for f64 {
    #[inline(always)]
    fn of(number: f64) -> Self {
        number
    }
}

impl Aggregate {
    /// A score before any vote.
    pub(crate) fn start<T: Real>(self) -> T {
        T::of(if self == Self::Sum { 0.0 } else { f64::NAN })
    }

    #[inline(always)]
    fn combine<T: Real>(self, score: T, weight: T) -> T {
        match self {
            Self::Sum => score + weight,
            Self::Min => T::of(score.into().min(weight.into())),
            Self::Max => T::of(score.into().max(weight.into())),
        }
    }

    pub(crate) fn finish<T: Real>(self, scores: &mut [T]) {
        if self != Self::Sum {
            scores.iter_mut().filter(|score| (**score).into().is_nan()).for_each(|score| *score = T::of(0.0));
        }
    }
}

pub enum Votes<T> {
    /// Each leaf adds a weight to the same target, as in boosting.
    Addends { target: usize, weights: Vec<T> },
    /// A leaf's targets and weights run from its start to the next leaf's.
    Lists { starts: Vec<usize>, votes: Vec<(usize, T)> },
}

impl<T: Real> Votes<T> {
    pub fn new(leaves: &[&[Vote]], aggregate: Aggregate) -> Self {
        let target = leaves[0].first().map_or(0, |vote| vote.target);
        let addend = |votes: &&[Vote]| match votes {
            [vote] if vote.target == target && aggregate == Aggregate::Sum => Some(T::of(vote.weight)),
            _ => None,
        };
        if let Some(weights) = leaves.iter().map(addend).collect() {
            return Self::Addends { target, weights };
        }
        let (mut starts, mut votes) = (vec![0], Vec::new());
        for leaf in leaves {
            // A random forest's leaves list every class, but most are pure.
            let counted = leaf.iter().filter(|vote| vote.weight != 0.0 || aggregate != Aggregate::Sum);
            votes.extend(counted.map(|vote| (vote.target, T::of(vote.weight))));
            starts.push(votes.len());
        }
        Self::Lists { starts, votes }
    }

    /// Counts the votes of each row's leaf in that row of `scores`.
    #[inline(always)]
    pub fn cast(&self, leaves: impl Iterator<Item = usize>, scores: &mut [T], targets: usize, aggregate: Aggregate) {
        match self {
            Self::Addends { weights, .. } if targets == 1 => {
                scores.iter_mut().zip(leaves).for_each(|(score, leaf)| *score = *score + weights[leaf]);
            }
            _ => {
                for (row, leaf) in scores.chunks_exact_mut(targets).zip(leaves) {
                    self.cast_one(leaf, row, aggregate);
                }
            }
        }
    }

    /// Counts the votes of one leaf of each tree in one row of scores.
    pub fn cast_each(trees: &[Self], leaves: &[u32], scores: &mut [T], aggregate: Aggregate) {
        let each = trees.iter().zip(leaves);
        let [score] = scores else {
            return each.for_each(|(votes, &leaf)| votes.cast_one(leaf as usize, scores, aggregate));
        };
        // A lone score stays in a register, so that no addition waits for a store.
        *score = each.fold(*score, |score, (votes, &leaf)| match votes {
            Self::Addends { weights, .. } => score + weights[leaf as usize],
            Self::Lists { .. } => {
                let mut scores = [score];
                votes.cast_one(leaf as usize, &mut scores, aggregate);
                scores[0]
            }
        });
    }

    #[inline(always)]
    fn cast_one(&self, leaf: usize, scores: &mut [T], aggregate: Aggregate) {
        match self {
            Self::Addends { target, weights } => scores[*target] = scores[*target] + weights[leaf],
            Self::Lists { starts, votes } => {
                for &(target, weight) in &votes[starts[leaf]..starts[leaf + 1]] {
                    scores[target] = aggregate.combine(scores[target], weight);
                }
            }
        }
    }
}
