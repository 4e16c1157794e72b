//! What only a run can find wrong.

use tegula_core::Status;
use tegula_onnx::Value;
use tegula_runtime::RunOptions;

use crate::build::*;

#[test]
fn wrong_inputs_are_explained() {
    let model = graph(&["x: float[n, 2]", "k: int64[]"], [node("y = Gather(x, k)")], &["y"]).load().unwrap();
    let (x, k) = (tensor(&[1.0_f32, 2.0], &[1, 2]), scalar(0_i64));
    let named = |inputs: &[(&str, Value)]| model.run_named(inputs, &RunOptions::default());
    assert_refused(model.run(std::slice::from_ref(&x)), &["2 inputs (\"x\", \"k\")", "got 1"]);
    assert_refused(named(&[("x", x.clone()), ("K", k.clone())]), &["no input \"K\"", "\"x\", \"k\""]);
    assert_refused(named(&[("x", x.clone())]), &["\"k\" (i64[]) is missing"]);
    assert_refused(named(&[("x", x.clone()), ("x", x.clone())]), &["twice"]);
    assert_refused(model.run(&[x, scalar(0_i32)]), &["input \"k\"", "takes int64", "got int32", "astype"]);
    assert_refused(model.run(&[tensor(&[1.0_f64, 2.0], &[1, 2]), k.clone()]), &["takes float32", "got float64"]);
    assert_refused(model.run(&[tensor(&[1.0_f32; 3], &[1, 3]), k.clone()]), &["takes f32[n, 2]", "got f32[1, 3]"]);
    assert_refused(model.run(&[Value::Sequence(vec![].into()), k]), &["input \"x\"", "a sequence"]);
}

#[test]
fn an_index_out_of_range_names_its_node() {
    let cases =
        ["y = Gather(x, k)", "y = GatherElements(x, k)", "y = GatherND(x, k)", "y = ScatterElements(x, k, one)"];
    for case in cases {
        let model = graph(&["x: float[n]", "k: int64[1]"], [node(case)], &["y"]).weight("one", &[1.0_f32], &[1]);
        let model = model.load().unwrap();
        for index in [2, -3, i64::MAX, i64::MIN] {
            let error = assert_refused(model.run(&[vector(&[1.0_f32, 2.0]), vector(&[index])]), &["node \"y\""]);
            assert_eq!(error.code_name(), "INDEX_OUT_OF_RANGE", "{case} at {index}");
        }
        model.run(&[vector(&[1.0_f32, 2.0]), vector(&[-2_i64])]).unwrap();
    }
}

#[test]
fn one_coordinate_out_of_range_does_not_spill_into_the_next_row() {
    for case in ["y = GatherND(x, at)", "y = ScatterND(x, at, one)"] {
        let model = graph(&["x: float[2, 2]", "at: int64[1, 2]"], [node(case)], &["y"]).weight("one", &[1.0_f32], &[1]);
        let outcome = model.load().unwrap().run(&[tensor(&[0.0_f32; 4], &[2, 2]), tensor(&[0_i64, 2], &[1, 2])]);
        assert_eq!(assert_refused(outcome, &["node \"y\""]).code_name(), "INDEX_OUT_OF_RANGE");
    }
}

#[test]
fn sizes_that_disagree_name_their_node() {
    let model = graph(&["a: float[n]", "b: float[m]"], [node("y = Add(a, b)")], &["y"]).load().unwrap();
    assert_refused(model.run(&[vector(&[1.0_f32; 2]), vector(&[1.0_f32; 3])]), &["node \"y\" (Add)"]);
    let model = graph(&["x: float[n]", "shape: int64[2]"], [node("y = Reshape(x, shape)")], &["y"]).load().unwrap();
    for shape in [[2_i64, 2], [-1, 4], [-1, -1], [-2, -3]] {
        assert_refused(model.run(&[vector(&[1.0_f32; 6]), vector(&shape)]), &["node \"y\" (Reshape)"]);
    }
}

#[test]
fn a_scalar_has_no_axis_to_pack_or_unpack() {
    for case in ["y = Pack(x)", "y = Unpack(x, count)"] {
        let main = graph(&[], [node(case).with("bits", 4)], &["y"]).weight("x", &[1_u8], &[]);
        assert_refused(main.weight("count", &[2_i64], &[]).at_opset(29).load(), &["node \"y\"", "no axis -1"]);
    }
}

#[test]
fn absurd_sizes_are_refused() {
    for case in ["y = ConstantOfShape(shape)", "y = Tile(one, shape)"] {
        let model = graph(&["shape: int64[2]"], [node(case)], &["y"]).weight("one", &[1.0_f32], &[1, 1]);
        let model = model.load().unwrap();
        assert_eq!(model.run(&[vector(&[1_i64 << 25, 1 << 25])]).unwrap_err().status(), Status::OutOfMemory);
        assert_eq!(model.run(&[vector(&[i64::MAX, i64::MAX])]).unwrap_err().code_name(), "SIZE_OVERFLOW");
        assert_eq!(model.run(&[vector(&[-1_i64, 1])]).unwrap_err().code_name(), "NEGATIVE_EXTENT");
    }
    let reshape = graph(&["x: float[1]"], [node("y = Reshape(x, shape)")], &["y"]).weight("shape", &[1_i64; 33], &[33]);
    assert_refused(reshape.load(), &["node \"y\" (Reshape)", "32"]);
}

#[test]
fn lists_that_take_no_pool_memory_are_bounded() {
    for case in ["y = SplitToSequence(wide)", "y = Reshape(one, wide)"] {
        let main = graph(&["count: int64[1]"], [node("wide = Expand(one, count)"), node(case)], &["y"]);
        let model = main.weight("one", &[1_i64], &[1]).load().unwrap();
        assert_refused(model.run(&[vector(&[1_i64 << 21])]), &["node \"y\"", "over the limit"]);
    }
}

#[test]
fn integer_division_never_kills_the_process() {
    for (operator, by_minus_one) in [("Div", i32::MIN), ("Mod", 0)] {
        let divide = node(&format!("y = {operator}(a, b)"));
        let model = graph(&["a: int32[n]", "b: int32[n]"], [divide], &["y"]).load().unwrap();
        assert_eq!(run::<i32>(&model, &[vector(&[i32::MIN, 7]), vector(&[-1_i32, 0])]), [by_minus_one, 0]);
    }
}
