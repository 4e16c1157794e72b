//! `tag`, `answer`, `rerank` and `classify --labels`, on tiny random models.

use serde_json::{Value, json};

use crate::tasks::{answer, tegula};
use crate::tiny::{self, Tiny};
use crate::tiny_text::{TEXT, texts, with_head};

fn without_score(span: &Value) -> Value {
    span.as_object().unwrap().clone().into_iter().filter(|(key, _)| key != "score").collect()
}

#[test]
fn each_line_gets_its_entities() {
    let (model, wanted) = (with_head("bert", "tag"), TEXT["bert"]["tag"]["entities"][0].as_array().unwrap());
    let found = answer(&model, &["tag"], format!("\u{feff}{}\r\n\r\n", texts()[0]).as_bytes());
    assert!(found[0].as_array().unwrap().iter().map(without_score).eq(wanted.iter().map(without_score)), "{found}");
    assert_eq!(found, answer(&model, &["tag", texts()[0], ""], b""));
    assert_eq!((&found[1], answer(&model, &["tag"], b"")), (&json!([]), json!([])));
    let (_, table, _) = tegula(&model, &["tag", texts()[0]], b"");
    assert!(table.lines().count() == wanted.len() && table.contains(wanted[0]["label"].as_str().unwrap()), "{table}");
}

#[test]
fn a_context_may_be_a_file_however_it_was_saved() {
    let (model, question) = (with_head("bert", "answer"), TEXT["inputs"]["question"].as_str().unwrap());
    let wanted = answer(&model, &["answer", question, "--context", texts()[2]], b"");
    assert_eq!(without_score(&wanted), without_score(&TEXT["bert"]["answer"]["answers"][1]["best"]));
    let file = format!("\u{feff}{}", texts()[2].replacen(' ', "\r\n", 1));
    let utf16: Vec<u8> = file.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(answer(&model, &["answer", question, "--context-file", "lines.txt"], &utf16), wanted);
    assert_eq!(answer(&model, &["answer", question, "--context", "-"], file.as_bytes()), wanted);
    assert_eq!(tegula(&model, &["answer", question], b"").0, 2);
    let (status, _, stderr) = tegula(&model, &["answer", question, "--context-file", "lines.txt"], b"");
    assert!(status == 1 && stderr.contains("the context is empty"), "{stderr}");
}

#[test]
fn all_given_labels_are_scored() {
    let model = with_head("bert", "classify");
    let arguments =
        ["classify", texts()[0], "--labels", "wet, homely,ok,a,b,c,", "--multi-label", "--template", "so {}"];
    let found = answer(&model, &arguments, b"")[0].take();
    let homely =
        found.as_array().unwrap().iter().find(|it| it["label"] == "homely").unwrap()["score"].as_f64().unwrap();
    assert!((homely - TEXT["bert"]["classify"]["zero_shot"][1][0][1].as_f64().unwrap()).abs() < 1e-5);
    assert_eq!(found.as_array().unwrap().len(), 6);
}

#[test]
fn a_ranking_is_sorted_across_parts() {
    let model = Tiny::new("bert").with("config.json", json!({"id2label": {"0": "LABEL_0"}}));
    let mut weights = tiny::weights("bert");
    for (_, shape, values) in weights.iter_mut().filter(|(name, ..)| name.starts_with("classifier")) {
        shape[0] = 1;
        values.truncate(shape.iter().product());
    }
    model.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
    let lines = "b\nc d\n".repeat(520) + "e\nf\ng";
    let scores = answer(&model, &["classify", "--query", "a"], lines.as_bytes());
    let ranking = answer(&model, &["rerank", "a"], lines.as_bytes());
    let ranking = ranking.as_array().unwrap();
    assert!(ranking.len() == 1043 && ranking.is_sorted_by(|a, b| a["score"].as_f64() >= b["score"].as_f64()));
    assert!(ranking.iter().all(|it| it["score"] == scores[it["index"].as_u64().unwrap() as usize][0]["score"]));
    assert_eq!(answer(&model, &["rerank", "a", "--top", "2"], lines.as_bytes()), json!(ranking[..2]));

    let (_, table, _) = tegula(&model, &["classify", "--query", "a"], lines.as_bytes());
    let shown = table.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned());
    assert!(shown.eq(ranking.iter().map(|it| format!("{:.4}", it["score"].as_f64().unwrap() as f32))), "{table}");
}
