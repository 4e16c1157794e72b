//! Assignments to elements that many blocks reach at once.

use tegula_core::bf16;

use crate::prelude::*;

/// Enough for the CPU to spread the grid over its threads.
const BLOCKS: usize = 6000;

#[test]
fn compound_assignments_lose_no_update() {
    #[kernel]
    fn run<T: Integer>(out: &mut Array<T, 1>) {
        let [i] = tile::position();
        out[0] += 1;
        out[1] -= 3;
        out[2] *= 3;
        out[3] ^= (i * i) as T;
        out[4] |= (1 as T) << (i % 7);
        out[5] &= !((1 as T) << (i % 5));
        if i % 1000 == 0 {
            out[6] <<= 1;
            out[7] >>= 1_u8;
            out[8] /= 2;
            out[9] %= 10;
        }
    }

    fn check<T: Integer>() {
        let first = [0, 0, 1, 0, 0, -1, 1, 127, 127, 127_i64];
        let mut out = Tensor::from_scalars(T::DTYPE, &[10], first.map(Into::into));
        run::<T>(&mut out).elements(&[BLOCKS]);
        let (blocks, power) = (BLOCKS as i64, 3_i64.wrapping_pow(BLOCKS as u32));
        let squares = (0..blocks).fold(0, |bits, i| bits ^ (i * i));
        let expected = [blocks, -3 * blocks, power, squares, 127, -32, 64, 1, 1, 7];
        assert_eq!(out.bytes(), Tensor::from_scalars(T::DTYPE, &[10], expected.map(Into::into)).bytes());
    }
    check::<i8>();
    check::<u16>();
    check::<i32>();
    check::<u64>();
}

#[test]
fn floats_and_bools_lose_no_update() {
    #[kernel]
    fn run<T: Float>(every: i32, out: &mut Array<T, 1>, seen: &mut Array<bool, 1>) {
        let [i] = tile::position();
        if i % every == 0 {
            out[0] += 1.0;
            out[1] -= if out[4] > 0.0 { 0.5 } else { 9.0 };
        }
        if i % 1000 == 0 {
            out[2] *= 2.0;
            out[3] /= 2.0;
        }
        seen[0] |= i == 4321;
        seen[1] &= i != 1234;
        seen[2] ^= i > 0;
    }

    fn check<T: Float>(every: usize) {
        let mut out = Tensor::from_scalars(T::DTYPE, &[5], [0, 0, 1, 1, 1].map(Into::into));
        let mut seen = Tensor::of(&[false, true, false]);
        run::<T>(every as i32, &mut out, &mut seen).elements(&[BLOCKS]);
        let count = (BLOCKS / every) as f64;
        assert_eq!(out.to_vec::<f64>(), [count, -0.5 * count, 64.0, 1.0 / 64.0, 1.0]);
        assert_eq!(seen.to_vec::<bool>(), [true, false, true]);
    }
    check::<bf16>(30);
    check::<f16>(3);
    check::<f32>(1);
    check::<f64>(1);
}

#[test]
fn an_assignment_to_a_part_leaves_the_rest_to_other_blocks() {
    #[derive(Clone, Copy, Value)]
    #[repr(C)]
    struct Tally {
        count: i32,
        bins: [i32; 3],
    }

    #[func]
    fn count(tallies: &mut Array<Tally, 1>, bin: i32) {
        tallies[0].bins[bin] += 1;
        tallies[0].count -= 1;
    }

    #[kernel]
    fn run(points: &mut Array<Vec3, 1>, matrices: &mut Array<Mat2, 1>, tallies: &mut Array<Tally, 1>) {
        let [i] = tile::position();
        points[0] += Vec3::new(1.0, 0.0, 2.0);
        points[1].x += 1.0;
        points[1].y = 0.0;
        points[1][2] = 1.0;
        matrices[0][0] += 1.0;
        matrices[0][1][i % 2] -= 1.0;
        if i == 7 {
            matrices[1] *= 2.0;
        }
        count(tallies, i % 3);
        tallies[1] += Tally { count: 1, bins: [0, 1, 2] };
    }

    let (mut points, mut matrices) = (Tensor::new(&[2, 3], [5.0_f32; 6]), Tensor::new(&[2, 2, 2], [1.0_f32; 8]));
    let mut tallies = Tensor::new(&[2, 4], [0; 8]);
    run(&mut points, &mut matrices, &mut tallies).elements(&[BLOCKS]);
    assert_eq!(points.to_vec::<i32>(), [6005, 5, 12_005, 6005, 0, 1]);
    assert_eq!(matrices.to_vec::<i32>(), [6001, 6001, -2999, -2999, 2, 2, 2, 2]);
    assert_eq!(tallies.to_vec::<i32>(), [-6000, 2000, 2000, 2000, 6000, 0, 6000, 12_000]);
}

#[test]
fn lanes_and_unnamed_axes_of_the_grid_lose_no_update() {
    #[kernel]
    fn run(rows: &mut Array<i32, 1>, cells: &mut Array<i32, 2>) {
        let [i] = tile::position();
        rows[i] += 100;
        tile::for_each(40, |[lane]| {
            rows[i] += 1;
            cells[[i, lane]] += lane;
        });
    }

    for (grid, repeats) in [(&[2][..], 1), (&[2, 200], 200)] {
        let (mut rows, mut cells) = (Tensor::of(&[0, 0]), Tensor::new(&[2, 40], [0; 80]));
        run(&mut rows, &mut cells).blocks(grid);
        assert_eq!(rows.to_vec::<i32>(), [140 * repeats; 2]);
        assert_eq!(cells.to_vec::<i32>(), Vec::from_iter((0..80).map(|at| at % 40 * repeats)));
    }
}
