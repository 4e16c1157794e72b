//! The settings beside a model, against sentence-transformers. `checks/tiny_settings.py` records what that gave.

use std::sync::LazyLock;

use serde_json::{Value, json};
use tegula_core::Status;
use tegula_models::{Classifier, Embedder, Input, LoadOptions};

use crate::classify::scores;
use crate::references::{TEXTS, assert_agrees, relative_error};
use crate::tiny::{self, Tiny};

pub static RECORDS: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("settings.json")).unwrap());

pub fn cases(kind: &str) -> &'static [Value] {
    RECORDS[kind].as_array().filter(|cases| !cases.is_empty()).unwrap()
}

/// Each file is the keys to set, a whole list, or the shapes of its weights.
pub fn write_files(mut tiny: Tiny, files: &Value) -> Tiny {
    for (file, contents) in files.as_object().unwrap() {
        if file.ends_with(".safetensors") {
            tiny.write(file, tiny::safetensors(&tiny::weights_of(contents), "F32", f32::to_le_bytes));
        } else if contents.is_array() {
            tiny.write(file, contents.to_string());
        } else {
            tiny = tiny.with(file, contents.clone());
        }
    }
    tiny
}

fn assert_recorded(kind: &str, compute: fn(&Tiny, [&str; 2]) -> Vec<f32>) {
    let texts = [0, 1].map(|index| RECORDS["inputs"][0]["texts"][index].as_str().unwrap());
    for case in cases(kind) {
        let ours = compute(&write_files(Tiny::new("bert"), &case["files"]), texts);
        let error = relative_error(&ours, &serde_json::from_value::<Vec<f32>>(case["values"].clone()).unwrap());
        assert!(error < 1e-4, "{}: relative error {error}", case["files"]);
    }
}

#[test]
fn embedders_agree() {
    assert_recorded("embedders", |tiny, texts| {
        Embedder::load(tiny.path(), &LoadOptions::default()).unwrap().embed(&texts).unwrap().vectors.to_vec().unwrap()
    });
}

#[test]
fn cross_encoders_agree() {
    assert_recorded("cross_encoders", |tiny, [query, passage]| {
        scores(&Classifier::load(tiny.path(), &LoadOptions::default()).unwrap(), Input::Pair(query, passage))
    });
}

#[test]
fn labels_keep_their_order_where_scores_round_to_one() {
    let tiny = Tiny::new("bert").with("config.json", json!({"problem_type": "multi_label_classification"}));
    let mut weights = tiny::weights("bert");
    weights.iter_mut().find(|(name, ..)| name == "classifier.bias").unwrap().2 = vec![30.0, 50.0, 40.0];
    tiny.write("model.safetensors", tiny::safetensors(&weights, "F32", f32::to_le_bytes));
    let answers =
        Classifier::load(tiny.path(), &LoadOptions::default()).unwrap().classify(&[Input::Text("a")]).unwrap();
    let found: Vec<_> = answers[0].labels.iter().map(|it| (&*it.name, it.score, (it.logit / 10.0).round())).collect();
    assert_eq!(found, [("LABEL_1", 1.0, 5.0), ("LABEL_2", 1.0, 4.0), ("LABEL_0", 1.0, 3.0)]);
}

#[test]
fn pairs_are_refused_where_a_chat_template_would_join_them() {
    let tiny = Tiny::new("bert").with("tokenizer_config.json", json!({"chat_template": "{{ messages }}"}));
    let classifier = Classifier::load(tiny.path(), &LoadOptions::default()).unwrap();
    assert!(classifier.classify(&[Input::Text("a")]).is_ok());
    assert!(classifier.classify(&[Input::Pair("a", "b")]).unwrap_err().to_string().contains("chat_template"));
}

