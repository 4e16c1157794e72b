//! DeBERTa's attention, whose scores also match a token's content against its distance from the other token.

use tegula_core::{DType, Dim, Result};
use tegula_runtime::{Tensor, ops};

use super::layers::{distances, merge_heads, split_heads};
use crate::batch::Tokens;
use crate::files::{Config, Weights};

const MAX_DISTANCE: usize = 1 << 20;

pub struct Disentangled {
    /// The bucket of each distance from 0 on, up to the first that is past the table of embeddings.
    buckets: Vec<i64>,
    /// The table's rows for each direction.
    span: usize,
    /// Whether queries are matched against distances, and whether keys are.
    terms: [bool; 2],
    is_relative: bool,
    /// Whether distances are projected by the same layers as tokens.
    shares_projections: bool,
}

/// What the layers of one run share.
pub struct Distances {
    /// `f32[1, 2 · span, width]`.
    embeddings: Tensor,
    /// How many rows on each side of the table's middle these texts can need.
    reach: Dim,
    /// `i64[length, length]`: for a query and a key, where each term is among a head's flattened products.
    places: [Tensor; 2],
}

impl Disentangled {
    pub fn new(config: &Config) -> Result<Disentangled> {
        let terms: Vec<String> = match config.raw("pos_att_type").as_str() {
            Some(terms) => terms.split('|').map(|term| term.trim().to_lowercase()).collect(),
            None => config.or("pos_att_type", vec![])?,
        };
        let positive =
            |key| Ok::<_, tegula_core::Error>(usize::try_from(config.or(key, -1_i32)?).ok().filter(|&it| it > 0));
        let furthest = positive("max_relative_positions")?.unwrap_or(config.size_or("max_position_embeddings", 512)?);
        let count = positive("position_buckets")?;
        let span = count.unwrap_or(furthest);
        let bucket = |distance: usize| count.map_or(distance as i64, |count| log_bucket(distance, count, furthest));
        let Some(last) = (0..=MAX_DISTANCE).position(|distance| bucket(distance) >= span as i64) else {
            return Err(config.invalid(format_args!("{span} buckets cannot cover {furthest} relative positions")));
        };
        Ok(Disentangled {
            buckets: (0..=last).map(|distance| bucket(distance).clamp(0, span as i64)).collect(),
            span,
            terms: ["c2p", "p2c"].map(|wanted| terms.iter().any(|term| term == wanted)),
            is_relative: config.or("relative_attention", false)?,
            shares_projections: config.or("share_att_key", false)?,
        })
    }

    /// `embeddings` gives the table, if the model has one.
    pub fn distances(&self, length: Dim, embeddings: impl FnOnce() -> Result<Tensor>) -> Result<Option<Distances>> {
        if !self.is_relative || self.terms == [false; 2] {
            return Ok(None);
        }
        // Short texts need only the middle of the table, unless buckets run ahead of their distances.
        let runs_ahead = self.buckets.iter().zip(0..).any(|(&bucket, distance)| bucket > distance);
        let reach = if runs_ahead { self.span.into() } else { length.minimum(self.span) };
        let signed = self.buckets[1..].iter().rev().map(|bucket| -bucket).chain(self.buckets.iter().copied());
        let (signed, last) = (Vec::from_iter(signed), self.buckets.len() as i64 - 1);
        let entries = (ops::clamp(&distances(length.clone())?, -last, last)? + last)?;
        let buckets = ops::index_select(&Tensor::from_slice(&signed, [signed.len()])?, 0, &entries)?;
        let columns = ops::minimum((buckets + &reach)?, &reach * 2 - 1)?;
        let rows = (ops::arange(0, length, 1, DType::I64)? * (&reach * 2))?;
        let places = [(&columns + rows.unsqueeze(1)?)?, (&columns + rows)?];
        Ok(Some(Distances {
            embeddings: ops::narrow(&embeddings()?, 0, 0, 2 * self.span)?.unsqueeze(0)?,
            reach,
            places,
        }))
    }

    pub fn attend(
        &self,
        w: &Weights,
        x: &Tensor,
        heads: usize,
        tokens: &Tokens,
        distances: Option<&Distances>,
    ) -> Result<Tensor> {
        let [query, key, value] =
            ["query_proj", "key_proj", "value_proj"].map(|it| split_heads(&w.at(it).linear(x)?, heads));
        let (query, key) = (query?, key?);
        let terms = 1 + self.terms.iter().filter(|&&is_used| is_used).count();
        let scale = (terms as f64 * query.dim(3)?.as_i64().unwrap_or(1) as f64).sqrt().recip();
        let options = match distances {
            Some(distances) => tokens.attention_with(&self.bias(w, [&query, &key], heads, scale, distances)?)?,
            None => tokens.attention()?,
        };
        merge_heads(&ops::attention(&query, &key, &value?, &options.scale(scale))?)
    }

    /// `f32[rows, heads, length, length]`.
    fn bias(
        &self,
        w: &Weights,
        contents: [&Tensor; 2],
        heads: usize,
        scale: f64,
        distances: &Distances,
    ) -> Result<Tensor> {
        let Distances { embeddings, reach, places } = distances;
        let projections =
            if self.shares_projections { ["key_proj", "query_proj"] } else { ["pos_key_proj", "pos_query_proj"] };
        let term = |side: usize| {
            // All but the narrowing is constant, and is done once at load.
            let projected = (split_heads(&w.at(projections[side]).linear(embeddings)?, heads)? * scale)?;
            let needed = ops::narrow(&ops::contiguous(&projected.transpose(2, 3)?)?, 3, -reach + self.span, reach * 2)?;
            ops::index_select(&ops::matmul(contents[side], &needed)?.flatten(2, 3)?, 2, &places[side])
        };
        match self.terms {
            [true, true] => term(0)? + term(1)?,
            [of_queries, _] => term(usize::from(!of_queries)),
        }
    }
}

/// Near distances have a bucket each, and the others share buckets that grow geometrically. This is in `f32`, as in
/// training, since rounding decides the distances at a bucket's edge.
fn log_bucket(distance: usize, count: usize, furthest: usize) -> i64 {
    let exact = count / 2;
    let log = |distance: usize| (distance as f32 / exact as f32).ln();
    let further = (log(distance) / log(furthest - 1) * (exact as f32 - 1.0)).ceil();
    if distance <= exact { distance as i64 } else { (further + exact as f32) as i64 }
}
