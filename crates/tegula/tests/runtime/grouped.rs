//! The grouped product, against an ordinary product for each row.

use fastrand::Rng;
use tegula::{CompileOptions, DType, Device, Result, Tensor, TensorSpec, ops, shape, trace};

use crate::support::{apart, assert_close, check_all_ways, code, device, random, read, vector};

const IN: usize = 64;
const OUT: usize = 37;

/// One in each form that a model can have.
fn matrices(rng: &mut Rng) -> Result<Vec<Tensor>> {
    let mut weight = || random(rng, &[OUT, IN]).to(Device::Cpu);
    let mut matrices = vec![];
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        matrices.push(weight()?.cast(dtype)?.transpose(0, 1)?);
    }
    for bits in [4, 8] {
        matrices.push(ops::quantize_blocks(&weight()?, bits, 32)?.into_matrix());
    }
    Ok(matrices)
}

fn specs() -> [TensorSpec; 2] {
    [TensorSpec::new("x", DType::F32, shape!["rows", IN]), TensorSpec::new("choices", DType::I64, shape!["rows"])]
}

/// Rows with their choices: none, one, scattered, and in groups of which one is far the largest.
fn cases(rng: &mut Rng) -> Vec<Vec<Tensor>> {
    let scattered = Vec::from_iter((0..19).map(|_| rng.i64(-5..5)));
    let uneven = [(0, 3), (1, 90), (3, 1), (4, 7)].into_iter().flat_map(|(choice, rows)| vec![choice; rows]).collect();
    [vec![], vec![2], scattered, uneven].map(|choices| vec![random(rng, &[choices.len(), IN]), vector(&choices)]).into()
}

#[test]
fn each_row_meets_the_matrix_that_it_chose() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let (matrices, cases) = (matrices(rng)?, cases(rng));
    let model = check_all_ways(&specs(), &cases, &|x| Ok(vec![ops::grouped_matmul(&x[0], &x[1], &matrices)?]));
    assert_eq!(model.graph().op_counts()["grouped_matmul"], 1);
    for case in &cases {
        let all = model.run(case)?.remove(0);
        for (row, choice) in case[1].to_vec::<i64>()?.into_iter().enumerate() {
            let own = ops::matmul(&ops::narrow(&case[0], 0, row, 1)?, &matrices[choice.rem_euclid(5) as usize])?;
            assert_close(&ops::narrow(&all, 0, row, 1)?, &own, 1e-4, (row, choice));
        }
    }
    Ok(())
}

#[test]
fn a_rows_bits_depend_on_no_other_row_and_no_thread_count() -> Result<()> {
    if device() != Device::Cpu {
        return Ok(());
    }
    let rng = &mut Rng::with_seed(2);
    let matrices = matrices(rng)?;
    let graph = trace(&specs(), |x| Ok(vec![ops::grouped_matmul(&x[0], &x[1], &matrices)?]))?;
    let [alone, shared] =
        [1, 2].map(|threads| graph.compile(CompileOptions::new(Device::Cpu).threads(threads)).unwrap());
    for case in cases(rng) {
        for (row, together) in shared.run(&case)?[0].to_vec::<f32>()?.chunks(OUT).enumerate() {
            let own = [ops::narrow(&case[0], 0, row, 1)?, ops::narrow(&case[1], 0, row, 1)?];
            assert_eq!(alone.run(&own)?[0].to_vec::<f32>()?, together, "row {row}");
        }
    }
    Ok(())
}

#[test]
fn wrong_choices_and_shapes_are_errors() -> Result<()> {
    let rng = &mut Rng::with_seed(3);
    let (x, matrices) = (apart(&random(rng, &[2, IN])), matrices(rng)?);
    let failure =
        |choices: &[i64], matrices: &[Tensor]| code(read(ops::grouped_matmul(&x, &vector(choices), matrices)));
    // The quantized ones alone go to the kernel.
    for matrices in [&matrices[..2], &matrices[3..]] {
        assert_eq!([failure(&[0, 2], matrices), failure(&[-3, 0], matrices)], ["INDEX_OUT_OF_RANGE"; 2]);
    }
    assert_eq!(failure(&[0], &matrices), "SHAPE_MISMATCH");
    assert_eq!(failure(&[0, 0], &[matrices[0].clone(), random(rng, &[IN, 1])]), "SHAPE_MISMATCH");
    assert_eq!(failure(&[0, 0], &[]), "INVALID_ARGUMENT");
    Ok(())
}
