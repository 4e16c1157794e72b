//! Flash attention: a block walks the keys a tile at a time, with a running softmax, so no scores reach memory.

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::op::Attention;

use super::call::{Call, Given, Memory};
use super::stage::{Tile, Value, constant, for_each, for_range, generate, map, position, when};
use super::{Queue, working_type};

/// The queries of a block, the keys of a step, and the part of a head's width that is multiplied at a time.
const TILE: usize = 32;
/// The columns of the result that a block computes. A wider head is shared by several, which repeat the scores.
const COLUMNS: usize = 64;
const LANES: usize = 256;

/// `[batch, heads, rows, columns]`, of which each head may serve several of the query's.
#[derive(Hash)]
struct Heads {
    memory: Memory,
    strides: [Given; 4],
    served: Given,
}

/// The matrix for this block's head.
#[derive(Clone, Copy)]
struct Head {
    memory: Memory,
    start: Value,
    strides: [Value; 2],
}

impl Heads {
    fn new(call: &mut Call, memory: Memory, x: &Array, sizes: [usize; 4], heads: usize) -> Result<Heads> {
        let strides = x.layout().broadcast(&sizes).strides;
        let [batch, head, row, col] = [0, 1, 2, 3].map(|axis| call.int(strides[axis]));
        Ok(Heads { memory, strides: [batch?, head?, row?, col?], served: call.int(heads / sizes[1])? })
    }

    fn own(&self) -> Head {
        let [batch, head, row, col] = self.strides.map(Given::get);
        let start = position(0) * batch + position(1) / self.served.get() * head;
        Head { memory: self.memory, start, strides: [row, col] }
    }
}

impl Head {
    fn offset(self, row: Value, col: Value) -> Value {
        self.start + row * self.strides[0] + col * self.strides[1]
    }

    /// Zero from `ends` on.
    fn get(self, [row, col]: [Value; 2], ends: [Value; 2]) -> Value {
        (row.lt(ends[0]) & col.lt(ends[1])).choose(self.memory.get(self.offset(row, col)), 0)
    }
}

#[derive(Hash)]
struct Kernel {
    /// Query, key, value and result.
    arrays: [Heads; 4],
    mask: Option<Heads>,
    /// Queries, keys, and the widths of a key and of a value.
    sizes: [Given; 4],
    /// Query `i` sees the keys up to `i + past`.
    past: Given,
    scale: Given,
    /// The result for a query that sees nothing.
    unseen: Given,
}

/// The result has the heads of each position side by side in memory, as the projection after it wants them.
pub fn attention(queue: &Queue, op: &Attention, inputs: &[&Array], sizes: &[usize]) -> Result<Array> {
    let ([batch, heads, queries, value_width], dtype) = ([0, 1, 2, 3].map(|axis| sizes[axis]), inputs[0].dtype());
    let (keys, width) = (inputs[1].sizes()[2], inputs[1].sizes()[3]);
    let out = queue.empty(dtype, &[batch, queries, heads, value_width])?;
    let (mut call, out) = (Call::new(queue), out.view(out.layout().permute(&[0, 2, 1, 3])));
    let mut read = |x: &Array, sizes: Option<[usize; 4]>| {
        let (memory, own) = (call.read(x)?, x.sizes());
        Heads::new(&mut call, memory, x, sizes.unwrap_or_else(|| [batch, own[1], own[2], own[3]]), heads)
    };
    let [query, key, value] = [0, 1, 2].map(|index| read(inputs[index], None));
    let mask = inputs.get(3).map(|mask| read(mask, Some([batch, heads, queries, keys]))).transpose()?;
    let written = call.write(&out)?;
    let past = op.causal.as_ref().and_then(|past| past.as_i64()).unwrap_or(i64::MAX);
    let kernel = Kernel {
        arrays: [
            query?,
            key?,
            value?,
            Heads::new(&mut call, written, &out, [batch, heads, queries, value_width], heads)?,
        ],
        mask,
        sizes: [call.int(queries)?, call.int(keys)?, call.int(width)?, call.int(value_width)?],
        past: call.int(past.clamp(-(queries as i64), keys as i64))?,
        scale: call.scalar(op.scale.0, working_type(dtype)),
        unseen: call.scalar(if op.zero_masked_rows || keys == 0 { 0.0 } else { f64::NAN }, working_type(dtype)),
    };
    let grid = [batch, heads, queries.div_ceil(TILE), value_width.div_ceil(COLUMNS)];
    call.blocks("attention", &grid, LANES, kernel, attend).map(|()| out)
}

