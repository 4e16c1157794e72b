//! Programs that are made at run time, and kernels whose lanes part ways.

use std::sync::Arc;

use tegula_tile::builder::{self, Variable, constant, for_range, position, scalars};
use tegula_tile::ir::{Access, Program};
use tegula_tile::{Argument, Call, Kernel, Schedule};

use crate::prelude::*;

/// `out[i] = start + x[0] + .. + x[i - 1]`.
fn sums_before(dtype: DType, start: f64) -> Program {
    let body = || {
        let (x, out) = (scalars("x", dtype, 1, Access::Read), scalars("out", dtype, 1, Access::Write));
        let sum = Variable::new(constant(start, dtype));
        for_range(constant(0, DType::I32), position(0), 1, |at| sum.set(sum.get() + x.read(&[at])));
        out.write(&[position(0)], sum.get());
    };
    builder::record("sums_before", &body).unwrap()
}

#[test]
fn a_program_that_rustc_never_saw_runs_in_any_type() {
    for dtype in [DType::F32, DType::F64, DType::I16, DType::U64] {
        let (x, mut out) = (Tensor::from_scalars(dtype, &[150], (0..).map(Into::into)), Tensor::blank(dtype, &[150]));
        let kernel = Kernel::from_program(sums_before(dtype, 5.0)).unwrap();
        Launch::from(Call { kernel, arguments: vec![Argument::Read(&x), Argument::Write(&mut out)] }).elements(&[150]);
        assert_eq!(out.to_vec::<i32>(), Vec::from_iter((0..150).map(|i| 5 + i * (i - 1) / 2)), "{dtype}");
    }
}

#[test]
fn equal_programs_share_what_is_compiled_until_it_is_dropped() {
    let prepared = |start| {
        let kernel = Kernel::from_program(sums_before(DType::BF16, start)).unwrap();
        (kernel.prepared(Schedule::Elements, |_, _| Ok(Arc::new(()))).unwrap(), kernel)
    };
    let [first, same, negative] = [0.0, 0.0, -0.0].map(prepared);
    assert!(Arc::ptr_eq(&first.0, &same.0) && !Arc::ptr_eq(&first.0, &negative.0));
    let compiled = Arc::downgrade(&first.0);
    drop((first, same));
    assert!(compiled.upgrade().is_none());
}

#[test]
fn lanes_leave_loops_and_functions_at_their_own_times() {
    #[func]
    fn collatz_steps(start: i32, most: i32) -> i32 {
        let mut value = start;
        for step in 0..most {
            if value <= 1 {
                return step;
            }
            value = if value % 2 == 0 { value / 2 } else { 3 * value + 1 };
        }
        -1
    }

    #[kernel]
    fn run(most: i32, out: &mut Array<i32, 2>, marks: &mut Array<u8, 2>) {
        let [row, col] = tile::position();
        let (mut rounds, mut same) = (0, 0);
        for round in 0..5 {
            same += round;
            if (col + round) % 3 == 0 {
                continue;
            }
            if round > row {
                break;
            }
            rounds += 1;
        }
        out[[row, col]] = collatz_steps(row * 100 + col, most) * 1000 + rounds * 100 + same;
        if col > 4 && col % 50 != 7 {
            marks[[row, col - 2]] = 1;
        }
    }

    for cols in [1, 37, 64, 130] {
        let (mut out, mut marks) = (Tensor::blank(DType::I32, &[5, cols]), Tensor::blank(DType::U8, &[5, cols]));
        run(40, &mut out, &mut marks).elements(&[5, cols]);
        assert_eq!(out.to_vec::<i32>()[cols], 25 * 1000 + 100 + 3);
    }
}

#[test]
fn the_error_is_the_first_point_s_even_if_a_later_one_fails_sooner() {
    #[kernel]
    fn run(out: &mut Array<i32, 1>) {
        let [i] = tile::position();
        assert!(i != 40, "early, at {i}");
        assert!(i != 9 && i != 12, "late, at {i}");
        out[[i]] = i;
    }

    let error = run(&mut Tensor::blank(DType::I32, &[100])).error(&[100]);
    assert!(error.contains("late, at 9"), "{error}");
}

