//! Loads, stores and atomics, on every side of an array's edges.

use tegula_core::Layout;

use crate::prelude::*;

#[kernel]
fn copy<T: Value, const M: usize, const N: usize>(
    from: &Array<T, 3>,
    at: [i32; 3],
    padding: T,
    to: &mut Array<T, 3>,
    at_to: [i32; 3],
) {
    to.store(from.load_or([M, N], at, padding), at_to);
}

/// A `[2, 6, 11]` view of a larger tensor.
fn strided(rng: &mut fastrand::Rng, dtype: DType, values: impl Iterator<Item = i64>) -> Tensor {
    let whole = Tensor::from_scalars(dtype, &[2, 24, 24], values.map(Into::into));
    let (order, step) = (if rng.bool() { [0, 1, 2] } else { [0, 2, 1] }, *rng.choice(&[1, 1, 2]).unwrap());
    whole.view(|layout| layout.permute(&order).slice(1, rng.usize(..3), 6, 2).slice(2, rng.usize(..3), 11, step))
}

#[test]
fn tiles_hang_over_any_edge_of_a_strided_array() {
    let mut rng = fastrand::Rng::with_seed(3);
    for round in 0..400 {
        let dtype = [DType::I32, DType::I16][round % 2];
        let (from, mut to) = (strided(&mut rng, dtype, 1..), strided(&mut rng, dtype, 2000..));
        let mut offset = || match rng.u8(..10) {
            0 => [0, *rng.choice(&[i32::MIN, i32::MAX, 0]).unwrap(), *rng.choice(&[i32::MIN, i32::MAX]).unwrap()],
            1..5 => [rng.i32(0..2), rng.i32(0..3), rng.i32(0..3)],
            _ => [rng.i32(-1..3), rng.i32(-5..8), rng.i32(-10..13)],
        };
        let (at, at_to) = (offset(), offset());
        let position = |[a, b, c]: [i32; 3], i: i64, j: i64| {
            let (a, b, c) = (i64::from(a), i64::from(b) + i, i64::from(c) + j);
            ((0..2).contains(&a) && (0..6).contains(&b) && (0..11).contains(&c)).then(|| (a * 66 + b * 11 + c) as usize)
        };
        let (source, mut expected) = (from.to_vec::<i32>(), to.to_vec::<i32>());
        for (i, j) in (0..4).flat_map(|i| (0..9).map(move |j| (i, j))) {
            if let Some(target) = position(at_to, i, j) {
                expected[target] = position(at, i, j).map_or(-1, |position| source[position]);
            }
        }
        match dtype {
            DType::I32 => copy::<i32, 4, 9>(&from, at, -1, &mut to, at_to).blocks(&[1]),
            _ => copy::<i16, 4, 9>(&from, at, -1, &mut to, at_to).blocks(&[1]),
        }
        assert_eq!(to.to_vec::<i32>(), expected, "from {at:?} to {at_to:?}");
    }
}

#[test]
fn any_non_zero_byte_is_true() {
    let mut from = Tensor::new(&[1, 1, 20], (0..20).map(|i| i % 3 * 100_u8));
    from.dtype = DType::Bool;
    let mut to = Tensor::blank(DType::Bool, &[1, 1, 20]);
    copy::<bool, 1, 20>(&from, [0; 3], false, &mut to, [0; 3]).blocks(&[1]);
    assert!(to.bytes()[..20].iter().zip(0..).all(|(&byte, i)| byte == u8::from(i % 3 != 0)));
}

#[test]
fn broadcast_and_empty_arrays_can_be_read() {
    #[kernel]
    fn run(a: &Array<f32, 1>, out: &mut Array<f32, 1>) {
        out.store(a.load_masked(5, -1, tile::iota(5) != 2, -1.0), 0);
        out[5] = a.get_or(0, 9.0) + a.is_empty() as f32;
    }

    let mut out = Tensor::blank(DType::F32, &[6]);
    run(&Tensor::of(&[4.0_f32]).view(|layout| layout.broadcast(&[3])), &mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<f32>(), [-1.0, 4.0, -1.0, 4.0, -1.0, 4.0]);
    run(&Tensor::of::<f32>(&[]).view(|_| Layout { offset: 99, ..Layout::contiguous(&[0]) }), &mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<f32>(), [-1.0, -1.0, -1.0, -1.0, -1.0, 10.0]);
}

#[test]
fn atomics_lose_nothing_among_threads() {
    #[kernel]
    fn run(counts: &mut Array<i64, 1>, sums: &mut Array<f32, 1>, winners: &mut Array<i32, 1>) {
        let [i] = tile::position();
        counts.atomic_add(i % 2, 1);
        counts.atomic_min(2, -i as i64);
        counts.atomic_max(3, i as i64);
        sums.atomic_add(0, 0.5);
        if counts.atomic_compare_exchange(4, 0, 9) == 0 {
            winners.atomic_add(0, 1);
        }
        winners.atomic_add(1, 1 - counts.atomic_exchange(5, 1) as i32);
    }

    let (mut counts, mut sums, mut winners) = (Tensor::of(&[0_i64; 6]), Tensor::of(&[0.0_f32]), Tensor::of(&[0, 0]));
    run(&mut counts, &mut sums, &mut winners).elements(&[5001]);
    assert_eq!(counts.to_vec::<i64>(), [2501, 2500, -5000, 5000, 9, 1]);
    assert_eq!((sums.to_vec::<f32>(), winners.to_vec::<i32>()), (vec![2500.5], vec![1, 1]));
}

#[test]
fn blocks_may_overwrite_each_other() {
    #[kernel]
    fn run(contested: &mut Array<u32, 1>, torn: &mut Array<i32, 1>) {
        let [block] = tile::position();
        contested.store(tile::full(500, block as u32 * 0x0101_0101), 1);
        torn.atomic_add(0, (contested.load(500, 1) % 0x0101_0101 != 0).cast::<i32>().sum());
        contested.store(tile::zeros(500), 1);
    }

    let (mut contested, mut torn) = (Tensor::of(&[0_u32; 501]), Tensor::of(&[0]));
    run(&mut contested, &mut torn).blocks(&[64]);
    assert_eq!(torn.to_vec::<i32>(), [0]);
}

#[func]
fn total(values: &Array<i32, 1>) -> i32 {
    let mut sum = 0;
    for k in 0..values.len() {
        sum += values[k];
    }
    sum
}

#[kernel]
fn through_rows(from: &Array<i32, 3>, shift: i32, to: &mut Array<i32, 3>) {
    let [mut i, j] = tile::position();
    let (plane, last) = (i, from.row(i).shape()[1] - 1);
    let row = from.row(i).row(j + shift);
    // A row stays where it was when it was taken.
    i += 1;
    let out = to.row_mut(plane).row_mut(j);
    out.store(row.load(4, last - 1), 1);
    out[0] = total(row);
    to.row_mut(i - 1)[[j, last]] += row[last];
}

#[test]
fn rows_are_views_with_bounds_of_their_own() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..10 {
        let (from, mut to) = (strided(&mut rng, DType::I32, 1..), strided(&mut rng, DType::I32, 2000..));
        let mut expected = to.to_vec::<i32>();
        for (out, row) in expected.chunks_mut(11).zip(from.to_vec::<i32>().chunks(11)) {
            out[..5].copy_from_slice(&[row.iter().sum(), row[9], row[10], 0, 0]);
            out[10] += row[10];
        }
        through_rows(&from, 0, &mut to).blocks(&[2, 6]);
        assert_eq!(to.to_vec::<i32>(), expected);
    }
}
