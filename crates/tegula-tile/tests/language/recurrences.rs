//! Random loops of pure arithmetic, which the executor runs in one step, against the same loops in Rust.

use fastrand::Rng;
use tegula_math::Arithmetic;
use tegula_tile::builder::{self, Value as Staged, Variable, branch, constant, position, scalars};
use tegula_tile::ir::{Access, Binary, Compare, Op, Unary};
use tegula_tile::{Argument, Call, Kernel};

use crate::prelude::*;

/// The last is never assigned to.
const VARIABLES: usize = 5;

type Comparison = (Compare, [usize; 2]);

enum Statement {
    Compute(usize, Binary, [usize; 2]),
    Move(usize, usize),
    /// Leaves the loop with the sum of a variable and the latest result, if whether all comparisons hold is as the flag says.
    Exit(Vec<Comparison>, bool, usize),
}

fn statement(rng: &mut Rng) -> Statement {
    use {Binary::*, Compare::*};
    let pair = |rng: &mut Rng| [(); 2].map(|()| rng.usize(..VARIABLES));
    match rng.u8(..8) {
        0 => Statement::Move(rng.usize(..VARIABLES - 1), rng.usize(..VARIABLES)),
        1 | 2 => {
            let comparisons = (0..rng.usize(1..3)).map(|_| (rng.choice([Lt, Le, Gt, Ge]).unwrap(), pair(rng)));
            Statement::Exit(comparisons.collect(), rng.bool(), rng.usize(..VARIABLES))
        }
        _ => Statement::Compute(rng.usize(..VARIABLES - 1), rng.choice([Add, Sub, Mul, Mul, Div]).unwrap(), pair(rng)),
    }
}

/// The value with which a point leaves, and a number for when and where it does.
fn walk(point: i32, body: &[Statement]) -> [f32; 2] {
    let (x, most) = (point as f32 / 64.0 - 1.0, point % 23);
    let mut variables = [x, 0.0, 0.75, x * x, 1.5];
    for trip in 0..=most {
        let mut latest = 0.0;
        for (place, statement) in (0..).zip(body) {
            match *statement {
                Statement::Compute(to, op, [a, b]) => {
                    latest = variables[a].binary(op, variables[b]);
                    variables[to] = latest;
                }
                Statement::Move(to, from) => variables[to] = variables[from],
                Statement::Exit(ref comparisons, if_true, with) => {
                    let holds =
                        |&(op, [a, b]): &Comparison| op.evaluate(DType::F32, variables[a].into(), variables[b].into());
                    if comparisons.iter().all(holds) == if_true {
                        return [latest + variables[with], (trip * 100 + place) as f32];
                    }
                }
            }
        }
    }
    [variables[0], -1.0]
}

fn record(body: &[Statement]) {
    let out = scalars("out", DType::F32, 2, Access::Write);
    let (float, int) = (|value: f64| constant(value, DType::F32), |value: i32| constant(value, DType::I32));
    let (x, most) = (position(0).cast(DType::F32) / float(64.0) - float(1.0), position(0) % 23);
    let (variables, trip) = ([x, float(0.0), float(0.75), x * x, float(1.5)].map(Variable::new), Variable::new(int(0)));
    let [value, when] = [float(0.0), int(0)].map(Variable::new);
    builder::scope(|done| {
        let leave = |with: Staged, number: Staged| {
            value.set(with);
            when.set(number);
            builder::exit(done);
        };
        let (each_trip, ()) = builder::region(|| {
            branch(trip.get().le(most), || {}, || leave(variables[0].get(), int(-1)));
            // An exit computes the latest result again, from values that may be dead by then.
            let mut latest = (Binary::Add, [float(0.0); 2]);
            for (place, statement) in (0..).zip(body) {
                match *statement {
                    Statement::Compute(to, op, pair) => {
                        let [a, b] = pair.map(|from| variables[from].get());
                        latest = (op, [a, b]);
                        variables[to].set(a.binary(op, b));
                    }
                    Statement::Move(to, from) => variables[to].set(variables[from].get()),
                    Statement::Exit(ref comparisons, if_true, with) => {
                        let each = comparisons
                            .iter()
                            .map(|&(op, [a, b])| Staged(builder::compare(op, variables[a].0, variables[b].0)));
                        let all = each.reduce(|a, b| a & b).unwrap();
                        let leave = || {
                            leave(
                                latest.1[0].binary(latest.0, latest.1[1]) + variables[with].get(),
                                trip.get() * 100 + place,
                            )
                        };
                        match (if_true, place % 2) {
                            (true, _) => branch(all, leave, || {}),
                            (false, 0) => branch(all, || {}, leave),
                            (false, _) => branch(all.unary(Unary::Not), leave, || {}),
                        }
                    }
                }
            }
            trip.set(trip.get() + 1);
        });
        builder::push(Op::Loop { counted: true }, &[], vec![each_trip], &[]);
    });
    out.write(&[position(0), int(0)], value.get());
    out.write(&[position(0), int(1)], when.get());
}

