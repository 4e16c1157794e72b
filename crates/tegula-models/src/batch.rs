//! Groups token sequences of like length, so that little of the work is padding.

use tegula_core::Result;
use tegula_runtime::Tensor;
use tokenizers::Encoding;

/// Enough rows to keep the matrix products at their best, and few enough for the activations to stay in cache.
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

    pub fn named(&self) -> Vec<(&'static str, &Tensor)> {
        Tokens::NAMES.into_iter().zip([&self.ids, &self.mask, &self.types]).collect()
    }
}

/// Calls `run` on batches of the sequences. It gives a row for each, and the rows come back in the original order.
pub fn rows_for(
    sequences: &[Encoding],
    padding: u32,
    mut run: impl FnMut(&Tokens) -> Result<Tensor>,
) -> Result<Vec<Vec<f32>>> {
    let mut order: Vec<usize> = (0..sequences.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(sequences[index].len()));
    let (mut rows, mut waiting) = (vec![vec![]; sequences.len()], &order[..]);
    while let Some(&longest) = waiting.first() {
        let length = sequences[longest].len().max(1);
        // A sequence joins if at most a quarter of its row would be padding.
        let fits = |index: &&usize| 4 * sequences[**index].len() >= 3 * length;
        let count = waiting.iter().take(BATCH_TOKENS / length).take_while(fits).count().max(1);
        let (batch, rest) = waiting.split_at(count);
        let column = |field: fn(&Encoding) -> &[u32], padding: u32| {
            let row = |&index: &usize| field(&sequences[index]).iter().copied().chain(std::iter::repeat(padding));
            let values: Vec<i64> = batch.iter().flat_map(|index| row(index).take(length)).map(i64::from).collect();
            Tensor::from_slice(&values, [count, length])
        };
        let tokens = Tokens {
            ids: column(Encoding::get_ids, padding)?,
            mask: column(Encoding::get_attention_mask, 0)?,
            types: column(Encoding::get_type_ids, 0)?,
        };
        let values = run(&tokens)?.reshape([count as i64, -1])?.to_vec::<f32>()?;
        for (&index, row) in batch.iter().zip(values.chunks((values.len() / count).max(1))) {
            rows[index] = row.to_vec();
        }
        waiting = rest;
    }
    Ok(rows)
}

pub fn was_truncated(sequence: &Encoding) -> bool {
    !sequence.get_overflowing().is_empty()
}
