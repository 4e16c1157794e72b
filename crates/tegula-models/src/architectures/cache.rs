//! The KV cache, as a decoder sees it while it is traced.

use tegula_core::Result;
pub use tegula_runtime::paged::Scoring;
use tegula_runtime::paged::{self, Paging};
use tegula_runtime::{Tensor, ops};

use super::layers::merge_heads;
use super::window::Window;

#[derive(Clone, Copy)]
pub struct CacheShape {
    pub layers: usize,
    pub heads: usize,
    pub head_width: usize,
}

/// How far a token's keys and values depend on nothing but the tokens before it.
#[derive(Clone, Copy)]
pub struct Steadiness {
    /// Up to this length, a text gives the same logits whether it is read at once or a token at a time.
    pub length: usize,
    /// Whether a text that grows past it is read again, once, so that all its keys are rotated alike.
    pub rereads: bool,
}

impl Steadiness {
    pub const ALWAYS: Steadiness = Steadiness { length: usize::MAX, rereads: false };
}

/// The tokens of a step may belong to many sequences. Each `Tensor` but the entries is `i64[count]`, one for each token.
pub struct Cache {
    pub positions: Tensor,
    /// The length of a token's text before and after the tokens that it was given with. A long prompt is run in
    /// chunks, and must give what it would give whole.
    pub starts: Tensor,
    pub lengths: Tensor,
    /// Where each token's key and value go.
    pub slots: Tensor,
    pub paging: Paging,
    /// Where the tokens find the keys of their sources, which an encoder has read. They lie in pages too.
    pub sources: Paging,
    /// The pages of each layer.
    pub entries: Vec<Tensor>,
}

impl Cache {
    /// Stores the new keys and values, and lets each query attend to those of its window, up to its own. Takes
    /// `[1, heads, count, head width]`, and gives `[1, count, width]`.
    pub fn attend(&mut self, layer: usize, new: [Tensor; 3], scoring: &Scoring, window: Window) -> Result<Tensor> {
        let [query, key, value] = new;
        let firsts = match window {
            Window::Full => ops::minimum(&self.positions, 0),
            Window::Sliding(size) => ops::maximum((&self.positions - (size as i64 - 1))?, 0),
            Window::Cached(size) => ops::maximum((&self.starts - (size as i64 - 1))?, 0),
        };
        paged::write(&mut self.entries[layer], &self.slots, &key, &value)?;
        merge_heads(&self.paging.attend(&self.entries[layer], &query, &firsts?, scoring)?)
    }

    /// Cross-attention: lets each query attend to the whole of its source.
    pub fn attend_to_source(&self, layer: usize, query: &Tensor, scoring: &Scoring) -> Result<Tensor> {
        merge_heads(&self.sources.attend(&self.entries[layer], query, &ops::minimum(&self.positions, 0)?, scoring)?)
    }
}
