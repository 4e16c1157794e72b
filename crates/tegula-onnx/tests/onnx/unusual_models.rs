//! Good models that other runtimes are known to trip over.

use prost::Message;
use prost::encoding::{double, float};
use tegula_core::DType;
use tegula_onnx::{LoadOptions, Model, Value, ValueType};
use tegula_runtime::RunOptions;

use crate::build::*;

#[test]
fn axes_with_one_name_may_differ() {
    let join = node("y = Concat(a, b)").with("axis", 0);
    for name in ["n", "?", "_", "-1", "batch size + 1 (%)", "N/2", "批次"] {
        let inputs = [format!("a: float[{name}]"), format!("b: float[{name}]")];
        let model = graph(&[&inputs[0], &inputs[1]], [join.clone()], &["y"]).load().unwrap();
        for (a, b) in [(2, 2), (1, 3), (2, 2)] {
            assert_eq!(run::<f32>(&model, &[vector(&vec![1.0_f32; a]), vector(&vec![1.0_f32; b])]), [1.0; 4]);
        }
    }
}

#[test]
fn a_wrongly_declared_output_is_only_a_hint() {
    let model = graph(&["x: float[n]"], [node("y = Neg(x)")], &["y: float[7, 7]"]).load().unwrap();
    assert_eq!(run::<f32>(&model, &[vector(&[1.0_f32])]), [-1.0]);
}

#[test]
fn an_input_of_unknown_rank_takes_any() {
    let model = graph(&["x: float"], [node("t = Transpose(x)"), node("y = Shape(t)")], &["y"]).load().unwrap();
    for shape in [&[2, 3][..], &[], &[1, 2, 3], &[3, 2]] {
        let reversed: Vec<i64> = shape.iter().rev().map(|&size| size as i64).collect();
        assert_eq!(run::<i64>(&model, &[tensor(&vec![0.0_f32; shape.iter().product()], shape)]), reversed);
    }
}

#[test]
fn an_initializer_listed_as_an_input_is_its_default() {
    let main = graph(&["w: float[1]", "x: float[1]", "unused: float[1]"], [node("y = Mul(x, w)")], &["y"]);
    let model = main.weight("w", &[2.0_f32], &[1]).weight("unused", &[0.0_f32], &[1]).load().unwrap();
    assert_eq!(model.inputs().iter().map(|input| &*input.name).collect::<Vec<_>>(), ["x"]);
    let overridden = [("x", vector(&[3.0_f32])), ("w", vector(&[5.0_f32]))];
    for _ in 0..2 {
        assert_eq!(run::<f32>(&model, &[vector(&[3.0_f32])]), [6.0]);
        assert_eq!(elements::<f32>(&model.run_named(&overridden, &RunOptions::default()).unwrap()[0]), [15.0]);
    }
}

#[test]
fn a_decoder_starts_with_an_empty_cache() {
    let nodes = [
        node("keys = Concat(past, x)").with("axis", 0),
        node("transposed = Transpose(keys)"),
        node("scores = MatMul(x, transposed)"),
        node("weights = Softmax(scores)"),
        node("y = MatMul(weights, keys)"),
    ];
    let model = graph(&["past: float[p, 2]", "x: float[1, 2]"], nodes, &["y", "keys"]).load().unwrap();
    let mut past = tensor::<f32>(&[], &[0, 2]);
    for length in 1..3 {
        let outputs = model.run(&[past, tensor(&[1.0_f32, 2.0], &[1, 2])]).unwrap();
        assert_eq!((elements::<f32>(&outputs[0]), sizes(&outputs[1])), (vec![1.0, 2.0], vec![length, 2]));
        past = outputs[1].clone();
    }
}

#[test]
fn outputs_may_be_inputs_weights_repeats_and_the_inside_of_a_fusion() {
    let nodes = [node("product = MatMul(x, w)"), node("sum = Add(product, b)"), node("y = Relu(sum)")];
    let main = graph(&["x: float[n, 1]"], nodes, &["x", "b", "product", "sum", "y", "y"]);
    let model = main.weight("w", &[2.0_f32], &[1, 1]).weight("b", &[-7.0_f32], &[1]).load().unwrap();
    let outputs = model.run(&[tensor(&[3.0_f32], &[1, 1])]).unwrap();
    assert_eq!(outputs.iter().flat_map(elements::<f32>).collect::<Vec<_>>(), [3.0, -7.0, 6.0, -1.0, 0.0, 0.0]);
}

