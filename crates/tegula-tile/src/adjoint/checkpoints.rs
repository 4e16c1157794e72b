//! Going back over the trips of a loop, each of which needs the state that it began with.
//!
//! A kernel has no memory that grows with the trips. So it keeps a few states, and computes the others again from the
//! nearest, by Griewank's binomial schedule (1992). With `c` states, `C(c + t, t)` trips are each made at most `t` times:
//! with 12, that is 3 times for 455 trips, and 11 times for a million.

use tegula_core::DType;

use crate::builder::{self, Value, Variable, constant, for_range, repeat_while, variable_from, when};
use crate::ir::{Op, Reg};

const FEWEST: usize = 4;
const MOST: usize = 12;
/// Between those, the states take about what the first-level cache of a CPU holds, or a block's share of a GPU.
const BYTES: usize = 32 << 10;

/// Calls `reverse` for each trip from the last to the first, with `state` as that trip found it. It holds the first
/// state now, and `advance` makes a trip on it. Both take the trip's number. `needed` is what `reverse` uses of it.
pub fn in_reverse(
    count: Value,
    state: &[Reg],
    needed: &[Reg],
    advance: impl FnOnce(Value),
    reverse: impl FnOnce(Value),
) {
    let bytes: usize = needed.iter().map(|&reg| builder::register(reg).bytes()).sum();
    let known = builder::known(count.0).map_or(MOST, |count| count.to::<i32>().max(1) as usize);
    let capacity = (BYTES / bytes).clamp(FEWEST, MOST).min(known);

    // A stack, of which each entry is a number of trips and the state after them.
    let [done, top, end] = [count.like(0), count.like(0), count].map(Variable::new);
    let entry = [&[done.0], state].concat();
    let stack = Vec::from_iter((0..capacity).map(|_| Vec::from_iter(entry.iter().map(|&reg| variable_from(reg)))));
    let at_top = |visit: &dyn Fn(Reg, Reg) -> [Reg; 2]| {
        for (level, kept) in stack.iter().enumerate() {
            let moves = kept.iter().zip(&entry).map(|(&kept, &own)| visit(kept, own));
            when(top.get().eq(level as i32), || moves.for_each(|operands| builder::effect(Op::Assign, &operands)));
        }
    };
    let undo_last = || {
        at_top(&|kept, own| [own, kept]);
        let last = end.get() - 1;
        let is_used_up = done.get().eq(last);
        let go_on = || {
            let stop = done.get() + stride(end.get() - done.get(), Value::index(capacity) - top.get());
            for_range(done.get(), stop, 1, advance);
            done.set(stop);
            when(stop.lt(last), || {
                top.set(top.get() + 1);
                at_top(&|kept, own| [kept, own]);
            });
        };
        repeat_while(|| done.get().lt(last), go_on);
        reverse(last);
        top.set(top.get() - is_used_up.cast(DType::I32));
        end.set(last);
    };
    repeat_while(|| end.get().gt(0), undo_last);
}

/// How many of two or more `trips` to make before the next state is kept. `room` counts the state that they start from.
fn stride(trips: Value, room: Value) -> Value {
    let [length, states] = [trips, room].map(|count| count.cast(DType::F32));
    // How many trips can be reversed with `repeats`, and with one and two fewer.
    let [repeats, reach, less, least] = [0, 1, 0, 0].map(|first| Variable::new(constant(first, DType::F32)));
    let repeat_more = || {
        least.set(less.get());
        less.set(reach.get());
        repeats.set(repeats.get() + 1);
        reach.set(reach.get() * (states + repeats.get()) / repeats.get());
    };
    repeat_while(|| reach.get().lt(length) & room.gt(1), repeat_more);
    let best = (length - (reach.get() - less.get())).max(least.get()).cast(DType::I32);
    room.gt(1).choose(best.max(1).min(trips - 1), trips - 1)
}
