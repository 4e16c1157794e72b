//! Formulas and recurrences, against the same operations on one lane at a time.

use tegula_simd::Isa;
use tegula_simd::formula::Comparison::*;
use tegula_simd::formula::Operator::*;
use tegula_simd::formula::{Formula, Input, MAX_VALUES, Operation, Recurrence, Run, Scratch, Test};

const LANES: usize = 64;

fn plain((operator, [a, b]): Operation, values: &[f32]) -> f32 {
    let (a, b) = (values[a], values[b]);
    match operator {
        Add => a + b,
        Sub => a - b,
        Mul => a * b,
        Div => a / b,
        Neg => -a,
        Abs => a.abs(),
        Sqrt => a.sqrt(),
        IntAdd => f32::from_bits(a.to_bits().wrapping_add(b.to_bits())),
        IntMul => f32::from_bits(a.to_bits().wrapping_mul(b.to_bits())),
        Copy => a,
        Compare(Less) => f32::from(a < b),
        Compare(LessOrEqual) => f32::from(a <= b),
        Compare(IntLess) => f32::from((a.to_bits() as i32) < b.to_bits() as i32),
    }
}

#[test]
fn random_formulas_give_the_bits_of_scalar_code() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (count, chunks) = (rng.usize(1..6), rng.usize(..3)..rng.usize(3..11));
        let data = Vec::from_iter(
            (0..count)
                .map(|_| Vec::from_iter((0..chunks.end).map(|_| [(); LANES].map(|()| f32::from(rng.i8(..)) / 7.0)))),
        );
        let input = |all| if rng.bool() { Input::Chunks(all) } else { Input::Uniform(all[0][0]) };
        let inputs = Vec::from_iter(data.iter().map(Vec::as_slice).map(input));
        let end = rng.usize(count + 1..=MAX_VALUES);
        let operations = Vec::from_iter((count..end).map(|result| {
            let [a, b] = [(); 2].map(|()| if rng.bool() { result - 1 } else { rng.usize(..result) });
            let choice = rng.usize(..7);
            ([Add, Sub, Mul, Div, Neg, Abs, Sqrt][choice], [a, if choice < 4 { b } else { a }])
        }));
        let wanted = Vec::from_iter((count..end).filter(|_| rng.u8(..3) == 0));
        let formula = Formula::new(count, &operations, &wanted);
        for isa in Isa::available() {
            let (mut outputs, scratch) = (vec![vec![[0.0; LANES]; chunks.end]; wanted.len()], &mut Scratch::default());
            formula.run(isa, scratch, chunks.clone(), inputs.clone(), outputs.iter_mut().map(Vec::as_mut_slice));
            for (chunk, lane) in (chunks.start * LANES..chunks.end * LANES).map(|at| (at / LANES, at % LANES)) {
                let mut values = Vec::from_iter(inputs.iter().map(|input| match *input {
                    Input::Uniform(value) => value,
                    Input::Chunks(all) => all[chunk][lane],
                }));
                operations.iter().for_each(|&operation| values.push(plain(operation, &values)));
                for (output, &value) in outputs.iter().zip(&wanted) {
                    let (got, expected) = (output[chunk][lane], values[value]);
                    let agree = got.to_bits() == expected.to_bits() || got.is_nan() && expected.is_nan();
                    assert!(agree, "seed {seed} on {isa:?}: {got}, not {expected}");
                }
            }
        }
    }
}

#[test]
fn a_recurrence_stops_each_lane_at_its_first_failed_test() {
    // The inputs are a value, its factor, a limit, a count, the count's step and its end.
    const INPUTS: usize = 6;
    let int = |value: i32| f32::from_bits(value as u32);
    for seed in 0..24 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut chunks = |lane: &dyn Fn(i32) -> f32| [(); 4].map(|()| [(); LANES].map(|()| lane(rng.i32(-4..5))));
        let values = chunks(&|number| if number == 3 { f32::NAN } else { number as f32 });
        let (limits, ends) = (chunks(&|number| 4.0 * number as f32), chunks(&int));
        let [factor, count, step] = [-2.0, int(-3), int(1)].map(Input::Uniform);
        let inputs = [Input::Chunks(&values), factor, Input::Chunks(&limits), count, step, Input::Chunks(&ends)];
        // Each comparison is met with the accumulator on either side.
        let (order, comparison) = (seed as usize % 2, [Less, LessOrEqual][seed as usize / 2 % 2]);
        let ordered = |pair: [usize; 2]| [pair[order], pair[1 - order]];
        let operations = vec![
            (Mul, [0, 1]),
            (Compare(comparison), ordered([6, 2])),
            (IntMul, [4, 4]),
            (IntAdd, [3, 8]),
            (Compare(IntLess), ordered([9, 5])),
        ];
        let tests = [Test { comparison: 7, goes_on: rng.bool() }, Test { comparison: 10, goes_on: order == 0 }];
        let (carried, active) = (vec![[0, 6], [3, 9]], [0, u64::MAX, rng.u64(..), rng.u64(..)]);
        let recurrence = Recurrence::new(INPUTS, operations.clone(), tests.into(), carried, vec![3]).unwrap();

        let (mut expected, mut lane_trips) = (([[0; 4]; 2], [[0; LANES]; 4]), 0);
        for (chunk, lane) in
            (0..4 * LANES).map(|at| (at / LANES, at % LANES)).filter(|at| active[at.0] & 1 << at.1 != 0)
        {
            let mut all = vec![values[chunk][lane], -2.0, limits[chunk][lane], int(-3), int(1), ends[chunk][lane]];
            let failed = loop {
                operations.iter().for_each(|&operation| all.push(plain(operation, &all)));
                lane_trips += 1;
                if let Some(failed) = tests.iter().position(|test| (all[test.comparison] == 1.0) != test.goes_on) {
                    break failed;
                }
                (all[0], all[3]) = (all[6], all[9]);
                all.truncate(INPUTS);
            };
            expected.0[failed][chunk] |= 1 << lane;
            expected.1[chunk][lane] = all[3].to_bits();
        }
        for isa in Isa::available() {
            let (mut stopped, mut counts, mut reported) = ([[0; 4]; 2], [[0.0; LANES]; 4], 0);
            let run = Run {
                chunks: 1..4,
                inputs: &inputs,
                active: &active,
                stopped: stopped.iter_mut().map(|words| &mut words[..]).collect(),
                outputs: vec![&mut counts],
                report: &mut |_, lane_trips| {
                    reported += lane_trips;
                    true
                },
            };
            assert!(recurrence.run(isa, &mut Scratch::default(), run));
            assert_eq!((stopped, counts.map(|chunk| chunk.map(f32::to_bits))), expected, "seed {seed} on {isa:?}");
            assert_eq!(reported, lane_trips);
        }
    }
}
