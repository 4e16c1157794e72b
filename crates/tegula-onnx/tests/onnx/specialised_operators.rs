//! Recurrent, vision, signal, attention and quantized operators: what comparing single results cannot show.

use tegula_core::Result;
use tegula_onnx::{ElementType, Model, Value};
use tegula_runtime::Tensor;

use crate::build::*;
use crate::resources::{alone, compilations_in};

pub fn wavy(count: usize) -> Vec<f32> {
    (0..count).map(|index| (index as f32 * 1.7).sin()).collect()
}

pub fn wavy_tensor(shape: &[usize]) -> Value {
    tensor(&wavy(shape.iter().product()), shape)
}

fn load(main: GraphProto) -> Result<Model> {
    let mut model = main.at_opset(23);
    model.opset_import.push(OpsetProto { domain: "com.microsoft".into(), version: 1 });
    model.load()
}

/// Runs one node whose inputs may have any type and shape.
pub fn apply(node: NodeProto, inputs: &[Value]) -> Result<Vec<Value>> {
    fn named(list: &[String]) -> Vec<&str> {
        list.iter().map(String::as_str).filter(|name| !name.is_empty()).collect()
    }
    load(graph(&named(&node.input), [node.clone()], &named(&node.output)))?.run(inputs)
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32]) {
    assert_eq!(actual.len(), expected.len());
    actual.iter().zip(expected).for_each(|(a, b)| assert!((a - b).abs() < 1e-4, "{a} is not {b}"));
}

#[test]
fn they_stay_in_one_graph_at_any_size_even_an_empty_batch() {
    alone(|| {
        let nodes = [
            node("y = LSTM(rows, input_weights, state_weights)").with("layout", 1),
            node("y = Resize(x, , scales)").with("mode", "cubic").with("antialias", 1),
            node("y = GridSample(x, x)"),
            node("y = RoiAlign(x, regions, owners)"),
            node("y = NonMaxSuppression(boxes, scores, two)"),
            node("y = Einsum(x, x)").with("equation", "abcd,aecd->abe"),
            node("y = DFT(x)"),
            node("y = Attention(x, x, x)").with("is_causal", 1).with("softcap", 2.0),
            node("y = com.microsoft.MultiHeadAttention(rows, rows, rows)").with("num_heads", 2),
            node("y = LRN(x)").with("size", 3),
            node("y = Unique(x)"),
        ];
        for operator in nodes {
            let name = operator.op_type.clone();
            let prelude = [
                node("rows = ReduceSum(x, two)").with("keepdims", 0),
                node("boxes = Concat(rows, rows)").with("axis", 2),
                node("scores = Transpose(rows)").with("perm", vec![0, 2, 1]),
                node("regions = ReduceMax(boxes, one)").with("keepdims", 0),
                node("sums = ReduceSum(regions, one)").with("keepdims", 0),
                node("nothing = Sub(sums, sums)"),
                node("owners = Cast(nothing)").with("to", ElementType::I64 as i64),
            ];
            // After a node that ran eagerly, this one would be compiled on the first run.
            let nodes = prelude.into_iter().chain([operator, node("z = Abs(y)")]);
            let main = graph(&["x: float[n, c, h, 2]"], nodes, &["z"])
                .weight("one", &[1_i64], &[1])
                .weight("two", &[2_i64], &[1])
                .weight("scales", &[1.0_f32, 1.0, 0.7, 2.0], &[4])
                .weight("input_weights", &wavy(24), &[1, 12, 2])
                .weight("state_weights", &wavy(36), &[1, 12, 3]);
            let model = load(main).unwrap();
            let runs = || {
                for shape in [[1, 3, 4, 2], [2, 9, 7, 2], [0, 2, 3, 2]] {
                    let z = &model.run(&[wavy_tensor(&shape)]).unwrap_or_else(|error| panic!("{shape:?}: {error}"))[0];
                    assert_eq!(sizes(z)[0] == 0, shape[0] == 0, "{name}");
                }
            };
            assert_eq!(compilations_in(runs), 0, "{name}");
        }
    });
}

