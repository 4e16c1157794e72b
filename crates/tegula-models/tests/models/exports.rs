//! ONNX exports in their several forms, each a few nodes that compute with the tokens' numbers.

use std::fs;

use serde_json::json;
use tegula_models::{Classifier, Embedder, Input, LoadOptions, Pooling};

use crate::tiny::Tiny;

const MASKED: [&str; 2] = ["input_ids", "attention_mask"];
const FREE: [&str; 2] = ["batch", "length"];
/// Their tokens are [0, 6, 8, 2] and [0, 9, 30, 7, 2], near enough in length to share a batch.
const TEXTS: [&str; 2] = ["b d", "e z c"];

/// The numbers are those of the fields in `onnx.proto`.
pub fn field(number: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let len = contents.as_ref().len();
    [&[number << 3 | 2, len as u8 | 0x80, (len >> 7) as u8], contents.as_ref()].concat()
}

/// A node written as `outputs = Operator inputs attribute=number`. `axes` is a list of its one number.
fn node(line: &str) -> Vec<u8> {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    let operator = field(4, words.next().unwrap());
    let argument = |word: &str| match word.split_once('=') {
        Some(("axes", axis)) => field(5, [field(1, "axes"), vec![0x40, axis.parse().unwrap(), 0xa0, 1, 7]].concat()),
        Some((name, value)) => field(5, [field(1, name), vec![0x18, value.parse().unwrap(), 0xa0, 1, 2]].concat()),
        None => field(1, word),
    };
    words.map(argument).chain(outputs.split(' ').map(|name| field(2, name))).chain([operator]).flatten().collect()
}