#[test]
fn fused_attention_and_its_parts_agree_on_a_fully_masked_row() {
    let nodes = [
        node("keys = Transpose(x)").with("perm", vec![0, 1, 3, 2]),
        node("scores = MatMul(x, keys)"),
        node("masked = Add(scores, mask)"),
        node("weights = Softmax(masked)"),
        node("y = MatMul(weights, x)"),
    ];
    // An intermediate that is also an output keeps the nodes apart.
    let [fused, plain] = [&["y"][..], &["y", "scores", "masked", "weights"]].map(|outputs| {
        graph(&["x: float[b, 1, n, 2]", "mask: float[b, 1, n, n]"], nodes.clone(), outputs).load().unwrap()
    });
    for hidden in [f32::NEG_INFINITY, f32::MIN, -1e4] {
        let mask = tensor(&[0.0, hidden, hidden, hidden], &[1, 1, 2, 2]);
        let inputs = [tensor(&[0.5_f32, 0.25, 1.0, 0.75], &[1, 1, 2, 2]), mask];
        for (a, b) in run::<f32>(&fused, &inputs).into_iter().zip(run::<f32>(&plain, &inputs)) {
            assert!((a - b).abs() < 1e-3 || (a.is_nan() && b.is_nan()), "{a} and {b} under a mask of {hidden}");
        }
    }
}

#[test]
fn int8_products_do_not_saturate() {
    let nodes = [node("a = Cast(x)").with("to", 2), node("y = MatMulInteger(a, w)")];
    let model = graph(&["x: int32[n, 64]"], nodes, &["y"]).weight("w", &[-128_i8; 64 * 32], &[64, 32]).load().unwrap();
    assert_eq!(run::<i32>(&model, &[tensor(&[255_i32; 64], &[1, 64])]), [255 * -128 * 64; 32]);
}

#[test]
fn a_deep_graph_in_reverse_order_needs_little_stack() {
    const DEPTH: usize = 40_000;
    let step = |i: usize| node(&format!("v{} = {}(v{i}, one)", i + 1, ["Add", "Max"][i % 2]));
    let main = graph(&["v0: float[n]"], (0..DEPTH).rev().map(step), &["v40000"]).weight("one", &[1.0_f32], &[]);
    let work = || run::<f32>(&main.load().unwrap(), &[vector(&[0.0_f32])]);
    let y = std::thread::Builder::new().stack_size(512 << 10).spawn(work).unwrap().join().unwrap();
    assert_eq!(y, [DEPTH as f32 / 2.0]);
}

#[test]
fn floats_in_several_runs_keep_their_order() {
    let values: Vec<f32> = (0..6000).map(|value| value as f32).collect();
    for cuts in [[0, 2000, 6000], [0, 2, 6000], [0, 5999, 6000]] {
        // Protobuf joins the lists of messages that follow one another.
        let mut w = TensorProto { raw_data: None, ..weight::<f32>("w", &[], &[6000]) }.encode_to_vec();
        for run in cuts.windows(2) {
            w.extend(TensorProto { float_data: values[run[0]..run[1]].into(), ..Default::default() }.encode_to_vec());
        }
        let (mut main, mut file) = (vec![], graph(&[], [node("y = Identity(w)")], &["y"]).bytes());
        prost::encoding::bytes::encode(5, &w, &mut main);
        prost::encoding::bytes::encode(7, &main, &mut file);
        assert!(run::<f32>(&Model::from_bytes(file, &LoadOptions::default()).unwrap(), &[]) == values);
    }
}

#[test]
fn every_encoding_of_a_weight_loads() {
    let bare = |data_type| TensorProto { name: "w".into(), dims: vec![2], data_type, ..Default::default() };
    let dense = [
        TensorProto { float_data: vec![0.0, 2.0], ..bare(1) },
        TensorProto { double_data: vec![0.0, 2.0], ..bare(11) },
        TensorProto { int32_data: vec![0, 2], ..bare(3) },
        TensorProto { int32_data: vec![0, 0x4000], ..bare(10) },
        TensorProto { int64_data: vec![0, 2], ..bare(7) },
        TensorProto { uint64_data: vec![0, 2], ..bare(12) },
    ];
    let cast = graph(&[], [node("y = Cast(w)").with("to", 1)], &["y"]);
    let sparse = [&[1][..], &[1, 1]].map(|dims| {
        let (values, indices) = (weight("w", &[2.0_f32], &[1]), weight("", &[1_i64], dims));
        GraphProto { sparse_initializer: vec![SparseTensorProto { values, indices, dims: vec![2] }], ..cast.clone() }
    });
    for main in dense.map(|w| GraphProto { initializer: vec![w], ..cast.clone() }).into_iter().chain(sparse) {
        assert_eq!(run::<f32>(&main.load().unwrap(), &[]), [0.0, 2.0]);
    }
}

