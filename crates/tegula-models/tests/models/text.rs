//! The text encoders, and tagging, answering, reranking and zero-shot classification.

use std::fs;

use serde_json::{Value, from_value, json};
use tegula_models::{Answerer, Classifier, Embedder, Input, Label, LoadOptions, Quantization, Tagger, ZeroShot};
use tegula_runtime::Device;

use crate::exports::{export, field};
use crate::references::relative_error;
use crate::tiny::Tiny;
use crate::tiny_text::{TEXT, texts, with_head};

fn models() -> impl Iterator<Item = (&'static str, &'static Value)> {
    let all = TEXT.as_object().unwrap().iter();
    all.filter(|(_, model)| model.get("family").is_some()).map(|(name, model)| (name.as_str(), model))
}

#[track_caller]
fn assert_close(name: &str, ours: &[f32], theirs: &Value) {
    let error = relative_error(ours, &from_value::<Vec<f32>>(theirs.clone()).unwrap());
    assert!(error < 1e-4, "{name}: relative error {error}");
}

#[track_caller]
fn assert_same_span(name: &str, mut ours: Value, theirs: &Value) {
    assert_close(name, &[ours["score"].as_f64().unwrap() as f32], &json!([theirs["score"]]));
    ours["score"] = theirs["score"].clone();
    assert_eq!(&ours, theirs, "{name}");
}

fn in_order<'a>(labels: &'a [Label], names: &[String]) -> Vec<&'a Label> {
    names.iter().map(|name| labels.iter().find(|label| label.name == *name).unwrap()).collect()
}

#[test]
fn embeddings_and_labels_agree() {
    let (texts, labels) = (texts(), from_value::<Vec<String>>(TEXT["inputs"]["labels"].clone()).unwrap());
    for (name, record) in models() {
        let (tiny, record) = (with_head(name, "classify"), &record["classify"]);
        let vectors = Embedder::load(tiny.path(), &LoadOptions::default()).unwrap().embed(&texts[..2]).unwrap().vectors;
        let vectors = vectors.to_vec::<f32>().unwrap();
        assert_close(name, &[&vectors[..8], &vectors[32..40]].concat(), &record["embeddings"]);

        let classifier = Classifier::load(tiny.path(), &LoadOptions::default()).unwrap();
        let found = classifier.classify(&[Input::Pair(texts[0], texts[1])]).unwrap().remove(0).labels;
        let own = in_order(&found, &["contradiction", "entailment", "neutral"].map(String::from));
        assert_close(name, &Vec::from_iter(own.iter().map(|label| label.logit)), &record["logits"]);

        let apart = ZeroShot::new(&labels).multi_label(true).template(TEXT["inputs"]["template"].as_str().unwrap());
        for (case, choice) in [ZeroShot::new(&labels), apart].iter().enumerate() {
            for (text, answer) in classifier.classify_among(&texts.map(Input::Text), choice).unwrap().iter().enumerate()
            {
                let scores = Vec::from_iter(in_order(&answer.labels, &labels).iter().map(|label| label.score));
                assert_close(name, &scores, &record["zero_shot"][case][text]);
                assert!(answer.labels.is_sorted_by(|a, b| a.score >= b.score) && !answer.truncated);
            }
        }
    }
}

#[test]
fn entities_agree() {
    for (name, record) in models() {
        let (tagger, record) =
            (Tagger::load(with_head(name, "tag").path(), &LoadOptions::default()).unwrap(), &record["tag"]);
        let logits = tagger.logits(&texts()[2].repeat(record["repeats"].as_u64().unwrap() as usize)).unwrap();
        let sums = Vec::from_iter(logits.to_vec::<f32>().unwrap().chunks(16 * 5).map(|part| part.iter().sum::<f32>()));
        assert_close(name, &sums, &record["sums"]);
        for (ours, theirs) in tagger.tag(&texts()).unwrap().iter().zip(record["entities"].as_array().unwrap()) {
            assert_eq!(ours.len(), theirs.as_array().unwrap().len(), "{name}: {ours:?}");
            ours.iter().enumerate().for_each(|(index, entity)| assert_same_span(name, json!(entity), &theirs[index]));
        }
        assert_eq!(tagger.tag(&["", " \n"]).unwrap(), [[], []], "{name}");
    }
}

#[test]
fn answers_agree() {
    let question = TEXT["inputs"]["question"].as_str().unwrap();
    for (name, record) in models() {
        let answerer = Answerer::load(with_head(name, "answer").path(), &LoadOptions::default()).unwrap();
        for (context, theirs) in texts().into_iter().step_by(2).zip(record["answer"]["answers"].as_array().unwrap()) {
            let windows = answerer.logits(question, context).unwrap();
            let logits = Vec::from_iter(windows.iter().flat_map(|window| window.to_vec::<f32>().unwrap()));
            assert_close(name, &Vec::from_iter(logits.chunks(2).step_by(8).flatten().copied()), &theirs["logits"]);
            assert_same_span(name, json!(answerer.answer(question, context).unwrap()), &theirs["best"]);
        }
    }
}

