//! Groups token sequences of like length, so that little of the work is padding.

use tegula_core::Result;
use tegula_runtime::Tensor;

use crate::files::Sequence;

/// Enough rows to keep the matrix products at their best, and few enough for the activations to stay in cache. A text
/// of over half this length runs alone, unpadded. That suits networks that switch method for long inputs.
const BATCH_TOKENS: usize = 1024;

/// Rows of tokens, padded on the right to one length. Each tensor is `i64[batch, length]`.
#[derive(Clone)]
pub struct Tokens {
    pub ids: Tensor,
    /// 1 for a token, and 0 for padding.
    pub mask: Tensor,
    /// Which text of a pair each token is from.
    pub types: Tensor,
}

impl Tokens {
    /// What `transformers` and its exports call the tensors.
    pub const NAMES: [&str; 3] = ["input_ids", "attention_mask", "token_type_ids"];

    pub fn new(rows: &[&Sequence], length: usize, padding: u32) -> Result<Tokens> {
        let column = |value: &dyn Fn(&Sequence, usize) -> Option<u32>, padding: u32| {
            let cells = rows.iter().flat_map(|row| (0..length).map(move |at| value(row, at).unwrap_or(padding)));
            Tensor::from_slice(&cells.map(i64::from).collect::<Vec<_>>(), [rows.len(), length])
        };
        Ok(Tokens {
            ids: column(&|row, at| row.ids.get(at).copied(), padding)?,
            mask: column(&|row, at| row.ids.get(at).map(|_| 1), 0)?,
            types: column(&|row, at| row.types.get(at).copied(), 0)?,
        })
    }
}

/// The positions of the sequences in each batch, the longest first. None is padded to more than `longest_padded`.
pub fn group(sequences: &[Sequence], longest_padded: usize) -> Vec<Vec<usize>> {
    let length = |index: usize| sequences[index].ids.len();
    let mut order: Vec<usize> = (0..sequences.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(length(index)));
    let (mut batches, mut waiting) = (vec![], &order[..]);
    while let Some(&longest) = waiting.first() {
        let longest = length(longest).max(1);
        // A sequence joins if at most a quarter of its row would be padding.
        let shortest = if longest > longest_padded { longest } else { (3 * longest).div_ceil(4) };
        let fits = |index: &&usize| length(**index) >= shortest;
        let (batch, rest) =
            waiting.split_at(waiting.iter().take(BATCH_TOKENS / longest).take_while(fits).count().max(1));
        batches.push(batch.to_vec());
        waiting = rest;
    }
    batches
}
