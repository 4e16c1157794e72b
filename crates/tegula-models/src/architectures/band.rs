//! Attention of each token to its neighbours on both sides, at a cost that is linear in a text's length.
//!
//! A long text is cut into overlapping blocks. Each is masked to the band and attends to itself, and each token takes
//! its result from a block that holds all its neighbours. Shorter texts, which may be packed, make one block.

use tegula_core::{DType, Dim, Result};
use tegula_runtime::ops::{self, AttentionOptions};
use tegula_runtime::{Tensor, shape};

use super::layers::{distances, merge_heads, split_heads};
use crate::batch::{LONGEST_BATCHED, Tokens};

pub struct Band {
    /// `i64[blocks, size]`: the tokens of each block.
    blocks: Tensor,
    /// `i64[length]`: where each token's result is, among those of all blocks.
    results: Tensor,
    options: AttentionOptions,
}

impl Band {
    /// A token sees those that are up to `radius` away.
    pub fn new(tokens: &Tokens, radius: usize) -> Result<Band> {
        let (length, overlap) = (tokens.ids.dim(1)?, 2 * radius);
        // Only a text that is alone in its batch is long enough for several blocks.
        let count = (tokens.mean_length()? - overlap).div_ceil(LONGEST_BATCHED.max(4 * overlap) - overlap).maximum(1);
        let step = (&length - overlap).maximum(1).div_ceil(&count);
        let size = (&step + overlap).minimum(&length);

        let range = |end: &Dim| ops::arange(0, end, 1, DType::I64);
        let start_of = |block: &Tensor| ops::minimum((block * &step)?, &length - &size);
        let blocks = (start_of(&range(&count)?)?.unsqueeze(1)? + range(&size)?)?;
        let block = ops::clamp(&ops::floor_divide((range(&length)? - radius as i64)?, &step)?, 0, &count - 1)?;
        let results = ((&block * &size)? + (range(&length)? - start_of(&block)?)?)?;
        let is_near = ops::le(&ops::abs(&distances(size)?)?, radius as i64)?;
        let band = ops::where_(&is_near, Tensor::scalar(0_f32), f64::NEG_INFINITY)?;
        Ok(Band { options: tokens.in_blocks(&blocks)?.attention_with(&band)?, blocks, results })
    }

    /// The query, key and value are `[rows, length, heads · width]`, as is the result.
    pub fn attend(&self, operands: &[Tensor; 3], heads: usize) -> Result<Tensor> {
        let in_blocks = |x| split_heads(&ops::index_select(x, 1, &self.blocks)?.flatten(0, 1)?, heads);
        let [query, key, value] = operands.each_ref().map(in_blocks);
        let attended = merge_heads(&ops::attention(&query?, &key?, &value?, &self.options)?)?;
        let ([rows, _, width], [count, size]) = (operands[0].dims()?, self.blocks.dims()?);
        ops::index_select(&attended.reshape(shape![rows, count * size, width])?, 1, &self.results)
    }
}
