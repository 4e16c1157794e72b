//! Puts token sequences together for one run of a network: end to end, or padded to one length.

use tegula_core::{DType, Dim, Result};
use tegula_runtime::ops::{self, AttentionOptions, Reduction};
use tegula_runtime::{Tensor, TensorSpec, shape};

use crate::files::Sequence;

/// Enough rows to keep the matrix products at their best, and few enough for the activations to stay in cache.
const BATCH_TOKENS: usize = 1024;
/// A longer text runs alone. That suits networks that switch method for long inputs.
pub const LONGEST_BATCHED: usize = BATCH_TOKENS / 2;

/// The tokens of some texts. Packed, they are one row. Otherwise each text has a row, padded on the right.
#[derive(Clone)]
pub struct Tokens {
    /// `i64[rows, length]`, as are the types and the positions.
    pub ids: Tensor,
    /// Packed, `i64[texts + 1]`: where each text starts, and the last ends. Otherwise, 1 for a token and 0 for padding.
    pub bounds: Tensor,
    /// Which text of a pair each token is from.
    pub types: Tensor,
    pub positions: Tensor,
}

/// The token that pads a text.
#[derive(Clone, Copy)]
pub struct Padding {
    pub id: u32,
    /// As in RoBERTa: the position of padding is its id, and the other tokens count on from that.
    pub starts_positions: bool,
}

impl Tokens {
    /// What `transformers` and its exports call the tensors of padded texts.
    pub const NAMES: [&str; 4] = ["input_ids", "attention_mask", "token_type_ids", "position_ids"];

    /// Each text is padded to `length`, or with none they are packed. An empty one then gets one token of padding.
    pub fn new(texts: &[&Sequence], length: Option<usize>, padding: Padding) -> Result<Tokens> {
        let ([mut ids, mut mask, mut types, mut positions], mut starts) = ([const { vec![] }; 4], vec![0]);
        for text in texts {
            let mut counted = padding.id;
            for at in 0..length.unwrap_or(text.ids.len().max(1)) {
                let id = text.ids.get(at).copied().unwrap_or(padding.id);
                counted += u32::from(id != padding.id);
                ids.push(i64::from(id));
                mask.push(i64::from(at < text.ids.len()));
                types.push(text.types.get(at).copied().unwrap_or(0).into());
                positions.push(match padding.starts_positions {
                    true => if id == padding.id { id } else { counted }.into(),
                    false => at as i64,
                });
            }
            starts.push(ids.len() as i64);
        }
        let sizes = length.map_or([1, ids.len()], |length| [texts.len(), length]);
        let [ids, mask, types, positions] =
            [ids, mask, types, positions].map(|values| Tensor::from_slice(&values, sizes));
        let bounds = if length.is_some() { mask? } else { Tensor::from_slice(&starts, [starts.len()])? };
        Ok(Tokens { ids: ids?, bounds, types: types?, positions: positions? })
    }

    /// The inputs of a trace, in the order of [`into_list`](Self::into_list).
    pub fn specs(are_packed: bool) -> [TensorSpec; 4] {
        let rows = if are_packed { shape![1, "length"] } else { shape!["batch", "length"] };
        let mut specs = Tokens::NAMES.map(|name| TensorSpec::new(name, DType::I64, rows.clone()));
        if are_packed {
            specs[1] = TensorSpec::new("starts", DType::I64, shape!["starts"]);
        }
        specs
    }

    pub fn from_list(list: &[Tensor]) -> Tokens {
        let [ids, bounds, types, positions] = std::array::from_fn(|index| list[index].clone());
        Tokens { ids, bounds, types, positions }
    }

    pub fn into_list(self) -> [Tensor; 4] {
        [self.ids, self.bounds, self.types, self.positions]
    }

    fn are_packed(&self) -> bool {
        self.bounds.rank() == 1
    }

    /// Lets each token see only the tokens of its own text.
    pub fn attention(&self) -> Result<AttentionOptions> {
        if self.are_packed() {
            return Ok(AttentionOptions::default().packed(&self.bounds));
        }
        Ok(AttentionOptions::default().mask(&self.bounds.cast(DType::Bool)?.unsqueeze(1)?.unsqueeze(1)?))
    }

    /// The same, with a bias on the scores, which broadcasts to `[rows, heads, length, length]`.
    pub fn attention_with(&self, bias: &Tensor) -> Result<AttentionOptions> {
        if self.are_packed() {
            return Ok(self.attention()?.mask(bias));
        }
        let is_token = self.bounds.cast(DType::Bool)?.unsqueeze(1)?.unsqueeze(1)?;
        Ok(AttentionOptions::default().mask(&ops::where_(&is_token, bias, f64::NEG_INFINITY)?))
    }

