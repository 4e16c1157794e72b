use std::time::Instant;

use tegula::{Cancellation, DType, Model, Profile, Result, RunOptions, Tensor, TensorSpec, ops, shape, trace};

use crate::support::{check_all_ways, code, device, read, tensor, values, vector};

fn compile(specs: &[TensorSpec], function: impl FnOnce(&[Tensor]) -> Result<Tensor>) -> Model {
    trace(specs, |inputs| Ok(vec![function(inputs)?])).unwrap().compile(device()).unwrap()
}

fn vectors<const N: usize>(extents: [&str; N]) -> [TensorSpec; N] {
    std::array::from_fn(|index| TensorSpec::new(format!("x{index}"), DType::I32, shape![extents[index]]))
}

#[test]
fn arithmetic_on_shapes_leaves_no_ops() {
    let model = compile(&[TensorSpec::new("x", DType::F32, shape!["batch", "len", 6])], |x| {
        let shape = ops::from_dims(&x[0].shape(), [3])?;
        let wanted = ops::stack(&[ops::prod(&shape.i(..2)?, 0, false)?, Tensor::scalar(-1_i64)], 0)?;
        x[0].reshape(wanted.to_dims()?)
    });
    assert_eq!(model.graph().to_string().lines().nth(1), Some("%1: f32[batch*len, 6] = reshape(%0)"));
}

#[test]
fn arithmetic_on_sizes_wraps_as_on_any_integers() {
    let runs = [1, 2, 3, 4].map(|len| vec![vector(&vec![0; len])]);
    check_all_ways(&vectors(["n"]), &runs, &|x| {
        let size = ops::size(&x[0], 0)?;
        let (cast, product) = ((&size * (1 << 30))?.cast(DType::I32)?, (size.cast(DType::I32)? * (1 << 30))?);
        Ok(vec![cast.cast(DType::I64)?, ops::lt(&product, 0)?, ops::maximum(&product, 1)?, cast])
    });
}

#[test]
fn sizes_may_depend_on_data() {
    let runs = [&[0, 3, 0, -1][..], &[2], &[0, 0]].map(|values| vec![vector(values)]);
    check_all_ways(&vectors(["n"]), &runs, &|x| {
        let kept = ops::masked_select(&x[0], &ops::ne(&x[0], 0)?)?;
        let last = x[0].i(-1)?.to_dims()?.remove(0);
        let reshaped = x[0].reshape([ops::where_(&ops::lt(&x[0].i(-1)?, 0)?, -1, x[0].dim(0)?)?])?;
        Ok(vec![ops::cat(&[&kept, &ops::full_like(&kept, 1)?], 0)?, x[0].i(last..)?, reshaped])
    });
}

#[test]
fn what_cannot_be_proved_is_checked_on_each_run() {
    let model = compile(&vectors(["a", "b"]), |x| &x[0] + &x[1]);
    let run = |a: &[i32], b: &[i32]| read(Ok(model.run(&[vector(a), vector(b)])?.remove(0))).map(|sum| values(&sum));
    assert_eq!([run(&[1], &[1, 2]), run(&[1, 2], &[1]), run(&[1, 1], &[1, 2])].map(Result::unwrap), [[2.0, 3.0]; 3]);
    assert_eq!(run(&[1, 2], &[1, 2, 3]).unwrap_err().to_string(), "add(i32[2], i32[3]): [2] and [3] do not broadcast");
}

