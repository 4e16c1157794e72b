//! Strings and maps. `conformance/peer/string_cases.py` compares each operator with ONNX Runtime.

use prost::Message;
use tegula_core::Status;
use tegula_onnx::{ElementType, Map, Model, Strings, Value, ValueType};
use tegula_runtime::{Device, Tensor, set_memory_limit};

use crate::build::*;
use crate::resources::{alone, compilations_in};

fn read(value: &Value) -> Vec<String> {
    value.strings().unwrap().to_vec().unwrap().iter().map(|text| text.to_string()).collect()
}

fn constant(name: &str, values: &[&'static str]) -> NodeProto {
    node(&format!("{name} = Constant()")).with("value_strings", texts(values))
}

/// Counts "cat", "dog" and "cat dog" in each text, and weighs the counts.
fn text_classifier() -> ModelProto {
    let tokenizer = node("tokens = com.microsoft.Tokenizer(lower)").with("tokenexp", r"\w+").with("pad_value", "#");
    let counter = node("counts = TfIdfVectorizer(tokens)").with("pool_strings", texts(&["cat", "dog", "cat", "dog"]));
    let counter = counter.with("ngram_counts", vec![0, 2]).with("ngram_indexes", vec![0, 1, 2]).with("mode", "TF");
    let nodes = [
        node("lower = StringNormalizer(x)").with("case_change_action", "LOWER"),
        tokenizer.with("mark", 0).with("mincharnum", 1),
        counter.with("min_gram_length", 1).with("max_gram_length", 2).with("max_skip_count", 0),
        node("scores = MatMul(counts, weights)"),
        node("best = ArgMax(scores)").with("axis", 1).with("keepdims", 0),
        constant("classes", &["feline", "canine", "both"]),
        node("label = Gather(classes, best)"),
        constant("feline", &["feline"]),
        node("is_feline = Equal(label, feline)"),
    ];
    let weights = [1.0_f32, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 9.0];
    let main = graph(&["x: string[n]"], nodes, &["label", "is_feline"]).weight("weights", &weights, &[3, 3]);
    let mut model = main.at_opset(21);
    model.opset_import.push(OpsetProto { domain: "com.microsoft".into(), version: 1 });
    model
}

#[test]
fn new_texts_cause_no_compilation() {
    alone(|| {
        let model = text_classifier().load().unwrap();
        let classify = |given: &[&str], expected: &[&str]| {
            let outputs = model.run(&[words(given)]).unwrap();
            assert_eq!(read(&outputs[0]), expected);
            assert_eq!(elements::<bool>(&outputs[1]), Vec::from_iter(expected.iter().map(|it| *it == "feline")));
        };
        assert_eq!(compilations_in(|| classify(&["A Cat!", "dog, dog"], &["feline", "canine"])), 1);
        let again = || {
            classify(&["my CAT (dog?)"], &["both"]);
            classify(&["dog cat dog", "dog", "cat cat"], &["both", "canine", "feline"]);
        };
        assert_eq!(compilations_in(again), 0);
    });
}

#[test]
fn control_flow_and_sequences_carry_strings() {
    let body = [node("longer = StringConcat(state, word)"), node("seen = Concat(word, state)").with("axis", 0)];
    let body = graph(&["state", "word"], body, &["longer", "seen"]);
    let nodes = [
        constant("start", &[">"]),
        node("last, steps = Scan(start, x)").with("body", body).with("num_scan_inputs", 1),
        node("parts = SplitToSequence(x)").with("keepdims", 0),
        node("more = SequenceInsert(parts, last)"),
        node("joined = ConcatFromSequence(more)").with("axis", 0),
    ];
    let model = graph(&["x: string[n, 1]"], nodes, &["steps", "joined"]).load().unwrap();
    let outputs = model.run(&[strings(&["a", "é"], &[2, 1])]).unwrap();
    assert_eq!(read(&outputs[0]), ["a", ">", "é", ">a"]);
    assert_eq!(read(&outputs[1]), ["a", "é", ">aé"]);

    let body = graph(&["i: int64[]", "go: bool[]"], [node("text = Cast(i)").with("to", 8)], &["go", "text: string[]"]);
    let model = graph(&["n: int64[]"], [node("y = Loop(n)").with("body", body)], &["y"]).load().unwrap();
    assert_eq!(read(&model.run(&[scalar(3_i64)]).unwrap()[0]), ["0", "1", "2"]);
    assert_eq!(model.run(&[scalar(0_i64)]).unwrap()[0].to_string(), "string[0]");
}

#[test]
fn padding_is_empty_strings() {
    let padding = |nodes: &[NodeProto]| {
        let model = graph(&["x: string[n]"], nodes.to_vec(), &["y"]).weight("pads", &[1_i64, 1], &[2]).load();
        read(&model.unwrap().run(&[words(&["a"])]).unwrap()[0])
    };
    assert_eq!(padding(&[node("y = Pad(x, pads)")]), ["", "a", ""]);
    assert_eq!(
        padding(&[node("dash = Constant()").with("value_string", "-"), node("y = Pad(x, pads, dash)")]),
        ["-", "a", "-"]
    );
}

#[test]
fn any_whitespace_splits() {
    let model = graph(&["x: string[n]"], [node("y, count = StringSplit(x)")], &["y"]).load().unwrap();
    assert_eq!(read(&model.run(&[words(&["\ta\n b\u{a0}c "])]).unwrap()[0]), ["a", "b", "c"]);
}

#[test]
fn strings_are_never_taken_for_their_indices() {
    let run = |node: NodeProto| {
        let model = graph(&["s: string[n]", "k: int64[n]"], [node], &["y"]).load()?;
        model.run(&[words(&["one"]), vector(&[0_i64])])
    };
    for call in
        ["Add(s, s)", "Concat(s, k)", "Concat(k, s)", "Gather(k, s)", "Gather(s, s)", "Equal(s, k)", "Less(s, s)"]
    {
        assert_refused(run(node(&format!("y = {call}")).with("axis", 0)), &["string"]);
    }
    assert_refused(run(node("y = ScatterElements(s, k, s)").with("reduction", "add")), &["strings", "add"]);
    assert_refused(run(node("y = Cast(s)").with("to", 1)), &["\"one\" is no f32"]);
    assert_refused(run(node("y = RegexFullMatch(s)").with("pattern", "(a")), &["\"(a\"", "unclosed group"]);
    assert_refused(run(node("y = StringConcat(s, k)")), &["strings", "i64[1]"]);

    let model = graph(&["s: string[2]", "k: int64[n]"], [], &["s"]).load().unwrap();
    assert_refused(model.run(&[vector(&[0_i64, 1]), vector(&[0_i64])]), &["\"s\"", "string[2]", "i64[2]"]);
    assert_refused(model.run(&[words(&["a"]), vector(&[0_i64])]), &["\"s\"", "string[2]", "string[1]"]);
    assert_refused(model.run(&[words(&["a", "b"]), words(&["a"])]), &["\"k\"", "i64[n]", "string[1]"]);
    assert_refused(Strings::new(&[2, 2], ["a"]), &["1 strings", "[2, 2]"]);
}

#[test]
fn a_text_that_doubles_stops_at_the_memory_limit() {
    alone(|| {
        let body = graph(&["i", "go", "old"], [node("new = StringConcat(old, old)")], &["go", "new"]);
        let model = graph(&["x: string[1]"], [node("y = Loop(, , x)").with("body", body)], &["y"]).load().unwrap();
        set_memory_limit(Device::Cpu, Some(16 << 20)).unwrap();
        assert_eq!(model.run(&[words(&["ab"])]).unwrap_err().status(), Status::OutOfMemory);
    });
}

#[test]
fn reading_an_expanded_text_stops_at_the_memory_limit() {
    alone(|| {
        let main = graph(&["x: string[1]", "shape: int64[1]"], [node("y = Expand(x, shape)")], &["y"]);
        let y = main.load().unwrap().run(&[words(&["a"]), vector(&[500_000_i64])]).unwrap().remove(0);
        // There is room for their indices, but not for a list of them.
        set_memory_limit(Device::Cpu, Some(14 << 20)).unwrap();
        assert_eq!(y.strings().unwrap().to_vec().err().map(|error| error.status()), Some(Status::OutOfMemory));
    });
}

#[test]
fn patterns_count_against_the_memory_limit() {
    alone(|| {
        let model = || {
            let matching = node("y = RegexFullMatch(x)").with("pattern", "a{9000}");
            graph(&["x: string[1]"], [matching], &["y"]).load().unwrap()
        };
        let models = Vec::from_iter((0..32).map(|_| model()));
        set_memory_limit(Device::Cpu, Some(4 << 20)).unwrap();
        let failure = models.iter().find_map(|model| model.run(&[words(&["a"])]).err());
        assert_eq!(failure.map(|error| error.status()), Some(Status::OutOfMemory));
        drop(models);
        assert_eq!(run::<bool>(&model(), &[words(&["a"])]), [false]);
    });
}

#[test]
fn a_damaged_pool_is_refused() {
    let damage = |name: &str, value: Vec<i64>| {
        let mut model = text_classifier();
        let attributes = &mut model.graph.as_mut().unwrap().node[2].attribute;
        attributes.iter_mut().find(|attribute| attribute.name == name).unwrap().ints = value;
        model.load()?.run(&[words(&["cat"])])
    };
    for starts in [vec![0, 1], vec![0, 9], vec![-1, 2], vec![2, 0]] {
        assert_refused(damage("ngram_counts", starts), &["ngram_counts"]);
    }
    assert_refused(damage("ngram_indexes", vec![0, 1]), &["3 n-grams", "2 ngram_indexes"]);
    assert_refused(damage("ngram_indexes", vec![0, 1, -1]), &["-1"]);
    assert!(damage("ngram_indexes", vec![0, 1, i64::MAX]).is_err());
}

/// Passes a map from strings to floats through.
fn map_identity() -> Model {
    let mut main = graph(&["x: float[]"], [node("y = Identity(x)")], &["y"]);
    let map = MapTypeProto { key: ElementType::String as i32, value: main.input[0].value_type.take() };
    main.input[0].value_type = Some(TypeProto { map: Some(Box::new(map)), ..Default::default() });
    main.load().unwrap()
}

#[test]
fn a_map_must_be_as_declared() {
    let (model, map) = (map_identity(), |keys, values| Map::new(keys, values).map(Value::from));
    assert_eq!(model.inputs()[0].value_type.to_string(), "map<string, f32>");
    let given = map(words(&["a", "b"]), vector(&[1.0_f32, 2.0])).unwrap();
    assert_eq!(format!("{:?}", model.run(std::slice::from_ref(&given)).unwrap()[0]), format!("{given:?}"));
    assert_refused(model.run(&[map(vector(&[1_i64]), vector(&[1.0_f32])).unwrap()]), &["keys", "string"]);
    assert_refused(model.run(&[map(words(&["a"]), vector(&[1.0_f64])).unwrap()]), &["values", "float32"]);
    assert_refused(map(words(&["a"]), vector(&[1_i64, 2])), &["1 keys", "i64[2]"]);
    assert_refused(map(vector(&[1.0_f32]), vector(&[1_i64])), &["integers or strings"]);
}

#[test]
fn strings_and_maps_survive_protobuf() {
    let mut info = map_identity().inputs()[0].clone();
    let table = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2]).unwrap();
    let rows = Map::rows(vector(&[7_i64, -1]), &table).unwrap();
    assert!(matches!(&rows[1], Value::Map(map) if elements::<f32>(map.values()) == [3.0, 4.0]));
    let cases = [
        (strings(&["", "a\0", "東京"], &[3, 1]), ValueType::Unknown),
        (Map::new(words(&["k"]), words(&["v"])).unwrap().into(), info.value_type.clone()),
        (Map::new(words(&[]), vector::<f32>(&[])).unwrap().into(), info.value_type.clone()),
        (Value::Sequence(rows), ValueType::Sequence(Box::new(ValueType::Unknown))),
    ];
    for (value, value_type) in cases {
        info.value_type = value_type;
        let read = Value::from_protobuf(value.to_protobuf(&info).unwrap(), &info.value_type).unwrap();
        assert_eq!(format!("{read:?}"), format!("{value:?}"));
    }
    let latin1 = TensorProto { data_type: 8, string_data: vec![b"caf\xe9"[..].into()], ..Default::default() };
    assert_refused(Value::from_protobuf(latin1.encode_to_vec(), &ValueType::Unknown), &["string 0", "UTF-8"]);
}
