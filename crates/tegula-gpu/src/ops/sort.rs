//! Sorting, and finding the element that would come first.

use tegula_core::{DType, Result};
use tegula_device::Array;

use super::call::Call;
use super::stage::{Value, Variable, for_range, generate, position, reduce, repeat_while};
use super::strided::{Lines, axis_last, count_lines, move_axis};
use super::{Queue, elementwise, working_type};

const SEARCH_LANES: usize = 128;

/// A total order of values with their positions, in which equal values keep their order.
#[derive(Clone, Copy, Hash)]
struct Order {
    descending: bool,
    nan_first: bool,
}

impl Order {
    fn precedes(self, [a, a_at]: [Value; 2], [b, b_at]: [Value; 2]) -> Value {
        let [a, b] = [a, b].map(|value| value.cast(working_type(value.dtype())));
        let (a_nan, b_nan, is_earlier) = (a.is_nan(), b.is_nan(), a_at.lt(b_at));
        let of_numbers = a.eq(b).choose(is_earlier, if self.descending { a.gt(b) } else { a.lt(b) });
        let with_nan = (a_nan & b_nan).choose(is_earlier, if self.nan_first { a_nan } else { b_nan });
        (a_nan | b_nan).choose(with_nan, of_numbers)
    }
}

pub fn arg_reduce(queue: &Queue, x: &Array, axis: usize, greatest: bool, out: &Array) -> Result<()> {
    let (mut call, order) = (Call::new(queue), Order { descending: greatest, nan_first: true });
    let kernel = (order, Lines::read(&mut call, &axis_last(x, axis))?, call.write(out)?);
    call.blocks("arg_reduce", &[out.numel()], SEARCH_LANES, kernel, |(order, x, out)| {
        let line = x.line(position(0));
        let element = |at: Value| [line.get(at).cast(working_type(x.memory.dtype)), at];
        let first_of = |a: [Value; 2], b: [Value; 2]| {
            let precedes = order.precedes(a, b);
            [0, 1].map(|part| precedes.choose(a[part], b[part]))
        };
        let candidates = generate(&[SEARCH_LANES], |lane| {
            let best = element(lane.like(0)).map(Variable::new);
            for_range(lane, x.len.get(), SEARCH_LANES as i32, |at| {
                let better = first_of(element(at), best.map(Variable::get));
                best.into_iter().zip(better).for_each(|(best, better)| best.set(better));
            });
            best.map(Variable::get)
        });
        out.set(position(0), reduce(candidates, first_of)[1].only());
    })
}

pub fn arg_sort(queue: &Queue, x: &Array, axis: usize, descending: bool, sizes: &[usize]) -> Result<Array> {
    let sorted = move_axis(&sort_lines(queue, &axis_last(x, axis), descending)?, sizes.len() - 1, axis);
    elementwise::cast(queue, &sorted.view(sorted.layout().slice(axis, 0, sizes[axis], 1)), DType::I64)
}

/// The positions along the last axis in sorted order, as contiguous `i32`.
///
/// Each pass merges neighbouring runs: an element finds its place by a binary search of the other run.
pub fn sort_lines(queue: &Queue, x: &Array, descending: bool) -> Result<Array> {
    let (x, order) = (queue.on_device(x)?, Order { descending, nan_first: descending });
    let (mut from, mut to) = (queue.empty(DType::I32, x.sizes())?, queue.empty(DType::I32, x.sizes())?);
    let len = count_lines(&x).1;
    for run in (0..len.max(2).next_power_of_two().ilog2()).map(|pass| 1_usize << pass) {
        let mut call = Call::new(queue);
        let kernel = (order, Lines::read(&mut call, &x)?, call.int(2 * run)?, call.read(&from)?, call.write(&to)?);
        call.each("merge", x.numel(), kernel, |(order, x, merged, from, to), number| {
            let (len, run) = (x.len.get(), merged.get() / 2);
            let (line, at) = number.div_rem(len);
            let (values, base) = (x.line(line), line * len);
            let element = |at: Value| {
                let source = run.eq(1).choose(at, from.get(base + at));
                [values.get(source), source]
            };
            let (own_run, rank) = at.div_rem(run);
            let (own, other) = (element(at), len.min((own_run ^ 1) * run));
            let [low, high] = [other, other + run.min(len - other)].map(Variable::new);
            let halve = || {
                let middle = low.get() + (high.get() - low.get()) / 2;
                let precedes = order.precedes(element(middle), own);
                low.set(precedes.choose(middle + 1, low.get()));
                high.set(precedes.choose(high.get(), middle));
            };
            repeat_while(|| low.get().lt(high.get()), halve);
            to.set(base + (own_run & !1) * run + rank + (low.get() - other), own[1]);
        })?;
        std::mem::swap(&mut from, &mut to);
    }
    Ok(from)
}
