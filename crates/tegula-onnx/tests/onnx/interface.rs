use prost::Message;
use tegula_core::Status;
use tegula_onnx::{Attributes, ElementType, LoadOptions, Model, Summary, Value, ValueType, inspect};
use tegula_runtime::{Cancellation, Profile, RunOptions, Tensor, ops};

use crate::build::*;

fn dense_layer() -> GraphProto {
    let nodes = [node("p = MatMul(x, w)"), node("s = Add(p, b)"), node("y = Relu(s)")];
    let main = graph(&["x: float[batch, 2]"], nodes, &["y: float[batch, _]"]);
    main.weight("w", &[1.0_f32, 2.0, 3.0, 4.0], &[2, 2]).weight("b", &[0.0_f32, -100.0], &[2])
}

pub fn summary(main: GraphProto) -> Summary {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, main.bytes()).unwrap();
    inspect(&file, &LoadOptions::default()).unwrap()
}

#[test]
fn a_model_describes_itself() {
    let metadata_props = vec![EntryProto { key: "labels".into(), value: "cat,dog".into() }];
    let model = ModelProto { producer_name: "test".into(), metadata_props, ..dense_layer().at_opset(21) };
    let model = model.load().unwrap();
    assert_eq!(model.inputs()[0].value_type.to_string(), "f32[batch, 2]");
    assert_eq!(model.outputs()[0].value_type.to_string(), "f32[batch, ?]");
    let metadata = model.metadata();
    assert_eq!(
        (&*metadata.producer_name, metadata.opsets[""], &*metadata.properties["labels"]),
        ("test", 21, "cat,dog")
    );
}

#[test]
fn options_fix_dimensions_and_replace_weights() {
    let load = |options: LoadOptions| Model::from_bytes(dense_layer().bytes(), &options);
    let free = load(LoadOptions::default()).unwrap();
    assert_eq!(free.inferred_outputs()[0].value_type.to_string(), "f32[batch, 2]");

    let fixed = load(LoadOptions::default().dimension("batch", 1).initializer("b", vector(&[1.0_f32, 2.0]))).unwrap();
    assert_eq!(fixed.inferred_outputs()[0].value_type.to_string(), "f32[1, 2]");
    assert_eq!(run::<f32>(&fixed, &[tensor(&[1.0_f32; 2], &[1, 2])]), [5.0, 8.0]);
    assert_refused(fixed.run(&[tensor(&[1.0_f32; 4], &[2, 2])]), &["f32[1, 2]"]);
    assert_refused(load(LoadOptions::default().initializer("b", vector(&[1_i64, 2]))), &["\"b\"", "f32[2]", "i64[2]"]);
}

#[test]
fn threads_share_a_model() {
    let model = &dense_layer().load().unwrap();
    std::thread::scope(|scope| {
        for rows in 0..4 {
            let x = tensor(&vec![1.0_f32; 2 * rows], &[rows, 2]);
            scope.spawn(move || assert_eq!(run::<f32>(model, &[x]), [4.0, 0.0].repeat(rows)));
        }
    });
}

#[test]
fn loads_and_runs_can_be_cancelled() {
    let cancellation = Cancellation::default();
    cancellation.cancel();
    let options = RunOptions::default().cancellation(&cancellation);
    let run = dense_layer().load().unwrap().run_with(&[tensor(&[1.0_f32; 2], &[1, 2])], &options);
    let load = Model::from_bytes(dense_layer().bytes(), &LoadOptions::default().interrupted_by(options));
    assert_eq!([run.unwrap_err().status(), load.unwrap_err().status()], [Status::Interrupted; 2]);
}

#[test]
fn a_custom_operator_runs_between_compiled_parts() {
    let scale = |inputs: &[Tensor], attributes: &Attributes| match attributes.float("by")? {
        Some(factor) => Ok(vec![ops::mul(&inputs[0], factor)?]),
        None => Err("no factor".into()),
    };
    let options = LoadOptions::default().custom_op("acme", "Scale", scale);
    let load = |custom: NodeProto| {
        let main = graph(&["x: float[n]"], [node("a = Neg(x)"), custom, node("y = Neg(b)")], &["y"]);
        Model::from_bytes(main.at_opset(21).encode_to_vec(), &options).unwrap()
    };
    let (x, profile) = ([vector(&[1.0_f32, 2.0])], Profile::default());
    let y = load(node("b = acme.Scale(a)").with("by", 3.0)).run_with(&x, &RunOptions::default().profile(&profile));
    assert_eq!(elements::<f32>(&y.unwrap()[0]), [3.0, 6.0]);
    assert_eq!(profile.take().iter().map(|step| &*step.op).collect::<Vec<_>>(), ["neg", "acme.Scale", "neg"]);
    assert_refused(load(node("b = acme.Scale(a)")).run(&x), &["node \"b\" (Scale): no factor"]);
}

