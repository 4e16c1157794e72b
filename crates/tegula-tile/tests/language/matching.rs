//! `match`. The CPU copy is rustc's own, so the harness checks the IR against that.

use crate::prelude::*;

#[test]
fn the_first_arm_that_fits_is_taken() {
    const LUCKY: i32 = 7;

    #[func]
    fn classify(n: i32) -> i32 {
        match n {
            0 => 100,
            -1 | 1 | LUCKY => 101,
            i32::MIN..-5 => 102,
            small @ (2..=4 | 8) if small % 2 == 0 => 1000 + small,
            3..5 => return 103,
            10.. => 104,
            mut other => {
                other *= 2;
                other
            }
        }
    }

    #[kernel]
    fn run(out: &mut Array<i32, 1>) {
        let [i] = tile::position();
        out[i] = classify(i - 6);
    }

    let mut out = Tensor::blank(DType::I32, &[17]);
    run(&mut out).elements(&[17]);
    assert_eq!(out.to_vec::<i32>(), [102, -10, -8, -6, -4, 101, 100, 101, 1002, 103, 1004, 10, 12, 101, 1008, 18, 104]);
}

#[test]
fn tuples_and_arrays_match_part_by_part() {
    #[kernel]
    fn run(out: &mut Array<f32, 2>) {
        let [i, j] = tile::position();
        let weight = match (i == j, i as u8) {
            (true, 0) => 4.0,
            (true, _) => 16.0,
            (false, _) => 1.0,
        };
        match [i, j] {
            [0, column] => out[[i, j]] = weight.sqrt() + column as f32,
            [_, 0] => {}
            _ => out[[i, j]] = -weight,
        }
    }

    let mut out = Tensor::blank(DType::F32, &[2, 3]);
    run(&mut out).elements(&[2, 3]);
    assert_eq!(out.to_vec::<f32>(), [2.0, 2.0, 3.0, 77.0, -16.0, -1.0]);
}

#[test]
fn the_value_is_computed_once_and_an_arm_may_leave_or_give_a_tile() {
    #[kernel]
    fn run(counter: &mut Array<i32, 1>, out: &mut Array<i32, 1>) {
        let mut sum = tile::zeros::<i32>(2);
        loop {
            sum += match counter.atomic_add(0, 1) {
                0 | 2 => tile::iota(2),
                1 => continue,
                n if n < 4 => tile::full(2, 10 * n),
                4 => break,
                n => panic!("{n} is past the end"),
            };
        }
        out.store(sum, 0);
    }

    let (mut counter, mut out) = (Tensor::of(&[0]), Tensor::of(&[0, 0]));
    run(&mut counter, &mut out).blocks(&[1]);
    assert_eq!((counter.to_vec::<i32>(), out.to_vec::<i32>()), (vec![5], vec![30, 32]));
    assert!(run(&mut counter, &mut out).error(&[1]).contains("5 is past the end"));
}
