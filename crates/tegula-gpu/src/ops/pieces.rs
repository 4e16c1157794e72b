//! One pass of a reduction. It cuts each line into pieces, so that a long one keeps the whole GPU busy, and folds each.
//!
//! Where a line is contiguous, a warp takes a piece. Elsewhere a lane does, and its neighbours take the lines beside it.

use tegula_core::{DType, Layout, Result, Sizes};
use tegula_device::Array;

use super::Queue;
use super::call::{Call, Given};
use super::strided::{Axes, count_lines};
use tegula_tile::builder::{Value, Variable, for_each, generate, position, reduce, repeat_while, when};

pub const WARP: usize = 32;
const WARPS: usize = 8;
pub const LANES: usize = WARPS * WARP;
/// A lane loads this many elements before it waits for one, and combines them in pairs.
const BATCH: usize = 8;
/// Up to this many batches in a row are reckoned to take less time than another pass.
const BATCHES_IN_ONE_PASS: usize = 8;
/// Rounding errors grow with the batches that a lane adds one after another.
const MOST_BATCHES: usize = 16;
/// From this stride on, each element of a line has a sector of memory to itself.
const WIDE_STRIDE: usize = 8;

/// The elements in a piece of a line along the last axis. It does not depend on the number of lines, so a result does
/// not depend on the batch.
pub fn piece_len(x: &Array) -> usize {
    let (len, stride) = x.layout().axes().next_back().expect("a line has an axis");
    let batch = if stride < WIDE_STRIDE { WARP * BATCH } else { BATCH };
    match len.div_ceil(batch) {
        ..=BATCHES_IN_ONE_PASS => len,
        _ if batch == BATCH => BATCH * BATCHES_IN_ONE_PASS,
        batches => batch * batches.div_ceil(2 * batch).min(MOST_BATCHES),
    }
}

/// An array with an element for each piece, in the order that `x` has in memory.
pub fn for_pieces(queue: &Queue, x: &Array, piece_len: usize, dtype: DType) -> Result<Array> {
    let mut sizes = Sizes::from_slice(x.sizes());
    sizes[x.sizes().len() - 1] = count_lines(x).1.div_ceil(piece_len);
    Ok(queue.empty(dtype, &sizes)?.view(Layout::dense(&sizes, &x.layout().memory_order())))
}

/// How the lines along the last axis are cut, and shared out.
pub struct Cut {
    /// For each piece: where it starts in the array, where on its line, and where its result goes.
    pub layouts: [Layout; 3],
    pub len: usize,
    pub stride: usize,
    pub by_warps: bool,
}

impl Cut {
    /// `out` has the sizes of `x`, but for an element for each piece along the last axis.
    pub fn new(x: &Layout, piece_len: usize, out: &Layout) -> Cut {
        let last = x.rank() - 1;
        let (len, stride) = (x.sizes[last], x.strides[last]);
        let starts = x.slice(last, 0, out.sizes[last], piece_len);
        let mut positions = Layout::contiguous(&[]).broadcast(&out.sizes);
        positions.strides[last] = piece_len;
        let layouts = [&starts, &positions, out].map(|layout| layout.permute(&x.memory_order()));
        let by_warps = piece_len.min(len) > if stride < WIDE_STRIDE { 2 * BATCH } else { BATCH * BATCHES_IN_ONE_PASS };
        Cut { layouts, len, stride, by_warps }
    }
}

/// A [`Cut`], as a kernel sees it.
#[derive(Hash)]
pub struct Pieces {
    axes: Axes,
    count: Given,
    len: Given,
    piece_len: Given,
    pub stride: Given,
    by_warps: Given,
}

/// A place in the array that is folded.
#[derive(Clone, Copy)]
pub struct Place {
    pub offset: Value,
    /// The position on its line.
    pub position: Value,
    /// Set where a lane has run out of elements, and is given a repeated one instead.
    pub is_repeat: Value,
}

impl Pieces {
    /// Also gives the number of blocks.
    pub fn new(call: &mut Call, x: &Layout, piece_len: usize, out: &Layout) -> Result<(Pieces, usize)> {
        let Cut { layouts, len, stride, by_warps } = Cut::new(x, piece_len, out);
        let pieces = Pieces {
            axes: Axes::new(call, &layouts.each_ref())?,
            count: call.int(out.numel())?,
            len: call.int(len)?,
            piece_len: call.int(piece_len)?,
            stride: call.int(stride)?,
            by_warps: call.scalar(by_warps, DType::Bool),
        };
        Ok((pieces, out.numel().div_ceil(if by_warps { WARPS } else { LANES })))
    }

    /// Combines the terms of each piece, and has `write` store the result, given the line's start and the result's offset.
    pub fn fold<const N: usize>(
        &self,
        term: impl Fn(Place) -> [Value; N],
        combine: impl Fn([Value; N], [Value; N]) -> [Value; N],
        write: impl Fn([Value; 2], [Value; N]),
    ) {
        let (by_warps, stride) = (self.by_warps.get(), self.stride.get());
        let write = |piece: Value, total| {
            when(piece.lt(self.count.get()), || {
                let offsets = self.axes.offsets(piece);
                write([offsets[0] - offsets[1] * stride, offsets[2]], total);
            });
        };
        let of_warp = |warp: Value| position(0) * WARPS as i32 + warp;
        let totals = generate(&[WARPS, WARP], |number| {
            let (warp, lane) = number.div_rem(WARP as i32);
            let piece = by_warps.choose(of_warp(warp), position(0) * LANES as i32 + number);
            let offsets = self.axes.offsets(piece);
            let (first, start) = (offsets[0], offsets[1]);
            let len = piece.lt(self.count.get()).choose(self.piece_len.get().min(self.len.get() - start), 0);
            let term = |at: Value| {
                let inside = at.min(len - 1).max(0);
                term(Place { offset: first + inside * stride, position: start + inside, is_repeat: at.ge(len) })
            };
            let (next, step) = (Variable::new(by_warps.choose(lane, 0)), by_warps.choose(len.like(WARP as i32), 1));
            let batch = || {
                let mut terms = Vec::from_iter((0..BATCH as i32).map(|index| term(next.get() + step * index)));
                while terms.len() > 1 {
                    terms = terms.chunks(2).map(|pair| combine(pair[0], pair[1])).collect();
                }
                next.set(next.get() + step * BATCH as i32);
                terms[0]
            };
            let total = term(len).map(Variable::new);
            let take_in = || {
                let combined = combine(total.map(Variable::get), batch());
                total.into_iter().zip(combined).for_each(|(total, value)| total.set(value));
            };
            repeat_while(|| next.get().lt(len), take_in);
            when(!by_warps, || write(piece, total.map(Variable::get)));
            total.map(Variable::get)
        });
        when(by_warps, || for_each(reduce(totals, &combine), |warp, total| write(of_warp(warp), total)));
    }
}
