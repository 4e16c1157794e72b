//! The compound operations, recorded by the builder alone. A launch also runs each program expanded, and compares.

use tegula_tile::builder::{self, Tile, Value, Variable, constant, exit, for_range, scalars, scope, when};
use tegula_tile::ir::{Access, Binary, Op, Program, Triangle};
use tegula_tile::{Argument, Call, Kernel};

use crate::host::assert_close;
use crate::prelude::{Array, DType, Launch, Tensor, Vec2, kernel, tile};

/// Loads a tile, and stores each result in a row of its own, as `f64`.
fn record(dtype: DType, extents: &[usize], compute: &dyn Fn(Tile) -> Vec<Tile>) -> tegula_core::Result<Program> {
    builder::record("compound", &|| {
        let (x, out) = (scalars("x", dtype, 1, Access::Read), scalars("out", DType::F64, 2, Access::Write));
        let x = x.load(&[Value::index(0)], &[extents.iter().product()], constant(0, dtype)).reshape(extents);
        for (row, result) in compute(x).into_iter().enumerate() {
            builder::for_each([result], |number, [value]| out.write(&[Value::index(row), number], value));
        }
    })
}

/// Checks the results against `expected`, and that the program prints each of `mnemonics` until it is expanded.
#[track_caller]
fn check(
    (dtypes, extents, values): (&[DType], &[usize], &[f64]),
    mnemonics: &[&str],
    compute: impl Fn(Tile) -> Vec<Tile>,
    expected: &[&[f64]],
) {
    for &dtype in dtypes {
        let program = record(dtype, extents, &compute).unwrap();
        let text = program.to_string();
        assert!(mnemonics.iter().all(|mnemonic| text.contains(mnemonic)), "{text}");
        assert_eq!(program.clone().expand(|_, _| false), program);
        assert_eq!(program.clone().expand(|_, _| true).body.find(&|step| step.op.is_compound()), None);

        let width = expected.iter().map(|row| row.len()).max().unwrap();
        let x = Tensor::from_scalars(dtype, &[values.len()], values.iter().map(|&value| value.into()));
        let mut out = Tensor::blank(DType::F64, &[expected.len(), width]);
        let arguments = vec![Argument::Read(&x), Argument::Write(&mut out)];
        Launch::from(Call { kernel: Kernel::from_program(program).unwrap(), arguments }).blocks(&[1]);
        for (row, expected) in out.to_vec::<f64>().chunks(width).zip(expected) {
            assert_close(&row[..expected.len()], expected, 1e-14, 0.0);
        }
    }
}

/// The first two have routines on the executor. The values in these tests are exact in all three.
const FLOATS: &[DType] = &[DType::F32, DType::F64, DType::F16];
const NUMBERS: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I8, DType::BF16];

fn int(value: i32) -> Value {
    constant(value, DType::I32)
}

fn single(value: Value) -> Tile {
    builder::from_fn([1], |_| value)
}

#[test]
fn views_rearrange_and_give_zero_outside() {
    let views = |x: Tile| {
        vec![
            x.transpose(),
            x.pick(1, int(2)).reshape(&[2, 1]).broadcast(&[2, 2, 2]),
            x.slice(&[2, 2], &[int(1), int(0)], &[int(-1), int(2)]),
            x.view(&[2, 4], int(-1), &[int(4), int(1)]),
            x.reshape(&[6]).pick(0, int(4)),
        ]
    };
    let expected: [&[f64]; 5] = [
        &[1., 4., 2., 5., 3., 6.],
        &[3., 3., 6., 6., 3., 3., 6., 6.],
        &[4., 6., 1., 3.],
        &[0., 1., 2., 3., 4., 5., 6., 0.],
        &[5.],
    ];
    check((NUMBERS, &[2, 3], &[1., 2., 3., 4., 5., 6.]), &["= view"], views, &expected);
}

