//! Flash attention: a block walks the keys a tile at a time, with an online softmax, so the scores are never stored.

use tegula_core::{DType, Result};
use tegula_device::Array;
use tegula_graph::op::{Attention, NanPolicy, Unary};

use super::call::{Call, Given, Memory};
use super::{Queue, cuda, working_type};
use tegula_tile::builder::{
    Tile, Value, Variable, branch, constant, for_each, for_range, generate, map, position, repeat_while, when,
};

/// The queries of a block, the keys of a step, and the part of a head's width that is multiplied at a time.
const TILE: usize = 32;
/// The columns of the result that a block computes. A wider head is shared by several, which repeat the scores.
const COLUMNS: usize = 64;
const LANES: usize = 256;

/// `[batch, heads, rows, columns]`. Several query heads may share one head.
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

    /// Reads 0 at and past `ends`.
    fn get(self, [row, col]: [Value; 2], ends: [Value; 2]) -> Value {
        (row.lt(ends[0]) & col.lt(ends[1])).choose(self.memory.get(self.offset(row, col)), 0)
    }
}

#[derive(Hash)]
struct Kernel {
    /// Query, key, value and result.
    arrays: [Heads; 4],
    mask: Option<Heads>,
    replacements: Option<Heads>,
    nan_policy: NanPolicy,
    /// Queries, keys, and the widths of a key and of a value.
    sizes: [Given; 4],
    /// Query `i` sees the keys up to `i + past`.
    past: Given,
    /// The factor on the queries, if any, and that on their products with the keys.
    scales: (Option<Given>, Given),
    /// A score becomes `cap * tanh(score / cap)`.
    soft_cap: Option<Given>,
    /// A power of two that is at most one over the number of keys.
    shrink: Given,
    /// The result for a query that sees nothing.
    unseen: Given,
}

/// The result has the heads of each position side by side in memory, as the projection after it wants them.
pub fn attention(
    queue: &Queue,
    op: &Attention,
    soft_cap: Option<f64>,
    inputs: &[&Array],
    sizes: &[usize],
) -> Result<Array> {
    let ([batch, heads, queries, value_width], dtype) = ([0, 1, 2, 3].map(|axis| sizes[axis]), inputs[0].dtype());
    let (keys, width) = (inputs[1].sizes()[2], inputs[1].sizes()[3]);
    let out = queue.empty(dtype, &[batch, queries, heads, value_width])?;
    let out = out.view(out.layout().permute(&[0, 2, 1, 3]));
    if soft_cap.is_none() && cuda::attention(queue, op, inputs, &out)? {
        return Ok(out);
    }
    let mut call = Call::new(queue);
    let mut read = |x: &Array, sizes: Option<[usize; 4]>| {
        let (memory, own) = (call.read(x)?, x.sizes());
        Heads::new(&mut call, memory, x, sizes.unwrap_or_else(|| [batch, own[1], own[2], own[3]]), heads)
    };
    let [query, key, value] = [0, 1, 2].map(|index| read(inputs[index], None));
    let (mask, replacements) = op.operands(inputs);
    let [mask, replacements] =
        [mask, replacements].map(|x| x.map(|x| read(x, Some([batch, heads, queries, keys]))).transpose());
    let written = call.write(&out)?;
    let past = op.causal.as_ref().and_then(|past| past.as_i64()).unwrap_or(i64::MAX);
    // A scale below 1 is applied to `f32` queries first, so that no product overflows where the score would not.
    let (wide, scale) = (working_type(dtype), op.scale.0 as f32);
    let scales_first = dtype == wide && scale.abs() < 1.0;
    let kernel = Kernel {
        arrays: [
            query?,
            key?,
            value?,
            Heads::new(&mut call, written, &out, [batch, heads, queries, value_width], heads)?,
        ],
        mask: mask?,
        replacements: replacements?,
        nan_policy: op.nan_policy,
        sizes: [call.int(queries)?, call.int(keys)?, call.int(width)?, call.int(value_width)?],
        past: call.int(past.clamp(-(queries as i64), keys as i64))?,
        scales: (
            scales_first.then(|| call.scalar(scale, wide)),
            call.scalar(if scales_first { 1.0 } else { scale }, wide),
        ),
        soft_cap: soft_cap.map(|cap| call.scalar(cap, wide)),
        shrink: call.scalar((keys.next_power_of_two() as f64).recip(), wide),
        unseen: call.scalar(if op.nan_policy == NanPolicy::Propagate && keys > 0 { f64::NAN } else { 0.0 }, wide),
    };
    let grid = [batch, heads, queries.div_ceil(TILE), value_width.div_ceil(COLUMNS)];
    call.blocks("attention", &grid, LANES, kernel, attend).map(|()| out)
}

impl Kernel {
    /// For the positions of a query and a key, whether the key exists and passes the causal mask.
    fn reaches(&self, at: [Value; 2]) -> Value {
        at[1].lt(self.sizes[1].get()) & at[1].le(at[0] + self.past.get())
    }

    /// An element of the mask or of the replacements.
    fn per_score(&self, x: &Heads, at: [Value; 2]) -> Value {
        x.own().get(at, [self.sizes[0].get(), self.sizes[1].get()]).cast(working_type(x.memory.dtype))
    }

    /// Whether the key and its value count for the query.
    fn sees(&self, at: [Value; 2]) -> Value {
        match self.mask.as_ref().filter(|_| self.nan_policy == NanPolicy::SkipMasked) {
            Some(mask) => self.reaches(at) & self.per_score(mask, at).ne(f64::NEG_INFINITY),
            None => self.reaches(at),
        }
    }
}