#[test]
fn a_recurrent_net_gives_the_same_whole_as_step_by_step() {
    const STEPS: usize = 12;
    let x = wavy(STEPS * 6);
    for (name, gates, states) in [("RNN", 1, "h"), ("GRU", 3, "h"), ("LSTM", 4, "h, c")] {
        let cell = node(&format!("y, {} = {name}(x, w, r, , , {states})", states.replace('h', "g").replace('c', "d")));
        let small =
            |shape: [usize; 3]| tensor(&Vec::from_iter(wavy(shape.iter().product()).iter().map(|w| w / 8.0)), &shape);
        let walk = |x: &[f32], states: &[Value]| {
            let given = [tensor(x, &[x.len() / 6, 2, 3]), small([1, gates * 20, 3]), small([1, gates * 20, 20])];
            apply(cell.clone(), &[&given, states].concat()).unwrap()
        };
        let mut states = vec![wavy_tensor(&[1, 2, 20]); states.split(',').count()];
        let whole = elements::<f32>(&walk(&x, &states)[0]);
        for (step, expected) in x.chunks(6).zip(whole.chunks(40)) {
            states = walk(step, &states).split_off(1);
            assert_close(&elements(&states[0]), expected);
        }
    }
}

#[test]
fn grouped_attention_gives_the_same_for_a_prompt_as_token_by_token() {
    let attention = node("y, keys, values = com.microsoft.GroupQueryAttention(x, , , k, v, last, total, cos, sin)");
    let attention = attention.with("num_heads", 2).with("kv_num_heads", 1).with("do_rotary", 1);
    let (x, empty) = (wavy(5 * 16), vec![wavy_tensor(&[1, 1, 0, 4]); 2]);
    let attend = |x: &[f32], cache: &[Value], total: i32| {
        let rest = [vector(&[total - 1]), scalar(total), wavy_tensor(&[8, 2]), wavy_tensor(&[9, 2])];
        apply(attention.clone(), &[&[tensor(x, &[1, x.len() / 16, 16])], cache, &rest].concat()).unwrap()
    };
    let (whole, mut cache) = (elements::<f32>(&attend(&x, &empty, 5)[0]), empty);
    for ((token, expected), total) in x.chunks(16).zip(whole.chunks(8)).zip(1..) {
        let mut outputs = attend(token, &cache, total);
        assert_close(&elements(&outputs[0]), expected);
        cache = outputs.split_off(1);
    }
}

#[test]
fn resizing_in_any_memory_order_agrees_with_double_precision() {
    let views = [
        node("view = Identity(x)"),
        node("view = Transpose(x)").with("perm", vec![0, 3, 1, 2]),
        node("view = Slice(x, one, far, last)"),
    ];
    for (view, mode) in views.iter().flat_map(|view| ["nearest", "linear", "cubic"].map(|mode| (view, mode))) {
        let nodes = [
            view.clone(),
            node("wide = Cast(view)").with("to", ElementType::F64 as i64),
            node("y = Resize(view, , , sizes)").with("mode", mode),
            node("exact = Resize(wide, , , sizes)").with("mode", mode),
            node("expected = Cast(exact)").with("to", ElementType::F32 as i64),
        ];
        let main =
            graph(&["x: float[n, c, h, w]"], nodes, &["y", "expected"]).weight("sizes", &[2_i64, 5, 131, 37], &[4]);
        let main = main.weight("one", &[1_i64], &[1]).weight("far", &[99_i64], &[1]).weight("last", &[-1_i64], &[1]);
        let outputs = load(main).unwrap().run(&[wavy_tensor(&[2, 5, 41, 9])]).unwrap();
        assert_close(&elements(&outputs[0]), &elements(&outputs[1]));
    }
}

#[test]
fn the_inverse_of_a_onesided_transform_restores_the_signal() {
    for length in [1, 6, 7, 67] {
        let spectrum =
            apply(node("y = DFT(x)").with("onesided", 1), &[wavy_tensor(&[2, length, 1])]).unwrap().remove(0);
        let inverse = node("y = DFT(x, length)").with("onesided", 1).with("inverse", 1);
        assert_close(&elements(&apply(inverse, &[spectrum, scalar(length as i64)]).unwrap()[0]), &wavy(2 * length));
    }
}

#[test]
fn integer_convolution_is_exact_where_a_float_would_round() {
    let (x, weights) = (tensor(&[255_u8; 101 * 64], &[1, 101, 8, 8]), tensor(&[255_u8; 101 * 9], &[1, 101, 3, 3]));
    let sums = apply(node("y = ConvInteger(x, w)"), &[x, weights]).unwrap();
    assert_eq!(elements::<i32>(&sums[0]), [255 * 255 * 101 * 9; 36]);
}