#[test]
fn there_is_no_answer_only_if_no_window_has_one() {
    // The logits fall along the alphabet, so `[CLS]`, which is token 0, wins against any but itself.
    let nodes = ["start_logits = Neg ids", "end_logits = Neg ids"];
    let tiny = export(&["input_ids"], ["batch", "length"], &nodes, &["start_logits", "end_logits"]);
    let answerer = Answerer::load(tiny.path(), &LoadOptions::default()).unwrap();
    let none = json!({"text": "", "score": (1.0 + (-5_f32).exp()).powi(-2), "start": 0, "end": 0});
    assert_same_span("none", json!(answerer.answer_or_abstain("b", "a").unwrap()), &none);
    assert_eq!(answerer.answer("b", "a").unwrap().text, "a");
    let context = "z ".repeat(500) + "[CLS] [CLS]";
    assert_eq!(answerer.answer_or_abstain("b", &context).unwrap().text, "[CLS]");
}

#[test]
fn no_text_changes_a_bit_of_another() {
    let long = texts()[2].repeat(7);
    let inputs = [texts()[0], texts()[1], &texts()[0][..34], texts()[2], "", &long, &long[..300]].map(Input::Text);
    for name in ["mpnet", "modernbert", "deberta-v3", "deberta-unshared"] {
        let classifier =
            Classifier::load(with_head(name, "classify").path(), &LoadOptions::default().device(Device::Cpu)).unwrap();
        let logits = |inputs: &[Input]| {
            Vec::from_iter(classifier.classify(inputs).unwrap().iter().flat_map(|it| &it.labels).map(|it| it.logit))
        };
        assert_eq!(logits(&inputs), inputs.map(|input| logits(&[input])).concat(), "{name}");
    }
}

#[test]
fn each_encoder_can_be_quantized() {
    for name in ["mpnet", "modernbert", "deberta-v2"] {
        let tiny = with_head(name, "tag");
        let logits =
            |options| Tagger::load(tiny.path(), &options).unwrap().logits(texts()[0]).unwrap().to_vec().unwrap();
        let error = relative_error(
            &logits(LoadOptions::default().quantize(Quantization::Int8)),
            &logits(LoadOptions::default()),
        );
        assert!(0.0 < error && error < 0.05, "{name}: {error}");
    }
}

#[test]
fn modernbert_reads_the_newer_form_of_its_settings() {
    let parameters = json!({"full_attention": {"rope_theta": 50}, "sliding_attention": {"rope_theta": 5}});
    let newer = json!({"rope_parameters": parameters, "global_rope_theta": 7, "local_rope_theta": 7});
    let tags = |tiny: Tiny| Tagger::load(tiny.path(), &LoadOptions::default()).unwrap().tag(&texts()).unwrap();
    assert_eq!(
        tags(with_head("modernbert-biased", "tag").with("config.json", newer)),
        tags(with_head("modernbert-biased", "tag"))
    );
}

#[test]
fn settings_that_are_not_applied_are_refused_by_name() {
    for (name, key, value) in [
        ("mpnet", "pad_token_id", json!(0)),
        ("modernbert", "classifier_pooling", json!("max")),
        ("modernbert", "layer_types", json!(["full_attention"])),
        ("modernbert", "rope_scaling", json!({"rope_type": "dynamic", "factor": 2})),
        ("deberta-v2", "conv_kernel_size", json!(4)),
        ("bert", "architectures", json!(["BertForSequenceClassification"])),
    ] {
        let tiny = with_head(name, "tag").with("config.json", json!({key: value}));
        let error = Tagger::load(tiny.path(), &LoadOptions::default()).unwrap_err().to_string();
        assert!(error.contains(key), "{error}");
    }
}

#[test]
fn no_wrong_size_in_the_settings_is_a_panic() {
    for name in ["modernbert", "deberta-v2", "deberta-unshared"] {
        let config = TEXT[name]["config"].as_object().unwrap();
        let mut refusals = 0;
        for key in config.keys().filter(|key| config[*key].is_u64()) {
            for wrong in [0, 1, i32::MAX] {
                let tiny = with_head(name, "tag").with("config.json", json!({key: wrong}));
                let tagger = Tagger::load(tiny.path(), &LoadOptions::default());
                refusals += usize::from(tagger.and_then(|tagger| tagger.tag(&texts()[..1])).is_err());
            }
        }
        assert!(refusals > 0, "{name}");
    }
}

