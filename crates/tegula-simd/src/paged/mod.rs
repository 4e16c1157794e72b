//! Attention over a paged KV cache, for the tokens of many sequences at once.
//!
//! Each block of keys gets a softmax of its own, and the blocks are then merged in order. Blocks start at fixed
//! positions, and every sum is one chain. So a query's result has the same bits whatever the other queries, and whether
//! or not threads split its keys.

mod block;
mod pages;
mod product;

use std::ops::Range;

use self::block::Rows;
pub use self::pages::{Layout, PAGE, slot_len, store};
use crate::Cpu;
use crate::attention::Heads;
use crate::matrix::blocks;
use crate::window::Output;

/// The keys in a block.
const BLOCK: usize = 8 * PAGE;
/// The rows of a task, which share each block while it is in the second-level cache.
const TASK_ROWS: usize = 48;
/// With fewer tasks than this for each thread, they would not come out even, so their keys are split too.
const TASKS_PER_THREAD: usize = 4;
/// Tasks with more rows are not split, since their partial results would outgrow the caches.
const MAX_SPLIT_ROWS: usize = 16;

/// A token, and the keys that it sees.
#[derive(Clone, Debug)]
pub struct Token<'a> {
    /// The pages of its sequence, in order.
    pub pages: &'a [usize],
    /// Positions in that sequence.
    pub sees: Range<usize>,
}

/// `softmax(scale * query · keyᵀ) · value`.
#[derive(Clone, Copy, Debug)]
pub struct PagedAttention<'a> {
    /// `[1, heads, tokens, width]`. Each head of the cache serves several consecutive ones.
    pub query: Heads<'a>,
    pub tokens: &'a [Token<'a>],
    pub layout: Layout,
    pub cache: &'a [u8],
    pub scale: f32,
    /// A score becomes `cap * tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// `[heads, distances]`, or empty. It is then added, by how far the key is before the last one that the token sees.
    /// Keys that are further than it reaches take its last entry.
    pub bias: &'a [f32],
}

/// Some of the queries of one sequence that share a head of the cache. Rows count through a token's heads first.
struct Task {
    head: usize,
    rows: Range<usize>,
}

/// Writes `[tokens, heads, width]`. A token that sees no key gives 0.
#[allow(unsafe_code)]
pub fn attend(cpu: Cpu, attention: &PagedAttention, out: &mut [f32]) {
    let (layout, tokens, heads) = (attention.layout, attention.tokens, attention.query.shape[1]);
    assert_eq!(attention.query.shape, [1, heads, tokens.len(), layout.width], "the query has the wrong shape");
    assert_eq!(out.len(), tokens.len() * heads * layout.width, "the output has the wrong length");
    if out.is_empty() {
        return;
    }
    assert!(heads.is_multiple_of(layout.heads), "the heads cannot be shared out");
    let (group, threads, out) = (heads / layout.heads, cpu.pool.threads(), Output::new(out));
    let tasks = tasks(tokens, layout.heads, group);
    let write = |task: &Task, rows: &Rows, totals: &[f32]| {
        for (index, row) in task.rows.clone().enumerate() {
            let offset = (row / group * heads + task.head * group + row % group) * layout.width;
            // SAFETY: each pair of a head and a row is in one task.
            let mut out = unsafe { out.window(offset, 1, layout.width, layout.width) };
            rows.finish(totals, index, out.row(0));
        }
    };
    let rows_of = |task: &Task| Rows::new(cpu.isa, attention, task.head, task.rows.clone());

    let is_short = |task: &Task| task.rows.len() <= MAX_SPLIT_ROWS;
    let splits = threads > 1 && tasks.len() < TASKS_PER_THREAD * threads && tasks.iter().all(is_short);
    if !splits || tokens.iter().all(|token| token.sees.end <= BLOCK) {
        return cpu.pool.run(tasks.len(), |index| {
            let rows = rows_of(&tasks[index]);
            rows.with_totals(|totals| {
                rows.for_each_block(rows.blocks(), |parts| rows.merge(totals, parts));
                write(&tasks[index], &rows, totals);
            });
        });
    }

    // Each thread takes an equal run of all the tasks' blocks.
    let all = Vec::from_iter(tasks.iter().map(rows_of));
    let (count, len) = (all.iter().map(|rows| rows.blocks().len()).sum::<usize>(), all.iter().map(Rows::len).max());
    let (share, len) = (count.div_ceil(threads), len.unwrap_or(0));
    let mut saved = vec![0.0; count * len];
    cpu.pool.for_each_chunk(&mut saved, share * len, |thread, saved| {
        let (mut saved, mut skipped) = (saved.chunks_exact_mut(len), thread * share);
        for rows in &all {
            let own = rows.blocks();
            let first = own.end.min(own.start + skipped);
            skipped -= first - own.start;
            rows.for_each_block(first..own.end.min(first + saved.len()), |parts| {
                saved.next().expect("no more blocks were asked for")[..parts.len()].copy_from_slice(parts);
            });
        }
    });
    let mut saved = saved.chunks_exact(len);
    for (task, rows) in tasks.iter().zip(&all) {
        rows.with_totals(|totals| {
            saved.by_ref().take(rows.blocks().len()).for_each(|parts| rows.merge(totals, parts));
            write(task, rows, totals);
        });
    }
}

fn tasks(tokens: &[Token], heads: usize, group: usize) -> Vec<Task> {
    let (mut tasks, mut start) = (vec![], 0);
    for sequence in tokens.chunk_by(|a, b| std::ptr::eq(a.pages, b.pages)) {
        let end = start + sequence.len() * group;
        tasks.extend((0..heads).flat_map(|head| blocks(start..end, TASK_ROWS).map(move |rows| Task { head, rows })));
        start = end;
    }
    tasks
}
