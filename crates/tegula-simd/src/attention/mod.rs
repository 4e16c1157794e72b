//! Scaled dot-product attention in the style of FlashAttention: one block of keys at a time, so that the scores stay in
//! the cache.

mod few;
mod many;
mod nonfinite;

use std::ops::Range;

use crate::gemm::grid::share;
use crate::gemm::micro::panel_width;
use crate::window::Output;
use crate::{Cpu, Matrix};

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
    fn matrix(&self, batch: usize, head: usize, heads: usize) -> Matrix<'a, f32> {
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

/// Some of the queries of one head.
struct Task<'a> {
    query: Matrix<'a, f32>,
    key: Matrix<'a, f32>,
    value: Matrix<'a, f32>,
    mask: Option<Matrix<'a, f32>>,
    replacements: Option<Matrix<'a, f32>>,
    scale: f32,
    /// Query `i` of these sees the keys below `i + horizon`.
    horizon: isize,
    nan_policy: NanPolicy,
}

impl Task<'_> {
    /// Those of `keys` that `query` sees.
    fn visible(&self, query: usize, keys: Range<usize>) -> Range<usize> {
        keys.start..(self.horizon + query as isize).clamp(keys.start as isize, keys.end as isize) as usize
    }

    /// Whether the key and its value are left out for this query.
    fn hides(&self, query: usize, key: usize) -> bool {
        let is_masked = || self.mask.is_some_and(|mask| mask.at(query, key) == f32::NEG_INFINITY);
        key as isize >= self.horizon + query as isize || self.nan_policy == NanPolicy::SkipMasked && is_masked()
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
    let Attention { query, key, value, mask, replacements, scale, causal, nan_policy } = *attention;
    let ([batch, heads, queries, width], keys, value_width) = (query.shape, key.shape[2], value.shape[3]);
    assert_eq!(out.len(), batch * queries * heads * value_width, "the output has the wrong length");
    if out.is_empty() || keys == 0 {
        return out.fill(0.0);
    }
    let serves = |other: Heads, rows, cols| {
        other.shape == [batch, other.shape[1], rows, cols] && heads.is_multiple_of(other.shape[1])
    };
    let masks_fit = [mask, replacements].into_iter().flatten().all(|mask| serves(mask, queries, keys));
    assert!(serves(key, keys, width) && serves(value, keys, value_width) && masks_fit, "the shapes do not agree");

    let (lanes, threads) = (cpu.isa.lanes(), cpu.pool.threads());
    let is_few = queries * 2 <= lanes && query.strides[3] == 1 && key.strides[3] == 1;
    let panels = queries.div_ceil(panel_width(cpu.isa));
    // Long blocks read the keys fewer times, but every thread needs several.
    let blocks = queries.div_ceil(many::MAX_QUERIES).max((4 * threads - 3).div_ceil(batch * heads)).min(panels);
    let horizon = causal.map_or(keys as isize, |causal| causal.clamp(-(queries as isize), keys as isize) + 1);
    let attend = if is_few { few::attend } else { many::attend };
    let out = Output::new(out);
    let task = |task: usize| {
        let (image, head, rows) =
            (task / blocks / heads, task / blocks % heads, share(queries, lanes, task % blocks, blocks));
        let per_score = |x: Heads<'a>| x.matrix(image, head, heads).part(rows.clone(), 0..keys);
        let task = Task {
            query: query.matrix(image, head, heads).part(rows.clone(), 0..width),
            key: key.matrix(image, head, heads),
            value: value.matrix(image, head, heads),
            mask: mask.map(per_score),
            replacements: replacements.map(per_score),
            scale,
            horizon: horizon + rows.start as isize,
            nan_policy,
        };
        let offset = ((image * queries + rows.start) * heads + head) * value_width;
        // SAFETY: each task has other queries or another head.
        let mut out = unsafe { out.window(offset, rows.len(), value_width, heads * value_width) };
        attend(cpu.isa, &task, out.part(0..rows.len(), 0..value_width));
        if nonfinite::is_needed(cpu.isa, out.part(0..rows.len(), 0..value_width)) {
            nonfinite::repair(cpu.isa, &task, attend, out);
        }
    };
    let tasks = batch * heads * blocks;
    let work = (batch * heads * queries).saturating_mul(keys * (width + value_width));
    if work < THREAD_WORK { (0..tasks).for_each(task) } else { cpu.pool.run(tasks, task) }
}
