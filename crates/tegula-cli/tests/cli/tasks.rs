//! `embed`, `classify` and `generate`, on tiny random models.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use crate::tiny::{REFERENCES, Tiny};

const PROMPT: &str = "Tiles keep the rain out, row upon row.";

/// Runs in the model's folder, with `lines` as standard input. Gives the exit status and both outputs.
pub fn tegula(model: &Tiny, arguments: &[&str], lines: &[u8]) -> (i32, String, String) {
    model.write("lines.txt", lines);
    let mut command = Command::new(env!("CARGO_BIN_EXE_tegula"));
    command.current_dir(model.path()).env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", model.path().join("cache"));
    command.args(arguments).stdin(File::open(model.path().join("lines.txt")).unwrap());
    if !arguments.contains(&"--model") {
        command.args(["--model", "."]);
    }
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

pub fn answer(model: &Tiny, arguments: &[&str], lines: &[u8]) -> Value {
    let (status, stdout, stderr) = tegula(model, &[arguments, &["--json"]].concat(), lines);
    assert_eq!(status, 0, "{stderr}");
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn rows_match_lines_however_the_file_was_saved() {
    let model = Tiny::new("bert");
    let wanted = answer(&model, &["embed", "a b", "", "é"], b"");
    assert_eq!(wanted["embeddings"].as_array().unwrap().len(), 3);
    let utf16: Vec<u8> = "\u{feff}a b\r\n\r\né\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in ["a b\n\né\n".as_bytes(), "a b\n\né".as_bytes(), "\u{feff}a b\r\n\r\né\r\n".as_bytes(), &utf16] {
        assert_eq!(answer(&model, &["embed"], file), wanted);
        assert_eq!(answer(&model, &["embed", "--input", "lines.txt"], file), wanted);
    }
    assert_eq!(answer(&model, &["embed"], b""), json!({"embeddings": []}));
}

#[test]
fn many_lines_reach_the_file_and_the_json_alike_or_not_at_all() {
    let (model, lines) = (Tiny::new("bert"), "a\nb c\nd\n".repeat(400));
    let rows = answer(&model, &["embed", "-o", "out.npy"], lines.as_bytes())["embeddings"].take();
    let values = serde_json::from_value::<Vec<Vec<f32>>>(rows).unwrap().concat();
    let file = fs::read(model.path().join("out.npy")).unwrap();
    assert!(file.ends_with(&values.iter().flat_map(|value| value.to_ne_bytes()).collect::<Vec<_>>()));
    assert!(values.len() == 1200 * 32 && String::from_utf8_lossy(&file[..128]).contains("(1200, 32"));

    let (status, _, stderr) = tegula(&model, &["embed", "-o", "out.npy"], &[lines.as_bytes(), b"caf\xe9"].concat());
    assert!(status == 1 && stderr.contains("line 1201: this is not UTF-8"), "{stderr}");
    assert_eq!(fs::read(model.path().join("out.npy")).unwrap(), file);
}

#[test]
fn the_file_is_written_even_if_nobody_reads_the_json() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tegula"));
    let model = Tiny::new("bert");
    command.current_dir(model.path()).args(["embed", "a", "--model", ".", "--json", "-o", "out.npy"]);
    assert!(command.stdout(std::io::pipe().unwrap().1).status().unwrap().success());
    assert!(model.path().join("out.npy").exists());
}

#[test]
fn a_person_sees_similarities_and_a_warning_for_a_cut_text() {
    let model = Tiny::new("bert");
    let (_, table, warning) = tegula(&model, &["embed", "a", "z", "a b", "--max-length", "3"], b"");
    let cells: Vec<Vec<&str>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(cells[1], ["1", "1.000", cells[2][1], "1.000", "a"]);
    assert!(warning.contains("text 3 was cut to 3 tokens"), "{warning}");

    let (_, table, _) = tegula(&model, &["embed"], b"a\nb\nc\nd\ne\nf\ng\nh\ni\nj\na");
    assert_eq!(table.lines().last().unwrap().split_whitespace().collect::<Vec<_>>(), ["11", "1", "1.000", "a"]);
}