#[test]
fn inspection_counts_weights_and_operators() {
    let summary = summary(dense_layer());
    assert_eq!((summary.weight_count, summary.weight_elements, summary.weight_bytes), (2, 6, 24));
    assert_eq!(summary.operators.keys().collect::<Vec<_>>(), ["Add", "MatMul", "Relu"]);
    assert_eq!(Vec::from_iter(summary.fused_operators), [("matmul".to_owned(), 1)]);
}

#[test]
fn inspection_draws_a_model_that_cannot_run() {
    let odd = NodeProto { name: "a\"]; x -> y [\\".into(), ..node("y = Strange(x)") };
    let summary = summary(graph(&["x: float[n]"], [odd], &["y"]));
    assert_eq!(summary.unsupported, ["Strange"]);
    let outside_quotes: String = summary.dot.replace("\\\\", "").replace("\\\"", "").split('"').step_by(2).collect();
    assert_eq!(outside_quotes.matches("->").count(), 2, "{}", summary.dot);
}

#[test]
fn values_survive_protobuf() {
    let mut info = dense_layer().load().unwrap().inputs()[0].clone();
    let codes = Value::Codes(ElementType::I4, Tensor::from_slice(&[1_u8, 15, 8], [3]).unwrap());
    let sequence = Value::Sequence(vec![vector(&[1_i64, -2]), scalar(true)].into());
    let any = || Box::new(ValueType::Unknown);
    let cases = [
        (tensor::<f32>(&[], &[0, 2]), ValueType::Unknown),
        (codes, ValueType::Unknown),
        (sequence.clone(), ValueType::Sequence(any())),
        (Value::Sequence(vec![].into()), ValueType::Sequence(any())),
        (sequence, ValueType::Optional(any())),
        (scalar(2.5_f64), ValueType::Optional(any())),
        (Value::None, ValueType::Optional(any())),
    ];
    for (value, value_type) in cases {
        info.value_type = value_type;
        let read = Value::from_protobuf(value.to_protobuf(&info).unwrap(), &info.value_type).unwrap();
        assert_eq!(format!("{read:?}"), format!("{value:?}"));
    }
}

#[test]
fn inspection_counts_constant_nodes_and_names_an_unsupported_option() {
    let constant = node("w = Constant()").with("value", weight("", &[1.0_f32, 2.0], &[2]));
    let summary = summary(graph(&[], [constant, node("y = LpNormalization(w)").with("p", 3)], &["y"]));
    assert_eq!((summary.weight_count, summary.weight_bytes), (1, 8));
    assert_eq!(summary.unsupported, ["node \"y\" (LpNormalization): p must be 1 or 2, not 3"]);
}

#[test]
fn half_precision_fuses_as_single_precision_does() {
    let half = |name: &str| node(&format!("{name}16 = Cast({name})")).with("to", 10);
    let nodes = [node("p = MatMul(x16, w16)"), node("s = Add(p, b16)"), node("y = Relu(s)")];
    let main = GraphProto { node: ["x", "w", "b"].map(half).into_iter().chain(nodes).collect(), ..dense_layer() };
    let mut fused = summary(main).fused_operators;
    assert_eq!(fused.remove("matmul"), Some(1));
    assert_eq!(fused.values().sum::<usize>(), 2, "only the conversions at either end are left: {fused:?}");
}

#[test]
fn the_short_way_through_one_segment_gives_the_same_outputs() {
    // An input that is also an output makes the second model take the general way.
    let models = [&["sum", "half", "sum"][..], &["sum", "half", "sum", "b"]].map(|outputs| {
        let nodes = [node("half = Mul(a, w)"), node("sum = Add(half, b)")];
        graph(&["b: float[n]", "w: float[1]", "a: float[n]"], nodes, outputs)
            .weight("w", &[0.5_f32], &[1])
            .load()
            .unwrap()
    });
    let (a, b) = (("a", vector(&[2.0_f32, 4.0])), ("b", vector(&[10.0_f32, 20.0])));
    let usual = vec![a.clone(), b.clone()];
    let runs = [
        (usual.clone(), [11.0, 22.0]),
        (vec![b, ("w", vector(&[2.0_f32])), a.clone()], [14.0, 28.0]),
        (usual.clone(), [11.0, 22.0]),
        (vec![a, ("b", vector(&[1.0_f32]))], [2.0, 3.0]),
        (usual, [11.0, 22.0]),
    ];
    for (inputs, sum) in runs.iter().flat_map(|run| [run; 2]) {
        let [whole, general] = models.each_ref().map(|model| model.run_named(inputs, &Default::default()).unwrap());
        assert_eq!(elements::<f32>(&whole[0]), sum);
        assert!(whole.iter().map(elements::<f32>).eq(general[..3].iter().map(elements::<f32>)));
    }
}
