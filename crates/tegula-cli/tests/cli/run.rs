use std::fs;

use serde_json::json;

use crate::models::{self, BFLOAT16, FLOAT, INT64, STRING, node, value};
use crate::npy;
use crate::shell::Shell;

const RUN: &str = "run model.onnx -i a=a.npy -i b=b.npy";

#[test]
fn shows_each_output() {
    let shell = Shell::with_product();
    assert_eq!(shell.output(RUN), "product: f32[1, 3]\n  [1.0, 2.0, 1.5]\nnegated: f32[1, 2]\n  [-1.0, -2.0]\n");
    let first = json!({"name": "product", "type": "f32", "shape": [1, 3], "first_values": [1.0, 2.0, 1.5]});
    assert_eq!(shell.json(RUN)["outputs"][0], first);
}

#[test]
fn shows_only_the_first_values_and_keeps_nan_in_json() {
    let shell = Shell::with_model(models::identity(FLOAT));
    let values: Vec<f32> = [f32::NAN, f32::NEG_INFINITY].into_iter().chain((2..30_u8).map(f32::from)).collect();
    shell.write("x.npy", npy::floats("(2, 5, 3)", &values));
    assert_eq!(shell.output("run . -i x=x.npy"), "y: f32[2, 5, 3]\n  [NaN, -inf, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, ...]\n");
    let shown = json!(["NaN", "-inf", 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
    assert_eq!(shell.json("run . -i x=x.npy")["outputs"][0]["first_values"], shown);
}

#[test]
fn strings_stay_text() {
    let shell = Shell::with_model(models::identity(STRING));
    shell.write("x.npy", npy::texts("(2,)", 4, "\x1b[2J\"\n\u{202e}\0"));
    let shown = r#"["\u001b[2J", "\"\n\u202e"]"#;
    assert_eq!(shell.output("run . -i x=x.npy -o out --format pb"), format!("y: string[2]\n  {shown}\n"));
    let again = shell.json("run . -i x=out/output_0.pb");
    assert_eq!(again["outputs"][0]["first_values"], json!(["\x1b[2J", "\"\n\u{202e}"]));
}

#[test]
fn maps_are_shown_by_their_entries_and_saved_as_a_matrix() {
    let shell = Shell::with_model(models::zip_map(&["no", "yes"]));
    shell.write("x.npy", npy::floats("(1, 2)", &[0.25, 0.75]));
    let shown = "y: a sequence of 1\ny[0]: a map of 2\n  {\"no\": 0.25, \"yes\": 0.75}\n";
    assert_eq!(shell.output("run . -i x=x.npy -o out"), shown);
    let map = json!({"type": "map", "size": 2, "first_entries": [["no", 0.25], ["yes", 0.75]]});
    assert_eq!(shell.json("run . -i x=out/output_0.npy")["outputs"][0]["items"], json!([map]));
}

#[test]
fn reads_test_data_and_its_own_outputs() {
    let shell = Shell::with_product();
    shell.write("data/input_0.pb", models::tensor(&[1, 2], &[3.0, 4.0]));
    shell.refuses("run . --data data", &["input_1.pb"]);
    shell.output("run . --data data -i b=b.npy -o out --format pb");
    let again = shell.json("run . -i a=out/output_1.pb -i b=b.npy");
    assert_eq!(again["outputs"][0]["first_values"], json!([-3.0, -4.0, -3.5]));
}

#[test]
fn each_mistake_gets_one_clear_message() {
    let shell = Shell::with_product();
    shell.write("double.npy", npy::file(1, "<f8", false, "(1, 2)", &[0; 16]));
    shell.write("odd.onnx", models::model(&[node("Levitate", &["x"], "y")], &[value("x", FLOAT, None)], &["y"]));
    shell.refuses("run absent.onnx", &["absent.onnx"]);
    shell.refuses("run . -i a=absent.npy", &["absent.npy"]);
    shell.refuses("run . --data absent", &["no folder absent"]);
    shell.refuses("run . -i a=a.npy", &["\"b\"", "missing"]);
    shell.refuses("run . -i c=a.npy", &["no input \"c\"", "\"a\", \"b\""]);
    shell.refuses("run . -i a=double.npy -i b=b.npy", &["\"a\"", "float64", "float32", "astype"]);
    shell.refuses("run . -i a=b.npy -i b=b.npy", &["\"a\"", "[rows, 2]", "[2, 3]"]);
    shell.refuses("run odd.onnx -i x=a.npy", &["Levitate"]);
    shell.refuses(&format!("{RUN} --device cuda:99"), &["cuda:99"]);
    shell.refuses(&format!("{RUN} -o a.npy"), &["cannot create", "a.npy"]);
}

#[test]
fn an_int32_file_for_an_int64_input_names_the_remedy() {
    let shell = Shell::with_model(models::identity(INT64));
    shell.write("x.npy", npy::file(1, "<i4", false, "(2,)", &[0; 8]));
    shell.refuses("run . -i x=x.npy", &["int32", "int64", "astype"]);
}

#[test]
fn a_failed_run_leaves_the_old_files_alone() {
    let shell = Shell::with_model(models::cast_to(BFLOAT16));
    shell.write("x.npy", npy::floats("()", &[1.0]));
    shell.write("out/output_0.npy", "old");
    shell.refuses("run . -i x=x.npy -o out", &["bf16", "--format pb"]);
    assert_eq!(shell.read("out/output_0.npy"), b"old");
    assert_eq!(fs::read_dir(shell.path("out")).unwrap().count(), 1);
    shell.refuses("run . -i x=x.npy -o new/out", &["bf16"]);
    assert!(!shell.path("new").exists());
}

#[cfg(unix)]
#[test]
fn output_files_keep_links_and_get_the_usual_permissions() {
    let shell = Shell::with_product();
    shell.write("out/elsewhere", "old");
    std::os::unix::fs::symlink("elsewhere", shell.path("out/output_0.npy")).unwrap();
    shell.output(&format!("{RUN} -o out"));
    assert!(shell.read("out/elsewhere").starts_with(b"\x93NUMPY"));
    let permissions = |file| fs::metadata(shell.path(file)).unwrap().permissions();
    assert_eq!(permissions("out/output_1.npy"), permissions("a.npy"));

    fs::remove_file(shell.path("out/elsewhere")).unwrap();
    shell.output(&format!("{RUN} -o out"));
    assert!(shell.read("out/elsewhere").starts_with(b"\x93NUMPY"));
}

#[cfg(unix)]
#[test]
fn an_output_that_is_standard_output_follows_what_is_there() {
    let shell = Shell::with_product();
    shell.write("log", "earlier\n");
    let log = fs::File::options().append(true).open(shell.path("log")).unwrap();
    assert!(shell.command("bench . --runs 1 --trace /dev/stdout").stdout(log).output().unwrap().status.success());
    let log = String::from_utf8(shell.read("log")).unwrap();
    assert!(log.starts_with("earlier\n") && log.contains("traceEvents") && log.contains("Median"), "{log}");
}

#[test]
fn a_timeout_stops_an_endless_loop() {
    let shell = Shell::with_model(models::endless());
    shell.write("x.npy", npy::floats("()", &[1.0]));
    shell.refuses("run . -i x=x.npy --timeout 0.2", &["--timeout 0.2", "deadline"]);
    assert!(Shell::with_product().output(&format!("{RUN} --timeout 1000")).starts_with("product"));
}

#[test]
fn the_memory_limit_holds() {
    let line = "bench model.onnx --dim rows=1000 --dim columns=1000 --runs 1 --memory-limit";
    let shell = Shell::with_product();
    shell.refuses(&format!("{line} 1MB"), &["out of memory", "1000000"]);
    assert!(shell.output(&format!("{line} 64MiB")).contains("Median"));
}
