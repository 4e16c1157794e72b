//! The KV cache, as a decoder sees it while it is traced.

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
    /// How many positions are filled. The others hold anything, and are never seen.
    pub past: Dim,
    /// Where the tokens that the model was given together start and end. A long prompt is run in parts, and must give
    /// what it would give whole.
    pub start: Dim,
    pub end: Dim,
    /// If present, those three counts are only bounds.
    pub rounding: Option<Rounding>,
    /// The keys of each layer, then its values, as `[1, heads, capacity, head width]`.
    pub entries: Vec<Tensor>,
}

/// A GPU replays a step only if its extents stay the same. So for a single token, the counts are rounded up, and the
/// true position is data.
pub struct Rounding {
    /// The most by which the counts are too high.
    pub slack: Dim,
    /// The position of each new token, as `i64[count]`.
    pub positions: Tensor,
}

impl Cache {
    /// The position of each of `count` new tokens.
    pub fn positions(&self, count: Dim) -> Result<Tensor> {
        self.rounding.as_ref().map_or_else(|| positions(&self.past, count), |rounding| Ok(rounding.positions.clone()))
    }

    /// The true value of one of the counts, as `i64[1]`.
    pub fn exact(&self, count: &Dim) -> Result<Tensor> {
        match &self.rounding {
            None => positions(count, 1.into()),
            Some(rounding) => ops::narrow(&rounding.positions, 0, 0, 1)? + (count - &self.past),
        }
    }

    /// Appends the new keys and values, and lets each query attend to those of its window, up to its own. Takes
    /// `[1, heads, count, head width]`, and gives `[1, count, width]`.
    pub fn attend(&mut self, layer: usize, new: [Tensor; 3], scale: f64, window: Window) -> Result<Tensor> {
        let [query, key, value] = new;
        let slack = self.rounding.as_ref().map_or(Dim::ZERO, |rounding| rounding.slack.clone());
        let first = match window {
            Window::Full => Dim::from(0),
            Window::Sliding(size) => (&self.past - slack - (size - 1)).maximum(0),
            Window::Cached(size) => (&self.start - slack - (size - 1)).maximum(0),
        };
        let (count, earlier) = (query.dim(2)?, &self.past - &first);
        let mut append = |entry: usize, new: &Tensor| {
            let entry = &mut self.entries[entry];
            match &self.rounding {
                None => ops::slice_assign_(entry, shape![0, 0, &self.past, 0], new),
                Some(rounding) => {
                    ops::write_at_(entry, 2, &ops::narrow(&rounding.positions, 0, 0, 1)?.squeeze(0)?, new)
                }
            }?;
            ops::narrow(entry, 2, &first, &earlier + &count)
        };
        let (keys, values) = (append(2 * layer, &key)?, append(2 * layer + 1, &value)?);
        let mut options = AttentionOptions::default().scale(scale).causal(&earlier);
        if let Some(mask) = self.mask(window, count, || positions(first.clone(), keys.dim(2)?))? {
            options = options.mask(&mask);
        }
        merge_heads(&ops::attention(&query.cast(keys.dtype())?, &keys, &values, &options)?.cast(query.dtype())?)
    }

    /// Which keys the queries see, where the extents do not say it all. `keys` gives their positions.
    fn mask(&self, window: Window, count: Dim, keys: impl Fn() -> Result<Tensor>) -> Result<Option<Tensor>> {
        let last_hidden = match window {
            Window::Sliding(size) => Some((self.positions(count.clone())? - size as i64)?.unsqueeze(1)?),
            Window::Cached(size) if self.rounding.is_some() => Some((self.exact(&self.start)? - size as i64)?),
            _ => None,
        };
        let in_window = last_hidden.map(|last| ops::gt(keys()?, last)).transpose()?;
        let Some(rounding) = &self.rounding else { return Ok(in_window) };
        let filled = ops::le(keys()?, ops::narrow(&rounding.positions, 0, count - 1, 1)?)?;
        in_window.map_or(Ok(filled.clone()), |in_window| ops::and(in_window, &filled)).map(Some)
    }
}
