//! Sorting, by a network that lanes share.

use crate::builder::{Tile, Value, Variable, generate, repeat_while};

/// A bitonic network in the form whose comparators all ascend. Those that reach beyond the end can then be left out, so
/// no length needs padding with a key that real data might hold.
pub fn argsort(keys: Tile) -> Tile {
    let (extents, len) = (keys.extents(), keys.register().elements() as i32);
    let order = generate(&extents, |number| [number])[0].to_variable();
    let compare_with = |partner: Value| {
        generate(&extents, |number| {
            let across = number ^ partner;
            let (own, other) = (order.at(number), order.at(across));
            [(across.lt(len) & precedes(keys, other, own).eq(number.lt(across))).choose(other, own)]
        })[0]
    };
    let run = Variable::new(Value::index(1));
    let merge_runs = || {
        let (reach, partner) = (Variable::new(run.get()), Variable::new(run.get() * 2 - 1));
        let pass = || {
            order.set(compare_with(partner.get()));
            reach.set(reach.get() / 2);
            partner.set(reach.get());
        };
        repeat_while(|| reach.get().gt(0), pass);
        run.set(run.get() * 2);
    };
    repeat_while(|| run.get().lt(len), merge_runs);
    order
}

fn precedes(keys: Tile, i: Value, j: Value) -> Value {
    let (a, b) = (keys.at(i), keys.at(j));
    (a.eq(b) | a.is_nan() & b.is_nan()).choose(i.lt(j), a.lt(b) | b.is_nan())
}
