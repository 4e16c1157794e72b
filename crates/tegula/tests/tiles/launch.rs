//! Launching at once, on a stream and in a trace.

use tegula::tile::{self, Array, Vec2};
use tegula::{CompileOptions, DType, Device, Result, Status, Stream, Tensor, TensorSpec, kernel, ops, shape, trace};

#[kernel]
fn add_row_sums(x: &Array<f32, 2>, scale: f32, sums: &mut Array<f32, 1>, blocks: &mut Array<i32, 1>) {
    let [block] = tile::position();
    let mut total = sums.load(4, 4 * block);
    for column in (0..x.shape()[1]).step_by(2) {
        total += scale * x.load([4, 2], [4 * block, column]).sum_axis(1);
    }
    sums.store(total, 4 * block);
    blocks.atomic_add(0, 1);
}

/// Twice the sum of each row, and the number of blocks.
fn row_sums(x: &Tensor) -> Result<Vec<Tensor>> {
    let rows = x.dim(0)?;
    let (mut sums, mut blocks) = (ops::zeros([&rows], DType::F32)?, ops::zeros([1], DType::I32)?);
    for _ in 0..2 {
        add_row_sums(x, 1.0, &mut sums, &mut blocks).launch_tiled([rows.div_ceil(4)], 32)?;
    }
    Ok(vec![sums, blocks])
}

fn counting(rows: usize, columns: usize) -> Result<Tensor> {
    Tensor::from_slice(&Vec::from_iter((0..rows * columns).map(|i| i as f32)), [rows, columns])
}

fn check_row_sums(x: &Tensor, results: &[Tensor]) -> Result<()> {
    let (values, [rows, columns]) = (x.to_vec::<f32>()?, x.sizes()?.try_into().unwrap());
    let expected: Vec<_> = values.chunks(columns).map(|row| 2.0 * row.iter().sum::<f32>()).collect();
    assert_eq!(results[0].to_vec::<f32>()?, expected);
    assert_eq!(results[1].to_vec::<i32>()?, [2 * rows.div_ceil(4) as i32]);
    Ok(())
}

#[kernel]
fn swap_components(points: &mut Array<Vec2, 1>) {
    let [i] = tile::position();
    points[i] = Vec2::new(points[i].y, points[i].x);
}

#[test]
fn a_kernel_runs_on_views_and_on_streams() -> Result<()> {
    let x = counting(5, 9)?.transpose(0, 1)?;
    check_row_sums(&x, &row_sums(&x)?)?;
    let stream = Stream::new(Device::Cpu)?;
    check_row_sums(&x, &row_sums(&x.to(&stream)?)?)?;

    let mut points = counting(2, 2)?;
    swap_components(&mut points).on(&stream).launch([2])?;
    assert_eq!(points.to_vec::<f32>()?, [1.0, 0.0, 3.0, 2.0]);
    stream.synchronize()
}

#[test]
fn one_trace_runs_at_any_size() -> Result<()> {
    let input = TensorSpec::new("x", DType::F32, shape!["rows", "columns"]);
    let model = trace(&[input], |inputs| row_sums(&inputs[0]))?.compile(Device::Cpu)?;
    for (rows, columns) in [(9, 3), (0, 2), (4, 8), (9, 3)] {
        let x = counting(rows, columns)?;
        check_row_sums(&x, &model.run(std::slice::from_ref(&x))?)?;
    }
    Ok(())
}

#[test]
fn a_write_never_shows_through_another_tensor() -> Result<()> {
    let original = counting(2, 3)?;
    // Transposed, the components of each vector lie apart.
    let mut points = original.transpose(0, 1)?;
    swap_components(&mut points).launch([2])?;
    assert_eq!(points.to_vec::<f32>()?, [3.0, 0.0, 4.0, 1.0, 2.0, 5.0]);
    assert_eq!(original.to_vec::<f32>()?, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);

    let mut repeated = counting(1, 2)?.broadcast_to([2, 2])?;
    swap_components(&mut repeated).launch([1])?;
    assert_eq!(repeated.to_vec::<f32>()?, [1.0, 0.0, 0.0, 1.0]);
    Ok(())
}

#[test]
fn a_failed_launch_keeps_its_tensors() -> Result<()> {
    let mut points = counting(1, 2)?;
    let codes = [
        (swap_components(&mut points).launch([-1]), "NEGATIVE_EXTENT"),
        (swap_components(&mut points).launch([1_i64 << 40]), "SIZE_OVERFLOW"),
        (swap_components(&mut points).launch([u64::MAX]), "SIZE_OVERFLOW"),
        (swap_components(&mut points).launch([tegula::Dim::from("n")]), "UNBOUND_SYMBOL"),
        (swap_components(&mut points).launch_tiled([1], 0), "INVALID_ARGUMENT"),
        (swap_components(&mut counting(1, 3)?).launch([1]), "SHAPE_MISMATCH"),
    ];
    for (outcome, code) in codes {
        assert_eq!(outcome.unwrap_err().code_name(), code);
    }
    assert_eq!(points.to_vec::<f32>()?, [0.0, 1.0]);

    let error = swap_components(&mut points).launch([2]).unwrap_err();
    let message = error.to_string();
    assert!(message.starts_with("swap_components(f32[1, 2]): ") && message.contains("tiles/launch.rs:"), "{message}");
    assert_eq!((error.status(), points.to_vec::<f32>()?), (Status::InvalidArgument, vec![1.0, 0.0]));

    let stream = Stream::new(Device::Cpu)?;
    swap_components(&mut points).on(&stream).launch([2])?;
    assert_eq!(stream.synchronize().unwrap_err().code_name(), "INDEX_OUT_OF_RANGE");
    Ok(())
}

#[test]
fn a_trace_keeps_a_kernel_that_only_asserts() -> Result<()> {
    #[kernel]
    fn require_positive(x: &Array<f32, 1>) {
        let [i] = tile::position();
        assert!(x[i] > 0.0, "element {i} is not positive");
    }

    let graph = trace(&[TensorSpec::new("x", DType::F32, shape!["n"])], |inputs| {
        require_positive(&ops::neg(&inputs[0])?).launch(inputs[0].shape())?;
        Ok(vec![inputs[0].abs()?])
    })?;
    for (device, _) in tegula::devices().into_iter().filter(|(_, info)| info.is_ok()) {
        for optimize in [true, false] {
            let model = graph.compile(CompileOptions::from(device).optimize(optimize))?;
            let run = |x: &[f32]| model.run(&[Tensor::from_slice(x, [2])?])?[0].to_vec::<f32>();
            // A GPU replays a run that it has seen three times.
            for _ in 0..4 {
                assert_eq!(run(&[-1.0, -2.0])?, [1.0, 2.0]);
            }
            let error = run(&[-1.0, 2.0]).unwrap_err();
            assert!(error.to_string().contains("element 1 is not positive"), "{device}: {error}");
        }
    }
    Ok(())
}

#[test]
fn a_sum_into_one_element_misses_nothing() -> Result<()> {
    #[kernel]
    fn total(x: &Array<f32, 1>, out: &mut Array<f32, 1>) {
        let [i] = tile::position();
        out[0] += x[i];
    }

    let (x, mut out) = (ops::ones([1 << 20], DType::F32)?, ops::zeros([1], DType::F32)?);
    total(&x, &mut out).launch(x.shape())?;
    assert_eq!(out.to_vec::<f32>()?, [1_048_576.0]);
    Ok(())
}