fn attend(kernel: &Kernel) {
    let [.., value, out] = kernel.arrays.each_ref().map(Heads::own);
    let ([queries, keys, _, value_width], dtype) = (kernel.sizes.map(Given::get), working_type(out.memory.dtype));
    let (first_query, first_column) = (position(2) * TILE as i32, position(3) * COLUMNS as i32);
    // No later key is read at all, so a cache may hold anything there.
    let keys = keys.min(queries.min(first_query + TILE as i32) + kernel.past.get());

    let [peaks, totals] = [(); 2].map(|()| Tile::variable(dtype, &[TILE]));
    peaks.set(generate(&[TILE], |_| [constant(f64::NEG_INFINITY, dtype)])[0]);
    let sums = Tile::variable(dtype, &[TILE, COLUMNS]);
    for_range(keys.like(0), keys, TILE as i32, |first_key| {
        let scores = scores(kernel, first_query, first_key, dtype);
        let raised = map([peaks, scores.fold(Value::max)], |_, [old, new]| old.max(new));
        let levels = map([raised], |_, [peak]| peak.eq(f64::NEG_INFINITY).choose(peak.like(0), peak));
        let decays = map([peaks, levels], |_, [old, level]| (old - level).exp());
        let weights = map([scores], |number, [score]| (score - levels.at(number / TILE as i32)).exp());
        peaks.set(raised);
        totals.set(map([totals, decays, weights.fold(|a, b| a + b)], |_, [old, decay, new]| old * decay + new));
        sums.set(map([sums], |number, [sum]| sum * decays.at(number / COLUMNS as i32)));
        let [values] = generate(&[TILE, COLUMNS], |number| {
            let (row, col) = number.div_rem(COLUMNS as i32);
            [value.get([first_key + row, first_column + col], [keys, value_width]).cast(dtype)]
        });
        sums.add_product(weights, values);
    });
    let totals = map([totals], |_, [total]| total);
    for_each([sums], |number, [sum]| {
        let (row, col) = number.div_rem(COLUMNS as i32);
        let (total, query, col) = (totals.at(row), first_query + row, first_column + col);
        let result = total.eq(0).choose(kernel.unseen.get(), sum / total);
        when(query.lt(queries) & col.lt(value_width), || out.memory.set(out.offset(query, col), result));
    });
}

/// Scaled and masked, and minus infinity where a key is not seen.
fn scores(kernel: &Kernel, first_query: Value, first_key: Value, dtype: DType) -> Tile {
    let ([query, key, ..], [queries, keys, width, _]) =
        (kernel.arrays.each_ref().map(Heads::own), kernel.sizes.map(Given::get));
    let (products, mask) = (Tile::variable(dtype, &[TILE, TILE]), kernel.mask.as_ref().map(Heads::own));
    for_range(width.like(0), width, TILE as i32, |start| {
        let [rows, columns] = generate(&[TILE, TILE], |number| {
            let (row, col) = number.div_rem(TILE as i32);
            [
                query.get([first_query + row, start + col], [queries, width]),
                key.get([first_key + col, start + row], [keys, width]),
            ]
        });
        products.add_product(rows, columns);
    });
    map([products], |number, [product]| {
        let (row, col) = number.div_rem(TILE as i32);
        let (at, scaled) = ([first_query + row, first_key + col], product * kernel.scale.get());
        let score = mask.map_or(scaled, |mask| scaled + mask.get(at, [queries, keys]).cast(dtype));
        (at[1].lt(keys) & at[1].le(at[0] + kernel.past.get())).choose(score, f64::NEG_INFINITY)
    })
}
