use std::time::{Duration, Instant};

use tegula_core::Status;
use tegula_onnx::{Sequence, Value};
use tegula_runtime::RunOptions;

use crate::build::*;

pub fn choose(condition: &str) -> NodeProto {
    let (then, otherwise) =
        (graph(&[], [node("t = Neg(x)")], &["t"]), graph(&[], [node("e = Unsqueeze(x, zero)")], &["e"]));
    node(&format!("chosen = If({condition})")).with("then_branch", then).with("else_branch", otherwise)
}

/// Appends `x` to what it carries, `n` times, and collects the iteration numbers.
pub fn growing_loop() -> GraphProto {
    let steps = [node("longer = Concat(carried, x)").with("axis", 0), node("step = Identity(i)")];
    let body = graph(&["i: int64[]", "go: bool[]", "carried"], steps, &["go", "longer", "step: int64[]"]);
    graph(&["n: int64[]", "x: float[2]"], [node("y, steps = Loop(n, , x)").with("body", body)], &["y", "steps"])
}

#[test]
fn branches_may_differ_in_rank() {
    let nodes = [choose("c"), node("y = Add(chosen, chosen)")];
    let model = graph(&["c: bool[]", "x: float[n]"], nodes, &["y"]).weight("zero", &[0_i64], &[1]).load().unwrap();
    for condition in [true, false, true] {
        let y = &model.run(&[scalar(condition), vector(&[1.0_f32, 2.0])]).unwrap()[0];
        let expected = if condition { (vec![2], vec![-2.0, -4.0]) } else { (vec![1, 2], vec![2.0, 4.0]) };
        assert_eq!((sizes(y), elements::<f32>(y)), expected);
    }
}

#[test]
fn a_branch_that_is_not_taken_need_not_make_sense() {
    let (good, bad) = (graph(&[], [node("t = Neg(x)")], &["t"]), graph(&[], [node("e = Gather(x, nine)")], &["e"]));
    let choice = node("y = If(c)").with("then_branch", good).with("else_branch", bad);
    let model = graph(&["c: bool[]", "x: float[2]"], [choice], &["y"]).weight("nine", &[9_i64], &[]).load().unwrap();
    assert_eq!(run::<f32>(&model, &[scalar(true), vector(&[1.0_f32, 2.0])]), [-1.0, -2.0]);
    assert_refused(model.run(&[scalar(false), vector(&[1.0_f32, 2.0])]), &["node \"y\" (If)", "node \"e\" (Gather)"]);
}

#[test]
fn carried_values_may_grow() {
    let model = growing_loop().load().unwrap();
    for n in [3, 0, 5] {
        let outputs = model.run(&[scalar(n as i64), vector(&[1.0_f32, 2.0])]).unwrap();
        assert_eq!(elements::<f32>(&outputs[0]), [1.0, 2.0].repeat(n + 1));
        assert_eq!(elements::<i64>(&outputs[1]), (0..n as i64).collect::<Vec<_>>());
    }
}

#[test]
fn a_loop_ends_on_its_condition() {
    let steps = [node("doubled = Add(v, v)"), node("more = Less(doubled, limit)")];
    let body = graph(&["i", "go", "v"], steps, &["more", "doubled"]);
    let main = graph(&["x: float[]", "limit: float[]"], [node("y = Loop(, yes, x)").with("body", body)], &["y"]);
    let model = main.weight("yes", &[true], &[]).load().unwrap();
    assert_eq!(run::<f32>(&model, &[scalar(3.0_f32), scalar(100.0_f32)]), [192.0]);
}

#[test]
fn an_endless_loop_stops_at_the_deadline() {
    let endless = node("y = Loop(, , x)").with("body", graph(&["i", "go", "v"], [], &["go", "v"]));
    let model = graph(&["x: float[]"], [endless], &["y"]).load().unwrap();
    let stops_in_the_loop = |milliseconds| {
        let options = RunOptions::default().deadline(Instant::now() + Duration::from_millis(milliseconds));
        let error = assert_refused(model.run_with(&[scalar(0.0_f32)], &options), &["deadline"]);
        assert_eq!(error.status(), Status::Interrupted);
        error.to_string().contains("node \"y\" (Loop)")
    };
    // On a busy machine, a near deadline may pass before the loop begins.
    assert!([20, 500, 20_000].into_iter().any(stops_in_the_loop));
}

#[test]
fn scan_follows_its_axes_and_directions() {
    let body = graph(&["sum", "column"], [node("next = Add(sum, column)")], &["next", "next"]);
    let scan = node("total, sums = Scan(zero, x)").with("body", body).with("num_scan_inputs", 1);
    let scan = scan.with("scan_input_axes", vec![1]).with("scan_input_directions", vec![1]);
    let scan = scan.with("scan_output_axes", vec![-1]).with("scan_output_directions", vec![1]);
    let model = graph(&["x: int64[2, n]"], [scan], &["sums"]).weight("zero", &[0_i64, 0], &[2]).load().unwrap();
    assert_eq!(run::<i64>(&model, &[tensor(&[1_i64, 2, 3, 10, 20, 30], &[2, 3])]), [6, 5, 3, 60, 50, 30]);
}

