//! The keys and values of the tokens so far, as a decoder sees them while it is traced.

use tegula_core::{Dim, Result};
use tegula_runtime::ops::{self, AttentionOptions};
use tegula_runtime::{Tensor, shape};

use super::layers::merge_heads;

#[derive(Clone, Copy)]
pub struct CacheShape {
    pub layers: usize,
    pub heads: usize,
    pub head_width: usize,
}

pub struct Cache {
    /// How many positions are filled.
    pub past: Dim,
    /// The keys of each layer, then its values, as `f32[1, heads, capacity, head width]`.
    pub entries: Vec<Tensor>,
}

impl Cache {
    /// Appends the new keys and values, and lets each query attend to those up to its own. Takes
    /// `[1, heads, count, head width]`, and gives `[1, count, width]`.
    pub fn attend(&mut self, layer: usize, [query, key, value]: [Tensor; 3], scale: f64) -> Result<Tensor> {
        let mut append = |entry: usize, new: &Tensor| {
            ops::slice_assign_(&mut self.entries[entry], shape![0, 0, &self.past, 0], new)?;
            ops::narrow(&self.entries[entry], 2, 0, &self.past + new.dim(2)?)
        };
        let (keys, values) = (append(2 * layer, &key)?, append(2 * layer + 1, &value)?);
        let options = AttentionOptions::default().scale(scale).causal(&self.past);
        merge_heads(&ops::attention(&query, &keys, &values, &options)?)
    }
}