#[test]
fn points_that_share_a_lock_do_not_wait_for_each_other_for_ever() {
    #[kernel]
    fn run(lock: &mut Array<i32, 1>, count: &mut Array<i32, 1>) {
        while lock.atomic_exchange(0, 1) != 0 {}
        count[[0]] += 1;
        lock.atomic_exchange(0, 0);
    }

    #[kernel]
    fn with_tickets(next: &mut Array<i32, 1>, count: &mut Array<i32, 1>) {
        let ticket = next.atomic_add(0, 1);
        while count[[0]] != ticket {}
        count.atomic_add(0, 1);
    }

    let mut counts = [Tensor::of(&[0]), Tensor::of(&[0])];
    run(&mut Tensor::of(&[0]), &mut counts[0]).elements(&[100]);
    with_tickets(&mut Tensor::of(&[0]), &mut counts[1]).elements(&[100]);
    assert_eq!(counts.map(|count| count.to_vec::<i32>()), [[100], [100]]);
}

#[test]
fn points_that_walk_along_their_own_rows_see_every_element() {
    #[kernel]
    fn run(first: i32, most: i32, x: &Array<i32, 2>, flat: &Array<i32, 1>, out: &mut Array<i32, 2>) {
        let ([row], width) = (tile::position(), x.shape()[1]);
        for column in first..width.min(most + row) {
            if column != 40 || row % 7 != 3 {
                out[[row, column]] =
                    x[[row, column]] + 1000 * flat[[row * width + column]] - x[[row, width - 1 - column]];
            }
        }
    }

    for ([rows, width], first, most) in [([300, 100], 0, 100), ([130, 67], 5, 20), ([1100, 17], 0, 17)] {
        let value = |row: usize, column: usize| ((row * width + column) % 997) as i32;
        let values = || (0..rows * width).map(|at| value(at / width, at % width));
        let mut out = Tensor::blank(DType::I32, &[rows, width]);
        let (x, flat) = (Tensor::new(&[rows, width], values()), Tensor::new(&[rows * width], values()));
        run(first as i32, most as i32, &x, &flat, &mut out).elements(&[rows]);
        let expected = (0..rows * width).map(|at| match (at / width, at % width) {
            (row, column) if column < first || column >= most + row || column == 40 && row % 7 == 3 => 77,
            (row, column) => 1001 * value(row, column) - value(row, width - 1 - column),
        });
        assert_eq!(out.to_vec::<i32>(), Vec::from_iter(expected));
    }
}

#[test]
fn points_that_leave_the_lanes_for_compiled_code_take_effect_once() {
    #[kernel]
    fn run(marks: &mut Array<i32, 1>, sums: &mut Array<i32, 1>) {
        let [i] = tile::position();
        marks[[i]] = -1;
        let mut sum = 0;
        for term in 0..if i % 1500 == 1200 { 20_000 } else { 2 } {
            sum += term;
        }
        marks[[i]] = i;
        sums[[i]] += sum;
    }

    let (mut marks, mut sums) = (Tensor::blank(DType::I32, &[9000]), Tensor::blank(DType::I32, &[9000]));
    run(&mut marks, &mut sums).elements(&[9000]);
    assert_eq!(marks.to_vec::<i32>(), Vec::from_iter(0..9000));
    let expected = (0..9000).map(|i| 77 + if i % 1500 == 1200 { 10_000 * 19_999 } else { 1 });
    assert_eq!(sums.to_vec::<i32>(), Vec::from_iter(expected));
}