fn is_finite(x: Value) -> Value {
    x.abs().lt(f64::INFINITY)
}

/// In a tile product, a masked NaN value times a weight of 0 is still NaN, and sums of huge values can overflow before
/// the division. So a block whose sums are not finite makes a second, slow pass that avoids both.
fn attend(kernel: &Kernel) {
    let [.., value, out] = kernel.arrays.each_ref().map(Heads::own);
    let ([queries, keys, _, value_width], dtype) = (kernel.sizes.map(Given::get), working_type(out.memory.dtype));
    let (first_query, first_column) = (position(2) * TILE as i32, position(3) * COLUMNS as i32);
    let keys = keys.min(queries.min(first_query + TILE as i32) + kernel.past.get());

    let [peaks, totals] = [(); 2].map(|()| Tile::variable(dtype, &[TILE]));
    let sums = Tile::variable(dtype, &[TILE, COLUMNS]);
    let step = |first_key: Value, is_careful: Value| {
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
        let with_wild_values = |number: Value, [sum]: [Value; 1]| {
            let ((row, col), sum) = (number.div_rem(COLUMNS as i32), Variable::new(sum));
            for_range(row.like(0), row.like(TILE as i32), 1, |key| {
                let value = values.at(key * COLUMNS as i32 + col);
                let next = sum.get() + weights.at(row * TILE as i32 + key) * value;
                let seen = kernel.sees([first_query + row, first_key + key]).choose(next, sum.get());
                sum.set(is_finite(value).choose(sum.get(), seen));
            });
            sum.get()
        };
        // Finite values go through the same product in both passes, so masked values do not even change the rounding.
        let carefully = || {
            let shrunk = map([weights], |_, [weight]| weight * kernel.shrink.get());
            sums.add_product(shrunk, map([values], |_, [value]| is_finite(value).choose(value, 0)));
            sums.set(map([sums], with_wild_values));
        };
        branch(is_careful, carefully, || sums.add_product(weights, values));
    };
    let [walks, wanted] = [0, 1].map(|count| Variable::new(keys.like(count)));
    let walk = || {
        peaks.set(generate(&[TILE], |_| [constant(f64::NEG_INFINITY, dtype)])[0]);
        totals.set(generate(&[TILE], |_| [constant(0, dtype)])[0]);
        sums.set(generate(&[TILE, COLUMNS], |_| [constant(0, dtype)])[0]);
        for_range(keys.like(0), keys, TILE as i32, |first_key| step(first_key, walks.get().gt(0)));
        let needs = map([sums], |_, [sum]| is_finite(sum).choose(keys.like(1), 2));
        wanted.set(needs.fold(Value::max).fold(Value::max).only());
        walks.set(walks.get() + 1);
    };
    repeat_while(|| walks.get().lt(wanted.get()), walk);

    let shrink = walks.get().gt(1).choose(kernel.shrink.get(), 1);
    let totals = map([totals], |_, [total]| total * shrink);
    for_each([sums], |number, [sum]| {
        let (row, col) = number.div_rem(COLUMNS as i32);
        let (total, query, col) = (totals.at(row), first_query + row, first_column + col);
        let result = Variable::new(total.eq(0).choose(kernel.unseen.get(), sum / total));
        if kernel.nan_policy == NanPolicy::ZeroWeights {
            when(total.eq(0) & sum.is_nan() | total.is_nan(), || {
                // Weights of 0 give 0, unless a value is not finite.
                result.set(sum.like(0));
                for_range(keys.like(0), keys, 1, |key| {
                    let value = value.get([key, col], [keys, value_width]).cast(dtype);
                    result.set(is_finite(value).choose(result.get(), f64::NAN));
                });
            });
        }
        when(query.lt(queries) & col.lt(value_width), || out.memory.set(out.offset(query, col), result.get()));
    });
}

/// Scaled and masked, and minus infinity where a key is not seen.
fn scores(kernel: &Kernel, first_query: Value, first_key: Value, dtype: DType) -> Tile {
    let ([query, key, ..], [queries, keys, width, _]) =
        (kernel.arrays.each_ref().map(Heads::own), kernel.sizes.map(Given::get));
    let (products, (early, late)) = (Tile::variable(dtype, &[TILE, TILE]), kernel.scales);
    for_range(width.like(0), width, TILE as i32, |start| {
        let [rows, columns] = generate(&[TILE, TILE], |number| {
            let (row, col) = number.div_rem(TILE as i32);
            let query = query.get([first_query + row, start + col], [queries, width]);
            [early.map_or(query, |scale| query * scale.get()), key.get([first_key + col, start + row], [keys, width])]
        });
        products.add_product(rows, columns);
    });
    map([products], |number, [product]| {
        let (row, col) = number.div_rem(TILE as i32);
        let (at, scaled) = ([first_query + row, first_key + col], product * late.get());
        let scaled = kernel.soft_cap.map_or(scaled, |cap| (scaled / cap.get()).unary(Unary::Tanh) * cap.get());
        let masked = kernel.mask.as_ref().map_or(scaled, |mask| scaled + kernel.per_score(mask, at));
        let replacement = kernel.replacements.as_ref().map(|replacements| kernel.per_score(replacements, at));
        let score = replacement.map_or(masked, |by| by.lt(f64::INFINITY).choose(by, masked));
        kernel.sees(at).choose(score, f64::NEG_INFINITY)
    })
}
