use serde_json::json;

use crate::models::{self, FLOAT, node, value};
use crate::shell::Shell;

#[test]
fn shows_symbolic_shapes_and_counts() {
    let shell = Shell::with_product();
    let summary = shell.json("inspect .");
    assert_eq!(summary["inputs"][0], json!({"name": "a", "type": "f32", "shape": ["rows", 2]}));
    assert_eq!(summary["operators"], json!({"MatMul": 1, "Neg": 1}));
    assert_eq!(summary["fused_operators"]["matmul"], 1);
    assert!(shell.output("inspect .").contains("  b  f32[2, columns]\n"));
    assert!(shell.output("inspect . --dot").starts_with("digraph {"));
}

#[test]
fn lists_all_unsupported_operators_at_once() {
    let nodes = [node("Levitate", &["x"], "y"), node("Vanish", &["y"], "z")];
    let shell = Shell::with_model(models::model(&nodes, &[value("x", FLOAT, None)], &["z"]));
    let text = shell.output("inspect .");
    let (_, unsupported) = text.split_once("Unsupported").unwrap();
    assert!(unsupported.contains("Levitate") && unsupported.contains("Vanish"), "{text}");
}

#[test]
fn names_stay_text() {
    let name = "a\"\n\u{1b}[2J";
    let shell = Shell::with_model(models::model(&[node("Neg", &[name], "y")], &[value(name, FLOAT, None)], &["y"]));
    assert_eq!(shell.json("inspect .")["inputs"][0]["name"], name);
    assert!(shell.output("inspect .").contains(r#"a"\n\u{1b}[2J"#));
}

#[test]
fn no_name_steers_the_terminal_in_any_output_or_message() {
    let name = "\u{1b}[2J\u{9b}2J\u{202e}\rerror:";
    let shell =
        Shell::with_model(models::model(&[node("Neg", &["x"], name)], &[value("x", FLOAT, Some(&[name]))], &[name]));
    shell.write("x.npy", crate::npy::floats("(1,)", &[0.0]));
    assert_eq!(shell.json("run . -i x=x.npy")["outputs"][0]["name"], name);
    for line in ["inspect .", "inspect . --dot", "run .", "run . -i x=x.npy", "bench . --profile", "bench . --dim n=1"]
    {
        for more in [None, Some("--json"), Some(name)] {
            let output = shell.command(line).args(more).output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(!text.is_empty() && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{line}: {text:?}");
        }
    }
}
