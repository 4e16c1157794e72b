//! T5's learned bias on attention scores, by the distance between two tokens. MPNet has it too.

use tegula_core::{Dim, Result};
use tegula_runtime::{Tensor, ops};

use super::layers::distances;
use crate::files::Weights;

/// Near distances have a bucket each, and the others share buckets that grow geometrically.
pub struct Buckets {
    pub count: usize,
    /// Tokens that are this far apart, or further, share the last bucket.
    pub max_distance: usize,
    /// The most tokens in a text.
    pub longest: usize,
}

impl Buckets {
    /// `f32[heads, distances]`, for a decoder. Further keys take the last entry.
    pub fn backward(&self, table: &Weights) -> Result<Tensor> {
        by_head(table, (0..=self.reach()).map(|distance| self.bucket(distance, self.count)))
    }

    /// `f32[heads, length, length]`, for an encoder. Half of the buckets are for the keys that come after the query.
    pub fn both_ways(&self, table: &Weights, length: Dim) -> Result<Tensor> {
        let (reach, half) = (self.reach(), self.count / 2);
        let bucket = |distance: i64| self.bucket(distance.abs(), half) + if distance < 0 { half as i64 } else { 0 };
        let columns = (ops::clamp(&distances(length)?, -reach, reach)? + reach)?;
        ops::index_select(&by_head(table, (-reach..=reach).map(bucket))?, 1, &columns)
    }

    fn bucket(&self, distance: i64, count: usize) -> i64 {
        let (count, exact) = (count as i64, count as i64 / 2);
        let span = (self.max_distance as f64 / exact as f64).ln() as f32;
        let further = (distance as f32 / exact as f32).ln() / span * (count - exact) as f32;
        if distance < exact { distance } else { exact.saturating_add(further as i64).min(count - 1) }
    }

    /// The furthest distance that needs an entry of its own.
    fn reach(&self) -> i64 {
        self.max_distance.max(self.count).min(self.longest) as i64
    }
}

fn by_head(table: &Weights, buckets: impl Iterator<Item = i64>) -> Result<Tensor> {
    let buckets = Vec::from_iter(buckets);
    table.embedding(&Tensor::from_slice(&buckets, [buckets.len()])?)?.transpose(0, 1)
}
