//! `embed` of images, `depth`, and labels given as text, on tiny random models.

use std::fs;

use serde_json::{Value, json};

use crate::tasks::{answer, tegula};
use crate::tiny::Tiny;
use crate::tiny_vit::{LABELS, RECORDS, SIZES, model, picture};

fn with_pictures(tiny: Tiny) -> Tiny {
    ["0.png", "1.PNG", "bare"].into_iter().zip(SIZES).for_each(|(name, size)| tiny.write(name, picture(size)));
    tiny.write("cut.png", &picture(SIZES[0])[..99]);
    tiny
}

fn rows(model: &Tiny, arguments: &[&str], lines: &[u8]) -> Vec<Vec<f32>> {
    serde_json::from_value(answer(model, &[&["embed"], arguments].concat(), lines)["embeddings"].take()).unwrap()
}

#[track_caller]
fn assert_refuses(model: &Tiny, arguments: &[&str], lines: &[u8], words: &str) {
    let (status, _, stderr) = tegula(model, arguments, lines);
    assert!(status == 1 && stderr.contains(words), "{status}: {stderr}");
}

#[track_caller]
fn assert_near(ours: f32, theirs: &Value) {
    assert!((f64::from(ours) - theirs.as_f64().unwrap()).abs() < 1e-4, "{ours}, {theirs}");
}

#[test]
fn images_are_embedded_from_arguments_lists_and_pipes() {
    let model = with_pictures(model("dinov2"));
    let wanted = rows(&model, &["0.png", "1.PNG", "bare"], b"");
    wanted.concat().into_iter().enumerate().for_each(|(at, ours)| assert_near(ours, &RECORDS["dinov2"]["images"][at]));
    assert_eq!(
        rows(&model, &[], "0.png\r\n1.PNG\r\nbare\r\n".repeat(4).as_bytes()).concat(),
        wanted.concat().repeat(4)
    );
    assert_eq!(rows(&model, &[], &picture(SIZES[1])), wanted[1..2]);
    assert_eq!(answer(&model, &["embed"], b""), json!({"embeddings": []}));
    let table = tegula(&model, &["embed", "0.png", "bare"], b"").1;
    assert!(table.lines().nth(2).is_some_and(|row| row.ends_with("1.000  bare")), "{table}");

    assert_refuses(&model, &["embed", "0.png", "cut.png"], b"", "cut.png: the image is damaged");
    assert_refuses(&model, &["embed"], b"0.png\ncut.png\n", "line 2: cut.png: the image is damaged");
    assert_refuses(&model, &["embed", "a cat"], b"", "cannot read the image a cat");
    assert_refuses(&model, &["embed", "a cat", "--as", "texts"], b"", "embeds images, not texts");
}

#[test]
fn clip_tells_images_from_texts() {
    let model = with_pictures(model("clip"));
    let mixed = rows(&model, &["a", "1.PNG", "bare"], b"");
    let record = &RECORDS["clip"];
    for (row, theirs) in mixed.iter().zip([&record["texts"][32], &record["images"][32], &record["images"][64]]) {
        assert_near(row[0], theirs);
    }
    assert_eq!(rows(&model, &[], b"a\n1.PNG\nbare\n"), mixed);
    assert_ne!(rows(&model, &["--as", "texts", "a", "1.PNG"], b"")[1], mixed[1]);
    assert_refuses(&model, &["embed", "a", "mistyped.jpg"], b"", "if it is a text, use --as texts");
}

#[test]
fn the_default_embedder_suits_the_inputs() {
    let folder = with_pictures(Tiny::empty());
    for (inputs, name) in [(["0.png", "bare"], "dinov2"), (["0.png", "a"], "CLIP"), (["see it.png", "a"], "MiniLM")] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tegula"));
        command.current_dir(folder.path()).env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", folder.path());
        let stderr = String::from_utf8(command.arg("embed").args(inputs).output().unwrap().stderr).unwrap();
        assert!(stderr.contains(name), "{stderr}");
    }
}

#[test]
fn a_prompt_and_normalising_can_be_chosen() {
    let model = Tiny::new("bert").with("config_sentence_transformers.json", json!({"prompts": {"query": "q "}}));
    let wanted = rows(&model, &["q a"], b"");
    assert_eq!(rows(&model, &["a", "--prompt", "q "], b""), wanted);
    assert_eq!(rows(&model, &["a", "--prompt-name", "query", "--no-normalize"], b""), wanted);
    assert_near(rows(&model, &["a", "--normalize"], b"")[0].iter().map(|x| x * x).sum(), &json!(1));
}

#[test]
fn depth_is_written_as_numbers_or_as_a_picture() {
    let model = with_pictures(model("depth-metric"));
    let summary = answer(&model, &["depth", "0.png", "-o", "out.npy"], b"");
    let file = fs::read(model.path().join("out.npy")).unwrap();
    let values = file[file.len() - 45 * 70 * 4..].as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
    assert!(summary["shape"] == json!([45, 70]) && String::from_utf8_lossy(&file[..128]).contains("(45, 70"));
    assert_near(values.clone().nth(53).unwrap(), &RECORDS["depth-metric"]["depths"][0][1]);
    assert_near(values.clone().fold(f32::MAX, f32::min), &summary["min"]);
    assert_near(values.fold(0.0, f32::max), &summary["max"]);

    assert_eq!(answer(&model, &["depth", "-", "-o", "out.png"], &picture(SIZES[0])), summary);
    let drawn = fs::read(model.path().join("out.png")).unwrap();
    assert_eq!(png::Decoder::new(std::io::Cursor::new(&drawn)).read_header_info().unwrap().size(), (70, 45));
    assert_refuses(&model, &["depth", "cut.png", "-o", "out.png"], b"", "cut.png: the image is damaged");
    assert_eq!(fs::read(model.path().join("out.png")).unwrap(), drawn);
    assert_refuses(&model, &["depth", "0.png", "-o", "out.jpg"], b"", "a .npy or a .png file");
    assert_refuses(&model, &["depth", "0.png", "-o", "./0.png"], b"", "would replace the image itself");
}

#[test]
fn clip_and_owl_take_labels() {
    let labels = LABELS.join(",");
    let best = &answer(&with_pictures(model("clip")), &["classify", "0.png", "--labels", &labels], b"")[0][0];
    assert_eq!(best["label"], RECORDS["clip"]["ranked"][0][0]["label"]);
    assert_near(best["score"].as_f64().unwrap() as f32, &RECORDS["clip"]["ranked"][0][0]["score"]);
    let best = &answer(&with_pictures(model("owlv2")), &["detect", "0.png", "--labels", &labels], b"")[0][0];
    assert_eq!(best["label"], RECORDS["owlv2"]["objects"][0][0][0]);
    assert_near(best["score"].as_f64().unwrap() as f32, &RECORDS["owlv2"]["objects"][0][0][1]);
}