    /// Padding counts as part of a text.
    pub fn mean_length(&self) -> Result<Dim> {
        let texts = if self.are_packed() { (self.bounds.dim(0)? - 1).maximum(1) } else { Dim::ONE };
        Ok(self.ids.dim(1)? / texts)
    }

    /// Each row as several, of the positions in `i64[blocks, size]`. Packed texts are one block, unless there is one.
    pub fn in_blocks(&self, blocks: &Tensor) -> Result<Tokens> {
        let cut = |x: &Tensor| ops::index_select(x, 1, blocks)?.flatten(0, 1);
        let bounds = if self.are_packed() { ops::minimum(&self.bounds, blocks.dim(1)?) } else { cut(&self.bounds) };
        Ok(Tokens { ids: cut(&self.ids)?, bounds: bounds?, types: cut(&self.types)?, positions: cut(&self.positions)? })
    }

    /// `[texts, width]`: the mean of each text's states.
    pub fn mean_states(&self, states: &Tensor) -> Result<Tensor> {
        if !self.are_packed() {
            let mask = self.bounds.cast(DType::F32)?.unsqueeze(2)?;
            return ops::sum(&(states * &mask)?, 1, false)? / ops::maximum(ops::sum(&mask, 1, false)?, 1)?;
        }
        let texts = self.bounds.dim(0)? - 1;
        let [starts, ends] = [ops::narrow(&self.bounds, 0, 0, &texts)?, ops::narrow(&self.bounds, 0, 1, &texts)?];
        let has_ended = ops::le(&ends, &ops::arange(0, states.dim(1)?, 1, DType::I64)?.unsqueeze(1)?)?;
        let text_of_token = ops::sum(&has_ended.cast(DType::I64)?, 1, false)?;
        let mut sums = ops::zeros(shape![texts, states.dim(2)?], DType::F32)?;
        ops::index_put_(&mut sums, &[&text_of_token], states.squeeze(0)?, Some(Reduction::Sum))?;
        sums / (ends - starts)?.cast(DType::F32)?.unsqueeze(1)?
    }

    /// `[texts, width]`: the state of each text's first token.
    pub fn first_states(&self, states: &Tensor) -> Result<Tensor> {
        if self.are_packed() { self.packed_states(states, &self.bounds) } else { ops::select(states, 1, 0) }
    }

    /// The same for each text's last token.
    pub fn last_states(&self, states: &Tensor) -> Result<Tensor> {
        if self.are_packed() {
            return self.packed_states(states, &(ops::roll(&self.bounds, 0, -1)? - 1)?);
        }
        let rows = ops::arange(0, states.dim(0)?, 1, DType::I64)?;
        ops::index(states, &[&rows, &(self.bounds.sum(1, false)? - 1)?])
    }

    /// `places` has one for each text, and then one more.
    fn packed_states(&self, states: &Tensor, places: &Tensor) -> Result<Tensor> {
        // The minimum shows the compiler that this selects fewer rows than there are, so that it computes no others.
        let texts = (self.bounds.dim(0)? - 1).minimum(states.dim(1)?);
        ops::index_select(states, 1, &ops::narrow(places, 0, 0, texts)?)?.squeeze(0)
    }
}

/// The positions of the sequences in each batch, the longest first. They are to be packed, unless there is a
/// `longest_padded`, and none is then padded to more than that.
pub fn group(sequences: &[Sequence], longest_padded: Option<usize>) -> Vec<Vec<usize>> {
    let length = |index: usize| sequences[index].ids.len();
    let mut order: Vec<usize> = (0..sequences.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(length(index)));
    let (mut batches, mut waiting) = (vec![], &order[..]);
    while let Some(&longest) = waiting.first() {
        let (longest, mut tokens) = (length(longest).max(1), 0);
        let fits = |&&index: &&usize| {
            tokens += if longest_padded.is_some() { longest } else { length(index).max(1) };
            // A sequence joins if at most a quarter of its row would be padding.
            let shortest =
                longest_padded.map_or(0, |most| if longest > most { longest } else { (3 * longest).div_ceil(4) });
            longest <= LONGEST_BATCHED && tokens <= BATCH_TOKENS && length(index) >= shortest
        };
        let (batch, rest) = waiting.split_at(waiting.iter().take_while(fits).count().max(1));
        batches.push(batch.to_vec());
        waiting = rest;
    }
    batches
}