#[test]
fn a_counted_loop_steps_breaks_continues_and_reads_its_end_once() {
    let count = |x: Tile| {
        let [sum, end] = [0, 20].map(|first| Variable::new(int(first)));
        let trip = |done, i: Value| {
            scope(|next| {
                end.set(int(0));
                when(i.eq(4), || exit(next));
                when(i.gt(x.at(int(0))), || exit(done));
                sum.set(sum.get() + i);
            })
        };
        scope(|done| for_range(int(-2), Value(end.0), 3, |i| trip(done, i)));
        for_range(int(5), int(5), 1, |_| sum.set(int(0)));
        vec![single(sum.get())]
    };
    check((&[DType::I32], &[1], &[10.]), &["for(step 3)"], count, &[&[-2. + 1. + 7. + 10.]]);
    check((&[DType::I32], &[1], &[99.]), &[], count, &[&[-2. + 1. + 7. + 10. + 13. + 16. + 19.]]);
}

#[test]
fn a_loop_and_the_scope_that_break_leaves_become_one() {
    let body = || {
        let (start, end) = (int(0), int(9));
        scope(|done| for_range(start, end, 1, |i| when(i.eq(3), || exit(done))));
    };
    let expanded = builder::record("one", &body).unwrap().expand(|_, _| true).to_string();
    assert_eq!(expanded.matches("scope").count(), 1, "{expanded}");
}

#[test]
fn reductions_scans_and_sorts_take_any_number() {
    let combine = |x: Tile| {
        vec![
            x.reduce_axis_by(Binary::Add, 0),
            x.reduce_axis_by(Binary::Min, 1),
            single(x.reduce_by(Binary::Mul)),
            single(x.position_of(x.reduce_by(Binary::Max))),
            x.scan_by(Binary::Add),
            builder::map([x], |_, [x]| x.gt(0)).reduce_axis_by(Binary::And, 0),
            x.argsort(),
        ]
    };
    let expected: [&[f64]; 7] = [
        &[3., 2., 4.],
        &[-1., 1.],
        &[-18.],
        &[2.],
        &[2., 1., 4., 5., 8., 9.],
        &[1., 0., 1.],
        &[1., 3., 5., 0., 2., 4.],
    ];
    let mnemonics = ["reduce_add(2, 3)", "scan_add", "argsort"];
    check((NUMBERS, &[2, 3], &[2., -1., 3., 1., 3., 1.]), &mnemonics, combine, &expected);
}

#[test]
fn the_fft_goes_both_ways() {
    let transform = |x: Tile| {
        let parts = [0, 1].map(|part| x.pick(0, int(part)));
        [builder::fft(parts, false), builder::fft(parts, true)].concat()
    };
    let expected: [&[f64]; 4] =
        [&[10., -1., -2., -3.], &[1., 2., -1., -2.], &[10., -3., -2., -1.], &[1., -2., -1., 2.]];
    check((&[DType::F64], &[2, 4], &[1., 2., 3., 4., 0., 1., 0., 0.]), &["= fft", "= ifft"], transform, &expected);
}

#[test]
fn a_cholesky_factor_solves_with_either_triangle() {
    let solve = |a: Tile| {
        let (lower, y) = (a.cholesky(), a.pick(1, int(0)));
        let upper = lower.transpose();
        vec![
            lower,
            lower.solve(y, Triangle::Lower, false),
            upper.solve(y, Triangle::Upper, true),
            lower.solve(upper, Triangle::Lower, true),
            upper.solve(y, Triangle::Upper, false),
        ]
    };
    let expected: [&[f64]; 5] = [&[2., 0., 1., 4.], &[2., 0.], &[2., 0.], &[1., 0., 0., 1.], &[1.75, 0.5]];
    check((FLOATS, &[2, 2], &[4., 99., 2., 17.]), &["cholesky", "solve_upper_transposed"], solve, &expected);
}

#[test]
fn pivoted_factorisations_exchange_rows_and_report_zero_pivots() {
    let factorise = |a: Tile| [a.lu(), a.ldlt()].into_iter().flat_map(|(a, p, info)| [a, p, single(info)]).collect();
    let lu = [4., 0., 2., 0., 4., 1., 0.25, 0.5, -1.];
    let ld = [0., 0., 0., 4., 0., 0., 0.5, 0.25, -1.];
    let expected: [&[f64]; 6] = [&lu, &[1., 1., 2.], &[0.], &ld, &[-2., -2., 2.], &[0.]];
    check((FLOATS, &[3, 3], &[0., 4., 1., 4., 0., 2., 1., 2., 0.]), &["= lu", "= ldlt"], factorise, &expected);
    let expected: [&[f64]; 6] = [&[2., 2., 1., 0.], &[0., 1.], &[2.], &[2., 0., 1., 0.], &[0., 1.], &[2.]];
    check((FLOATS, &[2, 2], &[2.; 4]), &[], factorise, &expected);
}