#[test]
fn floats_may_come_packed_in_runs_or_one_by_one() {
    let header = |data_type| TensorProto { dims: vec![4], data_type, ..Default::default() }.encode_to_vec();
    let (mut floats, mut doubles) = (header(1), header(11));
    float::encode_repeated(4, &[1.0], &mut floats);
    float::encode_packed(4, &[2.0, 3.0], &mut floats);
    float::encode_repeated(4, &[4.0], &mut floats);
    double::encode_packed(10, &[1.0], &mut doubles);
    double::encode_packed(10, &[2.0], &mut doubles);
    double::encode_repeated(10, &[3.0, 4.0], &mut doubles);
    for bytes in [floats, doubles] {
        let value = Value::from_protobuf(bytes, &ValueType::Unknown).unwrap();
        assert_eq!(value.tensor().unwrap().cast(DType::F32).unwrap().to_vec::<f32>().unwrap(), [1.0, 2.0, 3.0, 4.0]);
    }
}

#[test]
fn an_input_declared_a_scalar_takes_one_element_of_any_rank() {
    let model = graph(&["rate: int64[]"], [node("y = Neg(rate)")], &["y"]).load().unwrap();
    assert_eq!(run::<i64>(&model, &[vector(&[16_000_i64])]), [-16_000]);
    assert_refused(model.run(&[vector(&[1_i64, 2])]), &["takes i64[]", "got i64[2]"]);
}

#[test]
fn an_empty_placeholder_joins_any_tensor() {
    for dims in [&[0][..], &[0, 7]] {
        let main = graph(&["x: float[n, 2]"], [node("y = Concat(empty, x)").with("axis", 0)], &["y"]);
        let model = main.weight::<f32>("empty", &[], dims).load().unwrap();
        assert_eq!(sizes(&model.run(&[tensor(&[1.0_f32; 6], &[3, 2])]).unwrap()[0]), [3, 2]);
    }
    let main = graph(&["a: float[m, 7]", "b: float[n, 2]"], [node("y = Concat(a, b)").with("axis", 0)], &["y"]);
    let (model, ones) = (main.load().unwrap(), |rows, width| tensor(&vec![1.0_f32; rows * width], &[rows, width]));
    assert_eq!(sizes(&model.run(&[ones(0, 7), ones(3, 2)]).unwrap()[0]), [3, 2]);
    assert_eq!(sizes(&model.run(&[ones(3, 7), ones(0, 2)]).unwrap()[0]), [3, 7]);
    assert_refused(model.run(&[ones(3, 7), ones(3, 2)]), &["Concat"]);

    let nodes = [node("part = Slice(a, zero, end)"), node("y = Concat(part, b)").with("axis", 0)];
    let main = graph(&["a: float[m, 7]", "b: float[n, 2]", "end: int64[1]"], nodes, &["y"]);
    let model = main.weight("zero", &[0_i64], &[1]).load().unwrap();
    assert_eq!(sizes(&model.run(&[ones(3, 7), ones(3, 2), vector(&[0_i64])]).unwrap()[0]), [3, 2]);
}

/// The layer norm of older exports, written out, whose squares are far beyond what `f16` holds.
#[test]
fn a_chain_of_half_precision_nodes_does_not_overflow() {
    let nodes = [
        node("h = Cast(x)").with("to", 10),
        node("mean = ReduceMean(h)"),
        node("centred = Sub(h, mean)"),
        node("squares = Mul(centred, centred)"),
        node("moved = Transpose(squares)"),
        node("variance = ReduceMean(moved)"),
        node("deviation = Sqrt(variance)"),
        node("y = Div(centred, deviation)"),
    ];
    let model = graph(&["x: float[n]"], nodes, &["y", "squares"]).load().unwrap();
    let outputs = model.run(&[vector(&[1000.0_f32, -200.0])]).unwrap();
    for (output, expected) in outputs.iter().zip([[1.0, -1.0], [f32::INFINITY; 2]]) {
        let output = output.tensor().unwrap();
        assert_eq!(output.dtype(), DType::F16);
        assert_eq!(output.cast(DType::F32).unwrap().to_vec::<f32>().unwrap(), expected);
    }
}
