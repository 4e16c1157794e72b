//! What must be refused while loading, with the cause.

use prost::Message;
use tegula_core::Status;
use tegula_onnx::{LoadOptions, Model};

use crate::build::*;

fn load(bytes: &[u8]) -> tegula_core::Result<Model> {
    Model::from_bytes(bytes.to_vec(), &LoadOptions::default())
}

fn with_weight(weight: TensorProto) -> GraphProto {
    GraphProto { initializer: vec![weight], ..graph(&["x: float[n]"], [node("y = Add(x, w)")], &["y"]) }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let files: [(&[u8], &str); 6] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html lang=\"en\">", "web page"),
        (b"\xef\xbb\xbf<HTML>", "web page"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch checkpoint"),
        (b"", "empty"),
        (b"Entry not found", "not an ONNX model"),
    ];
    for (bytes, cause) in files {
        assert_eq!(assert_refused(load(bytes), &[cause]).status(), Status::InvalidData);
    }
}

#[test]
fn a_missing_file_and_a_folder_are_named() {
    let folder = tempfile::tempdir().unwrap();
    let missing = Model::load(folder.path().join("absent.onnx"), &LoadOptions::default());
    assert_eq!(assert_refused(missing, &["absent.onnx"]).status(), Status::NotFound);
    assert_refused(Model::load(folder.path(), &LoadOptions::default()), &["not a regular file"]);
}

#[test]
fn every_truncation_is_refused() {
    let bytes = with_weight(weight("w", &[1.0_f32, 2.0], &[2])).bytes();
    // Only the last field, the opset's version, has a default that could make a shorter file valid.
    for length in 1..bytes.len() {
        assert_refused(load(&bytes[..length]), &["truncated"]);
    }
}

#[test]
fn wrong_weights_are_refused() {
    let sized = |dims: &[i64]| with_weight(weight("w", &[1.0_f32, 2.0], dims)).load();
    assert_refused(sized(&[3]), &["weight \"w\"", "f32[3] takes 12 bytes, but its data has 8"]);
    assert_refused(sized(&[1]), &["weight \"w\"", "takes 4 bytes"]);
    assert_refused(sized(&[-2]), &["weight \"w\"", "negative"]);
    assert_refused(sized(&[1 << 40, 1 << 40]), &["weight \"w\"", "impossibly large"]);
    assert_refused(sized(&[1; 33]), &["weight \"w\"", "33 axes"]);
    let unknown = TensorProto { data_type: 99, ..weight("w", &[1.0_f32], &[1]) };
    assert_refused(with_weight(unknown).load(), &["weight \"w\"", "99"]);
}

#[test]
fn broken_wiring_is_refused() {
    let wired = |nodes: &[&str]| graph(&["x: float[n]"], nodes.iter().copied().map(node), &["y"]).load();
    assert_refused(wired(&["a = Add(x, y)", "y = Neg(a)"]), &["cycle", "node \"a\" (Add)"]);
    assert_refused(wired(&["y = Neg(y)"]), &["cycle"]);
    assert_refused(wired(&["y = Add(x, ghost)"]), &["node \"y\" (Add)", "\"ghost\""]);
    assert_refused(wired(&["y = Neg(x)", "y = Abs(x)"]), &["\"y\" is defined twice"]);
    assert_refused(wired(&["z = Neg(x)"]), &["graph output", "\"y\""]);
    assert_refused(wired(&["y = Add(x)"]), &["node \"y\" (Add)", "input 1 is missing"]);
    assert_refused(wired(&["z, y = Neg(x)"]), &["2 outputs"]);
}

#[test]
fn a_cycle_through_a_subgraph_is_refused() {
    let branch = graph(&[], [node("inner = Neg(y)")], &["inner"]);
    let choice = node("y = If(c)").with("then_branch", branch.clone()).with("else_branch", branch);
    assert_refused(graph(&["c: bool[]"], [choice], &["y"]).load(), &["cycle"]);
}

#[test]
fn wrong_attributes_are_refused() {
    let only = |node: NodeProto| graph(&["x: float[n, 2]"], [node], &["y"]).load();
    assert_refused(only(node("y = Softmax(x)").with("axis", 1.0)), &["(Softmax)", "\"axis\" must be an integer"]);
    assert_refused(only(node("y = Softmax(x)").with("axis", 2)), &["(Softmax)", "axis 2"]);
    assert_refused(only(node("y = Cast(x)")), &["\"to\" is missing"]);
    assert_refused(only(node("y = Gelu(x)").with("approximate", "fast")), &["(Gelu)", "\"fast\""]);
}

#[test]
fn all_unsupported_operators_are_named_at_once() {
    let branch = graph(&[], [node("inner = Hidden(x)")], &["inner"]);
    let nodes = [
        node("a = Frobnicate(x)"),
        node("b = acme.Widget(a)"),
        node("unused = Dead(x)"),
        node("y = If(b)").with("then_branch", branch.clone()).with("else_branch", branch),
    ];
    let refused = graph(&["x: float[n]", "s: complex64[1]"], nodes, &["y"]).load();
    let error = assert_refused(refused, &["Frobnicate, Hidden, acme.Widget, complex64 tensors"]);
    assert_eq!(error.status(), Status::Unsupported);
}

#[test]
fn opsets_with_other_rules_are_refused() {
    let add = graph(&["x: float[n]"], [node("y = Add(x, x)")], &["y"]);
    assert_refused(add.clone().at_opset(6).load(), &["Add (opset 6; supported from 7)"]);
    assert_refused(add.at_opset(1000).load(), &["Add (opset 1000"]);
}

#[test]
fn deep_nesting_is_refused() {
    let nest = |depth: usize| {
        (0..depth).fold(graph(&[], [], &["c"]), |inner, _| {
            let choice = node("y = If(c)").with("then_branch", inner).with("else_branch", graph(&[], [], &["c"]));
            graph(&[], [choice], &["y"])
        })
    };
    let model = |depth| GraphProto { input: graph(&["c: bool[]"], [], &[]).input, ..nest(depth) }.load();
    assert_eq!(run::<bool>(&model(24).unwrap(), &[scalar(true)]), [true]);
    assert_refused(model(25), &["nest more than 24 deep"]);
    assert_refused(model(40), &["nested too deeply"]);
}

fn calling(functions: Vec<(String, Vec<NodeProto>)>) -> Vec<u8> {
    let function = |(name, node)| FunctionProto {
        name,
        node,
        input: vec!["x".into()],
        output: vec!["y".into()],
        ..Default::default()
    };
    let main = graph(&["x: float[n]"], [node("y = f0(x)")], &["y"]).at_opset(21);
    ModelProto { functions: functions.into_iter().map(function).collect(), ..main }.encode_to_vec()
}

#[test]
fn functions_that_expand_without_end_are_refused() {
    assert_refused(load(&calling(vec![("f0".into(), vec![node("y = f0(x)")])])), &["nest more than"]);

    let doubling = (0..20).map(|level| {
        let call = |text: &str| node(&text.replace("next", &format!("f{}", level + 1)));
        (format!("f{level}"), vec![call("a = next(x)"), call("y = next(a)")])
    });
    let leaf = node("y = Neg(x)").with("ballast", weight("", &[0_u8; 1 << 16], &[1 << 16]));
    assert_refused(load(&calling(doubling.chain([("f20".into(), vec![leaf])]).collect())), &["functions expand"]);
}
