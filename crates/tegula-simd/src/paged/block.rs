//! Attention of some rows to one block of keys, and the merging of blocks.
//!
//! A row's *part* is its weighted sum of values, in whole panels, then the sum of the weights and the greatest score.

use std::ops::Range;

use super::product::{Product, Segment, TILE_ROWS, kernel, tile_rows};
use super::{BLOCK, PAGE, PagedAttention, Token};
use crate::vector::functions::{exp, exponentials, greatest};
use crate::vector::{MAX_LANES, Vector, vectorized};
use crate::{Isa, math, scratch};

/// The queries of one task.
pub struct Rows<'a> {
    isa: Isa,
    attention: &'a PagedAttention<'a>,
    head: usize,
    rows: Range<usize>,
    /// The query heads for each head of the cache.
    group: usize,
    /// Where a part has the sum of its weights.
    sum_at: usize,
    /// All the keys that any row sees.
    keys: Range<usize>,
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.clamp(b.start, b.end)..a.end.max(a.start).clamp(b.start, b.end)
}

fn hull(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// The pages, or the blocks, of this length that hold some keys.
fn holding(keys: &Range<usize>, len: usize) -> Range<usize> {
    if keys.is_empty() { 0..0 } else { keys.start / len..keys.end.div_ceil(len) }
}

impl<'a> Rows<'a> {
    pub fn new(isa: Isa, attention: &'a PagedAttention<'a>, head: usize, rows: Range<usize>) -> Self {
        let (layout, group) = (attention.layout, attention.query.shape[1] / attention.layout.heads);
        let seen = attention.tokens[holding(&rows, group)].iter().map(|token| token.sees.clone());
        let keys = seen.reduce(hull).unwrap_or_default();
        Rows { isa, attention, head, rows, group, sum_at: layout.width.next_multiple_of(PAGE), keys }
    }

    fn part_len(&self) -> usize {
        self.sum_at + MAX_LANES
    }

    /// The length of all the rows' parts.
    pub fn len(&self) -> usize {
        self.rows.len() * self.part_len()
    }

    pub fn blocks(&self) -> Range<usize> {
        holding(&self.keys, BLOCK)
    }

    fn token(&self, index: usize) -> &Token<'a> {
        &self.attention.tokens[(self.rows.start + index) / self.group]
    }

    /// Adds a row's bias to its scores for some keys.
    fn add_bias(&self, index: usize, keys: Range<usize>, scores: &mut [f32]) {
        let PagedAttention { bias, query, .. } = self.attention;
        let (head, len) =
            (self.head * self.group + (self.rows.start + index) % self.group, bias.len() / query.shape[1]);
        let (bias, last) = (&bias[head * len..][..len], self.token(index).sees.end - 1);
        scores.iter_mut().zip(keys).for_each(|(score, key)| *score += bias[(last - key).min(len - 1)]);
    }

    /// The keys and the values in one of the sequence's pages.
    fn page(&self, index: usize) -> (&'a [u8], &'a [u8]) {
        self.attention.layout.page(self.attention.cache, self.head, self.token(0).pages[index])
    }

    /// Lends parts into which nothing has been merged.
    pub fn with_totals(&self, f: impl FnOnce(&mut [f32])) {
        scratch::with([self.len()], |[totals]| {
            totals.fill(0.0);
            totals.chunks_exact_mut(self.part_len()).for_each(|total| total[self.sum_at + 1] = f32::MIN);
            f(totals);
        });
    }

    /// Calls `visit` with the rows' parts for each of these blocks.
    pub fn for_each_block(&self, blocks: Range<usize>, mut visit: impl FnMut(&[f32])) {
        let (PagedAttention { query, scale, layout, .. }, count) = (*self.attention, self.rows.len());
        let lens = [count * layout.width, self.len(), TILE_ROWS * BLOCK, TILE_ROWS * BLOCK];
        scratch::with(lens, |[queries, parts, scores, weights]| {
            for (row, scaled) in self.rows.clone().zip(queries.chunks_exact_mut(layout.width)) {
                let head = self.head * self.group + row % self.group;
                query.matrix(0, head, query.shape[1]).copy_row(row / self.group, scaled);
                scaled.iter_mut().for_each(|value| *value *= scale);
            }
            for block in blocks {
                parts.fill(0.0);
                let mut first = 0;
                while first < count {
                    let (rows, keys) = (tile_rows(count - first), block * BLOCK..(block + 1) * BLOCK);
                    let seen = std::array::from_fn(|r| overlap(&self.token(first + r.min(rows - 1)).sees, &keys));
                    let tile = Tile { of: self, first, rows, start: keys.start, seen };
                    let parts = &mut parts[first * self.part_len()..];
                    tile.score(&queries[first * layout.width..], scores);
                    tile.weigh(scores, weights, parts);
                    tile.add_values(weights, parts);
                    first += rows;
                }
                visit(parts);
            }
        });
    }

    pub fn merge(&self, totals: &mut [f32], parts: &[f32]) {
        let (len, sum_at) = (self.part_len(), self.sum_at);
        vectorized!(self.isa, V => {
            for (total, part) in totals.chunks_exact_mut(len).zip(parts.chunks_exact(len)) {
                if part[sum_at] != 0.0 {
                    let (old, new) = (total[sum_at + 1], part[sum_at + 1]);
                    let peak = old.max(new);
                    let [decay, weight] = exp([V::splat(old - peak), V::splat(new - peak)]);
                    for (total, part) in total.chunks_exact_mut(V::LANES).zip(part.chunks_exact(V::LANES)) {
                        V::load(part).mul_add(weight, V::load(total) * decay).store(total);
                    }
                    // These lanes held no sums.
                    total[sum_at + 1] = peak;
                }
            }
        });
    }

    pub fn finish(&self, totals: &[f32], index: usize, out: &mut [f32]) {
        let total = &totals[index * self.part_len()..];
        let factor = if total[self.sum_at] == 0.0 { 0.0 } else { total[self.sum_at].recip() };
        out.iter_mut().zip(total).for_each(|(out, sum)| *out = sum * factor);
    }
}

