//! Scaled dot-product attention, a block of keys at a time, so that the scores never leave the cache.

mod few;
mod many;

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
    /// It may have fewer heads than the query, and then each serves several consecutive ones.
    pub key: Heads<'a>,
    /// Likewise, and it may have another width.
    pub value: Heads<'a>,
    /// `[batch, heads, queries, keys]`, which may hold -∞.
    pub mask: Option<Heads<'a>>,
    pub scale: f32,
    /// Query `i` sees key `j` only if `j <= i + causal`.
    pub causal: Option<isize>,
    /// Whether a row whose scores are all -∞ gives 0 rather than NaN.
    pub zero_masked_rows: bool,
}

/// Some of the queries of one head.
struct Task<'a> {
    query: Matrix<'a, f32>,
    key: Matrix<'a, f32>,
    value: Matrix<'a, f32>,
    mask: Option<Matrix<'a, f32>>,
    scale: f32,
    /// Query `i` of these sees the keys below `i + horizon`.
    horizon: isize,
    /// What to multiply a row by when its weights sum to 0.
    masked_factor: f32,
}

impl Task<'_> {
    /// Those of `keys` that `query` sees.
    fn visible(&self, query: usize, keys: Range<usize>) -> Range<usize> {
        keys.start..(self.horizon + query as isize).clamp(keys.start as isize, keys.end as isize) as usize
    }

    #[inline(always)]
    fn factor(&self, sum: f32) -> f32 {
        if sum == 0.0 { self.masked_factor } else { 1.0 / sum }
    }
}

/// Writes `[batch, queries, heads, value width]`. With no keys at all, that is zeros.
#[allow(unsafe_code)]
pub fn attention(cpu: Cpu, attention: &Attention, out: &mut [f32]) {
    let Attention { query, key, value, mask, scale, causal, zero_masked_rows } = *attention;
    let ([batch, heads, queries, width], keys, value_width) = (query.shape, key.shape[2], value.shape[3]);
    assert_eq!(out.len(), batch * queries * heads * value_width, "the output has the wrong length");
    if out.is_empty() || keys == 0 {
        return out.fill(0.0);
    }
    let serves = |other: Heads, rows, cols| {
        other.shape == [batch, other.shape[1], rows, cols] && heads.is_multiple_of(other.shape[1])
    };
    let mask_fits = mask.is_none_or(|mask| serves(mask, queries, keys));
    assert!(serves(key, keys, width) && serves(value, keys, value_width) && mask_fits, "the shapes do not agree");

    let (lanes, threads) = (cpu.isa.lanes(), cpu.pool.threads());
    let is_few = queries * 2 <= lanes && query.strides[3] == 1 && key.strides[3] == 1;
    let panels = queries.div_ceil(panel_width(cpu.isa));
    // Long blocks read the keys fewer times, but every thread needs several.
    let blocks = queries.div_ceil(many::MAX_QUERIES).max((4 * threads - 3).div_ceil(batch * heads)).min(panels);
    let horizon = causal.map_or(keys as isize, |causal| causal.clamp(-(queries as isize), keys as isize) + 1);
    let masked_factor = if zero_masked_rows { 0.0 } else { f32::NAN };
    let out = Output::new(out);
    let task = |task: usize| {
        let (image, head, rows) =
            (task / blocks / heads, task / blocks % heads, share(queries, lanes, task % blocks, blocks));
        let task = Task {
            query: query.matrix(image, head, heads).part(rows.clone(), 0..width),
            key: key.matrix(image, head, heads),
            value: value.matrix(image, head, heads),
            mask: mask.map(|mask| mask.matrix(image, head, heads).part(rows.clone(), 0..keys)),
            scale,
            horizon: horizon + rows.start as isize,
            masked_factor,
        };
        let offset = ((image * queries + rows.start) * heads + head) * value_width;
        // SAFETY: each task has other queries or another head.
        let out = unsafe { out.window(offset, rows.len(), value_width, heads * value_width) };
        if is_few { few::attend(cpu.isa, &task, out) } else { many::attend(cpu.isa, &task, out) }
    };
    let tasks = batch * heads * blocks;
    let work = (batch * heads * queries).saturating_mul(keys * (width + value_width));
    if work < THREAD_WORK { (0..tasks).for_each(task) } else { cpu.pool.run(tasks, task) }
}