#[test]
fn a_later_trip_s_write_replaces_an_earlier_one_s_from_another_lane() {
    #[kernel]
    fn run(out: &mut Array<i32, 1>) {
        for trip in 0..32 {
            tile::for_each(32, |[lane]| out[[16 * lane + trip]] = trip);
        }
    }

    let mut out = Tensor::blank(DType::I32, &[528]);
    run(&mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<i32>(), Vec::from_iter((0..528).map(|at| if at < 16 { at } else { 16 + at % 16 })));
}

#[test]
fn runs_of_arithmetic_see_each_variable_as_it_was_at_their_place() {
    #[kernel]
    fn run(rate: f32, x: &Array<f32, 1>, out: &mut Array<f32, 2>) {
        let [i] = tile::position();
        if i < 3 || i > x.shape()[0] - 2 {
            return;
        }
        let (mut a, mut b, mut steps) = (x[[i]], x[[i - 3]], 0.0);
        while steps < 9.0 && a.abs() < 3.0 {
            let (same, earlier) = (rate * rate - 0.5, a);
            a = (a * x[[i + 1]] - b) / (1.0 - same) + x[[(same * 8.0).abs() as i32]];
            b = -(earlier - a).abs().sqrt() * same;
            steps += 1.0;
        }
        out[[i, 0]] = a;
        out[[i, 1]] = b;
        out[[i, 2]] = steps;
    }

    // Registers are read in place where the storage reaches to the ends of their chunks, and are copied elsewhere.
    for (len, skipped) in [(70, 0), (1500, 0), (1500, 5), (2048, 0)] {
        let x = Tensor::random(DType::F32, &[len], 1).view(|layout| layout.slice(0, skipped, len - 2 * skipped, 1));
        let (values, len) = (x.to_vec::<f32>(), len - 2 * skipped);
        let mut out = Tensor::blank(DType::F32, &[len, 3]);
        run(0.5, &x, &mut out).elements(&[len]);
        for (i, got) in out.to_vec::<f32>().chunks(3).enumerate().take(len - 1).skip(3) {
            let (mut a, mut b, mut steps) = (values[i], values[i - 3], 0.0);
            while steps < 9.0 && a.abs() < 3.0 {
                let next = (a * values[i + 1] - b) / 1.25 + values[2];
                (a, b, steps) = (next, (a - next).abs().sqrt() * 0.25, steps + 1.0);
            }
            assert_eq!(got, [a, b, steps], "at {i} of {len}");
        }
    }
}

