use serde_json::{Value, json};

use crate::models::{self, FLOAT, STRING};
use crate::shell::Shell;

#[test]
fn reports_times_and_memory() {
    let report = Shell::with_product().json("bench . --dim rows=4 --runs 3 --threads 1");
    assert_eq!(report["inputs"], json!({"a": "f32[4, 2]", "b": "f32[2, 1]"}));
    assert_eq!((&report["runs"], &report["threads"]), (&json!(3), &json!(1)));
    let figure = |key: &str| report[key].as_f64().unwrap();
    assert!(["load_ms", "first_run_ms", "min_ms", "peak_rss_mb"].into_iter().all(|key| figure(key) > 0.0));
    assert!(["min_ms", "median_ms", "p90_ms"].map(figure).is_sorted());
}

#[test]
fn made_up_inputs_agree_with_given_ones() {
    let inputs = ["a", "b"].map(|name| models::value(name, FLOAT, Some(&["rows", "2"])));
    let shell = Shell::with_model(models::model(&[models::node("Add", &["a", "b"], "y")], &inputs, &["y"]));
    shell.write("a.pb", models::tensor(&[3, 2], &[0.0; 6]));
    assert_eq!(shell.json("bench . -i a=a.pb")["inputs"]["b"], "f32[3, 2]");
    shell.refuses("bench . --dim batch=2", &["\"batch\"", "rows"]);
    Shell::with_model(models::identity(FLOAT)).refuses("bench .", &["\"x\"", "-i"]);

    let shell = Shell::with_model(models::model(&[], &[models::value("text", STRING, Some(&["rows"]))], &["text"]));
    assert_eq!(shell.json("bench . --dim rows=3")["inputs"]["text"], "string[3]");
}

#[test]
fn profiles_and_traces_each_op() {
    let shell = Shell::with_product();
    let report = shell.json("bench . --dim rows=4 --dim columns=5 --runs 3 --profile --trace trace.json");
    let by_op = report["profile"]["by_op"].as_array().unwrap();
    let product = by_op.iter().find(|cost| cost["op"] == "matmul").unwrap();
    assert!(product["calls"] == 1.0 && product["gflops"].as_f64().unwrap() > 0.0, "{product}");
    assert!((by_op.iter().map(|cost| cost["share"].as_f64().unwrap()).sum::<f64>() - 1.0).abs() < 1e-6);

    let trace: Value = serde_json::from_slice(&shell.read("trace.json")).unwrap();
    let products = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "matmul");
    assert_eq!(products.map(|event| event["args"]["flops"].clone()).collect::<Vec<_>>(), [2 * 4 * 2 * 5; 3]);
}