#[test]
fn classify_gives_the_best_labels_of_each_input() {
    let model = Tiny::new("bert").with("config.json", json!({"id2label": {"0": "a", "1": "b", "2": "c"}}));
    let answers = answer(&model, &["classify", "--query", "t e g u l a", "x", "r o o f s", "--top", "2"], b"");
    let scores = REFERENCES["bert"]["scores"].as_array().unwrap().iter().map(|score| score.as_f64().unwrap());
    let (score, label) = scores.zip(["a", "b", "c"]).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
    assert_eq!((answers.as_array().unwrap().len(), answers[1].as_array().unwrap().len()), (2, 2));
    assert!(answers[1][0]["label"] == label && (answers[1][0]["score"].as_f64().unwrap() - score).abs() < 1e-4);
}

#[test]
fn generate_uses_the_template_unless_raw_and_warns_at_the_end_of_the_context() {
    let template = json!({"chat_template": "{{ messages[0].content }} row upon row."});
    let model = Tiny::new("gpt2").with("tokenizer_config.json", template);
    for prompt in [&[PROMPT, "--raw"][..], &["Tiles keep the rain out,"]] {
        let report = answer(&model, &[&["generate", "--max-tokens", "12"], prompt].concat(), b"");
        assert_eq!(report["token_ids"], REFERENCES["gpt2"]["greedy"]);
        assert!(["prefill_tokens_per_s", "decode_tokens_per_s"].iter().all(|rate| report[rate].as_f64() > Some(0.0)));
    }
    let (status, _, warning) = tegula(&model, &["generate", "--raw", &"a".repeat(63)], b"");
    assert!(status == 0 && warning.contains("context of 64 tokens is full"), "{warning}");
}

#[test]
fn generate_follows_a_schema_and_gives_logprobs() {
    let model = Tiny::new("llama");
    let schema = "\u{feff}{\r\n\"const\": {\"a\": [\"\u{9b}\"]}}";
    let arguments = ["generate", "a", "--json-schema", "lines.txt"];
    let (_, stdout, _) = tegula(&model, &arguments, schema.as_bytes());
    assert_eq!(stdout.replace(' ', ""), "{\"a\":[\"\\u009b\"]}\n");
    let (_, _, warning) = tegula(&model, &[&arguments[..], &["--max-tokens", "2"]].concat(), schema.as_bytes());
    assert!(warning.contains("cut short"), "{warning}");
    let (status, _, error) = tegula(&model, &arguments, b"{,");
    assert!(status == 1 && error.contains("lines.txt is not valid JSON"), "{error}");

    let report = answer(&model, &[&arguments[..], &["--logprobs", "2"]].concat(), schema.as_bytes());
    let first = &report["logprobs"][0];
    assert_eq!((&first["token"], first["top_logprobs"].as_array().unwrap().len()), (&json!("{"), 2));
}

#[test]
fn mistakes_get_one_message() {
    let (texts, images) = (Tiny::new("bert"), Tiny::new("vit"));
    for (model, arguments, lines, wanted, message) in [
        (&texts, &["embed"][..], "a\rb\r", 1, "line 1: there is a carriage return"),
        (&texts, &["embed"], &"a\n".repeat(1001), 1, "too many for a table"),
        (&texts, &["embed", "--input", "absent.txt"], "", 1, "cannot read absent.txt"),
        (&texts, &["embed", "a", "-o", "absent/out.npy"], "", 1, "cannot write absent/out.npy"),
        (&texts, &["embed", "a", "--max-length", "99"], "", 1, "at most 24 tokens"),
        (&texts, &["embed", "a", "--model", "absent"], "", 1, "no such file or folder, and a name on the hub"),
        (&texts, &["embed", "a", "--model", "maker/model"], "", 1, "config.json is not in the cache"),
        (&texts, &["embed", "a", "--revision", "v1"], "", 1, "is a path"),
        (&texts, &["generate", "a"], "", 1, "this model classifies: use `tegula classify`"),
        (&texts, &["generate", "a", "--temperature", "-1"], "", 2, "0 or more"),
        (&images, &["classify", "absent.png"], "", 1, "cannot read the image absent.png"),
        (&images, &["classify", "lines.txt"], "text", 1, "lines.txt: only JPEG, PNG and WebP"),
    ] {
        let (status, stdout, stderr) = tegula(model, arguments, lines.as_bytes());
        assert!(status == wanted && stdout.is_empty() && stderr.contains(message), "{arguments:?}: {stderr}");
    }
}
