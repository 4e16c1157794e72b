//! The keys and values of the tokens so far, as a decoder sees them while it is traced.

use tegula_core::{Dim, Result};
use tegula_runtime::ops::{self, AttentionOptions};
use tegula_runtime::{Tensor, shape};

use super::layers::{merge_heads, positions};
use super::window::Window;

#[derive(Clone, Copy)]
pub struct CacheShape {
    pub layers: usize,
    pub heads: usize,
    pub head_width: usize,
}

pub struct Cache {
    /// How many positions are filled. The others hold anything, and are never read.
    pub past: Dim,
    /// Where the tokens that the model was given together start and end. A long prompt is run in parts, and must give
    /// what it would give whole.
    pub start: Dim,
    pub end: Dim,
    /// The keys of each layer, then its values, as `f32[1, heads, capacity, head width]`.
    pub entries: Vec<Tensor>,
}

impl Cache {
    /// Appends the new keys and values, and lets each query attend to those of its window, up to its own. Takes
    /// `[1, heads, count, head width]`, and gives `[1, count, width]`.
    pub fn attend(&mut self, layer: usize, new: [Tensor; 3], scale: f64, window: Window) -> Result<Tensor> {
        let [query, key, value] = new;
        let first = match window {
            Window::Full => Dim::from(0),
            Window::Sliding(size) => (&self.past - (size - 1)).maximum(0),
            Window::Cached(size) => (&self.start - (size - 1)).maximum(0),
        };
        let (count, earlier) = (query.dim(2)?, &self.past - &first);
        let mut append = |entry: usize, new: &Tensor| {
            ops::slice_assign_(&mut self.entries[entry], shape![0, 0, &self.past, 0], new)?;
            ops::narrow(&self.entries[entry], 2, &first, &earlier + &count)
        };
        let (keys, values) = (append(2 * layer, &key)?, append(2 * layer + 1, &value)?);
        let mut options = AttentionOptions::default().scale(scale).causal(&earlier);
        if let Window::Sliding(size) = window {
            let last_hidden = positions(&earlier - size, count)?.unsqueeze(1)?;
            options = options.mask(&ops::gt(&positions(0, keys.dim(2)?)?, &last_hidden)?);
        }
        merge_heads(&ops::attention(&query, &keys, &values, &options)?)
    }
}
