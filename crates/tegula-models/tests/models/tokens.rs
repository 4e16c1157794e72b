//! The tokens that reach a network, against `transformers` and against those of a whole text.

use std::fs;

use serde_json::{Value, json};
use tegula_models::{Classifier, Embedder, Input, LoadOptions};

use crate::exports::export;
use crate::settings::{RECORDS, cases, write_files};
use crate::tiny::{self, Tiny};

/// An export whose outputs are its inputs, with one of the recorded vocabularies.
fn echo(vocabulary: &str, model_type: &str) -> Tiny {
    let nodes = ["logits = Concat input_ids token_type_ids axis=1", "sentence_embedding = Identity ids"];
    let tiny = export(&["input_ids", "token_type_ids"], ["1", "length"], &nodes, &["logits", "sentence_embedding"]);
    tiny.write("tokenizer.json", RECORDS["inputs"][0]["vocabularies"][vocabulary].to_string());
    tiny.write("tokenizer_config.json", "{}");
    tiny.with("config.json", json!({"model_type": model_type}))
}

/// The tokens of a pair, and how many of them are marked as the second text's.
fn pair_tokens(tiny: &Tiny, first: &str, second: &str) -> (Vec<f32>, f32) {
    let classifier = Classifier::load(tiny.path(), &LoadOptions::default()).unwrap();
    let mut labels = classifier.classify(&[Input::Pair(first, second)]).unwrap().remove(0).labels;
    labels.sort_by_key(|label| label.name["LABEL_".len()..].parse::<usize>().unwrap());
    let mut ids: Vec<f32> = labels.iter().map(|label| label.logit).collect();
    let types = ids.split_off(ids.len() / 2);
    (ids, types.iter().sum())
}

fn tokens(tiny: &Tiny, text: &str, limit: usize) -> Vec<f32> {
    let mut embedder = Embedder::load(tiny.path(), &LoadOptions::default()).unwrap();
    embedder.set_max_length(limit).unwrap();
    embedder.embed(&[text]).unwrap().vectors.to_vec().unwrap()
}

#[test]
fn each_class_and_side_file_gives_the_tokens_of_transformers() {
    let text = |value: &'static Value| value.as_str().unwrap();
    let pair = &RECORDS["inputs"][0]["pair"];
    for case in cases("tokenizers") {
        let tiny = write_files(echo(text(&case["vocabulary"]), text(&case["model_type"])), &case["files"]);
        let wanted = serde_json::from_value(json!([case["ids"], case["second"]])).unwrap();
        let found = pair_tokens(&tiny, text(&pair[0]), text(&pair[1]));
        assert_eq!(found, wanted, "{} with {}", case["model_type"], case["files"]);
    }
}

#[test]
fn a_byte_order_mark_is_no_part_of_a_vocabulary() {
    for file in ["tokenizer.json", "vocab.txt"] {
        let tiny = echo("pieces", "bert");
        if file == "vocab.txt" {
            fs::remove_file(tiny.path().join("tokenizer.json")).unwrap();
        }
        let clean = tokens(&tiny, "a b", 9);
        tiny.write(file, format!("\u{feff}{}", fs::read_to_string(tiny.path().join(file)).unwrap()));
        assert_eq!(tokens(&tiny, "a b", 9), clean, "{file}");
    }
}

#[test]
fn the_side_to_cut_may_come_from_the_vocabulary_file() {
    let cut = json!({"truncation": {"direction": "Left", "max_length": 3, "strategy": "LongestFirst", "stride": 0}});
    let tiny = echo("pieces", "bert").with("tokenizer.json", cut);
    assert_eq!(tokens(&tiny, "a b c", 4), tokens(&tiny, "b c", 4));
}

#[test]
fn white_space_around_a_text_counts() {
    let tiny = echo("bytes", "roberta");
    assert_eq!(tokens(&tiny, "\nb\n", 9).len(), tokens(&tiny, "b", 9).len() + 2);
}

#[test]
fn a_huge_text_keeps_the_tokens_that_it_has_whole() {
    const KEPT: usize = 24;
    let letters = |alphabet: &str, count: usize| -> String {
        let alphabet: Vec<char> = alphabet.chars().collect();
        tiny::noise("text").take(count).map(|level| alphabet[level as usize % alphabet.len()]).collect()
    };
    let (prose, ignored) = (letters("roof a12 é屋", 3000), "\u{200b}".repeat(12_000));
    let cases = [
        ("pieces", "bert", format!("a {} b {prose} c {} d", " ".repeat(35_000), "e".repeat(35_000))),
        ("pieces", "bert", format!("a{ignored} {ignored}b{ignored}c")),
        ("bytes", "roberta", format!("{}<mask>{prose}", " ".repeat(70_000))),
        ("bytes", "gpt2", "12".repeat(35_000) + "1"),
        ("characters", "gemma", letters("roof a12", 70_000)),
        ("unigrams", "xlm-roberta", format!("a{}b{}", "水".repeat(20_000), letters("rof屋", 8000))),
    ];
    for (vocabulary, model_type, text) in cases {
        let mask = json!({"content": "<mask>", "lstrip": true});
        let tiny = echo(vocabulary, model_type).with("tokenizer_config.json", json!({"mask_token": mask}));
        let (whole, frame) = (tokens(&tiny, &text, text.len()), tokens(&tiny, "", KEPT));
        let (start, end) = frame.split_at(1);
        let (inner, room) = (&whole[1..whole.len() - end.len()], (KEPT - frame.len()).min(whole.len() - frame.len()));
        assert_eq!(tokens(&tiny, &text, KEPT), [start, &inner[..room], end].concat(), "{model_type}");
        let tiny = tiny.with("tokenizer_config.json", json!({"truncation_side": "left"}));
        assert_eq!(tokens(&tiny, &text, KEPT), [start, &inner[inner.len() - room..], end].concat(), "{model_type}");
    }

    let tiny = echo("pieces", "bert").with("tokenizer_config.json", json!({"model_max_length": KEPT}));
    let huge = prose.repeat(20);
    assert_eq!(pair_tokens(&tiny, "a b", &huge), pair_tokens(&tiny, "a b", &prose));
    // There is room for 21 tokens, and the longer text gets the odd one.
    assert_eq!([pair_tokens(&tiny, &huge, &prose).1, pair_tokens(&tiny, &prose, &prose).1], [11.0, 12.0]);
}