#[test]
fn integer_convolution_takes_four_spatial_axes() {
    let x = tensor(&Vec::from_iter(0..48_u8), &[1, 2, 3, 2, 2, 2]);
    let sums = apply(node("y = ConvInteger(x, w)"), &[x, tensor(&[1_u8; 32], &[1, 2, 2, 2, 2, 2])]).unwrap();
    assert_eq!(elements::<i32>(&sums[0]), [(0..16).chain(24..40).sum::<i32>(), (8..24).chain(32..48).sum()]);
}

#[test]
fn an_implicit_einsum_puts_capitals_first() {
    let product = apply(node("y = Einsum(a, b)").with("equation", "a, B"), &[vector(&[1, 2]), vector(&[1, 10, 100])]);
    assert_eq!(elements::<i32>(&product.unwrap()[0]), [1, 2, 10, 20, 100, 200]);
}

#[test]
fn all_nans_are_one_unique_value() {
    let outputs = apply(node("y, first, inverse, counts = Unique(x)"), &[vector(&[f32::NAN, 1.0, f32::NAN])]).unwrap();
    assert_eq!([2, 3].map(|output| elements::<i64>(&outputs[output])), [vec![1, 0, 1], vec![1, 2]]);
}

#[test]
fn eight_bit_floats_can_be_tested_for_nan_and_infinity() {
    let x = [Value::Codes(ElementType::F8E5M2, Tensor::from_slice(&[0x7b_u8, 0xfc, 0x7d], [3]).unwrap())];
    let test = |text| elements::<bool>(&apply(node(text), &x).unwrap()[0]);
    assert_eq!([test("y = IsInf(x)"), test("y = IsNaN(x)")], [[false, true, false], [false, false, true]]);
}

#[test]
fn inputs_that_do_not_fit_are_refused_with_the_cause() {
    let (ones, image) = (wavy_tensor(&[1, 1, 1]), wavy_tensor(&[1, 1, 2, 2]));
    let region = |right: f32| tensor(&[0.0, 0.0, right, 1.0], &[1, 4]);
    let cases = [
        (node("y = RNN(x, w, r, , lengths)"), vec![ones.clone(), ones.clone(), ones.clone(), vector(&[2])], "length 2"),
        (node("y = GRU(x, w, r)"), vec![ones.clone(); 3], "[1, 3, 1]"),
        (node("y = RoiAlign(x, rois, owners)"), vec![image.clone(), region(1.0), vector(&[1_i64])], "image 1 of 1"),
        (node("y = RoiAlign(x, rois, owners)"), vec![image.clone(), region(1e30), vector(&[0_i64])], "too large"),
        (node("y = Resize(x, , scales)"), vec![image.clone(), vector(&[1.0, 1.0, 2.0, f32::NAN])], "positive numbers"),
        (node("y = Einsum(x)").with("equation", "abcd->ae"), vec![image.clone()], "only those of the inputs"),
        (node("y = Det(x)"), vec![wavy_tensor(&[2, 3])], "det(f32[2, 3]): it takes square"),
        (node("y = DFT(x)"), vec![wavy_tensor(&[1, 4, 3])], "[1, 4, 2]"),
        (node("y = com.microsoft.Attention(x, w)").with("do_rotary", 1), vec![ones.clone(), ones], "do_rotary"),
    ];
    for (node, inputs, cause) in cases {
        assert_refused(apply(node, &inputs), &[cause]);
    }
}

#[test]
fn the_window_of_a_short_time_transform_is_not_rounded_in() {
    // The two products differ by 2⁻⁴⁶, and round to the same `f32`.
    let [near, far] = [1.0 + f32::EPSILON, 1.0 + 2.0 * f32::EPSILON];
    let inputs = [tensor(&[near, far], &[1, 2, 1]), scalar(1_i64), vector(&[near, 1.0])];
    let main = graph(&["x", "step", "window"], [node("y = STFT(x, step, window)")], &["y"]);
    assert_eq!(run::<f32>(&main.load().unwrap(), &inputs)[2], f32::EPSILON.powi(2));
}

#[test]
fn a_real_negative_bin_has_the_phase_pi_in_an_exported_atan2() {
    let inputs = [tensor(&[-1.0_f32, -1.0], &[1, 2, 1]), scalar(1_i64)];
    let y = run::<f32>(&graph(&["x", "step"], [node("y = STFT(x, step)")], &["y"]).load().unwrap(), &inputs);
    assert!(y[0] == -2.0 && y[1] > 0.0 && y[1] < 1e-17 && y[2..] == [0.0; 2], "{y:?}");
}
