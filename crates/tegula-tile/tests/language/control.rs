//! Control flow, variables and helpers: where the IR copy could differ from the Rust that it was made from.

use crate::prelude::*;

/// A body of plain Rust that computes an `i32` from `n`. It runs as a kernel, and as itself for the expected values.
macro_rules! as_in_rust {
    ($($name:ident($n:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            #[allow(clippy::mut_range_bound)]
            fn rust($n: i32) -> i32 $body

            #[func]
            fn helper($n: i32) -> i32 $body

            #[kernel]
            fn run(out: &mut Array<i32, 1>) {
                let [i] = tile::position();
                out[i] = helper(i - 3);
            }

            let mut out = Tensor::blank(DType::I32, &[20]);
            run(&mut out).elements(&[20]);
            assert_eq!(out.to_vec::<i32>(), (-3..17).map(rust).collect::<Vec<_>>());
        }
    )*};
}

as_in_rust! {
    a_loop_carries_its_variables(n) {
        let (mut a, mut b) = (0, 1);
        for _ in 0..n {
            (a, b) = (b, a + b);
        }
        a
    }

    a_copy_keeps_the_old_value(n) {
        let mut x = [n, 2];
        let before = x;
        x[0] *= 3;
        let mut end = n;
        for i in 0..end {
            end -= 1;
            x[1] += i;
        }
        before[0] + 10 * x[0] + 100 * x[1] + end
    }

    labelled_exits_leave_the_right_loop(n) {
        let mut total = 0;
        'rows: for i in 0..n {
            let mut j = 0;
            while j < 10 {
                j += 1;
                if j % 3 == 0 {
                    continue;
                } else if j > i {
                    continue 'rows;
                }
                if total > 200 {
                    break 'rows;
                }
                total += i * j;
            }
            total -= 1;
        }
        total
    }

    return_leaves_the_function_from_any_depth(n) {
        let step = if n < 0 {
            return -n;
        } else {
            2
        };
        let mut candidate = step;
        loop {
            for factor in 1..4 {
                if candidate * factor > 2 * n {
                    return candidate + 100 * factor;
                }
            }
            candidate += step;
        }
    }

    ranges_have_adapters(n) {
        let mut hash = 0;
        for i in (-2..=n).rev().step_by(3) {
            hash = (hash * 7 + i) % 1009;
        }
        for i in (1..n).step_by(4).rev() {
            hash = (hash * 5 + i) % 1009;
        }
        for mut i in n..=4 {
            i *= 2;
            hash += i;
        }
        hash
    }

    logic_short_circuits(n) {
        let mut calls = 0;
        let both = n > 2 && { calls += 1; n < 9 };
        let either = n % 2 == 0 || { calls += 10; !both };
        calls + 100 * both as i32 + 1000 * either as i32
    }

    closures_and_references_reach_variables(n) {
        let mut total = 1;
        let mut add = |x: i32| {
            if x % 2 == 0 {
                return total;
            }
            total += x;
            -1
        };
        let seen = add(n) + add(n + 1);
        let alias = &mut total;
        *alias <<= 2;
        seen + 50 * total
    }

    integers_have_their_methods(n) {
        let (byte, turn) = (n.wrapping_mul(37) as i8, (n + 3) as u32);
        let turned = i32::from(byte.rotate_left(turn)) + 3 * n.rotate_right(turn).rem_euclid(-1001);
        let bits = (turn.wrapping_neg() & !6) >> (n + 3);
        turned + n.pow(3) + 7 * turn.div_ceil(4) as i32 + (bits % 1009) as i32
    }

    arrays_are_compared_whole(n) {
        let (a, b) = ([n, 2], [3, n - 1]);
        (a == b) as i32 + 2 * (a != [4, 2]) as i32
    }

    names_shadow_and_go_out_of_scope(n) {
        const LIMIT: i32 = 5;
        let mut x = n.clamp(-1, LIMIT);
        {
            let mut x = x * 2;
            x -= n.signum();
            let n = x.abs();
            if n == 3 { return n; }
        }
        x ^= i32::max(n, 4) >> 1;
        x + n
    }
}

#[func]
fn grow<S: TileShape>(tile: &mut Tile<f32, S>, by: impl Fn(f32) -> f32) {
    *tile += tile.map(by);
}

#[func]
fn half<T: Float>(x: T) -> T {
    x * 0.5
}

#[test]
fn tiles_are_values_and_helpers_can_borrow_them() {
    #[kernel]
    fn run(trips: i32, out: &mut Array<f32, 2>) {
        let mut t = tile::arange(3, 8.0, 8.0).shared();
        let first = t;
        for trip in 0..trips {
            grow(&mut t, half);
            t = if trip == 0 { t } else { t + 1.0 };
        }
        t[-1] = 0.0;
        out.store(first, [0, 0]);
        out.store(t, [1, 0]);
    }

    let mut out = Tensor::blank(DType::F32, &[2, 3]);
    run(2, &mut out).blocks(&[1]);
    assert_eq!(out.to_vec::<f32>(), [8.0, 16.0, 24.0, 19.0, 37.0, 0.0]);
}

#[test]
fn generated_code_captures_no_name_of_the_users() {
    #[kernel]
    fn run(kernel: &Array<i32, 1>, task: i32, arguments: i32, bound0: &mut Array<i32, 1>) {
        let (__value1, __return, __block) = (kernel[0], task, arguments);
        let [i] = tile::position();
        bound0[i] += 2 * __value1 + __return - __block;
    }

    let mut out = Tensor::of(&[1]);
    run(&Tensor::of(&[10]), 300, 4000, &mut out).elements(&[1]);
    assert_eq!(out.to_vec::<i32>(), [-3679]);
}

#[test]
fn each_point_of_a_grid_runs_once() {
    #[kernel]
    fn run(out: &mut Array<i32, 3>) {
        let [i, j, k, absent] = tile::position();
        let [_, rows, columns, one] = tile::grid();
        if j == 1 {
            return;
        }
        out[[i, j, k]] += ((i * rows + j) * columns + k) * one + absent;
    }

    // Large enough to be split among threads, in the middle of rows.
    let grid = [7, 11, 131];
    let mut out = Tensor::new(&grid, std::iter::repeat(0));
    run(&mut out).elements(&grid);
    assert!(out.to_vec::<i32>().into_iter().zip(0..).all(|(got, i)| got == if i / 131 % 11 == 1 { 0 } else { i }));
    run(&mut out).elements(&[7, 0, 131]);
}

#[kernel]
fn chatter(scale: f32) {
    let [i] = tile::position();
    println!("{{{i}}} {} {:?}", tile::arange([2, 2], 0.0, scale), (Vec2::new(1, i)));
}

const CHATTER: [&str; 2] = ["{0} [[0.0, 0.1], [0.2, 0.3]] (1, 0)", "{1} [[0.0, 0.1], [0.2, 0.3]] (1, 1)"];

#[test]
fn the_ir_prints_values_and_tiles() {
    assert_eq!(chatter(0.1).run(tegula_tile::Schedule::Blocks { block_dim: 1 }, &[2]).unwrap(), CHATTER);
}

#[test]
fn the_cpu_prints_the_same() {
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--exact", "control::the_ir_prints_values_and_tiles", "--nocapture"]).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains(&CHATTER.join("\n")));
}