#[test]
fn the_executor_gives_the_bits_of_rustc_s_copy() {
    #[kernel]
    fn run(x: &Array<f32, 2>, out: &mut Array<f32, 2>) {
        let t = x.load([20, 20], [0, 0]);
        let lower = t.add_diagonal(tile::full(20, 20.0)).cholesky();
        out.store(lower.cholesky_solve(t), [0, 0]);
        out.store(t.lu().0, [20, 0]);
        out.store(t.ldlt().0, [40, 0]);
        out.store(t.cumsum() + t.sum(), [60, 0]);
        out.store(t.sum_axis(0) + t.sum_axis(1), [80, 0]);
        let complex = t.map(|x| Vec2::new(x, 1.0));
        out.store(complex.fft().pick(0, 3).map(|z| z.x), [81, 0]);
        out.store(complex.view([1, 16], [2, 1]).ifft().map(|z| z.y), [82, 0]);
    }

    let x = Tensor::random(DType::F32, &[20, 20], 3);
    let [mut compiled, mut executed] = [(); 2].map(|()| Tensor::blank(DType::F32, &[83, 20]));
    let launch = run(&x, &mut compiled);
    let kernel = Kernel::from_program(Program::clone(&launch.program())).unwrap();
    launch.blocks(&[1]);
    Launch::from(Call { kernel, arguments: vec![Argument::Read(&x), Argument::Write(&mut executed)] }).blocks(&[1]);
    assert!(compiled.bytes() == executed.bytes());
}

#[test]
fn a_product_may_read_the_tile_that_it_adds_to() {
    let square = |x: Tile| {
        let sum = x.to_variable();
        sum.add_product(sum, sum);
        vec![sum]
    };
    check((FLOATS, &[2, 2], &[1., 2., 3., 4.]), &[], square, &[&[8., 12., 18., 26.]]);
}

#[test]
fn the_builder_says_what_does_not_fit() {
    type Mistake = fn(Tile) -> Tile;
    let mistakes: [(&str, Mistake); 9] = [
        ("cannot broadcast [2, 3] to [3, 3]", |x| x.broadcast(&[3, 3])),
        ("cannot reshape f32[2, 3] to [5]", |x| x.reshape(&[5])),
        ("a start and a step for each axis", |x| x.slice(&[1], &[], &[])),
        ("has no axis 2", |x| x.pick(2, int(0))),
        ("has no axis 3", |x| x.reduce_axis_by(Binary::Add, 3)),
        ("cannot reduce or scan f32 by Sub", |x| x.scan_by(Binary::Sub)),
        ("needs a square matrix of floats, not f32[2, 3]", |x| x.lu().0),
        ("cannot have the right-hand side f32[3, 2]", |x| {
            x.view(&[2, 2], int(0), &[int(3), int(1)]).solve(x.transpose(), Triangle::Lower, false)
        }),
        ("not f32[2, 3] and f32[3, 2]", |x| builder::fft([x, x.transpose()], false)[0]),
    ];
    for (words, mistake) in mistakes {
        let message = record(DType::F32, &[2, 3], &|x| vec![mistake(x)]).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn the_verifier_refuses_a_compound_op_of_the_wrong_shape() {
    let program = record(DType::F32, &[2, 3], &|x| vec![x.scan_by(Binary::Add)]).unwrap();
    let solve = Op::Solve { triangle: Triangle::Lower, transposed: false };
    let reduce = Op::ReduceBy { op: Binary::Add, extent: 3, inner: 1 };
    let others =
        [Op::View, Op::Argsort, Op::Cholesky, Op::Lu, Op::Ldlt, Op::Fft { inverse: true }, Op::For { step: 1 }];
    for op in others.into_iter().chain([solve, reduce, Op::ScanBy(Binary::Sub), Op::ScanBy(Binary::And)]) {
        let mut damaged = program.clone();
        damaged.body.instructions.iter_mut().find(|step| step.op.is_compound()).unwrap().op = op;
        assert!(damaged.verify().unwrap_err().to_string().contains("wrong operands"));
    }
}