#[test]
fn wrong_inputs_are_named() {
    let model = compile(&vectors(["n", "n"]), |x| &x[0] + &x[1]);
    let message = |inputs: &[Tensor]| model.run(inputs).unwrap_err().to_string();
    let one = vector(&[1]);
    assert_eq!(message(&[]), r#"the model takes 2 inputs, ["x0", "x1"], not 0"#);
    assert_eq!(message(&[one.clone(), vector(&[1.0])]), r#"the input "x1" must be i32[n], not f64[1]"#);
    assert_eq!(message(&[one.clone(), tensor(&[1], &[1, 1])]), r#"the input "x1" must be i32[n], not i32[1, 1]"#);
    assert_eq!(message(&[one, vector(&[1, 2])]), r#"the input "x1" must be i32[n], not i32[2], since n is 1"#);
}

#[test]
fn a_traced_tensor_has_no_values_and_stays_in_its_trace() {
    let mut escaped = vec![];
    let graph = trace(&vectors(["n"]), |x| {
        assert_eq!([code(x[0].to_vec::<i32>()), code(x[0].sizes())], ["NOT_CONCRETE"; 2]);
        assert_eq!(code(ops::empty(shape!["n"], DType::F32)), "INVALID_ARGUMENT");
        assert_eq!(code(trace(&vectors(["n"]), |inner| Ok(vec![(&inner[0] + &x[0])?]))), "INVALID_ARGUMENT");
        escaped = x.to_vec();
        Ok(vec![])
    });
    graph.unwrap();
    assert_eq!(
        [code(&escaped[0] + 1), code(ops::zeros(escaped[0].shape(), DType::F32))],
        ["INVALID_ARGUMENT", "UNBOUND_SYMBOL"]
    );
    assert_eq!(code(trace(&[TensorSpec::new("x", DType::F32, [-1])], |x| Ok(x.to_vec()))), "NEGATIVE_EXTENT");
}

#[test]
fn random_values_are_drawn_on_each_run() {
    let model = compile(&[], |_| ops::rand([4], None, DType::F64)? - ops::rand([4], None, DType::F64)?);
    let run = || values(&model.run(&[]).unwrap()[0]);
    assert_ne!(run(), run());
}

#[test]
fn a_write_to_an_output_leaves_the_model_as_it_was() {
    let model = compile(&[], |_| ops::zeros([2], DType::F32));
    ops::fill_(&mut model.run(&[]).unwrap()[0], 1).unwrap();
    assert_eq!(values(&model.run(&[]).unwrap()[0]), [0.0; 2]);
}

#[test]
fn one_model_runs_on_many_threads_at_once() {
    let weights = ops::ones([64, 64], DType::F32).unwrap();
    let model =
        compile(&[TensorSpec::new("x", DType::F32, shape!["n", 64])], |x| x[0].matmul(&weights)?.sum(.., false));
    let caller = |fill: usize| {
        for rows in (0..200).step_by(9) {
            let total = model.run(&[ops::full([rows, 64], fill as u64, DType::F32).unwrap()]).unwrap().remove(0);
            assert_eq!(values(&total), [(rows * fill * 64 * 64) as f64]);
        }
    };
    std::thread::scope(|scope| (0..6).for_each(|fill| _ = scope.spawn(move || caller(fill))));
}

#[test]
fn a_run_can_be_stopped_and_profiled() {
    let model = compile(&[TensorSpec::new("x", DType::F32, [3, 3])], |x| x[0].matmul(&x[0]));
    let run = |options: RunOptions| model.run_with(vec![ops::eye(3, 3, DType::F32).unwrap()], &options);
    let (cancellation, profile) = (Cancellation::default(), Profile::default());
    run(RunOptions::default().cancellation(&cancellation).profile(&profile)).unwrap();
    assert_eq!(profile.take().iter().map(|step| (&step.op[..], step.flops)).collect::<Vec<_>>(), [("matmul", 54)]);
    cancellation.cancel();
    assert_eq!(code(run(RunOptions::default().cancellation(&cancellation))), "CANCELLED");
    assert_eq!(code(run(RunOptions::default().deadline(Instant::now()))), "DEADLINE_EXCEEDED");
}

#[test]
fn a_deep_graph_needs_no_deep_stack_and_its_sizes_stay_small() {
    let model = compile(&vectors(["n"]), |x| {
        (0..3000).try_fold(x[0].clone(), |x, _| ops::slice(&ops::cat(&[&x, &(&x + 1)?], 0)?, 0, 1, -1, 2))
    });
    assert_eq!(model.run(&[vector(&[0; 3003])]).unwrap()[0].sizes().unwrap(), [3]);
}

#[test]
fn names_stay_text_in_a_drawing() {
    let graph = trace(&[TensorSpec::new("a\"];\\N&lt;\n", DType::F32, shape!["\"n"])], |x| Ok(x.to_vec())).unwrap();
    assert!(graph.to_dot().contains(r#"[label="a\"];\\N&amp;lt; \nf32[\"n]", peripheries=2];"#), "{}", graph.to_dot());
}