#[test]
fn each_lane_leaves_with_the_bits_that_it_would_have_alone() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let (len, points) = (rng.choice([2, 5, 9, 40]).unwrap(), rng.choice([1, 70, 200, 1100]).unwrap());
        let body = Vec::from_iter((0..len).map(|_| statement(rng)));
        let kernel = Kernel::from_program(builder::record("random", &|| record(&body)).unwrap()).unwrap();
        let mut out = Tensor::blank(DType::F32, &[points, 2]);
        Launch::from(Call { kernel, arguments: vec![Argument::Write(&mut out)] }).elements(&[points]);
        for (point, got) in (0..).zip(out.to_vec::<f32>().chunks(2)) {
            let expected = walk(point, &body);
            let agree = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
            assert!(got.iter().zip(&expected).all(agree), "seed {seed}, at {point}: {got:?}, not {expected:?}");
        }
    }
}

#[test]
fn integers_wrap_and_a_lone_long_loop_ends() {
    #[kernel]
    fn run(out: &mut Array<u32, 1>) {
        let [i] = tile::position();
        let (mut state, mut trips, most) = (i as u32, 0, if i == 77 { 5000 } else { i % 3 });
        while trips < most {
            state = state * 1_664_525 + 1_013_904_223;
            trips += 1;
        }
        out[i] = state;
    }

    let mut out = Tensor::blank(DType::U32, &[200]);
    run(&mut out).elements(&[200]);
    let next = |state: u32, _| state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    assert_eq!(out.to_vec::<u32>()[77], (0..5000).fold(77, next));
}

#[test]
fn a_failed_assertion_stops_later_points_that_would_never_end() {
    #[kernel]
    fn run(starts: &Array<f32, 1>) {
        let [i] = tile::position();
        let mut x = starts[i];
        while x < 100.0 {
            assert!(x >= 0.0, "negative at {i}");
            x *= 2.0;
        }
    }

    let starts = Tensor::of(&[-1.0_f32, 0.0, 0.0]);
    assert!(run(&starts).error(&[3]).contains("negative at 0"));
}

#[test]
fn an_exit_may_repeat_an_expression_whose_operands_are_dead() {
    #[kernel]
    fn run(out: &mut Array<f32, 2>) {
        let [i] = tile::position();
        let mut x = i as f32;
        loop {
            let a = x + 1.0;
            let square = a * a;
            let b = square - 3.0;
            let half = b * 0.5;
            let c = half + 2.0;
            let third = c / 3.0;
            let d = third - 1.0;
            if d > 100.0 {
                out[[i, 0]] = a * a + b * 0.5 + c / 3.0;
                out[[i, 1]] = d;
                break;
            }
            x = square;
        }
    }

    let mut out = Tensor::blank(DType::F32, &[130, 2]);
    run(&mut out).elements(&[130]);
    assert_eq!(out.to_vec::<f32>()[2 * 28..][..2], [841.0 + 419.0 + 421.0 / 3.0, 421.0 / 3.0 - 1.0]);
}