#[test]
fn sequences_pass_between_segments() {
    let nodes = [
        node("doubled = Add(x, x)"),
        node("pair = SequenceConstruct(x, doubled)"),
        node("three = SequenceInsert(pair, x, position)"),
        node("last = SequenceAt(three, minus_one)"),
        node("y = Neg(last)"),
    ];
    let main = graph(&["x: float[n]", "position: int64[]"], nodes, &["y", "three"]);
    let model = main.weight("minus_one", &[-1_i64], &[]).load().unwrap();
    for (position, last) in [(0_i64, -6.0), (2, -3.0)] {
        let outputs = model.run(&[vector(&[3.0_f32]), scalar(position)]).unwrap();
        assert_eq!(elements::<f32>(&outputs[0]), [last]);
        assert!(matches!(&outputs[1], Value::Sequence(values) if values.len() == 3));
    }
}

#[test]
fn functions_take_attributes_defaults_and_optional_inputs() {
    let reference = AttributeProto { ref_attr_name: "slope".into(), ..0.0.into() };
    let function = FunctionProto {
        name: "Leak".into(),
        domain: "local".into(),
        input: vec!["x".into(), "low".into()],
        output: vec!["y".into()],
        node: vec![node("a = LeakyRelu(x)").with("alpha", reference), node("y = Clip(a, low)")],
        attribute_proto: vec![AttributeProto { name: "slope".into(), ..0.5.into() }],
        ..Default::default()
    };
    let calls = [node("a = local.Leak(x)"), node("b = local.Leak(x, low)").with("slope", 0.25)];
    let main = graph(&["x: float[n]"], calls, &["a", "b"]).weight("low", &[-1.5_f32], &[]).at_opset(21);
    let model = ModelProto { functions: vec![function], ..main }.load().unwrap();
    let outputs = model.run(&[vector(&[-8.0_f32, -4.0, 1.0])]).unwrap();
    assert_eq!(elements::<f32>(&outputs[0]), [-4.0, -2.0, 1.0]);
    assert_eq!(elements::<f32>(&outputs[1]), [-1.5, -1.0, 1.0]);
}

#[test]
fn a_loop_reads_and_extends_a_sequence_without_copying_it() {
    let steps = [node("item = SequenceAt(s, i)"), node("negated = Neg(item)"), node("t = SequenceInsert(s, negated)")];
    let body = graph(&["i", "go", "s"], steps, &["go", "t"]);
    let model = graph(&["n: int64[]", "x"], [node("y = Loop(n, , x)").with("body", body)], &["y"]).load().unwrap();
    let given = Sequence::from(vec![scalar(1.0_f32)]);
    let outputs = model.run(&[scalar(99_i64), Value::Sequence(given.clone())]).unwrap();
    let Value::Sequence(extended) = &outputs[0] else { panic!("it gave {}", outputs[0]) };
    assert_eq!(extended.iter().flat_map(elements::<f32>).collect::<Vec<_>>(), [1.0, -1.0].repeat(50));
    assert!(given.len() == 1 && std::ptr::eq(&given[0], &extended[0]));
}

#[test]
fn a_body_may_count_in_a_vector_and_list_its_weights_as_inputs() {
    let steps = [node("row = Gather(x, i)"), node("sum = Add(row, w)")];
    let body = graph(&["i: int64[1]", "go: bool[1]", "w: float[]"], steps, &["go", "sum"]).weight("w", &[1.0_f32], &[]);
    let main = graph(&["n: int64[1]", "x: float[3]"], [node("y = Loop(n, )").with("body", body)], &["y"]);
    let y = &main.load().unwrap().run(&[vector(&[2_i64]), vector(&[5.0_f32, 6.0, 7.0])]).unwrap()[0];
    assert_eq!((sizes(y), elements::<f32>(y)), (vec![2, 1], vec![6.0, 7.0]));
}

#[test]
fn a_loop_of_no_turns_collects_nothing_of_the_right_type() {
    let body = graph(&["i", "go"], [node("sum = Add(x, i)")], &["go", "sum"]);
    let main = graph(&["n: int64[]", "x: int64[3]"], [node("y = Loop(n, )").with("body", body)], &["y"]);
    let y = &main.load().unwrap().run(&[scalar(0_i64), vector(&[1_i64, 2, 3])]).unwrap()[0];
    assert_eq!(y.to_string(), "i64[0, 3]");
}
