//! Attention: one kernel for the many queries of a prompt, and one for the few of a decoding step.

mod decode;
mod prompt;

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::Backend;
use tegula_graph::op::{Attention, NanPolicy};

use super::launch::{Launch, VECTOR_BYTES, has_vector_rows, is_f32_or_half};
use crate::lower::WARP;
use crate::ops::Queue;

/// The sums of a wider head do not fit in registers.
const MAX_WIDTH: usize = 256;
/// Up to this many queries each read all keys for themselves, rather than pad a tile.
const MAX_DECODED_QUERIES: usize = 4;

/// The text of some files beside this one, after what all the kernels share.
macro_rules! source {
    ($($file:literal),*) => { concat!(include_str!("shared.cu"), $(include_str!($file)),*) };
}
use source;

/// `out` is `[batch, heads, queries, width]`, with the heads of each position side by side in memory.
pub fn attention(queue: &Queue, op: &Attention, inputs: &[&Array], out: &Array) -> Result<bool> {
    let Some(problem) = Problem::new(queue, op, inputs, out)? else { return Ok(false) };
    if problem.queries <= MAX_DECODED_QUERIES { decode::run(&problem) } else { prompt::run(&problem) }.map(|()| true)
}

/// An input, with its strides along the batch, the heads and the rows. Its rows are contiguous.
struct Operand {
    array: Array,
    strides: [usize; 3],
}

impl Operand {
    fn new(array: Array, sizes: [usize; 4]) -> Operand {
        let strides = array.layout().broadcast(&sizes).strides;
        Operand { array, strides: [0, 1, 2].map(|axis| if sizes[axis] > 1 { strides[axis] } else { 0 }) }
    }
}

struct Problem<'a> {
    queue: &'a Queue,
    op: &'a Attention,
    /// Query, key and value.
    factors: [Operand; 3],
    /// The mask and the replacements.
    terms: [Option<Operand>; 2],
    out: &'a Array,
    batch: usize,
    heads: usize,
    /// The query heads for each head of keys.
    served: usize,
    queries: usize,
    keys: usize,
    width: usize,
}

impl<'a> Problem<'a> {
    fn new(queue: &'a Queue, op: &'a Attention, inputs: &[&Array], out: &'a Array) -> Result<Option<Self>> {
        let [batch, heads, queries, width] = [0, 1, 2, 3].map(|axis| out.sizes()[axis]);
        let [key_heads, keys] = [1, 2].map(|axis| inputs[1].sizes()[axis]);
        let (scores, terms) = ([batch, heads, queries, keys], <[_; 2]>::from(op.operands(inputs)));
        let suits = queue.stream.gpu().runs_handwritten()
            && inputs.iter().all(|x| is_f32_or_half(x.dtype()))
            && inputs[1].sizes()[1..] == inputs[2].sizes()[1..]
            && width <= MAX_WIDTH
            && (width * out.dtype().size()).is_multiple_of(VECTOR_BYTES)
            && keys > 0
            && op.scale.0 as f32 > 0.0
            && terms.iter().flatten().all(|x| keys == 1 || x.layout().broadcast(&scores).strides[3] == 1);
        if !suits {
            return Ok(None);
        }
        let [query, key, value] = [0, 1, 2].map(|index| -> Result<_> {
            let (x, own) = (inputs[index], inputs[index].sizes());
            let array = if has_vector_rows(x) { queue.on_device(x) } else { queue.copy(x) };
            Ok(Operand::new(array?, [batch, own[1], own[2], width]))
        });
        let [mask, replacements] = terms.map(|x| x.map(|x| queue.on_device(x)).transpose());
        let terms = [mask?, replacements?].map(|x| x.map(|x| Operand::new(x, scores)));
        let (factors, served) = ([query?, key?, value?], heads / key_heads);
        Ok(Some(Problem { queue, op, factors, terms, out, batch, heads, served, queries, keys, width }))
    }

    fn dtype(&self) -> DType {
        self.out.dtype()
    }

    fn multiprocessors(&self) -> usize {
        self.queue.stream.gpu().info().multiprocessors.unwrap_or(1)
    }

    /// A launch that has been given all that `shared.cu` declares.
    fn launch(&self, name: &'static str, source: &'static str, splits: usize) -> Result<Launch<'a>> {
        let (mut launch, [query, key, value]) = (Launch::new(self.queue, name, source), &self.factors);
        // The query is passed as a placeholder for an absent operand, which is never read.
        let [mask, replacements] = self.terms.each_ref().map(|x| x.as_ref().unwrap_or(query));
        for operand in [query, key, value, mask, replacements] {
            launch.read(&operand.array)?.ints(operand.strides)?;
        }
        let nan_policy: usize = match self.op.nan_policy {
            NanPolicy::Propagate => 0,
            NanPolicy::ZeroWeights => 1,
            NanPolicy::SkipMasked => 2,
        };
        let past = self.op.causal.as_ref().and_then(|past| past.as_i64()).unwrap_or(i64::MAX);
        // A scale below 1 is applied to `f32` queries first, so that no product overflows where the score would not.
        let scale = self.op.scale.0 as f32;
        let (early, late) = if self.dtype() == DType::F32 && scale < 1.0 { (scale, 1.0) } else { (1.0, scale) };
        launch
            .element("T", self.dtype())
            .element("Mask", mask.array.dtype())
            .element("Replacement", replacements.array.dtype())
            .constant("WIDTH", self.width)
            .constant("IS_MASKED", self.terms[0].is_some())
            .constant("REPLACES", self.terms[1].is_some())
            .constant("NAN_POLICY", nan_policy)
            .ints([self.heads, self.served, self.queries, self.keys])?
            .ints([past.clamp(-(self.queries as i64), self.keys as i64), splits as i64])?
            .float(early)
            .float(late);
        Ok(launch)
    }
}