#[test]
fn deberta_reads_the_file_of_sentencepiece() {
    let tiny = with_head("deberta-v2", "tag");
    let tags = || Tagger::load(tiny.path(), &LoadOptions::default()).and_then(|tagger| tagger.tag(&texts()));
    let wanted = tags().unwrap();
    fs::remove_file(tiny.path().join("tokenizer.json")).unwrap();
    fs::remove_file(tiny.path().join("vocab.txt")).unwrap();
    assert!(tags().unwrap_err().to_string().contains("save_pretrained"));

    let pieces = TEXT["tokenizers"]["DebertaV2"]["tokenizer.json"]["model"]["vocab"].clone();
    let piece = |(text, score): (String, f32)| field(1, [&field(1, text)[..], &[0x15], &score.to_le_bytes()].concat());
    let file = Vec::from_iter(from_value::<Vec<_>>(pieces).unwrap().into_iter().flat_map(piece));
    tiny.write("spm.model", &file);
    assert_eq!(tags().unwrap(), wanted);
    tiny.write("spm.model", &file[..file.len() - 2]);
    assert!(tags().unwrap_err().to_string().contains("spm.model cannot be read"));
}

#[test]
fn an_export_tags_a_long_text_as_it_tags_its_parts() {
    // The second label wins for each letter, and the first for an unknown word, whose number is 3.
    let nodes = ["root = Sqrt states", "twice = Add root root", "logits = Concat twice states axis=2"];
    for sizes in [["batch", "length"], ["2", "16"]] {
        let tiny = export(&["input_ids", "attention_mask"], sizes, &nodes, &["logits"]);
        let tiny = tiny.with("config.json", json!({"id2label": {"0": "O", "1": "I-X"}, "max_position_embeddings": 16}));
        let entities = Tagger::load(tiny.path(), &LoadOptions::default())
            .unwrap()
            .tag(&["é b c 🏠 ".repeat(40)])
            .unwrap()
            .remove(0);
        let found = Vec::from_iter(entities.iter().map(|it| (it.label.as_str(), it.text.as_str(), it.start, it.end)));
        assert_eq!(found, Vec::from_iter((0..40).map(|index| ("X", "é b c", 8 * index, 8 * index + 5))));
    }
}

#[test]
fn an_export_finds_an_answer_in_any_window() {
    // An answer starts at the latest letter of the alphabet, and ends at the earliest.
    let nodes = ["start_logits = Identity ids", "end_logits = Neg ids"];
    let tiny = export(&["input_ids", "attention_mask"], ["batch", "length"], &nodes, &["end_logits", "start_logits"]);
    let answerer = Answerer::load(tiny.path(), &LoadOptions::default()).unwrap();
    for before in [0, 250, 378, 1500] {
        let context = format!("{}z ñ a{}", "ñ ".repeat(before), " m".repeat(300));
        let answer = answerer.answer("z", &context).unwrap();
        assert_eq!((answer.text.as_str(), answer.start, answer.end), ("z ñ a", 2 * before, 2 * before + 5));
    }
    for (question, context, message) in
        [("", "a", "question is empty"), ("a", " ", "context is empty"), (&"a ".repeat(300), "a", "300 tokens")]
    {
        assert!(answerer.answer(question, context).unwrap_err().to_string().contains(message));
    }
}

#[test]
fn reranking_puts_the_best_first() {
    let tiny = export(&["input_ids"], ["batch", "length"], &["logits = ReduceMax ids axes=1"], &["logits"]);
    let ranking =
        Classifier::load(tiny.path(), &LoadOptions::default()).unwrap().rerank("a", &["c", "z b", "c", "f"]).unwrap();
    assert_eq!(
        Vec::from_iter(ranking.iter().map(|it| (it.index, it.score))),
        [(1, 30.0), (3, 10.0), (0, 7.0), (2, 7.0)]
    );
    let error =
        Classifier::load(Tiny::new("bert").path(), &LoadOptions::default()).unwrap().rerank("a", &["b"]).unwrap_err();
    assert!(error.to_string().contains("3 labels"), "{error}");
}

#[test]
fn labels_need_a_model_and_a_template_that_take_them() {
    let [plain, inferring] = [Tiny::new("bert"), with_head("bert", "classify")]
        .map(|it| Classifier::load(it.path(), &LoadOptions::default()).unwrap());
    assert!(!plain.takes_labels() && inferring.takes_labels() && !inferring.needs_labels());
    for (classifier, choice, message) in [
        (&plain, ZeroShot::new(["a"]), "entailment"),
        (&inferring, ZeroShot::new(["a"]).template("it is"), "no {}"),
        (&inferring, ZeroShot::new(["a", " "]), "label is empty"),
        (&inferring, ZeroShot::new([""; 0]), "no labels"),
        (&inferring, ZeroShot::new(["a ".repeat(60)]), "at most 45"),
    ] {
        let error = classifier.classify_among(&[Input::Text("b")], &choice).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    // A label has no rival when it is alone, so it is scored by itself.
    let score = |choice| inferring.classify_among(&[Input::Text("b")], &choice).unwrap()[0].labels[0].score;
    assert_eq!(score(ZeroShot::new(["a"])), score(ZeroShot::new(["a"]).multi_label(true)));
}