/// A folder with only an export, in which `ids` is the tokens as floats, and `states` is those with a third axis.
pub fn export(inputs: &[&str], sizes: [&str; 2], nodes: &[&str], outputs: &[&str]) -> Tiny {
    let size = |size: &str| field(1, size.parse().map_or_else(|_| field(2, size), |size| vec![8, size]));
    let integers = field(2, field(1, [vec![8, 7], field(2, sizes.map(size).concat())].concat()));
    let start = ["ids = Cast input_ids to=1", "states = Unsqueeze ids axes=2"];
    let graph = (start.iter().chain(nodes).map(|line| field(1, node(line))))
        .chain(inputs.iter().map(|name| field(11, [field(1, name), integers.clone()].concat())))
        .chain(outputs.iter().map(|name| field(12, field(1, name))));
    let tiny = Tiny::new("bert");
    fs::remove_file(tiny.path().join("model.safetensors")).unwrap();
    tiny.write("config.json", r#"{"model_type": "other", "vocab_size": 31, "problem_type": "regression"}"#);
    tiny.write("model.onnx", [vec![8, 7], field(7, graph.flatten().collect::<Vec<_>>()), field(8, [16, 11])].concat());
    tiny
}

fn load(tiny: &Tiny) -> Embedder {
    Embedder::load(tiny.path(), &LoadOptions::default()).unwrap()
}

fn vectors(embedder: &Embedder, texts: &[&str]) -> Vec<f32> {
    embedder.embed(texts).unwrap().vectors.to_vec().unwrap()
}

#[test]
fn no_export_lets_one_text_or_its_padding_affect_another() {
    let cases: [(&[&str], &[&str]); 5] = [
        (&MASKED, &["q scale zero = DynamicQuantizeLinear states", "out = DequantizeLinear q scale zero"]),
        (&MASKED, &["greatest = ReduceMax states", "out = Div states greatest"]),
        (&MASKED, &["mean = ReduceMean states axes=0", "out = Add states mean"]),
        (&MASKED, &["mean = ReduceMean states axes=1", "out = Add states mean"]),
        (&["input_ids"], &["mean = ReduceMean states axes=1", "out = Add states mean"]),
    ];
    for (inputs, nodes) in cases {
        let embedder = load(&export(inputs, FREE, nodes, &["out"]));
        assert_eq!(vectors(&embedder, &TEXTS), TEXTS.map(|text| vectors(&embedder, &[text])).concat(), "{nodes:?}");

        let nodes = [nodes, &["logits = ReduceSum out axes=1 keepdims=0"]].concat();
        let tiny = export(inputs, FREE, &nodes, &["logits"]);
        let classifier = Classifier::load(tiny.path(), &LoadOptions::default()).unwrap();
        let first_score = |inputs: &[Input]| classifier.classify(inputs).unwrap()[0].labels[0].score;
        assert_eq!(first_score(&TEXTS.map(Input::Text)), first_score(&[Input::Text(TEXTS[0])]), "{nodes:?}");
    }
}

#[test]
fn an_export_that_heeds_the_length_only_of_long_texts_gives_them_no_padding() {
    // Its states grow with the padded length, once that is over 64.
    let nodes = [
        "edge = Constant value_int=64",
        "length = Shape input_ids start=1",
        "long = Max length edge",
        "factor = Cast long to=1",
        "out = Mul states factor",
    ];
    let (embedder, texts) = (load(&export(&MASKED, FREE, &nodes, &["out"])), [90, 100].map(|count| "b ".repeat(count)));
    assert_eq!(vectors(&embedder, &[&texts[0], &texts[1]])[0], vectors(&embedder, &[&texts[0]])[0]);
}

#[test]
fn what_an_export_computes_for_padding_is_left_out() {
    // Padding becomes 0 / 0.
    let nodes = ["m = Cast attention_mask to=1", "one = Div m m", "x = Mul ids one", "out = Unsqueeze x axes=2"];
    let mut embedder = load(&export(&MASKED, FREE, &nodes, &["out"]));
    assert_eq!(vectors(&embedder, &TEXTS), [4.0, 9.6]);
    embedder.set_pooling(Pooling::Max);
    assert_eq!(vectors(&embedder, &TEXTS), [8.0, 30.0]);
}

#[test]
fn an_export_of_fixed_sizes_takes_any_texts() {
    for sizes in [["1", "length"], ["3", "length"], ["batch", "7"], ["1", "7"]] {
        assert_eq!(vectors(&load(&export(&MASKED, sizes, &[], &["states"])), &TEXTS), [4.0, 9.6], "{sizes:?}");
    }
    let embeddings = load(&export(&MASKED, ["1", "4"], &[], &["states"])).embed(&TEXTS).unwrap();
    assert_eq!((embeddings.vectors.to_vec::<f32>().unwrap(), embeddings.truncated), (vec![4.0, 10.25], vec![1]));
}

#[test]
fn positions_are_those_that_the_model_would_count() {
    let inputs = ["input_ids", "attention_mask", "position_ids"];
    let tiny = export(&inputs, FREE, &["out = Unsqueeze position_ids axes=2"], &["out"]);
    assert_eq!(vectors(&load(&tiny), &TEXTS), [1.5, 2.0]);
    assert_eq!(vectors(&load(&tiny.with("config.json", json!({"model_type": "roberta"}))), &TEXTS), [3.5, 4.0]);
}

#[test]
fn an_export_that_pools_gives_its_own_embedding() {
    let nodes = ["sentence_embedding = ReduceSum ids axes=1", "token_embeddings = Identity states"];
    let mut both = load(&export(&MASKED, FREE, &nodes, &["token_embeddings", "sentence_embedding"]));
    let mut pooled = load(&export(&MASKED, FREE, &nodes, &["sentence_embedding"]));
    for embedder in [&mut both, &mut pooled] {
        assert_eq!(vectors(embedder, &TEXTS), [16.0, 48.0]);
        embedder.set_pooling(Pooling::Max);
    }
    assert_eq!(vectors(&both, &TEXTS), [8.0, 30.0]);
    assert!(pooled.embed(&TEXTS).unwrap_err().to_string().contains("no last_hidden_state"));
}

#[test]
fn a_stated_length_passes_the_positions_only_if_they_are_no_table() {
    let tiny =
        export(&MASKED, FREE, &[], &["states"]).with("config.json", json!({"n_positions": 8, "rope_theta": 1e4}));
    assert_eq!(load(&tiny).max_length(), 8);
    let tiny = tiny.with("sentence_bert_config.json", json!({"max_seq_length": 20}));
    assert_eq!(load(&tiny).max_length(), 20);
    assert_eq!(load(&tiny.with("config.json", json!({"rope_theta": null}))).max_length(), 8);
}

#[test]
fn a_language_model_is_pooled_at_its_last_token() {
    let tiny = export(&MASKED, FREE, &[], &["states"]).with("config.json", json!({"architectures": ["AForCausalLM"]}));
    assert_eq!(vectors(&load(&tiny), &TEXTS), [2.0, 2.0]);
    assert_eq!(vectors(&load(&tiny.with("config.json", json!({"is_causal": false}))), &TEXTS), [4.0, 9.6]);
}

#[test]
fn an_export_for_another_task_is_refused_as_it_loads() {
    for (tiny, message) in [
        (export(&MASKED, FREE, &["logits = Identity states"], &["logits"]), "for the task feature-extraction"),
        (export(&["input_ids", "past"], FREE, &[], &["states"]), "takes an input \"past\""),
    ] {
        let error = Embedder::load(tiny.path(), &LoadOptions::default()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn many_texts_keep_their_order_and_their_cuts() {
    let mut embedder = load(&export(&MASKED, FREE, &[], &["states"]));
    embedder.set_max_length(5).unwrap();
    let texts: Vec<_> = (0..2100).map(|index| if index % 700 == 699 { "e z c c" } else { "b d" }).collect();
    let embeddings = embedder.embed(&texts).unwrap();
    assert_eq!(embeddings.truncated, [699, 1399, 2099]);
    let wanted: Vec<f32> = texts.iter().map(|&text| if text == "b d" { 4.0 } else { 9.6 }).collect();
    assert_eq!(embeddings.vectors.to_vec::<f32>().unwrap(), wanted);
}
