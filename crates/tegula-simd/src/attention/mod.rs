//! Scaled dot-product attention in the style of FlashAttention: one block of keys at a time, so that the scores stay in
//! the cache.
//!
//! Both kernels take the same steps in the same order, over blocks that start at the same keys. So a query's result has
//! the same bits whatever the other queries, and however many hidden keys follow those that it sees.

mod few;
mod many;
mod nonfinite;

use std::ops::Range;

use crate::gemm::grid::share;
use crate::gemm::micro::panel_width;
use crate::window::Output;
use crate::{Cpu, Matrix, bf16};

/// The keys in a block. Their scores for one panel of queries roughly fill the L1 cache.
const KEYS: usize = 128;
/// The running maximum is updated only when a score exceeds it by this much, so the outputs seldom need rescaling.
const SLACK: f32 = 4.0;
/// The least work worth a second thread, in multiplications.
const THREAD_WORK: usize = 1 << 15;

/// A borrowed tensor of `[batch, heads, positions, width]`. Strides count elements, and may be 0.
#[derive(Clone, Copy, Debug)]
pub struct Heads<'a> {
    pub data: &'a [f32],
    pub shape: [usize; 4],
    pub strides: [usize; 4],
}

impl<'a> Heads<'a> {
    /// The matrix that serves query head `head` of `heads`.
    pub(crate) fn matrix(&self, batch: usize, head: usize, heads: usize) -> Matrix<'a, f32> {
        let ([_, own_heads, rows, cols], [batch_stride, head_stride, row_stride, col_stride]) =
            (self.shape, self.strides);
        let start = batch * batch_stride + head / (heads / own_heads) * head_stride;
        Matrix { data: self.data.get(start..).unwrap_or_default(), rows, cols, row_stride, col_stride }
    }
}

/// `softmax(scale * query · keyᵀ + mask) · value`.
#[derive(Clone, Copy, Debug)]
pub struct Attention<'a> {
    pub query: Heads<'a>,
    /// It may have fewer heads than the query (grouped-query attention). Each then serves several consecutive query
    /// heads.
    pub key: Heads<'a>,
    /// It has the key's heads, and may have another head size.
    pub value: Heads<'a>,
    /// `[batch, heads, queries, keys]`, which may hold -∞.
    pub mask: Option<Heads<'a>>,
    /// Shaped like the mask. Each element below +∞ replaces the masked score, as `masked_fill` does.
    pub replacements: Option<Heads<'a>>,
    pub scale: f32,
    /// Query `i` sees key `j` only if `j <= i + causal`. It goes with [`NanPolicy::SkipMasked`].
    pub causal: Option<isize>,
    pub nan_policy: NanPolicy,
    /// Splits the positions into sequences, each of which attends only to itself: where each starts, and the last ends.
    /// There must be as many keys as queries.
    pub starts: Option<&'a [usize]>,
    /// Whether the operands of both products may be rounded to `bf16`.
    pub allows_bf16: bool,
}

/// How masked keys are treated, and rows whose softmax is undefined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NanPolicy {
    /// Exactly by the formula, so a NaN key or value affects the result even if it is masked.
    Propagate,
    /// Likewise, but weights that are NaN become 0.
    ZeroWeights,
    /// A key that is masked with -∞ has no effect, nor has its value. A query that sees no key gives 0.
    SkipMasked,
}

/// Some of the queries that share a head of keys.
struct Task<'a> {
    query: Matrix<'a, f32>,
    key: Matrix<'a, f32>,
    value: Matrix<'a, f32>,
    mask: Option<Matrix<'a, f32>>,
    replacements: Option<Matrix<'a, f32>>,
    scale: f32,
    /// Query `i` of these sees the keys below `i * advance + horizon`.
    horizon: isize,
    /// 1, or 0 if the queries are one position of several heads.
    advance: usize,
    nan_policy: NanPolicy,
    rounding: Option<bf16::Unit>,
}

impl Task<'_> {
    /// Those of `keys` that `query` sees.
    fn visible(&self, query: usize, keys: Range<usize>) -> Range<usize> {
        keys.start
            ..(self.horizon + (query * self.advance) as isize).clamp(keys.start as isize, keys.end as isize) as usize
    }

    /// Whether the key and its value are left out for this query.
    fn hides(&self, query: usize, key: usize) -> bool {
        let is_masked = || self.mask.is_some_and(|mask| mask.at(query, key) == f32::NEG_INFINITY);
        self.visible(query, key..key + 1).is_empty() || self.nan_policy == NanPolicy::SkipMasked && is_masked()
    }

    /// What to multiply a row by when its weights have this sum.
    #[inline(always)]
    fn factor(&self, sum: f32) -> f32 {
        let if_masked = if self.nan_policy == NanPolicy::Propagate { f32::NAN } else { 0.0 };
        if sum == 0.0 { if_masked } else { 1.0 / sum }
    }
}

