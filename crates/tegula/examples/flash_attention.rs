//! Causal attention that never holds the whole matrix of scores: softmax is kept up to date as the keys go by.

use tegula::tile::{self, Array, Tile1, Tile2};
use tegula::{DType, Result, ops};

/// Queries in a block, and keys in a step.
const BLOCK: usize = 32;

/// One number for each row, repeated along it.
#[tegula::func]
fn along_rows<const M: usize, const N: usize>(numbers: Tile1<f32, M>) -> Tile2<f32, M, N> {
    numbers.reshape([M, 1]).broadcast([M, N])
}

/// The arrays are `[head, position, WIDTH]`.
#[tegula::kernel]
fn attend<const WIDTH: usize>(q: &Array<f32, 3>, k: &Array<f32, 3>, v: &Array<f32, 3>, out: &mut Array<f32, 3>) {
    let [head, block] = tile::position();
    let first = block * BLOCK;
    let queries = q.load([BLOCK, WIDTH], [head, first, 0]) / (WIDTH as f32).sqrt();

    let mut highest = tile::full(BLOCK, f32::NEG_INFINITY);
    let mut total = tile::zeros(BLOCK);
    let mut mixed = tile::zeros([BLOCK, WIDTH]);
    for start in (0..=first).step_by(BLOCK) {
        let scores = queries.matmul(k.load([BLOCK, WIDTH], [head, start, 0]).transpose());
        let visible = tile::from_fn([BLOCK, BLOCK], |[query, key]| start + key <= first + query);
        let scores = visible.select(scores, f32::NEG_INFINITY);

        // What has been summed so far was weighted against the old maximum.
        let raised = highest.max(scores.max_axis(1));
        let (weights, decay) = ((scores - along_rows::<BLOCK, BLOCK>(raised)).exp(), (highest - raised).exp());
        highest = raised;
        total = total * decay + weights.sum_axis(1);
        mixed *= along_rows::<BLOCK, WIDTH>(decay);
        mixed.add_matmul(weights, v.load([BLOCK, WIDTH], [head, start, 0]));
    }
    out.store(mixed / along_rows::<BLOCK, WIDTH>(total), [head, first, 0]);
}

fn main() -> Result<()> {
    const WIDTH: usize = 16;
    let (heads, len) = (2, 75_usize);
    let random = |seed| ops::randn([heads, len, WIDTH], Some(seed), DType::F32);
    let (q, k, v) = (random(1)?, random(2)?, random(3)?);
    let mut out = ops::empty(q.shape(), DType::F32)?;
    attend::<WIDTH>(&q, &k, &v, &mut out).launch_tiled([heads, len.div_ceil(BLOCK)], 128)?;

    let (q, k, v, out) = (q.to_vec::<f32>()?, k.to_vec::<f32>()?, v.to_vec::<f32>()?, out.to_vec::<f32>()?);
    for row in 0..heads * len {
        let visible = row - row % len..=row;
        let score = |key: usize| (0..WIDTH).map(|i| q[row * WIDTH + i] * k[key * WIDTH + i]).sum::<f32>();
        let weights: Vec<_> = visible.clone().map(|key| (score(key) / (WIDTH as f32).sqrt()).exp()).collect();
        for i in 0..WIDTH {
            let mixed: f32 = visible.clone().zip(&weights).map(|(key, weight)| weight * v[key * WIDTH + i]).sum();
            assert!((out[row * WIDTH + i] - mixed / weights.iter().sum::<f32>()).abs() < 1e-5);
        }
    }
    println!("flash attention agrees with the definition");
    Ok(())
}