/// The rows that are multiplied together, and one block of keys.
struct Tile<'a> {
    of: &'a Rows<'a>,
    /// Its first row.
    first: usize,
    rows: usize,
    /// The block's first key.
    start: usize,
    /// The keys of the block that each row sees. The last row stands in for absent ones.
    seen: [Range<usize>; TILE_ROWS],
}

impl Tile<'_> {
    /// Only a block's first tile has to wait for memory.
    fn prefetches(&self) -> bool {
        self.first == 0
    }

    fn score(&self, queries: &[f32], scores: &mut [f32]) {
        let layout = self.of.attention.layout;
        let multiply = kernel(self.of.isa, layout.is_half, self.rows);
        let any = self.seen.iter().filter(|keys| !keys.is_empty()).cloned().reduce(hull).unwrap_or_default();
        for index in holding(&any, PAGE) {
            let (keys, values) = self.of.page(index);
            multiply(Product {
                a: queries,
                a_stride: layout.width,
                segments: &[Segment { rows: keys, upcoming: if self.prefetches() { values } else { keys } }],
                out: &mut scores[index * PAGE - self.start..],
                out_stride: BLOCK,
                accumulates: false,
            });
        }
    }

    fn weigh(&self, scores: &mut [f32], weights: &mut [f32], parts: &mut [f32]) {
        let (sum_at, soft_cap) = (self.of.sum_at, self.of.attention.soft_cap);
        vectorized!(self.of.isa, V => {
            for (r, keys) in self.seen[..self.rows].iter().enumerate().filter(|(_, keys)| !keys.is_empty()) {
                // Whole pages have no odd ends, and what a row does not see gets a weight of 0.
                let (pages, at) = (holding(keys, PAGE), |key: usize| r * BLOCK + key - self.start);
                let (whole, own) = (at(pages.start * PAGE)..at(pages.end * PAGE), at(keys.start)..at(keys.end));
                if let Some(cap) = soft_cap {
                    scores[whole.clone()].iter_mut().for_each(|score| *score = cap * math::tanh(*score / cap));
                }
                if !self.of.attention.bias.is_empty() {
                    self.of.add_bias(self.first + r, keys.clone(), &mut scores[own.clone()]);
                }
                scores[whole.start..own.start].fill(f32::NEG_INFINITY);
                scores[own.end..whole.end].fill(f32::NEG_INFINITY);
                let (peak, part) = (greatest::<V>(&scores[whole.clone()]), &mut parts[r * self.of.part_len()..]);
                part[sum_at] = exponentials::<V>(&scores[whole.clone()], peak, &mut weights[whole]);
                part[sum_at + 1] = peak;
            }
        });
    }

    /// A weight of 0 would not hide a value that is NaN, so the rows go together only over the keys that they all see.
    fn add_values(&self, weights: &[f32], parts: &mut [f32]) {
        let common = self.seen.iter().fold(self.seen[0].clone(), |common, keys| overlap(keys, &common));
        let own = || self.seen[..self.rows].iter().enumerate();
        for (r, keys) in own() {
            self.add(r..r + 1, keys.start..keys.end.min(common.start), weights, parts);
        }
        self.add(0..self.rows, common.clone(), weights, parts);
        for (r, keys) in own() {
            self.add(r..r + 1, keys.start.max(common.end)..keys.end, weights, parts);
        }
    }

    fn add(&self, rows: Range<usize>, keys: Range<usize>, weights: &[f32], parts: &mut [f32]) {
        if keys.is_empty() {
            return;
        }
        let (layout, pages) = (self.of.attention.layout, holding(&keys, PAGE));
        let (multiply, row_bytes) = (kernel(self.of.isa, layout.is_half, rows.len()), layout.row_bytes());
        // The values of each page, and the keys that the next block has in its place.
        let mut sources = [(&[][..], None); BLOCK / PAGE];
        for (source, index) in sources.iter_mut().zip(pages.clone()) {
            let later = Some(index + BLOCK / PAGE).filter(|later| self.prefetches() && later * PAGE < self.of.keys.end);
            *source = (self.of.page(index).1, later.map(|later| self.of.page(later).0));
        }
        for col in (0..layout.width).step_by(PAGE) {
            let mut segments = [Segment::default(); BLOCK / PAGE];
            for ((segment, (values, later)), index) in segments.iter_mut().zip(sources).zip(pages.clone()) {
                let (within, first) = (overlap(&keys, &(index * PAGE..(index + 1) * PAGE)), index * PAGE);
                let rows = &values[(col + within.start - first) * row_bytes..][..within.len() * row_bytes];
                *segment = Segment { rows, upcoming: later.map_or(rows, |keys| &keys[col * row_bytes..]) };
            }
            multiply(Product {
                a: &weights[rows.start * BLOCK + keys.start - self.start..],
                a_stride: BLOCK,
                segments: &segments[..pages.len()],
                out: &mut parts[rows.start * self.of.part_len() + col..],
                out_stride: self.of.part_len(),
                accumulates: true,
            });
        }
    }
}