/// Writes `[batch, queries, heads, value width]`. With no keys at all, that is zeros.
#[allow(unsafe_code)]
pub fn attention<'a>(cpu: Cpu, attention: &Attention<'a>, out: &mut [f32]) {
    let Attention { query, key, value, mask, replacements, scale, causal, nan_policy, starts, allows_bf16 } =
        *attention;
    let ([batch, heads, queries, width], keys, value_width) = (query.shape, key.shape[2], value.shape[3]);
    assert_eq!(out.len(), batch * queries * heads * value_width, "the output has the wrong length");
    if out.is_empty() || keys == 0 {
        return out.fill(0.0);
    }
    let serves = |other: Heads, rows, cols| {
        other.shape == [batch, other.shape[1], rows, cols] && heads.is_multiple_of(other.shape[1])
    };
    let masks_fit = [mask, replacements]
        .into_iter()
        .flatten()
        .all(|mask| serves(mask, queries, keys) && [1, heads].contains(&mask.shape[1]));
    assert!(serves(key, keys, width) && serves(value, keys, value_width) && masks_fit, "the shapes do not agree");

    let whole = [0, queries];
    let (bounds, lanes, threads) = (starts.unwrap_or(&whole), cpu.isa.lanes(), cpu.pool.threads());
    let is_split = bounds.first() == Some(&0) && bounds.last() == Some(&queries) && bounds.is_sorted();
    assert!(is_split && (starts.is_none() || keys == queries), "the sequences do not fill the positions");

    let has_rows = [query, key, value].iter().all(|x| x.strides[3] == 1);
    let rounding = (allows_bf16 && has_rows).then(|| bf16::Unit::of(cpu.isa)).flatten().filter(|unit| !unit.is_amx);
    let is_few = |queries: usize| queries * 2 <= lanes && rounding.is_none();
    // In decoding, heads that share their keys take them together, as long as every thread has work.
    let shared = if queries == 1 && key.shape[1] == value.shape[1] { heads / key.shape[1] } else { 1 };
    let fits = |&count: &usize| shared.is_multiple_of(count) && is_few(count) && batch * heads / count >= threads;
    let together = (2..=shared).rfind(fits).unwrap_or(1);
    // Long blocks of queries read the keys fewer times, but every thread needs several.
    let fewest = (4 * threads - 3).div_ceil(batch * heads * (bounds.len() - 1));
    let blocks = Vec::from_iter(bounds.windows(2).flat_map(|bounds| {
        let (start, len) = (bounds[0], bounds[1] - bounds[0]);
        let count = len.div_ceil(many::MAX_QUERIES).max(fewest).min(len.div_ceil(panel_width(cpu.isa)));
        let seen = if starts.is_some() { start..start + len } else { 0..keys };
        let rows = (0..count).map(move |index| share(len, lanes, index, count));
        rows.map(move |rows| (start + rows.start..start + rows.end, seen.clone()))
    }));
    let horizon = causal.map_or(keys as isize, |causal| causal.clamp(-(queries as isize), keys as isize) + 1);
    let (out, groups) = (Output::new(out), heads / together);
    let task = |task: usize| {
        // Threads split sequences, whose rows they have just written, and otherwise heads.
        let (image, task) = (task / blocks.len() / groups, task % (blocks.len() * groups));
        let (block, group) = match starts {
            Some(_) => (task / groups, task % groups),
            None => (task % blocks.len(), task / blocks.len()),
        };
        let ((rows, seen), head) = (&blocks[block], group * together);
        let per_query = |x: Heads<'a>, cols: Range<usize>| {
            let part = x.matrix(image, head, heads).part(rows.clone(), cols);
            let row_stride = if x.shape[1] == 1 { 0 } else { x.strides[1] };
            if together > 1 { Matrix { rows: together, row_stride, ..part } } else { part }
        };
        let task = Task {
            query: per_query(query, 0..width),
            key: key.matrix(image, head, heads).part(seen.clone(), 0..width),
            value: value.matrix(image, head, heads).part(seen.clone(), 0..value_width),
            mask: mask.map(|mask| per_query(mask, seen.clone())),
            replacements: replacements.map(|replacements| per_query(replacements, seen.clone())),
            scale,
            horizon: horizon + rows.start as isize - seen.start as isize,
            advance: usize::from(together == 1),
            nan_policy,
            rounding,
        };
        let (count, stride) = (task.query.rows, if together > 1 { value_width } else { heads * value_width });
        let attend = if is_few(count) { few::attend } else { many::attend };
        let offset = ((image * queries + rows.start) * heads + head) * value_width;
        // SAFETY: each task has other queries or other heads.
        let mut out = unsafe { out.window(offset, count, value_width, stride) };
        attend(cpu.isa, &task, out.part(0..count, 0..value_width));
        if nonfinite::is_needed(cpu.isa, out.part(0..count, 0..value_width)) {
            nonfinite::repair(cpu.isa, &task, attend, out);
        }
    };
    let tasks = batch * groups * blocks.len();
    let work = (batch * heads * queries).saturating_mul(keys * (width + value_width));
    if work < THREAD_WORK { (0..tasks).for_each(task) } else { cpu.pool.run(tasks, task) }
}