#[test]
fn an_index_out_of_range_is_the_first_point_s_on_any_axis() {
    #[kernel]
    fn run(rows: &Array<i32, 1>, out: &mut Array<i32, 2>) {
        let [i] = tile::position();
        out[[rows[[i]], 50 - i]] = i;
    }

    for (wrong, expected) in [(70, "index (0, -1) is out"), (20, "index (2, 30) is out")] {
        let rows = Tensor::new(&[200], (0..200).map(|i| if i == wrong { 2 } else { 0 }));
        let error = run(&rows, &mut Tensor::blank(DType::I32, &[2, 60])).error(&[200]);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn sums_into_a_short_array_lose_nothing() {
    #[kernel]
    fn run(counts: &mut Array<i32, 1>, sums: &mut Array<f32, 1>) {
        let [i] = tile::position();
        counts.atomic_add(i % 7, -1);
        if i % 3 == 0 {
            sums[[i % 2]] += (i % 5) as f32;
        }
    }

    for points in [200, 30_000] {
        let (mut counts, mut sums) = (Tensor::blank(DType::I32, &[7]), Tensor::of(&[1.0_f32, 2.0, -0.0]));
        run(&mut counts, &mut sums).elements(&[points]);
        assert_eq!(
            counts.to_vec::<i32>(),
            Vec::from_iter((0..7).map(|bin| 77 - (bin..points).step_by(7).len() as i32))
        );
        let sum = |first: usize| (first..points).step_by(6).map(|i| (i % 5) as f32).sum::<f32>();
        let bits = Vec::from_iter(sums.to_vec::<f32>().into_iter().map(f32::to_bits));
        assert_eq!(bits, [1.0 + sum(0), 2.0 + sum(3), -0.0].map(f32::to_bits));
    }
}

#[test]
fn a_constant_from_within_a_branch_serves_the_code_after_it() {
    #[kernel]
    fn run(n: i32, out: &mut Array<i32, 1>) {
        let [i] = tile::position();
        if i > 3 {
            out[[i]] = 7;
        }
        out[[i]] += n + 7;
    }

    let mut out = Tensor::blank(DType::I32, &[6]);
    run(100, &mut out).elements(&[6]);
    assert_eq!(out.to_vec::<i32>(), [184, 184, 184, 184, 114, 114]);
}

#[test]
fn a_loop_s_next_values_are_computed_early_only_where_they_do_not_need_its_test() {
    #[kernel]
    fn run(out: &mut Array<f32, 2>) {
        let [i] = tile::position();
        let (mut x, mut y) = (i as f32 * 0.01, 0.5);
        loop {
            let size = (x * x + y * y).floor();
            if size > 50.0 {
                break;
            }
            (x, y) = (x * x + 0.5, y * 1.5 + size);
        }
        out[[i, 0]] = x;
        out[[i, 1]] = y;
    }

    let mut out = Tensor::blank(DType::F32, &[900, 2]);
    run(&mut out).elements(&[900]);
    let next = |&[x, y]: &[f32; 2]| {
        Some((x * x + y * y).floor()).filter(|&size| size <= 50.0).map(|size| [x * x + 0.5, y * 1.5 + size])
    };
    let last = |i| std::iter::successors(Some([i as f32 * 0.01, 0.5]), next).last().unwrap();
    assert_eq!(out.to_vec::<f32>(), Vec::from_iter((0..900).flat_map(last)));
}

#[test]
fn trips_that_depend_on_each_other_stay_in_order() {
    #[kernel]
    fn run(x: &Array<i32, 2>, sums: &mut Array<i32, 2>, last: &mut Array<i32, 2>, nested: &mut Array<i32, 2>) {
        let ([i], width) = (tile::position(), x.shape()[1]);
        for j in 1..width {
            sums[[i, j]] = sums[[i, j - 1]] + x[[i, j]];
        }
        for j in 0..width {
            last[[i, j % 7]] = x[[i, j]];
        }
        for j in 0..width {
            for k in 0..3 {
                nested[[i, (j + k) % 7]] = x[[i, j]] + k * 1000;
            }
        }
    }

    let x = Tensor::new(&[130, 70], (0..130 * 70).map(|at| at % 70));
    let [mut sums, mut last, mut nested] = [70, 7, 7].map(|width| Tensor::new(&[130, width], vec![0; 130 * width]));
    run(&x, &mut sums, &mut last, &mut nested).elements(&[130]);
    assert_eq!(sums.to_vec::<i32>(), Vec::from_iter((0..70).map(|j| j * (j + 1) / 2)).repeat(130));
    assert_eq!(last.to_vec::<i32>(), [63, 64, 65, 66, 67, 68, 69].repeat(130));
    assert_eq!(nested.to_vec::<i32>(), [1069, 2069, 65, 66, 67, 68, 69].repeat(130));
}

#[test]
fn a_sweep_reports_the_first_point_s_first_failure() {
    #[kernel]
    fn run(after: i32, out: &mut Array<i32, 2>) {
        let [i] = tile::position();
        assert!(i != 100, "before, at {i}");
        for j in 0..out.shape()[1] {
            assert!(i < 20 || j < 90, "early, at {i} and {j}");
            assert!(i < 20 || j < 80, "late, at {i} and {j}");
            out[[i, j]] = j;
        }
        assert!(i != after, "after, at {i}");
    }

    let error = |after| run(after, &mut Tensor::blank(DType::I32, &[130, 100])).error(&[130]);
    assert!(error(21).contains("late, at 20 and 80"), "{}", error(21));
    assert!(error(19).contains("after, at 19"), "{}", error(19));
}
