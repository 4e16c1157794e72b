//! A paged KV cache, which holds the keys and values of many sequences in one tensor for each layer.
//!
//! It is not public API: a cache's contents depend on its device, and a GPU does not check the indices.

use tegula_core::{Dim, Result, Shape};
use tegula_graph::Op;
pub use tegula_graph::op::PAGE;
use tegula_graph::op::{Exact, PagedAttention, slot_len};

use crate::Tensor;
use crate::dispatch::{apply, apply_in_place};

/// The shape of one layer's cache. `slots` must be whole pages.
pub fn cache_shape(heads: usize, slots: impl Into<Dim>, width: usize) -> Shape {
    Shape::from([heads.into(), slots.into(), slot_len(width).into()])
}

/// Where the tokens of a step are. All tensors are `i64`, and all but the table are `[tokens]`.
pub struct Paging {
    /// The pages of each sequence, as `[sequences, pages]`.
    pub table: Tensor,
    /// Each token's row of the table.
    pub sequences: Tensor,
    /// Each token's place in its sequence.
    pub positions: Tensor,
    /// Each token's place in the cache.
    pub slots: Tensor,
    /// The tokens come in runs of this many, each of which has consecutive positions in one sequence.
    pub run: Dim,
}

/// How a query and a key make a score.
#[derive(Clone, Copy, Debug)]
pub struct Scoring {
    /// The factor on their product.
    pub scale: f64,
    /// The score then becomes `cap * tanh(score / cap)`.
    pub soft_cap: Option<f64>,
}

impl Paging {
    /// Stores the tokens' keys and values, both `[1, heads, tokens, width]`.
    pub fn write(&self, cache: &mut Tensor, key: &Tensor, value: &Tensor) -> Result<()> {
        apply_in_place(Op::WritePages, cache, &[&self.slots, key, value])
    }

    /// Lets each token of `query`, `[1, heads, tokens, width]`, attend to its sequence, from its entry in `firsts` up
    /// to its own position.
    pub fn attend(&self, cache: &Tensor, query: &Tensor, firsts: &Tensor, scoring: Scoring) -> Result<Tensor> {
        let (scale, soft_cap) = (Exact(scoring.scale), scoring.soft_cap.map(Exact));
        let op = Op::PagedAttention(PagedAttention { scale, soft_cap, run: self.run.clone() });
        apply(op, &[query, cache, &self.table, &self.sequences, firsts, &self.positions])
    }
}