#[test]
fn distilbert_takes_its_sizes_under_the_names_of_bert_too() {
    let sizes = json!({"n_heads": 2, "n_layers": 1, "num_attention_heads": 4, "num_hidden_layers": 2});
    let tiny = Tiny::new("distilbert").with("config.json", sizes);
    let embeddings = Embedder::load(tiny.path(), &LoadOptions::default()).unwrap().embed(&TEXTS).unwrap();
    assert_agrees("distilbert", "embeddings", &embeddings.vectors.to_vec().unwrap());
}

#[test]
fn a_setting_that_is_not_applied_is_named() {
    let (network, tokenizer) = ("sentence_bert_config.json", "tokenizer_config.json");
    let listing = |kinds: &[&str]| {
        let path = |kind: &str| if kind.ends_with("Transformer") { "" } else { "module" };
        let class =
            |kind: &str| if kind.contains('.') { kind.to_owned() } else { format!("sentence_transformers.{kind}") };
        kinds.iter().map(|kind| json!({"type": class(kind), "path": path(kind)})).collect::<Value>()
    };
    let pooled = |next: &str, settings: Value| json!({"modules.json": listing(&["Transformer", "Pooling", next]), "module/config.json": settings});
    for (files, name) in [
        (json!({"adapter_config.json": {"peft_type": "LORA"}}), "adapter_config.json"),
        (json!({"config.json": {"configuration_files": ["config.4.0.0.json"]}}), "configuration_files"),
        (json!({"config.json": {"is_causal": true}}), "is_causal"),
        (json!({"config.json": {"per_layer_config": {"1": {"hidden_act": "relu"}}}}), "per_layer_config"),
        (json!({"config.json": {"tokenizer_class": "BertJapaneseTokenizer"}}), "tokenizer_class"),
        (json!({tokenizer: {"tokenizer_class": "RoFormerTokenizer"}, "tokenizer.json": {}}), "tokenizer_class"),
        (json!({tokenizer: {"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}}}), "auto_map"),
        (json!({tokenizer: {"fast_tokenizer_files": ["tokenizer.4.0.0.json"]}}), "fast_tokenizer_files"),
        (json!({tokenizer: {"chat_template": "{{ messages }}"}}), "chat_template"),
        (json!({network: {"transformer_task": "fill-mask"}}), "transformer_task"),
        (json!({network: {"processing_kwargs": {"text": {"max_length": 8}}}}), "processing_kwargs"),
        (json!({network: {"modality_config": {"text": {"method_output_name": "pooler_output"}}}}), "pooler_output"),
        (json!({network: {"modality_config": {"message": {}}}}), "message"),
        (json!({network: {"model_args": {"variant": "other"}}}), "variant"),
        (json!({network: {"config_args": {"is_decoder": true}}}), "is_decoder"),
        (json!({network: {"tokenizer_name_or_path": "maker/other"}}), "tokenizer_name_or_path"),
        (json!({"config_sentence_transformers.json": {"model_type": "SparseEncoder"}}), "SparseEncoder"),
        (json!({"modules.json": listing(&["own.Transformer"])}), "own.Transformer"),
        (json!({"modules.json": listing(&["Transformer", "Normalize"])}), "before pooling"),
        (pooled("LSTM", json!({})), "LSTM"),
        (pooled("own.Normalize", json!({})), "own.Normalize"),
        (pooled("Normalize", json!({"pooling_mode": ["mean", "median"]})), "pooling_mode"),
        (pooled("Normalize", json!({"module_input_name": "token_embeddings"})), "module_input_name"),
    ] {
        let error = Embedder::load(write_files(Tiny::new("bert"), &files).path(), &LoadOptions::default()).unwrap_err();
        assert!(error.status() == Status::Unsupported && error.to_string().contains(name), "{files}: {error}");
    }
    for (key, value) in [("sbert_ce_default_activation_function", "own.Sigmoid"), ("problem_type", "ranking")] {
        let tiny = Tiny::new("bert").with("config.json", json!({key: value}));
        assert!(Classifier::load(tiny.path(), &LoadOptions::default()).unwrap_err().to_string().contains(key));
    }
}
